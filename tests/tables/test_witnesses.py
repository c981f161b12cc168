"""Every cell of these tables is true, however much it looks like an error, so none may change."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pgbm_jax.estimators import PGBMCleaner
from tests.tables.test_errors import fitted
from tests.tables.test_keys import words

pytestmark = pytest.mark.filterwarnings("ignore:Not modelled")


def counted(*rows):
    """Each row as often as its last entry says, in a random order."""
    table = pd.DataFrame([row[:-1] for row in rows for _ in range(row[-1])]).add_prefix("column ")
    return table.sample(frac=1, random_state=0, ignore_index=True)


def assert_unchanged(table):
    assert_frame_equal(PGBMCleaner(fill=False, members=1, rounds=4, random_state=0).fit_transform(table), table)


NAMES = [
    *(("Iceland", "Ireland"), ("sodium nitrite", "sodium nitrate"), ("Christine", "Christina"), ("ethene", "ethane")),
    *(("Christian", "Christina"), ("silicon", "silicone"), ("5 mW", "5 MW"), ("100 MBps", "100 Mbps")),
    *(("Brca1", "BRCA1"), ("Kras", "KRAS"), ("EGFR", "Egfr"), ("CO", "Co")),
]
TYPOS = [("Kirsten", "Kristen"), ("Marta", "Martha"), ("martial", "marital"), ("polish", "Polish")]


def test_near_names_stay_if_nothing_in_their_rows_tells(rng):
    pairs = enumerate(NAMES + TYPOS)
    table = counted(*(row for at, (rare, common) in pairs for row in ((rare, 1 + at % 3), (common, 30))))
    assert_unchanged(table.assign(amount=rng.normal(50, 10, len(table)).round(2)))


def test_another_letter_an_ending_and_a_symbols_capitals_stay_even_in_the_common_names_group():
    rows = [
        (name, f"group {at}", count) for at, pair in enumerate(NAMES) for name, count in zip(pair, (1, 20), strict=True)
    ]
    assert_unchanged(counted(*rows))


def test_a_typo_is_repaired_beside_a_witness_and_only_doubted_without_one():
    others = [("Paris", "FR", 30), ("Berlin", "DE", 30)]
    table = counted(("Lodnon", "UK", 1), ("London", "UK", 29), *others)
    assert_frame_equal(fitted(table).transform(table), table.replace("Lodnon", "London"))
    cleaner = fitted(alone := table[["column 0"]])
    assert_frame_equal(cleaner.transform(alone), alone)
    (doubt,) = cleaner.doubts(alone, 1).itertuples()
    assert (doubt.seen, doubt.expected, doubt.reason) == ("Lodnon", "London", "misspelt") and doubt.sound < 0.5


TEAMS = [("Paul", "b", "x", 40), ("Omar", "c", "y", 40)]
TEXTS = {
    "its own code": [("Kristen", "a", "x", 40), ("Kirsten", "k", "x", 1), *TEAMS],
    "a new value in a third column": [("Kristen", "a", "x", 40), ("Kirsten", "a", "k", 1), *TEAMS],
    "another's value in a third column": [("Kristen", "a", "x", 40), ("Kirsten", "a", "y", 1), *TEAMS],
    "a mixed group": [("Kristen", "a", "x", 40), ("Kirsten", "a", "x", 1), ("Ines", "a", "x", 5), *TEAMS],
    "a name that recurs": [("Kristen", "a", "x", 50), ("Kirsten", "a", "x", 4), *TEAMS],
    "a constant": [("Kristen", "a", 50), ("Kristen", "b", 50), ("Kirsten", "a", 1)],
    "nearly a constant": [("Kristen", "a", 100), ("Kristen", "b", 100), ("Omar", "b", 3), ("Kirsten", "a", 1)],
    "a species": [("human", "GAPDH", "a", 50), ("human", "Notch", "b", 50), ("fly", "NOTCH", "b", 2)],
    "a journey back": [
        *((start, end, 25) for start in ("Leeds", "York") for end in ("Rome", "Nice")),
        ("Rome", "York", 1),
    ],
    "a double name": [
        *((first, middle, 15) for first in ("Mary", "Anna", "Lisa") for middle in ("Jane", "Rose")),
        ("Mary Jane", None, 1),
    ],
}


@pytest.mark.parametrize("rows", TEXTS.values(), ids=TEXTS)
def test_what_looks_like_a_slip_stays_if_its_row_does_not_predict_the_other_text_or_bears_it_out(rows):
    assert_unchanged(counted(*rows))


def test_a_number_in_its_row_bears_a_name_out(rng):
    table = counted(("Kristen", "a", 40), ("Kirsten", "a", 1), ("Paul", "b", 40))
    ages = table["column 0"].map({"Kristen": 30, "Kirsten": 62, "Paul": 45})
    assert_unchanged(table.assign(age=(ages + rng.normal(size=len(table))).round(1)))


def test_one_letter_that_often_stands_for_one_other_is_no_habit_of_error(rng):
    stems = words(rng, 12)
    names = [*(stems + "o").repeat(6), *(stems + "a")]
    assert_unchanged(pd.DataFrame({"driver": rng.permutation(names), "guide": rng.permutation(names)}))


def test_true_numbers_that_look_like_a_power_of_ten_a_swap_or_a_misspelt_unit_stay_and_are_doubted(rng):
    size = rng.normal(size=150)
    table = pd.DataFrame(
        {
            "gift": (50 + 8 * size + rng.normal(0, 4, 150)).round(),
            "age": (45 + 10 * size).round(),
            "exports": rng.normal(900, 50, 150).round(),
            "imports": rng.normal(40, 5, 150).round(),
            "dose": [f"{amount} mmol" for amount in rng.integers(10, 90, 150)],
        }
    )
    table.loc[0, "gift"], table.loc[1, ["exports", "imports"]], table.loc[2, "dose"] = 5000, [42, 880], "50 mol"
    cleaner = fitted(table)
    assert_frame_equal(cleaner.transform(table), table)
    doubts = cleaner.doubts(table, 4).set_index("column")["expected"]
    assert doubts.to_dict() == {"gift": 50, "exports": 880, "imports": 42, "dose": 50}


@pytest.mark.parametrize(
    ("things", "records", "factor", "noise", "is_dated"),
    [(100, 8, 1.2, 0, True), (100, 8, 1.2, 0, False), (6, 100, 10, 0.02, False), (5, 80, 0.5, 0.02, False)],
)
def test_a_keys_latest_price_is_news(things, records, factor, noise, is_dated, rng):
    thing, week = np.arange(things).repeat(records), np.tile(np.arange(records), things)
    price = (10 + 7 * thing + rng.normal(0, noise, len(thing))).round(2)
    table = pd.DataFrame({"sku": words(rng, things)[thing], "item": words(rng, things)[thing], "cost": price / 2})
    table["price"] = (price * np.where((week == records - 1) & (thing % 6 == 2), factor, 1)).round(2)
    table["retail"] = 3 * price
    if is_dated:
        table["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * week, "D")).strftime("%Y-%m-%d")
    assert_unchanged(table.sample(frac=1, random_state=0))


@pytest.mark.parametrize(
    ("rows", "factor", "sign"),
    [([199], 1.3, "day"), ([20, 90, 150], 1.3, None), ([90], 0.7, "flag"), ([90], 100, "flag")],
)
def test_a_number_that_its_row_determines_stays_if_it_is_the_latest_or_has_company_or_a_flag(rows, factor, sign, rng):
    litres, is_other = rng.uniform(20, 60, 200).round(1), np.isin(np.arange(200), rows)
    litres[rows] = 38 + np.arange(len(rows))
    table = pd.DataFrame({"litres": litres, "kg": 0.84 * litres, "cost": 1.5 * litres * factor**is_other}).round(2)
    if sign:
        table[sign] = pd.date_range("2023-01-01", periods=200) if sign == "day" else np.where(is_other, "own", "usual")
    assert_unchanged(table.sample(frac=1, random_state=0))


def test_customers_who_moved_to_a_postcode_that_the_table_has_stay_there(rng):
    customer, postcodes = np.tile(np.arange(100), 6), np.array([f"LS{at} 4AB" for at in range(40)])
    table = pd.DataFrame({name: words(rng, 100)[customer] for name in ("customer", "email")})
    table["postcode"] = postcodes[(customer + 7 * (np.arange(600) >= 580)) % 40]
    assert_unchanged(table)


@pytest.mark.parametrize("are_dates", [False, True])
def test_a_shop_with_its_own_prices_and_a_country_with_its_own_release_dates_are_no_careless_sources(are_dates, rng):
    thing, place = np.divmod(rng.permutation(480), 12)
    table = pd.DataFrame({"thing": words(rng, 40)[thing], "place": words(rng, 12)[place]})
    for name in "abc":
        own = rng.integers(100, 900, 40)[thing] + (place < 3) * rng.integers(4, size=480) * 7
        table[name] = (
            (pd.Timestamp("2020-01-01") + pd.to_timedelta(own, "D")).strftime("%Y-%m-%d") if are_dates else own
        )
    assert_unchanged(table)
