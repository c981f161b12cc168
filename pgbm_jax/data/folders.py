"""Finds the images in trees of folders, and says what it passes over."""

import enum
import functools
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from pgbm_jax.storage import disk, outputs
from pgbm_jax.support.progress import Say, some, warn

# A file with the suffix of one of these formats is an image even if broken. So is their content under any suffix.
_USUAL_FORMATS = ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "AVIF", "BMP", "PPM", "JPEG2000")
# Pillow knows these by name, and cannot decode them by itself.
_UNDECODED_FORMATS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")


class Contents(NamedTuple):
    """The images right in a folder, and those at any depth in each subfolder that has some."""

    loose: list[Path]
    subfolders: dict[str, list[Path]]


class _Kind(enum.Enum):
    IMAGE = ""
    OTHER = "file(s) that Pillow does not read as images"
    RESULT = "file(s) or folder(s) that an earlier run or prediction wrote"
    LOOP = "link(s) back to a folder above"


def list_images(folder: os.PathLike[str] | str, say: Say = warn) -> list[Path]:
    """The image files at any depth in a folder, sorted.

    Args:
        folder: Where to look. Links are followed, unless they lead back up.
        say: Is told of the files that are no images, and of earlier workdirs and predictions, which are all passed
            over. Hidden files and those of file browsers are passed over in silence.

    Returns:
        Every file that Pillow reads, whatever its suffix.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.new("L", (8, 8)).save(f"{folder}/a.jfif")
        ...     [path.name for path in list_images(folder)]
        ['a.jfif']
    """
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    return _images(folder, say)


def contents(folder: Path, say: Say = warn) -> Contents:
    """What `list_images` finds, by subfolder."""
    folder = folder.expanduser()
    found = Contents([], {})
    for path in list_images(folder, say):
        first, *rest = path.relative_to(folder).parts
        (found.subfolders.setdefault(first, []) if rest else found.loose).append(path)
    return found


def say_loose(folder: Path, loose: Sequence[Path], say: Say) -> None:
    """Says that the images right in a folder are not used."""
    if loose:
        say(
            f"Left out {len(loose):,} image(s) right in {folder}, beside its folders: "
            f"{some([path.name for path in loose])}. Move them into a class folder to use them."
        )


def say_beside(folder: Path, used: Collection[str], say: Say) -> None:
    """Says what a folder holds besides the subfolders that are used."""
    say_loose(folder, _images(folder, say, used), say)


def _images(folder: Path, say: Say, without: Collection[str] = ()) -> list[Path]:
    found: dict[_Kind, list[Path]] = {kind: [] for kind in _Kind}
    for kind, path in _walk(folder, (), without):
        found[kind].append(path)
    for kind, paths in found.items():
        if paths and kind is not _Kind.IMAGE:
            say(f"Passed over {len(paths):,} {kind.value} in {folder}: {_examples(folder, paths)}.")
    return found[_Kind.IMAGE]


def _walk(folder: Path, above: tuple[Path, ...], without: Collection[str] = ()) -> Iterator[tuple[_Kind, Path]]:
    above = (*above, folder.resolve())
    results = outputs.written_by_us(folder)
    for path in sorted(folder.iterdir()):
        if disk.is_hidden(path.name) or path.name in without:
            continue
        if path.name in results:
            yield _Kind.RESULT, path
        elif not path.is_dir():
            yield _Kind.IMAGE if _is_image(path) else _Kind.OTHER, path
        elif path.is_symlink() and any(visited.is_relative_to(path.resolve()) for visited in above):
            yield _Kind.LOOP, path
        else:
            yield from _walk(path, above)


def _is_image(path: Path) -> bool:
    named = _formats().get(path.suffix.lower())
    if named in _USUAL_FORMATS:
        return True
    if not path.is_file():
        return False
    candidates = [name for name in (named, *_USUAL_FORMATS) if name and name in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=candidates):
            return True
    except Image.DecompressionBombError:
        return True  # It is refused by name when it is read.
    except (OSError, ValueError, RuntimeError):
        return False


@functools.cache
def _formats() -> dict[str, str]:
    return {suffix: name for suffix, name in Image.registered_extensions().items() if name not in _UNDECODED_FORMATS}


def _examples(folder: Path, paths: Sequence[Path]) -> str:
    """A few names for a message. One of each suffix comes first, so that .heic files do not hide behind .txt files."""
    firsts = sorted({path.suffix.lower(): path for path in reversed(paths)}.values())
    return some([path.relative_to(folder).as_posix() for path in dict.fromkeys([*firsts, *paths])])
