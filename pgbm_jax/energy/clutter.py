"""The robust form of an energy: its input becomes hidden, and is seen through a layer of clutter.

This follows the robust Boltzmann machine (Tang, Salakhutdinov and Hinton, 2012). There the clutter is learned from the
training set. Here each example has its own, under conjugate priors, so it need never have been met before.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from pgbm_jax.energy.blocks import Block, PaddedState, State
from pgbm_jax.energy.dirichlet import Dirichlet
from pgbm_jax.energy.discretised import discretised
from pgbm_jax.energy.evidence import aligned
from pgbm_jax.energy.products import matmul
from pgbm_jax.energy.real_emission import SCALES, RealEmission
from pgbm_jax.energy.terms import Term, bias, compose
from pgbm_jax.energy.topology import Edges, Graph, Offsets
from pgbm_jax.energy.units import Categorical, Context, Gaussian, Pooled, Switch

_LEVELS = 16
_CONCENTRATION = 0.2  # Of the histogram's Dirichlet prior. Below 1 it expects few levels, as in most clutter.
_REAL_COUNT = 2.0  # The prior count of a level for real values, so that flat stretches are not called clutter.
_COLOUR_LEVELS = 6
_MOST_CELLS = 4096
_SHARPNESS = 8.0  # At the start, a sound value is e^8 times as likely to be seen as it is than as its opposite.


def robust(
    model: Term,
    name: str = "v",
    *,
    levels: int | None = None,
    span: tuple[float, float] = (0.0, 1.0),
    image_shape: Sequence[int] | None = None,
    edges: ArrayLike | None = None,
    clutter: float = 0.5,
    behind: bool | None = None,
) -> Term:
    """The robust form of any energy. `inference.restore` infers the clean input under it.

    The block `name` is now hidden, and these are added:

    - "seen": the values that are given. They are one-hot over their levels, unless the clean units are Gaussian.
    - "cover": a switch for each value, or for each pixel of Gaussian units. In state 1, the layer of clutter is there.
    - "depth": in state 0 that layer lies in front. In state 1 it lies behind, and shows only where the clean unit
      is in its first state, such as a black ground.
    - "histogram": the example's own log-probabilities of the clutter's levels.
    - "rates": its own log-probabilities of a switch's state, given that of its neighbour.
    - "noise" and "scales", for Gaussian units: the scale of each pixel's noise, and the example's shares of those.

    Args:
        model: The energy of clean examples. Its parameters go under "clean".
        name: Its input block. Gaussian units stay as they are. Other real ones get a state for each level.
        levels: How many evenly spaced values the histogram tells apart. By default 16, or the states of categorical
            units, or 6 in each colour of Gaussian pixels.
        span: The lowest and the highest of those values. Gaussian units may lie beyond it.
        image_shape: [length], [height, width] or [height, width, channels], to couple the switches of a block of a
            fixed size to their nearest neighbours. Those of a map are always coupled. `restore` then takes images,
            or the flat rows of the clean block.
        edges: Or integers [edges, 2], to couple them along a graph, as for `pairwise`.
        clutter: The share of clutter to expect. Each example infers its own, and every switch gains these log-odds.
        behind: Whether clutter may lie behind. By default it may, but not for Gaussian units.

    Returns:
        A model whose parameter "emission" has the logits [clean states, levels] of what is seen of a value that no
        clutter hides, or for Gaussian units the log-variances of the noise. The other parameters are the priors'
        concentrations less 1, and need no training.

    Example:
        >>> import jax
        >>> from pgbm_jax import energy, models
        >>> model = energy.robust(models.rbm(784, 500), image_shape=(28, 28))
        >>> [block.name for block in model.blocks]
        ['v', 'h', 'seen', 'cover', 'depth', 'histogram', 'rates']
    """
    clean = model.block(name)
    span = float(span[0]), float(span[1])
    image_shape = None if image_shape is None else tuple(map(int, image_shape))
    if isinstance(clean.unit, Pooled):
        raise ValueError(f"The units of {name!r} are pooled, and a robust input needs units that stand alone.")
    if not 0 < clutter < 1:
        raise ValueError(f"clutter is a share between 0 and 1, not {clutter}.")
    if (levels is not None and levels < 2) or not span[0] < span[1]:
        raise ValueError(f"There must be two levels or more, and a span that rises, not {levels} and {span}.")
    shape, graph = _layout(clean, image_shape, edges)
    rates = Block("rates", Dirichlet(2), (len(graph.steps) if isinstance(graph, Offsets) else 1, 2))
    if type(clean.unit) is Gaussian:
        real = _real_emission(clean, shape, levels, span, image_shape, bool(behind))
        return compose(
            clean=model,
            emission=real,
            transitions=Transitions(real.cover, rates, graph, float(clutter)),
            histogram_prior=bias(real.histogram, _REAL_COUNT / real.levels ** (real.channels - 1) - 1),
            scales_prior=bias(real.scales),
        )
    is_numeric = not isinstance(clean.unit, Categorical)
    states = _LEVELS if is_numeric else clean.unit.event_shape[0]
    levels = states if levels is None else levels
    if not is_numeric and levels != states:
        raise ValueError(f"The categories of {name!r} are seen as they are, so levels must be {states}, not {levels}.")
    if clean.unit.cardinality is None:
        model = discretised(model, name, np.linspace(*span, levels).tolist())
    cover = Block("cover", Switch(2), shape)
    histogram = Block("histogram", Dirichlet(levels))
    seen = Block("seen", Categorical(levels), shape)
    depth = Block("depth", Switch(2))
    return compose(
        clean=model,
        emission=Emission(
            model.block(name), seen, cover, depth, histogram, is_numeric, span, image_shape, behind is not False
        ),
        transitions=Transitions(cover, rates, graph, float(clutter)),
        histogram_prior=bias(histogram, _CONCENTRATION - 1),
    )


@dataclasses.dataclass(frozen=True)
class Emission(Term):
    """E = -log P(seen | the rest): by the example's histogram where clutter shows, and else by the clean state."""

    clean: Block
    seen: Block
    cover: Block
    depth: Block
    histogram: Block
    is_numeric: bool
    span: tuple[float, float]
    image_shape: tuple[int, ...] | None = None
    may_lie_behind: bool = True

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.clean, self.seen, self.cover, self.depth, self.histogram

    def init(self, key: Array) -> Array:
        states, levels = (block.unit.cardinality or 0 for block in (self.clean, self.seen))
        if states == levels:
            return _SHARPNESS * jnp.eye(levels)
        return -_SHARPNESS * jnp.abs(jnp.linspace(0, 1, states)[:, None] - jnp.linspace(0, 1, levels))

    def weight_mask(self) -> bool:
        return False

    def energy(self, params: Array, state: State) -> Array:
        (seen,) = state[self.seen.name]
        (histogram,) = state[self.histogram.name]
        flat = seen.reshape(*histogram.shape[:-1], -1, seen.shape[-1])
        as_clutter = matmul(flat, histogram[..., None]).reshape(seen.shape[:-1])
        total = jnp.zeros(())
        for logs, (shown, hidden) in zip(jax.nn.log_softmax(params), self.split(state), strict=True):
            total += shown * matmul(seen, logs) + hidden * as_clutter
        return -total.sum(tuple(range(-len(self.seen.shape), 0)))

    def split(self, state: State) -> Iterator[tuple[Array, Array]]:
        """For each clean state, the probabilities that a unit is in that state and shown, and in it and hidden."""
        clear, covered = state[self.cover.name]
        front, behind = (jnp.expand_dims(part, range(-len(self.cover.shape), 0)) for part in state[self.depth.name])
        if not self.may_lie_behind:
            front, behind = front + behind, 0 * behind
        value = self.clean.unit.value(state[self.clean.name])
        ground, *figure = (part.reshape(clear.shape) for part in self.indicators(value))
        yield ground * clear, ground * covered
        for part in figure:
            yield part * (clear + covered * behind), part * covered * front

    def indicators(self, value: Array) -> Sequence[Array]:
        """For each clean state, the probability that units of this mean are in it."""
        unit = self.clean.unit
        if unit.event_shape:
            return jnp.unstack(value, axis=-1)
        first, second = (unit.numbered(jnp.array(number, float)) for number in (0, 1))
        return (second - value) / (second - first), (value - first) / (second - first)


