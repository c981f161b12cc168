"""Pairing images with their annotations by name, also where a labelling tool has renamed the images."""

import collections
import re
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

_Entry = TypeVar("_Entry")
# Label Studio puts 3f2a9c1d- before an upload, and 3f2a9c1d__ before a download. A date has eight digits too.
_LABEL_STUDIO_HASH = re.compile(r"^((?!(19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__))+")
_ROBOFLOW_HASH = re.compile(r"(_[A-Za-z]{3,4}\.rf\.[0-9A-Za-z]{16,})+(\.\w+)?$")


def by_name(folder: Path, files: Iterable[Path]) -> list[tuple[PurePosixPath, Path]]:
    """Files that each annotate one image, as entries for `paired`."""
    return [(PurePosixPath(file.relative_to(folder).with_suffix("").as_posix()), file) for file in files]


def paired(paths: Sequence[Path], entries: Iterable[tuple[PurePosixPath, _Entry]]) -> dict[Path, _Entry]:
    """The entry of each image that has one.

    An entry matches by the image's name, with or without its suffix, or else by the name that a labelling tool gave
    the image. Among entries of one name, the one that shares the most folders with the image wins.
    """
    named = collections.defaultdict(list)
    renamed = collections.defaultdict(list)
    taken = {name for path in paths for name in (path.name, path.stem)}
    for name, entry in entries:
        named[name.name].append((name, entry))
        if name.name not in taken and (original := _original_name(name.name)) != name.name:
            renamed[_words(original)].append((name, entry))
    claims = collections.defaultdict(list)
    for path in paths:
        candidates = named.get(path.name) or named.get(path.stem)
        candidates = candidates or renamed.get(_words(path.name)) or renamed.get(_words(path.stem), [])
        shared = [_shared_folders(name, path) for name, _ in candidates]
        best = [pair for pair, count in zip(candidates, shared, strict=True) if count == max(shared)]
        if len(best) > 1:
            raise ValueError(f"{path} has {len(best)} annotations of its name, such as {best[0][0]}. Keep only one.")
        for name, entry in best:
            claims[name].append((max(shared), path, entry))
    winners = {}
    for name, rivals in claims.items():
        first, *others = sorted(rivals, key=lambda claim: -claim[0])
        if others and others[0][0] == first[0]:
            raise ValueError(f"The annotation {name} fits both {first[1]} and {others[0][1]}. Rename one of them.")
        winners[first[1]] = first[2]
    return {path: winners[path] for path in paths if path in winners}


def _original_name(name: str) -> str:
    """The name without URL quoting, and without the hashes that Label Studio and Roboflow add."""
    name = urllib.parse.unquote(name).removeprefix("?d=")
    return _ROBOFLOW_HASH.sub("", _LABEL_STUDIO_HASH.sub("", name))


def _words(name: str) -> tuple[str, ...]:
    """The words of a name, since Label Studio and Roboflow also replace spaces and punctuation."""
    return tuple(re.findall(r"[^\W_]+", name))


def _shared_folders(name: PurePosixPath, path: Path) -> int:
    pairs = list(zip(reversed(name.parent.parts), reversed(path.parent.parts), strict=False))
    return next((at for at, (one, other) in enumerate(pairs) if one != other), len(pairs))
