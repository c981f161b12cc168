"""Matrix products and correlations in true float32, or with bfloat16 inputs and float32 sums."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy._bilinear import Bilinear
from pgbm_jax.energy.floats import as_floats

DTYPES = ("float32", "bfloat16")
# By default, a GPU rounds float32 operands to TF32 and a TPU to bfloat16.
EXACT = jax.lax.Precision.HIGHEST


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` in true float32 on every device."""
    return jnp.matmul(as_floats(left), as_floats(right), precision=EXACT)


def product(inputs: Array, weights: Array, dtype: str) -> Array:
    """[..., inputs] times [inputs, outputs]."""
    if dtype == "bfloat16":
        return _NarrowProduct()(inputs, weights)
    return matmul(inputs, weights)


def correlation(maps: Array, filters: Array, dtype: str) -> Array:
    """Centred cross-correlation of [..., height, width, inputs] with [size, size, inputs, outputs].

    Filters of shape [size, inputs, outputs] read signals of shape [..., length, inputs].
    """
    if filters.ndim == 3:
        return correlation(maps[..., None, :, :], filters[None], dtype)[..., 0, :, :]
    images = maps.reshape(-1, *maps.shape[-3:])
    sides = filters.shape[:2]
    if sides == (1, 1):
        response = product(images.reshape(-1, images.shape[-1]), filters[0, 0], dtype)
    else:
        margins = tuple(((side - 1) // 2, side // 2) for side in sides)
        response = _Correlation(margins, dtype)(images, filters)
    return response.astype(maps.dtype).reshape(*maps.shape[:-1], -1)


@dataclasses.dataclass(frozen=True)
class _NarrowProduct(Bilinear):
    """Plain differentiation would widen the backward products to float32 again."""

    def compute(self, left: Array, right: Array) -> Array:
        return _narrow("...d,dk->...k", left, right)

    def left_cotangent(self, cotangent: Array, right: Array) -> Array:
        return _narrow("...k,dk->...d", cotangent, right)

    def right_cotangent(self, cotangent: Array, left: Array) -> Array:
        return _narrow("db,bk->dk", left.reshape(-1, left.shape[-1]).T, cotangent.reshape(-1, cotangent.shape[-1]))


def _narrow(formula: str, left: Array, right: Array) -> Array:
    return jnp.einsum(formula, left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=float)


@dataclasses.dataclass(frozen=True)
class _Correlation(Bilinear):
    """Of images on the left with filters on the right. Every derivative is another, in the same layout.

    Inside a loop, XLA's CPU backend is 20 times slower on the other layouts that plain differentiation would give.
    """

    margins: tuple[tuple[int, int], ...]
    dtype: str

    def compute(self, left: Array, right: Array) -> Array:
        return jax.lax.conv_general_dilated(
            left.astype(self.dtype),
            right.astype(self.dtype),
            window_strides=(1, 1),
            padding=self.margins,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=EXACT if self.dtype == "float32" else None,
            preferred_element_type=jnp.float32,
        )

    def left_cotangent(self, cotangent: Array, right: Array) -> Array:
        sides = zip(right.shape[:2], self.margins, strict=True)
        margins = tuple((size - 1 - before, size - 1 - after) for size, (before, after) in sides)
        return _Correlation(margins, self.dtype)(cotangent, right[::-1, ::-1].swapaxes(2, 3))

    def right_cotangent(self, cotangent: Array, left: Array) -> Array:
        return self(left.transpose(3, 1, 2, 0), cotangent.transpose(1, 2, 0, 3)).transpose(1, 2, 0, 3)
