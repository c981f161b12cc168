"""A cache of arrays that are costly to compute from images. Each is filed by the digests of its model and image."""

import collections
import hashlib
import os
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from pgbm_jax.data.images import as_image
from pgbm_jax.storage import disk
from pgbm_jax.support.progress import Progress

# One image's work is too small to keep several cores busy.
_THREADS = min(os.cpu_count() or 1, 4)


def cached(
    folder: Path | None,
    model: str,
    files: Sequence[Path],
    compute: Callable[[Path, Image.Image], np.ndarray],
    title: str,
) -> Iterator[np.ndarray]:
    """`compute` of each image file and its pixels, in order and on a few threads.

    Args:
        folder: The cache. An array that is missing there, or damaged, is computed and written. None keeps nothing.
        model: A digest of all that decides the result, besides the image.
        files: The images.
        compute: From a file and its pixels to an array.
        title: The name of the progress bar.
    """

    def complete(path: Path | None, file: Path, image: Image.Image) -> np.ndarray:
        array = compute(file, image)
        if path:
            _write(path, array)
        return array

    progress = Progress(title, len(files), "image")
    pending = collections.deque[np.ndarray | Future[np.ndarray]]()
    with ThreadPoolExecutor(_THREADS) as pool:
        for count, file in enumerate(files, 1):
            path = folder / _name(model, file) if folder else None
            stored = _read(path)
            # Decoding stays on this thread, since it changes the filters of warnings, which all threads share.
            pending.append(pool.submit(complete, path, file, as_image(file)) if stored is None else stored)
            while len(pending) > (_THREADS if count < len(files) else 0):
                oldest = pending.popleft()
                array = oldest.result() if isinstance(oldest, Future) else oldest
                progress.advance()
                yield array


def _name(model: str, file: Path) -> str:
    return hashlib.sha256(f"{model} {disk.digest(Path(file).expanduser())}".encode()).hexdigest()[:24] + ".npz"


def _read(path: Path | None) -> np.ndarray | None:
    if path is None or not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive, archive.open("array.npy") as file:  # A zip checks its CRC.
            return np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
        return None


def _write(path: Path, array: np.ndarray) -> None:
    # Runs may share the folder, so each writes under a name of its own.
    partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}{disk.PARTIAL_SUFFIX}")
    with disk.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                np.savez(file, array=array)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
