"""Reads CSV files as people save them, and keeps each cell's own text."""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from pgbm_jax import limits
from pgbm_jax.support.progress import some
from pgbm_jax.tables.files import csv_cells
from pgbm_jax.tables.files.table_files import Dialect, TableFile, distinct_names

Records = dict[int, list[str]]
"""The first rows of a file that are not blank, by the line on which each starts, from 1."""
_SEPARATORS = ("\t", ";", "|", ",")
RECORDS_SAMPLED = 200
_LEAST_ROWS_CHECKED = 6
_BOM = "\ufeff"
_CHARACTERS_SAMPLED = 2**22
_CELLS_AT_ONCE = 2**18
_TOTAL = r"(?i)(grand )?(totals?|sum|summe|gesamt):?"
_ROUNDING_OF_A_SUM = 1e-3


class Context(NamedTuple):
    """What the caller knows beside the file.

    Attributes:
        decimal: The decimal mark of a model's training table, for a file that does not show its own.
        levels: The model's categories, by column.
        ignored: For a table to train on, the columns that do not count towards the limit on numbers.
    """

    decimal: str = ""
    levels: Mapping[str, Collection[str]] = {}
    ignored: Collection[str] | None = None


def read_csv(file: IO[bytes], dialect: Dialect, context: Context) -> TableFile:
    """Reads a stream that can seek. A first pass only counts the rows, to refuse a large table quickly."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_TABLE_LINE))
    text = io.TextIOWrapper(file, dialect.encoding, newline="")
    head, size = [], 0
    for line in _lines(text):
        head.append(line)
        if (size := size + len(line)) > _CHARACTERS_SAMPLED:
            break
    separator = {"tab": "\t", "\\t": "\t"}.get(dialect.separator, dialect.separator) or _separator(head)
    if len(separator) != 1:
        raise ValueError(f"the separator must be one character, or tab, and not {separator!r}")
    records = _records(head, separator)
    limits.check_table(0, _usual_width(records)[0])
    start = find_header(records, dialect.header_line)
    header, width = records[start], len(records[start])
    if context.ignored is not None:
        _check_measurements(header, [cells for line, cells in records.items() if line > start], context.ignored)
    most = min(limits.MAX_TABLE_ROWS, limits.MAX_TABLE_CELLS // width)
    limits.check_table(sum(1 for _ in itertools.islice(_rows(text, separator, start), most + 1)), width)
    written = _cells(_rows(text, separator, start), width).set_axis(header, axis=1)
    table = interpreted(written, dataclasses.replace(dialect, separator=separator), context)
    text.seek(0)
    return table._replace(
        encoding="utf-8-sig" if text.read(1) == _BOM else dialect.encoding,
        newline=head[0][len(head[0].rstrip("\r\n")) :],
        notes=(*title_notes(records, start), *table.notes),
    )


def interpreted(written: pd.DataFrame, dialect: Dialect, context: Context, totals: Collection[int] = ()) -> TableFile:
    """Turns the texts of a CSV file or a sheet into values. `totals` are the rows that are known to hold totals."""
    stripped = written.set_axis(distinct_names(written.columns), axis=1).apply(lambda cells: cells.str.strip())
    # A remark beside the table, in a column without a name, makes no row.
    is_row = (stripped != "").loc[:, written.columns.str.strip() != ""].any(axis=1)
    values, notes = csv_cells.with_gaps(stripped[is_row], dialect.missing, context.levels)
    decimal = dialect.mark or csv_cells.decimal_mark(values, dialect.separator, context.decimal)
    values = values.apply(csv_cells.standardised, args=(decimal or ".",))
    if totals := sorted({*totals, *_totals(values)}):
        notes.append(f"Left as they are, as totals: the rows {some([str(row + 1) for row in totals])}.")
        values = values.drop(totals, errors="ignore")
    _check_units(values)
    return TableFile(values, written, dialect.separator, decimal, notes=tuple(notes))


def find_header(records: Records, given: int) -> int:
    """The header's line: the `given` one, or at 0 the first that is as wide as the table and is no title."""
    if given:
        if given not in records:
            raise ValueError(f"no header starts on line {given}")
        return given
    width, _ = _usual_width(records)
    half, rival = max(2, width / 2), 0
    for line, cells in records.items():
        filled = [cell.strip() for cell in cells if cell.strip()]
        is_numbers = all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell) for cell in filled)
        is_title = len(filled) < half and cells[0].strip() and not is_numbers  # A spreadsheet pads it to the width.
        if len(cells) != width or is_title:
            rival = line if len(filled) > half else rival
        elif rival:
            raise ValueError(
                f"line {rival} has {len(records[rival])} cells, and most lines have {width}. "
                "If it is the header, give every column a name. If not, give --header_line"
            )
        elif is_numbers:
            raise ValueError(f"line {line} has only numbers. Add a header, or if that is it, give --header_line")
        else:
            return line
    raise ValueError("no line looks like a header. Give --header_line")


def title_notes(records: Records, header_line: int) -> list[str]:
    return [f"Passed over the text above the header, on line {header_line}."] if min(records) < header_line else []


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    """The lines from the start of the file, without a byte order mark."""
    refusal = f"it is not {text.encoding} text. Give its --encoding, such as cp1252 or utf-16"
    text.seek(0)
    size = 0
    try:
        while line := text.readline(limits.MAX_TABLE_LINE + 1):
            if "\0" in line:
                raise ValueError(f"it holds zero bytes, so {refusal}")
            if len(line) > limits.MAX_TABLE_LINE:
                raise ValueError(f"a line is past the limit of {limits.MAX_TABLE_LINE:,} characters")
            yield line if size else line.removeprefix(_BOM)
            limits.check_table_bytes(size := size + len(line.encode()))
    except UnicodeError as error:
        raise ValueError(refusal) from error


