"""Readers of array files: .npy, .npz, idx and .amat. None of them unpickles or unpacks to disk."""

import contextlib
import gzip
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from pgbm_jax import limits
from pgbm_jax.data import splits
from pgbm_jax.data.dataset import Parts
from pgbm_jax.storage import disk
from pgbm_jax.support.progress import Say, quietly, some, warn

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(.+)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)
_AXIS_OF_WORD = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data", "features", "inputs"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "y"),
}
_LAROCHELLE_TRAIN_ROWS = 10_000
_LAROCHELLE_VALID_ROWS = 2_000


def read_npy(path: Path) -> np.ndarray:
    """The array of a .npy file, memory-mapped."""
    with _reading(path), path.open("rb") as file:
        _shape_in_header(file)
        return np.lib.format.open_memmap(path, "r")


def read_npz(path: Path, say: Say = warn) -> Parts:
    """The parts of an .npz file with x_train and y_train, and the like for "valid" and "test".

    Names such as X_train, train_x, val_images and testLabels work too, and plain x and y are the training part.
    `say` is told of the arrays that are left over.
    """
    with _npz(path, "xy", say) as files:
        return {part: (_array(files["x", part]), _array(files["y", part])) for axis, part in files if axis == "x"}


def read_npz_examples(path: Path, say: Say = warn) -> dict[str, np.ndarray]:
    """The examples of each part of an .npz file that needs no labels."""
    with _npz(path, "x", say) as files:
        size = sum(math.prod(_shape_in_header(file)) for file in files.values())
        limits.check_unpacked("as float32 it", 4 * size)
        return {part: _array(file) for (_, part), file in files.items()}


def npz_training_shape(path: Path) -> tuple[int, ...]:
    """The shape of the training examples in an .npz file, from their header."""
    with _npz(path, "x", quietly) as files:
        return _shape_in_header(files["x", "train"])


def read_idx_folder(folder: Path, say: Say = warn) -> Parts:
    """The parts of a folder of idx files named as MNIST's are. Empty if there are no such files."""
    listed = [path for path in sorted(folder.iterdir()) if not disk.is_hidden(path.name)]
    files: dict[tuple[str, str], Path] = {}
    recognised = []
    for path in listed:
        if path.is_file() and (match := _IDX_NAME.fullmatch(path.name)) and (part := _part_of_file(match[1])):
            first = files.setdefault((part, match[2].lower()), path)
            if not first.name.lower().startswith(match[1].lower()):  # One file may be there both zipped and not.
                raise ValueError(f"{folder} has the {part} part twice: {first.name} and {path.name}. Move one away.")
            recognised.append(path.name)
    if not files:
        return {}
    parts = [part for part in splits.PARTS if part == "train" or any(part == found for found, _ in files)]
    if missing := [f"{part} {kind}" for part in parts for kind in ("images", "labels") if (part, kind) not in files]:
        raise ValueError(f"{folder} is missing the idx file of the {' and the '.join(missing)}.")
    limits.check_unpacked(folder, sum(map(_idx_bytes, files.values())))
    _say_unused(folder, "file(s) or folder(s)", [path.name for path in listed], recognised, say)
    return {part: (_read_idx(files[part, "images"]), _read_idx(files[part, "labels"])) for part in parts}


def read_amat(path: Path, prefix: str = "", say: Say = warn) -> Parts:
    """The parts of a folder or zip with an .amat for each, whose names start with `prefix`. Empty if there is none.

    Rows of square length are column-major images. Without a validation file, a training file of 12,000 rows ends in
    2,000 for validation. `say` is told of the files that are left over.
    """
    with contextlib.ExitStack() as stack:
        with _reading(path):
            archive = None if path.is_dir() else stack.enter_context(_archive(path))
        listed = archive.namelist() if archive else [file.name for file in path.iterdir()]
        listed = sorted(name for name in listed if not disk.is_hidden(name) and not name.endswith("/"))
        found = [name for name in listed if name.lower().endswith(".amat") and Path(name).name.startswith(prefix)]
        if not found:
            return {}
        names = _amat_names(path, found)
        if not archive:
            limits.check_unpacked(path, sum((path / name).stat().st_size for name in names.values()))
        _say_unused(path, "file(s) or folder(s)", listed, names.values(), say)
        parts = {}
        for part, name in names.items():
            with _reading(path / name), archive.open(name) if archive else (path / name).open("rb") as file:
                parts[part] = _parse_amat(file)
    x, y = parts["train"]
    if "valid" not in parts and len(x) == _LAROCHELLE_TRAIN_ROWS + _LAROCHELLE_VALID_ROWS:
        at = _LAROCHELLE_TRAIN_ROWS
        parts |= {"train": (x[:at], y[:at]), "valid": (x[at:], y[at:])}
    return parts


def open_unzipped(path: Path) -> IO[bytes] | gzip.GzipFile:
    """Opens a file that may be gzipped. Its name does not tell, since browsers unzip a .gz and keep the name."""
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


@contextlib.contextmanager
def _npz(path: Path, axes: str, say: Say) -> Iterator[dict[tuple[str, str], IO[bytes]]]:
    """Opens the .npy file of each axis and part, such as ("x", "train")."""
    with _reading(path), _archive(path) as archive, contextlib.ExitStack() as stack:
        members = {name.removesuffix(".npy"): name for name in archive.namelist() if not disk.is_hidden(name)}
        keys = _npz_keys(members, axes)
        _say_unused(path, "array(s)", members, keys.values(), say)
        yield {role: stack.enter_context(archive.open(members[key])) for role, key in keys.items()}


