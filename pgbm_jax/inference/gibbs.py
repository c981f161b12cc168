"""Block Gibbs sampling (Geman and Geman, 1984)."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given, on_host
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.graph import Order
from pgbm_jax.energy.sweeps import Sweeps, update
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Gaussian, Value
from pgbm_jax.energy.validation import check_counts


def random_state(
    key: Array, model: Term, batch_shape: tuple[int, ...] = (), map_shape: tuple[int, ...] = ()
) -> dict[str, Array]:
    """A random start for chains: discrete units are uniform, and Gaussian ones standard normal.

    Args:
        key: Decides the draw.
        model: The energy.
        batch_shape: The leading axes, with one element for each chain.
        map_shape: The height and width, if the model has maps.

    Returns:
        The values of all blocks, by name.

    Example:
        >>> import jax
        >>> from pgbm_jax import inference, models
        >>> inference.random_state(jax.random.key(0), models.rbm(6, 4), (10,))["v"].shape
        (10, 6)
    """
    values = {}
    for block, own_key in zip(model.blocks, jax.random.split(key, len(model.blocks)), strict=True):
        neutral = block.unit.neutral((*batch_shape, *block.sized(map_shape)))
        values[block.name] = block.unit.value(update(block.unit, own_key, neutral))
    return values


def gibbs_sweep(
    key: Array,
    model: Term,
    params: Params,
    state: Mapping[str, Value],
    given: Given | None = None,
    *,
    sweeps: int = 1,
    beta: float | Array | None = None,
    order: Order | None = None,
) -> dict[str, Array]:
    """Block Gibbs sampling: each sweep draws one group of blocks after another from its conditional.

    A block that is coupled to itself is drawn one colour after another.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        state: The values to start from, by block name. Leading axes are independent chains.
        given: Values or `Evidence` that stay clamped.
        sweeps: How often each group is drawn.
        beta: An inverse temperature, to sample exp(-beta E). It may be traced. For one in each chain, use `vmap`.
        order: As for `mean_field`.

    Returns:
        The values of all blocks.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model, key = models.rbm(6, 4), jax.random.key(0)
        >>> inference.gibbs_sweep(key, model, model.init(key), {"v": np.ones((10, 6))}, sweeps=5)["h"].shape
        (10, 4)
    """
    conditioned = Conditioned(model, params, given, like=state)
    beta = checked_beta(conditioned, beta)
    groups = None if order is None else tuple(map(tuple, order))
    sweep = _sweep_counted if isinstance(sweeps, int) else _sweep_traced
    return sweep(key, conditioned, checked_start(conditioned, state), beta, groups, sweeps)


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
    """Rao-Blackwellised posterior means: each block's conditional mean, averaged over `sweeps` after `burn_in`.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        given: The observed values by block name, with any leading batch axes, or `Evidence`.
        sweeps: The sweeps to average.
        burn_in: The sweeps to discard first.
        start: As for `mean_field`.
        order: As for `mean_field`.

    Returns:
        The expected value of every block, as from `mean_field`. Unlike that, it is exact in the limit.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import inference, models
        >>> model = models.rbm(3, 2)
        >>> params = jax.tree.map(np.zeros_like, model.init(jax.random.key(0)))
        >>> inference.gibbs_mean(jax.random.key(0), model, params, {"v": np.ones(3)})["h"].round(1).tolist()
        [0.5, 0.5]
    """
    check_counts(sweeps=sweeps)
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


def checked_start(conditioned: Conditioned, state: Mapping[str, Value]) -> dict[str, Value]:
    """Starting values as arrays of floats. They are checked here, while they are concrete."""
    conditioned.check_start(state)
    return {name: as_floats(value) for name, value in state.items()}


def checked_beta(conditioned: Conditioned, beta: Any) -> Array | None:
    """A single inverse temperature, or None."""
    if beta is not None and (beta := checked_betas(conditioned, beta)).ndim:
        raise ValueError(f"beta must be one number, not of the shape {beta.shape}. For a schedule, use anneal.")
    return beta


def checked_betas(conditioned: Conditioned, betas: Any) -> Array:
    """Inverse temperatures as an array. It refuses any at which the model has no distribution."""
    betas = as_floats(betas)
    if (numbers := on_host(betas)) is not None:
        if not (np.isfinite(numbers) & (numbers >= 0)).all():
            raise ValueError("An inverse temperature must be finite, and not below 0.")
        if not numbers.all() and any(isinstance(conditioned.blocks[name].unit, Gaussian) for name in conditioned.free):
            raise ValueError("Gaussian units have no distribution at an inverse temperature of 0. Keep it above that.")
    return jnp.asarray(betas, float)


def _sweep(
    key: Array, conditioned: Conditioned, values: Mapping[str, Value], beta: Any, order: Order | None, sweeps: int
) -> dict[str, Array]:
    return conditioned.values(_run(key, conditioned, conditioned.start(values), sweeps, order, beta))


_sweep_counted = jax.jit(_sweep, static_argnames=("order", "sweeps"))
_sweep_traced = jax.jit(_sweep, static_argnames="order")


def _run(
    key: Array, conditioned: Conditioned, state: State, sweeps: int, order: Order | None, beta: Any = None
) -> State:
    sweeper = Sweeps(conditioned, conditioned.groups(order))
    key_of = sweeper.keys(key)

    def sweep(index: Array, state: State) -> State:
        return sweeper.draw(key_of(index), state, beta=beta)[0]

    packed = sweeper.pack(state, only_draws=True)
    return sweeper.unpack(jax.lax.fori_loop(0, sweeps, sweep, packed, unroll=sweeper.unrolling(sweeps)))
