"""Each colour's units and their neighbours, so that updating a colour costs only its own edges.

The adjacency is in sliced ELLPACK form: units are sorted by degree, and each band is padded to its highest.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax import hardware
from pgbm_jax.energy.chromatic.colouring import SMALL_GRAPH, Colouring
from pgbm_jax.energy.topology import Edges

UNROLLED_COLOURS = 8
"""More colours than this go in a loop, which compiles once for all of them."""
_MOST_PADDING = 1.5  # Slots for each edge of a band. Less padding means more bands, each of which is compiled.
_FREE_SLOTS = 600  # This many empty slots in a band cost less than another kernel's launch and compilation.
_SLOTS_AT_ONCE = 6  # XLA's CPU backend vectorises a written-out sum of this many gathers, and no reduction over them.
_SLOTS_WITHOUT_LOOP = 16
FROM_ZERO = {"allow_negative_indices": False}


class Band(NamedTuple):
    """The edges of some units of like degree, as [colours, slots, units], and each colour's highest degree."""

    others: np.ndarray
    edges: np.ndarray
    degrees: np.ndarray
    is_padded: bool

    def weights(self, of_edges: Array) -> Array:
        """The weight in each slot."""
        mode = "fill" if self.is_padded else "promise_in_bounds"
        return of_edges.at[unfolded(self.edges)].get(mode=mode, fill_value=0, wrap_negative_indices=False)


class Table:
    """One colour, or several of like size and degree, padded to one shape.

    Attributes:
        colours: Its colours, in rising order.
        units: Their units, with the shape [colours, units] and by falling degree. Padding is numbered past the end.
        first: Where they begin in the `Ordering`.
    """

    def __init__(self, colours: list[int], members: list[np.ndarray], degrees: np.ndarray, first: int):
        self.colours = colours
        self.first = first
        self.units = np.full((len(members), max(map(len, members))), len(degrees), np.int32)
        for row, units in zip(self.units, members, strict=True):
            row[: len(units)] = units
        self.bounds = _band_bounds(np.append(degrees, 0)[self.units].max(0))


