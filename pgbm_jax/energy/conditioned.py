"""What follows from a model's full conditionals: draws, Gibbs sweeps and sums in closed form."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import graph
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.checks import TermKey
from pgbm_jax.energy.clamped import Clamped
from pgbm_jax.energy.evidence import aligned
from pgbm_jax.energy.sweeps import Sweeps, update
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Statistics


@jax.tree_util.register_pytree_node_class
class Conditioned(Clamped):
    """A model, its parameters and a batch of evidence: what an `Inference` or a `NegativePhase` is given.

    Its methods work on states, which map each block's name to a tuple of its statistics, such as (x, x^2) for Gaussian
    units. The functions of `inference` take and return values. `statistics` and `values` convert between the two.

    Attributes:
        model: The energy.
        params: Its parameters.
        blocks: Its blocks, by name.
        observed: The statistics of the blocks that the evidence gives.
        known: The masks of the blocks that it gives only in part.
        context: The names of the blocks that stay clamped in every phase, as all blocks of `Context` units do.
        present: The mask of the positions that are not padding, or None.
        batch_shape: The leading axes that all blocks share.
        map_shape: The size of the maps, or () if there are none.
    """

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Lets it be an argument of `jit`, so that a second call with the same model and shapes compiles nothing."""
        fixed = TermKey(self.model), self.context, self.batch_shape, self.map_shape
        return (self.params, self.observed, self.known, self.present), fixed

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, ...], arrays: tuple[Any, ...]) -> "Conditioned":
        self = cls.__new__(cls)
        self.params, self.observed, self.known, self.present = arrays
        key, self.context, self.batch_shape, self.map_shape = fixed
        self.model = key.term
        self.blocks = {block.name: block for block in self.model.blocks}
        return self

    def observing(self, observed: State) -> "Conditioned":
        """The same model, context and padding, with other evidence that is known in full."""
        other = copy.copy(self)
        other.observed = {**{name: self.observed[name] for name in self.context}, **observed}
        other.known = {}
        return other

    def holding(self, group: Collection[str], state: State) -> "Conditioned":
        """If `group` is one colour of a block, a copy in which the block's other colours are clamped to `state`."""
        if not isinstance(group, graph.Colour):
            return self
        (name,) = group
        other = copy.copy(self)
        other.observed = {**self.observed, name: self.settle(name, state[name])}
        other.known = {**self.known, name: self.is_known(name) | ~self.of_colour(name, group.colour)}
        return other

    def using(self, model: Term, params: Params) -> "Conditioned":
        """The same evidence under another energy over the same blocks."""
        other = copy.copy(self)
        other.model = model
        other.params = params
        return other

    def with_rows(self, count: int) -> "Conditioned":
        """A batch of `count` rows, which repeats this one's evidence and padding or cuts them short."""
        if self.batch_shape == (count,):
            return self

        def taken(array: Array) -> Array:
            return jnp.asarray(array)[jnp.arange(count) % len(array)] if jnp.ndim(array) else array

        other = copy.copy(self)
        other.batch_shape = (count, *self.batch_shape[1:])
        other.observed = jax.tree.map(taken, {name: self.settle(name, seen) for name, seen in self.observed.items()})
        other.known, other.present = jax.tree.map(taken, (self.known, self.present))
        return other

    def groups(self, order: graph.Order | None = None) -> list[tuple[str, ...]]:
        """The free blocks, in groups that can be updated together.

        A block that is coupled to itself has a group for each colour. Pass those groups on as they are, since a
        plain tuple of the same name stands for the whole block.
        """
        return graph.by_colour(graph.groups(self.model, self.free, order), self.colouring)

    def zeros(self, names: Collection[str]) -> dict[str, Statistics]:
        """Statistics that switch off every term which reads the named blocks, apart from their known units."""
        return {name: self.settle(name, jax.tree.map(jnp.zeros_like, self.neutral(name))) for name in names}

    def samples(self, key: Array, naturals: State) -> dict[str, Statistics]:
        """A draw of blocks with these natural parameters. Known units keep their values."""
        keys = self.keys(key)
        drawn = {name: update(self.blocks[name].unit, keys[name], natural) for name, natural in naturals.items()}
        return {name: self.settle(name, drawn[name]) for name in naturals}

    def sweep(
        self, key: Array, state: State, groups: Sequence[Sequence[str]], mean_of: Collection[str] = ()
    ) -> tuple[State, State]:
        """One Gibbs sweep: the new state, and the natural parameters that each unit was drawn from.

        Blocks in `mean_of` take their means in place of a draw. The state's context is replaced with this one's.
        """
        state = {**state, **{name: self.settle(name, state[name]) for name in self.context}}
        sweeps = Sweeps(self, groups)
        state, naturals = sweeps.draw(key, sweeps.pack(state), mean_of)
        return sweeps.unpack(state), sweeps.unpack(naturals)

    def marginalise(self, state: State, names: Collection[str]) -> Array:
        """The free energy of a state with the named blocks, or one of `groups`, summed out."""
        self._check_independent(names)
        held = self.holding(names, state)
        state = {**state, **held.zeros(names)}
        free_energy = self.energy(state)
        for name, natural in self.naturals(state, names).items():
            free_energy -= held.total_over_unknown(name, self.blocks[name].unit.log_normaliser(natural))
        return free_energy

    def total_over_unknown(self, name: str, per_unit: Array) -> Array:
        """Sums a quantity over the units of a block that are present and not observed."""
        if name in self.known:
            per_unit = jnp.where(aligned(self.known[name], per_unit), 0, per_unit)
        return self.if_present(name, per_unit).reshape(*self.batch_shape, -1).sum(-1)

    def positions(self) -> Array:
        """How many positions each example's maps have, or 1 without maps."""
        if self.present is None:
            return jnp.ones(self.batch_shape + self.map_shape).reshape(*self.batch_shape, -1).sum(-1)
        return jnp.reshape(self.present, (*self.batch_shape, -1)).sum(-1, float)

    def _check_independent(self, names: Collection[str]) -> None:
        others = "or use exact_log_partition, free_energy_bound or annealed_log_partition."
        if pair := graph.coupled_pair(self.model, names):
            raise ValueError(
                f"Blocks {pair[0]!r} and {pair[1]!r} share a term, so they cannot both be summed out in closed form. "
                f"Give one of them, {others}"
            )
        if not isinstance(names, graph.Colour) and (name := next(filter(self.colouring, names), None)):
            raise ValueError(
                f"The units of {name!r} are coupled, so they cannot be summed out in closed form. "
                f"Give all of them, {others}"
            )
