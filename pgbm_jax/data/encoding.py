"""The scale of a later example, which follows from the training examples and its own type, and from nothing else."""

import dataclasses

import numpy as np

from pgbm_jax.data.dataset import are_images

_WHITES = {"bool": 1, "uint8": 255, "uint16": 65535}
_ROUNDING = 1e-6
_TAIL = 0.02  # Up to this share of the values may be stray at either end of their range.


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The scale, type and layout of the training examples.

    Attributes:
        scale: The divisor of their integers. It is 1 for fractions, and for only 0 and 1.
        channels_first: Whether they came as [channels, height, width]. Later flat rows are then in that order.
        dtype: Their type. A later array of the same type is on the same scale.
        white: The value of white after dividing: 1, 255 or 65535, or 0 if the values are not intensities.
        pixels: Whether they were intensities. Later booleans, uint8 and uint16 are then converted to their bit depth.
        binary: Whether they were all 0 or 1. A later integer 1 is then white, and not nearly black.
        counts: Whether they were a table's integers below `scale`. A later whole float is then divided too.
        deep: Whether 16-bit image files are read with all their bits. A model trained on 8 bits reads them at 8.
    """

    scale: float = 1.0
    channels_first: bool = False
    dtype: str = ""
    white: int = 1
    pixels: bool = True
    binary: bool = False
    counts: bool = False
    deep: bool = False

    def fitted(self, x: np.ndarray, scaled: bool) -> "Encoding":
        """Sets the fields from `white` on, from the training examples. They may have any range if `scaled`."""
        is_whole = all(not (example % 1).any() for example in x)
        if scaled:
            white = _fitting_white(*((float(x.min()), float(x.max())) if is_whole else usual_range(x)), is_whole)
            pixels = (white == 1 or (white > 1 and is_whole)) and are_images(x)
        else:
            white, pixels = 1, self.scale == 1 or are_images(x)
        return dataclasses.replace(
            self,
            white=white,
            pixels=pixels,
            binary=self.scale == 1 and is_whole and white == 1,
            counts=not (scaled or pixels) and bool(x.max() < (1 if x.dtype.kind == "f" else self.scale)),
            deep=_WHITES["uint8"] not in (white, self.scale),
        )

    def decoded(self, x: np.ndarray) -> np.ndarray:
        """Brings examples to the scale that the training examples have after dividing."""
        if not self.pixels:
            is_count = x.dtype.kind in "ui" or (self.counts and x % 1 == 0)
            return x if self.scale == 1 else np.where(is_count, x / np.float32(self.scale), x)
        if self.binary and x.dtype.kind in "ui":
            return bits(x)
        white = self.white if x.dtype.kind == "f" else self.white * self.scale
        if x.dtype.name != self.dtype:
            white = _WHITES.get(x.dtype.name, white)
            self.refuse_another_scale(x, white)
        return x if white == self.white else x / np.float32(white / self.white)

    def refuse_another_scale(self, x: np.ndarray, white: float) -> None:
        """Refuses pixels that were cast to another type and not rescaled, and would read as all black or white."""
        rows = x.reshape(len(x), -1)
        lowest, highest = rows.min(1), rows.max(1)
        if x.dtype.kind == "f" and white > 1:
            is_cast = (lowest >= 0) & (highest <= 1) & (rows % 1).any(1)
        elif white == 1:
            is_cast = highest > 1
            is_cast[is_cast] = ~(rows[is_cast] % 1).any(1)
        else:
            is_widened = x.dtype.name == "uint16" and self.white * self.scale <= _WHITES["uint8"]
            is_cast = is_widened & (highest > 0) & (highest <= _WHITES["uint8"])
        if is_cast.any():
            raise ValueError(
                f"This model reads {x.dtype.name} with white at {white:g}, and an example reaches "
                f"{highest[is_cast][0]:g}. Rescale the values, or give 8-bit pixels as uint8."
            )


def bits(x: np.ndarray) -> np.ndarray:
    """Turns masks of 0 and either 1 or white into float bits, and refuses greys."""
    is_on = (x == 1) | (x == _WHITES.get(x.dtype.name, _WHITES["uint8"]))
    if (is_grey := ~is_on & (x != 0)).any():
        raise ValueError(
            f"The model was trained on only 0 and 1, and the input has {x[is_grey][0]}. "
            "Threshold it, or give its greys as floats in [0, 1]."
        )
    return is_on.astype(np.float32)


def usual_range(x: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value within fences (Tukey, 1977), so that a few stray ones do not set the scale."""
    ground = float(np.median(x))
    if not (others := x[x != ground].astype(float)).size:  # A plain ground would hide a small figure in the tails.
        return ground, ground
    low, high = np.quantile(others, [_TAIL, 1 - _TAIL])
    low, high = min(low, ground), max(high, ground)
    usual = others[(others >= low - (high - low)) & (others <= high + (high - low))]
    return float(usual.min(initial=ground)), float(usual.max(initial=ground))


def _fitting_white(lowest: float, highest: float, is_whole: bool) -> int:
    """The least white that holds the values, or 0. Fractions count as 8 or 16 bits only if they pass half of it."""
    for white in _WHITES.values():
        if lowest >= -_ROUNDING and highest <= white * (1 + _ROUNDING):
            return white if white == 1 or is_whole or highest > white / 2 else 0
    return 0
