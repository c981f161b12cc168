"""Type inference: whether a column holds measurements, categories, or something that is passed through."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgbm_jax import limits
from pgbm_jax.support.progress import some
from pgbm_jax.tables.schema import notation, values
from pgbm_jax.tables.schema.columns import Column, Schema

IDENTIFIERS = "identifiers or free text"
CONSTANT = "constant or empty"
DATES = "dates or times in no one clear format"
IGNORED = "ignored"
KINDS = ("number", "category", "date")
_MOST = 0.9  # The share of cells that decides a type, so that some wrong ones do not.
_FEW_VALUES = 20
_BULK = 0.88  # With more of its numbers beyond such gaps, a column truly has several sizes.
_WIDE_GAP = 2.01  # A ratio of neighbouring sizes. Counts of 1 and 2 are not so far apart.
_DECIMALS_OF_A_SECOND = 6  # In days.
_LEAST_REPEATS = 3
_LEADING_ZERO = r"0\d+|\+\d{8,}"
_DIGITS_OF_A_CODE = 5  # Fewer are as likely a year or a count.
_DIGITS_OF_A_LONG_CODE = 9  # Measurements so large do not all have one length.
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CODE_WORDS = {
    *("id", "key", "code", "no", "nr", "number", "serial", "ref", "sku", "isbn", "ean", "fips", "account", "acct"),
    *("zip", "zipcode", "postcode", "postal", "plz", "phone", "telephone", "tel", "mobile", "fax"),
}
_DATE_WORDS = {"date", "datum", "day", "time", "timestamp", "dob", "born", "birthday", "at", "on", "due"}
# Spreadsheets count days from 1900. These are the years 1910 to 2100, and 1990 to 2040.
_SERIALS, _RECENT_SERIALS = (3654, 73051), (32874, 51136)
_SENTINEL = re.compile(r"-1|-9|-?(9+[6-9]|8{3,}|7{3,})(\.9+)?")
_SPIKE_DISTANCE = 10  # In ranges of the other values. Any value that repeats so far out is taken for a placeholder.


def infer_schema(table: pd.DataFrame, ignore: Collection[Any] = (), kinds: Mapping[Any, str] | None = None) -> Schema:
    """Decides what each column is. The columns in `ignore` are passed through, and `kinds` overrules the rest."""
    names = list(map(str, table.columns))
    ignored = set(map(str, [ignore] if isinstance(ignore, str) else ignore))
    stated = {str(name): kind for name, kind in (kinds or {}).items()}
    for given, purpose in ((ignored, "ignore"), (stated, "give a kind")):
        if unknown := sorted(set(given).difference(names)):
            raise ValueError(f"The table has no column {some(unknown)} to {purpose}. It has {some(names)}.")

    def column(name: str, cells: pd.Series) -> Column:
        if name in ignored:
            return Column(name, reason=IGNORED)
        return _stated(name, cells.dropna(), stated[name]) if name in stated else _inferred(name, cells.dropna())

    return Schema(tuple(column(name, table.iloc[:, at]) for at, name in enumerate(names)))


def within_limit(schema: Schema) -> Schema:
    """The schema for a cleaner, which passes the largest categorical columns through until its rows fit the limit."""
    limits.check_table_entries(len(schema.numeric))
    columns, entries = list(schema.columns), schema.entries
    for at in sorted(schema.categorical, key=lambda at: -len(columns[at].levels)):
        if entries > limits.MAX_TABLE_ENTRIES:
            entries -= len(columns[at].levels)
            columns[at] = Column(columns[at].name, reason=f"past {limits.MAX_TABLE_ENTRIES:,} categories in all")
    return Schema(tuple(columns))


def _stated(name: str, cells: pd.Series, kind: str) -> Column:
    if kind not in KINDS and "%" not in kind:
        raise ValueError(f"The kind of {name} must be {', '.join(KINDS)} or a format such as %d/%m/%Y, not {kind!r}.")
    if kind == "category":
        return _categorical(name, cells, may_identify=False)
    affixes = notation.usual_affixes(cells)
    formats = [kind] if "%" in kind else notation.date_formats(cells, 0.5) if kind == "date" and len(cells) else []
    if kind == "date" and len(formats) != 1:
        raise ValueError(f"The dates in {name} have no one clear format. Give it as their kind, such as %d/%m/%Y.")
    numbers = notation.days(cells, formats[0]) if formats else notation.amounts(cells, affixes)
    if not np.isfinite(numbers).any():
        raise ValueError(f"No cell of the column {name} can be read as {kind}.")
    return _dates(name, cells, formats) if formats else _numeric(name, numbers, affixes, may_identify=False)


def _inferred(name: str, cells: pd.Series) -> Column:
    """What a column is, from its filled cells and from the words of its name."""
    if cells.dtype.kind == "m":
        return Column(name, reason="durations")
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in the column {name}.")
    if cells.dtype.kind not in "biuf" and len(cells) and notation.look_like_dates(cells, _MOST):
        return _dates(name, cells, notation.date_formats(cells, _MOST))
    if cells.dtype.kind == "b" or isinstance(cells.dtype, pd.CategoricalDtype):
        return _categorical(name, cells)
    numbers, affixes = values.numbers(cells), ("", "")
    is_filled = ~np.isnan(numbers)
    if not is_filled.any():
        return Column(name, reason=CONSTANT)
    # A few distinct amounts, such as "2 doors" or "<18", are the names of categories.
    if np.isinf(numbers).any() and values.texts(cells).nunique() > min(_FEW_VALUES, len(cells) / _LEAST_REPEATS):
        numbers = notation.amounts(cells, affixes := notation.usual_affixes(cells))
    if np.isfinite(numbers[is_filled]).mean() < _MOST:
        return _categorical(name, cells)
    is_padded = cells.dtype.kind not in "iuf" and values.texts(cells).str.fullmatch(_LEADING_ZERO).mean() >= 0.01
    if is_padded or (not affixes[0] and _are_codes(name, numbers[np.isfinite(numbers)])):
        return _categorical(name, cells[is_filled])
    return _numeric(name, numbers, affixes)


def _dates(name: str, cells: pd.Series, formats: list[str]) -> Column:
    if len(formats) != 1:
        return Column(name, reason=DATES)
    days = notation.days(cells, formats[0])
    if len(distinct := np.unique(days[np.isfinite(days)])) < 2:
        return Column(name, reason=CONSTANT)
    decimals = _DECIMALS_OF_A_SECOND if (distinct % 1).any() else 0
    first_year = notation.first_year(cells, formats[0]) if "%y" in formats[0] else notation.FIRST_YEAR
    return Column(name, decimals=decimals, is_protected=True, date_format=formats[0], first_year=first_year)


def _categorical(name: str, cells: pd.Series, may_identify: bool = True) -> Column:
    counts = values.texts(cells).value_counts().sort_index()
    # What occurs once cannot be told from a slip, teaches nothing, and may name someone. So it is no level.
    levels = tuple(counts.index[counts > 1])
    if may_identify and (len(counts) == len(cells) > 4 or len(counts) > max(_FEW_VALUES, len(cells) / _LEAST_REPEATS)):
        return Column(name, reason=IDENTIFIERS)
    if len(levels) < 2:
        return Column(name, reason=CONSTANT)
    if len(levels) > limits.MAX_CATEGORIES:
        return Column(name, reason=f"over {limits.MAX_CATEGORIES} categories")
    return Column(name, levels)


def _numeric(name: str, read: np.ndarray, affixes: notation.Affixes, may_identify: bool = True) -> Column:
    numbers = read[np.isfinite(read)]
    placeholders = _placeholders(numbers)
    numbers = numbers[~np.isin(numbers, placeholders)]
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 2:
        return Column(name, reason=CONSTANT)
    decimals = _decimals(numbers)
    if may_identify and not decimals and len(distinct) == len(numbers):
        is_counter = len(numbers) > _FEW_VALUES and np.ptp(distinct) < 1.1 * len(distinct)
        if is_counter or "id" in _words(name):
            return Column(name, reason=IDENTIFIERS)
    repeated = tuple(distinct[counts > 1].tolist())
    if len(repeated) == len(distinct) == 2:
        return Column(name, repeated, decimals, placeholders=placeholders, affixes=affixes)
    is_ladder = len(repeated) > 1 and len(distinct) <= min(_FEW_VALUES, len(numbers) / _LEAST_REPEATS)
    return Column(
        name,
        decimals=decimals,
        ladder=repeated if is_ladder else (),
        placeholders=placeholders,
        affixes=affixes,
        bulk=_bulk(numbers),
        is_protected=may_identify and not any(affixes) and _are_serial_dates(name, numbers),
    )


def _bulk(numbers: np.ndarray) -> tuple[float, float]:
    """The range of sizes around the median that has no wide gap, rounded outwards to tenths of a decade."""
    sizes = np.sort(np.log10(np.abs(numbers[numbers != 0])))
    runs = np.cumsum(np.diff(sizes, prepend=sizes[0]) > np.log10(_WIDE_GAP))
    bulk = sizes[runs == runs[len(runs) // 2]]
    low, high = 10 * (bulk if len(bulk) >= _BULK * len(sizes) else sizes)[[0, -1]]
    has_one_sign = (numbers > 0).all() or (numbers < 0).all()
    return float(has_one_sign * 10 ** (np.floor(low) / 10)), float(10 ** (np.ceil(high) / 10))


def _decimals(numbers: np.ndarray) -> int:
    """The precision in which most of the numbers are written. Zeros say nothing of it."""
    numbers = numbers[numbers != 0] if np.mean(numbers == 0) > 0.5 else numbers
    sample = numbers[:: max(1, len(numbers) // 1000)]
    most = int(np.clip(7 - np.log10(np.median(np.abs(np.unique(numbers[numbers != 0])))), 1, 300))
    exact = (places for places in range(most) if values.have_decimals(sample, places).mean() >= _MOST)
    return next(exact, most)


def _are_codes(name: str, numbers: np.ndarray) -> bool:
    """Postcodes, telephone and account numbers: whole, of one length, and not rounded as amounts are."""
    if (numbers % 1).any() or np.mean(numbers > 0) < _MOST:
        return False
    numbers = numbers[numbers > 0]
    digits = np.log10(numbers).astype(int) + 1
    usual = np.bincount(digits).argmax()
    words = _words(name)
    if words and words[-1] in _CODE_WORDS and np.mean(digits >= _DIGITS_OF_A_CODE - 1) >= _MOST:
        return True
    distinct = np.unique(numbers)
    if np.mean(digits == usual) < _MOST or usual < _DIGITS_OF_A_CODE or _are_serial_dates(name, numbers):
        return False
    if usual >= _DIGITS_OF_A_LONG_CODE or _CODE_WORDS.intersection(words):
        return True
    repeats_beyond_chance = 1.5 * len(distinct) < len(numbers) and np.ptp(distinct) > 5 * len(distinct)
    return bool(repeats_beyond_chance and np.mean(distinct % 50 == 0) < 0.5)


def _are_serial_dates(name: str, numbers: np.ndarray) -> bool:
    """Whether the numbers may be a spreadsheet's days. A name such as "date" allows a wider range of years."""
    low, high = _SERIALS if _DATE_WORDS.intersection(_words(name)) else _RECENT_SERIALS
    return bool(np.mean((low <= numbers) & (numbers <= high)) >= _MOST and np.mean(numbers % 50 == 0) < 0.5)


