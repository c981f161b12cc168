"""The components of a cell's switch: the ways in which it comes to hold what it does.

Each gives the likelihood of the value seen, and some also the true value that would explain it. To add one, write a
class and list it in `COMPONENTS`. Its rate in each column is then learned, and its name appears in the results.
"""

import re
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning import spelling
from pgbm_jax.tables.cleaning.cavities import Cavity, LevelCavity, NumberCavity
from pgbm_jax.tables.schema import values

_POWERS = np.array([-6, -3, -2, -1, 1, 2, 3, 6])
_FITTING_DIGITS = 10  # The Bayes factor if a moved number has its column's decimals, and again if it had too many.
# The least ratios between a slip and its column's sizes. True values often trail off towards zero.
_GAP_ABOVE, _GAP_BELOW, _GAP_FROM_ZERO = 2, 5, 20
_FAR = 3  # In deviations. A swapped number lies further from its column, and its true value hardly so far.
_COINCIDENCE = 0.003  # How often a new name is a slip away from a given level, if the levels are not alike.
_RESEMBLANCE = 0.3  # How often it is near one in some other way.
_FLOAT32 = 2e-7  # The relative error of a number that came in single precision.
_SHORT_UNIT = 4  # Characters, with its space.
_LEVELS_COMPARED = 500
_NINES = [sign * (10.0**digits - less) for sign in (1, -1) for digits in range(2, 10) for less in (0.1, 1, 2)]


class Explanation(NamedTuple):
    """Arrays [rows, candidates].

    Attributes:
        likelihood: P(the candidate, given the row) times P(what was seen, given the candidate).
        value: The true value, for a component that tells it.
        may_be_sure: False where something true could look just so, however probable the model finds the error.
        beside: The true value of the next cell, for an error that spans both.
    """

    likelihood: np.ndarray
    value: np.ndarray | float = np.nan
    may_be_sure: np.ndarray | bool = True
    beside: np.ndarray | float = np.nan


class Component:
    """`least_rate` is its share of the cells of a column in which it has not been seen."""

    name: ClassVar[str]
    least_rate: ClassVar[float] = 0.002

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        """`beside` is the next column. The result is None where the component does not apply."""
        raise NotImplementedError


class Sound(Component):
    name = "sound"
    least_rate = 1.0

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        return Explanation(own.if_sound[:, None])


class New(Component):
    """A true value that training has not seen. Other likelihoods of such a text are relative to this one."""

    name = "new category"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        return Explanation(1.0 * (own.read == np.inf)[:, None])


class Stray(Component):
    """A value that says nothing of the true one."""

    name = "stray"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        return Explanation(own.if_stray[:, None])


class Placeholder(Component):
    """A number that stands for "missing": one that the column is known to use, or a row of nines."""

    name = "placeholder"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        are_nines = np.isin(own.read, _NINES) & isinstance(own, NumberCavity)
        return Explanation(((own.read == -np.inf) + are_nines / len(_NINES))[:, None])


