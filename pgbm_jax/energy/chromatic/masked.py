"""The layout of maps whose positions are joined at fixed offsets."""

from typing import Any

from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.chromatic.adjacency import UNROLLED_COLOURS
from pgbm_jax.energy.chromatic.layout import Carried, Layout, Rule, loop
from pgbm_jax.energy.evidence import select


class Masked(Layout):
    """Computes an update for all units, and keeps it only for the units of the current colour."""

    def in_turn(self, state: State, carried: Carried, colours: list[int], key: Array | None, rule: Rule) -> Carried:
        clamped, name, key_of = self.clamped, self.name, self._keys(key, self.colouring.count)

        def step(carried: Carried, colour: Any) -> Carried:
            natural = clamped.naturals({**state, name: carried[0]}, [name])[name]
            updated = clamped.settle(name, rule(self.unit, key_of(colour), natural, carried[0]))
            mask = clamped.of_colour(name, colour)
            return select(mask, updated, carried[0]), select(mask, natural, carried[1])

        return loop(step, carried, colours, self.colouring.count <= UNROLLED_COLOURS)
