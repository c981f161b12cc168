"""The columns of a table, and how their cells are read."""

import dataclasses
import math
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.support import configs
from pgbm_jax.support.progress import some
from pgbm_jax.tables.schema import notation, values


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of numbers has no `levels`, and one that is passed through has the `reason` why.

    Attributes:
        name: Its header.
        levels: The categories that occurred more than once. A stored model may have a `values.digest` in their place.
        decimals: The precision in which numbers are written, and None for text.
        ladder: The numbers that occurred more than once, if the column has only a few.
        reason: Why it is not modelled.
        placeholders: Numbers that stand for "missing", such as -999.
        is_protected: Whether its numbers may be dates, which are never overwritten.
        affixes: The currency and the unit with which most of its numbers are written.
        bulk: The sizes that its numbers have without a wide gap, rounded outwards. They start at 0 if signs differ.
        date_format: For dates and times, how they are written. They are read as days.
        shares: The share of the cells that each level has.
        in_mixture: False for a key, for too many levels, and for a single level. Only keys predict such a column.
        first_year: The first of the hundred years for which a year of two digits may stand.
    """

    name: str
    levels: tuple[Any, ...] = ()
    decimals: int | None = None
    ladder: tuple[float, ...] = ()
    reason: str = ""
    placeholders: tuple[float, ...] = ()
    is_protected: bool = False
    affixes: notation.Affixes = ("", "")
    bulk: tuple[float, float] = (0.0, sys.float_info.max)
    date_format: str = ""
    shares: tuple[float, ...] = ()
    in_mixture: bool = True
    first_year: int = notation.FIRST_YEAR

    def read(self, cells: pd.Series) -> np.ndarray:
        """The cells' numbers or the places of their levels. NaN is missing, -inf a placeholder, and inf is new."""
        if self.decimals is None:
            return values.places(cells, self.levels)
        if self.date_format:
            return notation.days(cells, self.date_format, self.first_year)
        numbers = notation.amounts(cells, self.affixes)
        read = np.where(np.isnan(numbers), np.nan, values.places(cells, self.levels)) if self.levels else numbers
        return np.where(np.isin(numbers, self.placeholders), -np.inf, np.where(read == -np.inf, np.inf, read))

    def are_gaps(self, cells: pd.Series) -> np.ndarray:
        """Whether each cell is missing. A column that is passed through has no gaps."""
        return np.zeros(len(cells), bool) if self.reason else np.isnan(self.read(cells))

    def meant(self, read: np.ndarray) -> list[Any]:
        """The numbers or levels that `read` values stand for."""
        if self.date_format:
            return [notation.date_text(day, self.date_format) for day in read]
        return [None if np.isnan(at) else self.levels[int(at)] for at in read] if self.levels else read.tolist()

    def texts(self, read: np.ndarray) -> list[str]:
        """The `read` values as text, with decimal points."""
        if self.decimals is None or self.date_format:
            return [text or "" for text in self.meant(read)]
        before, after = self.affixes
        return [f"{'-' * (number < 0)}{before}{self._digits(abs(number))}{after}" for number in self.meant(read)]

    def written(self, cells: pd.Series, rows: np.ndarray, read: np.ndarray) -> pd.Series:
        """The cells with the `read` values in the mask `rows`, in the cells' dtype if it can hold the values."""
        distinct = cells.cat.categories.to_series() if cells.dtype == "category" else cells.drop_duplicates()
        own = dict(zip(self.read(distinct), distinct, strict=True)) if self.levels else {}
        bare = dataclasses.replace(self, affixes=("", "")) if cells.dtype.kind in "iuf" else self
        new = list(map(own.get, read, values.typed(bare.texts(read), distinct)))
        if cells.dtype == "category":
            cells = cells.cat.add_categories(pd.Index(new).unique().difference(cells.cat.categories))
        objects = cells.to_numpy(object, copy=True)
        objects[rows] = new
        written = pd.Series(objects, cells.index, object)
        try:
            return written.astype(cells.dtype)
        except (ValueError, TypeError, OverflowError):  # Such as text for a column of nothing but NaN.
            return written.infer_objects()

    def rounded(self, numbers: np.ndarray) -> np.ndarray:
        """Numbers as this column writes them."""
        if self.ladder:
            ladder = np.array(self.ladder)
            return ladder[np.searchsorted((ladder[1:] + ladder[:-1]) / 2, numbers)]
        return numbers.round(self.decimals or 0) + 0.0

    def digested(self, keep_words: bool = False) -> "Column":
        """With digests in place of its texts. `keep_words` spares single words, and texts of up to three characters."""
        if self.decimals is not None:
            return self

        def stored(level: str) -> str:
            # The reader of files asks whether a word such as NA is a category.
            is_kept = level.lower() in values.BLANKS or (keep_words and re.fullmatch(r"[^\W\d_]+|.{0,3}", level))
            return level if is_kept else values.digest(level)

        return dataclasses.replace(self, levels=tuple(map(stored, self.levels)))

    def _digits(self, number: float) -> str:
        """With the column's decimals, or with more if a value that came from another cell has them."""
        text = f"{number:.{self.decimals}f}"
        return text if math.isclose(float(text), number, rel_tol=1e-6) else f"{number:.15g}"


