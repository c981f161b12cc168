"""Reads Parquet files, and puts new values into them. Types, the index and all other metadata stay as they came."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import compute, parquet, types

from pgbm_jax import limits
from pgbm_jax.support.progress import some
from pgbm_jax.tables.files.table_files import TableFile, distinct_names

_BYTES_AT_ONCE = 2**28
_ROWS_AT_ONCE = (32, 2**16)
_TEXTS = (types.is_string, types.is_large_string, types.is_string_view, types.is_decimal)
_PLAIN = (types.is_integer, types.is_floating, types.is_boolean, types.is_temporal, types.is_null)


def read_parquet(content: bytes) -> TableFile:
    # In nanoseconds, the dates that Spark writes would wrap round after the year 2262.
    with parquet.ParquetFile(pyarrow.BufferReader(content), coerce_int96_timestamp_unit="us") as file:
        limits.check_table(file.metadata.num_rows, file.metadata.num_columns)
        _check_unpacked(file)
        arrow = file.read()
    about = arrow.schema.pandas_metadata or {}
    categories = [one["field_name"] for one in about.get("columns", ()) if one["pandas_type"] == "categorical"]
    values, texts, passed = {}, [], []
    for name, field, column in zip(distinct_names(arrow.column_names), arrow.schema, arrow.columns, strict=True):
        cells = None if field.name in about.get("index_columns", ()) else _values(column)
        try:
            texts.append(["" if cell is None else str(cell) for cell in column.to_pylist()])
        except (OverflowError, ValueError):  # Python's dates end with the year 9999.
            texts.append([_text(column, row) for row in range(len(column))])
            cells = None
        if cells is None:
            passed.append(name)
            cells = pd.Series(np.nan, range(len(column)))
        values[name] = cells.astype("category") if field.name in categories else cells
    written = pd.DataFrame(dict(enumerate(texts)), dtype=object)
    note = f"Not modelled, as an index, dates outside the years 1 to 9999, or neither numbers nor text: {some(passed)}."
    notes = (note,) * bool(passed)
    written.columns = arrow.column_names
    return TableFile(pd.DataFrame(values), written, notes=notes, arrow=arrow, passed=tuple(passed))


def with_cells(arrow: pyarrow.Table, at: int, rows: np.ndarray, texts: Sequence[str]) -> pyarrow.Table:
    """The table with `texts` in those `rows` of a column, whose type widens only if it cannot hold them."""
    column = arrow.column(at)
    kind = column.type.value_type if types.is_dictionary(column.type) else column.type
    new = pyarrow.array(texts, pyarrow.string())
    for plain in (pyarrow.large_string() if types.is_string_view(kind) else kind, pyarrow.float64(), pyarrow.string()):
        try:
            cells = compute.replace_with_mask(column.cast(plain).combine_chunks(), rows, new.cast(plain))
            break
        except pyarrow.ArrowException:
            kind = None
    if kind and types.is_dictionary(column.type):
        levels = compute.unique(pyarrow.concat_arrays([column.combine_chunks().dictionary, cells.drop_null()]))
        places = compute.index_in(cells, levels).cast(column.type.index_type)
        cells = pyarrow.DictionaryArray.from_arrays(places, levels, ordered=column.type.ordered)
    elif kind:
        cells = cells.cast(kind)
    return arrow.set_column(at, arrow.field(at).with_type(cells.type), cells)


def _check_unpacked(file: parquet.ParquetFile) -> None:
    """Refuses a file that unpacks past the limit. A repeated value is stored once, so only reading tells the size."""
    groups = [file.metadata.row_group(at) for at in range(file.metadata.num_row_groups)]
    limits.check_table_bytes(sum(group.total_byte_size for group in groups))
    values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    limits.check_table_bytes(values)  # Lists may be of any length.
    longest_row = max((group.total_byte_size for group in groups), default=0) + 1
    size = 0
    for batch in file.iter_batches(int(np.clip(_BYTES_AT_ONCE // longest_row, *_ROWS_AT_ONCE))):
        limits.check_table_bytes(size := size + sum(map(_unpacked_bytes, batch.columns)))


def _unpacked_bytes(cells: pyarrow.Array) -> int:
    if not types.is_dictionary(cells.type):
        return cells.nbytes
    return compute.sum(compute.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py()


def _values(column: pyarrow.ChunkedArray) -> pd.Series | None:
    """The column as a Series, or None for lists, bytes and other types that are not modelled."""
    kind = column.type.value_type if types.is_dictionary(column.type) else column.type
    if any(test(kind) for test in _TEXTS):
        return column.cast(pyarrow.large_string()).to_pandas().astype("string")
    if any(test(kind) for test in _PLAIN):
        kind = pyarrow.float32() if types.is_float16(kind) or types.is_null(kind) else kind
        return column.cast(kind).to_pandas(types_mapper=pd.ArrowDtype)
    return None


def _text(column: pyarrow.ChunkedArray, row: int) -> str:
    """A cell as Python writes it, or else as Arrow does."""
    try:
        return str(column[row].as_py()) if column[row].is_valid else ""
    except (OverflowError, ValueError):
        return " ".join(column.take([row]).chunk(0).to_string().split()).removeprefix("[ ").removesuffix(" ]")
