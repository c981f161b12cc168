"""Graphs on the units of one block. A term that joins a block to itself declares one of them."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence

import jax
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Edges:
    """A list of edges. It compares and hashes by content, so a model that holds it is still a value.

    Attributes:
        pairs: Integers of shape [edges, 2]. They number the block's units as `ravel` does.
    """

    pairs: np.ndarray

    def __post_init__(self) -> None:
        if isinstance(self.pairs, jax.core.Tracer):
            raise ValueError("Edges are a model's structure, and cannot be traced. Build the model outside jit.")
        pairs = np.asarray(self.pairs) if np.size(self.pairs) else np.zeros((0, 2), int)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
            raise ValueError(f"Edges must be integers of shape [edges, 2], not {pairs.dtype} of shape {pairs.shape}.")
        if pairs.size and not 0 <= pairs.min() <= pairs.max() < 2**30:
            raise ValueError(f"Edges number units from 0 to 2^30, and these run from {pairs.min()} to {pairs.max()}.")
        if len(loops := np.flatnonzero(pairs[:, 0] == pairs[:, 1])):
            raise ValueError(f"Edge {loops[0]} joins unit {pairs[loops[0], 0]} to itself. Drop it, or use a bias.")
        pairs = pairs.astype(np.int32, order="C")
        pairs.flags.writeable = False
        object.__setattr__(self, "pairs", pairs)

    @functools.cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(self.pairs.tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edges) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Edges({len(self.pairs)} pairs, {self._digest.hex()[:16]})"


@dataclasses.dataclass(frozen=True)
class Offsets:
    """Joins each position of a map to those at fixed offsets from it.

    Attributes:
        steps: One tuple for each offset, with a step along each axis of the map.
        damping: With a number, mean-field updates all units at once, and keeps that share of their old means.
    """

    steps: tuple[tuple[int, ...], ...]
    damping: float | None = None

    def __post_init__(self) -> None:
        rows = [np.asarray(offset) for offset in self.steps]
        is_valid = all(row.ndim == 1 and row.dtype.kind in "iu" and row.any() for row in rows)
        if not is_valid or len({row.shape for row in rows}) != 1:
            raise ValueError(f"Offsets must be tuples of whole numbers, of one length, none all zeros: {self.steps}.")
        object.__setattr__(self, "steps", tuple(tuple(row.tolist()) for row in rows))
        _check_damping(self.damping)


@dataclasses.dataclass(frozen=True)
class AllPairs:
    """Joins every unit of a block to every other.

    Attributes:
        damping: As for `Offsets`. With None, mean-field updates one unit at a time.
    """

    damping: float | None = 0.5

    def __post_init__(self) -> None:
        _check_damping(self.damping)


Graph = Edges | Offsets | AllPairs


def lattice_edges(shape: Sequence[int], periodic: bool = False) -> np.ndarray:
    """The edges between nearest neighbours of a chain, a square lattice or one of more axes.

    Args:
        shape: The lattice's sides. Its units are numbered as `ravel` does.
        periodic: Whether each axis of three or more units closes into a ring.

    Returns:
        Integers of shape [edges, 2]: those along the first axis, then those along the second, and so on.

    Example:
        >>> from pgbm_jax.energy import lattice_edges
        >>> lattice_edges((2, 2)).tolist()
        [[0, 2], [1, 3], [0, 1], [2, 3]]
    """
    units = np.arange(math.prod(map(int, shape)), dtype=np.int32).reshape(shape)
    along_axes = []
    for axis, side in enumerate(shape):
        pairs = np.stack([units, np.roll(units, -1, axis)], -1)
        starts = side if periodic and side > 2 else side - 1
        along_axes.append(pairs.take(np.arange(starts), axis).reshape(-1, 2))
    return np.concatenate(along_axes)


def _check_damping(damping: float | None) -> None:
    if damping is not None and not 0 <= damping < 1:
        raise ValueError(f"A damping is the share of the old means to keep, and must lie in [0, 1), not at {damping}.")
