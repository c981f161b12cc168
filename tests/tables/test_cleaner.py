import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.impute import KNNImputer
from sklearn.metrics import average_precision_score

from pgbm_experiments.studies.table_cleaning import spoilt
from pgbm_jax import inference
from pgbm_jax.estimators import PGBMCleaner
from pgbm_jax.tables.cleaning.mixture import Mixture, Noise
from tests.tables.people import people

CLEAN = people().set_axis(np.arange(400)[::-1] * 3)
TALLEST = CLEAN["height"].idxmax()
NORTHERN = CLEAN.index[CLEAN["region"] == "north"]
WRONG = {(TALLEST, "tall"): False, (NORTHERN[0], "region"): "south", (3, "weight"): 1e9, (6, "reach"): 6}
WRONG[NORTHERN[2], "city"] = "Lile"
MISSING = [(9, "height"), (NORTHERN[1], "city")]


@pytest.fixture(scope="module")
def dirty():
    table = CLEAN.copy()
    for place, value in (WRONG | dict.fromkeys(MISSING)).items():
        table.loc[place] = value
    return table


@pytest.fixture(scope="module")
def cleaner(dirty):
    with pytest.warns(UserWarning, match="identifiers or free text: id, remark"):
        return PGBMCleaner(repair="all", members=3, random_state=0).fit(dirty)


def test_under_repair_all_wrong_and_missing_cells_of_every_kind_are_repaired_and_no_others_change(cleaner, dirty):
    before = dirty.copy()
    repaired = cleaner.transform(dirty)
    pd.testing.assert_frame_equal(dirty, before)
    assert repaired.dtypes.equals(dirty.dtypes) and repaired.index.equals(dirty.index)
    for place in [*WRONG, *MISSING]:
        true = CLEAN.loc[place]
        assert repaired.loc[place] == (
            true if isinstance(true, str | np.bool_) else pytest.approx(float(true), rel=0.1)
        )
    is_changed = (repaired != dirty).to_numpy()
    assert_array_equal(is_changed, cleaner.switches(dirty) < 0.5)
    assert is_changed.sum() <= len(WRONG) + len(MISSING) + 2
    doubts = cleaner.doubts(dirty, len(WRONG) + 2)
    assert set(WRONG) <= set(zip(doubts["row"], doubts["column"], strict=True))


def test_a_rows_verdict_is_the_same_in_any_batch(cleaner, dirty):
    rows = [398, 396, 5]
    assert_allclose(cleaner.switches(dirty.iloc[rows]), cleaner.switches(dirty)[rows], atol=1e-3)


def test_even_then_no_guess_replaces_a_new_category_or_text_among_numbers(cleaner):
    table = CLEAN.loc[NORTHERN[:3]].astype({"height": object})
    table.loc[NORTHERN[0], "city"], table.loc[NORTHERN[1], "height"] = "Lilie", "17o"
    table.loc[NORTHERN[2], "city"] = "Dunkirk"
    repaired = cleaner.transform(table)
    assert repaired["city"].tolist() == ["Lille", "Lille", "Dunkirk"] and repaired["height"].iloc[1] == "17o"
    assert cleaner.doubts(table, 1)["seen"].tolist() == ["17o"]


def test_the_gate_finds_more_than_the_same_model_without_it_and_fills_gaps():
    x, rng = load_breast_cancer().data, np.random.default_rng(7)
    dirty = spoilt(rng, x, "swap")
    gated, held_open = (
        PGBMCleaner(repair="all", members=4, open_gate=is_open, random_state=0).fit(dirty) for is_open in (False, True)
    )
    found, control = (
        average_precision_score((dirty != x).ravel(), -one.switches(dirty).ravel()) for one in (gated, held_open)
    )
    assert found > 0.7 and found > control + 0.1
    assert ((gated.transform(dirty) - x) ** 2 / x.var(0)).mean() < ((dirty - x) ** 2 / x.var(0)).mean() / 3
    holed = np.where(rng.random(x.shape) < 0.2, np.nan, x)
    neighbours = KNNImputer().fit_transform(holed / x.std(0)) * x.std(0)
    ours, theirs = (
        ((filled - x) ** 2 / x.var(0))[np.isnan(holed)].mean() for filled in (gated.transform(holed), neighbours)
    )
    assert ours < theirs


def test_the_fitted_energy_is_a_normalised_density_with_the_rows_moments(rng):
    first = rng.integers(3, size=600)
    second = (first + (rng.random(600) < 0.2)) % 2
    rows = np.column_stack([first + rng.normal(size=600), np.eye(3)[first], np.eye(2)[second]]).astype(np.float32)
    mixture = Mixture(1, (3, 2), 2)
    fitted = mixture.fit(rows, Noise(np.zeros((600, 1)), np.zeros((6, 6))), mixture.first_shares(rng, rows), steps=3)
    grid = np.linspace(-8, 10, 361)
    points = np.array([[x, *np.eye(3)[a], *np.eye(2)[b]] for x in grid for a in range(3) for b in range(2)])
    free = jax.jit(lambda points: inference.free_energy(mixture.model, fitted.energy, mixture.values(points)))(points)
    masses = np.exp(-np.asarray(free)) * 0.05 / np.sqrt(2 * np.pi)
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    assert_allclose(points.T * masses @ points, rows.T @ rows / 600, atol=0.08)


@pytest.mark.parametrize("columns", [["city", "region"], ["height"], ["remark"]])
def test_a_table_of_one_kind_of_column_comes_back_whole(columns, recwarn):
    table = CLEAN[columns].iloc[:60]
    pd.testing.assert_frame_equal(PGBMCleaner(rounds=2, members=1, random_state=0).fit_transform(table), table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.random.default_rng(0).normal(size=(3, 1001)), "1,001 columns of numbers"),
        (np.zeros((2, 2001)), "2,001 columns, past the limit"),
        (np.zeros((2_000_001, 1), np.int8), "2,000,001 rows, past the limit"),
    ],
)
def test_tables_past_a_limit_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        PGBMCleaner().fit(table)
