"""Sweeps, which update each group of blocks in turn, and each colour of a coupled block.

With draws a sweep is chromatic Gibbs sampling (Gonzalez, Low, Gretton and Guestrin, 2011), and with means it
is coordinate-ascent mean-field.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from pgbm_jax import hardware
from pgbm_jax.energy import draws, graph
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.colouring import Colouring
from pgbm_jax.energy.chromatic.gathered import Gathered
from pgbm_jax.energy.chromatic.layout import Carried, Layout, Rule, takes_seeds
from pgbm_jax.energy.chromatic.masked import Masked
from pgbm_jax.energy.chromatic.tiled import Tiled
from pgbm_jax.energy.clamped import Clamped
from pgbm_jax.energy.units import Statistics, Unit

# Unrolled sweeps need not store the states between them. Only a long chain repays the time to compile them.
_LONG_CHAIN = 100
_UNROLLED_SWEEPS = 5


class Sweeps:
    """Sweeps of a clamped model. They take and return packed states, which a loop should carry as they are.

    Packing changes only blocks that are coupled to themselves.
    """

    def __init__(self, clamped: Clamped, groups: Sequence[Sequence[str]]):
        self._clamped = clamped
        self._groups = graph.by_colour(groups, clamped.colouring)
        names = dict.fromkeys(itertools.chain(*self._groups))
        self._layouts = {name: _layout(clamped, name, found) for name in names if (found := clamped.colouring(name))}

    def keys(self, key: Array) -> Callable[[Array], Any]:
        """A function from a sweep's number to its key. Coupled blocks take many short steps, and get cheaper seeds."""
        is_seeded = self._layouts and all(takes_seeds(self._clamped.blocks[name].unit) for name in self._clamped.free)
        return functools.partial(draws.fold_in, draws.seeds(key) if is_seeded else key)

    def pack(self, state: State, only_draws: bool = False) -> State:
        """The start, in the form that sweeps work on. With `only_draws`, discrete units may be held in fewer bytes."""
        packed = dict(state)
        for name, own in self._layouts.items():
            if all(group == (name,) for group in self._groups):
                own.hold(state)
            packed[name] = own.narrow(own.pack(state[name])) if only_draws else own.pack(state[name])
        return packed

    def unpack(self, state: State) -> State:
        """A packed state, or natural parameters, in the ordinary form."""
        layouts = self._layouts
        return {name: layouts[name].unpack(part) if name in layouts else part for name, part in state.items()}

    def draw(
        self, key: Array, state: State, mean_of: Collection[str] = (), beta: Array | None = None, moves: bool = False
    ) -> tuple[State, State]:
        """A Gibbs sweep: the new state, and the natural parameters that each unit had at its turn.

        With `beta`, it samples exp(-beta E). With `moves`, units take `Unit.move` in place of a fresh draw.
        """

        def rule(unit: Unit, key: Any, natural: Statistics, old: Statistics) -> Statistics:
            if beta is not None:  # Padding stays impossible at a beta of 0.
                natural = tuple(jnp.where(part == -jnp.inf, part, beta * part) for part in natural)
            return update(unit, key, natural, old if moves else None)

        keys = {name: own for name, own in self._clamped.keys(key).items() if name not in mean_of}
        return self._sweep(state, keys, rule)

    def unrolling(self, sweeps: int | Array) -> int | None:
        """How many sweeps to unroll in a chain of this length. On a GPU, each turn of a loop waits on the host."""
        is_long = isinstance(sweeps, int) and sweeps >= _LONG_CHAIN
        return _UNROLLED_SWEEPS if is_long and (hardware.is_accelerated() or not self._layouts) else None

    def relax(self, state: State, is_damped: bool) -> tuple[State, State]:
        """A mean-field sweep, with the results of `draw`. If damped, parallel updates keep a share of the old means."""
        return self._sweep(state, {}, lambda unit, _, natural, old: unit.mean(natural), is_damped)

    def energy_change(self, old: State, new: State, naturals: State) -> Array:
        """What a sweep added to each example's energy. The energy is affine in each unit, so the fields give this."""
        change = jnp.zeros(self._clamped.batch_shape)
        for name, natural in naturals.items():
            for field, before, after in zip(natural, old[name], new[name], strict=True):
                per_unit = jnp.where(before == after, 0, field * (before - after))
                own = self._layouts.get(name)
                change += own.total(per_unit) if own else per_unit.reshape(*change.shape, -1).sum(-1)
        return change

    def where(self, is_chosen: Array, chosen: State, other: State) -> State:
        """For each example, the packed state `chosen` if `is_chosen`, and else `other`."""

        def picked(name: str, first: Array, second: Array) -> Array:
            return jnp.where(jnp.expand_dims(is_chosen, self._unit_axes(name, first)), first, second)

        return {
            name: tuple(picked(name, *pair) for pair in zip(chosen[name], other[name], strict=True)) for name in other
        }

    def _unit_axes(self, name: str, packed: Array) -> tuple[int, ...]:
        first = self._layouts[name].batch_axis(packed) if name in self._layouts else 0
        return (*range(first), *range(first + len(self._clamped.batch_shape), packed.ndim))

    def _sweep(self, state: State, keys: dict[str, Array], rule: Rule, is_damped: bool = False) -> tuple[State, State]:
        """Blocks that have a key are drawn, and the others take their means."""
        clamped = self._clamped
        state = dict(state)
        naturals: dict[str, Statistics] = {}
        for names, repeats in itertools.groupby(self._groups, tuple):
            if own := next((self._layouts[name] for name in names if name in self._layouts), None):
                (name,) = names
                if own.colouring.damping is None or name in keys:
                    colours = [group.colour for group in repeats if isinstance(group, graph.Colour)]
                    carried = state[name], naturals.get(name) or own.pack(clamped.neutral(name))
                    state[name], naturals[name] = own.in_turn(
                        self.unpack(state), carried, colours, keys.get(name), rule
                    )
                else:
                    carried = _at_once(clamped, self.unpack(state), name, is_damped * own.colouring.damping)
                    state[name], naturals[name] = map(own.pack, carried)
            else:
                naturals |= clamped.naturals(self.unpack(state), names)
                for name in names:
                    updated = rule(clamped.blocks[name].unit, keys.get(name), naturals[name], state[name])
                    state[name] = clamped.settle(name, updated)
        return state, naturals


def update(unit: Unit, key: Array | None, natural: Statistics, old: Statistics | None = None) -> Statistics:
    """A draw of units, a move from their `old` statistics, or without a key their means."""
    if key is None:
        return unit.mean(natural)
    drawn = unit.sample(key, natural) if old is None else unit.move(key, natural, old)
    # A unit may draw integers or booleans, in which the energy has no gradient.
    return tuple(jnp.asarray(part, float) for part in drawn)


def _layout(clamped: Clamped, name: str, colouring: Colouring) -> Layout:
    """The layout in which a block's sweep costs least."""
    if colouring.degrees is not None:
        return Gathered(clamped, name, colouring)
    return (Tiled if colouring.is_sequential else Masked)(clamped, name, colouring)


def _at_once(clamped: Clamped, state: State, name: str, damping: float) -> Carried:
    """A damped mean-field update of all the units of a block in parallel."""
    naturals = clamped.naturals(state, [name])
    pairs = zip(state[name], clamped.means(naturals)[name], strict=True)
    return clamped.settle(name, tuple(damping * old + (1 - damping) * new for old, new in pairs)), naturals[name]
