"""What the rest of each row says of one column's true value: its cavity distribution.

The mixture's sampler gives it, and a key sharpens it. The components in `errors` are weighed against it.
"""

import dataclasses
import functools
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import stats

from pgbm_jax.tables.cleaning import spelling
from pgbm_jax.tables.cleaning.keys import Votes
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.schema import values
from pgbm_jax.tables.schema.columns import Column

_TAILS = 6  # The degrees of freedom of true numbers around what their rows predict.
_LEAST_DEVIATION = 0.03  # Of a score. The straight pieces of `Scores` are no more exact.
_WIDE = 0.1  # The share of rows that the mixture misses by twice its deviation.
_WILD = 0.1  # The share of stray numbers that may be of any size.
_LOG_SIZES = 20.0  # The range of those sizes.


class Cavity(Protocol):
    """Probabilities are densities for numbers. Values are those of `Column.read`, and `habits` are the table's."""

    column: Column
    cells: pd.Series
    read: np.ndarray
    votes: Votes
    habits: str

    def prior(self, candidates: np.ndarray) -> np.ndarray:
        """The probability of each true value [rows, candidates]."""

    @property
    def expected(self) -> np.ndarray:
        """The best guess, or NaN."""

    @property
    def if_sound(self) -> np.ndarray:
        """The probability of the value seen."""

    @property
    def if_stray(self) -> np.ndarray:
        """Its probability if it has nothing to do with its row."""


@dataclasses.dataclass
class NumberCavity:
    """A Gaussian of this `mean` and `variance` on the `scores` of one column."""

    column: Column
    cells: pd.Series
    read: np.ndarray
    votes: Votes
    habits: str
    scores: Scores
    mean: np.ndarray
    variance: np.ndarray

    def prior(self, candidates: np.ndarray) -> np.ndarray:
        return self._density(candidates, self.mean[:, None], self._deviation[:, None])

    @functools.cached_property
    def expected(self) -> np.ndarray:
        return self.column.rounded(self.scores.numbers(self.mean[:, None], self.variance[:, None])[:, 0])

    @functools.cached_property
    def if_sound(self) -> np.ndarray:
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

    @functools.cached_property
    def if_stray(self) -> np.ndarray:
        usual = self._density(self.read[:, None], 0.0, 1.0)[:, 0]
        size = np.abs(np.where(np.isfinite(self.read), self.read, np.inf)) + 10.0 ** -(self.column.decimals or 0)
        return (1 - _WILD) * usual + _WILD / (_LOG_SIZES * size)

    def distances(self, numbers: np.ndarray) -> np.ndarray:
        """From the column's median, in units of its middle two thirds, which no wrong cells stretch."""
        low, median, high = self.scores.number_at(0, np.array([-1.0, 0.0, 1.0]))
        return np.abs(numbers - median) / np.where(numbers < median, median - low, high - median)

    @functools.cached_property
    def _deviation(self) -> np.ndarray:
        return np.sqrt(self.variance.clip(_LEAST_DEVIATION**2))

    def _density(self, numbers: np.ndarray, mean: np.ndarray | float, deviation: np.ndarray | float) -> np.ndarray:
        scores, slopes = (part.reshape(numbers.shape) for part in self.scores.of(numbers.reshape(-1, 1), 30))
        squares = ((scores - mean) / deviation).clip(-50, 50) ** 2
        bell = (1 - _WIDE) * np.exp(-squares.clip(0, 500) / 2) + _WIDE / 2 * np.exp(-squares / 8)
        return bell / (np.sqrt(2 * np.pi) * deviation) * slopes * np.isfinite(numbers)


@dataclasses.dataclass
class LevelCavity:
    """`posterior` [rows, levels] is the mixture's, or outside it the column's shares."""

    column: Column
    cells: pd.Series
    read: np.ndarray
    votes: Votes
    habits: str
    posterior: np.ndarray

    def prior(self, candidates: np.ndarray) -> np.ndarray:
        is_level = np.isfinite(candidates)
        unkeyed = np.take_along_axis(self.posterior, np.where(is_level, candidates, 0).astype(int), 1)
        weight = self.votes.weight[:, None]
        return (weight * (candidates == self.votes.value[:, None]) + (1 - weight) * unkeyed) * is_level

    @functools.cached_property
    def expected(self) -> np.ndarray:
        return self.posterior.argmax(1).astype(float) if self.column.in_mixture else np.full(len(self.read), np.nan)

    @functools.cached_property
    def if_sound(self) -> np.ndarray:
        return self.prior(self.read[:, None])[:, 0]

    @functools.cached_property
    def if_stray(self) -> np.ndarray:
        return np.isfinite(self.read) / len(self.column.levels)

    @functools.cached_property
    def spellings(self) -> list[tuple[int, str, int]]:
        """The row, the text and the place of a level, for each text that is no level and each level that is near it."""
        if self.column.decimals is not None or not len(rows := np.flatnonzero(self.read == np.inf)):
            return []
        codes, texts = pd.factorize(values.texts(self.cells.iloc[rows]))
        levels, keyed = self.column.levels, np.nan_to_num(self.votes.value[rows], nan=-1).astype(int)
        proposed = np.column_stack([keyed, spelling.nearest(list(texts), levels)[codes]]).tolist()
        return [
            (row, text, place)
            for row, text, places in zip(rows.tolist(), texts[codes], proposed, strict=True)
            for place in dict.fromkeys(places)
            if place >= 0 and spelling.is_near(text, levels[place], self.habits)
        ]
