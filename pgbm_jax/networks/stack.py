"""The deep network that reads a gated model's relevant units."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx
from jax import Array

from pgbm_jax.energy import _products, _random


class DeepStack(nnx.Module):
    """ReLU layers of the sizes `hidden`, and then class scores. One hidden layer makes the paper's DN-1."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        classes: int,
        *,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        dtype: str = "float32",
        rngs: nnx.Rngs,
    ):
        sizes = itertools.pairwise([inputs, *hidden, classes])
        product = functools.partial(_product, dtype=dtype)
        self.layers = nnx.Dict(
            {str(at): nnx.Linear(*size, dot_general=product, rngs=rngs) for at, size in enumerate(sizes)}
        )
        self.dropouts = (input_dropout, *[dropout] * len(hidden))

    def __call__(self, features: Array, key: Array | None = None) -> Array:
        """Class scores. Dropout applies when there is a key."""
        for at, rate in enumerate(self.dropouts):
            features = jax.nn.relu(features) if at else features
            features = self.layers[str(at)](_dropout(key, at, features, rate))
        return features


def _dropout(key: Array | None, layer: int, activations: Array, rate: float) -> Array:
    if key is None or not rate:
        return activations
    return activations * (_random.uniform(jax.random.fold_in(key, layer), activations.shape) > rate) / (1 - rate)


def _product(inputs: Array, weights: Array, *_: Any, dtype: str, **__: Any) -> Array:
    return _products.product(inputs, weights, dtype)
