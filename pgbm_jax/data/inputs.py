"""The preprocessor that turns a user's arrays, image files and PIL images into the inputs of a model.

What a value means is decided once, from the training examples. After that an input depends only on its own
value and type: not on its neighbours, its batch, or the file that it came in.
"""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from pgbm_jax import limits
from pgbm_jax.data import image_stacks, images
from pgbm_jax.data.dataset import check_examples, check_intensities, integer_scale, is_channels_first, squeezed
from pgbm_jax.data.encoding import Encoding, bits, usual_range

Examples = Any
"""An array with a row or an image for each example, or one or more image files or PIL images."""
Scaling = Mapping[str, np.ndarray]
"""The "mean" and the "deviation" of each value."""

_FARTHEST_DEVIATIONS = 1e4  # Standardised values are clipped here, so that no energy overflows.
_CHANNELS = (1, 3, 4)
_ONE_AT_16_BITS = 257


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Turns examples into float32 arrays of `shape`, which may have its channels first or last.

    Without `scaling` they are intensities in [0, 1]. With it they may be any real values, which are standardised, or
    if `bounded` mapped to [0, 1]. With `resizes`, images of another size are resized.
    """

    shape: tuple[int, ...]
    encoding: Encoding = Encoding()
    scaling: Scaling | None = None
    bounded: bool = True
    resizes: bool = False

    @classmethod
    def fit(
        cls, x: np.ndarray, *, scaled: bool = False, bounded: bool = True, known: Encoding | None = None
    ) -> "Inputs":
        """The preprocessor of a model that trains on `x`. `known` tells how a reader has already scaled `x`."""
        check_examples(x, "The input")
        turned = known is None and is_channels_first(x.shape[1:])
        x = np.moveaxis(x, 1, -1) if turned else x
        known = known or Encoding(1.0 if scaled else integer_scale(x), turned, x.dtype.name)
        encoding = known.fitted(x, scaled)
        return cls(x.shape[1:], encoding, (_range if bounded else _moments)(x) if scaled else None, bounded)

    def apply(self, x: Examples) -> np.ndarray:
        """The inputs [examples, *shape]."""
        values = self._values(x)
        if self.scaling is None:
            check_intensities(values, "The input")
            return np.ascontiguousarray(values, np.float32)
        scaled = (values.reshape(len(values), -1).astype(float) - self.scaling["mean"]) / self.scaling["deviation"]
        bounds = (0, 1) if self.bounded else (-_FARTHEST_DEVIATIONS, _FARTHEST_DEVIATIONS)
        return scaled.clip(*bounds).astype(np.float32).reshape(values.shape)

    def unscaled(self, inputs: np.ndarray) -> np.ndarray:
        """Undoes `scaling`, which gives inputs the units of the training examples."""
        if self.scaling is None:
            return inputs
        rows = inputs.reshape(len(inputs), -1)
        return (rows * self.scaling["deviation"] + self.scaling["mean"]).reshape(inputs.shape)

    def restated(self, x: Examples) -> np.ndarray:
        """The same examples as floats in the layout of the training examples, so that batches can be joined."""
        values = self._values(x)
        values = values if values.dtype.kind == "f" else values.astype(float)
        if self.encoding.counts:  # A whole float will be divided again.
            values = np.where(values % 1, values, values * self.encoding.scale)
        return np.moveaxis(values, -1, 1) if self.encoding.channels_first else values

    def examples(self, x: Examples) -> np.ndarray:
        """`x` as an array that can be cut into batches. Files stay unread, and a memory map stays on its disk."""
        if sources := pictures(x):
            return np.fromiter(sources, object, len(sources))
        x = stacked_arrays(x)
        if self._axes(x) is None and not (self._are_images(x) and self._fits_images(x[:1])):
            remedy = " Give one example as x[None]." if self.is_one_example(x) else ""
            raise ValueError(
                f"The model takes examples of shape {self.shape}, and the input has shape {x.shape}.{remedy}"
            )
        return x

    def is_one_example(self, x: np.ndarray) -> bool:
        """Whether an array is a lone row or image, with no axis for the examples."""
        if self._axes(x) is not None:
            return False
        if self._axes(x[None]) is not None:
            return True
        return x.ndim == 3 and x.shape[2] in _CHANNELS and self._fits_images(x[None])

    def laid_out(self, x: np.ndarray) -> np.ndarray:
        """An array of examples in `shape`, with its values as they are."""
        check_examples(x, "The input")
        move = self._axes(x) or (0, 0)
        return np.moveaxis(x.reshape(len(x), *self._before(move)), *move)

    def as_given(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Puts per-input `values`, such as switches, in the layout of `x`. For files, the layout is `shape`."""
        values = values.reshape(len(values), *self.shape)
        if (axes := self._axes(x)) is None:
            return values
        return np.moveaxis(values, axes[1], axes[0]).reshape(x.shape)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """An example's [height, width, channels], if it can be an image. Rows of square length are grey ones."""
        if len(self.shape) == 1:
            side = math.isqrt(self.shape[0])
            return (side, side, 1) if side**2 == self.shape[0] else None
        height, width, channels = (*self.shape, 1)[:3]
        return (height, width, channels) if len(self.shape) <= 3 else None

    def _values(self, x: Examples) -> np.ndarray:
        x = self.examples(x)
        return self._from_images(x) if self._axes(x) is None else self.encoding.decoded(self.laid_out(x))

    def _axes(self, x: np.ndarray) -> tuple[int, int] | None:
        """The source and destination for `np.moveaxis` that give `x` the layout of `shape`. None if no move does."""
        if x.ndim < 2 or math.prod(x.shape[1:]) != math.prod(self.shape):
            return None
        given = squeezed(x.shape[1:])
        stay = (0, 0)
        moves = [(1, -1), stay] if self.encoding.channels_first else [stay, (1, -1)]
        moves += [(-1, 1)] * is_channels_first(self.shape)
        for move in moves if len(self.shape) == 3 else [stay]:
            wanted = squeezed(self._before(move))
            if given == wanted or len(given) < 2 or len(wanted) < 2:
                return move
        return None

    def _before(self, move: tuple[int, int]) -> tuple[int, ...]:
        """The shape that an example must have, so that this move gives it `shape`."""
        return np.moveaxis(np.empty((0, *self.shape)), move[1], move[0]).shape[1:]

    @property
    def _picture_shape(self) -> tuple[int, int, int] | None:
        shape = self._before((-1, 1)) if is_channels_first(self.shape) else self.image_shape
        return (shape[0], shape[1], shape[2]) if shape and shape[2] in (1, 3) else None

    def _are_images(self, x: np.ndarray) -> bool:
        if x.ndim == 4:
            return x.shape[3] in _CHANNELS or is_channels_first(x.shape[1:])
        return x.ndim == 3 and not self.is_one_example(x)

    def _fits_images(self, x: np.ndarray) -> bool:
        size = x.shape[2:] if is_channels_first(x.shape[1:]) else x.shape[1:3]
        return self._picture_shape is not None and (self.resizes or size == self._picture_shape[:2])

    def _from_images(self, sources: np.ndarray) -> np.ndarray:
        if self._picture_shape is None:
            raise ValueError(f"The model takes examples of shape {self.shape}, which are no images. Give it an array.")
        if not self.encoding.white:
            raise ValueError("The model was trained on values that are no pixel intensities. Give it such an array.")
        pixels = image_stacks.stack(sources, self._picture_shape, self.resizes, self.encoding.deep)
        pixels = np.moveaxis(pixels, -1, 1) if is_channels_first(self.shape) else pixels
        pixels = pixels.reshape(len(pixels), *self.shape)
        if self.encoding.binary:  # A mask may be saved with 0 and 1 for its two values, as its array would be.
            return bits(np.where(pixels == _ONE_AT_16_BITS, 1, pixels) if self.encoding.deep else pixels)
        return pixels / np.float32(np.iinfo(pixels.dtype).max / self.encoding.white)


