"""The linear restorers that the gate is compared with. They take rows."""

import numpy as np
from scipy import stats
from sklearn.utils.extmath import randomized_svd

_REWEIGHTINGS = 30
_CAUCHY = 1.5  # The weights' scale, in robust deviations.
_PURSUIT_STEPS = 25
_GROWTH = 1.5


def reweighted_pca(train: np.ndarray, x: np.ndarray, rank: int) -> np.ndarray:
    """The projection on principal components, by iteratively reweighted least squares (Holland and Welsch, 1977)."""
    mean = train.mean(0)
    axes = randomized_svd(train - mean, rank, random_state=0)[2].astype(float)
    restored = np.empty(x.shape)
    for row, result in zip(x - mean, restored, strict=True):
        weights = np.ones(len(row))
        for _ in range(_REWEIGHTINGS):
            result[:] = np.linalg.solve((axes * weights) @ axes.T, axes @ (weights * row)) @ axes
            deviation = np.median(np.abs(row - result)) / stats.halfnorm.median() + 1e-9
            weights = 1 / (1 + ((row - result) / (_CAUCHY * deviation)) ** 2)
    return restored + mean


def robust_pca(train: np.ndarray, x: np.ndarray, sparsity: float) -> np.ndarray:
    """The rows of `x` in the low-rank part of both, by principal component pursuit (Candes, Li, Ma and Wright, 2011).

    `sparsity` multiplies their weight of the sparse part. The solver is Lin, Chen and Ma's (2010) inexact ALM.
    """
    rows = np.concatenate([train, x]).astype(np.float32)
    weight, step = sparsity / max(rows.shape) ** 0.5, 1.25 / float(np.linalg.norm(rows))
    sparse, dual = np.zeros_like(rows), np.zeros_like(rows)
    for _ in range(_PURSUIT_STEPS):
        left, singular, right = np.linalg.svd(rows - sparse + dual / step, full_matrices=False)
        low_rank = left * (singular - 1 / step).clip(0) @ right
        rest = rows - low_rank + dual / step
        sparse = np.sign(rest) * (np.abs(rest) - weight / step).clip(0)
        dual += step * (rows - low_rank - sparse)
        step *= _GROWTH
    return low_rank[len(train) :]
