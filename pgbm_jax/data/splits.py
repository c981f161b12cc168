"""Recognises the training, validation and test parts of a set, however people name them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pgbm_jax.data import folders
from pgbm_jax.support.progress import Say, quietly, some, warn

BACKGROUND = "BACKGROUND_Google"
PARTS = ("train", "valid", "test")

_PART_OF_WORD = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), "valid"),
    **dict.fromkeys(("test", "testing", "tst", "eval", "evaluation", "holdout"), "test"),
}
_FILLERS = ("set", "sets", "split", "data", "dataset", "images", "image", "imgs", "img", "photos", "files", "v")
_GLUED = re.compile(f"([xy]|)({'|'.join(_PART_OF_WORD)})({'|'.join(_FILLERS)}|labels?|[xy]|)")
_Tree = Mapping[str, Sequence[Path]]


def part_name(name: str) -> str | None:
    """The part that the name of a folder, file or array stands for.

    Args:
        name: Any name. One that joins training and validation, such as "train_valid", is the training part.

    Returns:
        "train", "valid", "test", or None.

    Example:
        >>> [part_name(name) for name in ("Training", "seg_test", "val2017", "trainers")]
        ['train', 'test', 'valid', None]
    """
    parts = {_PART_OF_WORD[word] for word in _words(name) if word in _PART_OF_WORD}
    if parts == {"train", "valid"}:
        return "train"
    return parts.pop() if len(parts) == 1 else None


def other_words(name: str) -> list[str]:
    """The words of a name in lower case, without any word that names a part."""
    return [word for word in _words(name) if word not in _PART_OF_WORD]


def split_folders(folder: Path, say: Say = warn) -> dict[str, Path]:
    """The folders into which a set of images is divided.

    A class called "train" beside one called "car" is a class. BACKGROUND_Google may lie beside the splits.

    Args:
        folder: The set's folder.
        say: Is told of what lies beside the splits and is not used.

    Returns:
        The folder of "train", and of "valid" and "test" where there are any. Empty if the set is not divided.

    Raises:
        ValueError: If splits lie beside other folders of images, if a part appears twice, or if none is for training.
    """
    folder = Path(folder).expanduser()
    loose, tree = folders.contents(folder, quietly)
    tree.pop(BACKGROUND, None)
    if len(tree) == 1 and not loose and (inner := split_folders(folder / next(iter(tree)), say)):
        folders.say_beside(folder, tree, say)
        return inner  # An archive was unpacked into a folder of its own name.
    named = {name: part for name in tree if (part := part_name(name))}
    if not _are_splits(folder, tree, list(named)):
        _say_splits_within(folder, tree, say)
        return {}
    if others := [name for name in tree if name not in named]:
        raise ValueError(
            f"{folder} mixes the splits {some(list(named))} with other folders of images: {some(others)}. "
            "Move those away or into a split. If all are classes, rename the ones that are named like splits."
        )
    found = {part: [name for name in named if named[name] == part] for part in PARTS}
    for part, names in found.items():
        if len(names) > 1:
            raise ValueError(f"{folder} has the {part} split twice: {some(names)}. Merge them, or move one away.")
    if not found["train"]:
        raise ValueError(f"{folder} has the splits {some(list(named))}, and none to train on. Add one, or name one.")
    folders.say_beside(folder, [*tree, BACKGROUND], say)
    return {part: _innermost(folder / names[0], tree[names[0]]) for part, names in found.items() if names}


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test")
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+", spaced):
        glued = _GLUED.fullmatch(word)
        words += filter(None, glued.groups()) if glued else [word]
    return words


def _subject(name: str) -> tuple[str, ...]:
    """What a name says besides its part: "seg" in seg_train, "station" in train_station, nothing in train_set."""
    return tuple(word for word in other_words(name) if word not in _FILLERS)


def _are_splits(folder: Path, tree: _Tree, named: Sequence[str]) -> bool:
    """Whether the folders that are named like splits are splits, and not classes such as train and test_tube."""
    if len({_subject(name) for name in named}) < len(named):
        return True
    inner = {name: _class_names(folder / name, files) for name, files in tree.items()}
    others = [inner[name] for name in tree if name not in named]
    if not others:
        return any(inner.values()) or [(part_name(name), _subject(name)) for name in named] == [("train", ())]
    # A lone "train" is a split only if it holds class folders, and its siblings hold none or the same ones.
    classes = set().union(*(inner[name] for name in named if not _subject(name)))
    return len(classes) > 1 and (not any(others) or classes in others)


def _class_names(folder: Path, files: Sequence[Path]) -> set[str]:
    """The subfolders that hold the images, or none if some lie right in the folder."""
    if any(path.parent == folder for path in files):
        return set()
    return {path.relative_to(folder).parts[0] for path in files}


def _innermost(folder: Path, files: Sequence[Path]) -> Path:
    """Archives often unpack to seg_train/seg_train."""
    return folder / folder.name if _class_names(folder, files) == {folder.name} else folder


def _say_splits_within(folder: Path, tree: _Tree, say: Say) -> None:
    inner = [{part_name(each) for each in _class_names(folder / name, files)} for name, files in tree.items()]
    if inner and all("train" in parts and len(parts - {None}) > 1 for parts in inner):
        say(
            f"The classes in {folder} each hold splits, which are pooled. "
            "To keep them apart, put the splits first, as in train/CLASS and test/CLASS."
        )
