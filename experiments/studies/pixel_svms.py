"""The baselines of the digit study: a linear SVM and an RBF SVM on raw pixels, tuned on the validation rows."""

from typing import Any

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from pgbm_jax.data import UNLABELLED, Dataset
from pgbm_jax.evaluation import error_percent, fit_linear_svm

MODELS = ("linear-svm", "rbf-svm")
# The grids that the validation rows choose from.
_LINEAR_COSTS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
_RBF_COSTS = (1.0, 3.0, 10.0)
_RBF_GAMMAS = (0.5, 1.0, 2.0)  # In units of scikit-learn's gamma="scale".
_ROWS_AT_ONCE = 2000  # Bounds the memory of the test rows' kernel matrix.


def score(model: str, data: Dataset) -> dict[str, Any]:
    """The errors of one of `MODELS`, and the settings that validation chose."""
    labelled = data.train.y != UNLABELLED
    x, valid, test = (rows.reshape(len(rows), -1) for rows in (data.train.x[labelled], data.valid.x, data.test.x))
    y = data.train.y[labelled]
    if model == "linear-svm":
        linear = fit_linear_svm(x, y, valid, data.valid.y, _LINEAR_COSTS)
        predicted = (test @ linear.weights + linear.bias).argmax(1)
        valid_error = linear.valid_error
        chosen = {"cost": linear.cost}
    else:
        gammas = [factor / x.shape[1] / x.var() for factor in _RBF_GAMMAS]
        fits = [fit for gamma in gammas for fit in _rbf_fits(x, y, valid, data.valid.y, gamma)]
        valid_error, gamma, svm = min(fits, key=lambda fit: fit[0])
        chunks = (test[at : at + _ROWS_AT_ONCE] for at in range(0, len(test), _ROWS_AT_ONCE))
        predicted = np.concatenate([svm.predict(rbf_kernel(chunk, x, gamma)) for chunk in chunks])
        chosen = {"cost": svm.C, "gamma": gamma}
    errors = {"valid_error": valid_error, "test_error": error_percent(predicted, data.test.y)}
    return {**{name: round(error, 4) for name, error in errors.items()}, "chosen": chosen}


def _rbf_fits(
    x: np.ndarray, y: np.ndarray, valid: np.ndarray, valid_y: np.ndarray, gamma: float
) -> list[tuple[float, float, SVC]]:
    """One kernel matrix serves every cost."""
    kernel, valid_kernel = (rbf_kernel(rows, x, gamma).astype(float) for rows in (x, valid))
    fitted = [SVC(C=cost, kernel="precomputed").fit(kernel, y) for cost in _RBF_COSTS]
    return [(error_percent(svm.predict(valid_kernel), valid_y), float(gamma), svm) for svm in fitted]
