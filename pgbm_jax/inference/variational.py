"""Naive mean-field by coordinate ascent, and the variational free energy (minus the ELBO) that it minimises."""

from collections.abc import Mapping

import jax
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.graph import Order
from pgbm_jax.energy.sweeps import Sweeps
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value
from pgbm_jax.energy.validation import check_counts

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

    Each update sets q(x) proportional to exp(-E(x, the other blocks' expected statistics)). A block that is
    coupled to itself is updated colour by colour, or all at once if its graph has a damping.

    Args:
        model: The energy.
        params: Its parameters.
        given: The observed values by block name, with any leading batch axes, or `Evidence`.
        sweeps: How often each group is updated. Where one group is left to infer, one update is exact.
        start: Starting values, which broadcast: `{"z": [1, 0]}` puts every switch on the first component. Other
            units start without a preference.
        order: Groups of blocks to update together, one group after another. By default a PGBM's hidden units come
            before its switches.

    Returns:
        By block name, probabilities of shape [..., *block's shape], with a last axis of states for categorical units
        and switches. Gaussian units give `Moments`.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model, key = models.pgbm(6, (4, 3)), jax.random.key(0)
        >>> posterior = inference.mean_field(model, model.init(key), {"v": np.ones((5, 6))}, sweeps=2)
        >>> posterior["h0"].shape, posterior["z"].shape
        ((5, 4), (5, 6, 2))
    """
    conditioned = Conditioned(model, params, given)
    return conditioned.expectations(run_mean_field(conditioned, sweeps, start, order)[0])


def free_energy_bound(
    model: Term,
    params: Params,
    given: Given,
    *,
    sweeps: int = 10,
    start: Mapping[str, Value] | None = None,
    order: Order | None = None,
) -> Array:
    """The variational free energy E_q[E] - H[q] after `mean_field`, which is never below the true free energy.

    It takes the arguments of `mean_field`.

    Returns:
        Nats, with the batch shape.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model = models.rbm(3, 2)
        >>> params = jax.tree.map(np.zeros_like, model.init(jax.random.key(0)))
        >>> round(float(inference.free_energy_bound(model, params, {"v": np.ones(3)}) / np.log(2)), 3)
        -2.0
    """
    conditioned = Conditioned(model, params, given)
    return variational_free_energy(conditioned, *run_mean_field(conditioned, sweeps, start, order))


def variational_free_energy(conditioned: Conditioned, state: State, naturals: State) -> Array:
    """E_q[E] - H[q], from what `run_mean_field` returns."""
    bound = conditioned.energy(state)
    for name, natural in naturals.items():
        bound -= conditioned.total_over_unknown(name, conditioned.blocks[name].unit.entropy(natural))
    return bound


def run_mean_field(
    conditioned: Conditioned, sweeps: int, start: Mapping[str, Value] | None, order: Order | None
) -> tuple[State, State]:
    """The expected statistics of all blocks, and the natural parameters of the inferred ones."""
    check_counts(sweeps=sweeps)
    groups = conditioned.groups(order)
    sweeper = Sweeps(conditioned, groups)
    state = sweeper.pack(conditioned.start(start))
    earlier_sweeps = sweeps - 1 if len(groups) > 1 else 0
    if sweeps > _MAX_UNROLLED_SWEEPS:
        state = jax.lax.fori_loop(0, earlier_sweeps, lambda _, state: sweeper.relax(state, is_damped=True)[0], state)
    else:
        for _ in range(earlier_sweeps):
            state, _ = sweeper.relax(state, is_damped=True)
    state, naturals = sweeper.relax(state, is_damped=False)
    return sweeper.unpack(state), sweeper.unpack(naturals)
