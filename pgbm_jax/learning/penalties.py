"""Optax transformations that act on a model's weights and leave its biases alone."""

import jax
import optax
from jax import Array

from pgbm_jax.energy.terms import Coupling, Params, Term


def weight_decay(model: Term, rate: float) -> optax.GradientTransformation:
    """Adds rate * W to the gradient of every dense and convolutional term. Chain it before the optimiser."""
    return optax.add_decayed_weights(rate, mask=model.map_leaves(lambda leaf: isinstance(leaf, Coupling)))


def zero_mean_filters(model: Term, source: str, target: str) -> optax.GradientTransformation:
    """Keeps each filter from block `source` to block `target` summing to zero. Chain it after the optimiser.

    Such units cannot respond to brightness alone.
    """
    chosen = model.map_leaves(
        lambda leaf: isinstance(leaf, Coupling) and (leaf.source.block.name, leaf.target.block.name) == (source, target)
    )
    if not any(jax.tree.leaves(chosen)):
        raise ValueError(f"The model has no weights from {source!r} to {target!r}.")

    def project(is_chosen: bool, update: Array, weights: Array) -> Array:
        return update - (weights + update).mean(tuple(range(weights.ndim - 1))) if is_chosen else update

    def project_all(updates: Params, params: Params) -> Params:
        return jax.tree.map(project, chosen, updates, params)

    return optax.stateless(project_all)