@dataclasses.dataclass(frozen=True)
class Transitions(Term):
    """E = -log P(each switch | its neighbour), under the example's own rates. Its parameters are their prior's counts.

    On a path this is a Markov chain. A switch that has several earlier neighbours takes the geometric mean of their
    predictions. So it is an Ising model whose field and couplings are inferred: strong for blots, and none for specks.
    """

    cover: Block
    rates: Block
    graph: Edges | Offsets | None
    expected: float = 0.5

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.cover, self.rates

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return {self.cover.name: self.graph} if self.graph else {}

    def init(self, key: Array) -> Array:
        return jnp.zeros(self.rates.fixed_shape)

    def weight_mask(self) -> bool:
        return False

    def energy(self, params: Array, state: State) -> Array:
        (rates,) = state[self.rates.name]
        rank = len(self.cover.shape)
        covered = state[self.cover.name][1]
        sizes = covered.shape[covered.ndim - rank :]
        exists = jnp.ones(sizes)
        if isinstance(state, PaddedState) and self.cover.map_rank:
            exists *= aligned(state.present, covered)
        covered, exists = (part.reshape(*part.shape[: part.ndim - rank], -1) for part in (covered, exists))
        total = (params * rates).sum((-3, -2, -1)) + float(special.logit(self.expected)) * covered.sum(-1)
        for direction, (starts, ends, weights) in enumerate(self._edges(sizes)):
            weights = weights * exists[..., starts] * exists[..., ends]
            before, after = covered[..., starts] if self.graph else 0, covered[..., ends]
            (stays_clear, begins), (stops, stays) = jnp.moveaxis(rates[..., direction, :, :, None], (-3, -2), (0, 1))
            fields = before * (stops - stays_clear) + after * (begins - stays_clear)
            logs = stays_clear + fields + before * after * (stays + stays_clear - begins - stops)
            total += (weights * logs).sum(-1)
        return -total

    def _edges(self, sizes: tuple[int, ...]) -> Iterator[tuple[Any, Any, Any]]:
        """For each direction: where its edges start and end among the flattened switches, and their weights."""
        if isinstance(self.graph, Offsets):
            for axis in range(count := len(self.graph.steps)):
                step = math.prod(sizes[axis + 1 :])
                yield slice(-step), slice(step, None), (np.indices(sizes)[axis].ravel()[step:] > 0) / count
        elif self.graph:
            starts, ends = np.sort(self.graph.pairs).T
            yield starts, ends, 1 / np.bincount(ends)[ends]
        else:
            yield slice(None), slice(None), 1.0


