"""Turns integers into floats before JAX sees them. JAX would cut them to 32 bits, and let narrow ones overflow."""

from typing import Any

import jax
import numpy as np

from pgbm_jax.energy.evidence import as_array


def as_floats(value: Any) -> Any:
    """A number, an array or a tree of arrays, with floats for its integers. A plain list or tuple is one array."""
    return jax.tree.map(_floats, as_array(value) if type(value) in (list, tuple) else value)


def with_arrays(tree: Any) -> Any:
    """A tree in which each list of plain numbers has become one array."""
    return jax.tree.map(lambda node: np.asarray(node) if _is_numbers(node) else node, tree, is_leaf=_is_numbers)


def is_too_wide(array: Any) -> bool:
    """Whether these are integers that JAX cannot hold."""
    if not isinstance(array, np.ndarray | np.generic | int):
        return False
    array = np.asarray(array)
    if array.dtype.kind not in "iu" or array.itemsize < 8 or not array.size:
        return array.dtype == object  # NumPy's type for integers past 64 bits.
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype))
    return bool(array.min() < limits.min or array.max() > limits.max)


def as_batch(tree: Any) -> Any:
    """Data of any kind, with floats only for integers that JAX cannot hold. The others may be labels or indices."""
    return jax.tree.map(lambda array: _floats(array) if is_too_wide(array) else array, with_arrays(tree))


def _is_numbers(node: Any) -> bool:
    return type(node) is list and bool(node) and all(np.isscalar(part) or _is_numbers(part) for part in node)


def _floats(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return leaf.astype(float) if jax.dtypes.issubdtype(leaf.dtype, np.integer) or leaf.dtype == bool else leaf
    if isinstance(leaf, int):
        return float(leaf)
    if hasattr(leaf, "__array__") and np.asarray(leaf).dtype.kind in "biuO":
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(float))
    return leaf