class Misspelt(Component):
    """A noisy channel (Kernighan, Church and Gale, 1990), against the chance that a new name lies so near a level."""

    name = "misspelt"

    def fits(self, text: str, level: str) -> bool:
        return not spelling.are_forms(text, level)

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if not isinstance(own, LevelCavity):
            return None
        levels = own.column.levels
        if not (pairs := [(row, text, at) for row, text, at in own.spellings if self.fits(text, levels[at])]):
            return None
        rows, texts, places = map(list, zip(*pairs, strict=True))
        meant = [levels[at] for at in places]
        is_habit = np.array([spelling.is_habit(*pair, own.habits) for pair in zip(texts, meant, strict=True)])
        is_slip = is_habit | list(map(spelling.is_slip, texts, meant))
        others = levels[:: len(levels) // _LEVELS_COMPARED + 1]
        distances = spelling.edits(meant, others)
        own_distances = [spelling.edits([text], [level])[0] for text, level in zip(texts, meant, strict=True)]
        alike = ((distances <= own_distances).sum(1) - 1).clip(0) / len(others)
        chance = np.where(is_slip, _COINCIDENCE, _RESEMBLANCE) + alike * ~is_habit
        where = rows, pd.Series(rows).groupby(rows).cumcount().to_numpy()
        value, odds, may_be_sure = np.zeros((3, len(own.read), where[1].max() + 1))
        value[where], odds[where], may_be_sure[where] = places, 1 / chance, is_slip
        return Explanation(own.prior(value) * odds, value, may_be_sure > 0)


class OtherForm(Misspelt):
    """A level in another case, or with other spaces, accents or marks between its words."""

    name = "another form"

    def fits(self, text: str, level: str) -> bool:
        return not super().fits(text, level)


class MisspeltUnit(Component):
    """A right number before a slip of its column's unit. A short unit that differs is another one."""

    name = "misspelt unit"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        unit = own.column.affixes[1]
        if len(unit) <= _SHORT_UNIT or not isinstance(own, NumberCavity):
            return None
        value = np.full((len(own.read), 1), np.nan)
        for row in np.flatnonzero(own.read == np.inf):
            if found := re.fullmatch(r"(\d+(?:\.\d+)?)(\D+)", str(own.cells.iloc[row])):
                is_slip = spelling.is_slip(found[2], unit) or spelling.is_habit(found[2], unit, own.habits)
                value[row] = float(found[1]) if is_slip else np.nan
        return Explanation(np.isfinite(value) / _COINCIDENCE, value)


class PowerOfTen(Component):
    """A misplaced decimal mark, or another metric unit."""

    name = "power of ten"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if not isinstance(own, NumberCavity) or own.column.is_protected or own.column.ladder:
            return None
        seen = np.where(np.isfinite(own.read) & (own.read != 0), own.read, np.nan)[:, None]
        value = seen * 10.0**_POWERS
        rounded = value.round(own.column.decimals or 0)
        fits = np.isclose(value, rounded, _FLOAT32, 0)
        misfits = ~np.isclose(seen, seen.round(own.column.decimals or 0), _FLOAT32, 0)
        likelihood = own.prior(value) * 10.0**_POWERS / len(_POWERS) * _FITTING_DIGITS ** (fits * (1 + misfits))
        # A true extreme is the end of a tail, and a long tail has wide gaps.
        low, high = own.column.bulk
        gap = np.sqrt(high / low) if low else _GAP_FROM_ZERO
        is_apart = (np.abs(seen) > high * max(gap, _GAP_ABOVE)) | (np.abs(seen) < low / max(gap, _GAP_BELOW))
        return Explanation(likelihood, np.where(fits, rounded, np.nan), is_apart)


class Swapped(Component):
    """The cell and the next hold each other's values."""

    name = "swapped"
    least_rate = 0.0002

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if beside is None or own.column.is_protected or beside.column.is_protected:
            return None
        (value, odds), (other, other_odds) = self._crossed(own, beside), self._crossed(beside, own)
        unswapped = beside.if_sound + Stray.least_rate * beside.if_stray + New.least_rate * (beside.read == np.inf)
        both = _in_a_pair(own, value) * odds * _in_a_pair(beside, other) * other_odds
        likelihood = both * (value != own.read[:, None]) / unswapped[:, None].clip(1e-200)
        return Explanation(likelihood, value, self._is_foreign(own, value) & self._is_foreign(beside, other), other)

    def _is_foreign(self, own: Cavity, value: np.ndarray) -> np.ndarray:
        """Columns of like values, such as one for each month, could truly be either way round."""
        is_unread = own.read[:, None] == np.inf
        if not isinstance(own, NumberCavity):
            return is_unread
        seen, crossed = own.distances(own.read[:, None]), own.distances(value)
        return is_unread | ((seen > np.maximum(_FAR, 2 * crossed)) & (crossed < _FAR + 1))

    def _crossed(self, own: Cavity, other: Cavity) -> tuple[np.ndarray, np.ndarray]:
        """The other cell as this column reads it, and how unlikely it is to be readable there by chance."""
        are_numbers = own.column.decimals is not None and other.column.decimals is not None
        if are_numbers and not own.column.levels and not other.column.levels:
            return other.read[:, None], np.ones((len(own.read), 1))
        value = np.full(len(own.read), np.nan)
        if len(rows := np.flatnonzero((own.read == np.inf) & (other.read == np.inf))):
            value[rows] = own.column.read(other.cells.iloc[rows])
        return value[:, None], np.full((len(own.read), 1), 1 / _COINCIDENCE)


class RunTogether(Component):
    """The cell holds its own level and that of the next, which is empty: a separator was lost."""

    name = "run together"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if not isinstance(own, LevelCavity) or not isinstance(beside, LevelCavity):
            return None
        if not len(rows := np.flatnonzero(np.isnan(beside.read) & ~np.isnan(own.read))):
            return None
        halves = values.texts(own.cells.iloc[rows]).str.extract(r"^(.*?[^\s,;])[\s,;]+([^\s,;]+)$", flags=re.DOTALL)
        value, other = np.full((2, len(own.read), 1), np.nan)
        value[rows, 0], other[rows, 0] = own.column.read(halves[0]), beside.column.read(halves[1])
        likelihood = _in_a_pair(own, value) * _in_a_pair(beside, other) / _COINCIDENCE
        return Explanation(likelihood, value, beside=other)


def _in_a_pair(own: Cavity, value: np.ndarray) -> np.ndarray:
    """If two categories that determine each other are both unknown, the sampler stays at one pair of levels."""
    if not own.column.levels:
        return own.prior(value)
    return np.maximum(own.prior(value), np.isfinite(value) * (1 - own.votes.weight[:, None]) / len(own.column.levels))


COMPONENTS = (
    Sound(),
    New(),
    Stray(),
    Placeholder(),
    Misspelt(),
    OtherForm(),
    MisspeltUnit(),
    PowerOfTen(),
    Swapped(),
    RunTogether(),
)
