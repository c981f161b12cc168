"""Reads the table on the first visible sheet of an .xlsx workbook."""

import array
import dataclasses
import re
import zipfile
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd
from openpyxl.utils import get_column_letter, range_boundaries

from pgbm_jax import limits
from pgbm_jax.support.progress import some
from pgbm_jax.tables.files import csv_cells, csv_files
from pgbm_jax.tables.files.csv_files import Context
from pgbm_jax.tables.files.excel_xml import Sheet, Workbook
from pgbm_jax.tables.files.table_files import Dialect, TableFile

_OLE = b"\xd0\xcf\x11\xe0"
_DAMAGE = (LookupError, SyntaxError, RuntimeError, zipfile.BadZipFile)
_NUMBER, _FIXED, _FORMULA, _TOTAL = 1, 2, 4, 8  # The flags of a cell. With any but the first it never changes.


class _Grid(NamedTuple):
    """The `texts` and `flags` of a sheet's cells, in those of its `rows` and `columns` that hold anything."""

    rows: np.ndarray
    columns: np.ndarray
    texts: np.ndarray
    flags: np.ndarray

    def within(self, reference: str) -> tuple[slice, slice]:
        """The part that a range such as B2:C4 covers."""
        left, top, right, bottom = range_boundaries(reference)
        return (
            slice(*self.rows.searchsorted([top or 0, (bottom or np.inf) + 1])),
            slice(*self.columns.searchsorted([left or 0, (right or np.inf) + 1])),
        )


def read_excel(content: bytes, dialect: Dialect, context: Context) -> TableFile:
    if content.startswith(_OLE):
        raise ValueError("it is encrypted, or an old .xls workbook. Save it as .xlsx without a password")
    try:
        book = Workbook(content)
        grid = _grid(book)
        if damaged := book.archive.testzip():  # Every member will be copied.
            raise zipfile.BadZipFile(f"{damaged} is damaged")
    except _DAMAGE as error:
        raise ValueError(f"it is no sound .xlsx workbook: {error}") from error
    try:
        table = _table(book, grid, dialect, context)
    except ValueError as error:
        last = f"{get_column_letter(grid.columns[-1])}{grid.rows[-1]}"
        raise ValueError(f"its first visible sheet, {book.title!r}, is read up to {last}: {error}") from error
    notes = [f"Read only the first visible sheet, {book.title!r}."] * (len(book.worksheets) > 1)
    notes += [f"Not modelled, as formulas: {some(table.passed)}."] * bool(table.passed)
    return table._replace(notes=(*table.notes, *notes))


def _grid(book: Workbook) -> _Grid:
    height, size = book.filled_rows(), 0
    rows, columns, flags = array.array("q"), array.array("q"), array.array("B")
    texts, spills = [], []
    seen: set[int] = set()
    shared_totals: set[str] = set()
    for cell in book.cells():
        if not (text := book.text(cell)).strip() and cell.formula is None:
            continue
        if cell.column not in seen:
            seen.add(cell.column)
            limits.check_table(height - 1, len(seen))
        limits.check_table_bytes(size := size + len(text))  # A text that repeats is stored once.
        flag = _NUMBER * (cell.kind in "nd") | _FIXED * cell.is_picture
        if cell.formula is not None:
            flag |= _FORMULA | _TOTAL * _is_total(cell.formula, cell.column, shared_totals)
            if cell.formula.get("t") in ("array", "dataTable"):
                spills.append(cell.formula.attrib["ref"])
        rows.append(cell.row)
        columns.append(cell.column)
        flags.append(flag)
        texts.append(text)
    if not size:
        raise ValueError(f"its first visible sheet, {book.title!r}, is empty")
    (own_rows, down), (own_columns, across) = (np.unique(places, return_inverse=True) for places in (rows, columns))
    shape = len(own_rows), len(own_columns)
    limits.check_table(shape[0] - 1, shape[1])
    grid = _Grid(own_rows, own_columns, np.full(shape, "", object), np.zeros(shape, np.uint8))
    grid.texts[down, across] = np.array(texts, object)
    grid.flags[down, across] = flags
    for reference in spills:
        grid.flags[grid.within(reference)] |= _FORMULA
    return grid


def _is_total(formula: Element, column: int, shared_totals: set[str]) -> bool:
    """Whether a formula takes a range of its own column, or is a subtotal, as in the last row of an Excel table."""
    letter = get_column_letter(column)
    if re.search(rf"(?<![\w!$])\$?{letter}\$?\d+:\$?{letter}\$?\d|^SUBTOTAL\(|^SUM\(\w*\[[^[@]", formula.text or ""):
        shared_totals.add(formula.get("si", ""))
        return True
    return formula.get("si") in shared_totals  # Only the first cell of a shared formula has its text.


def _table(book: Workbook, grid: _Grid, dialect: Dialect, context: Context) -> TableFile:
    rows, columns, texts, flags = grid
    sample = zip(rows.tolist(), texts[: csv_files.RECORDS_SAMPLED].tolist(), strict=False)
    records = {line: cells for line, cells in sample if any(cells)}
    start = csv_files.find_header(records, dialect.header_line)
    top = int(rows.searchsorted(start)) + 1
    limits.check_table(rows[-1] - start, len(columns))
    # Merged cells are filled only now, since a title that is merged across the table would pass for its header.
    for reference in book.merged:
        part, (left, first, *_) = grid.within(reference), range_boundaries(reference)
        flags[part] |= _FIXED
        if texts[part].size and (columns[part[1]][0], rows[part[0]][0]) == (left, first):
            texts[part] = texts[part][0, 0]
            flags[part] |= flags[part][0, 0]
    written = pd.DataFrame(texts[top:], rows[top:] - start - 1, dtype="string")
    is_number, is_formula, is_total = ((flags[top:] & flag) > 0 for flag in (_NUMBER, _FORMULA, _TOTAL))

    if not dialect.mark:  # Numbers that are stored as text may show one.
        own = written.mask(is_number | (written == "")).set_axis(list(map(get_column_letter, columns)), axis=1)
        mark = csv_cells.decimal_mark(own, ",", context.decimal)
        dialect = dataclasses.replace(dialect, decimal="comma" if mark == "," else "point")
    if dialect.mark == ",":
        commas = written.apply(lambda cells: cells.str.replace(r"^(-?\d+)\.(\d+(e.\d+)?)$", r"\1,\2", regex=True))
        written = written.mask(is_number, commas)

    half = (is_formula | (texts[top:] != "")).sum(0) / 2
    # A column that is full of formulas over itself is a running sum or a rank, and has no totals.
    totals = written.index[is_total[:, is_total.sum(0) <= np.maximum(half, 1)].any(1)]
    written.columns = texts[top - 1].tolist()
    table = csv_files.interpreted(written, dataclasses.replace(dialect, separator=","), context, totals)
    return table._replace(
        notes=(*csv_files.title_notes(records, start), *table.notes),
        sheet=Sheet(book, start + 1, tuple(columns.tolist())),
        passed=tuple(table.values.columns[is_formula.sum(0) > half]),
        is_fixed=flags[top:][written.index.isin(table.values.index)] > _NUMBER,
    )
