"""Blocks of units, and the gated views through which terms read them."""

import dataclasses
import operator
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy.units import Pooled, Statistics, Switch, Unit

State = Mapping[str, Statistics]
"""The statistics of a model's blocks, by name."""


@jax.tree_util.register_pytree_node_class
class PaddedState(dict[str, Statistics]):
    """A state whose maps are padded with zeros. To most terms it is the plain mapping.

    Attributes:
        present: Which positions exist, for a term that must tell padding from a true value of zero.
    """

    def __init__(self, state: State, present: Array | np.ndarray):
        super().__init__(state)
        self.present = present

    def tree_flatten(self) -> tuple[tuple[State], None]:
        return (dict(self),), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[State]) -> State:
        return children[0]


@dataclasses.dataclass(frozen=True)
class Block:
    """A named array of units of one kind.

    Leading axes of `shape` may be None: those are the positions of a convolutional map, and take their size from the
    data. All such maps of one model have the same size.

    Attributes:
        name: Its key in every dictionary of values.
        unit: The kind of its units.
        shape: The shape of one example's array of units. Values have the shape [..., *shape, *unit.event_shape].

    Example:
        >>> from pgbm_jax.energy import Block, Categorical, Gaussian
        >>> image = Block("v", Gaussian(), (None, None, 3))
        >>> Block("y", Categorical(10)).fixed_shape
        (10,)
    """

    name: str
    unit: Unit
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(size if size is None else operator.index(size) for size in self.shape))
        if any(size is None or size < 1 for size in self.shape[self.map_rank :]):
            raise ValueError(f"Block {self.name!r} has shape {self.shape}: sizes must be positive, and None must lead.")
        if isinstance(self.unit, Pooled) and len(self.shape) <= self.unit.axes:
            raise ValueError(
                f"Block {self.name!r} has shape {self.shape}, and its pools need {self.unit.axes} axes and channels. "
                "For a signal, use Pooled(size, axes=1)."
            )

    @property
    def map_rank(self) -> int:
        """How many axes take their size from the data."""
        return self.shape.count(None)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape of the value at one position of the map, or of the whole value if there is no map."""
        return tuple(size for size in self.shape if size is not None) + tuple(map(int, self.unit.event_shape))

    @property
    def rank(self) -> int:
        """How many axes one example's value has."""
        return len(self.shape) + len(self.unit.event_shape)

    def sized(self, map_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one example's array of units, where maps have this size."""
        if len(map_shape) < self.map_rank:
            raise ValueError(f"The size of the map {self.name!r} is unknown: give a value for one of the model's maps.")
        return tuple(map_shape[: self.map_rank]) + tuple(size for size in self.shape if size)


@dataclasses.dataclass(frozen=True)
class View:
    """A block as a term sees it: whole, or only where `switch` selects `component`."""

    block: Block
    switch: Block | None = None
    component: int = 0

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks that the view reads."""
        return (self.block,) if self.switch is None else (self.block, self.switch)

    def value(self, state: State) -> Array:
        """The gated value."""
        return self._gated(state, self.block.unit.value(state[self.block.name]))

    def square(self, state: State) -> Array:
        """The gated second statistic of Gaussian units: z * v^2, which is not (z * v)^2 in expectation."""
        return self._gated(state, state[self.block.name][1])

    def _gated(self, state: State, statistic: Array) -> Array:
        if self.switch is None:
            return statistic
        selected = state[self.switch.name][self.component]
        return statistic * jnp.expand_dims(selected, range(len(self.switch.shape) - self.block.rank, 0))


def gate(block: Block, switch: Block, component: int) -> View:
    """The part of `block` that `switch` hands to `component`: z^r * v in the paper.

    The switch's shape must begin the block's. One switch then covers the remaining axes, such as colour channels.

    Args:
        block: The gated units v.
        switch: A block z of `Switch` units.
        component: The state r of the switch that lets v through.

    Returns:
        A view, which terms take in place of a block.

    Example:
        >>> from pgbm_jax.energy import Bernoulli, Block, Switch, dense, gate
        >>> v, z = Block("v", Bernoulli(), (6,)), Block("z", Switch(2), (6,))
        >>> term = dense(gate(v, z, 0), Block("h", Bernoulli(), (4,)))
        >>> [block.name for block in term.blocks]
        ['v', 'z', 'h']
    """
    if not isinstance(switch.unit, Switch):
        raise ValueError(f"Block {switch.name!r} cannot gate: its units must be Switch units.")
    if block.shape[: len(switch.shape)] != switch.shape:
        raise ValueError(f"The shape {switch.shape} of {switch.name!r} must begin {block.name!r}'s {block.shape}.")
    if not 0 <= component < switch.unit.states:
        raise ValueError(f"Switch {switch.name!r} has {switch.unit.states} states, so no component {component}.")
    return View(block, switch, component)
