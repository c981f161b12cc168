"""Writes and reads named arrays with Orbax, which is imported on first use. Signals wait until its threads end."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pgbm_jax.support import signals

COMMITTED = "commit_success.txt"
_INDEX = "manifest.ocdbt"
_BYTES_BESIDE_AN_ARRAY = 2**12  # Its metadata takes less than one block of a disk.


@signals.held()
def write(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    if not arrays:
        return
    _check_room(folder, sum(array.nbytes + _BYTES_BESIDE_AN_ARRAY for array in arrays.values()))
    try:
        with _plainly_named(folder) as plain:
            _checkpointer().save(plain, arrays)
    except ValueError as error:  # Orbax reports a failed write in this way.
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = f"Could not write {folder}: {str(error).partition(' [')[0]}"
        raise OSError(int(code[1]) if code else errno.EIO, cause) from error
    (folder / COMMITTED).write_bytes(b"Saved\n")  # Orbax's text has the user's path.


@signals.held()
def read(folder: Path) -> dict[str, np.ndarray]:
    with _plainly_named(folder) if (folder / _INDEX).exists() else _merged(folder) as plain:
        return {name: np.asarray(array) for name, array in _checkpointer().restore(plain).items()}


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder by way of a link. Orbax reads `[` and `*` in a path as a pattern, and a backslash as a slash."""
    with contextlib.ExitStack() as stack:
        try:
            parent = Path(stack.enter_context(tempfile.TemporaryDirectory()), "link")
            parent.symlink_to(folder.parent.absolute(), target_is_directory=True)
        except OSError:  # Windows lets few users make links.
            parent = folder.parent
        yield parent / folder.name


@contextlib.contextmanager
def _merged(folder: Path) -> Iterator[Path]:
    """A merged copy of a save that Orbax left in parts, because its path looked like a pattern."""
    with tempfile.TemporaryDirectory() as copy:
        for part in (folder, *folder.glob("ocdbt.process_*")):
            shutil.copytree(part, copy, dirs_exist_ok=True)
            Path(copy).chmod(0o700)  # The original may be read-only.
        yield Path(copy)


def _check_room(path: Path, size: int) -> None:
    """Meets a full disk or a limit on file sizes before Orbax does, whose threads would print a traceback each."""
    disk = shutil.disk_usage(path.parent)
    if disk.total and disk.free < size:  # Some network drives report no size at all.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with path.open("wb") as file:
        file.truncate(size)
    path.unlink()


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Arrays are the same on every host, so each process acts alone and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)
