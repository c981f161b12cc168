"""The base classes of layouts, which hold a coupled block during its sweeps."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax import hardware
from pgbm_jax.energy import draws
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.adjacency import FROM_ZERO, UNROLLED_COLOURS
from pgbm_jax.energy.chromatic.colouring import Colouring
from pgbm_jax.energy.chromatic.local_fields import LocalField
from pgbm_jax.energy.clamped import Clamped
from pgbm_jax.energy.evidence import select
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Bernoulli, Categorical, Gaussian, Spin, Statistics, Switch, Unit

Carried = tuple[Statistics, Statistics]
"""A block's statistics, and the natural parameters that they came from."""
Rule = Callable[[Unit, Any, Statistics, Statistics], Statistics]
"""New statistics from the kind of unit, a key or None, the natural parameters and the old statistics."""


def takes_seeds(unit: Unit) -> bool:
    """Whether a unit is drawn by `draws` alone. Any other may need a key of JAX's."""
    return type(unit) in (Bernoulli, Categorical, Gaussian, Spin, Switch)


def loop(step: Callable[[Any, Any], Any], carried: Any, numbers: Sequence[int], is_unrolled: bool) -> Any:
    """`carried = step(carried, number)` for each number."""
    if is_unrolled or len(numbers) == 1:
        return functools.reduce(step, numbers, carried)
    unroll = UNROLLED_COLOURS if hardware.is_accelerated() else 1  # A GPU's loop waits on the host at each turn.
    return jax.lax.scan(lambda *both: (step(*both), None), carried, np.array(numbers), unroll=unroll)[0]


class Layout(abc.ABC):
    """How one coupled block is stored, read and updated during sweeps.

    Attributes:
        unit: The kind of unit whose statistics it holds.
    """

    def __init__(self, clamped: Clamped, name: str, colouring: Colouring):
        self.clamped = clamped
        self.name = name
        self.colouring = colouring
        self.unit = clamped.blocks[name].unit

    def pack(self, statistics: Statistics) -> Statistics:
        return statistics

    def unpack(self, packed: Statistics) -> Statistics:
        return packed

    def narrow(self, packed: Statistics) -> Statistics:
        """Drawn statistics, in the narrowest type that holds them."""
        return packed

    def batch_axis(self, packed: Array) -> int:
        """Where the batch's axes begin."""
        return 0

    def total(self, per_unit: Array) -> Array:
        """Each example's sum of a packed array."""
        return per_unit.reshape(*self.clamped.batch_shape, -1).sum(-1)

    def hold(self, state: State) -> None:
        """Promises that the other blocks stay as in `state`, so that their field can be computed once."""
        del state

    @abc.abstractmethod
    def in_turn(self, state: State, carried: Carried, colours: list[int], key: Array | None, rule: Rule) -> Carried:
        """Updates one colour after another. `state` has the other blocks."""

    def _keys(self, key: Array | None, steps: int) -> Callable[[Any], Any]:
        """A function from the number of a step within a sweep to its key."""
        if key is None:
            return lambda _: None
        return draws.tabled(key, steps) if takes_seeds(self.unit) else functools.partial(jax.random.fold_in, key)


class Sliced(Layout):
    """Has the units on the first axis, and updates a slice at a time. A slice, or place, has a `first` and `length`."""

    @abc.abstractmethod
    def _packed_array(self, array: Array) -> Array:
        """Packs an array that starts with the axes of the batch and of the block."""

    def pack(self, statistics: Statistics) -> Statistics:
        return tuple(map(self._packed_array, statistics))

    def _flat(self, array: Array) -> Array:
        units = self.clamped.shape(self.name)
        return array.reshape(*self.clamped.batch_shape, self.colouring.colours.size, *array.shape[len(units) :])

    def _gradient(self, term: Term, params: Params, state: State) -> Statistics:
        def log_weight(own: Statistics) -> Array:
            return -term.energy(params, self.clamped.padded({**state, self.name: own})).sum()

        return self.pack(jax.grad(log_weight)(state[self.name]))

    def _differentiated(self, term: Term, params: Params, state: State) -> LocalField:
        def on_place(packed: Statistics, place: Any) -> Statistics:
            return take(self._gradient(term, params, {**state, self.name: self.unpack(packed)}), place)

        # Only a term that couples the block gives it a field which changes within its sweep.
        return LocalField(on_place) if term.couples(self.name) else self._constant(term, params, state)

    def _constant(self, term: Term, params: Params, state: State) -> LocalField:
        gradient = self._gradient(term, params, state)
        return LocalField(lambda _, place: take(gradient, place), lambda own, *_: (jnp.zeros(()),) * len(own))

    def _evidence(self) -> Statistics | None:
        """The mask of the free units, followed by the statistics of the clamped ones. None if all units are free."""
        is_padded = self.clamped.present is not None and self.clamped.blocks[self.name].map_rank
        if self.name not in self.clamped.observed and not is_padded:
            return None
        is_free = self.clamped.if_present(self.name, ~self.clamped.is_known(self.name))
        return self._packed_array(is_free), *self.pack(self.clamped.start()[self.name])


def take(packed: Statistics, place: Any) -> Statistics:
    """Reads a slice."""
    slices = (jax.lax.dynamic_slice_in_dim(part, place.first, place.length, **FROM_ZERO) for part in packed)
    return tuple(part.astype(float) for part in slices)


def put(packed: Statistics, updated: Statistics, place: Any) -> Statistics:
    """Replaces a slice."""
    return tuple(
        jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), place.first, 0, **FROM_ZERO)
        for old, new in zip(packed, updated, strict=True)
    )


def settled(updated: Statistics, evidence: Statistics) -> Statistics:
    """Clamps updated statistics to the matching slice of `Sliced._evidence`."""
    return select(evidence[0], tuple(updated), evidence[1:])
