import pickle
import subprocess
import sys
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from pgbm_jax.classifiers import MODELS, Settings
from pgbm_jax.estimators import RBM, PGBMClassifier, PGBMCleaner, PGBMRestorer
from tests import samples

X, TEST_X, Y, TEST_Y = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
BARS = samples.bars()
ROWS, LABELS = BARS["x_train"].reshape(150, -1), BARS["y_train"]
DENSE = "semi-supervised-pgbm"
SMALL_GATE = {"conv_gate_filters": 4, "conv_gate_size": 3}
SMALL_CONVNET = {"conv_channels": (8, 8), "conv_batch_size": 16, "conv_shift": 0, "conv_learning_rate": 0.01}


@parametrize_with_checks(
    [
        RBM(8, epochs=2),
        PGBMClassifier((8, 0), model=DENSE, epochs=5, sweeps=1),
        PGBMClassifier(epochs=10),
        PGBMCleaner(rounds=2, members=2),
        PGBMRestorer(),
    ]
)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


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
def test_the_marker_of_unlabelled_rows_is_no_class(marker, names):
    labels = np.where(np.arange(len(Y)) < 60, names[Y], marker)
    classifier = PGBMClassifier((16, 0), epochs=10, unlabelled=marker, random_state=0).fit(X, labels)
    assert_array_equal(classifier.classes_, names)
    assert classifier.score(TEST_X, names[TEST_Y]) > 0.85


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_partial_fit_learns_a_new_class_and_remembers_those_that_its_batch_lacks(seed):
    classifier = PGBMClassifier((16, 0), epochs=10, random_state=seed)
    before = classifier.partial_fit(ROWS[LABELS != 9], LABELS[LABELS != 9], classes=[3, 5, 9]).transform(ROWS)
    classifier.partial_fit(ROWS[LABELS == 9], LABELS[LABELS == 9])
    assert classifier.score(BARS["x_test"].reshape(45, -1), BARS["y_test"]) > 0.9
    assert 0 < np.abs(classifier.transform(ROWS) - before).mean() < 0.1


@pytest.mark.parametrize("rows", [BARS["x_train"], BARS["x_train"] > 0.9, np.uint8(255 * BARS["x_train"])])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_pickle_holds_no_row_and_yet_partial_fit_remembers_its_classes(rows, is_stream):
    classifier = PGBMClassifier((16, 0), model=DENSE, epochs=10, random_state=0)
    if is_stream:
        classifier.partial_fit(rows[:100], LABELS[:100], [3, 5, 9]).partial_fit(rows[100:], LABELS[100:])
    else:
        classifier.fit(rows, LABELS)
    stored, seen = pickle.dumps(classifier), classifier.model_.preprocessor.restated(rows)
    assert not any(row.tobytes() in stored for x in (rows, seen, np.float32(seen), np.float64(seen)) for row in x)
    assert pickle.loads(stored).partial_fit(rows[LABELS == 9], LABELS[LABELS == 9]).score(rows, LABELS) > 0.9


def test_the_pickle_of_a_tables_stream_holds_no_row():
    classifier = PGBMClassifier(epochs=10, selects=True, random_state=0).partial_fit(X[:200], Y[:200], [0, 1])
    [kept] = classifier.partial_fit(X[200:], Y[200:])._kept
    stored = pickle.dumps(classifier)
    assert len(kept.x) == len(X) and not any(row.tobytes() in stored for row in kept.x)
    assert pickle.loads(stored).partial_fit(X[Y == 0], Y[Y == 0]).score(TEST_X, TEST_Y) > 0.85


def test_a_scaled_table_of_100_columns_is_no_picture(rng):
    x = rng.random((300, 100))
    classifier = PGBMClassifier(epochs=10, random_state=0).fit(x, x[:, 7] > 0.5)
    assert classifier.feature_importances_.argmax() == 7
    assert RBM(4, epochs=1).fit(x).model_.settings.pretrain_visible == "gaussian"


