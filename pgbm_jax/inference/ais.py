"""Annealed importance sampling (AIS; Neal, 2001), forwards and in reverse."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference import modes, paths

_LEAST_EFFECTIVE_SHARE = 0.4  # Of the chains. With fewer, the weights are too skewed for their standard error to hold.
_ERRORS_ALLOWED = 3  # Two sound runs rarely differ by more standard errors than this.
_NATS_ALLOWED = 0.05  # A smaller difference changes no comparison of models.


class AnnealingWarning(UserWarning):
    """An annealed estimate cannot be trusted. More steps are the remedy."""


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its error: the standard error, or more if there is evidence of a larger one."""

    value: Array
    error: Array


def annealed_log_partition(
    key: Array,
    model: Term,
    params: Params,
    given: Given | None = None,
    *,
    chains: int = 100,
    steps: int = 1000,
    check: bool = True,
) -> Estimate:
    """Estimates what `exact_log_partition` computes, by annealed importance sampling.

    The estimate tends to be too low, and chains that all miss a mode agree with each other. So the error is more than
    their standard error. It also covers any mode that mean-field finds from scattered starts, and any higher value
    from a second path. A mode that escapes those too cannot be ruled out. For the likelihood of data, use
    `log_likelihood`, which also starts from the data.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        given: The observed values by block name, with any leading batch axes, or `Evidence`.
        chains: Independent runs, for each example.
        steps: Temperatures between independent units with the model's biases, and the model. Each takes one sweep.
        check: Whether to run the second path, from units without a preference, and to warn. It doubles the time.

    Returns:
        The estimate and its error, in nats, with the batch shape.

    Warns:
        AnnealingWarning: If a few chains carry all the weight, or if there is evidence of a higher value.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model = models.rbm(3, 2)
        >>> params = jax.tree.map(np.zeros_like, model.init(jax.random.key(0)))
        >>> estimate = inference.annealed_log_partition(jax.random.key(0), model, params, chains=4, steps=10)
        >>> round(float(np.exp(estimate.value)))
        32
    """
    check_effort(chains, steps)
    conditioned = Conditioned(model, params, given)
    base = paths.bias_base(conditioned)
    ends, log_weights = many_forwards(key, conditioned, base, chains, steps)
    value, error = log_mean(log_weights)
    if len(conditioned.groups()) < 2:  # Everything is summed in closed form.
        return Estimate(value, error)

    # The rest only judges the estimate.
    conditioned = conditioned.using(model, jax.lax.stop_gradient(conditioned.params))
    path_key, search_key = jax.random.split(jax.random.fold_in(key, chains))
    # Compiled whole, since its many small operations would otherwise each be compiled apart.
    search = jax.jit(lambda key, params, ends: modes.log_mass_of_modes(key, conditioned.using(model, params), ends))
    heaviest, missed = search(search_key, conditioned.params, jax.lax.stop_gradient(ends))
    shortfall = jnp.maximum(heaviest, jnp.logaddexp(value, missed)) - value
    effective_share = effective_samples(log_weights) / chains
    if check:
        other = log_mean(many_forwards(path_key, conditioned, paths.neutral_base(conditioned), chains, steps)[1])
        is_higher = other.value - value > _allowance(jnp.hypot(error, jnp.minimum(error, other.error)))
        shortfall = jnp.maximum(shortfall, jnp.where(is_higher, other.value - value, 0))
        warn_if(_warning, *jax.lax.stop_gradient((shortfall, error, effective_share)))
    # A share of the mass below 1 / chains may well have gone unseen, however alike the weights are.
    spread = jnp.where(effective_share < _LEAST_EFFECTIVE_SHARE, log_weights.std(0), 1 / chains)
    return Estimate(value, jnp.maximum(error, spread) + jax.lax.stop_gradient(shortfall))


def forwards(key: Array, conditioned: Conditioned, base: State, steps: int) -> tuple[State, Array]:
    """One run from the base to the model: its last state, and the log of an unbiased estimate of Z."""
    start_key, key = jax.random.split(key)
    state: State = {**conditioned.start(), **conditioned.samples(start_key, base)}
    state, log_ratio = _anneal(key, conditioned, base, state, jnp.linspace(0, 1, steps + 1), conditioned.groups())
    return state, _log_base(conditioned, base) + log_ratio


