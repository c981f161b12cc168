"""Reads CSV files as people save them, and keeps each cell's own text."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from pgbm_jax import limits
from pgbm_jax.support.progress import some
from pgbm_jax.tables.files import csv_cells
from pgbm_jax.tables.files.table_files import Dialect, TableFile, distinct_names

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
        decimal: The mark of a model's training table, for a file that does not show its own.
        levels: That model's categories, by column.
        ignored: For a table to train on, the columns that do not count towards the limit on numbers.
    """

    decimal: str = ""
    levels: Mapping[str, Collection[str]] = {}
    ignored: Collection[str] | None = None


class Record(NamedTuple):
    """A row's cells, and its line from 1."""

    cells: list[str]
    line: int


def read_csv(opened: Callable[[], Any], dialect: Dialect, context: Context) -> TableFile:
    """Reads the stream of bytes that `opened` gives. A first pass keeps nothing, and stops at the limits."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_TABLE_LINE))
    head, size = [], 0
    for line in _lines(opened(), dialect.encoding):
        head.append(line)
        if (size := size + len(line)) > _CHARACTERS_SAMPLED:
            break
    encoding = dialect.encoding
    if head and head[0].startswith(_BOM):
        encoding, head[0] = "utf-8-sig", head[0].removeprefix(_BOM)
    separator = {"tab": "\t", "\\t": "\t"}.get(dialect.separator, dialect.separator) or _separator(head)
    if len(separator) != 1:
        raise ValueError(f"the separator must be one character, or tab, and not {separator!r}")
    records = _records(head, separator)
    limits.check_table(0, _usual_width(records)[0])
    header = find_header(records, dialect.header_line)
    if context.ignored is not None:
        _check_measurements(distinct_names(header.cells), records[records.index(header) + 1 :], context.ignored)
    width = len(header.cells)
    first, second = (_rows(_lines(opened(), dialect.encoding), separator, header) for _ in range(2))
    most = min(limits.MAX_TABLE_ROWS, limits.MAX_TABLE_CELLS // width)
    limits.check_table(sum(1 for _ in itertools.islice(first, most + 1)), width)
    written = _cells(second, width)
    newline = found.group() if (found := re.search(r"\r\n|\r|\n", head[0])) else "\n"
    given = {"point": ".", "comma": ","}.get(dialect.decimal, "")
    table = interpreted(written, header, records, separator, dialect, context, given)
    return table._replace(encoding=encoding, newline=newline)


def interpreted(
    written: pd.DataFrame,
    header: Record,
    records: Sequence[Record],
    separator: str,
    dialect: Dialect,
    context: Context,
    decimal: str,
    totals: Collection[int] = (),
) -> TableFile:
    """What the texts below a header mean. Without a `decimal` mark, they must show theirs.

    `totals` are the rows that are known to hold totals.
    """
    names = distinct_names(header.cells)
    notes = [f"Passed over the text above the header, on line {header.line}."] * (header is not records[0])
    stripped = written.apply(lambda cells: cells.str.strip()).set_axis(names, axis=1)
    # A remark beside the table, in a column without a name, makes no row.
    is_row = (stripped != "").loc[:, [bool(name.strip()) for name in header.cells]].any(axis=1)
    values, remarks = csv_cells.with_gaps(stripped[is_row], dialect.missing, context.levels)
    notes += remarks
    decimal = decimal or csv_cells.decimal_mark(values, separator, context.decimal)
    values = values.apply(csv_cells.standardised, args=(decimal or ".",))
    if totals := sorted({*totals, *_totals(values)}):
        notes.append(f"Left as they are, as totals: the rows {some([str(row + 1) for row in totals])}.")
        values = values.drop(totals, errors="ignore")
    _check_units(values)
    return TableFile(values, written.set_axis(header.cells, axis=1), separator, decimal, notes=tuple(notes))


def _lines(file: Any, encoding: str) -> Iterator[str]:
    remedy = "Give its --encoding, such as cp1252 or utf-16"
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
        while line := text.readline(limits.MAX_TABLE_LINE + 1):
            if "\0" in line:
                raise ValueError(f"it holds zero bytes, so it is not {encoding} text. {remedy}")
            if len(line) > limits.MAX_TABLE_LINE:
                raise ValueError(f"a line is past the limit of {limits.MAX_TABLE_LINE:,} characters")
            yield line
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it is not {encoding} text. {remedy}") from error


def _records(lines: Sequence[str], separator: str) -> list[Record]:
    """The first records that hold anything."""
    reader = csv.reader(lines, delimiter=separator)
    records, line = [], 1
    for cells in itertools.islice(reader, RECORDS_SAMPLED):
        if any(cell.strip() for cell in cells):
            records.append(Record(cells, line))
        line = reader.line_num + 1
    if not records:
        raise ValueError("it is empty")
    return records


def _usual_width(records: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many records have it."""
    counts = collections.Counter(len(record.cells) for record in records)
    return max(counts.items(), key=lambda pair: (pair[0] > 1, pair[1], pair[0]))


