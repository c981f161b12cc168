"""What a sample covariance lacks on new rows, when a table is not much longer than it is wide."""

import numpy as np
from sklearn.isotonic import isotonic_regression

_FOLDS = 5
_FEW_ROWS = 12  # So few tell little of a column's tails, and double every variance.


def missing_covariance(rows: np.ndarray) -> np.ndarray:
    """The matrix that raises each eigenvalue to the variance that held-out rows have along its axis.

    The smallest eigenvalues of a sample are too small, and are zero if it has fewer rows than columns. A new row then
    looks wrong in every cell. This is nonlinear shrinkage by cross-validation (Bartz, 2016), on standardised columns.
    """
    if len(rows) < 3:
        return np.eye(rows.shape[1])
    scale = rows.std(0, dtype=float)
    standard = (rows - rows.mean(0)) / np.where(scale > 0, scale, 1)
    held_out = np.zeros(rows.shape[1])
    for fold in range(min(_FOLDS, len(rows))):
        is_held = np.arange(len(rows)) % _FOLDS == fold
        mean = standard[~is_held].mean(0)
        centred = standard[~is_held] - mean
        held_out += (((standard[is_held] - mean) @ np.linalg.eigh(centred.T @ centred)[1]) ** 2).sum(0)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(rows))
    axes = axes * scale[:, None]
    wanted = np.maximum(isotonic_regression(held_out / len(rows)), variances) * (1 + (_FEW_ROWS / len(rows)) ** 2)
    return axes * (wanted - variances) @ axes.T
