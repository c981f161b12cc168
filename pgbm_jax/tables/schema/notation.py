"""Values as people write them: amounts with a currency, a unit, brackets or a bound, and dates and times."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pgbm_jax.tables.files.csv_cells import amount_pattern
from pgbm_jax.tables.schema import values

Affixes = tuple[str, str]
"""What stands before and after the number, such as "$" and " kg"."""
ISO = "ISO8601"
_SAMPLE, _GUESSES = 1000, 8
_DATE = re.compile(
    r"(?i)\d{1,4}([-/.])(\d{1,2}|[a-z]{3})\1\d{2,4}($|[ T])|\d{1,2}:\d{2}|(\d{1,2} )?[a-z]{3,9},? (\d{1,2},? )?\d{4}$"
)
# pandas guesses neither a time of day alone, nor a year of two digits.
_SHORT_DATES = (
    *("%d-%b-%y", "%y-%m-%d"),
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"))),
)
_UNGUESSED = (ISO, "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%b %Y", "%B %Y", *_SHORT_DATES)
FIRST_YEAR = 1969  # Of the hundred for which pandas takes a year of two digits.
_EPOCH = pd.Timestamp(0, tz="UTC")


def amounts(cells: pd.Series, affixes: Affixes) -> np.ndarray:
    """As `values.numbers`, but `(250.00)` is -250, and a bound is its limit. Another currency or unit is no number."""
    numbers = values.numbers(cells)
    if cells.dtype.kind in "biuf" or not len(unread := np.flatnonzero(numbers == np.inf)):
        return numbers
    parts = _parts(cells.iloc[unread])
    currency, unit = (_plain(parts[name]) for name in ("currency", "unit"))
    usual_currency, usual_unit = _plain(pd.Series(affixes))
    is_read = (parts["number"] != "") & ((parts["open"] == "") == (parts["close"] == ""))
    is_read &= unit.isin(["", usual_unit]) & (currency.isin(["", usual_currency]) | (not any(affixes)))
    is_negative = (parts["open"] + parts["sign"] + parts["inner"] + parts["minus"]).str.contains("[-(\u2212]")
    found = pd.to_numeric(parts["number"].str.replace(r"[^-+\d.eE]", "", regex=True), errors="coerce")
    numbers[unread] = np.where(is_read, np.where(is_negative, -found, found), np.inf)
    return numbers


def usual_affixes(cells: pd.Series) -> Affixes:
    """The commonest currency and unit."""
    if cells.dtype.kind in "biuf" or cells.empty:
        return "", ""
    parts = _parts(cells.iloc[:: len(cells) // _SAMPLE + 1])
    return (
        parts[parts["number"] != ""][["currency", "unit"]].value_counts().index[0] if any(parts["number"]) else ("", "")
    )


def departures(cells: pd.Series, affixes: Affixes) -> tuple[np.ndarray, np.ndarray]:
    """Whether each amount is written otherwise than its column's, and -1 or 1 if it only says "below" or "above"."""
    is_unusual, side = np.zeros(len(cells), bool), np.zeros(len(cells))
    if len(dressed := np.flatnonzero(values.numbers(cells) == np.inf)):
        parts = _parts(cells.iloc[dressed])
        marks = parts["bound"] + parts["open"] + parts["minus"] + parts["sign"].str.strip("-")
        is_unusual[dressed] = (marks != "") | (parts["currency"] != affixes[0]) | (parts["unit"] != affixes[1])
        side[dressed] = 1 * parts["bound"].str.contains("[>≥]") - 1 * parts["bound"].str.contains("[<≤]")
    return is_unusual, side


