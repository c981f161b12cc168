"""Inference over more rows than fit on the device."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def map_rows(function: Callable[[Any], Any], rows: Any, chunk_size: int = 500) -> Any:
    """Applies a batch function to arrays chunk by chunk, and joins its results as NumPy arrays.

    The last chunk is padded, so a jitted function compiles once and a row's result never depends on its place.
    `rows` is an array, which may be memory-mapped, or a tree of arrays of one length.
    """
    count = len(jax.tree.leaves(rows)[0])
    if not count:
        raise ValueError("There are no rows to work on.")
    joined: list[np.ndarray] = []
    for first in range(0, count, chunk_size):
        indices = np.minimum(np.arange(first, first + chunk_size), count - 1)
        results, structure = jax.tree.flatten(function(jax.tree.map(lambda array, at=indices: array[at], rows)))
        joined = joined or [np.empty((count, *result.shape[1:]), result.dtype) for result in results]
        for whole, result in zip(joined, results, strict=True):
            whole[first : first + chunk_size] = np.asarray(result)[: count - first]
    return jax.tree.unflatten(structure, joined)
