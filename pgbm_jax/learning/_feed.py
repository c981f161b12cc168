"""Gets an epoch's batches to the devices, a chunk of steps at a time."""

import concurrent.futures
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pgbm_jax.energy.floats import as_batch, as_floats, is_too_wide
from pgbm_jax.learning._hosts import map_data

_MAX_CHUNK_STEPS = 200  # Enough to hide the cost of a call, and few enough to notice divergence or an interrupt.
_MAX_CHUNK_BYTES = 2**25  # A few streamed chunks are in memory at once.
_SHORTEST_SHARE = 8  # Chunks may be this many times shorter, if all then have one length and share a program.


class Chunk(NamedTuple):
    """The batches of some steps. `indices` and `weights` have the shape [steps, batch]."""

    data: Any
    indices: Array
    weights: Array
    first_step: np.int32


class Placement(NamedTuple):
    """Where the data is held, which is all that a compiled step has to know of a feed."""

    mesh: Mesh
    streamed: bool
    is_weighted: bool

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def batch(self, chunk: Chunk, step: Array | int) -> tuple[Any, Array]:
        """Under jit: one step's rows, split over the devices, and their weights."""
        rows = jax.tree.map(lambda array: array[step if self.streamed else chunk.indices[step]], chunk.data)
        split = NamedSharding(self.mesh, PartitionSpec("batch"))
        return jax.lax.with_sharding_constraint((rows, chunk.weights[step].astype(float)), split)


class Feed:
    """Holds the data on the devices, or streams it when some array is memory-mapped."""

    def __init__(self, data: Any, batch_size: int, devices: Sequence[jax.Device], repeats: int, weights: Any):
        arrays = jax.tree.leaves(data)
        lengths = {len(array) for array in arrays}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(f"The data needs arrays of one length, above 0, and has lengths {sorted(lengths)}.")
        self._rows = lengths.pop()
        self.weights = None if weights is None else _checked_weights(weights, self._rows)
        self._visited = None if self.weights is None else np.flatnonzero(self.weights)
        self.count = repeats * len(range(self._rows) if self._visited is None else self._visited)  # In one epoch.
        self.batch_size = min(batch_size, self.count)
        self.steps = math.ceil(self.count / self.batch_size)
        batch_bytes = self.batch_size * sum(array.nbytes for array in arrays) // self._rows
        streamed = any(isinstance(array, np.memmap) for array in arrays)
        most = max(1, min(self.steps, _MAX_CHUNK_STEPS, _MAX_CHUNK_BYTES // batch_bytes))
        fitting = (steps for steps in range(most, most // _SHORTEST_SHARE, -1) if self.steps % steps == 0)
        self._chunk_steps = next(fitting, most)
        self.placement = Placement(Mesh(np.array(devices), ("batch",)), streamed, weights is not None)
        self._data = data if streamed else self.replicate(jax.tree.map(self._in_whole_batches, as_batch(data)))
        # Decided on all rows, so that every streamed chunk has one type.
        self._too_wide = jax.tree.map(is_too_wide, self._data)

    def replicate(self, tree: Any) -> Any:
        """Copies arrays, which every process holds, to every device."""

        def place(array: Any) -> Array:
            local = np.asarray(array)
            return jax.make_array_from_callback(local.shape, self.placement.replicated, lambda _: local)

        return map_data(place, tree)

    def epoch(self, order: np.ndarray) -> Iterator[Chunk]:
        """The chunks that visit the rows in this order. The next one is read while the last is in use."""
        first_steps = range(0, self.steps, self._chunk_steps)
        with concurrent.futures.ThreadPoolExecutor(1) as reader:
            pending = reader.submit(self.chunk, order, 0)
            for first_step in first_steps[1:]:
                ready = pending.result()
                pending = reader.submit(self.chunk, order, first_step)
                yield ready
            yield pending.result()

    def chunk(self, order: np.ndarray, first_step: int) -> Chunk:
        steps = np.arange(first_step, min(first_step + self._chunk_steps, self.steps))
        places = steps[:, None] * self.batch_size + np.arange(self.batch_size)
        visits, weights = order[places % self.count], places < self.count
        indices = visits % self._rows
        if self.weights is not None and self._visited is not None:
            indices = self._visited[visits % len(self._visited)]
            weights = weights * self.weights[indices]
        data = self._data
        if self.placement.streamed:
            data = jax.tree.map(lambda array, wide: self._read(array, indices, wide), data, self._too_wide)
        indices, weights = self.replicate((indices.astype(np.int32), weights))
        return Chunk(data, indices, weights, np.int32(first_step))

    def _in_whole_batches(self, array: Any) -> Any:
        """Pads small data with rows that are never read, so that sets of nearly one size share a compiled step."""
        if array.nbytes > _MAX_CHUNK_BYTES:
            return array
        return np.pad(array, [(0, -self._rows % self.batch_size)] + [(0, 0)] * (array.ndim - 1))

    def _read(self, array: np.ndarray, indices: np.ndarray, is_wide: bool) -> Array:
        """Each process reads only the rows of its own devices, where the batch divides among them."""
        divides = self.batch_size % self.placement.mesh.size == 0
        sharding = NamedSharding(self.placement.mesh, PartitionSpec(None, "batch" if divides else None))
        shape = indices.shape + array.shape[1:]
        convert = as_floats if is_wide else np.asarray
        return jax.make_array_from_callback(shape, sharding, lambda part: convert(array[indices[(part or ())[:2]]]))


def _checked_weights(given: Any, rows: int) -> np.ndarray:
    """Rows' weights, scaled so that those above 0 have a mean of 1."""
    weights = np.asarray(given, float)
    if weights.shape != (rows,):
        raise ValueError(f"weights needs one number for each of the {rows} rows, and has the shape {weights.shape}.")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise ValueError("The rows' weights must be finite and not below 0, and some must be above it.")
    return (weights / weights[weights > 0].mean()).astype(np.float32)
