"""Which numbers their rows determine, judged by how far the sound numbers of training missed what their rows predicted.

Distances are in normal scores. The constants were chosen on sound tables, so that none of their cells changes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.cleaning.switches import Beliefs

_WIDEST = 0.1  # The conditional standard deviation of a number that its row determines.
_DEVIATIONS = 10
_OWN_WIDTHS = 1.25  # Of four deviations, in the column's own unit. Between two clusters a narrow score is a wide range.
_LEAST_MISS = 1e-3  # Of the interquartile range. Within a tight cluster, scores magnify differences that mean nothing.
_USUAL_SHARE, _TIMES_USUAL = 0.95, 15  # Real residuals have heavier tails than the model's.
_TAIL = 1.0  # In a row that is expected so far out, a value that is further out may be a true extreme.
_LEAST_ROWS = 40
_UNKNOWN = 1.0  # The usual residual of a column in which no number counts as determined.
_SIGNIFICANCE = 1e-5
_SOUND_DOUBTS = 0.05  # The share of a sound column's new cells that may be doubted.
_MOVED = 0.5  # The shift of a column's mean.
_WINSORISED = 2.5  # So that one wild cell moves no mean.


class Residuals(NamedTuple):
    """For each column of numbers in training: its usual residual, its mean score, and the share that was doubted."""

    usual: np.ndarray
    centre: np.ndarray
    doubted: np.ndarray

    @classmethod
    def fit(cls, beliefs: Beliefs, categories: np.ndarray, has_key: np.ndarray) -> "Residuals":
        """No number counts as determined if a key or one of the `categories` fixes it: an odd price may be new."""
        known = beliefs.known[:, : beliefs.seen.shape[1]]
        counts, scores = known.sum(0).clip(1), pd.DataFrame(np.where(known, beliefs.seen, np.nan))
        is_unknown = has_key | (counts < _LEAST_ROWS)
        for levels in categories.T if len(counts) else ():
            medians = scores.groupby(np.where(np.isfinite(levels), levels, np.nan)).transform("median")
            is_unknown |= (scores - medians).abs().quantile(2 / 3).to_numpy() < _WIDEST
        usual = np.where(is_unknown, _UNKNOWN, (scores - beliefs.mean).abs().quantile(_USUAL_SHARE))
        doubted = known & (beliefs.wrong[:, : len(counts)] > 0.5)
        return cls(usual, _centres(beliefs.seen, counts), doubted.sum(0) / counts)

    def are_determined(self, beliefs: Beliefs, scores: Scores) -> np.ndarray:
        """The numbers that their rows determine. Beyond the last knot of the `scores`, the model only extrapolates."""
        return (beliefs.variance < _WIDEST**2) & (np.abs(beliefs.mean) < scores.levels[-1]) & (self.usual != _UNKNOWN)

    def are_far(self, beliefs: Beliefs, scores: Scores) -> np.ndarray:
        """The numbers that miss what their rows predict by far more than sound ones do."""
        deviation = np.sqrt(beliefs.variance.clip(0))
        is_far = np.abs(beliefs.seen - beliefs.mean) > np.maximum(_DEVIATIONS * deviation, _TIMES_USUAL * self.usual)
        for at, (seen, mean, reach) in enumerate(zip(beliefs.seen.T, beliefs.mean.T, 2 * deviation.T, strict=True)):
            old, new, low, high = scores.number_at(at, np.array([seen, mean, mean - reach, mean + reach]))
            spread = np.ptp(scores.number_at(at, stats.norm.ppf([0.25, 0.75])))
            is_far[:, at] &= np.abs(new - old) > np.maximum(_OWN_WIDTHS * (high - low), _LEAST_MISS * spread)
        is_extreme = (np.sign(beliefs.mean) * beliefs.seen > scores.levels[-1]) & (np.abs(beliefs.mean) > _TAIL)
        return is_far & ~is_extreme & beliefs.known[:, : len(self.usual)]

    def have_moved(self, scores: np.ndarray, known: np.ndarray, doubted: np.ndarray) -> np.ndarray:
        """The columns whose mean has shifted since training, or in which too many cells are doubted to be slips."""
        counts = known.sum(0)
        shift = np.abs(_centres(scores, counts) - self.centre)
        is_shifted = (shift > _MOVED) & (stats.norm.sf(shift * np.sqrt(counts)) < _SIGNIFICANCE)
        expected = np.clip(_SOUND_DOUBTS + 2 * self.doubted, 0, 1)
        return is_shifted | (stats.binom.sf((doubted & known).sum(0) - 1, counts, expected) < _SIGNIFICANCE)


def _centres(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return scores.clip(-_WINSORISED, _WINSORISED).sum(0, float) / counts.clip(1)
