"""Parallel tempering, or replica exchange (Geyer, 1991; Hukushima and Nemoto, 1996)."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pgbm_jax.energy import validation
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Evidence, Given, by_name, select
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value
from pgbm_jax.inference import paths
from pgbm_jax.inference.gibbs import checked_betas
from pgbm_jax.inference.traces import Observe, by_chain

_UNSTARTED, _OUTWARD, _HOMEWARD = range(3)  # Where a state is on its round trip.
_LEAST_REJECTION = 1e-3  # Keeps two rungs that always swap from merging.


class Ladder(NamedTuple):
    """What `temper` gives.

    Attributes:
        state: The values of all blocks, with the shape [temperatures, chains, ...].
        betas: Each rung's inverse temperature.
        swap_rates: The probability that each rung swaps with the next, as a mean over chains and sweeps.
        draws: What was observed at the highest beta after each sweep, with each array as [chains, sweeps, ...].
        round_trips: In each chain, how often a state went from the first rung to the last and back.
    """

    state: dict[str, Value]
    betas: Array
    swap_rates: Array
    draws: Any
    round_trips: Array


def temper(
    key: Array,
    model: Term,
    params: Params,
    state: Mapping[str, Value],
    betas: ArrayLike,
    given: Given | None = None,
    *,
    sweeps: int = 100,
    tuning_rounds: int = 0,
    observe: Observe | None = None,
) -> Ladder:
    """Parallel tempering on a ladder of your own, whose rung k samples exp(-betas[k] E).

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        state: Values of shape [temperatures, chains, ...].
        betas: The inverse temperatures, in falling or rising order. They may be traced.
        given: Values or `Evidence` that stay clamped, without the axis of temperatures.
        sweeps: How many sweeps to make on the final ladder, each followed by swaps between neighbours.
        tuning_rounds: Earlier rounds, of `sweeps` sweeps each. After a round, the inner rungs move so that
            all neighbours swap equally often (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022). The two ends stay.
        observe: As for `sample`. By default the energy is recorded.

    Example:
        >>> import jax
        >>> from pgbm_jax import inference, models
        >>> model, key = models.rbm(6, 4), jax.random.key(0)
        >>> start = inference.random_state(key, model, (3, 10))
        >>> inference.temper(key, model, model.init(key), start, [1, 0.7, 0.2]).swap_rates.shape
        (2,)
    """
    if len(shape := np.shape(as_floats(betas))) != 1 or (count := shape[0]) < 2:
        raise ValueError("Parallel tempering needs a list of at least two inverse temperatures.")
    if sweeps < 1 or tuning_rounds < 0:
        raise ValueError(f"sweeps must be at least 1 and tuning_rounds at least 0, not {sweeps} and {tuning_rounds}.")
    conditioned, ladder = _started(model, params, state, given, _count_temperatures(model, state, count))
    return _temper(key, conditioned, ladder, checked_betas(conditioned, betas), sweeps, tuning_rounds, observe)


@functools.partial(jax.jit, static_argnames=("sweeps", "rounds", "observe"))
def _temper(
    key: Array, conditioned: Conditioned, state: State, betas: Array, sweeps: int, rounds: int, observe: Observe | None
) -> Ladder:
    def record(ladder: State) -> Any:
        coldest = jax.tree.map(lambda part: part[betas.argmax()], ladder)  # Tuning keeps the order.
        return observe(conditioned.values(coldest)) if observe else conditioned.energy(coldest)

    def one_round(index: Array, last: Ladder) -> Ladder:
        barrier = jnp.cumulative_sum(jnp.maximum(1 - last.swap_rates, _LEAST_REJECTION), include_initial=True)
        moved = jnp.interp(jnp.linspace(0, barrier[-1], len(betas))[1:-1], barrier, last.betas)
        tuned = jnp.where(index > 0, betas.at[1:-1].set(moved), betas)
        return run_ladder(jax.random.fold_in(key, index), conditioned, last.state, tuned, sweeps, {}, record)

    found = jax.lax.fori_loop(0, rounds + 1, one_round, _unswept(conditioned, state, betas, sweeps, record))
    return found._replace(state=conditioned.values(found.state), draws=by_chain(found.draws, conditioned.batch_shape))


def tempering_sweep(
    key: Array,
    model: Term,
    params: Params,
    state: Mapping[str, Value],
    given: Given | None = None,
    *,
    sweeps: int = 1,
    temperatures: int | None = None,
) -> dict[str, Array]:
    """Parallel tempering: Gibbs sweeps at every temperature, each followed by swaps between neighbours.

    The inverse temperatures are evenly spaced. `temper` takes any ladder, can tune it, and gives its swap rates.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        state: The ladder: values of shape [temperatures, chains, ...]. Index 0 is the model itself, and the
            last index has independent units, as `random_state` draws them.
        given: Values or `Evidence` that stay clamped, without the axis of temperatures.
        sweeps: How many sweeps to make.
        temperatures: The length of the first axis. A state with no other leading axis looks like a plain batch of
            chains, and is refused unless this says that it is one ladder.

    Returns:
        The values of all blocks at all temperatures. Those at index 0 are the model's samples.

    Example:
        >>> import jax
        >>> from pgbm_jax import inference, models
        >>> model, key = models.rbm(6, 4), jax.random.key(0)
        >>> ladder = inference.random_state(key, model, (3, 10))
        >>> inference.tempering_sweep(key, model, model.init(key), ladder)["v"][0].shape
        (10, 6)
    """
    count = _count_temperatures(model, state, temperatures)
    conditioned, ladder = _started(model, params, state, given, count)
    return conditioned.values(run_ladder(key, conditioned, ladder, even_betas(count), sweeps).state)


def even_betas(temperatures: int) -> Array:
    """Inverse temperatures from 1 down to 0."""
    if temperatures < 2:
        raise ValueError("Parallel tempering needs at least two temperatures.")
    return jnp.linspace(1, 0, temperatures)


def run_ladder(
    key: Array,
    conditioned: Conditioned,
    ladder: State,
    betas: Array,
    sweeps: int,
    base: State | None = None,
    record: Callable[[State], Any] = lambda _: (),
) -> Ladder:
    """Tempering on statistics, with draws as [sweeps, chains, ...]. `base` is as for `paths.tempered`."""
    groups = conditioned.groups()
    # The model's own biases would hold the hottest chains in one mode.
    hottest = paths.neutral_base(conditioned) if base is None else base

    def advance(key: Array, beta: Array, state: State) -> tuple[State, Array]:
        state, _ = paths.tempered(conditioned, hottest, beta).sweep(key, state, groups)
        return state, paths.excess_energy(conditioned, hottest, state)

    def sweep(index: Array, carried: tuple[Ladder, Array]) -> tuple[Ladder, Array]:
        before, legs = carried
        sweep_key, swap_key = jax.random.split(jax.random.fold_in(key, index))
        state, excess = jax.vmap(advance)(jax.random.split(sweep_key, len(betas)), betas, before.state)
        rates, trips = before.swap_rates + _swap_rates(excess, betas) / sweeps, before.round_trips
        for parity, parity_key in enumerate(jax.random.split(swap_key)):
            excess, (state, legs) = _swap(parity_key, excess, (state, legs), betas, parity)
            trips += legs[0] == _HOMEWARD
            legs = legs.at[0].set(_OUTWARD).at[-1].set(jnp.where(legs[-1] == _UNSTARTED, _UNSTARTED, _HOMEWARD))
        draws = jax.tree.map(lambda trace, part: trace.at[index].set(part), before.draws, record(state))
        return Ladder(dict(state), betas, rates, draws, trips), legs

    legs = jnp.full((len(betas), *conditioned.batch_shape), _UNSTARTED, jnp.int32).at[0].set(_OUTWARD)
    return jax.lax.fori_loop(0, sweeps, sweep, (_unswept(conditioned, ladder, betas, sweeps, record), legs))[0]


def _unswept(conditioned: Conditioned, state: State, betas: Array, sweeps: int, record: Callable[..., Any]) -> Ladder:
    """A ladder before its first sweep, with room for its draws."""
    draws = jax.tree.map(lambda like: jnp.zeros((sweeps, *like.shape), like.dtype), jax.eval_shape(record, state))
    return Ladder(dict(state), betas, jnp.zeros(len(betas) - 1), draws, jnp.zeros(conditioned.batch_shape, jnp.int32))


def swap_rates(conditioned: Conditioned, ladder: State, betas: Array) -> Array:
    """The probability that each temperature swaps with the next, as a mean over its chains."""
    excess = jax.vmap(lambda state: paths.excess_energy(conditioned, paths.neutral_base(conditioned), state))(ladder)
    return _swap_rates(excess, betas)


def _swap_rates(excess: Array, betas: Array) -> Array:
    return jnp.exp(jnp.minimum(_log_swap_ratios(excess, betas), 0)).reshape(len(betas) - 1, -1).mean(1)


def _started(
    model: Term, params: Params, state: Mapping[str, Value], given: Given | None, count: int
) -> tuple[Conditioned, State]:
    state = {name: as_floats(value) for name, value in state.items()}
    conditioned = Conditioned(model, params, given, like=jax.tree.map(lambda value: value[0], state))
    conditioned.check_start(state, replicas=(count,))
    return conditioned, jax.vmap(conditioned.start)(state)


def _count_temperatures(model: Term, state: Mapping[str, Value], temperatures: int | None) -> int:
    axes, _ = validation.outer_shapes(validation.blocks_by_name(model, by_name(state, "The state")), Evidence(state))
    if len(axes) < 2 and (temperatures is None or not axes):
        raise ValueError(
            f"Tempering needs a state of shape [temperatures, chains, ...], and this one has the leading axes {axes}. "
            "Start from random_state(key, model, (temperatures, chains)), or give `temperatures` for a single ladder."
        )
    if temperatures not in (None, axes[0]):
        raise ValueError(f"The state has {axes[0]} temperatures on its first axis, and not {temperatures}.")
    return axes[0]


def _log_swap_ratios(excess: Array, betas: Array) -> Array:
    """The log of the Metropolis ratio for each rung and the next."""
    return jnp.expand_dims(jnp.diff(betas), range(1, excess.ndim)) * jnp.diff(excess, axis=0)


def _swap(key: Array, excess: Array, rungs: Any, betas: Array, parity: int) -> tuple[Array, Any]:
    """Metropolis exchanges within every other pair of neighbours, given each rung's energy above the base."""
    own = jnp.arange(len(excess))
    partner = jnp.clip(jnp.where(own % 2 == parity, own + 1, own - 1), 0, len(own) - 1)
    accepts = jnp.log(jax.random.uniform(key, excess.shape))[:-1] < _log_swap_ratios(excess, betas)
    accepted = accepts[jnp.minimum(own, partner).clip(max=len(own) - 2)]  # A rung without a partner takes itself.
    return jax.tree.map(lambda part: select(accepted, part[partner], part), (excess, rungs))
