"""Block Gibbs sampling."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy._graph import Order
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value

_LONG_CHAIN, _UNROLLED_SWEEPS = 100, 5


def random_state(
    key: Array, model: Term, batch_shape: tuple[int, ...] = (), map_shape: tuple[int, ...] = ()
) -> dict[str, Array]:
    """A draw of every block from units without a preference, to start chains from."""
    conditioned = Conditioned(model, None, None)
    conditioned.batch_shape, conditioned.map_shape = tuple(batch_shape), tuple(map_shape)
    return conditioned.values(conditioned.samples(key, {name: conditioned.neutral(name) for name in conditioned.free}))


def gibbs_sweep(
    key: Array,
    model: Term,
    params: Params,
    state: Mapping[str, Value],
    given: Given | None = None,
    *,
    sweeps: int = 1,
    order: Order | None = None,
) -> dict[str, Array]:
    """The values of all blocks after `sweeps` sweeps from `state`. What is `given` stays clamped.

    Leading axes of `state` are independent chains. `order` is as for `mean_field`.
    """
    conditioned = Conditioned(model, params, given, like=state)
    return conditioned.values(_run(key, conditioned, conditioned.start(state), sweeps, order))


def gibbs_mean(
    key: Array,
    model: Term,
    params: Params,
    given: Given,
    *,
    sweeps: int = 25,
    burn_in: int = 5,
    start: Mapping[str, Value] | None = None,
    order: Order | None = None,
) -> dict[str, Value]:
    """Posterior expectations: each block's conditional mean, averaged over `sweeps` sweeps after `burn_in`."""
    if sweeps < 1:
        raise ValueError(f"An average needs at least one sweep, not {sweeps}.")
    conditioned = Conditioned(model, params, given)
    groups = conditioned.groups(order)
    burn_in_key, key = jax.random.split(key)
    state = _run(burn_in_key, conditioned, conditioned.start(start), burn_in, order)

    def accumulate(index: Array, carried: tuple[State, State]) -> tuple[State, State]:
        state, naturals = conditioned.sweep(jax.random.fold_in(key, index), carried[0], groups)
        return state, jax.tree.map(jnp.add, carried[1], conditioned.means(naturals))

    zeros: State = jax.tree.map(jnp.zeros_like, {name: state[name] for name in conditioned.free})
    _, totals = jax.lax.fori_loop(0, sweeps, accumulate, (state, zeros))
    return conditioned.expectations({**state, **jax.tree.map(lambda total: total / sweeps, totals)})


def _run(key: Array, conditioned: Conditioned, state: State, sweeps: int, order: Order | None) -> State:
    groups = conditioned.groups(order)

    def sweep(index: Array, state: State) -> State:
        return conditioned.sweep(jax.random.fold_in(key, index), state, groups)[0]

    # Unrolled sweeps need not store the states between them. Only a long chain repays the time to compile that.
    is_long = isinstance(sweeps, int) and sweeps >= _LONG_CHAIN
    return jax.lax.fori_loop(0, sweeps, sweep, dict(state), unroll=_UNROLLED_SWEEPS if is_long else None)
