"""Local fields: the natural parameters of only those units of a coupled block that a sweep is about to update.

By default they are a slice of the energy's gradient in the whole block. `Term.local_field` may find them sooner.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.adjacency import Ordering
from pgbm_jax.energy.units import Statistics, Unit


class LocalField(NamedTuple):
    """What a term adds to the natural parameters of a block's units. All arrays are packed, with the units first.

    Attributes:
        on_place: From the block's statistics and a `Visit` or a `Tile`: the field on those units. The statistics of
            a tile of several units are zero meanwhile.
        within_tile: From a tile's own statistics, the tile and a place in it: the field of the others on that one
            unit. Without it, each tile is a single unit.
    """

    on_place: Callable[[Statistics, Any], Statistics]
    within_tile: Callable[[Statistics, "Tile", Any], Statistics] | None = None

    def plus(self, other: "LocalField") -> "LocalField":
        """The field of two terms."""

        def added(first: Any, second: Any) -> Any:
            if first is None or second is None:
                return None
            return lambda *given: tuple(map(jnp.add, first(*given), second(*given)))

        return LocalField(*map(added, self, other))

    def times(self, factor: Array | float) -> "LocalField":
        """The field of the term's energy times a number."""

        def scaled(field: Any) -> Any:
            return None if field is None else lambda *given: tuple(factor * part for part in field(*given))

        return LocalField(*map(scaled, self))


@dataclasses.dataclass(frozen=True)
class Sweeping:
    """How a block is being swept, as `Term.local_field` is told.

    Attributes:
        name: The block.
        unit: The kind of unit whose statistics are packed.
        differentiated: Any term's field, by autodiff, from the term, its parameters and the state.
        constant: As `differentiated`, for a field that stays the same throughout the block's sweep.
    """

    name: str
    unit: Unit
    differentiated: Callable[[Any, Any, State], LocalField]
    constant: Callable[[Any, Any, State], LocalField]


@dataclasses.dataclass(frozen=True)
class ByColour(Sweeping):
    """A sweep along lists of edges. Statistics are [units, *batch, *event], in the order of `ordering`."""

    ordering: Ordering


@dataclasses.dataclass(frozen=True)
class ByTile(Sweeping):
    """A sweep in tiles of `length` units that start at `firsts`. Statistics are [units, *event, *batch]."""

    firsts: tuple[int, ...]
    length: int


class Tile(NamedTuple):
    """A run of consecutive units.

    Attributes:
        number: Its place in `ByTile.firsts`.
        first: Its first unit.
        length: How many units it has.
        states: For categorical units that are being drawn, the number of each unit's state, as [units, *batch].
        is_one_hot: Whether `states` describe the units in full. They do not if a start or the evidence holds means.
    """

    number: Any
    first: Any
    length: int
    states: Array | None = None
    is_one_hot: Any = False

    def of(self, array: Array, axis: int = 0) -> Array:
        """The tile's part of an array that has the units along `axis`."""
        return jax.lax.dynamic_slice_in_dim(array, self.first, self.length, axis, allow_negative_indices=False)


def on_values(field: Array, like: Statistics) -> Statistics:
    """Natural parameters with this field on the first statistic, and zeros on any others."""
    return field, *[jnp.zeros_like(field)] * (len(like) - 1)
