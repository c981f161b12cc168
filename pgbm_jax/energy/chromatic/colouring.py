"""Graph colouring: splits a block's units into colours, within which no two units share an edge."""

import dataclasses
import functools
import itertools
import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pgbm_jax.energy.topology import AllPairs, Edges, Graph, Offsets

SMALL_GRAPH = 2**16
"""With this few ends of edges, compiling takes longer than thousands of sweeps, so all colours get one shape."""


@dataclasses.dataclass(frozen=True, eq=False)
class Colouring:
    """The colours of one block.

    Attributes:
        colours: Each unit's colour, in the shape of one example's units.
        count: How many colours there are.
        damping: The damping of parallel mean-field, or None to update one colour at a time.
        degrees: How many edges each unit has, if all the block's graphs are lists of edges.
        is_sequential: Whether each unit is a colour, numbered as `ravel` does.
    """

    colours: np.ndarray
    count: int
    damping: float | None = None
    degrees: np.ndarray | None = None
    is_sequential: bool = False


@functools.lru_cache(maxsize=32)
def colouring(graphs: tuple[Graph, ...], shape: tuple[int, ...]) -> Colouring:
    """Colours the union of some graphs, on units of this shape."""
    units = math.prod(shape)
    dampings = [graph.damping for graph in graphs if not isinstance(graph, Edges) and graph.damping is not None]
    damping = max(dampings, default=None)
    listed = [graph.pairs for graph in graphs if isinstance(graph, Edges)]
    offsets = [offset for graph in graphs if isinstance(graph, Offsets) for offset in graph.steps]
    if any(isinstance(graph, AllPairs) for graph in graphs):
        return Colouring(np.arange(units, dtype=np.int32).reshape(shape), units, damping, is_sequential=True)
    if offsets:
        return Colouring(*_stripes(offsets, shape), damping)
    pairs = np.concatenate(listed)
    degrees = np.bincount(pairs.ravel(), minlength=units)
    adjacency = sparse.csr_array((np.ones(pairs.size, bool), (pairs.ravel(), pairs[:, ::-1].ravel())), (units, units))
    colours = _bipartition(adjacency)
    if colours is None:
        colours = _greedy(adjacency)
        if pairs.size <= SMALL_GRAPH:
            colours = _balanced(adjacency, colours)
    return Colouring(colours.reshape(shape), int(colours.max()) + 1, degrees=degrees)


def _stripes(offsets: list[tuple[int, ...]], shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """The fewest colours of the form (a i + b j) mod count. Padding a map changes no unit's colour."""
    rank = len(offsets[0])
    for count in itertools.count(2):
        tried = np.indices((count,) * rank).reshape(rank, -1)
        if (fits := (np.array(offsets) @ tried % count).all(0)).any():
            break
    slopes = tried[:, fits.argmax()]
    places = np.indices(shape, sparse=True)[:rank]
    colours = np.asarray(sum(slope * place for slope, place in zip(slopes, places, strict=True)) % count)
    return np.broadcast_to(colours.astype(np.min_scalar_type(count)), shape), count


def _bipartition(adjacency: sparse.csr_array) -> np.ndarray | None:
    """The 2-colouring of a bipartite graph, or None if a walk of odd length leads from a unit back to itself."""
    by_parity = sparse.block_array([[None, adjacency], [adjacency, None]])
    even, odd = csgraph.connected_components(by_parity, directed=False)[1].reshape(2, -1)
    return None if (even == odd).any() else (even > odd).astype(np.int32)


def _greedy(adjacency: sparse.csr_array) -> np.ndarray:
    """Greedy colouring by falling degree (Welsh and Powell, 1967): each unit takes the first colour that is free."""
    starts = adjacency.indptr.tolist()
    colours = [-1] * adjacency.shape[0]
    for unit in np.argsort(-np.diff(starts), kind="stable").tolist():
        taken = {colours[other] for other in adjacency.indices[starts[unit] : starts[unit + 1]].tolist()}
        colour = 0
        while colour in taken:
            colour += 1
        colours[unit] = colour
    return np.array(colours, np.int32)


def _balanced(adjacency: sparse.csr_array, colours: np.ndarray) -> np.ndarray:
    """Moves units out of the larger colours, which leaves less to pad. Units of high degree stay together."""
    sizes = np.bincount(colours)
    for unit in np.argsort(np.diff(adjacency.indptr), kind="stable").tolist() * 2:
        if sizes[colours[unit]] <= math.ceil(sizes.mean()):
            continue
        sizes[colours[unit]] -= 1
        candidates = sizes.copy()
        candidates[colours[adjacency.indices[adjacency.indptr[unit] : adjacency.indptr[unit + 1]]]] = len(colours)
        if candidates.min() < sizes[colours[unit]]:
            colours[unit] = candidates.argmin()
        sizes[colours[unit]] += 1
    return colours
