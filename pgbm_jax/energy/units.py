"""Kinds of unit. Each is an exponential family: P(x) is proportional to exp(sum of natural * statistic(x))."""

import abc
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from pgbm_jax.energy import draws

Statistics = tuple[Array, ...]
"""A block's sufficient statistics, or natural parameters of the same structure."""
_POOL_AXES = (-4, -2)
_SLACK = 0.01  # How far a value may leave its support: above bfloat16's rounding, and far below a wrong scaling.
_TAIL = 3.0  # Standard deviations past which a truncated normal's closed forms cancel in float32.
_FAR_TAIL = 10.0  # Standard deviations past which its distribution function nears underflow.
_FRACTION_LEVELS = 20  # The depth of Laplace's continued fraction, which then has float32's precision from _TAIL on.


class Moments(NamedTuple):
    """The expected value of Gaussian units: E[x] and E[x^2]."""

    mean: Array
    square: Array


Value = Any
"""What a block holds: an array, or `Moments` for the expectation of Gaussian units."""


class Unit(abc.ABC):
    """A family of distributions: P(x) = exp(sum_k natural_k * statistic_k(x) - log_normaliser(natural)).

    To add a kind of unit, subclass this as a frozen dataclass with `mean`, `sample` and `log_normaliser`. Each takes a
    tuple of natural parameters, one array of shape [..., *block shape, *event_shape] for each statistic. By default
    the only statistic is the value itself.
    """

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The trailing axes that one unit's value takes."""
        return ()

    @property
    def cardinality(self) -> int | None:
        """How many states one unit has, if units can be enumerated one by one."""
        return None

    def numbered(self, numbers: Array) -> Array:
        """The values of units that are in the states with these numbers, from 0 up to `cardinality`."""
        return jax.nn.one_hot(numbers, self.event_shape[0]) if self.event_shape else numbers

    def statistics(self, value: Value) -> Statistics:
        """The sufficient statistics of a value."""
        return (jnp.asarray(value, float),)

    def value(self, statistics: Statistics) -> Array:
        """The value, or its mean, that has these statistics."""
        return statistics[0]

    def expectation(self, statistics: Statistics) -> Value:
        """Expected statistics as a value, without losing any. Gaussian units give `Moments`."""
        return self.value(statistics)

    def neutral(self, shape: tuple[int, ...]) -> Statistics:
        """The natural parameters of units that get no input: by default zeros, which make discrete units uniform."""
        return (jnp.zeros(shape + self.event_shape),)

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        """Why some entries are neither values nor means of such units, or None. By default all finite numbers pass.

        Args:
            value: Some rows, of shape [rows, ..., *block shape, *event_shape].
            counted: Broadcasts to the units, and is False for those that are unknown or only padding.

        Returns:
            The end of a sentence that begins "Block 'v' has such units, and".
        """
        return _range_error(value, np.reshape(counted, counted.shape + (1,) * len(self.event_shape)))

    def restrict(self, natural: Statistics, present: Array) -> Statistics:
        """Replaces the natural parameters at padded positions with ones that give finite results."""
        del present
        return natural

    @abc.abstractmethod
    def mean(self, natural: Statistics) -> Statistics:
        """The expected statistics."""

    @abc.abstractmethod
    def sample(self, key: Array, natural: Statistics) -> Statistics:
        """The statistics of one draw."""

    @abc.abstractmethod
    def log_normaliser(self, natural: Statistics) -> Array:
        """The log of each unit's normalising constant."""

    def move(self, key: Array, natural: Statistics, old: Statistics) -> Statistics:
        """A step from `old` that leaves the distribution as it is, for annealing. By default, a fresh draw."""
        del old
        return self.sample(key, natural)

    def entropy(self, natural: Statistics) -> Array:
        """Each unit's entropy."""
        # Padded pools have a natural parameter of minus infinity and a mean of zero.
        pairs = zip(natural, self.mean(natural), strict=True)
        expected = sum((jnp.where(mean == 0, 0, part) * mean for part, mean in pairs), jnp.zeros(()))
        total = self.log_normaliser(natural)
        return total - expected.sum(tuple(range(total.ndim, expected.ndim)))


