"""Restoring discrete units by Gibbs sampling. The values that are seen are quantised to levels."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import binom

from pgbm_jax.energy import graph
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.clutter import Emission
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.products import matmul
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference.restoring.result import Restored
from pgbm_jax.inference.variational import free_energy_bound


@functools.partial(jax.jit, static_argnums=range(3))
def restore_levels(
    model: Term,
    emission: Emission,
    chains: int,
    sweeps: int,
    key: Array,
    params: Params,
    mean: Any,
    x: Array,
    given: Any,
) -> Restored:
    """`restore` by Gibbs sampling, with chains at each depth."""
    depths = jnp.eye(2).repeat(chains, 0)

    def one(example: Array, given: Any) -> Restored:
        chain = functools.partial(_chain, model, emission, sweeps, params, mean, example, given)
        found, bounds = jax.vmap(chain)(jax.random.split(key, len(depths)), depths)
        chances = given.get(emission.depth.name, jax.nn.softmax(-bounds.reshape(2, chains).mean(1)))
        weights = matmul(depths, chances) / chains
        return jax.tree.map(lambda part: jnp.tensordot(weights, part, 1, precision="highest"), found)

    return jax.vmap(one)(x, given)


def _chain(
    model: Term,
    emission: Emission,
    sweeps: int,
    params: Params,
    mean: Any,
    x: Array,
    given: Any,
    key: Array,
    depth: Array,
) -> tuple[Restored, Array]:
    """One example's means at one depth, and the bound on its free energy."""
    clean, cover = emission.clean.name, emission.cover.name
    (levels,) = emission.seen.unit.event_shape
    is_known = ~jnp.isnan(x) if emission.is_numeric else ~jnp.isnan(x).any(-1)
    x = jnp.nan_to_num(x)
    expected = jax.nn.softmax(params["emission"])  # What each clean state looks like.
    seen = x
    if emission.is_numeric:
        low, high = emission.span
        seen = jax.nn.one_hot(jnp.round((x - low) / (high - low) * (levels - 1)).astype(int), levels)
        expected = matmul(expected, jnp.linspace(low, high, levels))
    # Both likelihoods sum to 1 over the levels, so a vector of zeros sums a missing value out exactly.
    given = {**given, emission.seen.name: seen * is_known[..., None], emission.depth.name: depth}
    conditioned = Conditioned(model, params, given)
    last = [(emission.histogram.name, "rates"), (cover,), (clean,)]
    order = [*graph.groups(model, set(conditioned.free).difference(*last)), *last]
    groups = conditioned.groups(order)

    def summary(state: State) -> Restored:
        shown, hidden = (jnp.stack(parts, -1) for parts in zip(*emission.split(state), strict=True))
        shown, hidden = shown * is_known[..., None], hidden + shown * ~is_known[..., None]
        switches = shown.sum(-1)
        values = (switches if emission.is_numeric else switches[..., None]) * x + matmul(hidden, expected)
        return Restored(
            values, switches, depth[1] * emission.may_lie_behind, emission.clean.unit.value(state[clean]), jnp.zeros(1)
        )

    def sweep(index: Array, carried: tuple[State, Any]) -> tuple[State, Any]:
        state, naturals = conditioned.sweep(jax.random.fold_in(key, index), carried[0], groups)
        # The last group's conditional mean is at hand, and is less noisy than its sample.
        means = {**state, **conditioned.holding(groups[-1], state).means({clean: naturals[clean]})}
        weight = (index >= sweeps // 2) / (sweeps - sweeps // 2)
        return state, jax.tree.map(lambda total, part: total + weight * part, carried[1], summary(means))

    state = conditioned.start({clean: _first_guess(emission, params["emission"], mean, given[emission.seen.name])})
    state, found = jax.lax.fori_loop(0, sweeps, sweep, (state, jax.tree.map(jnp.zeros_like, summary(state))))
    start = conditioned.values(state)
    return found, free_energy_bound(model, params, given, sweeps=1, start=start, order=order)


def _first_guess(emission: Emission, logits: Array, mean: Any, seen: Array) -> Array:
    """The clean block's posterior mean if its units were independent, and half of the values were uniform noise."""
    unit = emission.clean.unit
    states, levels = logits.shape
    chances = matmul(seen, jax.nn.softmax(logits).T) + 1 / levels
    if not emission.clean.map_rank:
        chances = chances.reshape(*emission.clean.sized(()), states)
    if mean is not None:
        chances *= _chances_with_mean(emission, jnp.asarray(mean, float))
    chances /= chances.sum(-1, keepdims=True)
    return matmul(chances, unit.numbered(jnp.arange(states)).astype(float))


def _chances_with_mean(emission: Emission, mean: Array) -> Array:
    """Probabilities of the clean states, on the last axis, under which each unit has this mean."""
    clean = emission.clean
    if not clean.map_rank and mean.size == np.prod(clean.sized(())):
        mean = mean.reshape(clean.shape)
    if not (emission.is_numeric and clean.unit.event_shape) or mean.ndim > len(clean.shape):
        return jnp.stack(emission.indicators(mean), -1)
    # Real units are confined to levels. A binomial over those has the mean, and leaves room on both sides of it.
    (low, high), (levels,) = emission.span, clean.unit.event_shape
    return binom.pmf(jnp.arange(levels), levels - 1, ((mean - low) / (high - low)).clip(0, 1)[..., None])
