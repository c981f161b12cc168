"""A linear SVM on far more features than images, fitted through their precomputed products."""

from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.svm import SVC
from sklearn.utils.parallel import Parallel, delayed

from pgbm_jax.data.dataset import held_out

_COSTS = (1.0, 10.0, 100.0, 1000.0)
_COLUMNS_AT_ONCE = 4096


class DualSVM(NamedTuple):
    """Class scores are `products with the training rows @ coefficients + bias`."""

    coefficients: np.ndarray
    bias: np.ndarray
    cost: float

    def predict(self, products: np.ndarray) -> np.ndarray:
        return (products @ self.coefficients + self.bias).argmax(1)


def linear_kernel(features: np.ndarray) -> np.ndarray:
    """The products of all rows, which are widened to float32 a few columns at a time."""
    kernel = np.zeros((len(features),) * 2, np.float32)
    for first in range(0, features.shape[1], _COLUMNS_AT_ONCE):
        columns = features[:, first : first + _COLUMNS_AT_ONCE].astype(np.float32)
        kernel += columns @ columns.T
    return kernel


def fit_dual_svm(rng: np.random.Generator, kernel: np.ndarray, labels: np.ndarray) -> DualSVM:
    """One class against the rest. A sixth of the rows choose the cost, and then all are fitted."""
    held, errors = held_out(rng, labels), {}
    for cost in _COSTS if held.any() else _COSTS[-1:]:
        svm = _fit(kernel[np.ix_(~held, ~held)], labels[~held], cost)
        errors[cost] = (svm.predict(kernel[np.ix_(held, ~held)]) != labels[held]).sum()
        if np.abs(svm.coefficients).max() < cost:  # No row is at its bound, so a higher cost changes nothing.
            break
    return _fit(kernel, labels, min(reversed(errors), key=errors.__getitem__))


def _fit(kernel: np.ndarray, labels: np.ndarray, cost: float) -> DualSVM:
    kernel, classes = np.ascontiguousarray(kernel, float), labels.max() + 1
    with sklearn.config_context(assume_finite=True):
        fits = Parallel(n_jobs=-1, prefer="threads")(
            delayed(SVC(C=cost, kernel="precomputed").fit)(kernel, labels == label) for label in range(classes)
        )
    coefficients = np.zeros((len(labels), classes), np.float32)
    for label, svm in enumerate(fits):
        coefficients[svm.support_, label] = svm.dual_coef_[0]
    return DualSVM(coefficients, np.array([svm.intercept_[0] for svm in fits], np.float32), cost)
