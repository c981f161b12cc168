"""What the text in a CSV file's cells means: which cells are gaps, and how numbers are written."""

import collections
import re
from collections.abc import Collection, Mapping

import pandas as pd

from pgbm_jax.support.progress import some
from pgbm_jax.tables.files.table_files import MISSING

# Programs write gaps as NaN, nan, NULL and null. These are also North America, sodium and people's names.
_WORDS_TOO = ("NA", "Na", "na", "Nan", "NAN", "Null")
_SPACES = " \u00a0\u202f'"
_THOUSANDS_OR_DECIMALS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_RAISED_DIGIT = "[0-9][²³¹⁰⁴-⁹₀-₉]"  # Normalising would make 102 of 10².
_SYMBOLS = "$¢£¥\u20a0-\u20bf"  # With Unicode's block of currency symbols.
_CURRENCY = f"(?:[A-Z]{{0,2}}[{_SYMBOLS}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
_UNIT = rf"(?:[%‰{_SYMBOLS}]|°?[^\W\d_]{{1,10}}(?:/[^\W\d_]{{1,4}})?\.?|°|m[23])"
_BEFORE = f"(?:[<>≤≥]=? ?)?\\(?[-+\u2212]?(?:{_CURRENCY}[ \u00a0]?[-\u2212]?)?"
_AFTER = f"(?:[{_SPACES}]?{_UNIT})?\\)?-?"
_FEW_HUNDREDS = 0.2  # A column with this share of bare numbers from 100 up is unlikely to hold 1.016 as well.


def number_pattern(decimal: str) -> str:
    """A number, in which the other mark or a space may group thousands."""
    mark, grouping = re.escape(decimal), f"[{'.' if decimal == ',' else ','}{_SPACES}]"
    return rf"[-+]?(([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+)({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?"


def amount_pattern(decimal: str) -> str:
    """A number with any of a bound, a sign or brackets, a currency and a unit: <0.5, ($1,200.00), 12 kg, 310.00-."""
    return (
        rf"(?P<bound>[<>≤≥]=? ?)?(?P<open>\()?(?P<sign>[-+\u2212])?(?P<currency>{_CURRENCY} ?)?(?P<inner>[-\u2212])?"
        rf"(?![-+])(?P<number>{number_pattern(decimal)})(?P<unit> ?{_UNIT})?(?P<close>\))?(?P<minus>-)?"
    )


def with_gaps(
    cells: pd.DataFrame, missing: Collection[str], levels: Mapping[str, Collection[str]]
) -> tuple[pd.DataFrame, list[str]]:
    """The cells with NA for each gap, and notes on how a word like NA was read in columns of text.

    Under the default `missing`, such a word is a gap in a column of text only if the file's numbers use it for their
    gaps. Among codes in capitals, or if it is one of a model's `levels`, it is always a category.
    """
    words = ["", *(word.lower() for word in missing)]
    values = cells.mask(cells.apply(lambda own: own.str.lower().isin(words)))
    if tuple(missing) != MISSING:
        return values, []
    unclear = {name: found for name, own in cells.items() if (found := set(own[own.isin(_WORDS_TOO)]))}
    filled = {name: values[name].dropna() for name in unclear}
    texts = [name for name, own in filled.items() if len(own) and not (_are_numbers(own) or _are_truths(own))]
    gaps = set().union(*(found for name, found in unclear.items() if name not in texts))
    kept = []
    for name in texts:
        is_codes = filled[name].str.fullmatch(r"[A-Z]{2,5}").all()
        if own := [word for word in unclear[name] if is_codes or word not in gaps or word in levels.get(name, ())]:
            values[name] = values[name].mask(cells[name].isin(own), cells[name])
            kept.append(name)
    notes = [f"NA or the like is read as a category in {some(kept)}. If it is a gap, give --missing=NA."] * bool(kept)
    if emptied := [name for name in texts if name not in kept]:
        notes.append(
            f"NA or the like is read as a gap in {some(emptied)}, as it is among the numbers. "
            "If it is a category, give --missing without it."
        )
    return values, notes


def decimal_mark(values: pd.DataFrame, separator: str, usual: str) -> str:
    """The decimal mark that the cells show, or else the `usual` one of a model's training table, or else "".

    Raises:
        ValueError: If a mark may as well group thousands.
    """
    votes, unclear = collections.Counter[str](), []
    for name, cells in values.items():
        if not (cells := cells.dropna()).str.contains("[.,]").any():
            continue
        cells, are_amounts = _bare_numbers(cells)
        point, comma = (cells.str.fullmatch(number_pattern(mark)) for mark in ".,")
        if (point | comma).mean() > 0.5:
            own = collections.Counter({".": (point & ~comma).sum(), ",": (comma & ~point).sum()})
            votes += own
            if not own.total() and len(either := cells[cells.str.fullmatch(_THOUSANDS_OR_DECIMALS)]):
                if are_amounts and separator != ";" and "," in either.iloc[0]:  # As in $1,200.
                    votes["."] += 1
                else:
                    unclear.append((name, either.iloc[0], cells))
    shown = max(".,", key=votes.__getitem__) if votes else ""
    mark = shown or usual or ("," if separator == ";" else ".") * bool(unclear)
    for name, example, cells in unclear if mark != usual else ():
        if shown:
            is_clear = mark not in example or cells.str.fullmatch(r"-?\d{3}").mean() < _FEW_HUNDREDS
        else:
            is_clear = mark in example and not cells.str.fullmatch(r"-?[1-9]\d*").any()
        if not is_clear:
            raise ValueError(
                f"the {'comma' if ',' in example else 'point'} of {example!r} in the column {name} may mark decimals "
                "or thousands. Give --decimal=comma or =point"
            )
    return mark


def standardised(cells: pd.Series, decimal: str) -> pd.Series:
    """The cells with decimal points and no thousands marks, in Unicode's NFKC, and with booleans capitalised."""
    if cells.str.contains(r"[^\x00-\x7f]").any():
        cells = cells.where(cells.str.contains(_RAISED_DIGIT, na=False), cells.str.normalize("NFKC"))
    if _are_truths(cells.dropna()):
        return cells.str.capitalize()
    if not cells.str.contains(f"[,{'.' * (decimal == ',')}{_SPACES}]").any():
        return cells
    parts = cells.str.extract(f"^(?P<before>{_BEFORE})(?P<number>{number_pattern(decimal)})(?P<after>{_AFTER})$")
    if parts["number"].count() <= cells.count() / 2:
        return cells
    plain = parts["number"].str.replace(rf"[^-+\deE{decimal}]", "", regex=True).str.replace(",", ".")
    return cells.mask(plain.notna(), parts["before"] + plain + parts["after"])


def _bare_numbers(cells: pd.Series) -> tuple[pd.Series, bool]:
    """The cells without currencies, units and bounds, and whether most cells had any."""
    if cells.str.fullmatch(r"[-+\d.,eE]+").all():
        return cells, False
    numbers = cells.str.extract(rf"^{_BEFORE}([\d.,{_SPACES}]*\d){_AFTER}$")[0]
    return numbers.fillna(cells), (numbers.fillna(cells) != cells).mean() > 0.5


def _are_numbers(cells: pd.Series) -> bool:
    return _bare_numbers(cells)[0].str.fullmatch(f"{number_pattern('.')}|{number_pattern(',')}").mean() > 0.5


def _are_truths(cells: pd.Series) -> bool:
    return cells.str.fullmatch("(?i)true|false").all()
