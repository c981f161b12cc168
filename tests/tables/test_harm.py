"""At its defaults the cleaner changes a cell only where the new value is all but certain."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pgbm_jax.estimators import PGBMCleaner
from pgbm_jax.tables import CleanerSettings, fit_cleaner
from pgbm_jax.tables.cleaning.residuals import Residuals
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.cleaning.switches import Beliefs

pytestmark = pytest.mark.filterwarnings("ignore:Not modelled")


def fitted(table, **arguments):
    return PGBMCleaner(members=2, random_state=0, **arguments).fit(table)


def orders(rng, rows=120):
    count, price = rng.integers(5, 30, rows), rng.uniform(15, 40, rows).round(2)
    return pd.DataFrame({"count": count, "price": price, "total": (count * price).round(2)})


def circles(rng, rows=120):
    radius = rng.normal(12, 2, rows)
    return pd.DataFrame({"radius": radius, "round": 2 * np.pi * radius, "area": np.pi * radius**2}).round(2)


def test_a_number_that_its_row_determines_is_repaired_and_one_that_is_only_odd_stays(rng):
    table = circles(rng)
    dirty = table.copy()
    dirty.loc[5, "radius"] += 4
    changed = fitted(dirty).transform(dirty)
    assert np.argwhere(changed != dirty).tolist() == [[5, 0]]
    assert changed.loc[5, "radius"] == pytest.approx(table.loc[5, "radius"], abs=0.1)
    dirty = dirty.assign(area=rng.lognormal(size=120).round(2), round=rng.normal(size=120).round(2))
    dirty.loc[9, "area"] = 1376.0
    cleaner = fitted(dirty)
    assert cleaner.switches(dirty)[9, 2] < 0.5
    assert_frame_equal(cleaner.transform(dirty), dirty)


def test_a_large_order_that_adds_up_stays(rng):
    table = orders(rng)
    table.loc[40] = [500, 20.0, 10_000.0]
    assert_frame_equal(fitted(table).transform(table), table)


def test_a_column_that_has_moved_is_named_and_not_repaired(rng):
    cleaner, later = fitted(circles(rng)), circles(rng, 60)
    with warnings.catch_warnings(action="error"):
        assert_frame_equal(cleaner.transform(later), later)
    later["radius"] = (1.4 * later["radius"]).round(2)
    with pytest.warns(UserWarning, match="have moved.*: radius"):
        assert_frame_equal(cleaner.transform(later), later)


def test_misspellings_are_repaired_and_new_categories_kept(rng):
    table = pd.DataFrame({"city": ["London", "Paris", "Berlin"] * 20, "country": ["UK", "FR", "DE"] * 20})
    dirty = table.copy()
    dirty.loc[[0, 4, 8], "city"] = ["Lodnon", "paris", "Berlinn"]
    cleaner = fitted(dirty)
    assert_frame_equal(cleaner.transform(dirty), table)
    later = pd.DataFrame({"city": ["Madrid", "Lyon", "Bern", "Londonderry"], "country": ["ES", "FR", "DE", "UK"]})
    assert_frame_equal(cleaner.transform(later), later)


@pytest.mark.parametrize(
    ("seen", "level"),
    [
        ("Iraq", "Iran"),
        ("Type B", "Type A"),
        ("Model 2021", "Model 2020"),
        ("Nigeria", "Niger"),
        ("Zambia", "Gambia"),
        ("Henry VII", "Henry VIII"),
    ],
)
def test_another_name_that_is_spelt_nearly_alike_is_no_sure_misspelling(seen, level):
    table = pd.DataFrame({"name": [level, "Elsewhere"] * 30, "group": ["a", "b"] * 30})
    table.loc[0, "name"] = seen
    assert_frame_equal(fitted(table).transform(table), table)


def test_placeholders_are_doubted_and_not_learned_from_and_dates_are_not_overwritten(rng):
    table = pd.DataFrame({"age": rng.integers(20, 70, 120), "date": 44_000 + rng.integers(30, size=120)}, dtype=float)
    table = table.assign(spend=rng.normal(size=120).round(2))
    table.loc[50:61, "age"], table.loc[70, "age"], table.loc[3, "date"] = -999, np.nan, 45_123
    cleaner = fitted(table)
    assert (cleaner.switches(table)[[*range(50, 62), 3], [0] * 12 + [1]] < 0.5).all()
    changed = cleaner.transform(table)
    assert np.argwhere(changed != table).tolist() == [[70, 0]] and 35 < changed.loc[70, "age"] < 55
    changed = cleaner.set_params(repair="all").transform(table)
    assert changed["age"].between(20, 70).all() and changed["date"].equals(table["date"])


def test_a_gap_takes_a_value_of_its_columns_own_type():
    grade = pd.Categorical([30, 20, 10] * 20, [30, 20, 10], ordered=True)
    account = pd.array([1234567890123456789 + at for at in range(3)] * 20, "Int64")
    table = pd.DataFrame({"grade": grade, "account": account, "paid": pd.array([True, False, False] * 20)})
    cleaner, holed = fitted(table, keep_records=True), table.copy()
    for at in range(3):
        holed.iloc[3 * at, at] = None
    assert_frame_equal(cleaner.transform(holed), table)
    assert_frame_equal(cleaner.transform(holed.iloc[[3]]), table.iloc[[3]])
    assert_frame_equal(cleaner.set_params(fill=False).transform(holed), holed)
    as_floats = holed.astype({"grade": float, "paid": float})
    assert_frame_equal(cleaner.set_params(fill=True).transform(as_floats), table.astype(as_floats.dtypes))


@pytest.mark.parametrize(("rows", "columns", "cut"), [(4, 30, None), (30, 90, None), (80, 80, None), (40, 24, 2.0)])
def test_few_cells_of_sound_new_rows_are_doubted_at_any_shape(rows, columns, cut, rng):
    x = rng.normal(size=(rows + 60, 3)) @ rng.normal(size=(3, columns)) + rng.normal(size=(rows + 60, columns))
    table = pd.DataFrame(x.round(3) if cut is None else x > cut)
    verdict = fit_cleaner(CleanerSettings(members=2), table[:rows]).judge(table[rows:])
    assert (verdict.sound < 0.5).mean() <= 0.02 and not verdict.is_repaired.any()


def test_a_model_holds_no_value_of_a_single_row(rng):
    salary = rng.lognormal(11, 0.4, 120).round(2)
    table = pd.DataFrame({"salary": salary, "bonus": rng.normal(size=120), "team": ["a", "b"] * 59 + ["Ann Lee", "a"]})
    cleaner = fitted(table.assign(name=[f"person {at}" for at in range(120)]))
    _, stored = cleaner.model_.stored()
    assert not np.isin(salary, [*np.ravel(stored["scores"]["knots"]), *np.ravel(stored["scores"]["ends"])]).any()
    assert b"Ann Lee" not in pickle.dumps(cleaner) and b"person" not in pickle.dumps(cleaner)


def test_a_narrow_score_between_two_clusters_is_no_sure_number():
    """Small rates beside counts in the thousands: the knots stretch a score of 0.05 over hundreds."""
    scores = Scores(np.linspace(-2, 2, 5), np.array([[0.0], [20], [40], [9000], [10_000]]), np.array([[0.0], [10_000]]))
    ones = np.ones((2, 1))
    beliefs = Beliefs(ones > 0, ones, -3 * ones, np.array([[0.0], [-0.5]]), 0.05**2 * ones, [])
    residuals = Residuals(np.array([0.05]), np.zeros(1), np.zeros(1))
    assert residuals.are_far(beliefs, scores).tolist() == [[False], [True]]


@pytest.mark.parametrize(("largest", "is_sure"), [(5.0, True), (1e8, False)])
def test_a_miss_that_is_nothing_beside_its_columns_spread_is_no_sure_repair(largest, is_sure):
    """As where growth rates share a column with populations."""
    scores = Scores(np.linspace(-2, 2, 5), np.array([[-3, -1, 1, largest / 2, largest]]).T, np.array([[-4], [largest]]))
    one = np.ones((1, 1))
    beliefs = Beliefs(one > 0, one, -1.2 * one, -0.1 * one, 1e-4 * one, [])
    assert Residuals(np.full(1, 0.01), np.zeros(1), np.zeros(1)).are_far(beliefs, scores).item() == is_sure
