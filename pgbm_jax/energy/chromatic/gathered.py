"""The layout of a block whose couplings are lists of edges."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax import hardware
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.adjacency import Table, Visit, ordering, rows, unfolded
from pgbm_jax.energy.chromatic.colouring import Colouring
from pgbm_jax.energy.chromatic.layout import Carried, Rule, Sliced, loop, put, settled, take
from pgbm_jax.energy.chromatic.local_fields import ByColour, LocalField
from pgbm_jax.energy.clamped import Clamped
from pgbm_jax.energy.evidence import aligned
from pgbm_jax.energy.units import Bernoulli, Categorical, Spin, Statistics, Switch

_MOST_SEPARATE_STATES = 16  # Each state is then an array of its own, and compile time grows with their number.
_LEAST_NARROWED = 16  # Chains. A CPU widens fewer one by one.
_LEAST_SCATTERED = 8_000  # Values. On fewer, a scatter's extra kernel costs more than its vectorised draw saves.


class Gathered(Sliced):
    """Holds the units colour by colour. With the chains last, fetching a neighbour copies one row for all of them."""

    def __init__(self, clamped: Clamped, name: str, colouring: Colouring):
        super().__init__(clamped, name, colouring)
        self._own_unit = self.unit
        self._ordering = ordering(colouring)
        self._held: LocalField | None = None
        if type(self.unit) is Categorical and self.unit.states <= _MOST_SEPARATE_STATES:
            self.unit = Switch(self.unit.states)  # The same family, without a short last axis.

    def pack(self, statistics: Statistics) -> Statistics:
        return super().pack(statistics if self.unit is self._own_unit else self.unit.statistics(statistics[0]))

    def _packed_array(self, array: Array) -> Array:
        units = np.minimum(self._ordering.units, self.colouring.colours.size - 1)
        return rows(jnp.moveaxis(self._flat(array), len(self.clamped.batch_shape), 0), unfolded(units))

    def unpack(self, packed: Statistics) -> Statistics:
        batch_rank = len(self.clamped.batch_shape)
        shape = self.clamped.shape(self.name)
        in_order = (rows(part.astype(float), unfolded(self._ordering.positions)) for part in packed)
        parts = tuple(
            jnp.moveaxis(part, 0, batch_rank).reshape(shape + part.shape[1 + batch_rank :]) for part in in_order
        )
        return parts if self.unit is self._own_unit else (self.unit.value(parts),)

    def narrow(self, packed: Statistics) -> Statistics:
        is_discrete = type(self.unit) in (Bernoulli, Categorical, Spin, Switch)
        if not is_discrete or self.name in self.clamped.observed:  # Evidence may be grey.
            return packed
        if hardware.is_accelerated():
            return tuple(jnp.round(part).astype(jnp.int8) for part in packed)
        if packed[0][0].size < _LEAST_NARROWED:
            return packed
        return tuple(part.astype(jnp.float16) for part in packed)  # A CPU widens these faster than bytes.

    def batch_axis(self, packed: Array) -> int:
        return 1

    def total(self, per_unit: Array) -> Array:
        is_unit = jnp.asarray(self._ordering.units < self.colouring.colours.size)
        return super().total(jnp.where(aligned(is_unit, per_unit), per_unit, 0).sum(0))

    def hold(self, state: State) -> None:
        self._held = self._field(state)

    def _field(self, state: State) -> LocalField:
        self.clamped.check([self.name])
        sweeping = ByColour(self.name, self.unit, self._differentiated, self._constant, self._ordering)
        return self.clamped.model.local_field(self.clamped.params, self.clamped.padded(state), sweeping)

    def in_turn(self, state: State, carried: Carried, colours: list[int], key: Array | None, rule: Rule) -> Carried:
        field, evidence = self._held or self._field(state), self._evidence()
        most_bands = max(len(table.bounds) - 1 for table in self._ordering.tables.values())
        key_of = self._keys(key, self.colouring.count * most_bands)

        def updated(packed: Statistics, colour: Any, visit: Visit) -> Carried:
            natural = field.on_place(packed, visit)
            new = rule(self.unit, key_of(colour * most_bands + visit.band), natural, take(packed, visit))
            return settled(new, take(evidence, visit)) if evidence else new, natural

        def step(table: Table, carried: Carried, colour: Any) -> Carried:
            row = self._row(table, colour)
            visits = [Visit(self._ordering, table, row, band) for band in range(len(table.bounds) - 1)]
            if hardware.is_accelerated():  # One kernel then serves all bands.
                bands = [updated(carried[0], colour, visit) for visit in visits]
                new, natural = jax.tree.map(lambda *parts: jnp.concatenate(parts), *bands)
                # Without the barrier, XLA gives each band a kernel of its own again.
                new = jax.lax.optimization_barrier(tuple(part.astype(carried[0][0].dtype) for part in new))
                return put(carried[0], new, visits[0]), put(carried[1], natural, visits[0])
            for visit in visits:
                new, natural = updated(carried[0], colour, visit)
                carried = _scattered(carried[0], new, visit), _scattered(carried[1], natural, visit)
            return carried

        for table, run in itertools.groupby(colours, self._ordering.tables.__getitem__):
            carried = loop(functools.partial(step, table), carried, list(run), self._ordering.is_unrolled)
        return carried

    def _row(self, table: Table, colour: Any) -> Any:
        if len(table.colours) == self.colouring.count:
            return colour
        row_of = np.searchsorted(table.colours, np.arange(self.colouring.count))
        return int(row_of[colour]) if isinstance(colour, int) else rows(jnp.asarray(row_of), colour)


def _scattered(packed: Statistics, updated: Statistics, visit: Visit) -> Statistics:
    """`put` as a scatter. XLA's CPU backend would fuse the draw into an update of a slice, and not vectorise it."""
    if updated[0].size < _LEAST_SCATTERED:
        return put(packed, updated, visit)
    positions = visit.first + unfolded(np.arange(visit.length, dtype=np.int32))
    return tuple(
        old.at[positions].set(
            new.astype(old.dtype), mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
        )
        for old, new in zip(packed, updated, strict=True)
    )
