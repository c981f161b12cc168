"""Restoring cluttered examples under the robust form of an energy."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import binom

from pgbm_jax.energy import graph
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.clutter import Emission
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import by_name
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.products import matmul
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Moments, Value
from pgbm_jax.inference.variational import free_energy_bound


class Restored(NamedTuple):
    """What `restore` finds.

    Attributes:
        values: The expected examples without their clutter, in the shape of those given.
        switches: For each value, the probability that it shows the clean input, and not the clutter.
        behind: For each example, the probability that its clutter lies behind.
        clean: The expectation of the clean block.
    """

    values: Array
    switches: Array
    behind: Array
    clean: Array


def restore(
    key: Array,
    model: Term,
    params: Params,
    x: Any,
    given: Mapping[str, Value] | None = None,
    *,
    sweeps: int = 32,
    chains: int = 1,
    mean: Value | None = None,
) -> Restored:
    """Removes the clutter from a batch, and fills in what it hid, by Gibbs sampling.

    A chain hardly ever moves between clutter in front and behind. So each depth gets chains of its own, and is
    weighted by their mean-field bounds on its evidence. An example's result does not depend on the rest of its batch.

    Args:
        key: Decides every draw.
        model: What `energy.robust` returns.
        params: Its parameters.
        x: A batch of numbers within the model's span, or of one-hot categories. NaN marks what is missing. A model
            with an `image_shape` takes images, or the flat rows of its clean block.
        given: Any other blocks that are known, for each example or for all: a label, a context, or the "depth", which
            is [1, 0] for clutter in front and [0, 1] for clutter behind.
        sweeps: Those of each chain. The second half is averaged.
        chains: How many each depth gets.
        mean: The clean block's mean over the training set, in the values that the clean model learned from. Chains
            that start from it find the input sooner.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import energy, inference
        >>> model = energy.robust(energy.bias(energy.Block("v", energy.Bernoulli(), (4,)), initial=9), levels=2)
        >>> key = jax.random.key(0)
        >>> inference.restore(key, model, model.init(key), [[1, 0, np.nan, 1]]).values.round().tolist()
        [[1.0, 1.0, 1.0, 1.0]]
    """
    emission = dict(getattr(model, "parts", ())).get("emission")
    if not isinstance(emission, Emission):
        raise ValueError("restore needs the robust form of a model, as energy.robust makes it.")
    if min(sweeps, chains) < 1:
        raise ValueError(f"sweeps and chains must be at least 1, not {sweeps} and {chains}.")
    x = as_floats(x) if isinstance(x, jax.core.Tracer) else np.asarray(x, np.float32)
    images = _unflattened(emission, x)
    _check(emission, images)
    given = by_name(given, "given")
    if taken := given.keys() & {emission.seen.name, emission.clean.name}:
        raise ValueError(f"restore takes the examples as x, so {min(taken)!r} cannot be given too.")
    known = Conditioned(model, params, given)
    if known.batch_shape not in ((), (len(x),)):
        raise ValueError(f"given needs a value for each of the {len(x)} examples, and has {known.batch_shape}.")
    known.batch_shape = (len(x),)
    given = known.expectations({name: known.settle(name, seen) for name, seen in known.observed.items()})
    mean = as_floats(mean.mean if isinstance(mean, Moments) else mean)
    found = _restore(model, emission, chains, sweeps, key, known.params, mean, images, given)
    units = x.shape if emission.is_numeric else x.shape[:-1]
    return found._replace(values=found.values.reshape(x.shape), switches=found.switches.reshape(units))


def _unflattened(emission: Emission, x: Any) -> Any:
    """Rows in the shape of the clean block, as the images that the switches are coupled over."""
    event_shape = () if emission.is_numeric else emission.seen.unit.event_shape
    if emission.image_shape and x.shape[1:] == emission.clean.shape + event_shape:
        return x.reshape(len(x), *emission.image_shape, *event_shape)
    return x


def _check(emission: Emission, x: Any) -> None:
    wanted = emission.seen.shape + (() if emission.is_numeric else emission.seen.unit.event_shape)
    if x.ndim != len(wanted) + 1 or any(size not in (None, own) for size, own in zip(wanted, x.shape[1:], strict=True)):
        sides = " Reshape it: None stands for an image's side, or a signal's length." * (None in wanted)
        raise ValueError(f"x needs one axis of examples before the shape {wanted}, and has the shape {x.shape}.{sides}")
    units = x.shape[1 : 1 + len(emission.seen.shape)]
    if not emission.clean.map_rank and np.prod(units) != np.prod(emission.clean.sized(())):
        raise ValueError(f"Examples of the shape {units} do not fit the clean block's {emission.clean.shape}.")
    if isinstance(x, np.ndarray):
        low, high = emission.span if emission.is_numeric else (0, 1)
        if ((x < low) | (x > high)).any():
            raise ValueError(f"x must lie in [{low}, {high}], and runs from {np.nanmin(x)} to {np.nanmax(x)}.")
        if not emission.is_numeric and (np.abs(x.sum(-1) - 1) > 1e-3).any():
            raise ValueError("Categories must be one-hot, or NaN where they are missing.")


@functools.partial(jax.jit, static_argnums=range(3))
def _restore(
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
        return Restored(values, switches, depth[1], emission.clean.unit.value(state[clean]))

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
