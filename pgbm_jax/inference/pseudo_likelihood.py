"""The pseudo-likelihood (Besag, 1975), which needs no partition function."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Evidence, Given, aligned
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Pooled
from pgbm_jax.energy.validation import check_counts
from pgbm_jax.inference.variational import free_energy_bound


def pseudo_likelihood(
    key: Array, model: Term, params: Params, given: Given, name: str = "v", *, units: int = 8, sweeps: int = 10
) -> Array:
    """The sum of log P(v_i | the row's other values) over a block's known units.

    If nothing is hidden or missing, it is exact, and costs one gradient of the energy. Otherwise it is estimated from
    some of the units, by `free_energy_bound`. For discrete units that is unbiased where the bound is exact.

    Args:
        key: Chooses the units, anew for each row.
        model: The energy.
        params: Its parameters.
        given: The rows by block name, with any leading batch axes, or `Evidence`.
        name: A block that is given. A grey binary value counts as that share of a 1.
        units: How many units an estimate scores in each row. With the block's size, each is scored once.
        sweeps: The mean-field sweeps of an estimate.

    Returns:
        Nats, with the batch shape.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model, key = models.rbm(3, 2), jax.random.key(0)
        >>> round(float(inference.pseudo_likelihood(key, model, model.init(key), {"v": np.ones(3)}) / np.log(2)), 1)
        -3.0
    """
    data = Conditioned(model, params, given)
    if model.block(name).name not in data.observed:
        raise ValueError(f"A pseudo-likelihood needs units that are all given or known, and those of {name!r} are not.")
    return log_conditionals(key, data, name, units, sweeps)


def log_conditionals(key: Array, data: Conditioned, name: str, units: int, sweeps: int) -> Array:
    """`pseudo_likelihood` of a clamped model."""
    check_counts(units=units)
    unit = data.blocks[name].unit
    total = functools.partial(data.observing({}).total_over_unknown, name)
    if not data.free:
        state = data.start()
        natural = data.naturals(state, [name])[name]
        pairs = zip(natural, state[name], strict=True)
        fits = (total(jnp.where(jnp.isneginf(field), 0, field) * seen) for field, seen in pairs)
        return sum(fits, -total(unit.log_normaliser(natural)))
    if isinstance(unit, Pooled):
        raise ValueError(f"The pooled units of {name!r} have a pseudo-likelihood only if all other blocks are given.")

    shape = data.shape(name)
    count = math.prod(shape[len(data.batch_shape) :])
    scored = min(units, count)
    # Systematic sampling: evenly spaced units from a random first one, so that none is scored twice.
    first = jax.random.randint(key, (*data.batch_shape, 1), 0, count)
    of_unit = _enumerated if unit.cardinality else _by_difference

    def score(at: Array) -> Array:
        is_chosen = ((first + at * (count // scored)) % count == jnp.arange(count)).reshape(shape)
        return total(is_chosen & data.is_known(name)) * of_unit(data, name, is_chosen, sweeps)

    return count * jax.lax.map(jax.checkpoint(score), jnp.arange(scored)).mean(0)


def _enumerated(data: Conditioned, name: str, is_chosen: Array, sweeps: int) -> Array:
    """The log conditional of each row's chosen unit, from the free energy with each of its states."""
    unit = data.blocks[name].unit
    evidence = data.evidence
    values = data.values(data.start())[name]
    states = unit.numbered(jnp.arange(unit.cardinality or 0))
    if unit.event_shape:
        shares = jnp.moveaxis(values, -1, 0)
    else:  # A value between two states is shared out between them.
        shares = jnp.stack([1 - jnp.abs(values - state) / (states[1] - states[0]) for state in states]).clip(0)

    def free_energy_with(state: Array) -> Array:
        changed = {**evidence.values, name: jnp.where(aligned(is_chosen, values), state, values)}
        return free_energy_bound(data.model, data.params, evidence._replace(values=changed), sweeps=sweeps)

    own_shares = (shares * is_chosen).reshape(len(states), *data.batch_shape, -1).sum(-1)
    return (own_shares * jax.nn.log_softmax(-jax.lax.map(free_energy_with, states), 0)).sum(0)


def _by_difference(data: Conditioned, name: str, is_chosen: Array, sweeps: int) -> Array:
    """The log conditional of a real unit: the free energy with the unit unknown, minus that with it known."""
    evidence = data.evidence
    without = Evidence(evidence.values, {**data.known, name: data.is_known(name) & ~is_chosen}, data.present)
    bound = functools.partial(free_energy_bound, data.model, data.params, sweeps=sweeps)
    return bound(without) - bound(evidence)
