"""Writes the cleaner's verdict on a table. `columns` and the verdict's arrays are in the order of the file."""

import csv
import dataclasses
import re
import types
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import parquet

from pgbm_jax.storage import disk
from pgbm_jax.storage.tabulated import inert, write_csv
from pgbm_jax.tables import Verdict
from pgbm_jax.tables.cleaning.diagnosis import REASONS
from pgbm_jax.tables.files import excel_writing, parquet_files
from pgbm_jax.tables.files.table_files import TableFile
from pgbm_jax.tables.schema.columns import Column

_LEAST_DOUBTS = 20
_ROWS_AT_ONCE = 5000
_STEPS = 10_000  # Probabilities are written with four decimals.


def write_cleaned(folder: Path, table: TableFile, verdict: Verdict, columns: Sequence[Column]) -> np.ndarray:
    """Writes cleaned.csv, changes.csv and cleaned.parquet or cleaned.xlsx. Returns the mask of the changed cells."""
    arrow, changes, is_changed = table.arrow, [], np.zeros(table.values.shape, bool)
    # The text of Parquet or of a workbook never ran as a formula, and must not begin to.
    cleaned = table.written.copy() if _is_text(table) else table.written.map(inert).rename(columns=inert)
    is_repaired = verdict.is_repaired & np.logical_not(table.is_fixed)
    for at in np.flatnonzero(is_repaired.any(0)).tolist():
        rows = np.flatnonzero(is_repaired[:, at])
        lines = table.values.index[rows]
        old = table.written.iloc[:, at].loc[lines].to_numpy(object)
        new = _as_written(table, columns[at], at, verdict, rows)
        differs = old != new
        rows, lines, old, new = rows[differs], lines[differs], old[differs], new[differs]
        is_changed[rows, at] = True
        if arrow is not None:
            arrow = parquet_files.with_cells(arrow, at, is_changed[:, at], list(new))
        cleaned.iloc[cleaned.index.get_indexer(lines), at] = new if _is_text(table) else list(map(inert, new))
        reasons = np.take(REASONS, verdict.reason[rows, at])
        changes += [(line + 1, at, *change) for line, *change in zip(lines, old, new, reasons, strict=True)]
    _write_like(table, folder / "cleaned.csv", cleaned)
    named = [(row, table.values.columns[at], *change) for row, at, *change in sorted(changes)]
    write_csv(folder / "changes.csv", ("row", "column", "old", "new", "reason"), named)
    if arrow is not None:
        with disk.replacing(folder / "cleaned.parquet") as partial:
            parquet.write_table(arrow, partial)
    if table.sheet:
        with disk.replacing(folder / "cleaned.xlsx") as partial:
            cells = {(row - 1, at): str(new) for row, at, _, new, _ in changes}
            excel_writing.write_changed(table.sheet, cells, table.decimal, partial)
    return is_changed


def write_doubts(
    path: Path, table: TableFile, verdict: Verdict, columns: Sequence[Column], among: np.ndarray, doubted: int
) -> None:
    worst = verdict.most_doubtful(among, max(_LEAST_DOUBTS, doubted))
    expected, reasons = np.empty(len(worst), object), np.take(REASONS, verdict.reason[*worst.T])
    for at in np.unique(worst[:, 1]).tolist():
        own = worst[:, 1] == at
        rows = worst[own, 0]
        expected[own] = columns[at].texts(verdict.expected[rows, at])
    cells = table.values
    lines = [
        (cells.index[row] + 1, cells.columns[at], str(cells.iat[row, at]), value, f"{verdict.sound[row, at]:.4f}", why)
        for (row, at), value, why in zip(worst, expected, reasons, strict=True)
    ]
    write_csv(path, ("row", "column", "seen", "expected", "sound", "reason"), lines)


def write_shares(path: Path, table: TableFile, shares: np.ndarray) -> None:
    """A probability for each cell, laid out as cleaned.csv is."""
    texts = np.array([f"{step / _STEPS:.4f}".replace(".", table.decimal or ".") for step in range(_STEPS + 1)], object)
    # Rounded down, so that a cell that is doubted at one half never shows as 0.5000.
    cells = pd.DataFrame(texts[(shares.astype(float) * _STEPS).astype(int)], table.values.index)
    _write_like(table, path, cells.set_axis(list(map(inert, table.written.columns)), axis=1))


def _as_written(table: TableFile, column: Column, at: int, verdict: Verdict, rows: np.ndarray) -> np.ndarray:
    """The expected values, in the column's own notation. A category is spelt as it first is in the file."""
    expected = verdict.expected[rows, at]
    if column.decimals is not None:
        if table.values.dtypes.iloc[at].kind in "iu":
            column, expected = dataclasses.replace(column, decimals=0), expected.round()
        texts = column.texts(expected)
        if zeros := _spare_zeros(table.values.iloc[:, at], column.decimals):
            texts = [re.sub(zeros, r"\1", text) for text in texts]
        texts = [re.sub(r"(?<=\d)\.(?=\d)", table.decimal or ".", text) for text in texts]
    else:
        texts = [str(inert(text)) if _is_text(table) else text for text in column.texts(expected)]
    if column.levels:
        firsts = table.values.iloc[:, at].drop_duplicates()[::-1]
        spellings = dict(zip(column.read(firsts), table.written.iloc[:, at].loc[firsts.index], strict=True))
        texts = list(map(spellings.get, expected, texts))
    return np.array(texts, object)


def _spare_zeros(cells: pd.Series, decimals: int | None) -> str:
    """The pattern of the trailing zeros to drop, in a column that writes 1.5 beside 1.25."""
    texts = cells.dropna().iloc[:_ROWS_AT_ONCE].astype(str)
    if not decimals or texts.str.contains(r"\.\d+0(?!\d)" if decimals > 1 else r"\.0(?!\d)").any():
        return ""
    return r"(\.\d+?)0+(?!\d)" if texts.str.contains(r"\.0(?!\d)").any() else r"(?:(\.\d*[1-9])|\.)0+(?!\d)"


def _is_text(table: TableFile) -> bool:
    return table.arrow is None and table.sheet is None


def _write_like(table: TableFile, path: Path, cells: pd.DataFrame) -> None:
    """Writes cells as they are, with the table's separator, line ends and encoding. Absent rows are empty."""
    with disk.replacing(path) as partial, partial.open("w", encoding=table.encoding, newline="") as file:
        # The writer quotes only the line ends that it uses itself, so it has both, and they are replaced afterwards.
        lines = types.SimpleNamespace(write=lambda line: file.write(line[:-2] + table.newline))
        writer = csv.writer(lines, delimiter=table.separator)
        writer.writerow(cells.columns)
        places = range(table.written.index[-1] + 1)
        for first in places[::_ROWS_AT_ONCE]:
            rows = cells.loc[first : first + _ROWS_AT_ONCE - 1].astype(object)
            writer.writerows(rows.reindex(places[first : first + _ROWS_AT_ONCE], fill_value="").to_numpy().tolist())