class Ordering:
    """A block's units colour after colour, so that a colour is read and written as one slice.

    Attributes:
        tables: The table of each colour. Where there are many colours, they share a few.
        units: The unit at each position. Padding is numbered past the end.
        positions: The position of each unit.
        is_small: Whether all colours share one table, so that little is compiled.
        is_unrolled: Whether there are few enough bands to compile each colour's apart.
    """

    def __init__(self, colouring: Colouring):
        degrees = colouring.degrees
        assert degrees is not None
        colours = colouring.colours.ravel()
        members = np.split(np.lexsort((-degrees, colours)), np.cumsum(np.bincount(colours))[:-1])
        is_small = self.is_small = colouring.count * max(map(len, members)) + degrees.sum() <= SMALL_GRAPH
        self.is_unrolled = colouring.count <= UNROLLED_COLOURS and not is_small
        alike: dict[object, list[int]] = {}
        for colour, units in enumerate(members):
            kind = None if is_small else (len(units).bit_length(), int(degrees[units[0]]).bit_length())
            alike.setdefault(colour if self.is_unrolled else kind, []).append(colour)
        tables: list[Table] = []
        for group in alike.values():
            first = sum(table.units.size for table in tables)
            tables.append(Table(group, [members[colour] for colour in group], degrees, first))
        self.tables = {colour: table for table in tables for colour in table.colours}
        self.units = np.concatenate([table.units.ravel() for table in tables])
        self.positions = np.argsort(self.units, kind="stable")[: len(degrees)].astype(np.int32)
        self._bands: dict[Edges, dict[Table, list[Band]]] = {}

    def bands(self, table: Table, edges: Edges) -> list[Band]:
        """The edges of a table's units, band after band. Empty slots have an edge that is numbered past the end."""
        if edges not in self._bands:
            ends = edges.pairs.ravel()
            degrees = np.bincount(ends, minlength=len(self.positions) + 1)
            starts = np.cumsum(degrees) - degrees
            # An end's place in `ends` tells its edge, and the other end is beside it.
            places = np.append(np.argsort(ends, kind="stable"), ends.size).astype(np.int32)
            others = self.positions[np.append(edges.pairs[:, ::-1].ravel(), 0)].astype(
                np.min_scalar_type(len(self.units))
            )

            def band(units: np.ndarray) -> Band:
                most = degrees[units].max()
                slots = np.arange(most + -most % _groups(most))[:, None]
                is_used = slots < degrees[units]
                found = places[np.where(is_used, starts[units] + slots, -1)]
                return Band(others[found], found // 2, degrees[units].max((1, 2)), not is_used.all())

            self._bands[edges] = {
                own: [band(own.units[:, None, first:last]) for first, last in itertools.pairwise(own.bounds)]
                for own in set(self.tables.values())
            }
        return self._bands[edges][table]


ordering = functools.lru_cache(maxsize=8)(Ordering)


class Visit(NamedTuple):
    """One band of one colour. Its row in the table may be traced.

    Bands are updated one by one, since XLA's CPU backend does not vectorise what reads their concatenation.
    """

    ordering: Ordering
    table: Table
    row: int | Array
    band: int

    @property
    def first(self) -> int | Array:
        """The position of its first unit."""
        return self.table.first + self.table.bounds[self.band] + self.row * self.table.units.shape[1]

    @property
    def length(self) -> int:
        """How many units it has."""
        return self.table.bounds[self.band + 1] - self.table.bounds[self.band]

    def field(self, edges: Edges, weights: Array, by_slot: "BySlot", packed: Array) -> Array:
        """For each of its units, the weighted sum of the neighbours in `packed`."""
        band = self.ordering.bands(self.table, edges)[self.band]
        return _field(band, by_slot[self.table][self.band] if by_slot else band.weights(weights), self.row, packed)


BySlot = dict[Table, list[Array]]
"""For some tables, the weight in each slot of each band."""


def weights_by_slot(ordering: Ordering, edges: Edges, weights: Array) -> BySlot:
    """The weights of a small graph, gathered once for many steps. For a large graph they would take too much memory."""
    tables = [ordering.tables[0]] if ordering.is_small else []
    return {table: [band.weights(weights) for band in ordering.bands(table, edges)] for table in tables}


def _field(band: Band, weights: Array, row: int | Array, packed: Array) -> Array:
    _, slots, units = band.others.shape
    if not slots:
        return jnp.zeros((units, *packed.shape[1:]))
    groups = 1 if hardware.is_accelerated() else _groups(slots)
    if groups == 1:
        own, others = _slots(band, weights, packed.ndim, slots, row)
        return (own * rows(packed, others)).sum(0)

    def added(weights: Array, packed: Array, group: Array, total: Array | int) -> Array:
        own, others = _slots(band, weights, packed.ndim, slots // groups, group)
        return jnp.asarray(
            sum((weight * rows(packed, other) for weight, other in zip(own, others, strict=True)), total)
        )

    def every_group(weights: Array, packed: Array, row: Array) -> Array:
        zeros = jnp.zeros((units, *packed.shape[1:]))
        return jax.lax.fori_loop(0, groups, lambda i, total: added(weights, packed, row * groups + i, total), zeros)

    @jax.custom_jvp
    def used_groups(weights: Array, packed: Array, row: Array) -> Array:
        lasts = np.arange(len(band.degrees)) * groups + np.ceil(band.degrees / (slots // groups)) - 1
        first, last = row * groups, rows(jnp.asarray(lasts, row.dtype), row)
        start = added(weights, packed, first, 0)
        return jax.lax.fori_loop(first, last, lambda i, total: added(weights, packed, i + 1, total), start)

    # Groups that a colour leaves empty are skipped, but not under autodiff, which needs a loop of fixed length.
    used_groups.defjvp(functools.partial(jax.jvp, every_group))
    return used_groups(weights, packed, jnp.asarray(row, int))


def _slots(band: Band, weights: Array, rank: int, length: int, group: int | Array) -> tuple[Array, Array]:
    """The weights and the neighbours in one group of `length` slots. Groups are numbered through all colours."""
    parts = (part.reshape(-1, length, part.shape[-1]) for part in (weights, unfolded(band.others)))
    own, others = (jax.lax.dynamic_index_in_dim(part, group, 0, False, **FROM_ZERO) for part in parts)
    return jnp.expand_dims(own, range(2, rank + 1)), others


def _groups(slots: int) -> int:
    return 1 if slots <= _SLOTS_WITHOUT_LOOP else math.ceil(slots / _SLOTS_AT_ONCE)


def rows(array: Array, indices: Array) -> Array:
    """`array[indices]`, for indices that are all in bounds."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def unfolded(indices: np.ndarray) -> Array:
    """Indices that are hidden from constant folding, which would take minutes for a large graph."""
    return jax.lax.optimization_barrier(jnp.asarray(indices))


def _band_bounds(degrees: np.ndarray) -> list[int]:
    """Cuts falling degrees into bands, so that a hub does not pad every other unit to its own degree."""
    bounds = [0]
    while bounds[-1] < len(degrees):
        rest = degrees[bounds[-1] :]
        fits = rest[0] * np.arange(1, len(rest) + 1) <= _MOST_PADDING * np.cumsum(rest) + _FREE_SLOTS
        bounds.append(bounds[-1] + int(fits.sum()))
    return bounds
