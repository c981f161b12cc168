"""A classification set in three parts, and the checks that any source of one goes through."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

UNLABELLED = -1
HELD_OUT_SHARE = 1 / 6  # As in the usual split of MNIST, and in Larochelle's sets.
MOST_CHANNELS = 4
_LEAST_SIDE = 10  # Of the square into which flat rows may fold.
_ROWS_FOLDED = 1000
_LEAST_T = 4.0  # The t statistic at which neighbours count as alike.
_ROUNDING = 1e-6
_UNLABELLED_TEXTS = ("-1", "-1.0", "")

Parts = dict[str, tuple[np.ndarray, np.ndarray]]
"""The (x, y) of "train", and of "valid" and "test" where there are any."""


class Part(NamedTuple):
    """Examples `x`, as float32 rows or images, with their labels `y`."""

    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The three parts of a classification set.

    Labels are positions in `classes`, or -1 for an unlabelled training row or a class that training never saw.
    `source` says where the data came from, and `notes` what was done to it. `clean_test` holds the test images
    without their clutter, if known, for scoring switches. Images have their channels last, and `channels_first` tells
    whether the source had them first. `scale` is the divisor of the source's integers, and `dtype` is the type of the
    source's training examples.
    """

    train: Part
    valid: Part
    test: Part
    classes: np.ndarray
    source: str
    notes: tuple[str, ...] = ()
    clean_test: np.ndarray | None = None
    resized: bool = False
    scale: float = 1.0
    channels_first: bool = False
    dtype: str = ""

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


def assemble(parts: Parts, source: str, *, seed: int = 0, bounded: bool = True, notes: Sequence[str] = ()) -> Dataset:
    """Checks the parts that a reader found, and splits any missing ones off the training part.

    The scale and the layout are decided once, for all parts. Unless `bounded`, no value is scaled. The reader's
    `notes` end those of the set.
    """
    scale = _common_scale(parts) if bounded else 1.0
    shape, dtype = parts["train"][0].shape[1:], parts["train"][0].dtype.name
    checked = {}
    for name, (x, y) in parts.items():
        x = as_inputs(x, f"{source}: x_{name}", bounded, scale)
        y = _as_labels(y, f"{source}: y_{name}")
        if len(x) != len(y):
            raise ValueError(f"{source}: the lengths differ: x_{name} has {len(x)} examples, y_{name} {len(y)} labels.")
        checked[name] = Part(_channels_last(x, shape, f"{source}: x_{name}"), y)
    classes = np.unique(checked["train"].y[_is_labelled(checked["train"].y)])
    if len(classes) < 2:
        found = "a single class" if len(classes) else "no labels"
        raise ValueError(f"{source}: y_train has {found}, and two classes are needed. A label of -1 means none.")

    said = []
    if channels_first := is_channels_first(shape):
        said.append(f"Examples of shape {shape} were read as images with their channels first.")
    if scale > 255:
        said.append(f"The values were read as those of 16-bit images, and divided by {scale:.0f}.")
    for name, (x, y) in checked.items():
        if (y.dtype.kind == "U") != (classes.dtype.kind == "U"):
            raise ValueError(f"{source}: of y_train and y_{name}, one holds text and the other numbers.")
        places = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        seen = classes[places] == y
        if name != "train" and not seen.all():
            unseen = ", ".join(map(str, np.unique(y[~seen])[:5]))
            said.append(f"y_{name} has classes that training never saw ({unseen}): their rows count as errors.")
        checked[name] = Part(x, np.where(seen, places, UNLABELLED).astype(np.int32))

    rng = np.random.default_rng(seed)
    for name, word in (("test", "test"), ("valid", "validation")):
        if name not in checked:
            x, y = checked["train"]
            rows = held_out(rng, y)
            if not rows.any():
                raise ValueError(f"{source}: too few labelled examples in each class to split off a {word} part.")
            checked["train"] = Part(x[~rows], y[~rows])
            checked[name] = Part(x[rows], y[rows])
            said.append(f"No {word} part was given, so a stratified one of {rows.sum()} examples was split off.")
    train, valid, test = checked["train"], checked["valid"], checked["test"]
    notes = (*said, *notes)
    return Dataset(train, valid, test, classes, source, notes, scale=scale, channels_first=channels_first, dtype=dtype)


