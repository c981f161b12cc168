"""From a table, or a sparse matrix, to the rows of numbers that a selector reads. A missing cell becomes zeros."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pgbm_jax.tables.schema.column_types import infer_schema
from pgbm_jax.tables.schema.columns import Schema

Table = Any
"""A DataFrame, or a SciPy sparse matrix."""
_LIMIT = 5.0
_LEVEL_HEIGHT = 2.0  # Two even categories then lie as far apart as those of a standardised number.


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Numbers are standardised and categories one-hot. Without a `schema`, all are numbers that keep their 0."""

    schema: Schema | None
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, table: Table, ignore: Collection[Any] = (), kinds: Mapping[Any, str] | None = None) -> "Encoding":
        if sparse.issparse(table):
            squares = sparse.csr_array(table, dtype=float, copy=True)
            squares.data = np.nan_to_num(squares.data) ** 2
            filled = (squares != 0).sum(0)
            return cls(None, np.zeros(table.shape[1]), np.sqrt(squares.sum(0) / filled.clip(1)) / _LEVEL_HEIGHT)
        schema = infer_schema(table, ignore, kinds)
        numbers = schema.read(table).numbers
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        # A few wild values must not squeeze all others together.
        ends = np.quantile(
            np.where(np.isnan(numbers), np.nanmedian(numbers, 0), numbers), [0.005, 0.995], 0, method="nearest"
        )
        tamed = np.where(ends[0] < ends[1], numbers.clip(*ends), numbers)
        return cls(schema.digested(), np.nanmean(tamed, 0), np.nanstd(tamed, 0))

    @property
    def column_of(self) -> np.ndarray:
        """The table's column for each entry of an encoded row."""
        if self.schema is None:
            return np.arange(len(self.scale))
        return np.array(self.schema.numeric + list(np.repeat(self.schema.categorical, self.schema.levels)), int)

    def apply(self, table: Table) -> Any:
        """The rows, as float32. They are sparse if there is no schema."""
        scale = np.where(self.scale > 0, self.scale, 1)
        if self.schema is None:
            rows = sparse.csr_array(table, dtype=float, copy=True)
            rows.data = np.nan_to_num(rows.data / scale[rows.indices]).clip(-_LIMIT, _LIMIT)
            return rows.astype(np.float32)
        numbers, codes = self.schema.read(as_table(dense(table)))
        standard = np.where(np.isfinite(numbers), (numbers - self.centre) / scale, 0).clip(-_LIMIT, _LIMIT)
        one_hots = [code[:, None] == np.arange(size) for code, size in zip(codes.T, self.schema.levels, strict=True)]
        return np.hstack([standard, *(_LEVEL_HEIGHT * part.astype(np.float32) for part in one_hots)], dtype=np.float32)

    def by_cell(self, table: Table, switches: np.ndarray) -> np.ndarray:
        """The switch of each cell, from those of a row's entries: its level's for a category, and 0 if it is unused."""
        if self.schema is None:
            return switches
        numbers, codes = self.schema.read(as_table(dense(table)))
        firsts = numbers.shape[1] + np.cumsum([0, *self.schema.levels])[:-1]
        entries = firsts + np.where(np.isfinite(codes), codes, 0).astype(int)
        cells = np.zeros(table.shape, np.float32)
        cells[:, self.schema.numeric] = switches[:, : numbers.shape[1]] * np.isfinite(numbers)
        cells[:, self.schema.categorical] = np.take_along_axis(switches, entries, 1) * np.isfinite(codes)
        return cells


def dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def as_table(x: Any) -> Table:
    """A DataFrame or a sparse matrix as it is, and anything else as a DataFrame."""
    return x if sparse.issparse(x) or isinstance(x, pd.DataFrame) else pd.DataFrame(x)
