"""Each component of the switch gives back the exact true value, and leaves alone what only looks like its error."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pgbm_jax.estimators import PGBMCleaner

pytestmark = pytest.mark.filterwarnings("ignore:Not modelled")


def fitted(table, **arguments):
    return PGBMCleaner(members=2, rounds=5, random_state=0, **arguments).fit(table)


def patients(rng, rows=150):
    height, town = rng.normal(172, 9, rows).round(1), rng.integers(3, size=rows)
    weight = (height - 100 + rng.normal(0, 7, rows)).round(1)
    places = {"city": np.array(["London", "Marseille", "Berlin"])[town], "country": np.array(["UK", "FR", "DE"])[town]}
    return pd.DataFrame({"height": height, "weight": weight, "age": rng.integers(20, 70, rows), **places})


def test_each_kind_of_error_is_named_and_undone_if_its_row_is_a_witness(rng):
    clean = patients(rng)
    clean["inches"], clean["pounds"] = (clean["height"] / 2.54).round(1), (clean["weight"] * 2.2).round(1)
    clean["code"] = clean["country"].map({"UK": "a", "FR": "b", "DE": "c"})
    dirty, french = clean.copy(), clean.index[20:][clean["country"][20:] == "FR"]
    dirty.loc[0, "height"] /= 100
    dirty.loc[1, "weight"] *= 1000
    dirty.loc[2, ["height", "weight"]] = clean.loc[2, ["weight", "height"]].to_numpy()
    dirty.loc[3, ["city", "country"]] = clean.loc[3, ["country", "city"]].to_numpy()
    dirty.loc[french[:4], "city"] = ["Marsielle", "Marsielle", "MARSEILLE", "Marseille, FR"]
    dirty.loc[french[3], "country"], dirty.loc[4, "age"] = None, 999
    cleaner = fitted(dirty, fill=False)
    clean.loc[4, "age"] = 999  # It says nothing of the true age.
    assert_frame_equal(cleaner.transform(dirty), clean, check_exact=True)
    reasons = cleaner.doubts(dirty, 11).groupby("row")["reason"].first()[[0, 1, 2, 3, 4, *french[:4]]].tolist()
    assert reasons == [
        *("power of ten", "power of ten", "swapped", "swapped", "placeholder"),
        *("misspelt", "misspelt", "another form", "run together"),
    ]


def test_an_error_that_spans_two_cells_changes_both_or_neither(rng):
    names = [(first, middle) for first in ("Mary", "Anna", "Lisa") for middle in ("Jane", "Rose")]
    table = pd.DataFrame(names * 15, columns=["first", "middle"])
    table["exports"], table["imports"] = rng.normal([900, 40], [50, 5], (90, 2)).round().astype(str).T
    table.loc[0, ["first", "middle"]] = "Mary Jane", None
    table.loc[1, ["exports", "imports"]] = "41.0", "<880"  # No guess moves a bound.
    cleaner = fitted(table, fill=False)
    assert_frame_equal(cleaner.transform(table), table)
    changed = cleaner.set_params(repair="all").transform(table)
    assert changed.loc[0, ["first", "middle"]].tolist() == ["Mary", "Jane"] and changed.loc[1, "imports"] == "<880"
    assert "swapped" not in set(cleaner.doubts(table)["reason"])


def test_accents_and_the_marks_between_words_are_another_form_but_a_sign_or_a_decimal_mark_is_not(rng):
    names = ["São Paulo", "St. Louis", "New York", "Grade A+", "Model 1.5"]
    clean = pd.DataFrame({"name": names * 20, "code": list("abcde") * 20, "x": rng.normal(size=100)})
    clean.loc[3:4, "name"] = "Grade A", "Model 15"
    dirty = clean.copy()
    dirty.loc[:2, "name"] = "Sao Paulo", "St Louis", "new-york"
    assert_frame_equal(fitted(dirty).transform(dirty), clean)


def test_many_slips_in_a_column_raise_its_rate_and_are_not_learned_as_a_cluster(rng):
    clean = patients(rng, 300)
    dirty = clean.copy()
    dirty.loc[:14, "weight"] *= 1000
    cleaner = fitted(dirty, repair="all")
    assert_frame_equal(cleaner.transform(dirty)[:15], clean[:15])
    assert cleaner.model_.params["rates"][1]["power of ten"] == pytest.approx(0.05, abs=0.02)


def test_another_unit_that_the_row_states_and_a_long_tail_stay(rng):
    table = patients(rng, 300).assign(unit="kg", income=rng.lognormal(8, 2, 300).round(), change=rng.normal(size=300))
    table.loc[:19, "weight"], table.loc[:19, "unit"] = 1000 * table.loc[:19, "weight"], "g"
    assert_frame_equal(fitted(table).transform(table), table)


def test_a_character_that_often_stands_for_others_gives_even_short_codes_away(rng):
    clean = pd.DataFrame({"city": ["Birmingham", "Montgomery"] * 90, "county": ["Jefferson", "Tuscaloosa"] * 90})
    clean["code"] = ["a1", "b2"] * 90
    dirty = clean.copy()
    for row in range(16):
        text = dirty.iloc[row, row % 2]
        dirty.iloc[row, row % 2] = f"{text[: row // 2]}#{text[row // 2 + 1 :]}"
    dirty.loc[[20, 22, 24], "code"] = "#1"
    assert_frame_equal(fitted(dirty).transform(dirty), clean)


def test_a_misspelt_unit_is_repaired_and_another_unit_stays(rng):
    clean = pd.DataFrame({"wait": [f"{count} minutes" for count in rng.integers(10, 90, 80)], "x": rng.normal(size=80)})
    clean.loc[[0, 1], "wait"] = "45 minutes", "2 hours"
    clean["fee"] = 0.5 * clean["wait"].replace("2 hours", "120").str.removesuffix(" minutes").astype(int)
    dirty = clean.copy()
    dirty.loc[0, "wait"] = "45 mintues"
    assert_frame_equal(fitted(dirty).transform(dirty), clean)


def test_a_bound_is_doubted_only_on_its_wrong_side_and_dates_predict_but_never_change(rng):
    days = rng.integers(1000, size=100)
    dates = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    table = pd.DataFrame({"date": dates, "level": (50 + days / 10 + rng.normal(size=100)).round(1).astype(str)})
    cleaner, later = fitted(table, repair="all"), table[:4].copy()
    later["level"], later.loc[3, "date"] = ["<900", ">900", None, table.loc[3, "level"]], "31.12.1950"
    assert (cleaner.switches(later) < 0.5)[[0, 1, 3], [1, 1, 0]].tolist() == [False, True, True]
    changed = cleaner.transform(later)
    assert float(changed.loc[2, "level"]) == pytest.approx(50 + days[2] / 10, abs=5)
    assert changed["date"].equals(later["date"]) and changed["level"][:2].equals(later["level"][:2])


def test_a_gap_to_which_no_value_applies_is_a_true_value(rng):
    status, age = np.where(np.arange(120) % 4, "delivered", "cancelled"), rng.integers(5, 60, 120)
    refund, wage = rng.normal(50, 5, (2, 120)).round(2)
    table = pd.DataFrame({"status": status, "age": age, "refund": refund, "wage": wage})
    table.loc[status == "delivered", "refund"], table.loc[age < 18, "wage"] = np.nan, np.nan
    holed = table.copy()
    holed.loc[0, "refund"] = holed.loc[age.argmax(), "wage"] = np.nan
    cleaner = fitted(holed, fill="applicable")
    assert_frame_equal(cleaner.transform(holed).isna(), table.isna())
    assert (cleaner.switches(holed)[table.isna()] == 1).all()
    assert cleaner.set_params(fill=True).transform(holed).notna().all(axis=None)
