import numpy as np
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from pgbm_jax.recognition import kernel_svm


def test_the_dual_svm_is_a_linear_one(rng, monkeypatch):
    monkeypatch.setattr(kernel_svm, "_COLUMNS_AT_ONCE", 10)
    x, y = (array[:200] for array in load_digits(return_X_y=True))
    x = x / 64
    svm = kernel_svm.fit_dual_svm(rng, kernel_svm.linear_kernel(x.astype(np.float16)), y)
    plain = OneVsRestClassifier(SVC(C=svm.cost, kernel="linear")).fit(x, y)
    assert_allclose(x @ x.T @ svm.coefficients + svm.bias, plain.decision_function(x), atol=0.01)
