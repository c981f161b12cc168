"""The folder of a run: its settings, checkpoints, final model and results."""

import hashlib
import importlib.metadata
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import filelock
import jax

from pgbm_jax import __version__, checkpoints, migration
from pgbm_jax.hardware import describe_device, peak_megabytes
from pgbm_jax.learning import Monitor, Stages
from pgbm_jax.storage import disk, outputs, paths
from pgbm_jax.support import signals
from pgbm_jax.support.progress import log
from pgbm_jax.workdir._stage_monitor import StageMonitor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Workdir", "load_model"]

_RUN = outputs.RUN
_LOCK = ".lock"
_MODEL = "model"
_RESULTS = "results.json"
_DIFFERENCES_NAMED = 5


class EarlierRun(NamedTuple):
    """`flags` is None if the run did not begin on a command line, and `results` is empty until it has finished."""

    identity: dict[str, Any]
    flags: dict[str, Any] | None
    results: dict[str, Any]


class Workdir(Stages):
    """Claims a folder for one run, as a context manager. Stages trained through it are saved, and resume.

    Args:
        path: A new or empty folder, or that of an earlier run with the same `identity`.
        identity: JSON data on everything that decides the result, with a digest of the data under "data".
        stage_cache: A folder in which runs share the stages that they have in common.
        checkpoint_seconds: The least time between checkpoints. A stage's first and last epochs are always saved.
        flags: JSON data on how the run was asked for, which `earlier_run` gives back. It is not compared.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as path, Workdir(path, {"epochs": 3}) as workdir:
        ...     workdir.finish({"error": 1.5})["error"]
        1.5
    """

    def __init__(
        self,
        path: os.PathLike[str] | str,
        identity: dict[str, Any],
        *,
        stage_cache: os.PathLike[str] | str | None = None,
        checkpoint_seconds: float = 10,
        flags: Mapping[str, Any] | None = None,
    ):
        self.path = Path(path).expanduser().absolute()
        self._run: dict[str, Any] = json.loads(
            json.dumps({"format": migration.FORMAT, "identity": identity, "resumed_at": []})
        )
        self._flags = {} if flags is None else {"flags": dict(flags)}
        self._stage_cache = Path(stage_cache).expanduser() if stage_cache else None
        self._checkpoint_seconds = checkpoint_seconds
        self._lineage = repr((__version__, identity.get("data")))
        self._stages: list[StageMonitor] = []
        self._lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        self._announced = False
        self._inherited_seconds = 0.0
        self._entered_at = time.monotonic()

    def __enter__(self) -> Self:
        if not self.writes:
            return self
        if self.path.exists() and not (self.path / _RUN).exists():
            if not self.path.is_dir() or not all(map(_is_leftover, os.listdir(self.path))):
                raise FileExistsError(f"{self.path} holds something other than a run. Choose a new or empty folder.")
        elif self.path.exists():
            self._run = self._same_run()
        self._run |= self._flags
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._write_json(_RUN, self._run)
        except filelock.Timeout:
            raise OSError(f"The workdir {self.path} is in use by another run.") from None
        except OSError as error:
            self._lock.release()
            cause = f"{error.strerror}. Choose another." if error.strerror else error
            raise OSError(f"The workdir {self.path} cannot be written: {cause}") from error
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            if self._stages and not isinstance(error, OSError):
                self._stages[-1].save()
        finally:
            self._lock.release()

    @property
    def writes(self) -> bool:
        """Whether this process writes. Of several, only the first does."""
        return jax.process_index() == 0

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl: one for each epoch of each stage."""
        return [line for stage in self._stages for line in stage.history]

    def monitor(self, name: str, epochs: int, recipe: object = None) -> Monitor:
        self._lineage = hashlib.sha256(repr((self._lineage, name, epochs, recipe)).encode()).hexdigest()
        shared = Path(self._stage_cache, f"{name}-{self._lineage[:16]}") if self._stage_cache and recipe else None
        folder = self.path / "checkpoints" / name
        self._stages.append(StageMonitor(folder, epochs, shared, self._checkpoint_seconds, self._resumed, self._logged))
        return self._stages[-1]

    def save_model(self, tree: Any, metadata: dict[str, Any]) -> None:
        """Saves what `load_model` opens."""
        if self.writes:
            with signals.held():
                checkpoints.save(self.path / _MODEL, tree, paths.shortened_settings(metadata))

    def save_figures(self, figures: Mapping[str, "Figure"]) -> None:
        """Writes figures/NAME.png for each."""
        for name, figure in figures.items():
            disk.write_figure(self.path / "figures" / f"{name}.png", figure)

    def cache(self, name: str) -> Path:
        """A folder for arrays that can be computed again: in the stage cache if there is one."""
        return Path(self._stage_cache or self.path / "cache", name)

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """Writes results.json, and returns it: `results`, with the versions, the device, the time and memory.

        `train_seconds` includes the epochs that an earlier or another run trained.
        """
        self._announce()
        self._logged()
        seconds = time.monotonic() - self._entered_at + self._inherited_seconds
        results = {**results, "resumed_at": self._run["resumed_at"], **circumstances(seconds)}
        results = paths.shortened_results(results)
        self._write_json(_RESULTS, results)
        return results

    def _same_run(self) -> dict[str, Any]:
        now = self._run["identity"]
        if not (stored := _stored_run(self.path)):
            raise FileExistsError(f"{self.path / _RUN} is damaged or of another program. Choose another workdir.")
        earlier = migration.upgrade_run(self.path, stored, lambda: load_model(self.path), now.keys())
        before = earlier["identity"]
        # A part that has joined a catalogue since brings names that are not in `before`, and do not count.
        changed = [name for name in before if paths.shortened(before[name]) != paths.shortened(now.get(name))]
        if changed := changed[:_DIFFERENCES_NAMED]:
            differences = "; ".join(f"{name} was {before[name]!r} and is now {now.get(name)!r}" for name in changed)
            raise ValueError(f"{self.path} holds a different run: {differences}. Choose another workdir.")
        return {**earlier, "identity": now}

    def _resumed(self) -> None:
        stage = self._stages[-1]
        self._inherited_seconds += stage.seconds
        if len(stage.history) < stage.epochs:
            self._announce()

    def _announce(self) -> None:
        resumed = [stage for stage in self._stages if stage.resumed_epochs]
        if resumed and not self._announced:
            log.info("Resuming after epoch %d of stage %s.", resumed[-1].resumed_epochs, resumed[-1].name)
            self._run["resumed_at"].append(sum(stage.resumed_epochs for stage in resumed))
            self._write_json(_RUN, self._run)
        self._announced = True

    def _logged(self) -> None:
        if self.writes:
            disk.write_text(self.path / "metrics.jsonl", "".join(json.dumps(line) + "\n" for line in self.history))

    def _write_json(self, name: str, data: dict[str, Any]) -> None:
        if self.writes:
            disk.write_text(self.path / name, json.dumps(paths.shortened(data), indent=2) + "\n")


def circumstances(seconds: float) -> dict[str, Any]:
    """What every results.json says of how it came about: the format, time, memory, device and versions."""
    libraries = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scikit-learn")
    return {
        "format": migration.FORMAT,
        "train_seconds": round(seconds, 1),
        "peak_megabytes": peak_megabytes(),
        "device": describe_device(),
        "versions": {"pgbm-jax": __version__, **{name: importlib.metadata.version(name) for name in libraries}},
    }


def load_model(workdir: os.PathLike[str] | str, kind: str | None = None) -> checkpoints.Checkpoint:
    """Checks and opens the final model of a finished run, which must be of this kind if one is given."""
    path = Path(workdir).expanduser()
    if not (path / _MODEL).is_dir():
        state = (
            "has not finished: run its command again"
            if (path / _RUN).exists()
            else "is not the workdir of a finished run"
        )
        raise FileNotFoundError(f"{path} {state}.")
    params, metadata = checkpoints.load(path / _MODEL)
    params, metadata = migration.upgrade_model(path, checkpoints.stored_format(path / _MODEL), params, metadata)
    if kind and metadata.get("kind") != kind:
        raise ValueError(f"{path} holds a {metadata.get('kind')}, not a {kind}.")
    return checkpoints.Checkpoint(params, paths.restored(metadata))


def earlier_run(workdir: os.PathLike[str] | str) -> EarlierRun | None:
    """What a folder records of the run in it, or None if it holds none that can be read."""
    path = Path(workdir).expanduser()
    if not (run := _stored_run(path)):
        return None
    run = migration.upgrade_run(path, run, lambda: load_model(path))
    if results := paths.restored(disk.read_json(path / _RESULTS)):
        results = migration.upgrade_results(results, run["identity"])
    return EarlierRun(run["identity"], run.get("flags"), results)


def _stored_run(workdir: Path) -> dict[str, Any]:
    """Empty if run.json is missing, damaged or of another program."""
    run = paths.restored(disk.read_json(workdir / _RUN))
    return run if isinstance(run.get("identity"), dict) and isinstance(run.get("format"), int) else {}


def _is_leftover(name: str) -> bool:
    """Whether a folder may hold this and still count as empty: from a run killed as it began, or a file browser."""
    return name in (_LOCK, f".{_RUN}{disk.PARTIAL_SUFFIX}") or disk.is_litter(name)
