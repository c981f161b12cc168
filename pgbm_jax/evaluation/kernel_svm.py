"""A linear SVM on far more features than images, solved in the dual on a precomputed linear kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sklearn
from scipy import linalg
from sklearn.svm import SVC
from sklearn.utils.parallel import Parallel, delayed

from pgbm_jax.data.dataset import held_out

_COSTS = (0.3, 3.0, 30.0)  # The kernel is scaled to a mean diagonal of 1, so one grid serves all features.
_WHITENING_RIDGE = 0.02  # Times the mean variance. It keeps the weakest components, mostly noise, from being blown up.
_COLUMNS_AT_ONCE = 4096


class DualSVM(NamedTuple):
    """Class scores are `kernel with the training rows @ coefficients + bias`."""

    coefficients: np.ndarray
    bias: np.ndarray
    cost: float

    def predict(self, kernel: np.ndarray) -> np.ndarray:
        return (kernel @ self.coefficients + self.bias).argmax(1)

    def weights(self, features: np.ndarray, training_rows: Sequence[int]) -> np.ndarray:
        """The same SVM as weights on the features."""
        return np.concatenate([part[training_rows].T @ self.coefficients for part in _widened_columns(features)])


def linear_kernel(features: np.ndarray) -> np.ndarray:
    """The Gram matrix of the rows."""
    kernel = np.zeros((len(features),) * 2, np.float32)
    for columns in _widened_columns(features):
        kernel += columns @ columns.T
    return kernel


def fit_dual_svm(rng: np.random.Generator, kernel: np.ndarray, labels: np.ndarray, whiten: bool = True) -> DualSVM:
    """Fits one-vs-rest SVMs. A held-out sixth of the rows chooses the cost C, and then all rows are fitted."""
    held = held_out(rng, labels)
    power = 0.5 if whiten else 0
    errors = {}
    rest = _Whitened(kernel[np.ix_(~held, ~held)], power)
    for cost in _COSTS if held.any() else _COSTS[-1:]:
        svm, is_hard_margin = rest.fit(labels[~held], cost)
        errors[cost] = (svm.predict(kernel[np.ix_(held, ~held)]) != labels[held]).sum()
        if is_hard_margin:  # A higher cost would change nothing.
            break
    return _Whitened(kernel, power).fit(labels, min(reversed(errors), key=errors.__getitem__))[0]


def _widened_columns(features: np.ndarray) -> Iterator[np.ndarray]:
    """The features in float32, a few columns at a time, since all at once would take gigabytes."""
    for first in range(0, features.shape[1], _COLUMNS_AT_ONCE):
        yield features[:, first : first + _COLUMNS_AT_ONCE].astype(np.float32)


class _Whitened:
    """Partial PCA whitening in the dual: each principal component's variance is divided by about its `power`.

    Pooled codes are strongly correlated, and a few components would otherwise decide every margin.
    """

    def __init__(self, kernel: np.ndarray, power: float):
        self._means = kernel.mean(0, float)
        centred = kernel - self._means - self._means[:, None] + self._means.mean()
        variances, axes = linalg.eigh(centred, driver="evd")
        variances = variances.clip(0)
        gains = (variances + _WHITENING_RIDGE * variances.mean() + 1e-12) ** -power
        self._axes = axes
        self._gains = gains / ((gains * variances).mean() + 1e-12)
        self._kernel = (axes * self._gains * variances) @ axes.T

    def fit(self, labels: np.ndarray, cost: float) -> tuple[DualSVM, bool]:
        """The SVM for the unwhitened kernel, and whether its margin is hard: no dual coefficient reaches the cost."""
        with sklearn.config_context(assume_finite=True):
            fits = Parallel(n_jobs=-1, prefer="threads")(
                delayed(SVC(C=cost, kernel="precomputed").fit)(self._kernel, labels == label)
                for label in range(labels.max() + 1)
            )
        duals = np.zeros((len(labels), len(fits)))
        for label, svm in enumerate(fits):
            duals[svm.support_, label] = svm.dual_coef_[0]
        coefficients = self._axes @ (self._gains[:, None] * (self._axes.T @ duals))
        coefficients -= coefficients.mean(0)
        bias = np.array([svm.intercept_[0] for svm in fits]) - self._means @ coefficients
        return DualSVM(coefficients.astype(np.float32), bias.astype(np.float32), cost), np.abs(duals).max() < cost
