"""What a number stands for under a workbook's number format: a date, a code such as 00501, or the number itself."""

import contextlib
import datetime
import functools
import operator
import re

import pandas as pd
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel, to_excel

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.')
_CONDITION = re.compile(r"\[([<>]=?|=)(\d+)\]")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_DIGITS = ("0", "#")
_is_date = functools.cache(is_date_format)


def shown(number: float, form: str, epoch: datetime.datetime) -> str | None:
    """The date, in ISO form, or the code that a number stands for. None for a quantity, which keeps all its digits."""
    if _is_date(form):
        with contextlib.suppress(OverflowError, ValueError):  # Outside the calendar it is only a number.
            return str(from_excel(number, epoch, is_timedelta_format(form))).removesuffix(" 00:00:00")
    elif number >= 0 and number.is_integer():
        for condition, layout in _sections(form):
            if not condition or _COMPARISONS[condition[1]](number, int(condition[2])):
                return _code(int(number), layout) if layout else None
    return None


def stored(text: str, form: str, epoch: datetime.datetime) -> float | None:
    """The number that has this text under a format, if there is one."""
    if _is_date(form):
        with contextlib.suppress(ValueError):
            return to_excel(datetime.datetime.fromisoformat(text), epoch)
        with contextlib.suppress(ValueError):
            return to_excel(datetime.time.fromisoformat(text), epoch)
    elif (digits := re.sub(r"[^0-9]", "", text)) and shown(float(digits), form, epoch) == text:
        return float(digits)
    number = pd.to_numeric(text, errors="coerce")
    return float(number) if abs(number) < float("inf") and not re.match(r"0\d", text) else None


@functools.cache
def _sections(form: str) -> list[tuple[re.Match[str] | None, list[str]]]:
    """Each section's condition and tokens. It has tokens only if it pads with zeros or has hyphens between digits."""
    sections = []
    for section in re.findall(r'(?:"[^"]*"|\\.|[^;])+', form):
        tokens = [token for token in _TOKEN.findall(section) if token[0] not in "[_*"]
        outline = "".join(token if len(token) == 1 else "-" if "-" in token else " " for token in tokens)
        is_code = re.search(r"0.*[0#]|#-+[0#]", outline) and not re.search(r"[.,%/?@Ee]", outline)
        sections.append((_CONDITION.search(section), tokens if is_code else []))
    return sections


def _code(number: int, layout: list[str]) -> str:
    """Digits fill the places from the right, and the first place takes all that are left."""
    digits, parts = str(number), []
    first = min(at for at, token in enumerate(layout) if token in _DIGITS)
    for at, token in reversed(list(enumerate(layout))):
        if token in _DIGITS:
            cut = 0 if at == first else -1
            parts.append(digits[cut:] or token.strip("#"))
            digits = digits[:cut]
        else:
            parts.append(token[1:] if token[0] == "\\" else token.strip('"'))
    return "".join(reversed(parts))