def as_array(x: Examples) -> Any:
    """Stacks files and PIL images at the first one's size and depth, in grey if all are. Other input is unchanged."""
    if not (sources := pictures(x)):
        return x
    width, height = images.as_image(sources[0]).size
    limits.check_unpacked(f"A set of {len(sources)} images", 4 * len(sources) * height * width * 3)
    is_deep = images.as_16_bits(sources[0]) is not None
    pixels = image_stacks.stack(sources, (height, width, 3), resizes=False, deep=is_deep)
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels


def stacked_arrays(x: Examples) -> np.ndarray:
    """`x` as an array. A list of examples of differing shapes is refused."""
    if isinstance(x, list | tuple) and len(shapes := list(dict.fromkeys(map(np.shape, x)))) > 1:
        raise ValueError(f"The examples differ in shape: {shapes[0]} and {shapes[1]}. Give them all one shape.")
    return np.asanyarray(x)


def pictures(x: Examples) -> Sequence[Any]:
    """`x` as a list of paths and PIL images. Empty if `x` holds numbers."""
    kinds = (str, os.PathLike, Image.Image)
    if isinstance(x, kinds):
        return [x]
    is_column = getattr(x, "ndim", 0) == 1 and np.asarray(x).dtype.kind in "OU"
    is_list = is_column or isinstance(x, list | tuple)
    return list(x) if is_list and any(isinstance(one, kinds) for one in x) else []


def _moments(x: np.ndarray) -> Scaling:
    rows = x.reshape(len(x), -1).astype(float)
    size = np.maximum(np.abs(rows).max(0), np.finfo(float).tiny)  # Squares of huge values overflow.
    rows /= size
    return {"mean": rows.mean(0) * size, "deviation": np.where(np.ptp(rows, axis=0) > 0, rows.std(0) * size, 1)}


def _range(x: np.ndarray) -> Scaling:
    lowest, highest = usual_range(x)
    return {"mean": np.full(x[0].size, lowest), "deviation": np.full(x[0].size, highest - lowest or 1)}
