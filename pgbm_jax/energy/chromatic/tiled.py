"""The layout of a block whose units are all joined, so that each is a colour."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax import hardware
from pgbm_jax.energy import draws
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.adjacency import rows
from pgbm_jax.energy.chromatic.colouring import Colouring
from pgbm_jax.energy.chromatic.layout import Carried, Rule, Sliced, loop, put, settled, take
from pgbm_jax.energy.chromatic.local_fields import ByTile, LocalField, Tile
from pgbm_jax.energy.clamped import Clamped
from pgbm_jax.energy.units import Categorical, Statistics

# Units in a tile. Longer tiles mean more work within each, and fewer passes over the block.
_ON_CPU, _ON_ACCELERATOR = 9, 14
_MOST_INVERTED_STATES = 32  # The running sum is unrolled, so compile time grows with the states.


class Tiled(Sliced):
    """Finds the field of all other units on a tile at once, and then updates the tile's units in turn.

    The chains come last, so that a unit's draw is vectorised over them.
    """

    def __init__(self, clamped: Clamped, name: str, colouring: Colouring):
        super().__init__(clamped, name, colouring)
        self._batch_axes = tuple(range(len(clamped.batch_shape)))
        self._last_axes = tuple(range(-len(clamped.batch_shape), 0))
        self._longest = _ON_ACCELERATOR if hardware.is_accelerated() else _ON_CPU
        self._held: tuple[LocalField, ByTile] | None = None

    def _packed_array(self, array: Array) -> Array:
        return jnp.moveaxis(self._flat(array), self._batch_axes, self._last_axes)

    def _batch_first(self, packed: Statistics) -> Statistics:
        return tuple(jnp.moveaxis(part, self._last_axes, self._batch_axes) for part in packed)

    def unpack(self, packed: Statistics) -> Statistics:
        shape, rank = self.clamped.shape(self.name), len(self._batch_axes)
        return tuple(part.reshape(shape + part.shape[rank + 1 :]) for part in self._batch_first(packed))

    def batch_axis(self, packed: Array) -> int:
        return packed.ndim - len(self._batch_axes)

    def total(self, per_unit: Array) -> Array:
        return per_unit.reshape(-1, *self.clamped.batch_shape).sum(0)

    def hold(self, state: State) -> None:
        self._held = self._field(state, self._longest)

    def _field(self, state: State, most: int) -> tuple[LocalField, ByTile]:
        """The field for tiles of up to `most` units. All have one length, so the last may overlap the one before."""
        self.clamped.check([self.name])
        units = self.colouring.count
        length = math.ceil(units / math.ceil(units / most))
        firsts = tuple(min(first, units - length) for first in range(0, units, length))
        sweeping = ByTile(self.name, self.unit, self._differentiated, self._constant, firsts, length)
        field = self.clamped.model.local_field(self.clamped.params, self.clamped.padded(state), sweeping)
        return (field, sweeping) if field.within_tile or length == 1 else self._field(state, 1)

    def in_turn(self, state: State, carried: Carried, colours: list[int], key: Array | None, rule: Rule) -> Carried:
        is_whole = colours == list(range(self.colouring.count))
        held = self._held if is_whole else None
        field, sweeping = held or self._field(state, self._longest if is_whole else 1)
        evidence, key_of = self._evidence(), self._keys(key, self.colouring.count)
        unit, states, is_one_hot = self.unit, None, jnp.array(False)
        if type(unit) is Categorical and key is not None:
            states, is_one_hot = _numbers(carried[0]), ((carried[0][0] == 0) | (carried[0][0] == 1)).all()
            unit = _with_fastest_draw(unit)

        def sweep_tile(carried: tuple[Carried, Any], number: Any) -> tuple[tuple[Carried, Any], None]:
            (packed, naturals), states = carried
            tile = Tile(number, rows(jnp.asarray(sweeping.firsts), number), sweeping.length, states, is_one_hot)
            own = take(packed, tile)
            if tile.length > 1:  # Subtracting the tile's own field afterwards would cancel, if weights are large.
                packed = put(packed, tuple(map(jnp.zeros_like, own)), tile)
            outer = field.on_place(packed, tile)
            noise = draws.gumbel(key_of(number), own[0].shape) if isinstance(unit, _ByNoise) else None
            noise = jax.lax.optimization_barrier(noise)

            def draw(one: Tile, place: Tile, natural: Statistics, old: Statistics) -> Statistics:
                own_key = key_of(place.first) if noise is None else self._batch_first((one.of(noise),))[0]
                new = rule(unit, own_key, self._batch_first(natural), self._batch_first(old))
                return settled(new, self._batch_first(take(evidence, place))) if evidence else new

            own, natural = self._within_tile(field, tile, outer, draw, (own, take(naturals, tile)))
            states = states if states is None else put((states,), (_numbers(own),), tile)[0]
            return ((put(packed, own, tile), put(naturals, natural, tile)), states), None

        numbers = np.arange(len(sweeping.firsts)) if is_whole else np.array(colours)
        return jax.lax.scan(sweep_tile, (carried, states), numbers)[0][0]

    def _within_tile(
        self, field: LocalField, tile: Tile, outer: Statistics, draw: Callable[..., Statistics], carried: Carried
    ) -> Carried:
        """Updates a tile's units in turn. `outer` is the field that the rest of the model has on them."""
        overlap = -self.colouring.count % tile.length

        def step(carried: Carried, at: Any) -> Carried:
            one, place = Tile(at, at, 1), Tile(at, tile.first + at, 1)  # The unit, in the tile and in the block.
            natural, old = take(outer, one), take(carried[0], one)
            if field.within_tile and tile.length > 1:
                natural = tuple(map(jnp.add, natural, field.within_tile(carried[0], tile, at)))
            drawn = draw(one, place, natural, old)
            new = tuple(jnp.moveaxis(part, self._batch_axes, self._last_axes) for part in drawn), natural
            if overlap and not (isinstance(at, int) and at >= overlap):
                is_due = place.first >= tile.number * tile.length  # The tile before has updated the others.
                new = jax.tree.map(lambda *both: jnp.where(is_due, *both), new, (old, take(carried[1], one)))
            return put(carried[0], new[0], one), put(carried[1], new[1], one)

        return loop(step, carried, range(tile.length), hardware.is_accelerated())


