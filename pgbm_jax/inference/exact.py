"""Quantities that can be summed exactly: free energies, the posterior of a label, small partition functions."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy.blocks import Block
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Categorical

_MAX_STATES = 2**25
_STATES_AT_ONCE = 1024


def free_energy(model: Term, params: Params, given: Given) -> Array:
    """F = -log sum exp(-E) over whatever is not given. No two such blocks may share a term."""
    conditioned = Conditioned(model, params, given)
    return conditioned.marginalise(conditioned.start(), conditioned.free)


def log_posterior(model: Term, params: Params, given: Given, name: str) -> Array:
    """Exact log-probabilities of one categorical unit, such as an RBM's label or a mixture's switch."""
    return jax.nn.log_softmax(-_free_energies(Conditioned(model, params, given), name))


def exact_log_partition(model: Term, params: Params, given: Given | None = None) -> Array:
    """The log of sum exp(-E) over whatever is not given: log Z, or minus each example's free energy.

    One group of blocks is summed in closed form, and the others are enumerated, up to 2^25 states.
    """
    conditioned = Conditioned(model, params, given)
    summed = max(conditioned.groups(), key=lambda group: sum(_bits(conditioned, name) for name in group), default=())
    listed = [conditioned.blocks[name] for name in conditioned.free if name not in summed]
    bits = sum(_bits(conditioned, block.name) for block in listed)
    if bits > math.log2(_MAX_STATES):
        names = ", ".join(block.name for block in listed)
        raise ValueError(f"The states of {names} cannot be listed, or number over 2^25. Use annealed_log_partition.")

    def log_weight(index: Array) -> Array:
        return -conditioned.marginalise(conditioned.start(_configuration(index, listed)), summed)

    states = round(2**bits)
    return jax.nn.logsumexp(jax.lax.map(log_weight, jnp.arange(states), batch_size=min(states, _STATES_AT_ONCE)), 0)


def _free_energies(conditioned: Conditioned, name: str) -> Array:
    """The free energy with one categorical unit in each of its states, on the last axis."""
    block = conditioned.model.block(name)
    if not isinstance(block.unit, Categorical) or block.shape or name in conditioned.observed:
        raise ValueError(f"Block {name!r} must be a single categorical unit that is not given.")
    rest = [other for other in conditioned.free if other != name]
    in_state = jax.vmap(lambda value: conditioned.marginalise(conditioned.start({name: value}), rest), out_axes=-1)
    return in_state(jnp.eye(block.unit.states))


def _bits(conditioned: Conditioned, name: str) -> float:
    block = conditioned.blocks[name]
    if block.unit.cardinality is None or block.map_rank or name in conditioned.known:
        return math.inf
    return math.prod(conditioned.shape(name)[len(conditioned.batch_shape) :]) * math.log2(block.unit.cardinality)


def _configuration(index: Array, blocks: list[Block]) -> dict[str, Array]:
    """The values of the blocks in their configuration with this number."""
    values = {}
    for block in blocks:
        base, shape = block.unit.cardinality or 1, tuple(size for size in block.shape if size)
        units = math.prod(shape)
        digits = (index // base ** jnp.arange(units) % base).reshape(shape)
        values[block.name] = jax.nn.one_hot(digits, base) if block.unit.event_shape else digits
        index //= base**units
    return values
