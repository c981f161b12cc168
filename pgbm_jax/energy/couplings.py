"""Terms that join a block to itself. Each declares its graph, and is affine in the units of any one colour."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from pgbm_jax.energy import products
from pgbm_jax.energy.blocks import Block, PaddedState, State
from pgbm_jax.energy.chromatic.adjacency import Visit, unfolded, weights_by_slot
from pgbm_jax.energy.chromatic.local_fields import ByColour, ByTile, LocalField, Sweeping, Tile, on_values
from pgbm_jax.energy.evidence import aligned
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params, Term, checked, sum_trailing
from pgbm_jax.energy.topology import AllPairs, Edges, Graph, Offsets
from pgbm_jax.energy.units import Statistics, Switch, Unit

_MOST_SUBTRACTED_FEATURES = 16  # Enough for places and colours. Learned features are many, and need a matrix product.


@dataclasses.dataclass(frozen=True)
class Pairwise(Term):
    """See `pairwise`."""

    units: Block
    edges: Edges
    initial: float

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.units,)

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return {self.units.name: self.edges}

    def init(self, key: Array) -> Array:
        return jnp.full(len(self.edges.pairs), as_floats(self.initial), float)

    def energy(self, params: Array, state: State) -> Array:
        statistics = state[self.units.name]
        first, second = unfolded(self.edges.pairs.T)
        parts = [_as_rows(part, len(self.units.shape)) for part in _bonding(self.units.unit, statistics)]
        return -(params * _sum([(part[..., first, :] * part[..., second, :]).sum(-1) for part in parts])).sum(-1)

    def local_field(self, params: Array, state: State, sweeping: Sweeping) -> LocalField:
        """Gathers each unit's neighbours. The gradient of the whole energy would be a slow scatter."""
        if not isinstance(sweeping, ByColour) or sweeping.name != self.units.name:
            return super().local_field(params, state, sweeping)
        weights = jnp.asarray(params)
        by_slot = weights_by_slot(sweeping.ordering, self.edges, weights)

        def on_place(packed: Statistics, visit: Visit) -> Statistics:
            return _on_bonding(sweeping.unit, packed, lambda part: visit.field(self.edges, weights, by_slot, part))

        return LocalField(on_place)


@dataclasses.dataclass(frozen=True)
class _KernelCoupling(Term):
    """Couplings whose weights may fall with the distance between the features of their two ends."""

    units: Block
    features: Block | None
    width: float
    initial: float

    def __post_init__(self) -> None:
        if not self.width > 0:
            raise ValueError(f"The width of a kernel must be positive, not {self.width}.")

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.units,) if self.features is None else (self.units, self.features)

    @property
    def context_names(self) -> tuple[str, ...]:
        return tuple(block.name for block in self.blocks[1:])

    def weight_mask(self) -> Any:
        return self.features is None or {"weights": True, "log_width": False}

    def _params(self, shape: tuple[int, ...]) -> Params:
        weights = jnp.full(shape, as_floats(self.initial), float)
        if self.features is None:
            return weights
        return {"weights": weights, "log_width": jnp.full((), math.log(self.width), float)}

    @staticmethod
    def _kernel(params: Params, squared_distances: Array) -> Array:
        return jnp.exp(-squared_distances * jnp.exp(-2 * params["log_width"]) / 2)


@dataclasses.dataclass(frozen=True)
class Neighbours(_KernelCoupling):
    """See `neighbours`."""

    offsets: Offsets

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return {self.units.name: self.offsets}

    def init(self, key: Array) -> Params:
        return self._params((len(self.offsets.steps),))

    def energy(self, params: Params, state: State) -> Array:
        weights = params if self.features is None else params["weights"]
        parts = _bonding(self.units.unit, state[self.units.name])
        inner_rank = len(self.units.shape) - self.units.map_rank + 1
        energies = []
        for at, offset in enumerate(self.offsets.steps):
            bonds = _sum([sum_trailing(jnp.multiply(*_ends(part, offset, inner_rank)), inner_rank) for part in parts])
            if self.features is not None:
                features = self.features.unit.value(state[self.features.name])
                bonds *= self._kernel(params, (jnp.subtract(*_ends(features, offset, 1)) ** 2).sum(-1))
            energies.append(-weights[at] * sum_trailing(bonds, len(offset)))
        return _sum(energies)