@dataclasses.dataclass(frozen=True)
class Bernoulli(Unit):
    """Binary units. Grey values in [0, 1] may be given as they are."""

    @property
    def cardinality(self) -> int:
        return 2

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        return _range_error(value, counted, 0, 1)

    def mean(self, natural: Statistics) -> Statistics:
        return (jax.nn.sigmoid(natural[0]),)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        return ((draws.bernoulli_margin(key, natural[0]) > 0).astype(float),)

    def move(self, key: Array, natural: Statistics, old: Statistics) -> Statistics:
        is_on = old[0] > 0.5
        return ((is_on != draws.flips(key, jnp.where(is_on, natural[0], -natural[0]))).astype(float),)

    def log_normaliser(self, natural: Statistics) -> Array:
        return jax.nn.softplus(natural[0])


@dataclasses.dataclass(frozen=True)
class Spin(Unit):
    """Units with the values -1 and 1."""

    @property
    def cardinality(self) -> int:
        return 2

    def numbered(self, numbers: Array) -> Array:
        return 2 * numbers - 1

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        # Bits lie among the means of spins, but means are all but never exactly 0 and 1 and nothing else.
        is_zero, is_one = value == 0, value == 1
        if (is_zero & counted).any() and (is_one & counted).any() and (is_zero | is_one | ~counted).all():
            return "its values are all 0 or 1. Spins are -1 or 1: give 2 * x - 1, or use Bernoulli units."
        return _range_error(value, counted, -1, 1)

    def mean(self, natural: Statistics) -> Statistics:
        return (jnp.tanh(natural[0]),)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        return (2 * (draws.bernoulli_margin(key, 2 * natural[0]) > 0).astype(float) - 1,)

    def move(self, key: Array, natural: Statistics, old: Statistics) -> Statistics:
        spins = jnp.where(old[0] > 0, 1.0, -1.0)
        return (jnp.where(draws.flips(key, 2 * spins * natural[0]), -spins, spins),)

    def log_normaliser(self, natural: Statistics) -> Array:
        return jnp.logaddexp(natural[0], -natural[0])


@dataclasses.dataclass(frozen=True)
class ContinuousBernoulli(Unit):
    """Units that take any value in [0, 1], with density proportional to exp(natural * x).

    The energy is that of Bernoulli units, but samples are grey as the data is. At zero input they are uniform noise.
    See Loaiza-Ganem and Cunningham (2019).
    """

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        return _range_error(value, counted, 0, 1)

    def mean(self, natural: Statistics) -> Statistics:
        return (jax.grad(lambda logit: self.log_normaliser((logit,)).sum())(natural[0]),)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        (logit,) = natural
        rate = jnp.maximum(jnp.abs(logit), 1e-4)
        distance = -jnp.log1p(draws.uniform(key, logit.shape) * jnp.expm1(-rate)) / rate
        return (jnp.clip(jnp.where(logit > 0, 1 - distance, distance), 0, 1),)

    def log_normaliser(self, natural: Statistics) -> Array:
        (logit,) = natural
        small = jnp.abs(logit) < 0.2  # The closed form cancels catastrophically near zero.
        rate = jnp.where(small, 1, jnp.abs(logit))
        closed = jax.nn.relu(logit) + jnp.log(-jnp.expm1(-rate) / rate)
        return jnp.where(small, logit / 2 + logit**2 / 24 - logit**4 / 2880, closed)


