"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a free path beside `path` for a file or folder, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
        for file in (partial, *partial.rglob("*")):
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if path.is_dir():
            remove(path)
        partial.replace(path)
    finally:
        remove(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def remove(path: Path) -> None:
    if path.is_dir():
        # Renamed first, so that a folder that is half removed is never taken for a whole one.
        doomed = path if path.name.endswith(PARTIAL_SUFFIX) else path.with_name(f".{path.name}.old{PARTIAL_SUFFIX}")
        if doomed != path:
            remove(doomed)
        shutil.rmtree(path.rename(doomed))
    else:
        path.unlink(missing_ok=True)


def is_hidden(path: os.PathLike[str] | str) -> bool:
    """Whether a relative path leads through a dot file, or through the folder that macOS adds to archives."""
    return any(part.startswith(".") or part == "__MACOSX" for part in Path(path).parts)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