@dataclasses.dataclass(frozen=True)
class Affinity(_KernelCoupling):
    """See `affinity`."""

    features: Block
    pairs: AllPairs
    normalised: bool

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return {self.units.name: self.pairs}

    def init(self, key: Array) -> Params:
        return self._params(())

    def energy(self, params: Params, state: State) -> Array:
        vectors = jnp.concatenate(_bonding(self.units.unit, state[self.units.name]), -1)
        values = _as_rows(vectors, len(self.units.shape))
        return -params["weights"] * sum_trailing(values * products.matmul(self._matrix(params, state), values), 2) / 2

    def local_field(self, params: Params, state: State, sweeping: Sweeping) -> LocalField:
        """Reads only a tile's rows of the kernel."""
        if not isinstance(sweeping, ByTile) or sweeping.name != self.units.name:
            return super().local_field(params, state, sweeping)
        matrix = params["weights"] * self._matrix(params, state)

        def field(weights: Array, packed: Statistics) -> Statistics:
            def of_part(part: Array) -> Array:
                vectors = part.reshape(len(part), -1, *weights.shape[:-2])
                fields = jnp.einsum("...ij,je...->ie...", weights, vectors, precision=products.EXACT)
                return fields.reshape(-1, *part.shape[1:])

            return _on_bonding(sweeping.unit, packed, of_part)

        def within_tile(own: Statistics, tile: Tile, at: Array) -> Statistics:
            return field(tile.of(jax.lax.dynamic_slice_in_dim(matrix, tile.first + at, 1, -2), -1), own)

        return LocalField(lambda packed, tile: field(tile.of(matrix, -2), packed), within_tile)

    def _matrix(self, params: Params, state: State) -> Array:
        """The kernel of each pair of units, as [..., units, units]."""
        features = self.features.unit.value(state[self.features.name])
        present = jnp.ones_like(features[..., :1], bool)
        if isinstance(state, PaddedState) and self.units.map_rank:
            present &= aligned(state.present, present)
        rank = len(self.units.shape)
        features, present = _as_rows(features, rank), _as_rows(present, rank)[..., 0]
        distances = _squared_distances(features, present)
        kernel = jnp.where(jnp.eye(present.shape[-1], dtype=bool), 0, self._kernel(params, distances))
        if not self.normalised:
            return kernel
        # Each unit counts itself, so that no degree is near zero.
        scales = present / jnp.sqrt(1 + (kernel * present[..., None, :]).sum(-1))
        return kernel * scales[..., None] * scales[..., None, :]


def pairwise(units: Block, edges: ArrayLike, initial: float = 0.0) -> Term:
    """E = -sum_e w_e s_i s_j, over the edges e = (i, j) of any graph on a block's units.

    Between categorical units or switches, an edge's weight counts when its two ends agree.

    Args:
        units: A block of a fixed size.
        edges: Integers of shape [edges, 2], which number the units as `ravel` does. List each edge once: the weights
            of repeats add up.
        initial: The starting value of w, which has the shape [edges].

    Example:
        >>> import numpy as np
        >>> from pgbm_jax.energy import Block, Spin, pairwise, total_energy
        >>> chain = pairwise(Block("s", Spin(), (3,)), [[0, 1], [1, 2]])
        >>> float(total_energy(chain, np.array([1.0, 4.0]), {"s": np.array([1, 1, -1])}))
        3.0
    """
    return checked(Pairwise(_whole(units), Edges(edges), initial))  # type: ignore[arg-type]


def neighbours(
    units: Block,
    offsets: Sequence[Sequence[int]] | None = None,
    *,
    context: Block | None = None,
    width: float = 1.0,
    initial: float = 0.0,
    damping: float | None = None,
) -> Term:
    """E = -sum_d w_d sum_n s_n s_(n + d), over the positions n of a map of any size, and some offsets d.

    With a context u, each bond is also multiplied by a Gaussian kernel, exp(-|u_n - u_(n + d)|^2 / (2 width^2)).
    Categorical units and switches count when they agree, which with a context is a CRF's contrast-sensitive Potts
    term (Boykov and Jolly, 2001). Each channel is joined only to itself.

    Args:
        units: A map, whose shape starts with None.
        offsets: List each in one direction. By default the nearest neighbours: (1, 0) and (0, 1) on an image.
        context: A map with one more axis, of features such as a colour. It must always be given.
        width: The starting distance at which the kernel falls off.
        initial: The starting value of w.
        damping: With a number, mean-field updates all units at once, as for `affinity`. That is faster where many
            offsets need many colours.

    Returns:
        A term whose parameters are w, of shape [offsets]. With a context, they are "weights" and "log_width".

    Example:
        >>> import numpy as np
        >>> from pgbm_jax.energy import Block, Spin, neighbours, total_energy
        >>> term = neighbours(Block("s", Spin(), (None, None)))
        >>> float(total_energy(term, np.array([1.0, 10.0]), {"s": np.ones((2, 3))}))
        -43.0
    """
    rank = _whole(units).map_rank
    if not rank:
        raise ValueError(f"neighbours needs a map, and {units.name!r} has the fixed shape {units.shape}. Use pairwise.")
    _check_context(context, (None,) * rank)
    nearest = [[int(axis == moved) for axis in range(rank)] for moved in range(rank)]
    graph = Offsets(nearest if offsets is None else offsets, damping)  # type: ignore[arg-type]
    return checked(Neighbours(units, context, width, initial, graph))


