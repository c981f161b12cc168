"""The prior over a cell's true value, given the rest of its row: its cavity distribution.

With the probability `Votes.weight`, the true value is the one that the records of the row's key agree on. Otherwise it
follows the mixture. Values are those of `Column.read`, and the probabilities of numbers are densities.
"""

import abc
import dataclasses
import functools

import numpy as np
import pandas as pd
from scipy import stats

from pgbm_jax.tables.cleaning.keys import Votes
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.schema import notation
from pgbm_jax.tables.schema.columns import Column

_TAILS = 6  # The degrees of freedom of true numbers around what their rows predict.
_LEAST_DEVIATION = 0.03  # Of a score. The straight pieces of `Scores` are no more exact.
_WIDE = 0.1  # The share of rows for which the mixture's standard deviation is too small by half.
_WILD, _LOG_SIZES = 0.1, 20.0  # The share of stray numbers that may be of any size, and the range of their logs.
_PREDICTED = 0.95
_COMMON = 0.7  # A level with a larger share of its column is predicted by its frequency, and not by its row.


@dataclasses.dataclass
class Cavity(abc.ABC):
    """One column of some rows.

    Attributes:
        column: What it holds.
        cells: Its cells as they are written.
        read: Their values.
        votes: What each row's keys say of its cell.
        habits: The characters that the table often has in place of others.
        doubt: The mixture's probability that each cell is wrong. It is 1 for a new value, and 0 for a gap.
        spare_doubts: How many more wrong cells each row may have and still be a witness. If negative, it is none.
    """

    column: Column
    cells: pd.Series
    read: np.ndarray
    votes: Votes
    habits: str
    doubt: np.ndarray
    spare_doubts: np.ndarray

    def prior(self, candidates: np.ndarray) -> np.ndarray:
        """The probability of each true value [rows, candidates]."""
        return self._with_key(candidates, self._unkeyed(candidates))

    def predicts(self, candidates: np.ndarray, excused: np.ndarray | float = 0.0) -> np.ndarray:
        """Whether each row is a witness for its candidates. `excused` is the doubt that the same error accounts for."""
        return self._are_predicted(candidates) & (self.spare_doubts + excused > 0)[:, None]

    @functools.cached_property
    def expected(self) -> np.ndarray:
        """The best guess at each true value, or NaN."""
        guess = self._guess()
        return np.where((self.votes.weight > 0.5) | np.isnan(guess), self.votes.value, guess)

    @functools.cached_property
    def wrong(self) -> np.ndarray:
        """The probability that each cell is stray, if it is either sound or stray."""
        trust, side = self.votes.trust, self._departures[1]
        is_true_bound = (side != 0) & (np.sign(self.expected - self.read) == side)
        return trust * (self.votes.value != self.read) + (1 - trust) * self.doubt * ~is_true_bound

    @functools.cached_property
    def is_protected(self) -> np.ndarray:
        """The cells that no guess replaces: dates, bounds, and amounts that are written unlike their column's."""
        is_date = bool(self.column.date_format) | (self.column.is_protected & ~np.isnan(self.read))
        return is_date | (self._departures[0] & (self.read != np.inf))

    @functools.cached_property
    def _departures(self) -> tuple[np.ndarray, np.ndarray]:
        if self.column.decimals is None or self.column.date_format:
            return np.zeros(len(self.read), bool), np.zeros(len(self.read))
        return notation.departures(self.cells, self.column.affixes)

    def _with_key(self, candidates: np.ndarray, unkeyed: np.ndarray) -> np.ndarray:
        weight = self.votes.weight[:, None]
        height = 1.0 if self.column.levels else 10.0 ** (self.column.decimals or 0)  # One number, as a density.
        return weight * height * (candidates == self.votes.value[:, None]) + (1 - weight) * unkeyed

    @abc.abstractmethod
    def if_seen(self, stray_rate: float) -> np.ndarray:
        """The probability [rows, 1] of each value seen, if it is either true or has nothing to do with its row."""

    @abc.abstractmethod
    def _unkeyed(self, candidates: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _guess(self) -> np.ndarray: ...

    @abc.abstractmethod
    def _are_predicted(self, candidates: np.ndarray) -> np.ndarray: ...


@dataclasses.dataclass
class NumberCavity(Cavity):
    """The mixture gives a `mean` and a `variance` on the column's `scores`. The two masks come from `Residuals`."""

    scores: Scores
    mean: np.ndarray
    variance: np.ndarray
    is_determined: np.ndarray
    is_far: np.ndarray

    def if_seen(self, stray_rate: float) -> np.ndarray:
        seen = self.read[:, None]
        size = np.abs(np.where(np.isfinite(seen), seen, np.inf)) + 10.0 ** -(self.column.decimals or 0)
        stray = (1 - _WILD) * self._density(seen, 0.0, 1.0) + _WILD / (_LOG_SIZES * size)
        return self._with_key(seen, self._if_true()[:, None]) + stray_rate * stray

    def distances(self, numbers: np.ndarray) -> np.ndarray:
        """From the column's median, in units of its middle two thirds, which no wrong cells stretch."""
        low, median, high = self.scores.number_at(0, np.array([-1.0, 0.0, 1.0]))
        return np.abs(numbers - median) / np.where(numbers < median, median - low, high - median)

    def _unkeyed(self, candidates: np.ndarray) -> np.ndarray:
        return self._density(candidates, self.mean[:, None], self._deviation[:, None])

    def _guess(self) -> np.ndarray:
        return self.column.rounded(self.scores.expected(0, self.mean, self.variance))

    def _are_predicted(self, candidates: np.ndarray) -> np.ndarray:
        return self.is_determined[:, None]

    @property
    def _deviation(self) -> np.ndarray:
        return np.sqrt(self.variance.clip(_LEAST_DEVIATION**2))

    def _if_true(self) -> np.ndarray:
        """Student's t of the number or of its log, since true extremes are far likelier than a Gaussian allows."""
        low, middle, high = self.scores.number_at(0, self.mean + np.array([[-1], [0], [1]]) * self._deviation)
        least, most = self.column.bulk
        if least:  # Slips beyond the bulk stretch the scores, and must not widen what the row expects within it.
            within = (least < middle) & (middle < most)
            low, high = (np.where(within, end.clip(least, most), end) for end in (low, high))
        seen = np.where(np.isfinite(self.read), self.read, 0)
        with np.errstate(all="ignore"):
            plain = stats.t.pdf(seen, _TAILS, (low + high) / 2, (high - low) / 2)
            sizes = np.log(np.abs([seen, low, high]))
            logged = stats.t.pdf(sizes[0], _TAILS, sizes[1:].mean(0), np.abs(sizes[2] - sizes[1]) / 2) / np.abs(seen)
        logged = np.where((seen * low > 0) & (seen * high > 0), logged, 0)
        return np.nan_to_num(plain + logged) / 2 * np.isfinite(self.read)

    def _density(self, numbers: np.ndarray, mean: np.ndarray | float, deviation: np.ndarray | float) -> np.ndarray:
        scores, slopes = (part.reshape(numbers.shape) for part in self.scores.of(numbers.reshape(-1, 1), 30))
        squares = ((scores - mean) / deviation).clip(-50, 50) ** 2
        bell = (1 - _WIDE) * np.exp(-squares.clip(0, 500) / 2) + _WIDE / 2 * np.exp(-squares / 8)
        return bell / (np.sqrt(2 * np.pi) * deviation) * slopes * np.isfinite(numbers)


@dataclasses.dataclass
class LevelCavity(Cavity):
    """`chances` [rows, levels] come from the mixture, or for a column outside it from the levels' frequencies."""

    chances: np.ndarray

    def if_seen(self, stray_rate: float) -> np.ndarray:
        seen = self.read[:, None]
        return self.prior(seen) + stray_rate * np.isfinite(seen) / len(self.column.levels)

    def _unkeyed(self, candidates: np.ndarray) -> np.ndarray:
        is_level = np.isfinite(candidates)
        return np.take_along_axis(self.chances, np.where(is_level, candidates, 0).astype(int), 1) * is_level

    def _guess(self) -> np.ndarray:
        return self.chances.argmax(1).astype(float) if self.column.in_mixture else np.full(len(self.read), np.nan)

    def _are_predicted(self, candidates: np.ndarray) -> np.ndarray:
        is_agreed = self.votes.is_agreed[:, None] & (candidates == self.votes.value[:, None])
        is_common = np.isin(candidates, np.flatnonzero(np.array(self.column.shares) > _COMMON))
        return ((self._unkeyed(candidates) > _PREDICTED) | is_agreed) & ~is_common