def look_like_dates(cells: pd.Series, share: float) -> bool:
    sample = values.texts(cells.iloc[:: len(cells) // _SAMPLE + 1])
    return cells.dtype.kind == "M" or bool(np.mean([bool(_DATE.match(text)) for text in sample]) >= share)


def date_formats(cells: pd.Series, share: float) -> list[str]:
    """The formats that read the most cells, if they read that `share`. With several, the dates are ambiguous."""
    sample = _spaced(values.texts(cells).drop_duplicates())
    sample = sample.iloc[:: len(sample) // _SAMPLE + 1]
    guessed = {form for text in sample.iloc[:: len(sample) // _GUESSES + 1] for form in _guesses(text)}
    read = {form: days(sample, form) for form in (*_UNGUESSED, *sorted(guessed))}
    most = max(np.isfinite(own).mean() for own in read.values())
    best = {own.tobytes(): form for form, own in reversed(read.items()) if np.isfinite(own).mean() == most}
    return list(best.values()) if most >= share else []


def first_year(cells: pd.Series, date_format: str) -> int:
    """Where the hundred years begin that two digits stand for: amid the longest run of years that no cell has."""
    moments = pd.to_datetime(
        _spaced(values.texts(cells).drop_duplicates()), format=date_format, errors="coerce", utc=True
    )
    years = np.unique(moments.dropna().dt.year % 100)
    gaps = np.diff(years, append=years[0] + 100)
    return 1901 + int(years[gaps.argmax()] + gaps.max() // 2) % 100


def days(cells: pd.Series, date_format: str, first_year: int = FIRST_YEAR) -> np.ndarray:
    """Days since 1970. NaN is missing, and infinity is text that is no date."""
    codes, distinct = pd.factorize(cells if cells.dtype.kind == "M" else values.texts(cells))
    texts = _spaced(values.texts(pd.Series(distinct)))
    moments = pd.to_datetime(texts, format=ISO if cells.dtype.kind == "M" else date_format, errors="coerce", utc=True)
    if "%y" in date_format and cells.dtype.kind != "M":
        century = pd.DateOffset(years=100)
        moments = moments.mask(moments.dt.year >= first_year + 100, moments - century)
        moments = moments.mask(moments.dt.year < first_year, moments + century)
    found = (moments.dt.as_unit("s") - _EPOCH.as_unit("s")).dt.total_seconds().to_numpy(float, na_value=np.inf) / 86400
    return np.append(np.where(texts.str.lower().isin(values.BLANKS), np.nan, found), np.nan)[codes]


def date_text(day: float, date_format: str) -> str:
    moment = pd.Timestamp(round(day * 86400), unit="s")
    return str(moment).removesuffix(" 00:00:00") if date_format == ISO else moment.strftime(date_format)


def _guesses(text: str) -> set[str]:
    """The formats that a text may have. pandas fails on most times with AM or PM, so it also gets the date alone."""
    with warnings.catch_warnings(action="ignore"):  # That a date contradicts `dayfirst`.
        found = {guess_datetime_format(text, first and not text[:4].isdigit()) for first in (False, True)}
    if timed := re.fullmatch(r"(.+?)(,? )\d{1,2}:\d{2}(:\d{2})?( [AP]M)?", text):
        day, mark, seconds, half = timed.groups()
        clock = ("%I" if half else "%H") + ":%M" + ":%S" * bool(seconds) + " %p" * bool(half)
        found |= {form + mark + clock for form in _guesses(day) or _SHORT_DATES}
    return set(filter(None, found))


def _parts(cells: pd.Series) -> pd.DataFrame:
    codes, distinct = pd.factorize(values.texts(cells).fillna("").str.strip())
    return pd.Series(distinct, dtype=object).str.extract(f"^{amount_pattern('.')}$").fillna("").iloc[codes]


def _plain(affixes: pd.Series) -> pd.Series:
    return affixes.str.strip(" .").str.casefold()


def _spaced(texts: pd.Series) -> pd.Series:
    """7:10 a.m. and 7:10am as 7:10 AM."""
    morning = texts.str.strip().str.replace(r"(?i)(\d)\W?a\.?m\b\.?", r"\1 AM", regex=True)
    return morning.str.replace(r"(?i)(\d)\W?p\.?m\b\.?", r"\1 PM", regex=True)