def _real_emission(
    clean: Block,
    shape: tuple[int | None, ...],
    levels: int | None,
    span: tuple[float, float],
    image_shape: tuple[int, ...] | None,
    behind: bool,
) -> RealEmission:
    units = shape[: shape.count(None)] or shape
    channels = math.prod(size or 1 for size in shape[len(units) :])
    levels = levels or (_LEVELS if channels == 1 else _COLOUR_LEVELS)
    if levels**channels > _MOST_CELLS:
        raise ValueError(f"{channels} channels of {levels} levels make over {_MOST_CELLS} cells. Give fewer levels.")
    return RealEmission(
        clean,
        Block("seen", Context(), shape),
        Block("cover", Switch(2), units),
        Block("noise", Switch(SCALES), units),
        Block("scales", Dirichlet(SCALES)),
        Block("histogram", Dirichlet(levels**channels)),
        Block("depth", Switch(2)) if behind else None,
        levels,
        span,
        image_shape,
    )


def _layout(
    clean: Block, image_shape: Sequence[int] | None, edges: ArrayLike | None
) -> tuple[tuple[int | None, ...], Edges | Offsets | None]:
    """The shape of the switches, and their graph."""
    if bool(clean.map_rank) + (image_shape is not None) + (edges is not None) > 1:
        raise ValueError("Switches are coupled in one way only: as a map, by image_shape or along edges.")
    shape = clean.shape
    if image_shape is not None:
        if len(image_shape) not in (1, 2, 3) or math.prod(image_shape) != math.prod(clean.sized(())):
            raise ValueError(f"The units {shape} of {clean.name!r} make no image of the shape {tuple(image_shape)}.")
        shape = (*[None for _ in image_shape[:2]], *image_shape[2:])
    if rank := shape.count(None):
        return shape, Offsets(tuple(map(tuple, np.eye(rank, dtype=int).tolist())))
    return shape, None if edges is None else Edges(edges)  # type: ignore[arg-type]
