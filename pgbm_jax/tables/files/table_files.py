"""A table that was read from a file: the values of its cells, and how the file wrote them."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.support.configs import setting
from pgbm_jax.tables.files.excel_xml import Sheet

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a text file is written. What is not given is read from the file."""

    separator: str = setting("", "The character between cells, or tab. By default the one that fits: , ; tab or |.")
    decimal: str = setting("auto", "The decimal mark.", choices=("auto", "point", "comma"))
    encoding: str = setting("utf-8", "The file's encoding, such as cp1252 or utf-16.")
    header_line: int = setting(0, "The header's line, from 1. By default the first line that is as wide as the table.")
    missing: tuple[str, ...] = setting(MISSING, "What stands for a missing value, in any case, besides an empty cell.")

    @property
    def mark(self) -> str:
        """The decimal mark as a character, or "" if none was given."""
        return {"point": ".", "comma": ",", "auto": ""}[self.decimal]


class TableFile(NamedTuple):
    """A table, and how it was written.

    Attributes:
        values: What the cells mean, under distinct names. A text file gives text, with decimal points and with NA.
            It leaves out empty rows and totals, and its index has each row's place below the header, from 0.
        written: The cells as the file has them, under the file's own header and with the same kind of index.
        separator: The character between cells. It is a comma for Parquet and for a workbook.
        decimal: The decimal mark, or "" if no cell shows one.
        encoding: The encoding in which to write it back.
        newline: What ends a line.
        notes: What the user should know of how it was read.
        arrow: A Parquet file's table, with its types and metadata.
        passed: The columns that must not be modelled, such as an index.
        sheet: Where a workbook has the table.
        is_fixed: Which of the `values` must not change, such as formulas and merged cells.
    """

    values: pd.DataFrame
    written: pd.DataFrame
    separator: str = ","
    decimal: str = ""
    encoding: str = "utf-8"
    newline: str = "\n"
    notes: tuple[str, ...] = ()
    arrow: Any = None
    passed: tuple[str, ...] = ()
    sheet: Sheet | None = None
    is_fixed: np.ndarray | bool = False


def distinct_names(names: Sequence[str]) -> list[str]:
    """A name that is empty or repeated gets its column's number."""
    names = [unicodedata.normalize("NFC", str(name).strip()) for name in names]
    return [
        name if name and names.index(name) == at else f"{name} (column {at + 1})".strip()
        for at, name in enumerate(names)
    ]