def test_partial_fit_goes_on_with_a_convolutional_model():
    classifier = PGBMClassifier(model="conv-pgbm", epochs=6, settings=SMALL_CONVNET | SMALL_GATE, random_state=0)
    before = classifier.partial_fit(BARS["x_train"], LABELS, classes=[3, 5, 9]).model_.params
    after = classifier.partial_fit(np.uint8(255 * BARS["x_valid"]), BARS["y_valid"]).model_.params
    for part in (
        lambda p: p["energy"]["component0"]["weights"],
        lambda p: p["network"]["layers"]["layers"]["0"]["kernel"],
    ):
        assert 0.9 < np.corrcoef(np.ravel(part(before)), np.ravel(part(after)))[0, 1] < 1
    assert classifier.score(BARS["x_test"], BARS["y_test"]) > 0.9


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_every_model_takes_images_of_any_range(model):
    used = Settings(model=model).stored()
    small = SMALL_CONVNET | SMALL_GATE | {"stack_hidden": (16,), "stack_input_dropout": 0.0}
    small |= {"robust_hidden": 8, "robust_updates": 20, "robust_sweeps": 2, "robust_cluttered": 0}
    small |= {"robust_clean_model": "figure"}
    settings = {name: value for name, value in small.items() if name in used}
    classifier = PGBMClassifier(model=model, epochs=6, settings=settings, random_state=0)
    with warnings.catch_warnings(action="error", category=UserWarning):
        classifier.fit(16 * BARS["x_train"], LABELS)
    assert classifier.n_features_in_ == 64 and classifier.score(16 * BARS["x_test"], BARS["y_test"]) > 0.9
    assert not classifier.model_.is_gated or classifier.switches(16 * BARS["x_test"]).shape == (45, 8, 8)


def test_pil_images_and_paths_train_and_predict_as_their_array(tmp_path):
    pixels = np.uint8(255 * BARS["x_train"])
    pictures = [Image.fromarray(one) for one in pixels]
    pictures[0].save(tmp_path / "0.png")
    first, second = (RBM(8, epochs=2, random_state=0).fit(x) for x in (pixels, [tmp_path / "0.png", *pictures[1:]]))
    assert_array_equal(first.transform(pixels[:2]), second.transform([tmp_path / "0.png", pictures[1]]))


def test_a_setting_takes_effect_or_is_refused():
    classifier = PGBMClassifier(epochs=2, learning_rate=0.01, sweeps=2, settings={"model": "cnn", "batch_size": 16})
    with pytest.raises(ValueError, match=r"\(model=cnn\) does not use sweeps"):
        classifier.fit(BARS["x_train"], LABELS)
    own = classifier.set_params(sweeps=None).fit(BARS["x_train"], LABELS).model_.parts.read_out
    assert (own.epochs, own.learning_rate, own.batch_size) == (2, 0.01, 16)


def test_counts_mean_the_same_in_any_batch_and_type():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    counts = rng.poisson(np.where(np.arange(100) % 2 == y[:, None], 0.2, 0.02)).astype(np.uint8)
    with pytest.warns(UserWarning, match="all but constant. The inputs are faint"):
        classifier = PGBMClassifier((8, 0), model=DENSE, visible="continuous", epochs=2, sweeps=1, random_state=0).fit(
            sparse.csr_array(counts), y
        )
    low = counts.max(1) == 1
    assert 10 < low.sum() < 110
    whole = classifier.transform(sparse.csr_array(counts))
    for same in (sparse.csr_array(counts[low]), counts[low].astype(int), counts[low].astype(float), counts[low] / 255):
        assert_allclose(classifier.transform(same), whole[low], atol=1e-6)


def test_units_and_sizes_take_effect_however_they_are_written():
    classifier = PGBMClassifier(np.array([6, 2]), model="rbm", visible="continuous", epochs=1).fit(ROWS, LABELS)
    settings = classifier.model_.settings
    assert (settings.pretrain_hidden, settings.pretraining.visible) == (8, "continuous")
    with pytest.raises(ValueError, match=r"units of each component, such as \(64, 0\), not 8"):
        PGBMClassifier(8).fit(ROWS, LABELS)


def test_an_rbm_takes_a_classifiers_settings_but_for_another_model():
    with pytest.raises(ValueError, match="RBM is the model rbm, and not pgbm"):
        RBM(epochs=1, settings={"model": "pgbm", "hidden": 8}).fit(ROWS > 0.5)
    assert RBM(epochs=1, settings={"hidden": 8}).fit(ROWS > 0.5).components_.shape == (8, 64)


def test_importing_them_loads_neither_matplotlib_nor_orbax():
    code = "import sys, pgbm_jax.estimators; print({name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "'sklearn'" in loaded and "'matplotlib'" not in loaded and "'orbax'" not in loaded


def test_a_second_fit_to_about_as_many_rows_compiles_nothing(caplog):
    PGBMClassifier((8, 0), model=DENSE, epochs=5, sweeps=1, random_state=0).fit(X[:100], Y[:100])
    with jax.log_compiles():
        PGBMClassifier((8, 0), model=DENSE, epochs=5, sweeps=1, random_state=1).fit(X[100:205], Y[100:205])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_binary_units_refuse_values_up_to_255():
    with pytest.raises(ValueError, match="Divide 0 to 255 values by 255"):
        RBM(visible="bernoulli").fit(255 * np.random.default_rng(0).random((20, 5)))
