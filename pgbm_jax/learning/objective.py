"""What the training loop minimises."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import validation
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params, Term

STAND_IN = "stand_in"


class Loss(NamedTuple):
    """What an objective finds on a batch.

    Attributes:
        value: The scalar to differentiate.
        carry: The objective's state for the next step.
        metrics: Scalars to report. If only the gradient of `value` means anything, add under "stand_in" a number that
            falls as the model improves. It is not reported, but goes to optimisers that read the loss.
    """

    value: Array
    carry: Any
    metrics: dict[str, Array]


class Objective(abc.ABC):
    """A loss on batches, which may carry state such as persistent chains from one step to the next."""

    def check_batch(self, params: Params, batch: Any, weights: Any = None) -> None:
        """Raises a `ValueError` for parameters or rows that the loss would get wrong. By default it accepts any.

        `trainer` calls it on each batch, which may be traced. `train` also calls it once on all the data, which may be
        a memory map. Rows of weight 0 are only padding.
        """
        del params, batch, weights

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        """The state to carry into the first step."""
        del key, params, batch

    @abc.abstractmethod
    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> Loss:
        """The loss on a batch. It is a mean under `weights`, which are 0 for the rows that pad a short batch."""


class EnergyObjective(Objective):
    """An objective on one energy, whose batches are evidence."""

    model: Term

    def check_batch(self, params: Params, batch: Given, weights: Array | None = None) -> None:
        validation.check_batch(self.model, params, batch, weights)


def combine(*weighted: tuple[float, Objective]) -> Objective:
    """The weighted sum of objectives.

    Args:
        *weighted: Pairs of (weight, objective), which all read the same batches. Those of weight 0 are not computed.

    Returns:
        An objective with the metrics of all its parts.

    Raises:
        ValueError: If no weight differs from 0.

    Example:
        >>> from pgbm_jax import learning, models
        >>> model = models.discriminative_rbm(784, 500, classes=10)
        >>> hybrid = learning.combine((1, learning.Discriminative(model)), (0.01, learning.Contrastive(model)))
    """
    parts = [(as_floats(weight), objective) for weight, objective in weighted if weight]
    if not parts:
        raise ValueError("There is nothing to train on: give at least one objective a weight other than 0.")
    return _Sum(parts)


@dataclasses.dataclass(frozen=True)
class _Sum(Objective):
    parts: Sequence[tuple[float, Objective]]

    def check_batch(self, params: Params, batch: Any, weights: Array | None = None) -> None:
        for _, part in self.parts:
            part.check_batch(params, batch, weights)

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        return [part.init(jax.random.fold_in(key, at), params, batch) for at, (_, part) in enumerate(self.parts)]

    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> Loss:
        total = total_level = jnp.zeros(())
        carries = []
        metrics = {}
        for at, (weight, part) in enumerate(self.parts):
            loss = part.loss(jax.random.fold_in(key, at), params, carry[at], batch, weights)
            total += weight * loss.value
            total_level += weight * level(loss)
            carries.append(loss.carry)
            metrics.update(loss.metrics)
        if STAND_IN in metrics:
            metrics[STAND_IN] = total_level
        return Loss(total, carries, metrics)


def level(loss: Loss) -> Array:
    """The number that tells how good the parameters are: the loss's stand-in, or else its value."""
    return loss.metrics.get(STAND_IN, loss.value)


def shares_of(weights: Array) -> Array:
    """Weights that sum to one, or zeros if no row counts."""
    return weights / jnp.maximum(weights.sum(), 1e-6)


def weighted_mean(values: Array, weights: Array) -> Array:
    """The mean of `values` under `weights` of the same shape, or 0 if nothing counts."""
    return (shares_of(weights) * values).sum()