@dataclasses.dataclass(frozen=True)
class Categorical(Unit):
    """One-hot units with `states` states on the last axis, such as labels."""

    states: int

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.states,)

    @property
    def cardinality(self) -> int:
        return self.states

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        totals = value @ np.ones(self.states, np.float32)
        if (wrong := counted & (np.abs(totals - 1) > _SLACK)).any():
            return (
                f"each value must be one-hot, or probabilities that sum to 1. One sums to {totals[wrong][0]:g}. "
                "Mark a missing value as unknown, with Evidence(values, known)."
            )
        return _range_error(value, counted[..., None], 0, 1)

    def mean(self, natural: Statistics) -> Statistics:
        return (jax.nn.softmax(natural[0]),)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        (logits,) = natural  # The Gumbel-max trick.
        return (jax.nn.one_hot(jnp.argmax(logits + draws.gumbel(key, logits.shape), -1), self.states),)

    def log_normaliser(self, natural: Statistics) -> Array:
        return jax.nn.logsumexp(natural[0], -1)


@dataclasses.dataclass(frozen=True)
class Switch(Categorical):
    """Categorical units that gate. Each state is a statistic of its own, which spares a short, slow last axis."""

    states: int = 2

    def statistics(self, value: Value) -> Statistics:
        return tuple(jnp.unstack(jnp.asarray(value, float), axis=-1))

    def value(self, statistics: Statistics) -> Array:
        return jnp.stack(statistics, -1)

    def neutral(self, shape: tuple[int, ...]) -> Statistics:
        return (jnp.zeros(shape),) * self.states

    def mean(self, natural: Statistics) -> Statistics:
        if self.states == 2:
            first = jax.nn.sigmoid(natural[0] - natural[1])
            return first, 1 - first
        total = self.log_normaliser(natural)
        return tuple(jnp.exp(logit - total) for logit in natural)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        if self.states == 2:
            # Many terms read a switch. XLA would repeat the draw for each, unless it ends in a costly step.
            first = (1 / draws.bernoulli_margin(key, natural[0] - natural[1]) > 0).astype(float)
            return first, 1 - first
        top = functools.reduce(jnp.maximum, natural)
        weights = [jnp.exp(logit - top) for logit in natural]
        total = functools.reduce(jnp.add, weights)
        chosen = draws.choice(key, [weight / total for weight in weights])
        return tuple((chosen == state).astype(float) for state in range(self.states))

    def log_normaliser(self, natural: Statistics) -> Array:
        return functools.reduce(jnp.logaddexp, natural)


@dataclasses.dataclass(frozen=True)
class Gaussian(Unit):
    """Real-valued units with statistics x and x^2. They need a `precision` term."""

    def statistics(self, value: Value) -> Statistics:
        if isinstance(value, Moments):
            return jnp.asarray(value.mean, float), jnp.asarray(value.square, float)
        return jnp.asarray(value, float), jnp.asarray(value, float) ** 2

    def expectation(self, statistics: Statistics) -> Moments:
        return Moments(*statistics)

    def neutral(self, shape: tuple[int, ...]) -> Statistics:
        return jnp.zeros(shape), jnp.full(shape, -0.5)

    def restrict(self, natural: Statistics, present: Array) -> Statistics:
        return natural[0], jnp.where(present, natural[1], -0.5)

    def mean(self, natural: Statistics) -> Statistics:
        mean, variance = self._mean_and_variance(natural)
        return mean, mean**2 + variance

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        mean, variance = self._mean_and_variance(natural)
        return self.statistics(mean + jnp.sqrt(variance) * draws.normal(key, mean.shape))

    def log_normaliser(self, natural: Statistics) -> Array:
        mean, variance = self._mean_and_variance(natural)
        return (mean * natural[0] + jnp.log(2 * math.pi * variance)) / 2

    @staticmethod
    def _mean_and_variance(natural: Statistics) -> tuple[Array, Array]:
        variance = -0.5 / natural[1]
        return natural[0] * variance, variance


