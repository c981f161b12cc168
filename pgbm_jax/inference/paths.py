"""The geometric path from independent units to a model, along which annealing and tempering move."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.chromatic.local_fields import LocalField, Sweeping
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import aligned, select
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Statistics, Unit

# Rprop (Riedmiller and Braun, 1993), with its usual factors.
_STEP_GROWTH = 1.2
_STEP_SHRINKAGE = 0.5
_FIRST_STEP = 0.1
_FITTING_STEPS = 150  # Enough to grow the step by some orders of magnitude, and then to bisect.


def tempered(conditioned: Conditioned, base: State, beta: Array) -> Conditioned:
    """beta times the model's energy, plus 1 - beta times that of independent units with natural parameters `base`."""
    return conditioned.using(_Tempered(conditioned.model), (conditioned.params, base, beta))


def independent(conditioned: Conditioned, base: State) -> Conditioned:
    """The end of the path at which beta is 0."""
    return conditioned.using(_Independent(conditioned.model.blocks), base)


def excess_energy(conditioned: Conditioned, base: State, state: State) -> Array:
    """The tempered energy's derivative in beta."""
    return conditioned.energy(state) - independent(conditioned, base).energy(state)


def neutral_base(conditioned: Conditioned) -> State:
    """The natural parameters of a base whose free units are uniform, or standard normal."""
    return {name: conditioned.neutral(name) for name in conditioned.free}


def bias_base(conditioned: Conditioned) -> State:
    """A base whose free units keep their biases: the input that they get while all other units are zero."""
    unclamped = conditioned.observing({})
    inputs = unclamped.naturals({**unclamped.start(), **unclamped.zeros(unclamped.free)}, conditioned.free)
    finite = jax.tree.map(lambda natural: jnp.nan_to_num(natural, neginf=0), inputs)
    return jax.tree.map(jnp.add, finite, neutral_base(conditioned))


def base_with_means(conditioned: Conditioned, means: State) -> State:
    """A base whose expected statistics are `means`."""
    return {name: _naturals_of(conditioned.blocks[name].unit, mean) for name, mean in means.items()}


def _naturals_of(unit: Unit, mean: Statistics) -> Statistics:
    """Moment matching: inverts the unit's `mean` by Rprop, which reads only signs and so needs no scale."""
    shape = unit.value(mean).shape
    neutral = unit.neutral(shape[: len(shape) - len(unit.event_shape)])

    def improve(_: Array, carried: tuple[Statistics, Statistics]) -> tuple[Statistics, Statistics]:
        natural, step = carried
        moved = jax.tree.map(jnp.add, natural, step)
        is_proper = aligned(jnp.isfinite(unit.log_normaliser(moved)), moved[0])  # A variance must stay positive.
        natural = select(is_proper, moved, natural)

        def next_step(step: Array, wanted: Array, found: Array) -> Array:
            direction = jnp.where(wanted > found, 1, -1)
            is_same_way = is_proper & (direction * step > 0)
            return direction * jnp.abs(step) * jnp.where(is_same_way, _STEP_GROWTH, _STEP_SHRINKAGE)

        return natural, jax.tree.map(next_step, step, mean, unit.mean(natural))

    first_step = jax.tree.map(lambda part: jnp.full_like(part, _FIRST_STEP), neutral)
    return jax.lax.fori_loop(0, _FITTING_STEPS, improve, (neutral, first_step))[0]


@dataclasses.dataclass(frozen=True)
class _Independent(Term):
    """Independent units, whose parameters are their natural parameters. Blocks that have none add nothing."""

    covered: tuple[Block, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.covered

    def init(self, key: Array) -> Params:
        raise TypeError("The base of a tempered path takes its parameters from the model.")

    def energy(self, params: Params, state: State) -> Array:
        total = jnp.zeros(())
        for block in self.covered:
            batch_rank = block.unit.value(state[block.name]).ndim - block.rank
            naturals = params.get(block.name, (0,) * len(state[block.name]))
            for natural, statistic in zip(naturals, state[block.name], strict=True):
                total -= (natural * statistic).sum(tuple(range(batch_rank, statistic.ndim)))
        return total

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        return (((block.name,), _Independent((block,))) for block in self.covered)


@dataclasses.dataclass(frozen=True)
class _Tempered(Term):
    model: Term

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.model.blocks

    def init(self, key: Array) -> Params:
        raise TypeError("A tempered energy takes its parameters from the model.")

    def energy(self, params: Params, state: State) -> Array:
        own, base, beta = params
        return beta * self.model.energy(own, state) + (1 - beta) * _Independent(self.blocks).energy(base, state)

    def local_field(self, params: Params, state: State, sweeping: Sweeping) -> LocalField:
        own, base, beta = params
        of_base = sweeping.constant(_Independent(self.blocks), base, state)
        return self.model.local_field(own, state, sweeping).times(beta).plus(of_base.times(1 - beta))

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        return self.model.leaves()
