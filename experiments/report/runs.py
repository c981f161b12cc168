"""Finished runs, and the commands that would repeat them."""

import collections
import json
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from pgbm_experiments import _cli, digits, localize, recognize
from pgbm_experiments._cli import log
from pgbm_experiments._tables import escaped
from pgbm_jax import _files, _settings
from pgbm_jax.classifiers import convolutional

# For each command: its configure function, and the flags that choose its preset.
_COMMANDS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "pgbm-digits": (digits.configure, ("dataset", "model", "labels", "preset")),
    "pgbm-localize": (localize.configure, ("images", "annotations", "classes", "features", "preset")),
    "pgbm-recognize": (recognize.configure, ("images", "classes", "encoder", "crop", "train_per_class")),
}
_UNIMPORTANT = {"data_dir", "seed", *_settings.flatten(_cli.Launch())}


class Run(NamedTuple):
    """The results of a run. `extra` has the flags, but for the seed, in which it departs from its preset."""

    results: dict[str, Any]
    command: str
    extra: str


class Section(NamedTuple):
    """Markdown, and the figures that it shows by name."""

    text: str
    figures: dict[str, Figure]


def find_runs(folder: Path) -> list[Run]:
    """The finished runs at any depth. A results.json that is of no run of ours is passed over with a warning."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    runs = []
    for path in sorted(folder.rglob("results.json")):
        try:
            if not _files.is_hidden(path.relative_to(folder)):
                runs.append(_run(json.loads(path.read_bytes())))
        except (ValueError, KeyError, TypeError):
            log.warning("Passing over %s: it is damaged, or of another program.", path)
    if not runs:
        raise ValueError(f"There is no finished run below {folder}.")
    return runs


def commands(runs: Iterable[Run]) -> str:
    """For each device, an indented block with its runs' commands and times."""
    blocks: dict[str, str] = collections.defaultdict(str)
    for results, command, _ in runs:
        blocks[results["device"]] += f"    {' '.join(command.split())}  # {results['train_seconds']:.0f} s\n"
    return "\n".join(f"On {escaped(device)}:\n\n{block}" for device, block in blocks.items())


def _run(results: dict[str, Any]) -> Run:
    if results["command"] == "pgbm-study":
        return Run(results, f"pgbm-study {_flags({'datasets': results['dataset'], 'models': results['model']})}", "")
    (configure, choosing), settings = _COMMANDS[results["command"]], results["settings"]
    chosen = {name: settings[name] for name in choosing}
    preset = json.loads(json.dumps(_settings.flatten(configure(**chosen))))
    departures = {name: value for name, value in settings.items() if preset.get(name) != value}
    extra = _flags({name: value for name, value in departures.items() if _matters(name, results.get("model"))})
    implied = chosen.get("preset") in (chosen.get("dataset"), chosen.get("features"), "few-classes", "many-classes")
    shown = {
        name: value
        for name, value in {**chosen, "seed": results["seed"]}.items()
        if value and not (name == "preset" and implied)
    }
    return Run(results, f"{results['command']} {_flags(shown)} {extra}", extra)


def _matters(name: str, model: str | None) -> bool:
    return name not in _UNIMPORTANT and (model in convolutional.MODELS or not name.startswith("conv_"))


def _flags(values: dict[str, Any]) -> str:
    texts = {
        name: ",".join(map(str, value)) if isinstance(value, list) else str(value) for name, value in values.items()
    }
    return " ".join(f"--{name}={shlex.quote(text)}" for name, text in texts.items())
