"""The default schedule of `anneal`, from the energy gaps between a local minimum and its single-unit changes."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import draws
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned

_QUENCH = 1e12  # Divided by the mean gap, a beta at which no move uphill is taken, and no product overflows.
_TIE = 32  # A gap below this many rounding errors of a unit's fields is a tie.
_PROBES = 3  # Random states, which tell how large a unit's fields are.
_MOST_GAPS = 2**13
_HOT_RATE = 0.09  # The mean Boltzmann factor at which a local minimum melts. Each gap counts by its size.
_PAST_MELTING = 1.5  # The first beta, over the melting one. Hotter sweeps leave no trace on the result.
_LINGERING = 1.5  # At 1 the schedule is geometric. Above, it stays longer at the hot end, where the valley is chosen.
_COLD_STEPS = 0.3  # With this few moves uphill in a sweep, a chain counts as frozen.
_MOST_COLD_RATE = 1e-3
_LOG_RANGE = 32.0  # A beta is sought within this many e-folds of the mean gap's inverse.
_BISECTIONS = 14


def quenching_beta(conditioned: Conditioned, state: State) -> Array:
    """An inverse temperature at which chains only move downhill."""
    if not _discrete(conditioned):
        raise ValueError("Betas follow only from free bits, spins or categories, and here there are none. Give betas.")
    return jnp.minimum(_QUENCH / _positive_mean(_gaps(conditioned, state)), jnp.finfo(jnp.float32).max)


def cooling_betas(key: Array, conditioned: Conditioned, minimum: State, sweeps: int) -> Array:
    """Betas from a little colder than the point where the local minimum melts, to the point where nothing moves."""
    sizes = jax.lax.map(lambda own: _gaps(conditioned, _probe(own, conditioned)), jax.random.split(key, _PROBES)).max(0)
    gaps = _gaps(conditioned, minimum)
    gaps = jnp.where(gaps > _TIE * jnp.finfo(gaps.dtype).eps * sizes, gaps, 0)
    scale, steps_in_chain = _positive_mean(gaps), (gaps > 0).sum() / math.prod(conditioned.batch_shape)
    gaps = (gaps[draws.bits(key, (_MOST_GAPS,)) % gaps.size] if gaps.size > _MOST_GAPS else gaps) / scale
    counts = jnp.stack([gaps, gaps > 0])
    wanted = jnp.array([_HOT_RATE, jnp.minimum(_COLD_STEPS / steps_in_chain, _MOST_COLD_RATE)]) * counts.sum(1)

    def bisect(step: Array, log_betas: Array) -> Array:
        found = (counts * jnp.exp(-jnp.exp(log_betas)[:, None] * gaps)).sum(1)
        return log_betas + jnp.sign(found - wanted) * _LOG_RANGE / 2.0 ** (step + 1)

    hot, cold = jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.zeros(2))
    first = jnp.minimum(hot + math.log(_PAST_MELTING), cold)
    progress = jnp.linspace(1, 0, sweeps)[::-1] ** _LINGERING  # A single sweep is cold.
    return jnp.exp(first + (cold - first) * progress) / scale


def _probe(key: Array, conditioned: Conditioned) -> State:
    """Random means, whose fields do not cancel as those of discrete values may."""
    keys, naturals = conditioned.keys(key), {}
    for name in _discrete(conditioned):
        first, *others = conditioned.neutral(name)
        naturals[name] = first + 2 * draws.normal(keys[name], first.shape), *others
    return conditioned.start() | conditioned.means(naturals)


def _discrete(conditioned: Conditioned) -> list[str]:
    return [name for name in conditioned.free if conditioned.blocks[name].unit.cardinality]


def _gaps(conditioned: Conditioned, state: State) -> Array:
    """How far the second best state of each discrete unit lies above its best. It is 0 for a unit that is not free."""
    gaps = []
    for name, natural in conditioned.naturals(state, _discrete(conditioned)).items():
        unit, shape = conditioned.blocks[name].unit, conditioned.shape(name)
        assert unit.cardinality
        states = unit.statistics(unit.numbered(jnp.arange(unit.cardinality)).astype(float))
        weights = sum(
            jnp.inner(field.reshape(*shape, -1), values.reshape(len(values), -1), precision="highest")
            for field, values in zip(natural, states, strict=True)
        )
        is_best = jnp.argmax(weights, -1, keepdims=True) == jnp.arange(unit.cardinality)
        gap = jnp.max(weights, -1) - jnp.where(is_best, -jnp.inf, weights).max(-1)
        gaps.append(conditioned.if_present(name, jnp.where(conditioned.is_known(name) | ~jnp.isfinite(gap), 0, gap)))
    return jnp.concatenate([gap.ravel() for gap in gaps])


def _positive_mean(gaps: Array) -> Array:
    return jnp.where(gaps.any(), gaps.mean(where=gaps > 0), 1)
