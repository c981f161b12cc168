"""Traces of Gibbs chains, in the layout that ArviZ and BlackJAX take for R-hat and the effective sample size."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.graph import Order
from pgbm_jax.energy.sweeps import Sweeps
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value
from pgbm_jax.energy.validation import check_counts
from pgbm_jax.inference.gibbs import checked_beta, checked_start

Observe = Callable[[dict[str, Array]], Any]
"""Maps the values of all blocks to an array, or a tree of arrays, that keeps the chains' axes."""


class Trace(NamedTuple):
    """What `sample` gives.

    Attributes:
        draws: What was observed, with each array of the shape [chains, draws, ...].
        state: The last values of all blocks, from which a later call can go on.
    """

    draws: Any
    state: dict[str, Array]


def sample(
    key: Array,
    model: Term,
    params: Params,
    state: Mapping[str, Value],
    given: Given | None = None,
    *,
    draws: int = 1000,
    every: int = 1,
    observe: Observe | None = None,
    beta: float | Array | None = None,
    order: Order | None = None,
) -> Trace:
    """Runs the chains of `gibbs_sweep`, and records them. For a burn-in, start from the result of `gibbs_sweep`.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        state: The values to start from, by block name. The first axis has the chains, and any further leading axes
            follow the draws in the trace. A state with no leading axis is one chain.
        given: Values or `Evidence` that stay clamped.
        draws: How often to record.
        every: The sweeps before each record.
        observe: Maps the state to an array, or a tree of arrays, that keeps the chains' axis. It runs under `jit`,
            and each new function is compiled afresh. By default the state itself is recorded.
        beta: As for `gibbs_sweep`.
        order: As for `mean_field`.

    Example:
        >>> import jax
        >>> from pgbm_jax import inference, models
        >>> model, key = models.rbm(6, 4), jax.random.key(0)
        >>> start = inference.random_state(key, model, (4,))
        >>> inference.sample(key, model, model.init(key), start, draws=50).draws["v"].shape
        (4, 50, 6)
    """
    check_counts(draws=draws, every=every)
    conditioned = Conditioned(model, params, given, like=state)
    groups = None if order is None else tuple(map(tuple, order))
    start, beta = checked_start(conditioned, state), checked_beta(conditioned, beta)
    return _sample(key, conditioned, start, beta, groups, draws, every, observe)


@functools.partial(jax.jit, static_argnames=("order", "draws", "every", "observe"))
def _sample(
    key: Array,
    conditioned: Conditioned,
    values: Mapping[str, Value],
    beta: Array | None,
    order: Order | None,
    draws: int,
    every: int,
    observe: Observe | None,
) -> Trace:
    sweeper = Sweeps(conditioned, conditioned.groups(order))
    key_of = sweeper.keys(key)

    def record(state: State, first: Array) -> tuple[State, Any]:
        def sweep(index: Array, state: State) -> State:
            return sweeper.draw(key_of(first + index), state, beta=beta)[0]

        state = jax.lax.fori_loop(0, every, sweep, state, unroll=sweeper.unrolling(draws * every))
        found = conditioned.values(sweeper.unpack(state))
        return state, observe(found) if observe else found

    start = sweeper.pack(conditioned.start(values), only_draws=True)
    last, records = jax.lax.scan(record, start, every * jnp.arange(draws))
    return Trace(by_chain(records, conditioned.batch_shape), conditioned.values(sweeper.unpack(last)))


def by_chain(records: Any, batch_shape: tuple[int, ...]) -> Any:
    """Arrays [draws, chains, ...] as [chains, draws, ...]."""

    def moved(array: Array) -> Array:
        if not batch_shape:
            return array[None]
        if array.shape[1:2] != batch_shape[:1]:
            raise ValueError(
                f"observe must keep the first axis, of {batch_shape[0]} chains, and gives the shape {array.shape[1:]}. "
                "Reduce over the units' axes only, as in mean(-1)."
            )
        return array.swapaxes(0, 1)

    return jax.tree.map(moved, records)
