"""Terms of an energy, and their composition. A term is a frozen description: parameters are always passed in."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import _products
from pgbm_jax.energy.blocks import Block, State, View
from pgbm_jax.energy.units import Gaussian

_PRECISION_FLOOR = 1e-2

Params = Any
"""An array for a leaf term, and a dictionary of its parts' parameters for a composition."""


class Term(abc.ABC):
    """A part of an energy, or a whole model. It must be affine in the statistics of each block that it reads.

    To add a kind of term, subclass this as a frozen dataclass with `blocks`, `init` and `energy`.
    """

    @property
    @abc.abstractmethod
    def blocks(self) -> tuple[Block, ...]:
        """The blocks that the term reads, in order of appearance."""

    @abc.abstractmethod
    def init(self, key: Array) -> Params:
        """Starting parameters."""

    @abc.abstractmethod
    def energy(self, params: Params, state: State) -> Array:
        """The energy of each example, from the blocks' statistics."""

    def leaves(self) -> Iterator[tuple[tuple[str, ...], "Term"]]:
        """The terms that are not compositions, each with its path in the parameters."""
        yield (), self

    def map_leaves(self, function: Callable[["Term"], Any]) -> Any:
        """A tree shaped like the parameters, with `function` of each leaf term."""
        return function(self)

    def block(self, name: str) -> Block:
        """The block with this name."""
        for block in self.blocks:
            if block.name == name:
                return block
        raise ValueError(f"The model has no block {name!r}, only {', '.join(block.name for block in self.blocks)}.")


@dataclasses.dataclass(frozen=True)
class Bias(Term):
    """See `bias`."""

    view: View
    initial: float

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.view.blocks

    def init(self, key: Array) -> Array:
        return jnp.full(self.view.block.fixed_shape, self.initial, float)

    def energy(self, params: Array, state: State) -> Array:
        return -_total(self.view.value(state) * params, self.view.block.rank)


@dataclasses.dataclass(frozen=True)
class Precision(Term):
    """See `precision`."""

    view: View
    initial: float
    floor: float

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.view.blocks

    def init(self, key: Array) -> Array:
        return jnp.full(self.view.block.fixed_shape, math.log(self.initial - self.floor), float)

    def energy(self, params: Array, state: State) -> Array:
        return _total(self.view.square(state) * (self.floor + jnp.exp(params)), self.view.block.rank) / 2


@dataclasses.dataclass(frozen=True)
class Coupling(Term):
    """Weights between two views. Weight decay applies to these terms."""

    source: View
    target: View
    scale: float
    dtype: str

    def __post_init__(self) -> None:
        if self.dtype not in _products.DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(_products.DTYPES)}, not {self.dtype!r}.")

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.source.blocks + self.target.blocks


@dataclasses.dataclass(frozen=True)
class Dense(Coupling):
    """See `dense`."""

    def init(self, key: Array) -> Array:
        sizes = [math.prod(view.block.fixed_shape) for view in (self.source, self.target)]
        return self.scale * jax.random.normal(key, sizes)

    def energy(self, params: Array, state: State) -> Array:
        source, target = (_flat(view.value(state), view.block.rank) for view in (self.source, self.target))
        return -_total(_products.product(source, params, self.dtype) * target, 1)


@dataclasses.dataclass(frozen=True)
class Conv(Coupling):
    """See `conv`."""

    size: int

    def init(self, key: Array) -> Array:
        shape = (self.size, self.size, *self.source.block.fixed_shape, *self.target.block.fixed_shape)
        return self.scale * jax.random.normal(key, shape)

    def energy(self, params: Array, state: State) -> Array:
        response = _products.correlation(self.source.value(state), params, self.dtype)
        return -_total(response * self.target.value(state), 3)


@dataclasses.dataclass(frozen=True)
class Composition(Term):
    """See `compose`."""

    parts: tuple[tuple[str, Term], ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(dict.fromkeys(block for _, term in self.parts for block in term.blocks))

    def init(self, key: Array) -> dict[str, Params]:
        return {name: term.init(jax.random.fold_in(key, index)) for index, (name, term) in enumerate(self.parts)}

    def energy(self, params: Params, state: State) -> Array:
        first, *rest = (term.energy(params[name], state) for name, term in self.parts)
        return sum(rest, first)

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        for name, term in self.parts:
            yield from (((name, *path), leaf) for path, leaf in term.leaves())

    def map_leaves(self, function: Callable[[Term], Any]) -> dict[str, Any]:
        return {name: term.map_leaves(function) for name, term in self.parts}


def bias(units: Block | View, initial: float = 0.0) -> Term:
    """E = -b'x. The positions of a map share their bias."""
    return _checked(Bias(_view(units), initial))


def precision(units: Block | View, initial: float = 1.0, floor: float = _PRECISION_FLOOR) -> Term:
    """E = sum_i p_i x_i^2 / 2 for Gaussian units. The parameter is log(p - floor), so p stays above `floor`."""
    view = _view(units)
    if not isinstance(view.block.unit, Gaussian):
        raise ValueError(f"A precision needs Gaussian units, and {view.block.name!r} has {view.block.unit}.")
    if not 0 <= floor < initial:
        raise ValueError(f"The initial precision {initial} must lie above the floor {floor}, and that not below 0.")
    return _checked(Precision(view, initial, floor))


def dense(source: Block | View, target: Block | View, scale: float = 0.02, dtype: str = "float32") -> Term:
    """E = -x'Wh, with W of shape [source units, target units] starting at `scale` * N(0, 1).

    With `dtype="bfloat16"` the products read bfloat16, while parameters and sums stay in float32.
    """
    term = Dense(_view(source), _view(target), scale, dtype)
    if any(view.block.map_rank for view in (term.source, term.target)):
        raise ValueError("A dense term needs blocks of a fixed size. Join maps with conv.")
    return _checked(term)


def conv(source: Block | View, target: Block | View, size: int, scale: float = 0.02, dtype: str = "float32") -> Term:
    """E = -sum h * (x correlated with W), for maps of shape (None, None, channels).

    W has shape [size, size, source channels, target channels]. Filters are centred, and read zeros past the edge.
    """
    term = Conv(_view(source), _view(target), scale, dtype, size)
    for block in (term.source.block, term.target.block):
        if block.map_rank != 2 or block.rank != 3:
            raise ValueError(f"conv needs shape (None, None, channels), and {block.name!r} has {block.shape}.")
    return _checked(term)


def compose(**parts: Term) -> Term:
    """The sum of terms. Its parameters are a dictionary under the same names."""
    if not parts:
        raise ValueError("A composition needs at least one term.")
    for _, leaf in (composition := Composition(tuple(parts.items()))).leaves():
        _checked(leaf)
    if name := _repeated_name(composition.blocks):
        raise ValueError(f"Two different blocks are both named {name!r}.")
    return composition


def _checked(leaf: Term) -> Term:
    if name := _repeated_name(leaf.blocks):
        raise ValueError(f"A term reads block {name!r} twice, so its units would not be independent given the rest.")
    return leaf


def _repeated_name(blocks: tuple[Block, ...]) -> str | None:
    names = [block.name for block in blocks]
    return next((name for name in names if names.count(name) > 1), None)


def _view(units: Block | View) -> View:
    return units if isinstance(units, View) else View(units)


def _total(array: Array, rank: int) -> Array:
    return array.sum(tuple(range(-rank, 0)))


def _flat(array: Array, rank: int) -> Array:
    return array.reshape(*array.shape[: array.ndim - rank], -1)
