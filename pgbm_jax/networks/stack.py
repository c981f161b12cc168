"""A multilayer perceptron with dropout (Srivastava et al., 2014), which reads a gated model's relevant units."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx
from jax import Array

from pgbm_jax.energy import draws, products


class DeepStack(nnx.Module):
    """ReLU layers of the sizes `hidden`, and then class scores. One hidden layer makes the paper's DN-1.

    Args:
        inputs: The features in a row.
        hidden: The size of each hidden layer.
        classes: The number of scores.
        input_dropout: The share of the features to drop in training.
        dropout: The share of the hidden units to drop.
        dtype: The type in which products are computed, as for `energy.dense`.
        rngs: Decides the starting weights.

    Example:
        >>> import numpy as np
        >>> from flax import nnx
        >>> from pgbm_jax import networks
        >>> networks.DeepStack(6, (8,), classes=3, rngs=nnx.Rngs(0))(np.ones((5, 6))).shape
        (5, 3)
    """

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
    return activations * (draws.uniform(jax.random.fold_in(key, layer), activations.shape) > rate) / (1 - rate)


def _product(inputs: Array, weights: Array, *_: Any, dtype: str, **__: Any) -> Array:
    return products.product(inputs, weights, dtype)
