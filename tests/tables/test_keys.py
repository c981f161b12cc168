"""Repeated records of one thing correct each other, and true exceptions stay."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.tables.test_errors import fitted

pytestmark = pytest.mark.filterwarnings("ignore:Not modelled")


def words(rng, count):
    return np.array(["".join(letters) for letters in rng.choice(list("abcdefghiklmnoprstu"), (count, 9))], object)


def orders(rng, shops=250, visits=6):
    shop = np.tile(np.arange(shops), visits)
    columns = {name: words(rng, shops)[shop] for name in ("shop", "street", "owner")}
    return pd.DataFrame({**columns, "floor": rng.integers(50, 900, shops)[shop], "spend": rng.normal(size=len(shop))})


def test_a_key_repairs_typos_fills_gaps_and_suggests_its_value_for_other_exceptions(rng):
    clean = orders(rng)
    kept = clean.copy()
    kept.loc[:14, "street"] = clean["street"][100:115].to_numpy()
    kept.loc[20:34, "floor"] += 7
    dirty = kept.copy()
    dirty.loc[40:54, "owner"] = clean["owner"][40:55].str.replace(r"^(...)(.)", r"\1\2\2", regex=True)
    dirty.loc[60, "shop"] = dirty.loc[61, "floor"] = None
    cleaner = fitted(dirty)
    assert_frame_equal(cleaner.transform(dirty), kept, check_dtype=False)
    assert_frame_equal(
        cleaner.set_params(repair="all").transform(dirty).iloc[:, :4], clean.iloc[:, :4], check_dtype=False
    )


def test_exceptions_stay_if_they_are_few_or_recur_or_are_new_or_another_column_explains_them(rng):
    table = orders(rng).assign(channel="shop")
    table.loc[:2, "floor"] += 7
    table.loc[10:24, "street"] = table["street"][100:115].to_numpy()
    table.loc[[*range(30, 36), *range(280, 286)], "street"] = table.loc[200, "street"]
    table.loc[40:54, "owner"], table.loc[40:54, "channel"] = table["owner"][100:115].to_numpy(), "agent"
    table.loc[60:79, "shop"] = words(rng, 20)
    assert_frame_equal(fitted(table).transform(table), table)


def test_keys_that_have_come_to_mean_other_things_are_named_and_not_used(rng):
    table = orders(rng)
    table.loc[:14, "floor"] += 7
    later = table[500:600].assign(floor=table["floor"][600:700].to_numpy())
    with pytest.warns(UserWarning, match="have moved.*floor"):
        assert_frame_equal(fitted(table, keep_records=True).transform(later), later)


def reports(rng, is_wrong):
    """Twelve records of each of 40 things. The wrong ones share a value."""
    thing, record = np.arange(480) // 12, np.arange(480) % 12
    table = pd.DataFrame({"thing": words(rng, 40)[thing], "record": words(rng, 12)[record]})
    true = {name: rng.integers(1000, size=40)[thing] for name in "abc"}
    return table.assign(**true), table.assign(**{name: own + is_wrong(record) for name, own in true.items()})


def test_sources_that_disagree_are_outvoted_under_repair_all(rng):
    clean, dirty = reports(rng, lambda record: np.isin(record, [1, 5, 8, 10]) & (rng.random(480) < 0.8))
    assert_frame_equal(fitted(dirty, repair="all").transform(dirty), clean)


def test_copies_of_one_careless_source_share_a_vote(rng):
    """Five of twelve records copy one source. Where the others have gaps, a plain vote would take its mistakes."""
    clean, dirty = reports(rng, lambda record: 0)
    thing, copies = np.arange(480) // 12, np.isin(np.arange(480) % 12, [0, 2, 5, 8, 10])
    for name in "abc":
        dirty[name] += copies * ((rng.random(40) < 0.4)[thing] | (thing < 4))
    dirty = dirty.astype(dict.fromkeys("abc", float))
    dirty.loc[(thing < 4) & np.isin(np.arange(480) % 12, [1, 4, 7]), list("abc")] = np.nan
    assert_frame_equal(fitted(dirty, repair="all").transform(dirty), clean, check_dtype=False)


def test_the_history_of_a_thing_is_no_disagreement(rng):
    _, table = reports(rng, lambda record: record >= rng.integers(7, 11, 40).repeat(12))
    assert_frame_equal(fitted(table).transform(table), table)


def test_a_model_that_keeps_records_holds_only_what_records_agree_on_and_no_column_without_a_key(rng):
    table = orders(rng).assign(buyer=rng.permutation(words(rng, 300).repeat(5)))
    table.loc[0, "owner"], table.loc[1, "floor"] = "Ann Lee", 333_333
    cleaner = fitted(table, keep_records=True)
    stored = pickle.dumps(cleaner)
    assert table.loc[2, "owner"].encode() in stored and b"Ann Lee" not in stored
    assert table.loc[2, "buyer"].encode() not in stored
    assert not any(333_333 in one["values"] for one in cleaner.model_.params["dependencies"])
