"""Matrix products in float32, or with bfloat16 inputs and float32 sums."""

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
    if filters.shape[0] == 1:
        return product(maps, filters[0, 0], dtype)
    images = maps.reshape(-1, *maps.shape[-3:]).astype(dtype)
    layout = ("NHWC", "HWIO", "NHWC")
    response = jax.lax.conv_general_dilated(images, filters.astype(dtype), (1, 1), "SAME", dimension_numbers=layout)
    return response.astype(maps.dtype).reshape(*maps.shape[:-1], -1)
