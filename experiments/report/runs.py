"""A finished run, and the flags that repeat it with today's presets."""

import csv
import dataclasses
import io
import json
import shlex
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from pgbm_experiments import density, digits, localize, predict, recognize, table, table_study
from pgbm_experiments.common import cli
from pgbm_jax import migration
from pgbm_jax.support import configs


class _Program(NamedTuple):
    """`named` are the flags that choose a preset, `keys` what tables read, and `unused` what a config ignores."""

    module: ModuleType
    named: tuple[str, ...]
    keys: tuple[str, ...]
    unused: Callable[[Any], Collection[str]]


_DIGIT_KEYS = ("model", "dataset", "labels", "test_error")
_PROGRAMS = {
    "pgbm-digits": _Program(
        digits,
        ("dataset", "model", "labels"),
        _DIGIT_KEYS,
        lambda config: config.classifier.unused(),
    ),
    "pgbm-density": _Program(
        density,
        ("dataset", "model"),
        ("model", "dataset", "test_log_likelihood", "effective_samples", "independent_log_likelihood"),
        lambda config: config.density.unused(),
    ),
    "pgbm-localize": _Program(
        localize,
        ("images", "annotations", "classes", "features", "preset"),
        (),
        lambda config: config.localiser.unused() | {"output"} | (set() if config.annotations else {"moved_images"}),
    ),
    "pgbm-predict": _Program(
        predict,
        ("model_dir", "input", "annotations"),
        ("images", "baselines"),
        lambda config: {"output", *configs.flatten(config.dialect)},
    ),
    "pgbm-table": _Program(table, ("input", "label"), ("rows", "columns", "doubted", "missing"), lambda config: ()),
    "pgbm-table-study": _Program(table_study, ("task",), ("scores",), lambda config: ()),
    "pgbm-recognize": _Program(
        recognize,
        ("images", "classes", "encoder", "crop", "train_per_class"),
        ("crop", "data_digest", "split_accuracies", "class_accuracies"),
        lambda config: config.encoding.unused(),
    ),
}
_COMMON_KEYS = ("data_source", "seed", "device", "train_seconds")


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        name: The path of its workdir, from the folder in which it was found.
        results: What its results.json holds.
        settings: All the settings that decided its result. `configure(**run.settings)` gives its config back.
        flags: Those of them that a command must give, since today's defaults and presets do not.
    """

    name: str
    results: dict[str, Any]
    settings: dict[str, Any]
    flags: dict[str, Any]

    @property
    def program(self) -> str:
        """The name of its command, such as pgbm-digits."""
        return self.results["command"]

    @property
    def command(self) -> str:
        """The shell command that repeats it, but for the `--workdir`."""
        return f"{self.program} {shell_words(self.flags)}"

    @property
    def flagfile(self) -> str:
        """All its settings, as the text of a `--flagfile`."""
        lines = [_flag(name, value, str) for name, value in self.settings.items()]
        if unfit := [line for line in lines if [line.strip()] != line.splitlines()]:
            raise ValueError(f"A flagfile cannot hold {unfit[0]!r}, of {self.name}. Use the run's command.")
        return "".join(f"{line}\n" for line in [f"# {self.program}", *lines])

    def flags_besides(self, *names: str) -> dict[str, Any]:
        """Its flags without the named ones."""
        return {name: value for name, value in self.flags.items() if name not in names}


def read_run(name: str, results: dict[str, Any], identity: dict[str, Any]) -> Run:
    """The run that wrote these results. Raises ValueError if none of our commands can repeat it."""
    command = results.get("command")
    if command not in (*_PROGRAMS, "pgbm-study"):
        raise ValueError("it is of another program")
    names = configs.flatten(_PROGRAMS[command].module.Config()) if command in _PROGRAMS else ()
    results = migration.upgrade_results(results, identity, names)
    needed = (*_PROGRAMS[command].keys, "settings") if command in _PROGRAMS else _DIGIT_KEYS
    if missing := [key for key in (*needed, *_COMMON_KEYS) if key not in results]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    if command == "pgbm-study":
        settings = {"datasets": [results["dataset"]], "models": [results["model"]], **results.get("settings", {})}
        return Run(name, results, settings, {flag: value for flag, value in settings.items() if value})
    settings = _deciding(_PROGRAMS[command], results["settings"])
    flags = _fewest_flags(_PROGRAMS[command], settings) | results.get("retired_settings", {})
    return Run(name, results, settings, flags)


def shell_words(flags: Mapping[str, Any]) -> str:
    """Flags as a shell reads them."""
    return " ".join(_flag(name, value, shlex.quote) for name, value in flags.items())


def _deciding(program: _Program, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the run's model reads."""
    defaults = program.module.Config()
    if unknown := recorded.keys() - configs.flatten(defaults).keys():
        raise ValueError(f"this release has no setting {', '.join(sorted(unknown))}")
    config = configs.updated(defaults, recorded)
    configs.check(config)
    ignored = {*program.unused(config), *configs.flatten(cli.Launch())}
    return {name: value for name, value in _as_json(config).items() if name not in ignored}


def _fewest_flags(program: _Program, settings: Mapping[str, Any]) -> dict[str, Any]:
    """One flag can change the defaults of others, so flags are added until every setting comes out as recorded."""
    flags = {name: settings[name] for name in program.named if settings[name]}
    while True:
        today = _as_json(program.module.configure(**flags))
        differing = {name: value for name, value in settings.items() if today[name] != value}
        if not differing:
            return flags
        if differing.keys() <= flags.keys():
            raise ValueError(f"no flags give its {', '.join(differing)} today")
        flags |= {"preset": differing["preset"]} if "preset" in differing.keys() - flags.keys() else differing


def _as_json(config: Any) -> dict[str, Any]:
    return json.loads(json.dumps(configs.flatten(config)))


def _flag(name: str, value: Any, quote: Callable[[str], str]) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    if isinstance(value, list):  # absl reads a list as a line of CSV.
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        value = line.getvalue()
    return f"--{name}={quote(str(value))}"
