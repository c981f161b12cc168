"""The tables' workdirs and pickles of earlier releases give what they gave."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from pgbm_experiments import predict, table

STORED = Path(__file__).parent / "formats/1"
PLOTS = STORED / "inputs/plots.csv"
ORDERS = STORED.with_name("2") / "inputs/orders.csv"
X = pd.read_csv(PLOTS).drop(columns="size")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickled(name):
    with np.load(STORED / f"estimators/{name}.npz") as arrays:
        return pickle.loads((STORED / f"estimators/{name}.pickle").read_bytes()), dict(arrays)


@pytest.mark.parametrize(("name", "flags"), [("plain", {}), ("labelled", {"label": "size", "hidden": 8})])
def test_a_workdir_predicts_and_runs_again_without_training(name, flags, tmp_path, monkeypatch):
    stored = STORED / "tables" / name
    workdir, as_released = shutil.copytree(stored, tmp_path / "run"), {"repair": "all", "fill": True}
    monkeypatch.setattr(table, "fit_cleaner", None)
    predict.run(
        predict.configure(model_dir=str(workdir), input=str(PLOTS), output=str(tmp_path / "out"), **as_released)
    )
    table.run(table.configure(input=str(PLOTS), members=2, **flags, **as_released), workdir)
    for folder in (tmp_path / "out", workdir):
        for file in ("cleaned.csv", "switches.csv", *["predictions.csv", "relevance.csv"] * bool(flags)):
            assert_frame_equal(pd.read_csv(folder / file), pd.read_csv(stored / file), atol=0.011)


def test_a_pickled_cleaner_has_its_switches_and_repairs_all_only_if_asked():
    cleaner, recorded = unpickled("PGBMCleaner")
    assert_allclose(cleaner.switches(X), recorded["switches"], atol=1e-3)
    assert_frame_equal(cleaner.transform(X).where(X.notna()), X)
    released = pd.read_csv(STORED / "estimators/PGBMCleaner.csv")
    assert_frame_equal(cleaner.set_params(repair="all").transform(X), released, atol=0.011)


def test_a_pickled_classifier_predicts_learns_on_and_drops_its_raw_rows():
    classifier, recorded = unpickled("PGBMClassifier-table")
    for method, values in recorded.items():
        assert_allclose(getattr(classifier, method)(X), values, atol=1e-3)
    assert b"DataFrame" not in pickle.dumps(classifier)
    labels = classifier.predict(X)
    assert classifier.partial_fit(X[:5], labels[:5]).score(X, labels) > 0.9


@pytest.mark.parametrize(("name", "flags"), [("plain", {}), ("labelled", {"label": "size", "hidden": 8})])
def test_a_workdir_with_keys_gives_what_it_gave_but_for_a_repair_that_is_no_longer_sure(
    name, flags, tmp_path, monkeypatch
):
    stored = ORDERS.parents[1] / "tables" / name
    workdir = shutil.copytree(stored, tmp_path / "run")
    monkeypatch.setattr(table, "fit_cleaner", None)
    predict.run(predict.configure(model_dir=str(workdir), input=str(ORDERS), output=str(tmp_path / "out")))
    table.run(table.configure(input=str(ORDERS), members=2, **flags), workdir)
    for folder in (tmp_path / "out", workdir):
        for file in ("doubts.csv", "switches.csv", *["predictions.csv", "relevance.csv"] * bool(flags)):
            assert_frame_equal(pd.read_csv(folder / file), pd.read_csv(stored / file), atol=0.011)
        assert pd.read_csv(folder / "changes.csv")["new"].tolist() == ["5 Lane X"]  # Lisbno has another ending.


def test_a_pickled_cleaner_keeps_its_keys_and_a_classifier_its_categories():
    folder, x = ORDERS.parents[1] / "estimators", pd.read_csv(ORDERS)
    for name in ("PGBMClassifier-table", "PGBMCleaner"):
        estimator = pickle.loads((folder / f"{name}.pickle").read_bytes())
        with np.load(folder / f"{name}.npz") as recorded:
            for method, values in recorded.items():
                assert_allclose(getattr(estimator, method)(x[estimator.feature_names_in_]), values, atol=1e-3)
    x, released = x[estimator.feature_names_in_], pd.read_csv(folder / "PGBMCleaner.csv")
    assert_frame_equal(estimator.transform(x), released.assign(town=x["town"]), atol=0.011)
    assert estimator.transform(x[14:15])["street"].item() == "6 Lane W" and not estimator.keep_records
