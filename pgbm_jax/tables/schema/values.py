"""A cell's value as text or as a number, whatever dtype holds it."""

import hashlib
from collections.abc import Sequence
from decimal import MAX_EMAX, MAX_PREC, Context, Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

# Among numbers these mean "missing". Among categories they may be a category.
BLANKS = ("", "-", "--", ".", "none", "missing", "unknown", "na", "n/a", "nan", "null", "?")
DIGEST = "blake2:"
_EXACT = Context(MAX_PREC, Emax=MAX_EMAX)
_TRUTHS = {"false": 0, "true": 1}


def texts(cells: pd.Series) -> pd.Series:
    """The cells as text. 20.0 is "20", since one gap turns a column of integers into floats."""
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.astype("string")
    return cells.astype(object).map(_text, "ignore").astype("string")


def factorized(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """The place of each cell among the distinct values, with -1 for a gap, and those values."""
    found, distinct = pd.factorize(cells if cells.dtype.kind in "biuf" else texts(cells))
    return found.astype(np.int32), distinct


def numbers(cells: pd.Series) -> np.ndarray:
    """The cells as floats. NaN is missing, and infinity is text that is no number."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan)
    written = texts(cells).str.strip()
    found = pd.to_numeric(written, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    if len(unread := np.flatnonzero(np.isnan(found) & cells.notna().to_numpy())):
        found[unread[~written.iloc[unread].str.lower().isin(BLANKS).to_numpy()]] = np.inf
    return found


def have_decimals(numbers: np.ndarray, decimals: int) -> np.ndarray:
    """Whether so many decimals write each number, to single precision."""
    return np.isclose(numbers, numbers.round(decimals), 2e-7, 0)


def places(cells: pd.Series, levels: Sequence[Any]) -> np.ndarray:
    """Where each cell is among the levels, as it is written or else by its value. NaN is missing, and infinity new."""
    codes, distinct = pd.factorize(texts(cells))
    known = {value(level): at for at, level in enumerate(levels)} | {level: at for at, level in enumerate(levels)}
    found = [known[text] if text in known else known.get(value(text), np.inf) for text in distinct]
    if digests := {level: at for at, level in enumerate(levels) if is_digest(level)}:
        digests |= {level.rpartition(".")[0]: at for level, at in digests.items()}
        for at, own in enumerate(map(digest, distinct)):
            if distinct[at] not in known:
                found[at] = digests.get(own, digests.get(own.rpartition(".")[0], found[at]))
    return np.array([*found, np.nan], float)[codes]


def digest(text: str) -> str:
    """What recognises a level without spelling it: a hash of its value, and one of how that is written."""
    meant = value(text)
    hashed = (meant if isinstance(meant, str) else str(meant.normalize(_EXACT)), text)
    return DIGEST + ".".join(hashlib.blake2b(own.encode(errors="replace"), digest_size=8).hexdigest() for own in hashed)


def is_digest(level: Any) -> bool:
    return isinstance(level, str) and level.startswith(DIGEST)


def value(level: Any) -> Decimal | str:
    """The exact number that a level stands for, with 1 for true, or else its text."""
    text = _text(level)
    try:
        number = Decimal(_TRUTHS.get(text.lower(), text))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def typed(texts: Sequence[str], beside: pd.Series) -> list[Any]:
    """Levels or numbers, as the kind of value that the cells `beside` them are."""
    kind = pd.api.types.infer_dtype(beside)
    if kind in ("string", "empty") and beside.dtype.kind not in "biuf":
        return list(texts)
    cast: Any = {"boolean": bool, "integer": round, "decimal": Decimal}.get(kind, float)
    return [meant if isinstance(meant, str) else cast(meant) for meant in map(value, texts)]


def _text(cell: Any) -> str:
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell) if is_whole else cell)