def _with_fastest_draw(unit: Categorical) -> Categorical:
    if hardware.is_accelerated():
        return _ByNoise(unit.states)
    return _ByState(unit.states) if unit.states <= _MOST_INVERTED_STATES else unit


def _numbers(packed: Statistics) -> Array:
    """The states of one-hot units."""
    (one_hot,) = packed
    numbers = jnp.expand_dims(jnp.arange(one_hot.shape[1], dtype=float), range(1, one_hot.ndim - 1))
    return (one_hot * numbers).sum(1).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class _ByState(Categorical):
    """Drawn by inverting the distribution function, which spares two logarithms for each state."""

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        shares = draws.slots(jax.nn.softmax(jnp.moveaxis(natural[0], -1, 0), 0))
        edges = jnp.stack(list(itertools.accumulate(shares)))  # A CPU's `cumsum` takes as long as the rest.
        # Unlike `draws.choice`, this ends in a sum, which XLA does not repeat for each state.
        chosen = (draws.below(key, edges[-1]) >= edges[:-1]).sum(0)
        return (jnp.moveaxis(jax.nn.one_hot(chosen, self.states, axis=0), 0, -1),)


@dataclasses.dataclass(frozen=True)
class _ByNoise(Categorical):
    """Takes Gumbel noise, drawn for a whole tile, in place of a key. A unit's draw is then one short kernel."""

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        return (jax.nn.one_hot(jnp.argmax(natural[0] + key, -1), self.states),)
