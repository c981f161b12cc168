"""A sure repair needs a witness. That a value is rare, and near a common one, is none: so is Iceland beside Ireland."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning import spelling
from pgbm_jax.tables.cleaning.cavities import Cavity, LevelCavity
from pgbm_jax.tables.cleaning.diagnosis import REASONS, STRAY, Diagnosis
from pgbm_jax.tables.cleaning.errors import Misspelt, MisspeltUnit, OtherForm, PowerOfTen
from pgbm_jax.tables.cleaning.repairs import are_alone
from pgbm_jax.tables.schema import values
from pgbm_jax.tables.schema.columns import Schema

_RESPELT = tuple(REASONS.index(kind.name) for kind in (Misspelt, OtherForm))
_UNIT, _POWER = (REASONS.index(kind.name) for kind in (MisspeltUnit, PowerOfTen))
_PREDICTED = 0.95
_COMMON = 0.7  # A level with a larger share of its column is predicted by its frequency, and not by its row.
_MOST_REPEATS = 2  # A text that occurs more often is a thing of its own.
_SAME_FACTOR = 0.1  # How far, relatively, the logs of two factors may differ. An expected number is not exact.
_UNSEEN = 0.1  # The chance of a new value, up to which one sets a row apart from others.


def are_witnessed(
    own: Cavity, beside: Cavity | None, told: Diagnosis, other_doubts: np.ndarray, is_determined: np.ndarray
) -> np.ndarray:
    """Whether something besides each cell of a column speaks for the value that a component has `told`.

    `other_doubts` counts the other wrong cells of each row. `is_determined` [rows, 2] is for `own` and `beside`.
    """
    found = _are_predicted(own, told.value, is_determined[:, 0], other_doubts)
    if beside:  # In an error that spans two cells, either may have the witness.
        is_predicted = _are_predicted(beside, told.beside, is_determined[:, 1], other_doubts)
        for one in (own, beside):  # A word among numbers, and the number among the words.
            is_predicted |= (one.read == np.inf) & (one.column.decimals is not None)
        found |= ~np.isnan(told.beside) & is_predicted
    for row in np.flatnonzero(told.is_sure & np.isin(told.reason, (*_RESPELT, _UNIT))):
        text, (meant,) = str(own.cells.iloc[row]), own.column.texts(told.value[[row]])
        is_typo = found[row] and (told.reason[row] == _UNIT or spelling.is_typo(text, meant))
        found[row] = is_typo or spelling.is_habit(text, meant, own.habits)
    return found


@dataclasses.dataclass
class Objections:
    """What a whole table says for the cells that their own rows speak against. Arrays are [rows, columns]."""

    schema: Schema
    habits: str
    table: pd.DataFrame
    read: np.ndarray
    expected: np.ndarray
    reason: np.ndarray
    is_sound: np.ndarray

    def against(self, is_sure: np.ndarray) -> np.ndarray:
        """Those of the sure repairs whose cells may be true after all."""
        found = np.zeros_like(is_sure)
        for at in np.flatnonzero(is_sure.any(0)).tolist():
            is_text = np.isin(self.reason[:, at], _RESPELT)
            is_number = np.isin(self.reason[:, at], (STRAY, _POWER)) & (at in self.schema.numeric)
            for mask, objects in ((is_text, self._for_texts), (is_number, self._for_numbers)):
                if len(rows := np.flatnonzero(is_sure[:, at] & mask)):
                    found[rows, at] = objects(rows, at)
        return found

    def _for_texts(self, rows: np.ndarray, at: int) -> np.ndarray:
        """A text may be true if it recurs, or if its row differs from the level's, as "mouse" does from "human"."""
        texts, places = values.texts(self.table.iloc[rows, at]), self.expected[rows, at]
        pairs = zip(texts, self.schema.columns[at].meant(places), strict=True)
        is_habit = np.array([spelling.is_habit(*pair, self.habits) for pair in pairs])
        codes = self._codes[:, at]
        recurs = np.bincount(codes + 1)[codes[rows] + 1] > _MOST_REPEATS
        others = [other for other in range(self.table.shape[1]) if other != at]
        return ~is_habit & (recurs | self._are_apart(rows, places, self.read[:, at], others))

    def _for_numbers(self, rows: np.ndarray, at: int) -> np.ndarray:
        """A number may follow another rule if it is the latest, if others miss by its factor, or if its row differs."""
        is_sound, columns = self.is_sound[:, at], self.schema.columns
        with np.errstate(all="ignore"):
            factors = np.log(self.read[:, at] / self.expected[:, at])
            ends = factors[rows] + _SAME_FACTOR * np.abs(factors[rows]) * np.array([[-1], [1]])
        below, above = np.searchsorted(np.sort(factors[~is_sound]), ends)
        found = (above - below > 1) & (self.reason[rows, at] == STRAY)
        for dated in (other for other in self.schema.numeric if columns[other].is_protected):
            days = self.read[:, dated]
            found |= days[rows] >= days[is_sound & np.isfinite(days)].max(initial=-np.inf)
        measured = {other for other in self.schema.numeric if not columns[other].ladder}
        others = [other for other in range(len(columns)) if other != at and other not in measured]
        return found | self._are_apart(rows, np.zeros(len(rows)), np.where(is_sound, 0, np.nan), others)

    def _are_apart(self, rows: np.ndarray, own: np.ndarray, groups: np.ndarray, others: list[int]) -> np.ndarray:
        """Whether each row has a value in the `others` that is new and unlikely in its `own` one of the `groups`."""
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


def _are_predicted(own: Cavity, value: np.ndarray, is_determined: np.ndarray, other_doubts: np.ndarray) -> np.ndarray:
    if not isinstance(own, LevelCavity):
        return is_determined.copy()
    posterior = own.posterior[np.arange(len(value)), np.where(np.isfinite(value), value, 0).astype(int)]
    is_predicted = (posterior > _PREDICTED) | (own.votes.is_agreed & (own.votes.value == value))
    is_common = np.isin(value, np.flatnonzero(np.array(own.column.shares) > _COMMON))
    return is_predicted & ~is_common & are_alone(other_doubts, 0)
