"""Stochastic lower and upper bounds on the log-likelihood, from AIS and reverse AIS (RAISE)."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given, select
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference import ais, paths
from pgbm_jax.inference.variational import run_mean_field

_ERRORS_ADDED = 2  # Standard errors by which each bound moves outwards, for about 95% confidence.
_MEAN_FIELD_SWEEPS = 10  # They only place a base distribution, so they need not converge.
_PILOT_SHARE = 0.1  # Of the steps, for the run that finds the base distribution's means.
_PSEUDO_COUNT = 2  # Laplace smoothing of the base distribution, so that it rules out no state.


class Likelihood(NamedTuple):
    """What `log_likelihood` finds, in nats.

    Attributes:
        lower: For each row, a stochastic lower bound on log P(row).
        upper: For each row, a stochastic upper bound.
        effective_samples: The effective sample size of the forward chains for log Z, from 1 to `chains`.
    """

    lower: Array
    upper: Array
    effective_samples: Array


def log_likelihood(
    key: Array,
    model: Term,
    params: Params,
    given: Given,
    *,
    chains: int = 100,
    steps: int = 2000,
    posterior_chains: int = 10,
    posterior_steps: int = 200,
    typical: Given | None = None,
    context: Sequence[str] = (),
    tolerance: float = 1.0,
) -> Likelihood:
    """log P(v) = log Z(v) - log Z for each row, from below and from above. Z(v) sums over what the row hides.

    `upper` has log Z from annealed importance sampling (AIS), which tends to be too low. `lower` has it from reverse
    AIS (Burda, Grosse and Salakhutdinov, 2015), which starts at the rows and at the forward chains' ends. Both move
    outwards by two standard errors. They bound in probability, and a mode that no chain visits escapes both.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        given: The rows by block name, with one leading axis, or `Evidence`. Unknown units are summed out.
        chains: Runs for log Z, in each of three sets: one forwards and two in reverse.
        steps: Temperatures between independent units and the model. Each takes one sweep.
        posterior_chains: Runs in each direction for each row's log Z(v), where that has no closed form.
        posterior_steps: The temperatures of those runs, which start at the mean-field posterior.
        typical: Rows such as the training data. The independent units get their means, which narrows the gap. By
            default a short run finds the means.
        context: Blocks to condition on, as those of `Context` units always are. With any, or with padded maps, each row
            needs its own `chains` for log Z.
        tolerance: The mean gap between the bounds, in nats, above which there is a warning.

    Returns:
        `lower` and `upper`, of shape [rows], and the effective sample size.

    Warns:
        AnnealingWarning: If the two bounds disagree.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model, key = models.rbm(3, 2), jax.random.key(0)
        >>> found = inference.log_likelihood(key, model, model.init(key), {"v": np.ones((5, 3))}, steps=100)
        >>> found.lower.shape, round(float(found.lower.mean()), 1), round(float(found.upper.mean()), 1)
        ((5,), -2.1, -2.1)
    """
    ais.check_effort(chains, steps)
    ais.check_effort(posterior_chains, posterior_steps)
    data = Conditioned(model, params, given, context=context)
    if len(data.batch_shape) != 1 or not data.batch_shape[0]:
        raise ValueError(f"A likelihood needs values with one leading axis of rows, not the axes {data.batch_shape}.")
    unclamped = _unclamped(data)
    row_key, base_key, forward_key, resample_key, start_key, reverse_key = jax.random.split(key, 6)
    least_of_row, most_of_row, completed = _log_partition_of_rows(row_key, data, posterior_chains, posterior_steps)

    if typical is None:
        base = _pilot_base(base_key, unclamped, chains, math.ceil(_PILOT_SHARE * steps))
    else:
        states, _ = run_mean_field(Conditioned(model, params, typical), _MEAN_FIELD_SWEEPS, None, None)
        base = _base_like(unclamped, states)
    ends, log_weights = ais.many_forwards(forward_key, unclamped, base, chains, steps)
    starts = jax.tree.map(
        lambda *both: jnp.concatenate(both),
        _starts_at_rows(start_key, unclamped, completed, chains),
        ais.resampled(resample_key, ends, log_weights),
    )
    reverse = jax.vmap(lambda key, state: ais.in_reverse(key, unclamped, base, state, steps))
    from_rows, from_ends = jnp.split(reverse(jax.random.split(reverse_key, 2 * chains), starts), 2)

    least, most = _log_partition_between(log_weights, from_rows, from_ends)
    found = Likelihood(least_of_row - most, most_of_row - least, ais.effective_samples(log_weights).min())
    ais.warn_if(functools.partial(_warning, tolerance), *jax.lax.stop_gradient(found))
    return found


def _unclamped(data: Conditioned) -> Conditioned:
    """The model without its data, for log Z. It has no batch axis unless Z differs from row to row."""
    unclamped = data.observing({})
    if not data.context and data.present is None:
        unclamped.batch_shape = ()
    return unclamped


def _log_partition_of_rows(key: Array, data: Conditioned, chains: int, steps: int) -> tuple[Array, Array, State]:
    """A low and a high value of each row's log Z(v), and a state with what it hides drawn from the posterior."""
    groups = data.groups()
    if len(groups) < 2:
        exact = -data.marginalise(data.start(), data.free)
        return exact, exact, data.sweep(key, data.start(), groups)[0]
    base = run_mean_field(data, _MEAN_FIELD_SWEEPS, None, None)[1]

    def keep_by_weight(kept: tuple[State, Array], key: Array) -> tuple[tuple[State, Array], Array]:
        """One chain at a time, since the rows may be many. The highest log weight plus Gumbel noise is a fair draw."""
        run_key, noise_key = jax.random.split(key)
        state, log_weight = ais.forwards(run_key, data, base, steps)
        score = log_weight + jax.random.gumbel(noise_key, log_weight.shape)
        return select(score > kept[1], (state, score), kept), log_weight

    forward_keys, reverse_keys = jax.random.split(key, (2, chains))
    nothing: tuple[State, Array] = data.start(), jnp.full(data.batch_shape, -jnp.inf)
    (completed, _), log_weights = jax.lax.scan(keep_by_weight, nothing, forward_keys)
    reverse = jax.lax.map(lambda key: ais.in_reverse(key, data, base, completed, steps), reverse_keys)
    least = ais.log_mean(log_weights).value
    return least, jnp.maximum(least, -ais.log_mean(-reverse).value), completed


