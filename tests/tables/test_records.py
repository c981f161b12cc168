"""A stored model holds no one's records unless the user asks, and a table's own records correct each other."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from pgbm_jax.tables.schema.columns import Column, Schema
from pgbm_jax.tables.selecting.encoding import Encoding
from tests.tables.test_errors import fitted
from tests.tables.test_keys import words

pytestmark = pytest.mark.filterwarnings("ignore:Not modelled")
PERSONAL = ["name", "address", "phone", "nurse", "clinic"]


def visits(rng, people, records=6):
    person = np.tile(np.arange(people), records)
    table = pd.DataFrame(
        {"name": ("Ann " + words(rng, people))[person], "address": (words(rng, people) + " Road")[person]}
    )
    table["phone"] = rng.integers(2 * 10**9, 9 * 10**9, people)[person]
    table["nurse"], table["clinic"] = rng.choice("Jo " + words(rng, 3), len(table)), "Dr Okafor"
    return table.assign(ward=rng.choice(["north", "south"], len(table)), fee=rng.normal(50, 5, len(table)).round(2))


def found_in(stored, table):
    return [text for text in np.unique(table[PERSONAL].astype(str)) if text.encode() in stored]


@pytest.mark.parametrize("people", [4, 12, 250])
def test_no_name_address_or_number_is_in_a_pickle_or_comes_out_of_it(people, rng):
    table = visits(rng, people)
    cleaner = fitted(table)
    cleaner.transform(table)
    assert not found_in(pickle.dumps(cleaner), table) and not found_in(pickle.dumps(Encoding.fit(table)), table)
    asked = table[:1].assign(address=None, phone=None, ward=None)
    answer = cleaner.transform(asked)
    assert answer[["address", "phone"]].isna().all(axis=None) and answer.loc[0, "ward"] in ("north", "south")


def test_a_new_tables_records_correct_each_other_and_kept_records_correct_a_single_row(rng):
    table, later = (visits(rng, people).drop(columns="nurse") for people in (30, 10))
    for cleaner, clean in ((fitted(table), later), (fitted(table, keep_records=True), table[:2])):
        dirty = clean.copy()
        dirty.loc[0, "address"], dirty.loc[1, "name"] = clean.loc[0, "address"].replace(" Road", " Raod"), None
        assert_frame_equal(pickle.loads(pickle.dumps(cleaner)).transform(dirty), clean)


def test_digests_recognise_what_the_levels_do():
    schema = Schema((Column("code", ("01", "1", "20", "True", "1234567890123456789", "Ann Lee", "NA")),))
    cells = pd.Series(["01", "1", 20.0, "20.00", True, 1234567890123456789, 1234567890123456788, "Ann Lee", "NA", None])
    (hidden,) = schema.digested().columns
    assert_array_equal(hidden.read(cells), [0, 1, 2, 2, 3, 4, np.inf, 5, 6, np.nan])
