"""Terms of an energy, and their composition. A term is a frozen description: parameters are always passed in."""

import abc
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import products
from pgbm_jax.energy.blocks import Block, State, View
from pgbm_jax.energy.chromatic.local_fields import LocalField, Sweeping
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.topology import Edges, Graph, Offsets
from pgbm_jax.energy.units import Gaussian, Pooled

PRECISION_FLOOR = 1e-2  # Caps the variance at 100, so that one large step cannot make a Gaussian improper.

Params = Any
"""An array for a leaf term, and a dictionary of its parts' parameters for a composition."""


class Term(abc.ABC):
    """A part of an energy, or a whole model. It must be affine in the statistics of each block that is inferred.

    To add a kind of term, subclass this as a frozen dataclass with `blocks`, `init` and `energy`, and with
    `weight_mask` if some of its parameters must not decay. One that joins a block's units to each other declares
    `graphs`, and need only be affine in units that share no edge. Each term is checked when a model is first used.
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

    @property
    def graphs(self) -> Mapping[str, Graph]:
        """For each block that a leaf term joins to itself, by name: which of its units may multiply each other."""
        return {}

    @property
    def context_names(self) -> tuple[str, ...]:
        """The blocks that a leaf term needs as given. A user's term may omit this, since the check finds them."""
        return ()

    def local_field(self, params: Params, state: State, sweeping: Sweeping) -> LocalField:
        """What the term adds to the natural parameters of a coupled block, for a few of its units at a time.

        It is optional, and only saves time. By default the whole energy is differentiated for each colour.
        """
        return sweeping.differentiated(self, params, state)

    def weight_mask(self) -> Any:
        """Which parameters `weight_decay` acts on: True for all, False for none, or a tree of these like them."""
        return True

    def leaves(self) -> Iterator[tuple[tuple[str, ...], "Term"]]:
        """The terms that are not compositions, each with its path in the parameters."""
        yield (), self

    def map_leaves(self, function: Callable[["Term"], Any]) -> Any:
        """A tree shaped like the parameters, with `function` of each leaf term."""
        return function(self)

    def couples(self, name: str) -> bool:
        """Whether the term joins the units of this block to each other."""
        return any(name in leaf.graphs for _, leaf in self.leaves())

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
        return jnp.full(self.view.block.fixed_shape, as_floats(self.initial), float)

    def energy(self, params: Array, state: State) -> Array:
        return -sum_trailing(self.view.value(state) * params, self.view.block.rank)

    def weight_mask(self) -> bool:
        return False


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
        return sum_trailing(self.view.square(state) * (float(self.floor) + jnp.exp(params)), self.view.block.rank) / 2

    def weight_mask(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class Coupling(Term):
    """Weights between two views."""

    source: View
    target: View
    scale: float
    dtype: str

    def __post_init__(self) -> None:
        if self.dtype not in products.DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(products.DTYPES)}, not {self.dtype!r}.")

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.source.blocks + self.target.blocks


@dataclasses.dataclass(frozen=True)
class Dense(Coupling):
    """See `dense`."""

    def init(self, key: Array) -> Array:
        sizes = [math.prod(view.block.fixed_shape) for view in (self.source, self.target)]
        return as_floats(self.scale) * jax.random.normal(key, sizes)

    def energy(self, params: Array, state: State) -> Array:
        source, target = (flat_trailing(view.value(state), view.block.rank) for view in (self.source, self.target))
        return -sum_trailing(products.product(source, params, self.dtype) * target, 1)


