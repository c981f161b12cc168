"""Matrix products and correlations in float32, or with bfloat16 inputs and float32 sums."""

import jax
import jax.numpy as jnp
from jax import Array

DTYPES = ("float32", "bfloat16")


def product(inputs: Array, weights: Array, dtype: str) -> Array:
    """[..., inputs] times [inputs, outputs]."""
    if dtype == "bfloat16":
        return _narrow_product(inputs, weights)
    return inputs @ weights


def _narrow(formula: str, left: Array, right: Array) -> Array:
    return jnp.einsum(formula, left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=float)


# Plain differentiation would widen the backward products to float32 again.
@jax.custom_vjp
def _narrow_product(inputs: Array, weights: Array) -> Array:
    return _narrow("...d,dk->...k", inputs, weights)


def _forward(inputs: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    return _narrow_product(inputs, weights), (inputs, weights)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    inputs, weights = saved
    rows, cotangent_rows = inputs.reshape(-1, inputs.shape[-1]), cotangent.reshape(-1, cotangent.shape[-1])
    return _narrow("...k,dk->...d", cotangent, weights), _narrow("db,bk->dk", rows.T, cotangent_rows)


_narrow_product.defvjp(_forward, _backward)


def correlation(maps: Array, filters: Array, dtype: str) -> Array:
    """Centred cross-correlation of [..., height, width, inputs] with [size, size, inputs, outputs]."""
    images, size = maps.reshape(-1, *maps.shape[-3:]), filters.shape[0]
    if size == 1:
        response = product(images.reshape(-1, images.shape[-1]), filters[0, 0], dtype)
    else:
        response = _correlate(images.astype(dtype), filters.astype(dtype), ((size - 1) // 2, size // 2))
    return response.astype(maps.dtype).reshape(*maps.shape[:-1], -1)


def _plain(images: Array, filters: Array, margins: tuple[int, int]) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, filters, (1, 1), (margins, margins), dimension_numbers=layout)


# Inside a loop, XLA's CPU backend is 20 times slower on the other layouts that plain differentiation would give.
_correlate = jax.custom_vjp(_plain, nondiff_argnums=(2,))


def _correlate_forward(images: Array, filters: Array, margins: tuple[int, int]) -> tuple[Array, tuple[Array, Array]]:
    return _correlate(images, filters, margins), (images, filters)


def _correlate_backward(margins: tuple[int, int], saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, filters = saved
    by_channel = _plain(images.transpose(3, 1, 2, 0), cotangent.transpose(1, 2, 0, 3), margins)
    return _correlate(cotangent, filters[::-1, ::-1].swapaxes(2, 3), margins[::-1]), by_channel.transpose(1, 2, 0, 3)


_correlate.defvjp(_correlate_forward, _correlate_backward)
