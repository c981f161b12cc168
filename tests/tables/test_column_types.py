import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pgbm_jax.tables.schema.column_types import infer_schema, within_limit

RNG = np.random.default_rng(0)


def column(cells, name="a"):
    return infer_schema(pd.DataFrame({name: cells})).columns[0]


def test_what_each_column_is():
    table = pd.DataFrame(
        {
            "zip": ["01234", "00500"] * 15,
            "as text": [*map(str, np.arange(28) / 4), "-", "oops"],
            "day": pd.date_range("2020-01-01", periods=30),
            "userId": np.arange(30) ** 2,
            "squares": np.arange(30) ** 2,
            "same": 1,
            "stars": [1, 2, 5] * 10,
        }
    )
    assert infer_schema(table.astype(str).loc[[0, 1] * 9]).columns[2].date_format
    zips, text, day, user, squares, same, stars = infer_schema(table).columns
    assert zips.levels == ("00500", "01234") and (text.decimals, squares.decimals) == (2, 0)
    assert day.is_protected and user.reason and same.reason and not squares.reason
    assert_array_equal(text.read(table["as text"])[-3:], [6.75, np.nan, np.inf])
    assert stars.rounded(np.array([3.4, 3.6])).tolist() == [2, 5]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("area", np.tile(RNG.integers(20_000, 99_000, 25), 4)),
        ("PostalCode", RNG.integers(1000, 9999, 100)),
        ("contact", 2025550100 + RNG.integers(999, size=100)),
        ("payee", [str(1234567890123456789 + 700_002 * at) for at in range(6)] * 10),
    ],
)
def test_codes_are_categories_with_all_their_digits_or_pass_through(name, cells):
    found = column(cells, name)
    assert found.reason or (found.levels and set(found.levels) == set(map(str, cells)))


@pytest.mark.parametrize("cells", [RNG.integers(20_000, 99_000, 100), np.tile(np.arange(30, 55) * 1000, 4)])
def test_amounts_are_no_codes(cells):
    found = column(cells, "salary")
    assert not found.reason and not found.levels and not found.is_protected


@pytest.mark.parametrize("placeholder", [-999, -1, 999, 99999, -9999.9])
def test_a_number_that_stands_for_missing_is_not_read_as_one(placeholder):
    ages = pd.Series([*RNG.integers(20, 70, 88), *[placeholder] * 12])
    read = column(ages).read(ages)
    assert_array_equal(read, [*ages[:88], *[-np.inf] * 12])


@pytest.mark.parametrize("cells", [[-1, 0, 1, 2] * 20, [0] * 40 + [*range(500, 540)], [*range(60, 100)] * 3])
def test_a_number_that_only_looks_like_that_is_itself(cells):
    assert not column(cells).placeholders


@pytest.mark.parametrize(
    ("learned", "later"),
    [
        (pd.Categorical([10, 20, 30] * 5), pd.Categorical([20.0, np.nan, 10.0])),
        (pd.Categorical([10, 20, np.nan] * 5), [20, None, 10]),
        (pd.Categorical([10, 20, 30] * 5), ["20", None, "10.0"]),
        ([False, True] * 5, [1.0, np.nan, 0.0]),
        ([0, 1] * 5, pd.array([True, None, False])),
        (["False", "True"] * 5, [True, None, False]),
    ],
)
def test_a_value_is_itself_whatever_its_dtype(learned, later):
    assert_array_equal(column(learned).read(pd.Series(later)), [1, np.nan, 0])