def _records(lines: Sequence[str], separator: str) -> Records:
    reader = csv.reader(lines, delimiter=separator)
    records, line = {}, 1
    for cells in itertools.islice(reader, RECORDS_SAMPLED):
        if "".join(cells).strip():
            records[line] = cells
        line = reader.line_num + 1
    if not records:
        raise ValueError("it is empty")
    return records


def _usual_width(records: Records) -> tuple[int, float]:
    """The commonest number of cells in a row, above 1 if possible, and the share of the rows that have it."""
    counts = collections.Counter(map(len, records.values()))
    width = max(counts, key=lambda width: (width > 1, counts[width], width))
    return width, counts[width] / len(records)


def _separator(lines: Sequence[str]) -> str:
    """The separator that gives the most rows of one width. Commas lose a tie, since numbers and names hold them too."""
    widths = {separator: _usual_width(_records(lines, separator)) for separator in _SEPARATORS}
    shares = {separator: share for separator, (width, share) in widths.items() if width > 1}
    if not shares:
        raise ValueError("no comma, semicolon, tab or bar divides it into columns. Give its --separator")
    return max(shares, key=shares.__getitem__)


def _rows(text: io.TextIOWrapper, separator: str, header_line: int) -> Iterator[list[str]]:
    """The cells of each row below the header, without blank lines."""
    # Strict, or a stray quotation mark would join rows, or be dropped.
    reader = csv.reader(itertools.islice(_lines(text), header_line - 1, None), delimiter=separator, strict=True)
    line, blank = header_line, 0
    try:
        width = len(next(reader))
        line += reader.line_num
        for cells in reader:
            if len(cells) == width:
                yield cells
            elif "".join(cells).strip():
                start = separator.join(cells)[:80]
                raise ValueError(f"line {line} has {len(cells)} cells, and the header has {width}: {start!r}")
            else:
                limits.check_table(blank := blank + 1, 0)
            line = header_line + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"a quotation mark on line {line} is never closed, or is closed before its cell ends. "
            'Within a quoted cell, write it as ""'
        ) from error


def _cells(rows: Iterator[list[str]], width: int) -> pd.DataFrame:
    """Packs the rows into Arrow's arrays as they come, since Python's strings take many times the memory."""
    batches = []
    while batch := list(itertools.islice(rows, _CELLS_AT_ONCE // width)):
        batches.append([pyarrow.array(cells, pyarrow.string()) for cells in zip(*batch, strict=True)])
    columns = [pyarrow.chunked_array([batch[at] for batch in batches], pyarrow.string()) for at in range(width)]
    return pyarrow.table(columns, list(map(str, range(width)))).to_pandas().astype("string")


def _check_measurements(header: list[str], rows: list[list[str]], ignored: Collection[str]) -> None:
    """Refuses too many columns of numbers from the first rows alone. Possible codes and constants do not count."""
    measurement = re.compile(r"[-+]?(\d{1,3}|\d*[.,]\d+([eE][-+]?\d+)?)")
    columns = zip(*(cells for cells in rows if len(cells) == len(header)), strict=True)
    count = 0
    for name, cells in zip(distinct_names(header), columns, strict=False):
        is_counter = all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
        if name not in ignored and len(set(cells)) > 2 and not is_counter:
            count += all(measurement.fullmatch(cell.strip()) for cell in cells if cell)
    limits.check_table_entries(count)


def _check_units(values: pd.DataFrame) -> None:
    """Refuses a row of units, all of whose cells would be taken for wrong."""
    if len(values) < _LEAST_ROWS_CHECKED:
        return
    first = values.iloc[:_LEAST_ROWS_CHECKED]
    number = csv_cells.number_pattern(".")
    is_number = first.apply(lambda cells: cells.str.fullmatch(number)).fillna(False).to_numpy(bool)
    is_other = first.notna().to_numpy() & ~is_number
    is_text = is_other[0, is_number[1:].any(0) & ~is_other[1:].any(0)]
    if is_text.sum() > max(1, len(is_text) / 2):
        raise ValueError("the row below the header has text in most columns of numbers, as units do. Remove that row")


def _totals(values: pd.DataFrame) -> list[int]:
    """The rows near the end that alone say "Total" or the like, and a last row of its columns' sums."""
    if len(values) < _LEAST_ROWS_CHECKED:
        return []
    rows = []
    for _, cells in values.items():
        last = cells.iloc[-_LEAST_ROWS_CHECKED:].dropna()
        rows += [row for row, label in last[last.str.fullmatch(_TOTAL)].items() if (cells == label).sum() == 1]
    names = values.columns[pd.to_numeric(values.iloc[-1], errors="coerce").notna()]
    is_sums = len(names) and all(_ends_in_its_sum(values[name]) for name in names)
    return [*rows, values.index[-1]] if is_sums else rows


def _ends_in_its_sum(cells: pd.Series) -> bool:
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=0)
    terms, last = numbers[:-1], numbers[-1]
    # Few terms, or terms that cancel, may give the last number by chance.
    is_telling = np.count_nonzero(terms) >= _LEAST_ROWS_CHECKED - 1 and abs(last) > np.abs(terms).max()
    return bool(is_telling and np.isclose(terms.sum(), last, _ROUNDING_OF_A_SUM, 0))
