"""How the estimators take tables, and weights for their rows."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from pgbm_jax.data import Part, inputs
from pgbm_jax.data.dataset import are_images

_MOST_REPEATS = 10


def checked_table(estimator: BaseEstimator, X: Any, *, reset: bool, accept_sparse: bool) -> Any:
    """A DataFrame with its own types, or a sparse matrix. The estimator learns or checks its columns."""
    if isinstance(X, pd.DataFrame):
        if not X.size:
            raise ValueError(f"The table has {len(X)} rows and {X.shape[1]} columns, and needs at least one of each.")
        table = X
    else:
        # A list of rows that hold both numbers and text would otherwise become text throughout.
        listed = np.array(X, object) if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU" else X
        formats = "csr" if accept_sparse else False
        table = check_array(listed, formats, dtype=None, ensure_all_finite=False, estimator=estimator)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return sparse.csr_array(table) if sparse.issparse(table) else pd.DataFrame(table).infer_objects()


def rows_of(x: Any, rows: np.ndarray) -> Any:
    return x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]


def merged(x: Any, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the distinct rows that have a weight, sorted by their hashes, and their summed weights.

    A row of weight 2 and the same row twice then give the very same fit.
    """
    if isinstance(x, pd.DataFrame):
        text = x.astype({name: str for name, kind in x.dtypes.items() if kind == object})  # noqa: E721
        digests = pd.util.hash_pandas_object(text, index=False).to_numpy()
    elif sparse.issparse(x):
        spans = zip(x.indptr, x.indptr[1:], strict=False)
        digests = np.array([_digest(x.indices[start:end].astype(int), x.data[start:end]) for start, end in spans])
    else:
        digests = np.array(list(map(_digest, x)))
    counted = np.flatnonzero(weights > 0)
    keys = np.column_stack([digests, (y + 1).astype(np.uint64)])[counted]
    _, firsts, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return counted[firsts], np.bincount(which.ravel(), weights[counted])


def is_table(X: Any) -> bool:
    """Whether examples are a table's rows, and no images. Named columns and sparse matrices always are."""
    if sparse.issparse(X) or hasattr(X, "columns"):
        return True
    if inputs.pictures(X) or (isinstance(X, list | tuple) and X and np.ndim(X[0]) > 1):
        return False
    return not are_images(np.asarray(X))


def are_numbers(X: Any) -> bool:
    """Whether a table has no categories and no gaps."""
    values = X.tocoo().data if sparse.issparse(X) else np.asarray(X)
    return values.dtype.kind in "buif" and bool(np.isfinite(values).all())


def repeated(x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> Part:
    """Each row as often as its weight. Weights that are no small whole numbers are scaled, and rounded at random."""
    rows, summed = merged(x, y, weights)
    if (summed % 1).any() or summed.mean() > _MOST_REPEATS:
        summed = summed * np.count_nonzero(weights) / summed.sum() + np.random.default_rng(seed).random(len(rows))
    rows = rows.repeat(summed.astype(int))
    return Part(x[rows], y[rows])


def _digest(*arrays: np.ndarray) -> np.uint64:
    return np.frombuffer(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest(), np.uint64)[0]
