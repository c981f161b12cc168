"""A model's units as one vector, and an energy of pairs as a quadratic form in that vector."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy import Block, Categorical, Gaussian, Switch, Term, Unit
from pgbm_jax.energy.terms import Params


class Expansion(NamedTuple):
    """-E(x) = level + field'x - x'(matrix)x / 2, with the mixture's states on the last axis of each."""

    level: np.ndarray
    field: np.ndarray
    matrix: np.ndarray


class Layout:
    """First an entry for each Gaussian unit, and then one for each state of any other. Rows are on the first axis."""

    def __init__(self, model: Term, mixture: str | None):
        self.model = model
        self.mixture = model.block(mixture) if mixture else None
        if self.mixture and (self.mixture.shape or not isinstance(self.mixture.unit, Categorical)):
            raise ValueError(f"The mixture {mixture!r} must be a single categorical unit.")
        self.blocks = sorted((block for block in model.blocks if block != self.mixture), key=is_real, reverse=True)
        for block in self.blocks:
            if block.map_rank or isinstance(block.unit, Switch) or not (is_real(block) or block.unit.cardinality):
                raise ValueError(
                    f"Block {block.name!r} cannot be integrated out. That needs blocks of a fixed size, whose units "
                    "are Gaussian or have a few states, and no switch but the mixture's."
                )
        self._counts = np.array([math.prod(block.sized(())) for block in self.blocks])
        self._widths = np.array([block.unit.cardinality or 1 for block in self.blocks])
        widths = self._widths.repeat(self._counts)
        self.unit_of = np.arange(len(widths)).repeat(widths)
        self.first_entry = np.cumsum(widths) - widths
        self.reals = int(self._counts @ list(map(is_real, self.blocks)))

    def entries(self, values: Mapping[str, Any], rows: int) -> np.ndarray:
        """Values as vectors. Those of a block that is left out are zeros, or first states."""
        parts = []
        for block in self.blocks:
            value = np.asarray(values.get(block.name, np.zeros((rows, *block.fixed_shape))), np.float32)
            if value.shape != (rows, *block.fixed_shape):
                raise ValueError(
                    f"Block {block.name!r} needs the shape {(rows, *block.fixed_shape)}, not {value.shape}."
                )
            if not is_real(block):
                states = _states(block.unit)
                nearness = 2 * value.reshape(-1, states.shape[1]) @ states.T - (states**2).sum(1)
                value = np.eye(len(states), dtype=np.float32)[nearness.argmax(1)]
            parts.append(value.reshape(rows, -1))
        return np.hstack(parts)

    def values(self, entries: Any) -> dict[str, Any]:
        """The values, or their means, that vectors stand for."""
        values = {}
        ends = np.cumsum(self._counts * self._widths)
        for block, start, end in zip(self.blocks, [0, *ends[:-1]], ends, strict=True):
            part = entries[:, start:end]
            if not is_real(block):
                part = part.reshape(-1, block.unit.cardinality) @ _states(block.unit)
            values[block.name] = part.reshape(len(entries), *block.fixed_shape)
        return values

    def by_entry(self, by_block: Mapping[str, Any], otherwise: Any, rows: int) -> np.ndarray:
        """A number for each entry, from arrays that line up with the leading axes of some blocks' units."""
        parts = []
        for block in self.blocks:
            part, shape = np.asarray(by_block.get(block.name, otherwise)), (rows, *block.sized(()))
            parts.append(np.broadcast_to(part.reshape(part.shape + (1,) * (len(shape) - part.ndim)), shape))
        return np.hstack([part.reshape(rows, -1) for part in parts])[:, self.unit_of]

    def by_block(self, by_entry: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `by_entry`."""
        parts = np.split(by_entry[:, self.first_entry], np.cumsum(self._counts)[:-1], 1)
        return {block.name: part.reshape(-1, *block.sized(())) for block, part in zip(self.blocks, parts, strict=True)}

    def expansion(self, params: Params) -> Expansion:
        """The energy's value and its derivatives at zero."""
        with jax.default_matmul_precision("highest"):
            parts = _expansion(self.model, self.mixture and self.mixture.name, params)
        return Expansion(*(np.asarray(part, np.float32) for part in parts))


def is_real(block: Block) -> bool:
    return type(block.unit) is Gaussian


@functools.partial(jax.jit, static_argnums=(0, 1))
def _expansion(model: Term, mixture: str | None, params: Params) -> tuple[Array, Array, Array]:
    layout = Layout(model, mixture)

    def energy(entries: Array, chosen: Array) -> Array:
        values = layout.values(entries[None]) | ({mixture: chosen[None]} if mixture else {})
        state = {block.name: block.unit.statistics(values[block.name]) for block in model.blocks}
        return model.energy(params, state)[0]

    def in_state(chosen: Array) -> tuple[Array, Array, Array]:
        zeros = jnp.zeros(len(layout.unit_of))
        (value, slope), change = jax.linearize(lambda at: jax.value_and_grad(energy)(at, chosen), zeros)
        return -value, -slope, jax.vmap(change)(jnp.eye(len(zeros)))[1]

    return jax.vmap(in_state, out_axes=-1)(jnp.eye(layout.mixture.fixed_shape[0] if layout.mixture else 1))


@functools.lru_cache
def _states(unit: Unit) -> np.ndarray:
    """The value of a unit in each of its states, as rows."""
    if isinstance(unit, Categorical):
        return np.eye(unit.states, dtype=np.float32)
    count = unit.cardinality or 1
    with jax.ensure_compile_time_eval():
        return np.asarray(unit.numbered(jnp.arange(count)), np.float32).reshape(count, -1)
