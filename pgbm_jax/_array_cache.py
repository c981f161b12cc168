"""Arrays that are costly to compute, kept in a folder under the names of what they were computed from."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pgbm_jax import _files
from pgbm_jax._progress import Progress


def cached(
    folder: Path | None, model: str, files: Sequence[Path], compute: Callable[[Path], np.ndarray], title: str
) -> Iterator[np.ndarray]:
    """`compute` of each file, from `folder` if it is there and whole. `model` is a digest of what `compute` does."""
    progress = Progress(title, len(files), "image")
    for file in files:
        name = hashlib.sha256(f"{model} {_files.digest(file)}".encode()).hexdigest()[:24]
        path = folder / f"{name}.npz" if folder else None
        if (array := _read(path)) is None:
            array = compute(file)
            _write(path, array)
        progress.advance()
        yield array


def _read(path: Path | None) -> np.ndarray | None:
    if path is None or not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive, archive.open("array.npy") as file:  # A zip checks its CRC.
            return np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
        return None


def _write(path: Path | None, array: np.ndarray) -> None:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Runs may share the folder, so each writes under a name of its own.
        partial = path.with_name(f".{os.getpid()}{_files.PARTIAL_SUFFIX}")
        with partial.open("wb") as file:
            np.savez(file, array=array)
        partial.replace(path)