@dataclasses.dataclass(frozen=True)
class Conv(Coupling):
    """See `conv`."""

    size: int

    def init(self, key: Array) -> Array:
        sides = (self.size,) * self.source.block.map_rank
        shape = (*sides, *self.source.block.fixed_shape, *self.target.block.fixed_shape)
        return as_floats(self.scale) * jax.random.normal(key, shape)

    def energy(self, params: Array, state: State) -> Array:
        response = products.correlation(self.source.value(state), params, self.dtype)
        return -sum_trailing(response * self.target.value(state), self.target.block.rank)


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

    def local_field(self, params: Params, state: State, sweeping: Sweeping) -> LocalField:
        coupling = [name for name, term in self.parts if term.couples(sweeping.name)]
        fields = [term.local_field(params[name], state, sweeping) for name, term in self.parts if name in coupling]
        if others := tuple((name, term) for name, term in self.parts if name not in coupling):
            fields.append(sweeping.differentiated(Composition(others), params, state))
        return functools.reduce(LocalField.plus, fields)

    def weight_mask(self) -> dict[str, Any]:
        return {name: term.weight_mask() for name, term in self.parts}

    def leaves(self) -> Iterator[tuple[tuple[str, ...], Term]]:
        for name, term in self.parts:
            yield from (((name, *path), leaf) for path, leaf in term.leaves())

    def map_leaves(self, function: Callable[[Term], Any]) -> dict[str, Any]:
        return {name: term.map_leaves(function) for name, term in self.parts}


def bias(units: Block | View, initial: float = 0.0) -> Term:
    """E = -b'x. The positions of a map share their bias.

    Args:
        units: A block, or a gated view of one.
        initial: The starting value of b, which has the shape of one example, or of one position of a map.

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Bernoulli, Block, bias
        >>> bias(Block("h", Bernoulli(), (2,)), initial=-1).init(jax.random.key(0)).tolist()
        [-1.0, -1.0]
    """
    return checked(Bias(as_view(units), initial))


def precision(units: Block | View, initial: float = 1.0, floor: float = PRECISION_FLOOR) -> Term:
    """E = sum_i p_i x_i^2 / 2 for Gaussian units. The parameter is log(p - floor), so p stays above `floor`.

    Args:
        units: A block of Gaussian units, or a gated view of one.
        initial: The starting value of p, which is one over the variance.
        floor: The least value of p.

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Block, Gaussian, conditional, precision
        >>> term = precision(Block("v", Gaussian()), initial=4)
        >>> round(float(conditional(term, term.init(jax.random.key(0)), {}, "v").square), 3)
        0.25
    """
    view = as_view(units)
    if not isinstance(view.block.unit, Gaussian):
        raise ValueError(f"A precision needs Gaussian units, and {view.block.name!r} has {view.block.unit}.")
    if not 0 <= floor < initial:
        raise ValueError(f"The initial precision {initial} must exceed the floor {floor}, which must be 0 or more.")
    return checked(Precision(view, initial, floor))


def dense(source: Block | View, target: Block | View, scale: float = 0.02, dtype: str = "float32") -> Term:
    """E = -x'Wh, with W of shape [source units, target units].

    Args:
        source: The block or gated view x. Its axes are flattened.
        target: The block or gated view h.
        scale: W starts at `scale` * N(0, 1).
        dtype: "float32", or "bfloat16" for products that read bfloat16. Parameters and sums stay in float32.

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Bernoulli, Block, dense
        >>> dense(Block("v", Bernoulli(), (3, 2)), Block("h", Bernoulli(), (4,))).init(jax.random.key(0)).shape
        (6, 4)
    """
    term = Dense(as_view(source), as_view(target), scale, dtype)
    if any(view.block.map_rank for view in (term.source, term.target)):
        raise ValueError("A dense term needs blocks of a fixed size. Join maps with conv.")
    return checked(term)


