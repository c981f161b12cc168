"""The tokens of a pretrained backbone for photographs, computed once."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from pgbm_jax import _array_cache, _files
from pgbm_jax.hardware import product_dtype
from pgbm_jax.networks.dinov2 import Dinov2, backbone_folder, load_dinov2

_SIDE = 224


class Tokens(NamedTuple):
    """An image's class token [width] and patch tokens [rows, columns, width], as float16."""

    summary: np.ndarray
    patches: np.ndarray


class Backbone:
    """Squeezes each image to a square, so that all of it is seen and one compiled shape serves."""

    def __init__(self, name: str, cache: Path | None = None, digest: str | None = None):
        self._folder, self._cache, self._dtype = backbone_folder(name), cache, product_dtype()
        self.digest = _files.digest(self._folder / "model.safetensors")[:16]
        if digest not in (None, self.digest):
            raise ValueError(f"The backbone {name} has other weights than those that the model was trained on.")

    def tokens(self, image: Image.Image) -> Tokens:
        """The tokens of one image."""
        return _split(self._compute(image))

    def file_tokens(self, paths: Sequence[Path]) -> Iterator[Tokens]:
        """The tokens of image files, from the cache where it has them."""
        arrays = _array_cache.cached(self._cache, self.digest, paths, lambda _, image: self._compute(image), "tokens")
        return map(_split, arrays)

    @functools.cached_property
    def _network(self) -> Dinov2:
        return load_dinov2(self._folder, self._dtype)

    def _compute(self, image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
        return np.asarray(_all_tokens(self._network, pixels), np.float16)


@jax.jit
def _all_tokens(network: Dinov2, pixels: Array) -> Array:
    summary, patches = network(pixels[None] / 255)
    return jnp.concatenate([summary, patches.reshape(-1, network.width)])


def _split(tokens: np.ndarray) -> Tokens:
    side = math.isqrt(len(tokens) - 1)
    return Tokens(tokens[0], tokens[1:].reshape(side, side, -1))
