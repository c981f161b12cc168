"""A model with its parameters and evidence: the one place where conditionals are derived from the energy."""

import copy
from collections.abc import Collection, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import _graph
from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.evidence import Given, Mask, as_evidence
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Pooled, Statistics, Value


class Conditioned:
    """Works on states, which hold statistics. Public functions take and return values."""

    def __init__(self, model: Term, params: Params, given: Given | None, like: Mapping[str, Value] | None = None):
        """`like` holds values that tell the batch and map shapes where the evidence does not."""
        evidence = as_evidence(given)
        self.model, self.params, self.present = model, params, evidence.present
        self.blocks = {block.name: block for block in model.blocks}
        self.observed = self.statistics(evidence.values)
        self.known = dict(evidence.known or {})
        self.batch_shape, self.map_shape = self._shapes({**self.statistics(like or {}), **self.observed})
        for name, mask in self.known.items():
            if name not in self.observed:
                raise ValueError(f"Block {name!r} has a mask of known units but no values.")
            if isinstance(self.blocks[name].unit, Pooled) and jnp.ndim(mask) > len(self.batch_shape):
                raise ValueError(f"The pooled units of {name!r} must be known or unknown for a whole example.")

    @property
    def free(self) -> list[str]:
        """The blocks with units to infer."""
        return [name for name in self.blocks if name not in self.observed or name in self.known]

    def observing(self, observed: State) -> "Conditioned":
        """The same model and padding, with other evidence that is known in full."""
        other = copy.copy(self)
        other.observed, other.known = dict(observed), {}
        return other

    def using(self, model: Term, params: Params) -> "Conditioned":
        """The same evidence under another energy over the same blocks."""
        other = copy.copy(self)
        other.model, other.params = model, params
        return other

    def statistics(self, values: Mapping[str, Value]) -> dict[str, Statistics]:
        return {name: self.model.block(name).unit.statistics(value) for name, value in values.items()}

    def values(self, state: State) -> dict[str, Array]:
        return {name: self.blocks[name].unit.value(statistics) for name, statistics in state.items()}

    def expectations(self, state: State) -> dict[str, Value]:
        return {name: self.blocks[name].unit.expectation(statistics) for name, statistics in state.items()}

    def groups(self, order: _graph.Order | None = None) -> list[tuple[str, ...]]:
        return _graph.groups(self.model, self.free, order)

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a block's array of units, with the batch axes."""
        block = self.blocks[name]
        if len(self.map_shape) < block.map_rank:
            raise ValueError(f"The size of the map {name!r} is unknown: give a value for one of the model's maps.")
        return self.batch_shape + self.map_shape[: block.map_rank] + tuple(size for size in block.shape if size)

    def neutral(self, name: str) -> Statistics:
        return self.blocks[name].unit.neutral(self.shape(name))

    def zeros(self, names: Collection[str]) -> dict[str, Statistics]:
        """Statistics that switch off every term which reads the named blocks, apart from their known units."""
        return {name: self.settle(name, jax.tree.map(jnp.zeros_like, self.neutral(name))) for name in names}

    def start(self, values: Mapping[str, Value] | None = None) -> dict[str, Statistics]:
        """A whole state: the evidence, then `values`, then units without a preference."""
        chosen = self.statistics(values or {})
        return {
            name: self.settle(name, chosen[name] if name in chosen else block.unit.mean(self.neutral(name)))
            for name, block in self.blocks.items()
        }

    def settle(self, name: str, statistics: Statistics) -> Statistics:
        """Overrides statistics with the evidence, and zeroes those of padding."""
        if name in self.known:
            known = self.known[name]
            pairs = zip(self.observed[name], statistics, self.neutral(name), strict=True)
            statistics = tuple(jnp.where(_leading(known, like), seen, guess) for seen, guess, like in pairs)
        elif name in self.observed:
            statistics = self.observed[name]
        shape = self.neutral(name)[0].shape
        return tuple(self._if_present(name, jnp.broadcast_to(part, shape)) for part in statistics)

    def energy(self, state: State) -> Array:
        return self.model.energy(self.params, state)

    def naturals(self, state: State, names: Collection[str]) -> dict[str, Statistics]:
        """The natural parameters of blocks given all others: minus the energy's gradient in their statistics."""
        naturals = jax.grad(lambda part: -self.energy({**state, **part}).sum())({name: state[name] for name in names})
        if self.present is not None:
            for name in names:
                if (block := self.blocks[name]).map_rank:
                    naturals[name] = block.unit.restrict(naturals[name], _leading(self.present, naturals[name][0]))
        return naturals

    def means(self, naturals: State) -> dict[str, Statistics]:
        return {name: self.settle(name, self.blocks[name].unit.mean(natural)) for name, natural in naturals.items()}

    def samples(self, key: Array, naturals: State) -> dict[str, Statistics]:
        keys = dict(zip(self.blocks, jax.random.split(key, len(self.blocks)), strict=True))
        return {
            name: self.settle(name, self.blocks[name].unit.sample(keys[name], natural))
            for name, natural in naturals.items()
        }

    def sweep(self, key: Array, state: State, groups: Sequence[Sequence[str]]) -> tuple[State, State]:
        """One Gibbs sweep: the new state, and the natural parameters that each block was drawn from."""
        naturals: dict[str, Statistics] = {}
        for group in groups:
            drawn_from = self.naturals(state, group)
            state = {**state, **self.samples(key, drawn_from)}
            naturals |= drawn_from
        return state, naturals

    def marginalise(self, state: State, names: Collection[str]) -> Array:
        """The free energy of a state with the named blocks summed out."""
        if pair := _graph.coupled_pair(self.model, names):
            raise ValueError(
                f"Blocks {pair[0]!r} and {pair[1]!r} share a term, so they cannot both be summed out in closed form. "
                "Give one of them, or use free_energy_bound or annealed_log_partition."
            )
        state = {**state, **self.zeros(names)}
        free_energy = self.energy(state)
        for name, natural in self.naturals(state, names).items():
            free_energy -= self.total_over_unknown(name, self.blocks[name].unit.log_normaliser(natural))
        return free_energy

    def total_over_unknown(self, name: str, per_unit: Array) -> Array:
        """Sums a quantity over the units of a block that are present and not observed."""
        if name in self.known:
            per_unit = jnp.where(_leading(self.known[name], per_unit), 0, per_unit)
        return self._if_present(name, per_unit).reshape(*self.batch_shape, -1).sum(-1)

    def positions(self) -> Array:
        """How many positions each example's maps have, or 1 without maps."""
        if self.present is None:
            return jnp.ones(self.batch_shape + self.map_shape).reshape(*self.batch_shape, -1).sum(-1)
        return jnp.reshape(self.present, (*self.batch_shape, -1)).sum(-1, float)

    def _if_present(self, name: str, array: Array) -> Array:
        if self.present is None or not self.blocks[name].map_rank:
            return array
        return jnp.where(_leading(self.present, array), array, 0)

    def _shapes(self, state: State) -> tuple[tuple[int, ...], tuple[int, ...]]:
        found = {name: _outer_shapes(self.blocks[name], statistics) for name, statistics in state.items()}
        batches, maps = {batch for batch, _ in found.values() if batch}, {size for _, size in found.values() if size}
        if len(batches) > 1 or len(maps) > 1:
            shapes = ", ".join(f"{name!r} has {batch + size}" for name, (batch, size) in found.items())
            raise ValueError(f"The blocks differ in their batch or map axes: {shapes}.")
        return next(iter(batches), ()), next(iter(maps), ())


def _outer_shapes(block: Block, statistics: Statistics) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The batch shape and the map shape of a block's statistics."""
    shape = jax.eval_shape(block.unit.value, statistics).shape
    batch_rank = len(shape) - block.rank
    if batch_rank < 0 or shape[batch_rank + block.map_rank :] != block.fixed_shape:
        wanted = block.shape + block.unit.event_shape
        raise ValueError(f"Block {block.name!r} needs values whose shape ends in {wanted}, not {shape}.")
    return shape[:batch_rank], shape[batch_rank : batch_rank + block.map_rank]


def _leading(mask: Mask, like: Array) -> Array:
    return jnp.expand_dims(jnp.asarray(mask, bool), range(jnp.ndim(mask), like.ndim))