def many_forwards(key: Array, conditioned: Conditioned, base: State, chains: int, steps: int) -> tuple[State, Array]:
    """`forwards`, with a leading axis of chains."""
    return jax.vmap(lambda key: forwards(key, conditioned, base, steps))(jax.random.split(key, chains))


def in_reverse(key: Array, conditioned: Conditioned, base: State, state: State, steps: int) -> Array:
    """One run from a state back to the base: a value of log Z. From a sample of the model, 1 / Z is unbiased."""
    groups = conditioned.groups()
    # The first group is summed out of the weights, and so is drawn first in either direction.
    undoing = groups[:1] + groups[:0:-1]
    betas = jnp.concatenate([jnp.ones(1), jnp.linspace(1, 0, steps + 1)])
    return _log_base(conditioned, base) - _anneal(key, conditioned, base, state, betas, undoing)[1]


def log_mean(log_weights: Array) -> Estimate:
    """The log of the mean weight over the leading axis of chains."""
    chains = len(log_weights)
    value = jax.nn.logsumexp(log_weights, 0) - math.log(chains)
    return Estimate(value, jnp.exp(log_weights - value).std(0, ddof=1) / math.sqrt(chains))


def effective_samples(log_weights: Array) -> Array:
    """How many chains of equal weight would be as good: (sum w)^2 / sum w^2."""
    return 1 / (jax.nn.softmax(log_weights, 0) ** 2).sum(0)


def resampled(key: Array, states: State, log_weights: Array) -> State:
    """As many states, each drawn from the chains in proportion to their weights."""
    chosen = jax.random.categorical(key, log_weights, 0, log_weights.shape)
    return jax.tree.map(
        lambda part: jnp.take_along_axis(part, jnp.expand_dims(chosen, range(chosen.ndim, part.ndim)), 0), states
    )


def check_effort(chains: int, steps: int) -> None:
    """Refuses counts that give no estimate, or no error."""
    if chains < 2 or steps < 1:
        raise ValueError(f"Annealing needs at least two chains and one step, not {chains} and {steps}.")


def warn_if(diagnose: Callable[..., str | None], *arrays: Array) -> None:
    """Warns with the message that `diagnose` gives, if any. Under `jit`, this waits until the arrays have values."""

    def warn(*values: Array) -> None:
        if message := diagnose(*map(np.asarray, values)):
            warnings.warn(message, AnnealingWarning, stacklevel=4)

    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        jax.debug.callback(warn, *arrays)
    else:
        warn(*arrays)


def _allowance(error: Any) -> Any:
    return _ERRORS_ALLOWED * error + _NATS_ALLOWED


def _warning(shortfall: np.ndarray, error: np.ndarray, effective_share: np.ndarray) -> str | None:
    if (shortfall > _allowance(error)).any():
        cause = f"the chains have missed a mode, and the true value is about {shortfall.max():.2f} nats higher or more"
    elif (effective_share < _LEAST_EFFECTIVE_SHARE).any():
        cause = f"only {effective_share.min():.0%} of the chains carry weight"
    else:
        return None
    return f"This annealed log Z cannot be trusted: {cause}. Anneal with more steps, or use log_likelihood."


def _log_base(conditioned: Conditioned, base: State) -> Array:
    return -paths.independent(conditioned, base).marginalise(conditioned.start(), conditioned.free)


def _anneal(
    key: Array, conditioned: Conditioned, base: State, state: State, betas: Array, groups: list[tuple[str, ...]]
) -> tuple[State, Array]:
    """The last state, and the log of the weight that the run gathers."""
    summed = groups[0] if groups else ()

    def step(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
        state, log_ratio = carried
        before, after = (paths.tempered(conditioned, base, betas[at]) for at in (index, index + 1))
        log_ratio += before.marginalise(state, summed) - after.marginalise(state, summed)
        return after.sweep(jax.random.fold_in(key, index), state, groups)[0], log_ratio

    return jax.lax.fori_loop(0, len(betas) - 1, step, (dict(state), jnp.zeros(conditioned.batch_shape)))
