"""What a stored model keeps of its table's values, so that it holds no one's records.

Nothing but their number and their spelling tells people's names from other categories, so both rules err on the side
of keeping less. A cleaner takes what it lacks from the table that it is given, in `vocabularies.completed`.
"""

import dataclasses
import re
from collections.abc import Sequence

from pgbm_jax.tables.cleaning.dependencies import Link
from pgbm_jax.tables.schema import values
from pgbm_jax.tables.schema.columns import Column, Schema

MOST_KINDS = 7  # Weekdays. A key with more values may name people, and the mixture would learn each one's record.
_MOST_WORDS = 12  # Months.
_WORD = re.compile(r"[^\W\d_]+|.{0,3}")


def for_cleaner(schema: Schema, links: Sequence[Link]) -> Schema:
    """Without the values of keys, and with digests for all categories but short lists of single words."""
    linked = {at for link in links for at in link}
    columns = []
    for at, column in enumerate(schema.columns):
        if not column.in_mixture:
            column = Column(column.name, in_mixture=False)
        elif at in linked and len(column.ladder) > MOST_KINDS:
            column = dataclasses.replace(column, ladder=())
        columns.append(_digested(column, len(column.levels) <= _MOST_WORDS))
    return Schema(tuple(columns))


def for_selector(schema: Schema) -> Schema:
    """A selector writes no cell, so digests serve for all its categories."""
    return Schema(tuple(_digested(dataclasses.replace(column, ladder=()), False) for column in schema.columns))


def _digested(column: Column, keeps_words: bool) -> Column:
    if column.decimals is not None:
        return column
    # The reader of files asks whether a word such as NA is a category.
    is_kept = [(keeps_words and _WORD.fullmatch(level)) or level.lower() in values.BLANKS for level in column.levels]
    levels = (level if kept else values.digest(level) for level, kept in zip(column.levels, is_kept, strict=True))
    return dataclasses.replace(column, levels=tuple(levels))
