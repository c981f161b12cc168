"""Samplers on a path from independent units to the model: annealed importance sampling and parallel tempering."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: Array
    error: Array


def annealed_log_partition(
    key: Array, model: Term, params: Params, given: Given | None = None, *, chains: int = 100, steps: int = 1000
) -> Estimate:
    """Estimates what `exact_log_partition` computes, by annealed importance sampling.

    log P(v) is this estimate given v, less the estimate given nothing. The error comes from the spread of the chains'
    weights, so it cannot show a mode that every chain missed: check that the value holds with more `steps`.
    """
    if chains < 2 or steps < 1:
        raise ValueError(f"Annealing needs at least two chains and one step, not {chains} and {steps}.")
    conditioned = Conditioned(model, params, given)
    groups, base = conditioned.groups(), _base(conditioned)
    summed = groups[0] if groups else ()

    def anneal(key: Array) -> Array:
        def step(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
            state, log_weight = carried
            before, after = (_tempered(conditioned, base, at / steps) for at in (index, index + 1))
            log_weight += before.marginalise(state, summed) - after.marginalise(state, summed)
            return after.sweep(jax.random.fold_in(key, index), state, groups)[0], log_weight

        drawn = conditioned.samples(jax.random.fold_in(key, steps), {name: base[name] for name in conditioned.free})
        state: State = {**conditioned.start(), **drawn}
        log_base = -conditioned.using(_Independent(model.blocks), base).marginalise(state, conditioned.free)
        return jax.lax.fori_loop(0, steps, step, (state, log_base))[1]

    log_weights = jax.vmap(anneal)(jax.random.split(key, chains))
    value = jax.nn.logsumexp(log_weights, 0) - math.log(chains)
    return Estimate(value, jnp.exp(log_weights - value).std(0, ddof=1) / math.sqrt(chains))


def tempering_sweep(
    key: Array, model: Term, params: Params, state: Mapping[str, Value], given: Given | None = None, *, sweeps: int = 1
) -> dict[str, Array]:
    """Parallel tempering: Gibbs sweeps at every temperature, each followed by swaps between neighbours.

    The first axis of `state` holds the temperatures, evenly spaced from the model itself at index 0 to units without
    a preference at the last. Further leading axes are independent chains, and `given` has only those.
    """
    conditioned = Conditioned(model, params, given, like=jax.tree.map(lambda value: value[0], dict(state)))
    ladder = jax.vmap(conditioned.start)(dict(state))
    return conditioned.values(_run_ladder(key, conditioned, ladder, sweeps))


def _run_ladder(key: Array, conditioned: Conditioned, ladder: State, sweeps: int) -> State:
    count = len(jax.tree.leaves(ladder)[0])
    if count < 2:
        raise ValueError("Parallel tempering needs at least two temperatures.")
    groups, betas = conditioned.groups(), jnp.linspace(1, 0, count)
    # The model's own biases would hold the hottest chains in one mode.
    base = {name: conditioned.neutral(name) for name in conditioned.blocks}

    def advance(key: Array, beta: Array, state: State) -> tuple[State, Array]:
        state, _ = _tempered(conditioned, base, beta).sweep(key, state, groups)
        return state, conditioned.energy(state) - _Independent(conditioned.model.blocks).energy(base, state)

    def sweep(index: Array, ladder: State) -> State:
        sweep_key, swap_key = jax.random.split(jax.random.fold_in(key, index))
        ladder, excess = jax.vmap(advance)(jax.random.split(sweep_key, count), betas, ladder)
        for parity, parity_key in enumerate(jax.random.split(swap_key)):
            ladder, excess = _swap(parity_key, (ladder, excess), parity)
        return ladder

    return jax.lax.fori_loop(0, sweeps, sweep, dict(ladder))


def _swap(key: Array, rungs: tuple[State, Array], parity: int) -> tuple[State, Array]:
    """Metropolis exchanges within every other pair of neighbours, given each rung's energy above the base."""
    excess = rungs[1]
    own = jnp.arange(len(excess))
    partner = jnp.clip(jnp.where(own % 2 == parity, own + 1, own - 1), 0, len(own) - 1)
    colder, hotter = jnp.minimum(own, partner), jnp.maximum(own, partner)
    log_ratio = (excess[colder] - excess[hotter]) / (len(own) - 1)
    accepted = jnp.log(jax.random.uniform(key, excess.shape))[colder] < log_ratio
    return jax.tree.map(
        lambda part: jnp.where(jnp.expand_dims(accepted, range(accepted.ndim, part.ndim)), part[partner], part), rungs
    )


def _base(conditioned: Conditioned) -> State:
    """Natural parameters of independent units that keep the model's biases."""
    unclamped = conditioned.observing({})
    biases = unclamped.naturals(unclamped.zeros(unclamped.free), unclamped.free)
    finite = jax.tree.map(lambda natural: jnp.nan_to_num(natural, neginf=0), biases)
    return jax.tree.map(jnp.add, finite, {name: conditioned.neutral(name) for name in biases})


def _tempered(conditioned: Conditioned, base: State, beta: Array) -> Conditioned:
    return conditioned.using(_Tempered(conditioned.model), (conditioned.params, base, beta))


@dataclasses.dataclass(frozen=True)
class _Independent(Term):
    """Independent units, whose parameters are their natural parameters."""

    members: tuple[Block, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.members

    def init(self, key: Array) -> Params:
        raise TypeError("The base of a tempered path takes its parameters from the model.")

    def energy(self, params: Params, state: State) -> Array:
        total = jnp.zeros(())
        for block in self.members:
            batch_rank = block.unit.value(state[block.name]).ndim - block.rank
            for natural, statistic in zip(params[block.name], state[block.name], strict=True):
                total -= (natural * statistic).sum(tuple(range(batch_rank, statistic.ndim)))
        return total

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        return (((block.name,), _Independent((block,))) for block in self.members)


@dataclasses.dataclass(frozen=True)
class _Tempered(Term):
    """beta times the model's energy, plus 1 - beta times that of independent units."""

    model: Term

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.model.blocks

    def init(self, key: Array) -> Params:
        raise TypeError("A tempered energy takes its parameters from the model.")

    def energy(self, params: Params, state: State) -> Array:
        own, base, beta = params
        return beta * self.model.energy(own, state) + (1 - beta) * _Independent(self.blocks).energy(base, state)

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        return self.model.leaves()
