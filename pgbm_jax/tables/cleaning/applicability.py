"""Structural gaps: a cell is "not applicable" where another column says that it is always empty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from pgbm_jax.tables.schema.columns import Schema

_EMPTY = 0.95  # The share of gaps among the rows that a condition picks.
_LEAST_ROWS = 5
_SIGNIFICANCE = 0.01  # Over all conditions that are tried for a column.
_MOST_CUTS = 64


class Condition(NamedTuple):
    """The `column` does not apply to rows whose `Column.read` value of `other` is from `low` to `high`."""

    column: int
    other: int
    low: float
    high: float

    def picks(self, read: np.ndarray) -> np.ndarray:
        return (self.low <= read[:, self.other]) & (read[:, self.other] <= self.high)


def find_conditions(schema: Schema, read: np.ndarray) -> list[Condition]:
    """Tries each category, and each range from one end of a column of numbers, by a hypergeometric test."""
    gaps = np.isnan(read)
    holed = [at for at in schema.modelled if _LEAST_ROWS <= gaps[:, at].sum() < len(read)]
    others = schema.numeric + schema.categorical
    gaps, found = gaps[:, holed].astype(np.float32), []
    for other in others if holed else ():
        ranges = _ranges(len(schema.columns[other].levels), read[:, other])
        picked = (ranges[:, :1] <= read[:, other]) & (read[:, other] <= ranges[:, 1:])
        rows, empty = picked.sum(1), (picked @ gaps).astype(int)
        for at in np.flatnonzero((is_empty := empty >= np.maximum(_EMPTY * rows, _LEAST_ROWS)[:, None]).any(0)):
            own = np.flatnonzero(is_empty[:, at])
            chances = stats.hypergeom.logsf(empty[own, at] - 1, len(read), int(gaps[:, at].sum()), rows[own])
            is_real = chances < np.log(_SIGNIFICANCE / (len(others) * len(ranges)))
            if not schema.columns[other].levels:  # Its ranges are nested.
                is_real &= np.arange(len(own)) == chances.argmin()
            found += [Condition(holed[at], other, *ends) for ends in ranges[own[is_real]].tolist()]
    return found


def are_inapplicable(conditions: Sequence[Condition], read: np.ndarray) -> np.ndarray:
    """The mask of the gaps that are true values."""
    found = np.zeros(read.shape, bool)
    for condition in conditions:
        found[:, condition.column] |= condition.picks(read)
    return found & np.isnan(read)


def _ranges(levels: int, read: np.ndarray) -> np.ndarray:
    """A cut lies between two values, so that it is no row's own."""
    if levels:
        return np.arange(float(levels)).repeat(2).reshape(-1, 2)
    distinct, most = np.unique(read[np.isfinite(read)]), np.finfo(float).max
    cuts = ((distinct[1:] + distinct[:-1]) / 2)[:: len(distinct) // _MOST_CUTS + 1]
    return np.array([ends for cut in cuts for ends in ((-most, cut), (cut, most))]).reshape(-1, 2)