class Cells(NamedTuple):
    """The `Column.read` values [rows, columns] of the columns of numbers, and of those of categories."""

    numbers: np.ndarray
    codes: np.ndarray


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns of a table, in its order."""

    columns: tuple[Column, ...]

    @classmethod
    def restored(cls, stored: Sequence[Mapping[str, Any]]) -> "Schema":
        return cls(tuple(Column(**{key: configs.plain(part) for key, part in one.items()}) for one in stored))

    def stored(self) -> list[dict[str, Any]]:
        return list(map(dataclasses.asdict, self.columns))

    def digested(self) -> "Schema":
        """For a model that reads cells and writes none: no category is spelt out, and no ladder is kept."""
        return Schema(tuple(dataclasses.replace(column, ladder=()).digested() for column in self.columns))

    @property
    def numeric(self) -> list[int]:
        """The places of the columns of numbers."""
        return [at for at in self.modelled if self.columns[at].in_mixture and not self.columns[at].levels]

    @property
    def categorical(self) -> list[int]:
        """The places of the mixture's columns of categories."""
        return [at for at, column in enumerate(self.columns) if column.levels and column.in_mixture]

    @property
    def modelled(self) -> list[int]:
        """The places of all columns that are not passed through."""
        return [at for at, column in enumerate(self.columns) if not column.reason]

    @property
    def levels(self) -> tuple[int, ...]:
        """How many levels each of the mixture's columns of categories has."""
        return tuple(len(self.columns[at].levels) for at in self.categorical)

    @property
    def entries(self) -> int:
        """The length of a row, with its categories one-hot."""
        return len(self.numeric) + sum(self.levels)

    @property
    def notes(self) -> list[str]:
        """What the user should know of the columns that are passed through."""
        by_reason: dict[str, list[str]] = {}
        for column in self.columns:
            if column.reason not in ("", "ignored"):
                by_reason.setdefault(column.reason, []).append(column.name)
        return [f"Not modelled, as {reason}: {some(names)}." for reason, names in by_reason.items()]

    def read(self, table: pd.DataFrame) -> Cells:
        """The mixture's cells of a table that has these columns, in this order."""
        return self.cells(self.read_all(table, self.numeric + self.categorical))

    def cells(self, read: np.ndarray) -> Cells:
        return Cells(read[:, self.numeric], read[:, self.categorical])

    def check_width(self, table: pd.DataFrame) -> None:
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"The table has {table.shape[1]} columns, and the model was fitted to {len(self.columns)}."
            )

    def read_all(self, table: pd.DataFrame, places: Collection[int] | None = None) -> np.ndarray:
        """The `Column.read` values of the modelled columns, or of those at some `places`. Others are 0."""
        self.check_width(table)
        read = np.zeros(table.shape, order="F")
        for at in self.modelled:
            if places is None or at in places:
                read[:, at] = self.columns[at].read(table.iloc[:, at])
        return read
