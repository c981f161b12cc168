"""A term that joins all positions of a map to one hidden centre, which describes the example as a whole."""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import Block, State, View
from pgbm_jax.energy.terms import Term, as_view, checked
from pgbm_jax.energy.units import Gaussian


@dataclasses.dataclass(frozen=True)
class Around(Term):
    """See `around`."""

    view: View
    centre: Block
    initial: float

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (*self.view.blocks, self.centre)

    def init(self, key: Array) -> Array:
        return jnp.full((), math.log(self.initial), float)

    def energy(self, params: Array, state: State) -> Array:
        block = self.view.block
        positions = tuple(range(-block.rank, -1))
        centre, centre_square = state[self.centre.name]
        ones = jnp.ones_like(state[block.name][0][..., :1])
        count = self.view.value({**state, block.name: (ones, ones)}).sum(positions)
        total, squares = self.view.value(state).sum(positions), self.view.square(state).sum(positions)
        return jnp.exp(params) * (squares - 2 * total * centre + count * centre_square).sum(-1) / 2

    def weight_mask(self) -> bool:
        return False


def around(units: Block | View, centre: Block, initial: float = 1.0) -> Term:
    """E = p sum_n |x_n - g|^2 / 2: the positions n of a map scatter around a centre g that each example has of its own.

    Through a gate, only the positions of that component count. Padding counts as zeros unless it is gated.

    Args:
        units: A map of Gaussian units with a last axis of channels, or a gated view of one.
        centre: A block of Gaussian units, with one for each channel.
        initial: The starting value of p. The parameter is its logarithm.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax.energy import Block, Gaussian, around, conditional
        >>> term = around(Block("v", Gaussian(), (None, 1)), Block("g", Gaussian(), (1,)))
        >>> conditional(term, term.init(jax.random.key(0)), {"v": np.array([[1.0], [5.0]])}, "g").mean.tolist()
        [3.0]
    """
    view = as_view(units)
    block = view.block
    if not all(isinstance(one.unit, Gaussian) for one in (block, centre)):
        raise ValueError(f"around needs Gaussian units in both {block.name!r} and {centre.name!r}.")
    if not block.map_rank or block.shape[block.map_rank :] != centre.shape or len(centre.shape) != 1:
        raise ValueError(f"around needs a map with a centre's channels, not {block.shape} and {centre.shape}.")
    if not initial > 0:
        raise ValueError(f"The initial precision must be positive, not {initial}.")
    return checked(Around(view, centre, initial))