@pytest.mark.parametrize(
    ("form", "odd", "meant"),
    [
        ("${:,.2f}", ["($1,250.00)", "-$3.50", "$-3.50", "310.00-", "€5.00"], [-1250, -3.5, -3.5, -310, np.inf]),
        ("{:.1f} kg", ["7 KG.", "7.5kg", "7.5", "7500 g", "<0.5 kg"], [7, 7.5, 7.5, np.inf, 0.5]),
        ("{:.1f}%", ["\u22122.5%", "+3 %", "n/a"], [-2.5, 3, np.nan]),
        ("{:.2f}", ["$480.00", "≥ 100", "(250.00", "1.2k", "17o", "3-4"], [480, 100, *[np.inf] * 4]),
    ],
)
def test_amounts_are_read_by_their_meaning_and_written_in_their_columns_form(form, odd, meant):
    found = column([form.format(number) for number in np.linspace(800.13, 990, 41)])
    assert_array_equal(found.read(pd.Series(odd)), meant)
    assert found.texts(np.array([12.5])) == [form.format(12.5)]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%b %d %Y", "%d-%b-%y", "%Y-%m-%dT%H:%M:%S+00:00"]
)
def test_dates_are_read_as_days(form):
    cells = pd.Series(pd.date_range("2020-01-01", periods=40, freq="5D").strftime(form))
    assert_array_equal(column(cells).read(cells), 18262 + 5 * np.arange(40))


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m.%d.%y", "%d-%b-%y"])
@pytest.mark.parametrize(("first", "last"), [(1964, 2002), (1925, 2015), (1970, 1990), (2050, 2075)])
def test_years_of_two_digits_keep_their_distances_also_in_later_rows(form, first, last):
    dates = pd.date_range(f"{first}-06-16", f"{last}-06-16", freq="97D")
    cells = pd.Series(dates.strftime(form))
    assert_array_equal(np.diff(column(cells[9:-9]).read(cells)), 97)


def test_a_year_of_two_digits_that_may_stand_first_or_last_passes_through():
    assert column(pd.Series(pd.date_range("2024-01-13", periods=40, freq="5D").strftime("%y-%m-%d"))).reason


@pytest.mark.parametrize("form", ["%m/%d/%Y %I:%M %p", "%d/%m/%Y %I:%M:%S %p", "%Y-%m-%d %I:%M%p", "%m/%d/%y %I:%M %p"])
@pytest.mark.parametrize(
    ("marks", "hours"), [(("AM", "PM"), (0, 7, 12, 19)), (("am", "pm"), (0,)), (("a.m.", "p.m."), (15,))]
)
def test_dates_with_am_and_pm_are_read(form, marks, hours):
    days = 19_217 + np.arange(24) + np.resize(hours, 24) / 24
    cells = pd.Series(pd.to_datetime(days, unit="D").round("min").strftime(form))
    cells = cells.str.replace("AM", marks[0]).str.replace("PM", marks[1])
    assert column(cells).read(cells) == pytest.approx(days, abs=1e-6)


def test_times_of_day_keep_their_distances():
    cells = pd.Series(["7:30 a.m.", "1:30 PM", "7:30pm"])
    assert_array_equal(np.diff(column(cells).read(cells)), [0.25, 0.25])


def test_a_stated_kind_settles_what_the_cells_leave_open():
    table = pd.DataFrame(
        {"day": ["01/02/2024", "03/02/2024"] * 6, "zone": [1, 2, 3] * 4, "zip": np.arange(12) + 10_500}
    )
    assert [bool(one.reason) for one in infer_schema(table).columns] == [True, False, True]
    day, zone, number = infer_schema(table, kinds={"day": "%d/%m/%Y", "zone": "category", "zip": "number"}).columns
    assert np.ptp(day.read(table["day"])) == 2 and zone.levels == ("1", "2", "3") and number.decimals == 0
    for kinds, message in [
        ({"day": "date"}, "no one clear"),
        ({"day": "number"}, "No cell"),
        ({"zip": "x"}, "must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            infer_schema(table, kinds=kinds)


def test_columns_with_too_many_categories_pass_through_with_a_note():
    table = pd.DataFrame({size: [f"n{at % size}" for at in range(1000)] for size in (201, *range(194, 200), 3)})
    schema = within_limit(infer_schema(table))
    assert schema.levels == (194, 195, 196, 197, 198, 3)
    assert schema.notes[0] == "Not modelled, as over 200 categories: 201." and "199" in schema.notes[1]
