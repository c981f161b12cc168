"""Finished runs, from their workdirs or from a record, which is a JSON-lines file with a line for each run."""

import contextlib
import csv
import dataclasses
import io
import json
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pgbm_experiments.common.launch import Launch
from pgbm_jax import migration
from pgbm_jax.classifiers import Settings
from pgbm_jax.density import DensitySettings
from pgbm_jax.localisation import LocaliserSettings
from pgbm_jax.recognition import EncoderSettings
from pgbm_jax.storage import disk, paths
from pgbm_jax.support import configs
from pgbm_jax.support.progress import log
from pgbm_jax.workdir import earlier_run

_HOW_IT_RAN = {*configs.flatten(Launch), "output"}  # Another run must not inherit its hosts or its folders.
_SETTINGS: dict[str, type[configs.RecipeSettings]] = {
    "pgbm-digits": Settings,
    "pgbm-density": DensitySettings,
    "pgbm-localize": LocaliserSettings,
    "pgbm-recognize": EncoderSettings,
}
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError)


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        name: The path of its workdir, from the folder in which it was found.
        results: What its results.json holds.
        settings: All the settings that decided its result. `configure(**run.settings)` gives its config back.
        flags: The flags that began it, or all its settings if it recorded no flags.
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
        """The shell command that began it, but for the `--workdir`."""
        return " ".join([self.program, *(_flag(name, value, shlex.quote) for name, value in self.flags.items())])

    @property
    def flagfile(self) -> str:
        """All its settings, as the text of a `--flagfile`."""
        lines = [_flag(name, value, str) for name, value in self.settings.items()]
        if unfit := [line for line in lines if [line.strip()] != line.splitlines()]:
            raise ValueError(f"A flagfile cannot hold {unfit[0]!r}, of {self.name}. Use the run's command.")
        return "".join(f"{line}\n" for line in [f"# {self.program}", *lines])


def find_runs(path: os.PathLike[str] | str) -> list[Run]:
    """The runs of a record, or the finished ones at any depth below a folder. A warning names each that is left out."""
    source = Path(path).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"{source} is neither a folder nor a record of runs.")
    runs = list(_in_workdirs(source)) if source.is_dir() else read_record(source)
    if not runs:
        raise ValueError(f"There is no finished run in {source}.")
    return runs


def read_record(record: Path) -> list[Run]:
    runs = []
    for number, line in enumerate(record.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                results = paths.restored(json.loads(line))
                name, flags = results.pop("name"), results.pop("flags", None)
                runs.append(_run(name, migration.upgrade_results(results, {}), flags))
        except _UNREADABLE as error:
            raise ValueError(f"Line {number} of {record} is not a run that --record wrote: {error}") from error
    return runs


def lacking(kept: list[Run], runs: list[Run]) -> list[Run]:
    """The runs that are not among those of a record, under any name."""
    results = [_outcome(run) for run in kept]
    return [run for run in runs if _outcome(run) not in results]


def extend_record(record: Path, runs: list[Run]) -> None:
    """Adds a line for each run. The record's own lines stay as they are."""
    lines = record.read_text("utf-8-sig").splitlines() if record.exists() else []
    lines += [json.dumps(_line(run)) for run in runs]
    disk.write_text(record.resolve(), "".join(f"{line}\n" for line in lines))
    log.info("Added %d runs to %s.", len(runs), record)


def _outcome(run: Run) -> dict[str, Any]:
    """Its scores, time and machine, which tell it from any other run. Releases list different settings."""
    return paths.shortened({key: value for key, value in run.results.items() if key != "settings" and value != []})


def _line(run: Run) -> dict[str, Any]:
    """A list of paths would not be shortened, and an SVM's `datasets` follows from its results."""
    settings = {name: value for name, value in run.settings.items() if name != "datasets"}
    flags = None if run.flags == run.settings else run.flags
    return {"name": run.name, **_outcome(run), **paths.shortened({"settings": settings, "flags": flags})}


def _in_workdirs(folder: Path) -> Iterator[Run]:
    for workdir in _folders(folder, set()):
        if (workdir / "results.json").exists():
            try:
                yield _in_workdir(Path(folder.resolve().name, workdir.relative_to(folder)).as_posix(), workdir)
            except _UNREADABLE as error:
                log.warning("Passing over %s: %s", workdir / "results.json", error)
        elif (workdir / "run.json").exists():
            log.warning("Passing over %s: it has not finished.", workdir)


def _folders(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and a folder that two paths lead to counts once."""
    seen.add(folder.resolve())
    yield folder
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not disk.is_hidden(child.name) and child.resolve() not in seen:
            yield from _folders(child, seen)


def _in_workdir(name: str, workdir: Path) -> Run:
    if earlier := earlier_run(workdir):
        return _run(name, earlier.results, earlier.flags)
    results = paths.restored(disk.read_json(workdir / "results.json"))  # The scores of a prediction have no run.json.
    return _run(name, migration.upgrade_results(results, {}), None)


def _run(name: str, results: dict[str, Any], flags: dict[str, Any] | None) -> Run:
    program = str(results.get("command"))
    if not program.startswith("pgbm-") or not results.keys() >= {"device", "train_seconds"}:
        raise ValueError("it is damaged, or of another program")
    settings = results.get("settings", {})
    if program == "pgbm-study":  # An SVM on pixels, which has no command of its own.
        settings = {"datasets": [results["dataset"]], "models": [results["model"]], **settings}
    left_out = set(_HOW_IT_RAN)
    if program in _SETTINGS:  # Formats 1 and 2 listed the settings of every model.
        with contextlib.suppress(ValueError):  # A part of the user's own may not be in its catalogue now.
            left_out |= _SETTINGS[program].restored(settings).unused()
    settings = {name: value for name, value in settings.items() if name not in left_out}
    # Settings that this release lacks stay in sight, so that an old run is not taken for today's model.
    return Run(name, results, settings, (settings if flags is None else flags) | results.get("retired_settings", {}))


def _flag(name: str, value: Any, quote: Callable[[str], str]) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    if isinstance(value, list | tuple):  # absl reads a list as a line of CSV.
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        value = line.getvalue()
    return f"--{name}={quote(str(value))}"
