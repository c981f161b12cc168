"""Output folders, which hold one whole result and never lose a file of the user's."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from pgbm_jax.storage import disk
from pgbm_jax.support import signals
from pgbm_jax.support.progress import some

RUN = "run.json"
_RECORD = ".pgbm-output.json"  # Lists the files of the result, with their digests.
_LOCK = ".pgbm-output.lock"
_SCRATCH = f".pgbm-output{disk.PARTIAL_SUFFIX}"
_FILES_OF_RUNS = (RUN, "results.json", "metrics.jsonl", "predictions.npy", "training_images.txt")
_FOLDERS_OF_RUNS = ("figures", "model", "checkpoints", "cache")

_Files = set[tuple[str, str]]
"""The relative path and the digest of some files."""


@contextlib.contextmanager
def writing(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Yields an empty folder, whose content takes the place of the earlier result in `folder` once it is whole.

    Args:
        folder: The output folder. Whatever else it holds stays as it is.
        names: The files and folders that any result may consist of.

    Raises:
        FileExistsError: If one of `names` is in `folder`, and is not exactly as an earlier call left it.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for name in ("a.csv", "b.csv"):
        ...         with writing(Path(folder), ("a.csv", "b.csv")) as fresh:
        ...             disk.write_text(fresh / name, "")
        ...     [path.name for path in Path(folder).glob("*.csv")]
        ['b.csv']
    """
    check(folder, names)
    with disk.writing(folder), _claimed(folder) as scratch:
        fresh = scratch / "new"
        fresh.mkdir()
        yield fresh
        check(folder, names)  # Again, since the work may have taken long.
        _swap(folder, fresh, names)


def check(folder: Path, names: Collection[str]) -> None:
    """Refuses a folder in which writing `names` would overwrite a file that the user made or edited."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise NotADirectoryError(f"The output {folder} is not a folder. Choose a new or empty one.")
    recorded = _recorded(folder)
    ours = {name for name, _ in recorded}
    tops = {name.partition("/")[0] for name in ours}
    foreign = [name for name in names if os.path.lexists(folder / name) and name not in tops]
    for name in _files(folder, tops):
        if name not in ours or (folder / name).is_symlink() or (name, disk.digest(folder / name)) not in recorded:
            foreign.append(name)
    if foreign:
        raise FileExistsError(
            f"The output {folder} holds {some(foreign)}, which no earlier command is known to have left like that. "
            "Nothing is overwritten: choose another output, or move that away."
        )


def written_by_us(folder: Path) -> set[str]:
    """The names in a folder that belong to a workdir or to a prediction, and so are not the user's input."""
    names = {name.partition("/")[0] for name, _ in _recorded(folder)}
    if disk.read_json(folder / RUN).keys() >= {"format", "identity"}:
        names.update(_FILES_OF_RUNS, _FOLDERS_OF_RUNS)
    return names


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """Locks the folder, and yields a scratch folder in it. A new folder that stays empty is removed again."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise OSError(f"The output {folder} is in use by another prediction. Wait for it.") from None
    try:
        with lock:
            try:
                disk.remove(folder / _SCRATCH)
                (folder / _SCRATCH).mkdir()
                yield folder / _SCRATCH
            finally:
                disk.remove(folder / _SCRATCH)
    finally:
        with contextlib.suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            if is_new:
                folder.rmdir()


def _swap(folder: Path, fresh: Path, names: Collection[str]) -> None:
    """Moves the old result out and the fresh one in, and undoes that on an error.

    The first of `names` leaves first and arrives last, so a result that has this file is whole even after a crash.
    """
    new = _digested(fresh, os.listdir(fresh))
    old = _recorded(folder)
    order = list(dict.fromkeys([*names, *sorted(name.partition("/")[0] for name, _ in old | new)]))
    _record(fresh, new)
    disk.sync(fresh)
    aside = fresh.with_name("old")
    aside.mkdir()
    leaving = [(folder / name, aside / name) for name in order if (folder / name).exists()]
    arriving = [(fresh / name, folder / name) for name in reversed(order) if (fresh / name).exists()]
    with signals.held(), contextlib.ExitStack() as undo:
        _record(folder, old | new)
        for source, target in leaving + arriving:
            source.rename(target)
            undo.callback(target.rename, source)
        (fresh / _RECORD).replace(folder / _RECORD)
        undo.pop_all()


def _files(folder: Path, names: Collection[str]) -> list[str]:
    """The files and links among these entries and below them, without files such as Thumbs.db."""
    found = []
    for name in sorted(names):
        path = folder / name
        if path.is_dir() and not path.is_symlink():
            found += [f"{name}/{inner}" for inner in _files(path, os.listdir(path))]
        elif os.path.lexists(path) and not disk.is_litter(name):
            found.append(name)
    return found


def _digested(folder: Path, names: Collection[str]) -> _Files:
    return {(name, disk.digest(folder / name)) for name in _files(folder, names)}


def _record(folder: Path, files: _Files) -> None:
    disk.write_text(folder / _RECORD, json.dumps({"files": sorted(files)}) + "\n")


def _recorded(folder: Path) -> _Files:
    """The files that a folder's record lists, but for any outside the folder. Empty if the record is damaged."""
    try:
        files = {(name, digest) for name, digest in disk.read_json(folder / _RECORD).get("files", ())}
        return {file for file in files if (top := file[0].partition("/")[0]) and Path(top).name == top != ".."}
    except (TypeError, ValueError, AttributeError):
        return set()