def _pilot_base(key: Array, unclamped: Conditioned, chains: int, steps: int) -> State:
    ends, _ = ais.many_forwards(key, unclamped, paths.neutral_base(unclamped), chains, steps)
    return _base_like(unclamped, ends)


def _base_like(unclamped: Conditioned, states: State) -> State:
    """Independent units with the means that `states` have over their first axis."""

    def mean(part: Array, neutral: Array) -> Array:
        return (part.sum(0) + _PSEUDO_COUNT * neutral) / (len(part) + _PSEUDO_COUNT)

    neutral = {name: unclamped.blocks[name].unit.mean(unclamped.neutral(name)) for name in unclamped.free}
    return paths.base_with_means(unclamped, jax.tree.map(mean, {name: states[name] for name in neutral}, neutral))


def _starts_at_rows(key: Array, unclamped: Conditioned, completed: State, chains: int) -> State:
    if unclamped.batch_shape:
        return jax.tree.map(lambda part: jnp.broadcast_to(part, (chains, *part.shape)), dict(completed))
    rows = jnp.resize(jax.random.permutation(key, len(jax.tree.leaves(completed)[0])), (chains,))
    return jax.tree.map(lambda part: part[rows], dict(completed))


def _log_partition_between(log_weights: Array, from_rows: Array, from_ends: Array) -> tuple[Array, Array]:
    """A low and a high value of log Z."""
    forward = ais.log_mean(log_weights)
    inverse = ais.log_mean(-from_ends)
    # Rows are no samples of the model. Each run bounds its own row, so it is their logs that are averaged.
    by_rows = from_rows.mean(0) + _ERRORS_ADDED * from_rows.std(0, ddof=1) / math.sqrt(len(from_rows))
    by_ends = _ERRORS_ADDED * inverse.error - inverse.value
    return forward.value - _ERRORS_ADDED * forward.error, jnp.stack([by_rows, by_ends, forward.value]).max(0)


def _warning(tolerance: float, lower: Array, upper: Array, effective_samples: Array) -> str | None:
    if upper.mean() - lower.mean() <= tolerance:
        return None
    return (
        f"The two bounds on the log-likelihood disagree: {lower.mean():.2f} by reverse AIS and {upper.mean():.2f} by "
        f"AIS, with an effective sample size of {effective_samples:.0f}. Anneal with more steps."
    )
