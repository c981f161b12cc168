"""Many images as one array."""

import os
from collections.abc import Collection, Sequence

import numpy as np

from pgbm_jax.data.images import ImageLike, as_16_bits, as_image


def stack(sources: Collection[ImageLike], shape: Sequence[int], resizes: bool, deep: bool = False) -> np.ndarray:
    """Images as one array [count, height, width, 1 or 3] of uint8, or if `deep` of uint16."""
    height, width, channels = shape
    stacked = np.empty((len(sources), *shape), np.uint16 if deep else np.uint8)
    for at, source in enumerate(sources):
        wide = as_16_bits(source) if deep else None
        image = wide.convert("I") if wide else as_image(source).convert("L" if channels == 1 else "RGB")
        if image.size != (width, height) and not resizes:
            name = source if isinstance(source, str | os.PathLike) else "An image"
            raise ValueError(
                f"{name} is {image.width} x {image.height} pixels, and {width} x {height} are needed. Resize it."
            )
        pixels = np.asarray(image.resize((width, height)), np.int32).reshape(height, width, -1)
        stacked[at] = pixels * (65535 // 255) if deep and not wide else pixels.clip(0, 65535)
    return stacked
