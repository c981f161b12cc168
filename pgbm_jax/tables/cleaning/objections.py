"""What the whole table says for a cell that its own row speaks against. An objection makes a repair no longer sure."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning import spelling
from pgbm_jax.tables.cleaning.diagnosis import REASONS, Diagnosis
from pgbm_jax.tables.schema import values
from pgbm_jax.tables.schema.columns import Schema

_MOST_REPEATS = 2  # A text that occurs more often is a thing of its own.
_SAME_FACTOR = 0.1  # How far, relatively, the logs of two factors may differ. An expected number is not exact.
_UNSEEN = 0.1  # The chance of a new value, up to which one sets a row apart from others.


@dataclasses.dataclass
class Objections:
    """`found` is the diagnosis of the `table`, whose values are `read`."""

    schema: Schema
    habits: str
    table: pd.DataFrame
    read: np.ndarray
    found: Diagnosis

    def raised(self) -> np.ndarray:
        """The mask of the sure repairs whose cells may be true after all."""
        raised = np.zeros(self.read.shape, bool)
        for at in np.flatnonzero(self.found.is_sure.any(0)).tolist():
            for reasons, objects in (
                (("misspelt", "another form"), self._for_texts),
                (("stray", "power of ten"), self._for_numbers),
            ):
                has_reason = np.isin(self.found.reason[:, at], list(map(REASONS.index, reasons)))
                if len(rows := np.flatnonzero(self.found.is_sure[:, at] & has_reason)):
                    raised[rows, at] = objects(rows, at)
        return raised

    def _for_texts(self, rows: np.ndarray, at: int) -> np.ndarray:
        """A text may be true if it recurs, or if its row differs from the level's, as "mouse" does from "human"."""
        texts, places = values.texts(self.table.iloc[rows, at]), self.found.expected[rows, at]
        pairs = zip(texts, self.schema.columns[at].meant(places), strict=True)
        is_habit = np.array([spelling.is_habit(*pair, self.habits) for pair in pairs])
        codes = self._codes[:, at]
        recurs = np.bincount(codes + 1)[codes[rows] + 1] > _MOST_REPEATS
        others = [other for other in range(self.table.shape[1]) if other != at]
        return ~is_habit & (recurs | self._are_apart(rows, places, self.read[:, at], others))

    def _for_numbers(self, rows: np.ndarray, at: int) -> np.ndarray:
        """A number may follow another rule if it is the latest, if others miss by its factor, or if its row differs."""
        is_sound, columns = self.found.sound[:, at] >= 0.5, self.schema.columns
        with np.errstate(all="ignore"):
            factors = np.log(self.read[:, at] / self.found.expected[:, at])
            ends = factors[rows] + _SAME_FACTOR * np.abs(factors[rows]) * np.array([[-1], [1]])
        below, above = np.searchsorted(np.sort(factors[~is_sound]), ends)
        found = (above - below > 1) & (self.found.reason[rows, at] == REASONS.index("stray"))
        for dated in (other for other in self.schema.numeric if columns[other].is_protected):
            days = self.read[:, dated]
            found |= days[rows] >= days[is_sound & np.isfinite(days)].max(initial=-np.inf)
        measured = {other for other in self.schema.numeric if not columns[other].ladder}
        others = [other for other in range(len(columns)) if other != at and other not in measured]
        return found | self._are_apart(rows, np.zeros(len(rows)), np.where(is_sound, 0, np.nan), others)

    def _are_apart(self, rows: np.ndarray, own: np.ndarray, groups: np.ndarray, others: list[int]) -> np.ndarray:
        """Whether each row has, in one of the columns `others`, a value that the rows of its `own` group never have."""
        found, size = np.zeros(len(rows), bool), len(self.table)
        peers, own = np.flatnonzero(np.isin(groups, own)), own.astype(int)
        for other in others:
            codes = self._codes[:, other]
            filled = peers[codes[peers] >= 0]
            pairs, counts = np.unique(groups[filled].astype(int) * size + codes[filled], return_counts=True)
            # The share of values that occur once is the chance of a new one (Good, 1953).
            once, total = (np.bincount(pairs // size, part, own.max() + 1)[own] for part in (counts == 1, counts))
            found |= (codes[rows] >= 0) & ~np.isin(own * size + codes[rows], pairs) & (once < _UNSEEN * total)
        return found

    @functools.cached_property
    def _codes(self) -> np.ndarray:
        return np.column_stack([values.factorized(cells)[0] for _, cells in self.table.items()])