@dataclasses.dataclass(frozen=True)
class RectifiedLinear(Gaussian):
    """Truncated Gaussian units, confined to x >= 0. They need a `precision` term.

    Under an input a and a precision p, the likeliest value is max(0, a / p), and the mean is a smooth form of that.
    """

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        return _range_error(value, counted, 0)

    def mean(self, natural: Statistics) -> Statistics:
        centre, scale = self._centre_and_scale(natural)
        _, first, second = _truncated_normal(centre)
        return scale * first, scale**2 * second

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        centre, scale = self._centre_and_scale(natural)
        draw = draws.uniform(key, centre.shape)
        near = centre - ndtri(draw * ndtr(jnp.maximum(centre, -_FAR_TAIL)))
        # Further out, the normal's tail underflows. There its hazard rises almost in a straight line.
        hazard = jnp.abs(centre) + 1 / jnp.maximum(jnp.abs(centre), _FAR_TAIL)
        far = -2 * jnp.log(draw) / (hazard + jnp.sqrt(hazard**2 - 2 * jnp.log(draw)))
        return self.statistics(scale * jnp.where(centre < -_FAR_TAIL, far, near.clip(0)))

    def log_normaliser(self, natural: Statistics) -> Array:
        centre, scale = self._centre_and_scale(natural)
        return _truncated_normal(centre)[0] + jnp.log(scale)

    def _centre_and_scale(self, natural: Statistics) -> tuple[Array, Array]:
        """The uncut Gaussian's mean in standard deviations, and that deviation."""
        scale = jnp.sqrt(self._mean_and_variance(natural)[1])
        return natural[0] * scale, scale


@dataclasses.dataclass(frozen=True)
class Context(Unit):
    """Any real numbers, which a model reads and does not explain. They must always be given."""

    def mean(self, natural: Statistics) -> Statistics:
        return (jnp.zeros_like(natural[0]),)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        return self.mean(natural)

    def log_normaliser(self, natural: Statistics) -> Array:
        return jnp.zeros_like(natural[0])


