"""Whether a doubted number is repaired. That the value seen is improbable is not enough: the new one must be probable.

Distances are in normal scores. The constants were chosen on sound tables, so that none of their cells changes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from pgbm_jax.tables.cleaning.mixture import Mixture
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.cleaning.switches import Seen

_SURE = 0.999
_WIDEST = 0.1  # The deviation of a number that its row determines.
_DEVIATIONS = 10
_OWN_WIDTHS = 1.25  # Of four deviations, in the column's own unit. Between two clusters a narrow score is a wide range.
_LEAST_MISS = 1e-3  # Of the interquartile range. Within a tight cluster, scores magnify differences that mean nothing.
_USUAL_SHARE, _TIMES_USUAL = 0.95, 15  # Real residuals have heavier tails than the model's.
_TAIL = 1.0  # In a row that is expected so far out, a value that is further out may be a true extreme.
_LEAST_ROWS = 40
_UNKNOWN = 1.0  # The usual residual of a column in which no number counts as determined.
_OTHER_DOUBTS = 0.5, 0.05  # In a row, and for each column. A row with more is of a kind that the model does not know.
_SIGNIFICANCE = 1e-5
_SOUND_DOUBTS = 0.05  # The share of a sound column's new cells that may be doubted.
_MOVED = 0.5  # The shift of a column's mean.
_WINSORISED = 2.5  # So that one wild cell moves no mean.


class Beliefs(NamedTuple):
    """On cells [rows, numbers and then categories]: whether each is known, and the probability that it is wrong.

    For the numbers alone: their scores, and the mean and the variance that the rest of the row gives them.
    For each column of categories: the probabilities of its levels, given the rest of the row.
    """

    known: np.ndarray
    wrong: np.ndarray
    seen: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    posteriors: list[np.ndarray]

    @classmethod
    def none(cls, rows: int) -> "Beliefs":
        """Of a table that has no column for the mixture."""
        nothing = np.zeros((rows, 0))
        return cls(nothing > 0, nothing, nothing, nothing, nothing, [])

    @classmethod
    def of(cls, mixture: Mixture, seen: Seen, wrong: np.ndarray, means: np.ndarray, squares: np.ndarray) -> "Beliefs":
        """From the moments of the true values, as rows of the mixture."""
        numbers = np.s_[:, : mixture.numbers]
        posteriors = [posterior for name, posterior in mixture.values(means).items() if name != "v"]
        return cls(seen.known, wrong, seen.rows[numbers], means[numbers], (squares - means**2)[numbers], posteriors)


class Residuals(NamedTuple):
    """For each column of numbers in training: its usual residual, its mean score, and the share that was doubted."""

    usual: np.ndarray
    centre: np.ndarray
    doubted: np.ndarray

    @classmethod
    def fit(cls, beliefs: Beliefs, is_keyed: np.ndarray) -> "Residuals":
        """`is_keyed` marks the columns that a category determines. An odd number there may be a new price."""
        known = beliefs.known[:, : beliefs.seen.shape[1]]
        counts = known.sum(0).clip(1)
        usual = [
            np.quantile(own[mask], _USUAL_SHARE) if mask.sum() >= _LEAST_ROWS else _UNKNOWN
            for own, mask in zip(np.abs(beliefs.seen - beliefs.mean).T, known.T, strict=True)
        ]
        doubted = known & (beliefs.wrong[:, : len(counts)] > 0.5)
        return cls(np.where(is_keyed, _UNKNOWN, usual), _centres(beliefs.seen, counts), doubted.sum(0) / counts)

    def are_determined(self, beliefs: Beliefs, scores: Scores) -> np.ndarray:
        """The numbers that their rows determine. Beyond the last knot of the `scores`, the model only extrapolates."""
        return (beliefs.variance < _WIDEST**2) & (np.abs(beliefs.mean) < scores.levels[-1]) & (self.usual != _UNKNOWN)

    def are_sure(self, beliefs: Beliefs, scores: Scores) -> np.ndarray:
        """The numbers that their rows determine, and that miss by far more than sound ones do."""
        wrong, last_knot = beliefs.wrong * beliefs.known, scores.levels[-1]
        own, deviation = wrong[:, : len(self.usual)], np.sqrt(beliefs.variance.clip(0))
        residual = np.abs(beliefs.seen - beliefs.mean)
        is_extreme = (np.sign(beliefs.mean) * beliefs.seen > last_knot) & (np.abs(beliefs.mean) > _TAIL)
        is_determined = self.are_determined(beliefs, scores) & ~is_extreme
        is_far = residual > np.maximum(_DEVIATIONS * deviation, _TIMES_USUAL * self.usual)
        for at, (seen, mean, reach) in enumerate(zip(beliefs.seen.T, beliefs.mean.T, 2 * deviation.T, strict=True)):
            old, new, low, high = scores.number_at(at, np.array([seen, mean, mean - reach, mean + reach]))
            spread = np.ptp(scores.number_at(at, stats.norm.ppf([0.25, 0.75])))
            is_far[:, at] &= np.abs(new - old) > np.maximum(_OWN_WIDTHS * (high - low), _LEAST_MISS * spread)
        return (own > _SURE) & is_determined & is_far & are_alone(wrong.sum(1, keepdims=True) - own, wrong.shape[1])

    def have_moved(self, scores: np.ndarray, known: np.ndarray, doubted: np.ndarray) -> np.ndarray:
        """The columns whose mean has shifted since training, or in which too many cells are doubted to be slips."""
        counts = known.sum(0)
        shift = np.abs(_centres(scores, counts) - self.centre)
        is_shifted = (shift > _MOVED) & (stats.norm.sf(shift * np.sqrt(counts)) < _SIGNIFICANCE)
        expected = np.clip(_SOUND_DOUBTS + 2 * self.doubted, 0, 1)
        return is_shifted | (stats.binom.sf((doubted & known).sum(0) - 1, counts, expected) < _SIGNIFICANCE)


def are_keyed(beliefs: Beliefs, categories: np.ndarray) -> np.ndarray:
    """The columns of numbers that hardly vary within the levels of one of the `categories` [rows, columns]."""
    scores = pd.DataFrame(np.where(beliefs.known[:, : beliefs.seen.shape[1]], beliefs.seen, np.nan))
    found = np.zeros(scores.shape[1], bool)
    for levels in categories.T if len(found) else ():
        medians = scores.groupby(np.where(np.isfinite(levels), levels, np.nan)).transform("median")
        found |= (scores - medians).abs().quantile(2 / 3).to_numpy() < _WIDEST
    return found


def are_alone(other_doubts: np.ndarray, columns: int) -> np.ndarray:
    """Whether the rest of a row is sound enough to vouch for a cell, from its expected count of wrong cells."""
    return other_doubts < _OTHER_DOUBTS[0] + _OTHER_DOUBTS[1] * columns


def _centres(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return scores.clip(-_WINSORISED, _WINSORISED).sum(0, float) / counts.clip(1)
