"""The components of a cell's switch: the ways in which it comes to hold what it does.

Each gives the likelihood of the value seen, and some also the true value that would explain it. To add one, write a
class and list it in `COMPONENTS`. Its rate in each column is then learned, and its name appears in the results.
"""

import re
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning import spelling
from pgbm_jax.tables.cleaning.cavities import Cavity, LevelCavity, NumberCavity
from pgbm_jax.tables.schema import values

_RARE = 0.002  # The share of a column's cells that have an error which training has not seen there.
_POWERS = np.array([-6, -3, -2, -1, 1, 2, 3, 6])
_FITTING_DIGITS = 10  # The Bayes factor for a moved number that has its column's decimals, and again if it had more.
# The least ratios between a slip and its column's sizes. True values often trail off towards zero.
_GAP_ABOVE, _GAP_BELOW, _GAP_FROM_ZERO = 2, 5, 20
_FAR = 3  # In deviations. A swapped number lies further from its column, and its true value hardly so far.
_COINCIDENCE = 0.003  # How often a new name is a small edit of a given level, if the levels are not alike.
_RESEMBLANCE = 0.3  # How often it is near a level in some other way.
_SHORT_UNIT = 4  # Characters, with its space.
_LEVELS_COMPARED = 500
_NINES = [sign * (10.0**digits - less) for sign in (1, -1) for digits in range(2, 10) for less in (0.1, 1, 2)]


class Explanation(NamedTuple):
    """Arrays [rows, candidates].

    Attributes:
        likelihood: P(the candidate, given the row) times P(what was seen, given the candidate).
        value: The true value, for a component that tells it.
        is_witnessed: Whether something besides the cell speaks for the repair. Without that it is never sure, since a
            true value may be rare and near a common one, as Iceland is beside Ireland.
        beside: The true value of the next cell, for an error that spans both.
        sound: The probability that the cell is true as it stands, under this explanation.
    """

    likelihood: np.ndarray
    value: np.ndarray | float = np.nan
    is_witnessed: np.ndarray | bool = False
    beside: np.ndarray | float = np.nan
    sound: np.ndarray | float = 0.0


class Component:
    """`least_rate` is its prior weight in a column in which training has not seen it. At 1 no rate is learned."""

    name: ClassVar[str]
    least_rate: ClassVar[float] = _RARE

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        """`beside` is the next column. The result is None where the component does not apply."""
        raise NotImplementedError


class Stray(Component):
    """The true value, or one that says nothing of it. The mixture's sampler and the keys give the odds of the two."""

    name = "stray"
    least_rate = 1.0

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        return Explanation(own.if_seen(_RARE), is_witnessed=_misses_by_far(own), sound=1 - own.wrong[:, None])


class Gap(Component):
    name = "gap"
    least_rate = 1.0

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        return Explanation(np.isnan(own.read)[:, None])


class New(Component):
    """A text that training has not seen. It is true unless a key differs. Other likelihoods are relative to this."""

    name = "new category"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        sound = (1 - own.votes.trust[:, None]) * (own.column.decimals is None)
        return Explanation((own.read == np.inf)[:, None], sound=sound) if own.column.levels else None


class NotANumber(Component):
    name = "not a number"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        return None if own.column.levels else Explanation((own.read == np.inf)[:, None])


class Placeholder(Component):
    """A number that stands for "missing": one that the column is known to use, or a row of nines that is doubted."""

    name = "placeholder"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation:
        nines = (np.isin(own.read, _NINES) & isinstance(own, NumberCavity)) * own.wrong / len(_NINES)
        return Explanation(((own.read == -np.inf) + nines)[:, None], is_witnessed=_misses_by_far(own))