@dataclasses.dataclass(frozen=True)
class Pooled(Unit):
    """Binary maps [height, width, channels] in which at most one unit of each `size` x `size` pool is on.

    This is probabilistic max-pooling (Lee, Grosse, Ranganath and Ng, 2009). Pools at the right and bottom edges may
    be incomplete. With `axes=1`, the maps are signals [length, channels], and a pool is `size` positions in a row.
    """

    size: int
    axes: int = 2

    def __post_init__(self) -> None:
        if self.axes not in (1, 2):
            raise ValueError(f"Pools lie along 1 or 2 axes, not {self.axes}.")

    def support_error(self, value: np.ndarray, counted: np.ndarray) -> str | None:
        totals = np.where(counted, value, 0)
        for axis in range(-1 - self.axes, -1):
            totals = np.add.reduceat(totals, np.arange(0, totals.shape[axis], self.size), axis)
        if (totals > 1 + _SLACK).any():
            return f"at most one unit of a pool can be on. One pool sums to {totals.max():g}."
        return _range_error(value, counted, 0, 1)

    def restrict(self, natural: Statistics, present: Array) -> Statistics:
        return (jnp.where(present, natural[0], -jnp.inf),)

    def mean(self, natural: Statistics) -> Statistics:
        pools = self._split(natural[0], -jnp.inf)
        return (self._join(jnp.exp(pools - self._log_total(pools)), natural[0].shape),)

    def sample(self, key: Array, natural: Statistics) -> Statistics:
        pools = self._split(natural[0], -jnp.inf)
        top = jnp.maximum(pools.max(_POOL_AXES, keepdims=True), 0)
        on, off = jnp.exp(pools - top), jnp.exp(-top)
        total = off + on.sum(_POOL_AXES, keepdims=True)
        slots = draws.slots(on / total)
        rows = slots.sum(-2, keepdims=True, dtype=slots.dtype)
        edges = jnp.cumsum(rows, -4) - rows + jnp.cumsum(slots, -2)
        drawn = draws.below(key, edges[..., -1:, :, -1:, :] + draws.slots(off / total))
        passed = (edges <= drawn).sum(_POOL_AXES, keepdims=True)
        return (self._join((passed == self._places()).astype(float), natural[0].shape),)

    def log_normaliser(self, natural: Statistics) -> Array:
        # A pool's term sits at its first unit, so that the result has the map's shape as for any other unit.
        totals = self._log_total(self._split(natural[0], -jnp.inf))
        return self._join(jnp.where(self._places() == 0, totals, 0), natural[0].shape)

    def pool(self, value: Array) -> Array:
        """The pooling layer: the probability that some unit of each pool is on."""
        pooled = self._split(value, 0).sum(_POOL_AXES)
        return pooled if self.axes == 2 else pooled.squeeze(-3)

    @staticmethod
    def _log_total(pools: Array) -> Array:
        top = jax.lax.stop_gradient(jnp.maximum(pools.max(_POOL_AXES, keepdims=True), 0))
        return top + jnp.log(jnp.exp(-top) + jnp.exp(pools - top).sum(_POOL_AXES, keepdims=True))

    def _places(self) -> Array:
        return jnp.arange(self.size**self.axes).reshape(-1, 1, self.size, 1)

    def _split(self, maps: Array, fill: float) -> Array:
        """[..., height, width, channels] to [..., pool row, row in it, pool column, column in it, channels]."""
        maps = maps if self.axes == 2 else jnp.expand_dims(maps, -3)
        pool_height = self.size ** (self.axes - 1)
        *batch, height, width, channels = maps.shape
        margins = [(0, 0)] * len(batch) + [(0, -height % pool_height), (0, -width % self.size), (0, 0)]
        maps = jnp.pad(maps, margins, constant_values=fill)
        return maps.reshape(*batch, -1, pool_height, maps.shape[-2] // self.size, self.size, channels)

    def _join(self, pools: Array, shape: tuple[int, ...]) -> Array:
        *batch, rows, pool_height, columns, _, channels = pools.shape
        maps = pools.reshape(*batch, rows * pool_height, columns * self.size, channels)
        return maps[..., : shape[-3], : shape[-2], :] if self.axes == 2 else maps[..., 0, : shape[-2], :]


def _range_error(value: np.ndarray, counted: np.ndarray, low: float = -np.inf, high: float = np.inf) -> str | None:
    wrong = counted & ~((value > low - _SLACK) & (value < high + _SLACK))
    if not wrong.any():
        return None
    if not np.isfinite(found := value[wrong]).all():
        return "some values are NaN or infinite. Mark a missing value as unknown, with Evidence(values, known)."
    return f"its values must lie in [{low:g}, {high:g}]. One is {found[np.abs(found).argmax()]:g}: rescale them."


def _truncated_normal(centre: Array) -> tuple[Array, Array, Array]:
    """The log of the integral of exp(centre y - y^2 / 2) over y > 0, and E[y] and E[y^2] under it."""
    is_tail = centre < -_TAIL
    near = jnp.where(is_tail, 0, centre)
    log_total = near**2 / 2 + jnp.log(math.sqrt(2 * math.pi) * ndtr(near))
    mean = near + jnp.exp(-log_total)
    # In the tail those sums cancel, and Laplace's continued fraction takes over.
    depth = jnp.where(is_tail, -centre, _TAIL)
    fraction = jnp.zeros_like(depth)
    for level in range(_FRACTION_LEVELS, 1, -1):
        fraction = level / (depth + fraction)
    tail_mean = 1 / (depth + fraction)
    return (
        jnp.where(is_tail, -jnp.log(depth + tail_mean), log_total),
        jnp.where(is_tail, tail_mean, mean),
        jnp.where(is_tail, fraction * tail_mean, 1 + near * mean),
    )
