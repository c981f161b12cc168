import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import roc_auc_score

from pgbm_experiments.studies.table_sets import syn4
from pgbm_jax.estimators import PGBMClassifier
from pgbm_jax.tables import Selector
from pgbm_jax.workdir import Workdir, load_model
from tests.tables.people import people


def interacting(rows=500):
    """The label is the sign of a product. Ten other columns correlate with each other, and tell nothing."""
    x = np.random.default_rng(0).normal(size=(rows, 24))
    x[:, 10:20] = x[:, 10:11] + 0.3 * x[:, 10:20]
    return pd.DataFrame(x).add_prefix("x"), 1 * (x[:, 2] * x[:, 5] > 0)


def test_it_selects_by_the_label_and_not_by_correlation(tmp_path):
    x, y = interacting(800)
    with warnings.catch_warnings(action="error", category=UserWarning):
        selection = SelectFromModel(PGBMClassifier(random_state=0)).fit(x[:500], y[:500])
    classifier = selection.estimator_
    assert selection.get_feature_names_out().tolist() == ["x2", "x5"]
    assert classifier.score(x[500:], y[500:]) > 0.85
    assert np.delete(classifier.switches(x), [2, 5], 1).mean() < 0.1
    with Workdir(tmp_path, {}) as workdir:
        classifier.model_.save(workdir)
    params, metadata = load_model(tmp_path, "classifier")
    assert (Selector.restored(params, metadata["selector"]).predict_proba(x) == classifier.predict_proba(x)).all()


def test_shuffled_labels_get_a_warning():
    x, y = interacting()
    with pytest.warns(UserWarning, match="no better than chance"):
        PGBMClassifier(random_state=0).fit(x, np.random.default_rng(1).permutation(y))


def test_each_row_opens_its_own_cells():
    x, y, ((train, test),), matters = syn4(np.random.default_rng(7))
    classifier = PGBMClassifier(random_state=0).fit(x[train], y[train])
    is_open, matters = classifier.switches(x[test]) > 0.5, matters[test]
    assert roc_auc_score(y[test], classifier.predict_proba(x[test])[:, 1]) > 0.78
    assert is_open[matters].mean() > 0.9 and (~matters[is_open]).mean() < 0.15


def test_it_reads_categories_and_gaps_and_passes_identifiers_over():
    table = people().drop(columns=["region", "rent"])
    y = np.where(table["city"].isin(["Lyon", "Brest"]), "yes", "no")
    table.loc[::10, "city"] = table.loc[::7, "height"] = None
    with pytest.warns(UserWarning, match="id, remark"):
        classifier = PGBMClassifier(random_state=0).fit(table, y)
    assert classifier.feature_names_in_[classifier.feature_importances_.argmax()] == "city"
    assert classifier.score(table, y) > 0.92
    switches = pd.DataFrame(classifier.switches(table), columns=table.columns)
    assert not switches["city"][::10].any() and switches["city"].mean() > 0.6 and not switches["id"].any()


def test_weights_move_the_decision():
    x = np.random.default_rng(0).normal(size=(600, 3))
    y = 1 * (x[:, 0] + np.random.default_rng(1).normal(size=600) > 1.6)
    plain, balanced = (PGBMClassifier(class_weight=weight, random_state=0).fit(x, y) for weight in (None, "balanced"))
    weighted = PGBMClassifier(random_state=0).fit(x, y, sample_weight=1 + 7 * y)
    assert plain.predict(x).mean() < 0.15 and min(balanced.predict(x).mean(), weighted.predict(x).mean()) > 0.25


def test_wide_sparse_rows_are_never_dense_all_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    x = sparse.hstack([sparse.random_array((3000, 2100), density=0.005, rng=rng), sparse.csr_array(y[:, None])], "csr")

    def toarray(self, *arguments, original=sparse.csr_array.toarray, **options):
        assert self.shape[0] < 1500 or self.shape[1] < 500
        return original(self, *arguments, **options)

    monkeypatch.setattr(sparse.csr_array, "toarray", toarray)
    classifier = PGBMClassifier(epochs=5, random_state=0).fit(x, y)
    assert classifier.feature_importances_.argmax() == 2100 and classifier.score(x, y) > 0.98


def test_arguments_of_the_dense_models_choose_those():
    x, y = interacting(60)
    dense = PGBMClassifier(model="rbm", epochs=1).fit(x, y)
    assert not isinstance(dense.model_, Selector) and not hasattr(dense, "feature_importances_")
    with pytest.raises(ValueError, match="The model for tables has no sweeps"):
        PGBMClassifier(sweeps=1, selects=True).fit(x, y)


def test_partial_fit_goes_on_with_the_chosen_columns():
    x, y = interacting()
    classifier = PGBMClassifier(random_state=0).fit(x[:300], y[:300])
    before = classifier.model_.params
    after = classifier.partial_fit(x[300:400], y[300:400]).model_.params
    assert (before["columns"] == after["columns"]).all() and classifier.score(x[400:], y[400:]) > 0.8
    assert 0.8 < np.corrcoef(*(params["label"]["weights"].ravel() for params in (before, after)))[0, 1] < 1
    assert classifier.partial_fit(x[y == 1][:50], y[y == 1][:50]).score(x[400:], y[400:]) > 0.8


@pytest.mark.filterwarnings("ignore:Not modelled")
def test_a_pickle_has_no_row_and_never_a_column_that_is_not_modelled():
    table = people().set_axis([f"customer {at}" for at in range(400)])
    y = table.pop("tall")
    fitted = PGBMClassifier(epochs=10, random_state=0).fit(table, y)
    streamed = PGBMClassifier(epochs=10, random_state=0).partial_fit(table, y, [False, True]).partial_fit(table, y)
    for stored in map(pickle.dumps, (fitted, streamed)):
        assert b"seen on day" not in stored and b"customer" not in stored
        assert not any(value.tobytes() in stored for value in table["weight"].to_numpy()[table["weight"] % 1 > 0])
    encoded = fitted.model_.inputs(table)
    for stored in map(pickle.dumps, (fitted, streamed)):
        assert not any(row.tobytes() in stored for row in encoded)