def _placeholders(numbers: np.ndarray) -> tuple[float, ...]:
    """Disguised missing values (Pearson, 2006), such as -999: the outermost values, if they stand apart."""
    distinct, counts = np.unique(numbers, return_counts=True)
    outer = sorted({*range(len(distinct))[:3], *range(len(distinct))[-3:]})
    sentinels = [at for at in outer if _SENTINEL.fullmatch(f"{distinct[at]:.15g}")]
    found = []
    for at in outer:
        others = np.delete(distinct, [at, *sentinels])
        if len(others) < 3 or counts[at] > len(numbers) / 2:
            continue
        distance = max(others[0] - distinct[at], distinct[at] - others[-1]) / np.ptp(others)
        is_repeated = counts[at] >= _LEAST_REPEATS
        # A lone -1 below 0, 1, 2 is the next of a series. Below ages or amounts it is not.
        is_negative = distinct[at] < 0 <= others[0] and (others[0] > 1 or len(others) > _FEW_VALUES or distance > 1)
        if at in sentinels:
            is_apart = is_repeated and (distance > 1 or is_negative)
        else:
            is_apart = is_repeated and distance > _SPIKE_DISTANCE and distinct[at] != 0 and len(others) > _FEW_VALUES
        if is_apart:
            found.append(float(distinct[at]))
    return tuple(found)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]