def are_images(x: np.ndarray) -> bool:
    """Whether examples are images, by the one rule that all commands and estimators use.

    They are if they have two or three axes. Flat rows are if they fold into a square of 10 x 10 or more, in which a
    value is more like its neighbours, both across and down, than like the value half a line away.

    Example:
        >>> ramps = np.random.default_rng(0).random((50, 1, 1)) * np.abs(np.mgrid[-5:5, -5:5]).sum(0)
        >>> are_images(ramps.reshape(50, 100)), are_images(np.random.default_rng(0).random((50, 100)))
        (True, False)
    """
    if x.ndim != 2:
        return x.ndim in (3, 4)
    side = math.isqrt(x.shape[1])
    if side < _LEAST_SIDE or side**2 != x.shape[1] or x.dtype.kind not in "buif" or not len(x):
        return False
    rows = np.asarray(x[:: math.ceil(len(x) / _ROWS_FOLDED)], float)
    if not np.isfinite(rows).all():
        return False
    far, across, down = (
        np.abs(rows[:, :-side] - rows[:, lag:][:, : side**2 - side]).mean(0) for lag in (side // 2, 1, side)
    )
    return all(gain.mean() * math.sqrt(gain.size) > _LEAST_T * gain.std() for gain in (far - across, far - down))


def is_channels_first(example_shape: tuple[int, ...]) -> bool:
    """Whether one example is [channels, height, width], as PyTorch has it, and not [height, width, channels].

    It is if its last axis is too long for colours, and its first is either short enough or shorter than two equal
    sides. Two equal axes in front are always the sides.

    Example:
        >>> [is_channels_first(shape) for shape in [(3, 28, 32), (1, 28, 28), (28, 28, 3), (4, 4, 64), (28, 28)]]
        [True, True, False, False, False]
    """
    if len(example_shape) != 3:
        return False
    first, middle, last = example_shape
    return last > MOST_CHANNELS and first != middle and (first <= MOST_CHANNELS or first < middle == last)


def integer_scale(x: np.ndarray) -> float:
    """What integers have to be divided by to lie in [0, 1]. Decide it once, from all training examples.

    Returns:
        255 for integers from 0 to 255, unless all are 0 or 1, and 65535 for uint16 with larger values. Otherwise 1:
        the values are not integers, need no scaling, or have no range that is known.

    Example:
        >>> [integer_scale(x) for x in (np.uint8([0, 1]), np.int64([0, 200]), np.uint16([0, 999]), np.ones(2))]
        [1.0, 255.0, 65535.0, 1.0]
    """
    if x.dtype.kind not in "ui" or not x.size or x.min() < 0 or (high := int(x.max())) <= 1:
        return 1.0
    if high <= 255:
        return 255.0
    return 65535.0 if (x.dtype.kind, x.dtype.itemsize) == ("u", 2) else 1.0


def evenly_over_classes(rng: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` labelled rows, as evenly over the classes as their sizes allow."""
    rows = rng.permutation(np.flatnonzero(labels != UNLABELLED))
    return rows[np.argsort(_place_in_class(labels[rows]), kind="stable")[:count]]


def held_out(rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """A mask on a sixth of each class's rows. It takes at least one, unless that is the class's last."""
    rows = rng.permutation(np.flatnonzero(labels != UNLABELLED))
    sizes = np.bincount(labels[rows])
    wanted = np.minimum(np.maximum(np.round(sizes * HELD_OUT_SHARE), 1), sizes - 1)
    mask = np.zeros(len(labels), bool)
    mask[rows] = _place_in_class(labels[rows]) < wanted[labels[rows]]
    return mask


def check_examples(x: np.ndarray, name: str) -> None:
    """Refuses anything but rows or images of finite numbers."""
    if x.dtype.kind not in "buif":
        raise ValueError(f"{name} must hold real numbers, not {x.dtype}.")
    if not x.size:
        raise ValueError(f"{name} is empty: it has shape {x.shape}.")
    if x.ndim < 2:
        raise ValueError(f"{name} must hold a row or an image for each example, and has shape {x.shape}.")
    if not np.isfinite([x.min(), x.max()]).all():
        raise ValueError(f"{name} holds NaN or infinite values.")


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A shape without its axes of length 1."""
    return tuple(size for size in shape if size != 1)


def check_intensities(x: np.ndarray, name: str) -> None:
    """Refuses values that binary units cannot take."""
    if x.min() < -_ROUNDING or x.max() > 1 + _ROUNDING:
        raise ValueError(
            f"{name} holds values from {x.min():g} to {x.max():g} once scaled, outside the [0, 1] of binary units. "
            "Divide 0 to 255 values by 255 or save them as uint8, or use Gaussian units."
        )


def as_inputs(x: np.ndarray, name: str, bounded: bool, scale: float) -> np.ndarray:
    """Examples as finite float32, with integers divided by `scale`. If `bounded`, all must then lie in [0, 1]."""
    check_examples(x, name)
    if max(-float(x.min()), float(x.max())) > float(np.finfo(np.float32).max):
        raise ValueError(f"{name} holds values too large for float32.")
    if bounded and scale < integer_scale(x):
        raise ValueError(
            f"{name} holds integers up to {x.max()}, and those of training go no higher than {scale:g}. "
            "Save all parts on one scale."
        )
    floats = np.ascontiguousarray(x, np.float32)
    if x.dtype.kind in "ui":
        floats /= np.float32(scale)
    if bounded:
        check_intensities(floats, name)
    return floats


def _common_scale(parts: Parts) -> float:
    """The divisor of all integers. The training part decides it, unless only other parts hold integers."""
    if parts["train"][0].dtype.kind in "ui":
        return integer_scale(parts["train"][0])
    return max(integer_scale(x) for x, _ in parts.values())


def _channels_last(x: np.ndarray, training_shape: tuple[int, ...], name: str) -> np.ndarray:
    """Examples in the training shape, with their channels last. Flat rows are unfolded to that shape first."""
    given = x.shape[1:]
    wanted = (*training_shape[1:], training_shape[0]) if is_channels_first(training_shape) else training_shape
    if math.prod(given) == math.prod(wanted):
        if len(given) == 1 or len(wanted) == 1:
            x = x.reshape(-1, *training_shape)
        if is_channels_first(x.shape[1:]):
            x = np.moveaxis(x, 1, -1)
        if squeezed(x.shape[1:]) == squeezed(wanted):
            return np.ascontiguousarray(x).reshape(-1, *wanted)
    raise ValueError(f"{name} holds examples of shape {given}, x_train {training_shape}. Save all parts in one shape.")


def _is_labelled(y: np.ndarray) -> np.ndarray:
    return ~np.isin(np.char.strip(y), _UNLABELLED_TEXTS) if y.dtype.kind == "U" else y != UNLABELLED


def _as_labels(y: np.ndarray, name: str) -> np.ndarray:
    if y.ndim == 0 or y.size != max(y.shape):
        raise ValueError(f"{name} must hold one label for each example, and has shape {y.shape}.")
    if y.dtype.kind in "SU":
        try:
            return (np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y).ravel()
        except UnicodeDecodeError as error:
            raise ValueError(f"{name} holds bytes that are not UTF-8. Save the labels as text.") from error
    if y.dtype.kind not in "buif" or not np.isfinite(y).all() or (y.dtype.kind == "f" and (y % 1).any()):
        raise ValueError(f"{name} must hold text or whole numbers, with no NaN or infinite values.")
    return y.ravel().astype(np.int64)


def _place_in_class(labels: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have its label."""
    order = np.argsort(labels, kind="stable")
    places = np.empty(len(labels), int)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places
