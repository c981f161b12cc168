"""Optax transformations that act on a model's weights and leave its biases alone."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Coupling, Term


def weight_decay(model: Term, rate: float) -> optax.GradientTransformation:
    """Adds rate * W to the gradient of every weight W. Chain it before the optimiser.

    Args:
        model: The energy. Each term's `weight_mask` tells its weights: those of `dense` and `conv`, and by default all
            parameters of a term of your own. Biases and precisions are left alone.
        rate: The strength of the decay.

    Returns:
        An Optax transformation.

    Example:
        >>> import optax
        >>> from pgbm_jax import learning, models
        >>> optimiser = optax.chain(learning.weight_decay(models.rbm(784, 500), 1e-3), optax.sgd(0.01, momentum=0.9))
    """
    return optax.add_decayed_weights(as_floats(rate), mask=model.weight_mask())


def lasso(model: Term, rate: float) -> optax.GradientTransformation:
    """Adds rate * sign(W) to the gradient of every weight W, which empties a filter where the data gives it no use.

    Args:
        model: The energy. The same parameters count as weights as for `weight_decay`.
        rate: The strength of this L1 penalty.

    Example:
        >>> import optax
        >>> from pgbm_jax import learning, models
        >>> optimiser = optax.chain(learning.lasso(models.rbm(784, 500), 1e-3), optax.adam(1e-3))
    """
    rate = as_floats(rate)
    penalised = optax.stateless_with_tree_map(lambda gradient, weights: gradient + rate * jnp.sign(weights))
    return optax.masked(penalised, model.weight_mask())


def zero_mean_filters(model: Term, source: str, target: str) -> optax.GradientTransformation:
    """Keeps each filter from block `source` to block `target` summing to zero. Chain it after the optimiser.

    Such units cannot respond to brightness alone.

    Args:
        model: The energy.
        source: The name of the block that the filters read.
        target: The name of the block that they feed.

    Example:
        >>> import optax
        >>> from pgbm_jax import learning, models
        >>> optimiser = optax.chain(optax.adam(1e-3), learning.zero_mean_filters(models.pgbm(6, (4, 3)), "v", "h0"))
    """
    chosen = model.map_leaves(
        lambda leaf: isinstance(leaf, Coupling) and (leaf.source.block.name, leaf.target.block.name) == (source, target)
    )
    if not any(jax.tree.leaves(chosen)):
        raise ValueError(f"The model has no weights from {source!r} to {target!r}.")

    def project(is_chosen: bool, update: Array, weights: Array) -> Array:
        return update - (weights + update).mean(tuple(range(weights.ndim - 1))) if is_chosen else update

    return optax.stateless(lambda updates, params: jax.tree.map(project, chosen, updates, params))
