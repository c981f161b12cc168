"""An annealing schedule from a problem's own scale, which is read off the gaps above a local minimum."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned

_QUENCH = 1e6  # Times the mean field: no step up is taken, and no product overflows.
_TIE = 1e-4  # A gap below this share of the mean is taken for a tie that rounding has broken.
_MOST_GAPS = 2**13
_HOT_RATE = 0.09  # The mean Boltzmann factor at which a local minimum melts. Each gap counts by its size.
_COLD_STEPS = 0.3  # Steps up in a whole sweep, at which a chain is as good as frozen.
_MOST_COLD_RATE = 1e-3
_LOG_RANGE = 20.0  # A beta is sought within this many e-folds of the mean gap's inverse.
_BISECTIONS = 14


def quenching_beta(conditioned: Conditioned, state: State) -> Array:
    """An inverse temperature that is as good as infinite."""
    if not _discrete(conditioned):
        raise ValueError("Only discrete units have gaps from which betas follow. Give betas for this model.")
    return _QUENCH / _positive_mean(_gaps(conditioned, state))


def geometric_betas(conditioned: Conditioned, minimum: State, sweeps: int) -> Array:
    """From where the local minimum melts to where nothing moves."""
    gaps = _gaps(conditioned, minimum)
    scale = _positive_mean(gaps)
    is_step = gaps > _TIE * scale
    steps_in_chain = jnp.maximum(is_step.sum() / math.prod(conditioned.batch_shape), 1)
    # A stride that is a prime does not fall in step with the units.
    places = (jnp.arange(min(gaps.size, _MOST_GAPS)) * 7919) % gaps.size if gaps.size > _MOST_GAPS else slice(None)
    gaps, is_step = gaps[places] / scale, is_step[places]
    wanted = jnp.array([_HOT_RATE, jnp.minimum(_COLD_STEPS / steps_in_chain, _MOST_COLD_RATE)])
    counts = is_step * jnp.stack([gaps, jnp.ones_like(gaps)])

    def bisect(step: Array, log_betas: Array) -> Array:
        rates = (counts * jnp.exp(-jnp.exp(log_betas)[:, None] * gaps)).sum(1) / jnp.maximum(counts.sum(1), _TIE)
        return log_betas + jnp.sign(rates - wanted) * _LOG_RANGE / 2.0 ** (step + 1)

    hot, cold = jnp.where(is_step.any(), jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.zeros(2)), 0)
    return jnp.exp(jnp.linspace(cold, hot, sweeps)[::-1]) / scale  # A single sweep is cold.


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
