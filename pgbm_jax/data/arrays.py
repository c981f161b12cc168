"""Readers of array files: .npy, .npz, idx and .amat. None of them unpickles or unpacks to disk."""

import contextlib
import gzip
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from pgbm_jax import _files, limits

Parts = dict[str, tuple[np.ndarray, np.ndarray]]
"""The (x, y) of "train", and of "valid" and "test" where there are any."""

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?$", re.IGNORECASE)
_LAROCHELLE_TRAIN_ROWS, _LAROCHELLE_VALID_ROWS = 10_000, 2_000


def read_npy(path: Path) -> np.ndarray:
    """The array of a .npy file, memory-mapped."""
    with _reading(path):
        return np.lib.format.open_memmap(path, "r")


def read_npz(path: Path) -> Parts:
    """The parts of an .npz file with x_train and y_train, and the like for "valid" and "test"."""
    with _reading(path), _archive(path) as archive:
        keys = {name.removesuffix(".npy"): name for name in archive.namelist()}
        names = [name for name in ("train", "valid", "test") if name == "train" or keys.keys() & _keys(name)]
        if missing := [key for name in names for key in _keys(name) if key not in keys]:
            raise ValueError(f"it is missing {', '.join(missing)}, and has {', '.join(keys) or 'no arrays'}")
        return {name: (_member(archive, keys[f"x_{name}"]), _member(archive, keys[f"y_{name}"])) for name in names}


def read_idx(path: Path) -> np.ndarray:
    """The array of an idx file, gzipped or not. Browsers unzip them and keep the name, so the name does not count."""
    with _reading(path), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise ValueError("it is not an idx file")
        dtype, shape = np.dtype(_IDX_TYPES[magic[2]]), np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
        limits._check_unpacked("it", size := dtype.itemsize * math.prod(shape))
        if len(body := file.read(size + 1)) != size:
            raise ValueError(f"it is truncated or too long for the shape {tuple(shape)} in its header")
        return np.frombuffer(body, dtype).reshape(shape)


def read_idx_folder(folder: Path) -> Parts:
    """The parts of a folder of idx files named as MNIST's are. Empty if there are no such files."""
    files = {}
    for path in sorted(folder.iterdir(), reverse=True):
        if path.is_file() and not _files.is_hidden(path.name) and (match := _IDX_NAME.search(path.name)):
            files["train" if match[1].lower() == "train" else "test", match[2].lower()] = path
    names = sorted({name for name, _ in files} | {"train"}, reverse=True) if files else []
    if missing := [f"{name} {kind}" for name in names for kind in ("images", "labels") if (name, kind) not in files]:
        raise ValueError(f"{folder} is missing the idx file of the {' and the '.join(missing)}.")
    return {name: (read_idx(files[name, "images"]), read_idx(files[name, "labels"])) for name in names}


def read_amat(path: Path, prefix: str = "") -> Parts:
    """The parts of a folder or zip with a train and a test .amat, whose names start with `prefix`. Empty if none.

    Rows of square length are column-major images. A training file of 12,000 rows ends in 2,000 for validation.
    """
    with contextlib.ExitStack() as stack:
        with _reading(path):
            archive = None if path.is_dir() else stack.enter_context(_archive(path))
        listed = archive.namelist() if archive else [file.name for file in path.iterdir()]
        found = [n for n in listed if n.lower().endswith(".amat") and Path(n).name.startswith(prefix)]
        if not (found := sorted(name for name in found if not _files.is_hidden(name))):
            return {}
        parts = {}
        for part in ("train", "test"):
            if len(names := [name for name in found if part in Path(name).name.lower()]) != 1:
                raise ValueError(f"{path} needs one .amat with {part!r} in its name, and has {', '.join(found)}.")
            with _reading(path / names[0]), archive.open(names[0]) if archive else (path / names[0]).open("rb") as file:
                parts[part] = _parse_amat(file)
    x, y = parts["train"]
    if len(x) == _LAROCHELLE_TRAIN_ROWS + _LAROCHELLE_VALID_ROWS:
        at = _LAROCHELLE_TRAIN_ROWS
        parts |= {"train": (x[:at], y[:at]), "valid": (x[at:], y[at:])}
    return parts


def _parse_amat(file: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    with warnings.catch_warnings(action="ignore"), io.TextIOWrapper(file, "utf-8-sig") as text:
        table = np.loadtxt(text, np.float32, ndmin=2)
    if table.shape[1] < 2:
        raise ValueError("it is empty, or has no values beside the labels")
    x, side = table[:, :-1], math.isqrt(table.shape[1] - 1)
    return x.reshape(-1, side, side).transpose(0, 2, 1) if side**2 == x.shape[1] else x, table[:, -1]


def _keys(part: str) -> tuple[str, str]:
    return f"x_{part}", f"y_{part}"


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"{name.removesuffix('.npy')}: {error}") from error


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(path) as archive:
        limits._check_unpacked("it", sum(member.file_size for member in archive.infolist()))
        yield archive


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong in reading it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, OSError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {str(error).split('; use `usecols`')[0].rstrip('.')}.") from error
