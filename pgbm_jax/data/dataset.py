"""A classification set in three parts, and the checks that any source of one goes through."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

UNLABELLED = -1
_HELD_OUT_SHARE = 1 / 6


class Part(NamedTuple):
    """Examples `x`, as float32 rows or images, with their labels `y`."""

    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labels are positions in `classes`, or -1: an unlabelled training row, or a class that training never saw.

    `source` says where the data came from, and `notes` what was done to it. `clean_test` holds the test images
    without their clutter where those are known, for scoring switches.
    """

    train: Part
    valid: Part
    test: Part
    classes: np.ndarray
    source: str
    notes: tuple[str, ...] = ()
    clean_test: np.ndarray | None = None
    resized: bool = False

    def digest(self) -> str:
        """A digest of everything that training sees."""
        digest = hashlib.sha256(repr((self.train.x.shape, self.classes.tolist())).encode())
        for array in (*self.train, *self.valid):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def keeping_labels(self, count: int, seed: int) -> "Dataset":
        """The same set with only `count` training labels, as evenly over the classes as their sizes allow."""
        labels = self.train.y
        if not len(self.classes) <= count <= (most := (labels != UNLABELLED).sum()):
            raise ValueError(f"labels must lie between {len(self.classes)}, one a class, and {most}, not {count}.")
        kept = evenly_over_classes(np.random.default_rng(seed), labels, count)
        fewer = np.full_like(labels, UNLABELLED)
        fewer[kept] = labels[kept]
        return dataclasses.replace(self, train=Part(self.train.x, fewer))


def assemble(
    parts: Mapping[str, tuple[np.ndarray, np.ndarray]], source: str, *, seed: int = 0, bounded: bool = True
) -> Dataset:
    """Checks the (x, y) of "train", and of "valid" and "test" if given. Missing parts are split off the first."""
    checked = {name: _checked_part(source, name, *part, bounded) for name, part in parts.items()}
    train = checked["train"]
    labelled = train.y != UNLABELLED if train.y.dtype.kind == "i" else np.ones(len(train.y), bool)
    classes = np.unique(train.y[labelled])
    if len(classes) < 2:
        found = "a single class" if len(classes) else "no labels"
        raise ValueError(f"{source}: y_train has {found}, and two classes are needed. A label of -1 means none.")

    notes = []
    for name, (x, y) in checked.items():
        if x[0].size != train.x[0].size or (min(x.ndim, train.x.ndim) > 2 and _bare(x) != _bare(train.x)):
            raise ValueError(f"{source}: x_{name} holds examples of shape {x.shape[1:]}, x_train {train.x.shape[1:]}.")
        if (y.dtype.kind == "U") != (classes.dtype.kind == "U"):
            raise ValueError(f"{source}: of y_train and y_{name}, one holds text and the other numbers.")
        places = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        seen = classes[places] == y
        if name != "train" and not seen.all():
            unseen = ", ".join(map(str, np.unique(y[~seen])[:5]))
            notes.append(f"y_{name} has classes that training never saw ({unseen}): their rows count as errors.")
        checked[name] = Part(x.reshape(-1, *train.x.shape[1:]), np.where(seen, places, UNLABELLED).astype(np.int32))

    rng = np.random.default_rng(seed)
    for name, word in (("test", "test"), ("valid", "validation")):
        if name not in checked:
            rows = held_out(rng, checked["train"].y)
            if not rows.any():
                raise ValueError(f"{source}: too few labelled examples in each class to split off a {word} part.")
            checked["train"], checked[name] = (Part(*(a[at] for a in checked["train"])) for at in (~rows, rows))
            notes.append(f"No {word} part was given, so a stratified one of {rows.sum()} examples was split off.")
    return Dataset(checked["train"], checked["valid"], checked["test"], classes, source, tuple(notes))


def evenly_over_classes(rng: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` labelled rows, as evenly over the classes as their sizes allow."""
    rows = rng.permutation(np.flatnonzero(labels != UNLABELLED))
    return rows[np.argsort(_place_in_class(labels[rows]), kind="stable")[:count]]


def held_out(rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """A mask on a sixth of each class's rows. It takes at least one, unless that is the class's last."""
    rows = rng.permutation(np.flatnonzero(labels != UNLABELLED))
    sizes = np.bincount(labels[rows])
    wanted = np.minimum(np.maximum(np.round(sizes * _HELD_OUT_SHARE), 1), sizes - 1)
    mask = np.zeros(len(labels), bool)
    mask[rows] = _place_in_class(labels[rows]) < wanted[labels[rows]]
    return mask


def as_inputs(x: np.ndarray, name: os.PathLike[str] | str, bounded: bool = True) -> np.ndarray:
    """Examples as finite float32. If `bounded` they must lie in [0, 1], or be integers up to 255, which are scaled."""
    if x.dtype.kind not in "buif":
        raise ValueError(f"{name} must hold real numbers, not {x.dtype}.")
    if not x.size:
        raise ValueError(f"{name} is empty.")
    if x.ndim < 2:
        raise ValueError(f"{name} must hold one row or image for each example, and has shape {x.shape}.")
    low, high = float(x.min()), float(x.max())
    if not np.isfinite([low, high]).all():
        raise ValueError(f"{name} holds NaN or infinite values.")
    if max(-low, high) > float(np.finfo(np.float32).max):
        raise ValueError(f"{name} holds values too large for float32.")
    if bounded and x.dtype.kind in "ui" and low >= 0 and 1 < high <= 255:
        return np.ascontiguousarray(x, np.float32) / 255
    if bounded and (low < -1e-6 or high > 1 + 1e-6):
        raise ValueError(
            f"{name} holds values from {low:g} to {high:g}, outside the [0, 1] of binary units. "
            "Divide 0 to 255 values by 255 or save them as uint8, or use Gaussian units."
        )
    return np.ascontiguousarray(x, np.float32)


def _checked_part(source: str, name: str, x: np.ndarray, y: np.ndarray, bounded: bool) -> Part:
    x, y = as_inputs(x, f"{source}: x_{name}", bounded), _as_labels(y, f"{source}: y_{name}")
    if len(x) != len(y):
        raise ValueError(f"{source}: the lengths differ: x_{name} has {len(x)} examples and y_{name} {len(y)} labels.")
    return Part(x, y)


def _as_labels(y: np.ndarray, name: str) -> np.ndarray:
    if y.ndim == 0 or y.size != max(y.shape):
        raise ValueError(f"{name} must hold one label for each example, and has shape {y.shape}.")
    if y.dtype.kind in "SU":
        return (np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y).ravel()
    if y.dtype.kind not in "buif" or not np.isfinite(y).all() or (y.dtype.kind == "f" and (y % 1).any()):
        raise ValueError(f"{name} must hold text or whole numbers, with no NaN or infinite values.")
    return y.ravel().astype(np.int64)


def _place_in_class(labels: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have its label."""
    order = np.argsort(labels, kind="stable")
    places = np.empty(len(labels), int)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places


def _bare(x: np.ndarray) -> tuple[int, ...]:
    return tuple(size for size in x.shape[1:] if size != 1)