def _npz_keys(names: Collection[str], axes: str) -> dict[tuple[str, str], str]:
    """The name of the array for each axis and part. `axes` is "xy", or "x" for a set without labels."""
    candidates: dict[tuple[str, str | None], list[str]] = {}
    for name in names:
        words = [word for word in splits.other_words(name) if word != "set"]
        if axes == "x" and not words and splits.part_name(name):
            words = ["x"]
        if len(words) == 1 and words[0] in _AXIS_OF_WORD:
            candidates.setdefault((_AXIS_OF_WORD[words[0]], splits.part_name(name)), []).append(name)
    if not any(part == "train" for _, part in candidates):
        candidates = {(axis, part or "train"): found for (axis, part), found in candidates.items()}
    keys = {}
    for part in splits.PARTS:
        if part != "train" and not any((axis, part) in candidates for axis in axes):
            continue
        for axis in axes:
            usual = f"{axis}_{part}"
            found = [usual] if usual in names else candidates.get((axis, part), [])
            if not found:
                raise ValueError(f"it is missing {usual}, and has {', '.join(names) or 'no arrays'}")
            if len(found) > 1:
                raise ValueError(f"{' and '.join(found)} could each be {usual}. Give one of them that name")
            keys[axis, part] = found[0]
    return keys


def _array(file: IO[bytes]) -> np.ndarray:
    _shape_in_header(file)
    return np.lib.format.read_array(file, allow_pickle=False)


def _shape_in_header(file: IO[bytes]) -> tuple[int, ...]:
    """Reads the header of a .npy file, refuses an array that would need unpickling, and rewinds the file."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(
            f"{Path(file.name).stem} holds Python objects, as a pandas column of text does, and those are never "
            "unpickled. Save text with .astype(str), and numbers with .astype(float)"
        )
    file.seek(0)
    return shape


@contextlib.contextmanager
def _idx(path: Path) -> Iterator[tuple[IO[bytes] | gzip.GzipFile, np.dtype, tuple[int, ...]]]:
    """Opens an idx file at the start of its body, with the type and the shape from its header."""
    with _reading(path), open_unzipped(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise ValueError("it is not an idx file. Fetch it again")
        yield file, np.dtype(_IDX_TYPES[magic[2]]), tuple(np.frombuffer(file.read(4 * magic[3]), ">u4").tolist())


def _idx_bytes(path: Path) -> int:
    with _idx(path) as (_, dtype, shape):
        return dtype.itemsize * math.prod(shape)


def _read_idx(path: Path) -> np.ndarray:
    with _idx(path) as (file, dtype, shape):
        size = dtype.itemsize * math.prod(shape)
        if len(body := file.read(size + 1)) != size:
            raise ValueError(f"it is truncated or too long for the shape {shape} in its header. Fetch it again")
        return np.frombuffer(body, dtype).reshape(shape)


def _amat_names(path: Path, found: Collection[str]) -> dict[str, str]:
    """The file of each part. In a zip, a folder may name the part."""
    names: dict[str, str] = {}
    for name in found:
        part = _part_of_file(Path(name).stem) or splits.part_name(Path(name).parent.name)
        if part and names.setdefault(part, name) != name:
            raise ValueError(f"{path} has the {part} part twice: {names[part]} and {name}. Move one away.")
    if "train" not in names:
        raise ValueError(f"{path} needs an .amat with 'train' in its name, and has {some(list(found))}.")
    return {part: names[part] for part in splits.PARTS if part in names}


def _part_of_file(stem: str) -> str | None:
    """A file cannot be mistaken for a class, so its part may also be named within a word, as in mnisttrain."""
    return splits.part_name(stem) or next((part for part in splits.PARTS if part in stem.lower()), None)


def _parse_amat(file: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    with warnings.catch_warnings(action="ignore"), io.TextIOWrapper(file, "utf-8-sig") as text:
        try:
            table = np.loadtxt(text, np.float32, ndmin=2)
        except UnicodeDecodeError:
            raise
        except ValueError as error:
            cause = str(error).split("; use `usecols`")[0].rstrip(".")
            raise ValueError(f"{cause}. Each row needs as many numbers, with spaces between and no header") from error
    if table.shape[1] < 2:
        raise ValueError("it is empty, or has no values beside the labels")
    x = table[:, :-1]
    side = math.isqrt(x.shape[1])
    return x.reshape(-1, side, side).transpose(0, 2, 1) if side**2 == x.shape[1] else x, table[:, -1]


def _say_unused(path: Path, kind: str, names: Iterable[str], used: Collection[str], say: Say) -> None:
    if unused := [name for name in names if name not in used]:
        say(f"Passed over {len(unused):,} {kind} in {path} that are named as no part: {some(unused)}.")


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(path) as archive:
        limits.check_unpacked("it", sum(member.file_size for member in archive.infolist()))
        yield archive


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong in reading it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"Cannot read {path}: it is damaged or cut short ({error}). Save or fetch it again."
        ) from error
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
