"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983), which searches for states of low energy."""

import functools
from collections.abc import Mapping
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.sweeps import Sweeps
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Pooled, Value
from pgbm_jax.inference.gibbs import checked_betas, checked_start
from pgbm_jax.inference.paths import neutral_base
from pgbm_jax.inference.schedules import cooling_betas, quenching_beta
from pgbm_jax.inference.traces import by_chain

_SWEEPS = 1000
_QUENCHING_SWEEPS = 8


class Annealed(NamedTuple):
    """What `anneal` finds.

    Attributes:
        state: Each chain's best values, by block name.
        energy: The energy of that state, with the batch shape.
        energies: Each chain's energy after each sweep, as [chains, sweeps, ...].
        betas: The schedule.
    """

    state: dict[str, Array]
    energy: Array
    energies: Array
    betas: Array


def anneal(
    key: Array,
    model: Term,
    params: Params,
    state: Mapping[str, Value],
    betas: ArrayLike | None = None,
    given: Given | None = None,
    *,
    sweeps: int | None = None,
) -> Annealed:
    """Makes one sweep at each inverse temperature, and keeps the state of least energy that each chain has had.

    Bits and spins take Metropolis's flips, which cross a plateau sooner than Gibbs draws do. Other units are drawn.

    Args:
        key: Decides every draw.
        model: The energy.
        params: Its parameters.
        state: The values to start from, by block name. Leading axes are independent chains. A chain's start counts
            among its states, unless it has means in place of discrete values.
        betas: The schedule, such as `np.geomspace(0.1, 4, 1000)`. It may be traced. By default it
            follows from the energy gaps of the discrete units at a local minimum, so it suits weights of any scale.
        given: Values or `Evidence` that stay clamped.
        sweeps: The length of the default schedule: 1,000 unless given.

    Example:
        >>> import jax
        >>> from pgbm_jax import energy, inference, models
        >>> model, key = models.ising(16, energy.lattice_edges((4, 4)), coupling=1), jax.random.key(0)
        >>> start = inference.random_state(key, model, (3,))
        >>> inference.anneal(key, model, model.init(key), start, sweeps=100).energy.tolist()
        [-24.0, -24.0, -24.0]
    """
    conditioned = Conditioned(model, params, given, like=state)
    start = checked_start(conditioned, state)
    if betas is None:
        if sweeps is not None and (not isinstance(sweeps, Integral) or sweeps < 1):
            raise ValueError(f"sweeps must be a whole number, and at least 1, not {sweeps}.")
        return _anneal(key, conditioned, start, _own_betas(key, conditioned, sweeps or _SWEEPS))
    if sweeps is not None:
        raise ValueError("betas has one number for each sweep, so give either betas or sweeps.")
    schedule = checked_betas(conditioned, betas)
    if schedule.ndim != 1 or not len(schedule):
        raise ValueError(f"betas needs one inverse temperature for each sweep, and has the shape {schedule.shape}.")
    return _anneal(key, conditioned, start, schedule)


@functools.partial(jax.jit, static_argnames="sweeps")
def _own_betas(key: Array, conditioned: Conditioned, sweeps: int) -> Array:
    """The default schedule. It measures gaps after quenching a random state, as the user's start may have no fields."""
    state = conditioned.start()
    state |= conditioned.samples(key, neutral_base(conditioned))
    beta, sweeper = quenching_beta(conditioned, state), Sweeps(conditioned, conditioned.groups())
    key_of = sweeper.keys(jax.random.fold_in(key, 1))

    def sweep(index: Array, state: State) -> State:
        return sweeper.draw(key_of(index), state, beta=beta, moves=True)[0]

    minimum = jax.lax.fori_loop(0, _QUENCHING_SWEEPS, sweep, sweeper.pack(state, only_draws=True))
    return cooling_betas(key, conditioned, sweeper.unpack(minimum), sweeps)


@jax.jit
def _anneal(key: Array, conditioned: Conditioned, values: Mapping[str, Value], betas: Array) -> Annealed:
    sweeper = Sweeps(conditioned, conditioned.groups())
    key_of = sweeper.keys(key)

    def sweep(carried: tuple[State, State, Array], index: Array) -> tuple[tuple[State, State, Array], Array]:
        old, best, above_best = carried
        new, naturals = sweeper.draw(key_of(index), old, beta=betas[index], moves=True)
        change = sweeper.energy_change(old, new, naturals)
        # The sum starts again at each new best, so its rounding does not grow with the energy.
        above_best += change
        return (new, sweeper.where(above_best < 0, new, best), jnp.maximum(above_best, 0)), change

    start = conditioned.start(values)
    packed = sweeper.pack(start, only_draws=True)
    carried = packed, packed, jnp.where(_is_a_state(conditioned, start), 0, -jnp.inf)
    unroll = sweeper.unrolling(len(betas)) or 1
    (_, best, above_best), changes = jax.lax.scan(sweep, carried, jnp.arange(len(betas)), unroll=unroll)
    best = sweeper.unpack(best)
    energy = conditioned.energy(best)
    # Summed from the end, rounding is least where the energy is lowest.
    later = jnp.cumulative_sum(changes[:0:-1], axis=0, include_initial=True)[::-1]
    energies = by_chain(energy + above_best - later, conditioned.batch_shape)
    return Annealed(conditioned.values(best), energy, energies, betas)


def _is_a_state(conditioned: Conditioned, state: State) -> Array:
    """For each chain, whether its free units hold true values, as opposed to means."""
    strays = jnp.zeros(conditioned.batch_shape)
    for name in conditioned.free:
        unit = conditioned.blocks[name].unit
        value = unit.value(state[name])
        if unit.cardinality and unit.event_shape:
            is_stray = value.max(-1) != 1
        elif unit.cardinality or isinstance(unit, Pooled):
            is_stray = ~jnp.isin(value, unit.numbered(jnp.arange(unit.cardinality or 2)))
        else:  # An expectation has other statistics than its mean does.
            differ = [own != found for own, found in zip(state[name], unit.statistics(value), strict=True)]
            is_stray = jnp.stack(differ, -1).reshape(*conditioned.shape(name), -1).any(-1)
        strays += conditioned.total_over_unknown(name, is_stray)
    return strays == 0
