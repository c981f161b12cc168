"""A model clamped to evidence: the one place where full conditionals are derived from the energy."""

from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import draws, validation
from pgbm_jax.energy.blocks import PaddedState, State
from pgbm_jax.energy.checks import check_terms
from pgbm_jax.energy.chromatic.colouring import Colouring, colouring
from pgbm_jax.energy.evidence import Evidence, Given, aligned, as_evidence, by_name
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Context, Statistics, Value


class Clamped:
    """The part of `Conditioned` that sweeps need: the evidence and the full conditionals. See there for attributes."""

    def __init__(
        self,
        model: Term,
        params: Params,
        given: Given | None,
        like: Mapping[str, Value] | None = None,
        context: Collection[str] = (),
        *,
        check_support: bool = True,
    ):
        """`like` holds values that tell the batch and map shapes where the evidence does not.

        A caller that checks the numbers itself turns `check_support` off. Shapes are checked either way.
        """
        evidence = as_evidence(given)
        validation.check_params(model, params)
        self.model = model
        self.params = validation.float_params(model, params)
        self.blocks = validation.blocks_by_name(model, evidence.values, by_name(like, "The state"))
        self.batch_shape, self.map_shape = validation.outer_shapes(self.blocks, evidence, like)
        if check_support:
            validation.check_normalisable(model, self.params)
            validation.check_support(self.blocks, evidence, self.batch_shape, self.map_shape)
        self.present = evidence.present
        self.observed = self.statistics(evidence.values)
        self.known = dict(evidence.known or {})
        always = [name for name, block in self.blocks.items() if isinstance(block.unit, Context)]
        self.context = tuple(dict.fromkeys([*(model.block(name).name for name in context), *always]))
        if missing := [name for name in self.context if name in self.free]:
            raise ValueError(f"The context {missing[0]!r} must be given in full, with no mask of known units.")

    @property
    def free(self) -> list[str]:
        """The blocks with units to infer."""
        return [name for name in self.blocks if name not in self.observed or name in self.known]

    @property
    def evidence(self) -> Evidence:
        """The evidence, as the functions of `inference` take it."""
        return Evidence(self.expectations(self.observed), self.known, self.present)

    def statistics(self, values: Mapping[str, Value]) -> dict[str, Statistics]:
        """The state that holds these values."""
        named = by_name(values, "The state").items()
        return {name: self.model.block(name).unit.statistics(as_floats(value)) for name, value in named}

    def values(self, state: State) -> dict[str, Array]:
        """The values, or their means, that a state holds."""
        return {name: self.blocks[name].unit.value(statistics) for name, statistics in state.items()}

    def expectations(self, state: State) -> dict[str, Value]:
        """As `values`, but with `Moments` for Gaussian units."""
        return {name: self.blocks[name].unit.expectation(statistics) for name, statistics in state.items()}

    def colouring(self, name: str) -> Colouring | None:
        """The colours of a block, or None if it has only one."""
        if not (graphs := tuple(leaf.graphs[name] for _, leaf in self.model.leaves() if name in leaf.graphs)):
            return None
        found = colouring(graphs, self.blocks[name].sized(self.map_shape))
        return found if found.count > 1 else None

    def of_colour(self, name: str, colour: int | Array) -> Array:
        """Which units of a block have a colour, with the batch axes."""
        found = self.colouring(name)
        return jnp.broadcast_to(jnp.equal(found.colours if found else 0, colour), self.shape(name))

    def is_known(self, name: str) -> Array:
        """Which units of a block the evidence gives, with the batch axes."""
        nothing = jnp.zeros(self.shape(name), bool)
        return nothing | aligned(self.known.get(name, jnp.array(name in self.observed)), nothing)

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a block's array of units, with the batch axes."""
        return self.batch_shape + self.blocks[name].sized(self.map_shape)

    def neutral(self, name: str) -> Statistics:
        """A block's natural parameters under no input: uniform if discrete, and standard normal if Gaussian."""
        return self.blocks[name].unit.neutral(self.shape(name))

    def start(self, values: Mapping[str, Value] | None = None) -> dict[str, Statistics]:
        """A whole state. Each unit takes its evidence, or else its entry in `values`, or else its `neutral` mean."""
        values = by_name(values, "The start")
        self.check_start(values)
        chosen = self.statistics(values)
        return {
            name: self.settle(name, chosen[name] if name in chosen else block.unit.mean(self.neutral(name)))
            for name, block in self.blocks.items()
        }

    def check_start(self, values: Mapping[str, Value], replicas: tuple[int, ...] = ()) -> None:
        """Refuses starting values that free units cannot take. `replicas` are further axes before the batch's."""
        for name in self.free:
            if name in values:
                masks = self.known.get(name), self.present
                validation.check_start(self.blocks[name], values[name], replicas, self.shape(name), *masks)

    def settle(self, name: str, statistics: Statistics) -> Statistics:
        """Clamps statistics to the evidence, and zeroes those of padding."""
        if name in self.known:
            known = self.known[name]
            pairs = zip(self.observed[name], statistics, self.neutral(name), strict=True)
            statistics = tuple(jnp.where(aligned(known, like), seen, guess) for seen, guess, like in pairs)
        elif name in self.observed:
            statistics = self.observed[name]
        shape = self.neutral(name)[0].shape
        return tuple(self.if_present(name, jnp.broadcast_to(part, shape)) for part in statistics)

    def energy(self, state: State) -> Array:
        """The energy of each example."""
        return self.model.energy(self.params, self.padded(state))

    def padded(self, state: State) -> State:
        """The state as terms get it, with the mask of any padding."""
        return state if self.present is None else PaddedState(state, self.present)

    def check(self, names: Collection[str]) -> None:
        """Refuses, by name, any term that is not affine in these blocks, for which `naturals` would be wrong."""
        check_terms(self.model, set(names).difference(self.context), len(self.batch_shape), self.map_shape)

    def naturals(self, state: State, names: Collection[str]) -> dict[str, Statistics]:
        """The natural parameters of each unit of some blocks given all others: minus the energy's gradient in it."""
        self.check(names)
        naturals = jax.grad(lambda part: -self.energy({**state, **part}).sum())({name: state[name] for name in names})
        if self.present is not None:
            for name in names:
                if (block := self.blocks[name]).map_rank:
                    naturals[name] = block.unit.restrict(naturals[name], aligned(self.present, naturals[name][0]))
        return naturals

    def means(self, naturals: State) -> dict[str, Statistics]:
        """The expected statistics of blocks with these natural parameters. Known units keep their values."""
        return {name: self.settle(name, self.blocks[name].unit.mean(natural)) for name, natural in naturals.items()}

    def keys(self, key: Array) -> dict[str, Array]:
        """A key for each block."""
        if isinstance(key, draws.Seeds):
            return {name: draws.fold_in(key, at) for at, name in enumerate(self.blocks)}
        return dict(zip(self.blocks, jax.random.split(key, len(self.blocks)), strict=True))

    def if_present(self, name: str, array: Array) -> Array:
        """An array over a block's units, with zeros at any padding."""
        if self.present is None or not self.blocks[name].map_rank:
            return array
        return jnp.where(aligned(self.present, array), array, 0)
