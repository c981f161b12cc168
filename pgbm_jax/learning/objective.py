"""What the training loop minimises."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.terms import Params


class Loss(NamedTuple):
    """A value to differentiate, the objective's state for the next step, and scalars to report."""

    value: Array
    carry: Any
    metrics: dict[str, Array]


class Objective(abc.ABC):
    """A loss on batches, which may carry state such as persistent chains from one step to the next."""

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        """The state to carry into the first step."""
        del key, params, batch

    @abc.abstractmethod
    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> Loss:
        """The loss on a batch. `weights` is 1 for each row, and 0 for the rows that pad a last, short batch."""


def combine(*weighted: tuple[float, Objective]) -> Objective:
    """The weighted sum of objectives, each given as (weight, objective). Those of weight 0 are not computed."""
    return _Sum([(weight, objective) for weight, objective in weighted if weight])


@dataclasses.dataclass(frozen=True)
class _Sum(Objective):
    parts: Sequence[tuple[float, Objective]]

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        return [part.init(jax.random.fold_in(key, at), params, batch) for at, (_, part) in enumerate(self.parts)]

    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> Loss:
        total, carries, metrics = jnp.zeros(()), [], {}
        for at, (weight, part) in enumerate(self.parts):
            loss = part.loss(jax.random.fold_in(key, at), params, carry[at], batch, weights)
            total += weight * loss.value
            carries.append(loss.carry)
            metrics.update(loss.metrics)
        return Loss(total, carries, metrics)


def _shares(weights: Array) -> Array:
    """Weights that sum to one, or zeros if no row counts."""
    return weights / jnp.maximum(weights.sum(), 1e-6)
