"""Flagfiles: UTF-8 text with a flag on each line, which may name further flagfiles."""

import re
from collections.abc import Iterable
from pathlib import Path

_FLAGFILE = ("--flagfile", "-flagfile")
_FLAG_AND_VALUE = re.compile(r"(--?\w+)(?:\s*=\s*|\s+)(.*)")


def expanded(arguments: Iterable[str], holders: tuple[Path, ...] = ()) -> list[str]:
    """A command line with each --flagfile replaced by its flags.

    `holders` are the flagfiles that led to these arguments. A path is sought beside the last of them, and then in the
    current folder, so that a flagfile means the same from wherever it is used.
    """
    flags: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        flag, equals, name = argument.partition("=")
        if argument == "--":
            return [*flags, argument, *rest]
        if flag not in _FLAGFILE:
            flags.append(argument)
            continue
        if not equals and not (name := next(rest, "")):
            raise ValueError("--flagfile needs the path of a file.")
        if not name:
            continue
        path = Path(name).expanduser()
        if holders and (beside := holders[-1].parent / path).exists():
            path = beside
        if path.resolve() in map(Path.resolve, holders):
            raise ValueError(f"The flagfile {path} includes itself. Remove that --flagfile from {holders[-1]}.")
        flags += expanded(_lines(path), (*holders, path))
    return flags


def _lines(path: Path) -> list[str]:
    not_text = f"Cannot read the flagfile {path}: it is not UTF-8 text, but perhaps UTF-16. Save it as UTF-8."
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(not_text) from error
    except OSError as error:
        raise ValueError(f"Cannot read the flagfile {path}: {error.strerror}. Check the path of --flagfile.") from error
    if "\0" in text:
        raise ValueError(not_text)
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith(("#", "//"))]
    return ["=".join(match.groups()) if (match := _FLAG_AND_VALUE.fullmatch(line)) else line for line in lines]
