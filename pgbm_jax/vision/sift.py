"""Dense SIFT (Lowe, 2004), as VLFeat defines it: 4 x 4 cells of 8 orientations under a Gaussian window."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image
from scipy import ndimage

from pgbm_jax.energy.products import EXACT
from pgbm_jax.vision import preprocessing

DESCRIPTOR_SIZE = 128
_CELLS = 4
_ORIENTATIONS = 8
_WINDOW_CELLS = 2.0  # The deviation of the Gaussian window: half the descriptor's width.
_LARGEST_ENTRY = 0.2  # Lowe's clipping, which keeps a few strong gradients from dominating.
_CELL_PIXELS = 4
_BLUR_PIXELS = 0.5  # Against aliasing in the gradients.
_PADDED_LENGTHS = 5  # Sides are padded to one of this many lengths, since each shape is compiled.


def grid_size(pixels: int, cell: int = 4, step: int = 6) -> int:
    """How many descriptors fit along a side. The centres of a descriptor's cells span 3 * `cell` + 1 pixels."""
    return max((pixels - 1 - (_CELLS - 1) * cell) // step + 1, 0)


@functools.partial(jax.jit, static_argnames=("cell", "step"))
def dense_sift(images: Array, sizes: Array | None = None, *, cell: int = 4, step: int = 6, faint: float = 0.0) -> Array:
    """Descriptors [batch, rows, columns, 128] of grey images [batch, height, width].

    Args:
        images: Values in [0, 1].
        sizes: The height and width of each image, if they are padded at the bottom and right. Only the first
            `grid_size` rows and columns of descriptors then count, and they equal those of the bare image.
        cell: The side of a cell in pixels.
        step: The pixels between descriptors.
        faint: Descriptors have length 1, but those whose mean gradient is below this shrink with it. A flat patch
            gives zeros.

    Returns:
        The descriptors, of which `grid_size` fit along each side.

    Example:
        >>> dense_sift(np.zeros((1, 20, 32))).shape
        (1, 2, 4, 128)
    """
    sizes = jnp.tile(jnp.array(images.shape[1:]), (len(images), 1)) if sizes is None else sizes
    describe = functools.partial(_describe, cell=cell, step=step, faint=faint)
    return jax.vmap(describe)(jnp.asarray(images, float), sizes)


def padded_sift(
    image: Image.Image, side: int, step: int, faint: float, enlarge: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """A photograph's descriptors [rows, columns, 128], and the mask of those that are present.

    The grid is padded, so that a few compiled shapes serve all images. `side` is the image's longer side, or without
    `enlarge` the most that it may be. An image that is narrower than a descriptor is widened.
    """
    least = _CELLS * _CELL_PIXELS
    side = max(side, least)
    longer = side if enlarge else min(side, max(image.size))
    grey = ndimage.gaussian_filter(preprocessing.grey(image, longer, least), _BLUR_PIXELS)
    height, width = (math.ceil(math.ceil(_PADDED_LENGTHS * n / side) * side / _PADDED_LENGTHS) for n in grey.shape)
    padded, _ = preprocessing.pad([grey], (height, width))
    grid = np.asarray(dense_sift(padded, np.array([grey.shape]), cell=_CELL_PIXELS, step=step, faint=faint))[0]
    present = np.zeros(grid.shape[:2], bool)
    present[tuple(slice(grid_size(length, _CELL_PIXELS, step)) for length in grey.shape)] = True
    return grid, present


def _describe(image: Array, size: Array, cell: int, step: int, faint: float) -> Array:
    down = _derivative(image, size[0])
    right = _derivative(image.T, size[1]).T
    turns = jnp.arctan2(down, right) * _ORIENTATIONS / (2 * math.pi)
    gap = jnp.abs(turns % _ORIENTATIONS - jnp.arange(_ORIENTATIONS)[:, None, None])
    planes = jnp.hypot(down, right) * jax.nn.relu(1 - jnp.minimum(gap, _ORIENTATIONS - gap))
    rows, columns = (_cell_weights(padded, real, cell, step) for padded, real in zip(image.shape, size, strict=True))
    sums = jnp.einsum("ray,oyx,cbx->rcabo", rows, planes, columns, precision=EXACT)
    sums = sums.reshape(len(rows), len(columns), DESCRIPTOR_SIZE)
    strength = sums.sum(-1, keepdims=True) / ((_CELLS - 1) * cell + 1) ** 2
    return _unit(jnp.minimum(_unit(sums), _LARGEST_ENTRY)) * jnp.minimum(strength / jnp.maximum(faint, 1e-6), 1)


def _derivative(image: Array, height: Array) -> Array:
    """Central differences down the rows, and one-sided ones at the edges."""
    row = jnp.arange(len(image))
    above = jnp.maximum(row - 1, 0)
    below = jnp.minimum(row + 1, height - 1)
    return jnp.where((row < height)[:, None], (image[below] - image[above]) / jnp.maximum(below - above, 1)[:, None], 0)


def _cell_weights(padded: int, real: Array, cell: int, step: int) -> Array:
    """[descriptor, cell, pixel] along one side: a triangle times the window, with the edge pixels continued."""
    offsets = np.arange(1 - cell, cell)
    from_centre = cell * (np.arange(_CELLS)[:, None] - (_CELLS - 1) / 2) - offsets
    taps = (1 - np.abs(offsets) / cell) * np.exp(-0.5 * (from_centre / (_WINDOW_CELLS * cell)) ** 2)
    centres = step * np.arange(grid_size(padded, cell, step))[:, None] + cell * np.arange(_CELLS)
    pixels = jnp.clip(centres[..., None] - offsets, 0, real - 1)
    return (jax.nn.one_hot(pixels, padded) * taps[..., None].astype(np.float32)).sum(-2)


def _unit(vectors: Array) -> Array:
    return vectors / (jnp.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-7)
