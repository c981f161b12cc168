"""The cleaner's view of the columns: their keys, their levels without misspellings, and what a model stores."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning import spelling
from pgbm_jax.tables.cleaning.links import Link, find_links
from pgbm_jax.tables.schema import column_types, values
from pgbm_jax.tables.schema.columns import Column, Schema

_LEAST_REPEATS = 3  # Half of a column's cells must hold values that occur so often, or it has no repeated records.
_LEAST_ROWS_OF_A_CONSTANT = 20
# Only their number and their spelling tell people's names from other categories, so both limits are low.
_MOST_KINDS = 7  # Weekdays. A key with more values may name people, and the mixture would learn each one's record.
_MOST_WORDS = 12  # Months.


class Vocabularies(NamedTuple):
    """The columns, the keys among them, and the characters that the table often has in place of others."""

    schema: Schema
    links: list[Link]
    habits: str


def fit_vocabularies(
    table: pd.DataFrame, ignore: Collection[Any], kinds: Mapping[Any, str] | None, keep_records: bool = False
) -> Vocabularies:
    """Text that the mixture cannot take gets levels here, if it has a key or is one, or is nearly constant."""
    columns = list(column_types.within_limit(column_types.infer_schema(table, ignore, kinds)).columns)
    codes, counts = {}, {}
    for at, column in enumerate(columns):
        if column.reason != column_types.IGNORED:
            own, sizes = _counted(table.iloc[:, at])
            if len(sizes) > 1 and 2 * sizes[sizes >= _LEAST_REPEATS].sum() >= sizes.sum():
                codes[at], counts[at] = own, sizes
    varying = {at: own for at, own in codes.items() if columns[at].reason != column_types.CONSTANT}
    texts = [at for at in varying if columns[at].decimals is None and not columns[at].date_format]
    keys = [at for at in varying if not columns[at].decimals]
    idle = (column_types.IGNORED, column_types.IDENTIFIERS, column_types.CONSTANT)
    width = sum(at in varying or column.reason not in idle for at, column in enumerate(columns))
    links = find_links(varying, keys, [at for at in texts if columns[at].reason != column_types.DATES], width)

    dependent, linked = {link.column for link in links}, {at for link in links for at in link}
    worded = [
        at
        for at, own in counts.items()
        if (columns[at].decimals is None and (columns[at].levels or at in linked))
        or (columns[at].date_format and at in dependent)
        or (at not in varying and table.iloc[:, at].dtype.kind == "O" and own.max() >= _LEAST_ROWS_OF_A_CONSTANT)
    ]
    texts_by_column = ((counts[at] == 1, counts[at].sort_index() > 1) for at in worded)
    habits = spelling.habits_in(
        (lone.index[lone].tolist(), more.index[more].tolist()) for lone, more in texts_by_column
    )
    unlearned = set() if keep_records else {link.key for link in links}
    for at in worded:
        found = _levels(counts[at], _agreed(at, links, codes), habits)
        most = _MOST_KINDS if at in unlearned else len(columns[at].levels)
        if columns[at].levels and 1 < len(found["levels"]) <= most:
            columns[at] = dataclasses.replace(columns[at], **found)
        else:
            columns[at] = Column(columns[at].name, **found, in_mixture=False)
    return Vocabularies(Schema(tuple(columns)), links, habits)


def without_records(schema: Schema, links: Sequence[Link]) -> Schema:
    """What a model stores: no values of keys, and digests for all categories but short lists of single words."""
    linked = {at for link in links for at in link}
    columns = []
    for at, column in enumerate(schema.columns):
        if not column.in_mixture:
            column = Column(column.name, in_mixture=False)
        elif at in linked and len(column.ladder) > _MOST_KINDS:
            column = dataclasses.replace(column, ladder=())
        columns.append(column.digested(keep_words=len(column.levels) <= _MOST_WORDS))
    return Schema(tuple(columns))


def with_records(stored: Schema, links: Sequence[Link], habits: str, table: pd.DataFrame) -> Schema:
    """The stored columns, completed from a table with what `without_records` left out."""
    columns = list(stored.columns)
    outside = [at for at, column in enumerate(columns) if not column.in_mixture]
    counted = {at: _counted(table.iloc[:, at]) for at in {*outside, *(link.key for link in links)}}
    codes = {at: own for at, (own, _) in counted.items()}
    for at, column in enumerate(columns):
        if at in outside:
            found = _levels(counted[at][1], _agreed(at, links, codes), habits)
            columns[at] = dataclasses.replace(
                column, **found, reason="" if found["levels"] else column_types.IDENTIFIERS
            )
        elif any(map(values.is_digest, column.levels)):
            texts = values.texts(table.iloc[:, at]).value_counts(ascending=True).index
            spelt = dict(zip(column.read(texts.to_series()), texts, strict=True))
            levels = (
                spelt.get(place, own) if values.is_digest(own) else own for place, own in enumerate(column.levels)
            )
            columns[at] = dataclasses.replace(column, levels=tuple(levels))
    return Schema(tuple(columns))


def _counted(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """The code of each cell's value, with -1 for a gap, and how often each value occurs, by its text."""
    codes, distinct = values.factorized(cells)
    sizes = np.bincount(codes[codes >= 0], minlength=len(distinct))
    return codes, pd.Series(sizes, values.texts(pd.Series(distinct)))


def _levels(counts: pd.Series, agreed: Sequence[int], habits: str) -> dict[str, Any]:
    """The "levels" and "shares" of a column: the texts that repeat, unless they look like slips of common ones."""
    repeated = counts[counts > 1].sort_index()
    is_variant = spelling.are_variants(repeated.index.tolist(), repeated.to_numpy(), habits)
    kept = repeated[~is_variant | repeated.index.isin(counts.index[agreed])]
    return {"levels": tuple(kept.index), "shares": tuple((kept / counts.sum()).tolist())}


def _agreed(column: int, links: Sequence[Link], codes: dict[int, np.ndarray]) -> list[int]:
    """The values that most records of some key have. They are things of their own, however they are spelt."""
    found = []
    for link in (link for link in links if link.column == column):
        votes = pd.DataFrame({"key": codes[link.key], "value": codes[column]}).query("key >= 0 and value >= 0")
        votes = votes.value_counts().reset_index().drop_duplicates("key")
        found += votes["value"][votes["count"] > 1].tolist()
    return found