class Misspelt(Component):
    """A noisy channel (Kernighan, Church and Gale, 1990), against the chance that a new name lies so near a level."""

    name = "misspelt"
    takes_forms = False

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if own.column.decimals is not None or not (found := list(self._near_levels(own))):
            return None
        levels = own.column.levels
        rows, texts, places = map(list, zip(*found, strict=True))
        meant = [levels[at] for at in places]
        pairs = list(zip(texts, meant, strict=True))
        is_habit = np.array([spelling.is_habit(*pair, own.habits) for pair in pairs])
        is_slip = np.array([spelling.is_slip(*pair) for pair in pairs])
        is_typo = is_slip & [spelling.is_typo(*pair) for pair in pairs]
        others = levels[:: len(levels) // _LEVELS_COMPARED + 1]
        distances = [spelling.edits([text], [level])[0] for text, level in pairs]
        alike = ((spelling.edits(meant, others) <= distances).sum(1) - 1).clip(0) / len(others)
        chance = np.where(is_habit, _COINCIDENCE, np.where(is_slip, _COINCIDENCE, _RESEMBLANCE) + alike)

        where = rows, pd.Series(rows).groupby(rows).cumcount().to_numpy()
        value, odds, is_witnessed = np.zeros((3, len(own.read), where[1].max() + 1))
        value[where], odds[where] = places, 1 / chance
        is_witnessed[where] = is_habit | (is_typo & own.predicts(value)[where])
        return Explanation(own.prior(value) * odds, value, is_witnessed > 0)

    def _near_levels(self, own: Cavity) -> Iterator[tuple[int, str, int]]:
        """The row, the text and the place of a level, for each new text and each level that is near it."""
        levels, rows = own.column.levels, np.flatnonzero(own.read == np.inf)
        codes, texts = pd.factorize(values.texts(own.cells.iloc[rows]))
        keyed = np.nan_to_num(own.votes.value[rows], nan=-1).astype(int)
        proposed = np.column_stack([keyed, spelling.nearest(list(texts), levels)[codes]]).tolist()
        for row, text, places in zip(rows.tolist(), texts[codes], proposed, strict=True):
            for place in dict.fromkeys(places):
                is_near = place >= 0 and spelling.is_near(text, levels[place], own.habits)
                if is_near and spelling.are_forms(text, levels[place]) == self.takes_forms:
                    yield row, text, place


class OtherForm(Misspelt):
    """A level in another case, or with other spaces, accents or marks between its words."""

    name = "another form"
    takes_forms = True


class MisspeltUnit(Component):
    """A right number before a misspelling of its column's unit. A short unit that differs is another unit."""

    name = "misspelt unit"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        unit = own.column.affixes[1]
        if len(unit) <= _SHORT_UNIT or not isinstance(own, NumberCavity):
            return None
        value, is_habit = np.full((len(own.read), 1), np.nan), np.zeros((len(own.read), 1), bool)
        for row in np.flatnonzero(own.read == np.inf):
            if found := re.fullmatch(r"(\d+(?:\.\d+)?)(\D+)", str(own.cells.iloc[row])):
                is_habit[row] = spelling.is_habit(found[2], unit, own.habits)
                value[row] = float(found[1]) if is_habit[row] or spelling.is_slip(found[2], unit) else np.nan
        return Explanation(np.isfinite(value) / _COINCIDENCE, value, is_habit | own.predicts(value))


class PowerOfTen(Component):
    """A misplaced decimal mark, or another metric unit. It explains no number that could be the end of a true tail."""

    name = "power of ten"

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if not isinstance(own, NumberCavity) or own.column.is_protected or own.column.ladder:
            return None
        seen = np.where(np.isfinite(own.read) & (own.read != 0), own.read, np.nan)[:, None]
        value, decimals = seen * 10.0**_POWERS, own.column.decimals or 0
        digits = values.have_decimals(value, decimals) * _FITTING_DIGITS ** (2 - values.have_decimals(seen, decimals))
        low, high = own.column.bulk
        gap = np.sqrt(high / low) if low else _GAP_FROM_ZERO  # A long tail has wide gaps.
        is_apart = (np.abs(seen) > high * max(gap, _GAP_ABOVE)) | (np.abs(seen) < low / max(gap, _GAP_BELOW))
        value = value.round(decimals)
        likelihood = own.prior(value) * 10.0**_POWERS / len(_POWERS) * digits * (is_apart | _misses_by_far(own))
        return Explanation(likelihood, value, own.predicts(value))


class Swapped(Component):
    """The cell and the next hold each other's values, and each value is foreign where it stands."""

    name = "swapped"
    least_rate = _RARE / 10

    def explain(self, own: Cavity, beside: Cavity | None) -> Explanation | None:
        if beside is None:
            return None
        (value, odds), (other, other_odds) = self._crossed(own, beside), self._crossed(beside, own)
        unswapped = beside.if_seen(_RARE) + _RARE * (beside.read == np.inf)[:, None]
        found = _pair(own, value, beside, other, odds * other_odds / unswapped.clip(1e-200))
        has_numbers = own.column.decimals is not None or beside.column.decimals is not None
        is_word_among_numbers = has_numbers & (own.read == np.inf)[:, None]
        return found._replace(is_witnessed=found.is_witnessed | is_word_among_numbers)

    def _crossed(self, own: Cavity, other: Cavity) -> tuple[np.ndarray, np.ndarray]:
        """The other cell as this column reads it, and the odds that this is no chance."""
        may_move = ~own.is_protected[:, None]
        if isinstance(own, NumberCavity) and isinstance(other, NumberCavity):
            # Columns of like values, such as one for each month, could truly be either way round.
            seen, crossed = own.distances(own.read[:, None]), own.distances(other.read[:, None])
            return other.read[:, None], may_move & (seen > np.maximum(_FAR, 2 * crossed)) & (crossed < _FAR + 1)
        value = np.full(len(own.read), np.nan)
        if len(rows := np.flatnonzero((own.read == np.inf) & (other.read == np.inf))):
            value[rows] = own.column.read(other.cells.iloc[rows])
        return value[:, None], may_move / _COINCIDENCE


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
        return _pair(own, value, beside, other, 1 / _COINCIDENCE)


def _misses_by_far(own: Cavity) -> np.ndarray:
    """The numbers [rows, 1] that their rows determine to be others. A row is no such witness against a category."""
    return own.predicts(own.read[:, None]) & (own.is_far[:, None] if isinstance(own, NumberCavity) else False)


def _pair(own: Cavity, value: np.ndarray, beside: Cavity, other: np.ndarray, odds: np.ndarray | float) -> Explanation:
    """An error that spans two cells. A witness for either true value serves for both."""
    for cavity, true in ((own, value), (beside, other)):
        # If two categories that determine each other are both unknown, the sampler stays at one pair of levels.
        levels = len(cavity.column.levels)
        least = np.isfinite(true) * (1 - cavity.votes.weight[:, None]) / levels if levels else 0
        odds = odds * np.maximum(cavity.prior(true), least)
    is_witnessed = own.predicts(value, beside.doubt) | beside.predicts(other, own.doubt)
    return Explanation(np.asarray(odds), value, is_witnessed, other)


COMPONENTS = (
    New(),
    Stray(),
    Placeholder(),
    Misspelt(),
    OtherForm(),
    MisspeltUnit(),
    PowerOfTen(),
    Swapped(),
    RunTogether(),
    NotANumber(),
    Gap(),
)
