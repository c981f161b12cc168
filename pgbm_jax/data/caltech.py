"""Caltech-101 and any other tree of class folders: its classes, its splits and its boxes."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import io

from pgbm_jax.data import folders, splits
from pgbm_jax.storage import disk
from pgbm_jax.support.progress import some, warn

_ANNOTATION_FOLDERS = {
    "Faces": "Faces_2",
    "Faces_easy": "Faces_3",
    "Motorbikes": "Motorbikes_16",
    "airplanes": "Airplanes_Side_2",
}

Classes = Mapping[str, Sequence[Path]]
"""The image files of each class."""


class Split(NamedTuple):
    """The images to train on, and those to test on."""

    train: Classes
    test: Classes


def object_classes(folder: Path, wanted: Sequence[str] = ()) -> Classes:
    """The class folders in `folder`, or the `wanted` ones. BACKGROUND_Google is not a class.

    Args:
        folder: A folder of class folders. If at least half of its images lie right in it, all of them are one class.
            If fewer do, those are left out with a warning.
        wanted: The names of the classes to keep. By default all.

    Returns:
        The image files of each class, sorted.

    Raises:
        ValueError: If there are no images, or if the folder is divided into splits, which are no classes.
            `splits.split_folders` gives their folders.
    """
    folder = Path(folder).expanduser()
    if len(parts := splits.split_folders(folder)) > 1:
        raise ValueError(
            f"{folder} is divided into the splits {some([path.name for path in parts.values()])}, "
            f"which are no classes. Name one of them, such as {parts['train']}."
        )
    folder = parts.get("train", folder)
    loose, classes = folders.contents(folder)
    classes.pop(splits.BACKGROUND, None)
    filed = flattened(classes)[0]
    if loose and len(loose) >= len(filed) and not classes.keys() & set(wanted):
        if classes:
            warn(f"Most images lie right in {folder}, so they and those in {some(list(classes))} are one class.")
        classes = {folder.resolve().name: sorted(loose + filed)}
    else:
        folders.say_loose(folder, loose, warn)
    if not classes:
        raise ValueError(f"{folder} holds no images, and no class folders of images.")
    if unknown := [name for name in wanted if name not in classes]:
        raise ValueError(f"{folder} has no class {', '.join(unknown)}. It has {some(list(classes))}.")
    return {name: files for name, files in classes.items() if not wanted or name in wanted}


def split_classes(
    classes: Classes,
    train_per_class: int,
    *,
    seed: int = 0,
    index: int = 0,
    most_test: int | None = 50,
    seen: Collection[Path] = (),
) -> Split:
    """Random split number `index`: `train_per_class` images of each class, and up to `most_test` others to test on.

    A class's split depends only on the seed, the index, its name, its number of files, and which of them are `seen`.
    `seen` images are those that another stage has learned from, and are never tested on. Half of the unseen images are
    kept out of training, so that every split has enough to test on.
    """
    train = {}
    test = {}
    for name, files in classes.items():
        name_number = int.from_bytes(hashlib.sha256(name.encode(errors="surrogateescape")).digest()[:4])
        shuffled = [files[at] for at in np.random.default_rng([seed, index, name_number]).permutation(len(files))]
        unseen = [path for path in shuffled if path not in seen]
        spared = set(unseen[max(len(unseen) // 2, len(unseen) + train_per_class - len(files)) :])
        shuffled.sort(key=spared.__contains__)
        train[name] = shuffled[:train_per_class]
        test[name] = [path for path in shuffled[train_per_class:] if path not in seen][:most_test]
    return Split(train, test)


def flattened(classes: Classes) -> tuple[list[Path], np.ndarray]:
    """All files, and the position of each one's class."""
    sizes = [len(files) for files in classes.values()]
    return [path for files in classes.values() for path in files], np.repeat(np.arange(len(sizes)), sizes)


def read_boxes(folder: Path, classes: Classes) -> dict[Path, np.ndarray]:
    """The box (x0, y0, x1, y1) of each image that has an annotation of its number: 0-based, with the ends excluded."""
    if not folder.is_dir():
        raise FileNotFoundError(f"The annotations {folder} are not a folder.")
    boxes = {}
    for name, files in classes.items():
        annotations: dict[int | None, Path] = {}
        for path in _annotations(_class_folder(folder, name).glob("*")):
            if annotations.setdefault(_number(path), path) != path and _number(path) in map(_number, files):
                raise ValueError(f"{annotations[_number(path)]} and {path} have one number. Move one of them away.")
        paired: dict[int | None, Path] = {}
        for path in files:
            if (number := _number(path)) is not None and number in annotations:
                if paired.setdefault(number, path) != path:
                    raise ValueError(f"{paired[number]} and {path} have one number, so their annotation is ambiguous.")
                boxes[path] = _read_box(annotations[number])
    return boxes


def unmatched_annotations(folder: Path, classes: Classes, other_classes: bool = True) -> list[Path]:
    """The annotations that belong to no image. Without `other_classes`, only those in these classes' folders."""
    numbers = {_class_folder(folder, name): set(map(_number, files)) - {None} for name, files in classes.items()}
    found = [path for place in ([folder] if other_classes else numbers) for path in _annotations(place.rglob("*"))]
    return [path for path in found if _number(path) not in numbers.get(path.parent, ())]


def _class_folder(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).is_dir() else folder / _ANNOTATION_FOLDERS.get(name, name)


def _annotations(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.suffix.lower() == ".mat" and not disk.is_hidden(path.name))


def _number(path: Path) -> int | None:
    numbers = re.findall(r"[0-9]+", path.stem)
    return int(numbers[-1]) if numbers else None


def _read_box(path: Path) -> np.ndarray:
    try:
        top, bottom, left, right = io.loadmat(path, variable_names=["box_coord"])["box_coord"].astype(float).ravel()
    except (ValueError, KeyError, OSError, IndexError, TypeError, NotImplementedError, io.matlab.MatReadError) as error:
        raise ValueError(f"Cannot read the annotation {path}: it needs a box_coord of four numbers.") from error
    if not (top <= bottom and left <= right):
        raise ValueError(f"The box_coord of {path} must be top, bottom, left, right.")
    return np.array([left - 1, top - 1, right, bottom])
