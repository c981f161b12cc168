import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from pgbm_jax.estimators import RBM, PGBMClassifier
from tests import samples

X, TEST_X, Y, TEST_Y = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)


@parametrize_with_checks([RBM(8, epochs=2), PGBMClassifier((8, 0), epochs=5, sweeps=1)])
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_the_defaults_learn_a_small_table_with_text_labels():
    frame, names = pd.DataFrame(X).add_prefix("column "), np.array(["malignant", "benign"])
    classifier = pickle.loads(pickle.dumps(PGBMClassifier(random_state=0).fit(frame, pd.Series(names[Y]))))
    test_frame = pd.DataFrame(TEST_X, columns=frame.columns)
    assert classifier.score(test_frame, names[TEST_Y]) > 0.93
    switches = classifier.switches(test_frame)
    assert switches.shape == TEST_X.shape and 0 <= switches.min() < switches.max() <= 1


@pytest.mark.slow
def test_an_rbm_works_in_a_pipeline_under_a_grid_search():
    pipeline = make_pipeline(RBM(epochs=10, random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, {"rbm__hidden": [1, 32]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"rbm__hidden": 32}
    assert search.score(TEST_X, TEST_Y) > 0.9


def test_sparse_rows_give_the_dense_result():
    dense, thin = (RBM(8, epochs=2, random_state=0).fit(rows).transform(rows) for rows in (X, sparse.csc_array(X)))
    assert_allclose(dense, thin, atol=1e-5)


@pytest.mark.parametrize(("marker", "names"), [(-1, np.array([0, 1])), ("?", np.array(["no", "yes"]))])
@pytest.mark.slow
def test_the_marker_of_unlabelled_rows_is_no_class(marker, names):
    labels = np.where(np.arange(len(Y)) < 60, names[Y], marker)
    classifier = PGBMClassifier((16, 0), epochs=10, unlabelled=marker, random_state=0).fit(X, labels)
    assert_array_equal(classifier.classes_, names)
    assert classifier.score(TEST_X, names[TEST_Y]) > 0.85


def test_partial_fit_remembers_classes_that_a_later_batch_lacks():
    bars, scores = samples.bars(), []
    x, y = bars["x_train"].reshape(150, -1), bars["y_train"]
    for seed in range(5):  # A model this small varies by ten points from seed to seed.
        classifier = PGBMClassifier((16, 0), epochs=10, random_state=seed)
        before = classifier.partial_fit(x[y != 9], y[y != 9], classes=[3, 5, 9]).transform(x)
        classifier.partial_fit(x[y == 9], y[y == 9])
        assert 0 < np.abs(classifier.transform(x) - before).mean() < 0.1
        scores.append(classifier.score(bars["x_test"].reshape(45, -1), bars["y_test"]))
    assert np.mean(scores) > 0.9


def test_a_second_fit_to_about_as_many_rows_compiles_nothing(caplog):
    PGBMClassifier((8, 0), epochs=5, sweeps=1, random_state=0).fit(X[:100], Y[:100])
    with jax.log_compiles():
        PGBMClassifier((8, 0), epochs=5, sweeps=1, random_state=1).fit(X[100:205], Y[100:205])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_binary_units_refuse_values_up_to_255():
    with pytest.raises(ValueError, match="Divide 0 to 255 values by 255"):
        RBM(visible="bernoulli").fit(255 * np.random.default_rng(0).random((20, 5)))
