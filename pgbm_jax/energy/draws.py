"""Cheap random numbers for sampling units.

On a CPU, JAX's generators cost more than a sweep's matrix products. So the key is spent once, on two seed words, and
each draw is an integer hash of its position: a counter-based generator. The numbers depend on neither the device nor
the sharding. Discrete draws read all 32 bits, and so resolve probabilities down to 2^-32.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MANTISSA_BITS = 23
_BELOW_ONE = 1 - 2.0**-24  # The largest float32 that is.
_CERTAIN_LOGIT = 40.0  # Far past what 32 bits resolve, and far short of an overflow.
_FREE_FLIPS = 0.98  # The share that is taken of flips which leave the energy as it is.
_SLOTS = 2.0**32 - 2.0**20  # Short of 2^32 by more than the rounding of a sum of probabilities.


class Seeds(NamedTuple):
    """Two 32-bit words, which this module takes in place of a key. Using a key of JAX's can cost more than a step."""

    offset: Array
    mask: Array


def is_key(array: Any) -> bool:
    """Whether this is one of JAX's typed random keys."""
    return isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def seeds(key: Array | Seeds) -> Seeds:
    """The words that a key gives."""
    return key if isinstance(key, Seeds) else Seeds(*jax.random.bits(key, (2,), jnp.uint32))


def fold_in(key: Any, number: int | Array) -> Any:
    """`jax.random.fold_in`, also for seeds."""
    if not isinstance(key, Seeds):
        return jax.random.fold_in(key, number)
    word = _mix(jnp.asarray(number).astype(jnp.uint32))
    return Seeds(_mix(_mix(word ^ key.offset) + key.mask), _mix(_mix(~word ^ key.mask) + key.offset))


def tabled(key: Array | Seeds, count: int) -> Callable[[Any], Seeds]:
    """`fold_in` of a key's seeds, for numbers below `count`. One kernel computes them all in advance."""
    table = jax.lax.optimization_barrier(jnp.stack(fold_in(seeds(key), jnp.arange(count)), -1))
    return lambda number: Seeds(*jax.lax.dynamic_index_in_dim(table, number, 0, False, allow_negative_indices=False))


def bits(key: Array | Seeds, shape: tuple[int, ...]) -> Array:
    """32 random bits for each element."""
    offset, mask = seeds(key)
    position = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    # The mask enters between two full mixes, so that streams whose offsets are close share nothing.
    return _mix(_mix(position + offset) ^ mask)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform draws strictly between 0 and 1."""
    steps = (bits(key, shape) >> (32 - _MANTISSA_BITS)).astype(jnp.int32)
    return (steps.astype(jnp.float32) + 0.5) * 2.0**-_MANTISSA_BITS


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - 1)


def gumbel(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard Gumbel draws. The upper tail, through which a rare state wins, has all the bits."""
    return -jnp.log(-jnp.log1p(-jnp.minimum(_fraction(~bits(key, shape)), _BELOW_ONE)))


def bernoulli_margin(key: Array, logit: Array) -> Array:
    """Numbers that are positive with the probability sigmoid(logit).

    Floats are fine only near 0. So the draw is compared with the rarer outcome's probability, be that on or off.
    """
    word, is_likely = bits(key, logit.shape), logit > 0
    one_in = 1 + jnp.exp(jnp.minimum(jnp.abs(logit), _CERTAIN_LOGIT))
    excess = _fraction(jnp.where(is_likely, ~word, word)) * one_in - 1
    return jnp.where(is_likely, excess, -excess)


def flips(key: Array, cost: Array) -> Array:
    """Which flips to accept, given the energy that each adds (Metropolis et al., 1953)."""
    # Free flips that were all taken would send a chain's domain walls round in step for ever.
    one_in = jnp.where(cost == 0, 1 / _FREE_FLIPS, jnp.exp(jnp.minimum(cost, _CERTAIN_LOGIT)))
    return _fraction(bits(key, cost.shape)) * one_in <= 1


def choice(key: Array, probabilities: Sequence[Array]) -> Array:
    """The number of a state, by inverting the distribution function."""
    *edges, total = itertools.accumulate(map(slots, probabilities))
    drawn = below(key, total)
    return functools.reduce(jnp.add, (drawn >= edge for edge in edges), jnp.zeros(total.shape))


def slots(probability: Array) -> Array:
    """A probability as a whole number of about 2^32. A running sum of floats would round a rare state away."""
    return (probability * _SLOTS + 0.5).astype(jnp.uint32)


def below(key: Array, total: Array) -> Array:
    """Uniform integers below each `total`, which is the sum of a distribution's `slots`."""
    word = bits(key, total.shape)
    return word - (_fraction(word) * (-total).astype(jnp.float32)).astype(jnp.uint32)


def _fraction(word: Array) -> Array:
    """A word as a share of 2^32, in (0, 1]."""
    return (word.astype(jnp.float32) + 0.5) * 2.0**-32


def _mix(word: Array) -> Array:
    """A bijection in which every input bit flips half the output bits, with MurmurHash3's constants."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