def _separator(lines: Sequence[str]) -> str:
    """The one that gives the most records of one width. Commas lose a tie, since numbers and names hold them too."""
    fits = {}
    for separator in _SEPARATORS:
        width, count = _usual_width(records := _records(lines, separator))
        if width > 1:
            fits[separator] = count / len(records)
    if not fits:
        raise ValueError("no comma, semicolon, tab or bar divides it into columns. Give its --separator")
    return max(fits, key=fits.__getitem__)


def find_header(records: Sequence[Record], line: int) -> Record:
    if line:
        if header := next((record for record in records if record.line == line), None):
            return header
        raise ValueError(f"no header starts on line {line}")
    width, _ = _usual_width(records)
    for at, record in enumerate(records):
        filled = [cell.strip() for cell in record.cells if cell.strip()]
        is_numbers = all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell) for cell in filled)
        # A spreadsheet pads a title to the table's width.
        if len(record.cells) != width or (
            len(filled) < max(2, width / 2) and record.cells[0].strip() and not is_numbers
        ):
            continue
        near = [one for one in records[:at] if sum(map(bool, one.cells)) > max(2, width / 2)]
        if near:
            raise ValueError(
                f"line {near[-1].line} has {len(near[-1].cells)} cells, and most lines have {width}. "
                "If it is the header, give every column a name. If not, give --header_line"
            )
        if is_numbers:
            raise ValueError(f"line {record.line} has only numbers. Add a header, or if that is it, give --header_line")
        return record
    raise ValueError("no line looks like a header. Give --header_line")


def _rows(lines: Iterable[str], separator: str, header: Record) -> Iterator[list[str]]:
    """The cells of each row below the header, without blank lines."""
    lines = itertools.islice(lines, header.line - 1, None)
    opening = next(lines).removeprefix(_BOM)
    # Strict, or a stray quotation mark would join rows, or be dropped.
    reader = csv.reader(itertools.chain([opening], lines), delimiter=separator, strict=True)
    line, width, blank = header.line, len(header.cells), 0
    try:
        next(reader)
        line += reader.line_num
        for cells in reader:
            if len(cells) == width:
                yield cells
            elif "".join(cells).strip():
                text = separator.join(cells)[:80]
                raise ValueError(f"line {line} has {len(cells)} cells, and the header has {width}: {text!r}")
            else:
                limits.check_table(blank := blank + 1, 0)
            line = header.line + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"a quotation mark on line {line} is never closed, or is closed before its cell ends. "
            'Within a quoted cell, write it as ""'
        ) from error


def _cells(rows: Iterator[list[str]], width: int) -> pd.DataFrame:
    """Packs the rows as they come, since Python's strings take many times the memory."""
    batches = []
    while batch := list(itertools.islice(rows, _CELLS_AT_ONCE // width)):
        batches.append([pyarrow.array(cells, pyarrow.string()) for cells in zip(*batch, strict=True)])
    columns = [pyarrow.chunked_array([batch[at] for batch in batches], pyarrow.string()) for at in range(width)]
    return pyarrow.table(columns, list(map(str, range(width)))).to_pandas().astype("string")


def _check_measurements(names: Sequence[str], records: Sequence[Record], ignored: Collection[str]) -> None:
    """Refuses too many columns from the first rows alone. It counts only those that cannot be codes or constants."""
    measurement = re.compile(r"[-+]?(\d{1,3}|\d*[.,]\d+([eE][-+]?\d+)?)")
    columns = zip(*(record.cells for record in records if len(record.cells) == len(names)), strict=True)
    count = 0
    for name, cells in zip(names, columns, strict=False):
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