def conv(source: Block | View, target: Block | View, size: int, scale: float = 0.02, dtype: str = "float32") -> Term:
    """E = -sum h * (x correlated with W), for maps of shape (None, None, channels) or signals of (None, channels).

    W has shape [size, size, source channels, target channels], with one `size` fewer for signals. Filters are centred,
    and read zeros past the edge.

    Args:
        source: The map or gated view x.
        target: The map or gated view h, which has the same positions.
        size: The filters' side.
        scale: W starts at `scale` * N(0, 1).
        dtype: As for `dense`.

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Block, Gaussian, Pooled, conv
        >>> v, h = Block("v", Gaussian(), (None, None, 3)), Block("h", Pooled(2), (None, None, 8))
        >>> conv(v, h, size=5).init(jax.random.key(0)).shape
        (5, 5, 3, 8)
    """
    term = Conv(as_view(source), as_view(target), scale, dtype, size)
    for block in (term.source.block, term.target.block):
        if block.map_rank not in (1, 2) or block.rank != block.map_rank + 1:
            raise ValueError(
                f"conv needs shape (None, None, channels) or (None, channels), and {block.name!r} has {block.shape}."
            )
        if block.map_rank != term.source.block.map_rank:
            raise ValueError(f"conv needs two images or two signals, not {term.source.block.shape} and {block.shape}.")
    return checked(term)


def compose(**parts: Term) -> Term:
    """The sum of terms. Its parameters are a dictionary under the same names.

    Args:
        **parts: Terms, or other compositions. They share the blocks that have the same name.

    Returns:
        The model, which is a term itself.

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Bernoulli, Block, bias, compose, dense
        >>> v, h = Block("v", Bernoulli(), (6,)), Block("h", Bernoulli(), (4,))
        >>> rbm = compose(weights=dense(v, h), visible_bias=bias(v), hidden_bias=bias(h))
        >>> {name: array.shape for name, array in rbm.init(jax.random.key(0)).items()}
        {'weights': (6, 4), 'visible_bias': (6,), 'hidden_bias': (4,)}
    """
    if not parts:
        raise ValueError("A composition needs at least one term.")
    for _, leaf in (composition := Composition(tuple(parts.items()))).leaves():
        checked(leaf)
    if name := _repeated_name(composition.blocks):
        raise ValueError(f"Two different blocks are both named {name!r}.")
    return composition


def params_at(params: Params, path: tuple[str, ...]) -> Params:
    """The parameters of the leaf term with this path."""
    return functools.reduce(operator.getitem, path, params)


def checked(leaf: Term) -> Term:
    """Returns the term. It refuses one that reads a block twice, or whose graphs do not suit its blocks."""
    if name := _repeated_name(leaf.blocks):
        raise ValueError(
            f"A term reads block {name!r} twice, so its units would not be independent given the rest. "
            "Join a block to itself with pairwise, neighbours or affinity."
        )
    for name, graph in leaf.graphs.items():
        _check_graph(leaf.block(name), graph)
    return leaf


def _check_graph(block: Block, graph: Graph) -> None:
    if not isinstance(graph, Graph):
        raise ValueError(f"The graph of {block.name!r} must be Edges, Offsets or AllPairs, not {type(graph).__name__}.")
    if isinstance(block.unit, Pooled):
        raise ValueError(f"The pooled units of {block.name!r} are drawn pool by pool, and cannot be coupled.")
    if isinstance(graph, Offsets) and len(graph.steps[0]) != block.map_rank:
        raise ValueError(f"Offsets need a step for each None in {block.name!r}'s shape {block.shape}: {graph.steps}.")
    if isinstance(graph, Edges):
        if block.map_rank:
            raise ValueError(f"Edges need a block of a fixed size, and {block.name!r} is a map. Use neighbours.")
        units = math.prod(size for size in block.shape if size)
        if (last := graph.pairs.max(initial=0)) >= units:
            raise ValueError(f"An edge ends at unit {last}, and those of {block.name!r} run from 0 to {units - 1}.")


def _repeated_name(blocks: tuple[Block, ...]) -> str | None:
    names = [block.name for block in blocks]
    return next((name for name in names if names.count(name) > 1), None)


def as_view(units: Block | View) -> View:
    """A block as its ungated view."""
    return units if isinstance(units, View) else View(units)


def sum_trailing(array: Array, rank: int) -> Array:
    """The sum over the last `rank` axes."""
    return array.sum(tuple(range(-rank, 0)))


def flat_trailing(array: Array, rank: int) -> Array:
    """The array with its last `rank` axes joined into one."""
    return array.reshape(*array.shape[: array.ndim - rank], -1)
