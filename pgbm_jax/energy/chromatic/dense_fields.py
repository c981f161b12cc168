"""The local fields of a matrix that joins all of a block's units to each other."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax import hardware
from pgbm_jax.energy import products
from pgbm_jax.energy.chromatic.adjacency import FROM_ZERO, rows
from pgbm_jax.energy.chromatic.local_fields import ByTile, LocalField, Tile, on_values
from pgbm_jax.energy.units import Statistics, Switch

_LEAST_GATHERED_STATES = 8  # A product does as many times the work as a unit has states, but does it faster.


def dense_field(matrices: Array, shares: Array | None, sweeping: ByTile) -> LocalField:
    """The field of E = x'Ax / 2 between different units. `shares` [*batch, count] mix A [count, entries, entries]."""
    unit, width = sweeping.unit, math.prod(sweeping.unit.event_shape)
    size = sweeping.length * width

    def weights_of(first: Array) -> Array:
        """One tile's symmetrised weights. Transposing a tile at a time stays within the cache."""
        across, down = (jax.lax.dynamic_slice_in_dim(matrices, first * width, size, axis) for axis in (1, 2))
        is_own = jnp.arange(matrices.shape[1])[:, None] // width == first + jnp.arange(size) // width
        return jnp.where(is_own, 0, across.mT + down) / -2

    firsts = jnp.asarray(sweeping.firsts)
    weights = jax.lax.map(weights_of, firsts)  # [tiles, count, all entries, the tile's entries]
    blocks = jax.vmap(lambda own, first: jax.lax.dynamic_slice_in_dim(own, first * width, size, 1).mT)(weights, firsts)

    def product(multiply: Callable[[Array], Array], packed: Statistics) -> Array:
        values = jnp.stack(packed, 1) if isinstance(unit, Switch) else packed[0]
        fields = multiply(values.reshape(-1, *values.shape[1 + len(unit.event_shape) :]))
        fields = fields[0] if shares is None else (fields * jnp.moveaxis(shares, -1, 0)[:, None]).sum(0)
        return fields.reshape(-1, *values.shape[1:])

    def naturals(field: Array, like: Statistics) -> Statistics:
        return jnp.unstack(field, axis=1) if isinstance(unit, Switch) else on_values(field, like)

    def on_place(packed: Statistics, tile: Tile) -> Statistics:
        def multiplied() -> Array:
            own = rows(weights, tile.number)
            return product(lambda x: jnp.tensordot(own, x, (1, 0), precision=products.EXACT), packed)

        if tile.states is None or shares is not None or width < _LEAST_GATHERED_STATES or hardware.is_accelerated():
            return naturals(multiplied(), packed)
        return (jax.lax.cond(tile.is_one_hot, lambda: _gathered(weights, tile), multiplied),)

    def within_tile(own: Statistics, tile: Tile, at: Array) -> Statistics:
        sizes = 1, len(matrices), width, size
        block = jax.lax.dynamic_slice(blocks, (tile.number, 0, at * width, 0), sizes, **FROM_ZERO)[0]

        def multiply(x: Array) -> Array:
            if hardware.is_accelerated():  # A sum shares a kernel with what is around it, and a product takes two.
                return (jnp.expand_dims(block, range(3, x.ndim + 2)) * x).sum(2)
            return jnp.tensordot(block, x, 1, precision=products.EXACT)

        return naturals(product(multiply, own), own)

    return LocalField(on_place, within_tile)


def _gathered(weights: Array, tile: Tile) -> Array:
    """A one-hot unit picks one row of the weights. The rows of one other tile are summed at a time."""
    assert tile.states is not None
    states, (tiles, _, entries, size), length = tile.states, weights.shape, tile.length
    table, width = weights.reshape(-1, size), size // length

    def added(number: Array, total: Array) -> Array:
        units = jnp.minimum(number * length, len(states) - length) + jnp.arange(length)
        counts = (units >= number * length) & ((units < tile.first) | (units >= tile.first + length))
        firsts = tile.number * entries + units * width
        own = jax.lax.dynamic_slice_in_dim(states, units[0], length, **FROM_ZERO)
        picked = (count * rows(table, first + state) for count, first, state in zip(counts, firsts, own, strict=True))
        return sum(picked, total)

    total = jax.lax.fori_loop(0, tiles, added, jnp.zeros((*states.shape[1:], size), weights.dtype))
    return jnp.moveaxis(total, -1, 0).reshape(length, width, *states.shape[1:])
