"""The ablation that shows what a gate adds."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import Block, Term
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.local_fields import LocalField, Sweeping
from pgbm_jax.energy.terms import Params

# This outweighs every other term, so the other states have a probability of exactly 0, and add no energy.
_PENALTY = 1e8


def held_open(model: Term, switch: str = "z") -> Term:
    """The same model, with the same parameters, but with every switch held on the relevant component.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model = models.held_open(models.pgbm(3, (2, 2)))
        >>> inference.mean_field(model, model.init(jax.random.key(0)), {"v": np.ones(3)})["z"][:, 0].tolist()
        [1.0, 1.0, 1.0]
    """
    return HeldOpen(model, model.block(switch))


@dataclasses.dataclass(frozen=True)
class HeldOpen(Term):
    """See `held_open`."""

    model: Term
    switch: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.model.blocks

    def init(self, key: Array) -> Params:
        return self.model.init(key)

    def energy(self, params: Params, state: State) -> Array:
        axes = tuple(range(-len(self.switch.shape), 0))
        return self.model.energy(params, state) + _PENALTY * sum(
            other.sum(axes) for other in state[self.switch.name][1:]
        )

    def local_field(self, params: Params, state: State, sweeping: Sweeping) -> LocalField:
        field = self.model.local_field(params, state, sweeping)
        if sweeping.name != self.switch.name:
            return field
        penalties = -_PENALTY * (jnp.arange(len(state[self.switch.name])) > 0)
        return field.plus(LocalField(lambda *_: tuple(penalties), lambda *_: tuple(0 * penalties)))

    def weight_mask(self) -> Any:
        return self.model.weight_mask()

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        return self.model.leaves()

    def map_leaves(self, function: Callable[[Term], Any]) -> Any:
        return self.model.map_leaves(function)
