"""Mean-field inference, and the bound on the free energy that it minimises."""

from collections.abc import Mapping

import jax
from jax import Array

from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy._graph import Order
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value

# Short loops are unrolled, so that the compiler can share their products with the gradient's.
_MAX_UNROLLED_SWEEPS = 8


def mean_field(
    model: Term,
    params: Params,
    given: Given,
    *,
    sweeps: int = 10,
    start: Mapping[str, Value] | None = None,
    order: Order | None = None,
) -> dict[str, Value]:
    """The expected value of every block under a factorised posterior. Whatever is not given is inferred.

    Args:
        model: The energy.
        params: Its parameters.
        given: The evidence.
        sweeps: How often each group is updated. Where one group is left to infer, one update is exact.
        start: Starting values, which broadcast: `{"z": [1, 0]}` puts every switch on the first component. Other
            units start without a preference.
        order: Groups of blocks to update together, one group after another. By default a PGBM's hidden units come
            before its switches.
    """
    conditioned = Conditioned(model, params, given)
    return conditioned.expectations(_settle(conditioned, sweeps, start, order)[0])


def free_energy_bound(
    model: Term,
    params: Params,
    given: Given,
    *,
    sweeps: int = 10,
    start: Mapping[str, Value] | None = None,
    order: Order | None = None,
) -> Array:
    """The variational free energy E_q[E] - H[q] after `mean_field`, which is never below the true free energy."""
    conditioned = Conditioned(model, params, given)
    state, naturals = _settle(conditioned, sweeps, start, order)
    bound = conditioned.energy(state)
    for name, natural in naturals.items():
        bound -= conditioned.total_over_unknown(name, conditioned.blocks[name].unit.entropy(natural))
    return bound


def _settle(
    conditioned: Conditioned, sweeps: int, start: Mapping[str, Value] | None, order: Order | None
) -> tuple[State, State]:
    """The expected statistics of all blocks, and the natural parameters of the inferred ones."""
    if sweeps < 1:
        raise ValueError(f"Mean-field needs at least one sweep, not {sweeps}.")
    groups = conditioned.groups(order)

    def sweep(state: State) -> tuple[State, State]:
        naturals: State = {}
        for group in groups:
            updated = conditioned.naturals(state, group)
            state, naturals = {**state, **conditioned.means(updated)}, {**naturals, **updated}
        return state, naturals

    state: State = conditioned.start(start)
    earlier_sweeps = sweeps - 1 if len(groups) > 1 else 0
    if sweeps > _MAX_UNROLLED_SWEEPS:
        return sweep(jax.lax.fori_loop(0, earlier_sweeps, lambda _, state: sweep(state)[0], state))
    for _ in range(earlier_sweeps):
        state, _ = sweep(state)
    return sweep(state)