def affinity(
    units: Block,
    context: Block,
    *,
    width: float = 1.0,
    initial: float = 0.0,
    normalised: bool = False,
    damping: float | None = 0.5,
) -> Term:
    """E = -w sum_(i < j) k_ij s_i s_j over all pairs, with the kernel k_ij = exp(-|u_i - u_j|^2 / (2 width^2)).

    On categorical units it is a fully connected CRF (Krähenbühl and Koltun, 2011). Memory grows with the square of the
    units, and so does the time of a Gibbs sweep, which draws one unit after another.

    Args:
        units: A block or a map s. Categorical units and switches count when they agree.
        context: A block u of the same shape with one more axis, of features. It must always be given.
        width: The starting distance at which the kernel falls off.
        initial: The starting value of w.
        normalised: Divides k_ij by sqrt(d_i d_j), where d_i sums k_ij over all j and i itself, so that one w suits
            any number of units. Padding does not count.
        damping: Mean-field updates all units at once, and keeps this share of their old means in every sweep but the
            last. With None, it updates one unit at a time.

    Returns:
        A term with the scalar parameters "weights" and "log_width".

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax.energy import Block, Context, Spin, affinity, total_energy
        >>> term = affinity(Block("s", Spin(), (3,)), Block("u", Context(), (3, 1)), initial=2)
        >>> given = {"s": np.ones(3), "u": np.array([[0.0], [0.0], [50.0]])}
        >>> float(total_energy(term, term.init(jax.random.key(0)), given))
        -2.0
    """
    _check_context(context, _whole(units).shape)
    return checked(Affinity(units, context, width, initial, AllPairs(damping), normalised))


def _squared_distances(features: Array, present: Array) -> Array:
    """|u_i - u_j|^2. Expanding the square cancels catastrophically far from zero, so it is avoided or centred."""
    if features.shape[-1] <= _MOST_SUBTRACTED_FEATURES:
        return _sum([(column[..., None] - column[..., None, :]) ** 2 for column in jnp.unstack(features, axis=-1)])
    shares = present / jnp.maximum(present.sum(-1, keepdims=True), 1)
    centred = features - (shares[..., None] * features).sum(-2, keepdims=True)
    squares = (centred**2).sum(-1)
    return (squares[..., None] + squares[..., None, :] - 2 * products.matmul(centred, centred.mT)).clip(0)


def _whole(units: Block) -> Block:
    if not isinstance(units, Block):
        raise ValueError(f"Couplings join the units of a whole Block, not of a {type(units).__name__}.")
    return units


def _check_context(context: Block | None, outer: tuple[int | None, ...]) -> None:
    if context is None:
        return
    shape = _whole(context).shape + context.unit.event_shape
    if shape[:-1] != outer or shape[-1] is None:
        raise ValueError(f"The context {context.name!r} needs the shape {outer} and an axis of features, not {shape}.")


def _bonding(unit: Unit, statistics: Statistics) -> list[Array]:
    """Arrays that hold a vector for each unit. The bond of two units is the sum of their vectors' dot products."""
    if isinstance(unit, Switch):
        return [part[..., None] for part in statistics]
    value = statistics[0]
    return [value.reshape(*value.shape[: value.ndim - len(unit.event_shape)], -1)]


def _on_bonding(unit: Unit, packed: Statistics, field: Callable[[Array], Array]) -> Statistics:
    """Natural parameters, from a field on each of the statistics that bond."""
    return tuple(map(field, packed)) if isinstance(unit, Switch) else on_values(field(packed[0]), packed)


def _ends(maps: Array, offset: tuple[int, ...], inner_rank: int) -> tuple[Array, Array]:
    """The maps at the start and at the end of each bond of one offset. `inner_rank` axes follow the positions."""

    def part(direction: int) -> Array:
        spans = [slice(None, -step) if step > 0 else slice(-step, None) for step in (direction * s for s in offset)]
        return maps[(..., *spans, *[slice(None)] * inner_rank)]

    return part(1), part(-1)


def _sum(arrays: Sequence[Array]) -> Array:
    return sum(arrays[1:], arrays[0])


def _as_rows(array: Array, rank: int) -> Array:
    """Joins the `rank` axes before the last."""
    return array.reshape(*array.shape[: -rank - 1], -1, array.shape[-1])
