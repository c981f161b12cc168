"""Normal scores, as in a Gaussian copula: a rising, piecewise linear map that makes a column about Gaussian."""

from typing import NamedTuple

import numpy as np
from scipy import special

_KNOTS = 9  # More would follow the noise in the quantiles.
_LIMIT = 8.0  # Beyond it every score is as improbable as float32 can tell.
_TIE_SPREAD = 0.2  # The share of its range of scores over which a tied value is spread.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class Scores(NamedTuple):
    """`knots` [knots, columns] are the quantiles at the scores `levels`. `ends` [2, columns] is each column's range."""

    levels: np.ndarray
    knots: np.ndarray
    ends: np.ndarray

    @classmethod
    def fit(cls, numbers: np.ndarray, weights: np.ndarray | float = 1.0) -> "Scores":
        """Cells count by their `weights`, and not at all unless they are finite.

        A knot is the mean of three neighbouring quantiles and the ends are rounded, so that no row's value is stored.
        """
        is_finite = np.isfinite(numbers)
        top = special.ndtri(1 - np.clip(4 / len(numbers), 0.002, 0.1))
        levels = np.linspace(-top, top, _KNOTS)
        knots, ends = np.zeros((_KNOTS, numbers.shape[1])), np.zeros((2, numbers.shape[1]))
        for at, (column, weight) in enumerate(zip(numbers.T, (is_finite * (weights + 1e-9)).T, strict=True)):
            column, weight = (part[weight > 0] if weight.any() else np.ones(1) for part in (column, weight))
            shares = (special.ndtr(levels) + np.array([[-1], [0], [1]]) / len(column)).clip(0, 1)
            below, middle, above = np.quantile(column, shares, weights=weight, method="inverted_cdf")
            knots[:, at] = middle + ((below - middle) + (above - middle)) / 3  # A tie stays exact.
            sound = column[weight >= weight.max() / 2]
            ends[:, at] = _rounded_outwards(sound.min(), sound.max())
            widths = np.diff(knots[:, at])
            if 0 < widths[[0, -1]].min() <= widths[[0, -1]].max() < widths.mean():
                # Both tails are short, as with clusters. A bent map would only spoil linear relations in the row.
                knots[:, at] = np.linspace(knots[0, at], knots[-1, at], _KNOTS)
            if knots[0, at] == knots[-1, at]:  # Nearly all cells are one value.
                slack = 0 if np.ptp(column) else 1
                knots[[0, -1], at] = _rounded_outwards(column.min() - slack, column.max() + slack)
        return cls(levels, knots, ends)

    def column(self, at: int) -> "Scores":
        return Scores(self.levels, self.knots[:, [at]], self.ends[:, [at]])

    def of(self, numbers: np.ndarray, limit: float = _LIMIT) -> tuple[np.ndarray, np.ndarray]:
        """The scores of some numbers, with 0 for any that is not finite, and the map's slope at each."""
        scores, slopes = np.zeros(numbers.shape, np.float32), np.ones(numbers.shape)
        for at, column in enumerate(numbers.T):
            values, levels = self._distinct(at)
            rises = np.diff(levels) / np.diff(values)
            piece = (np.searchsorted(values, column) - 1).clip(0, len(rises) - 1)
            slopes[:, at] = rises[piece]
            score = levels[piece] + rises[piece] * (column - values[piece])
            scores[:, at] = np.where(np.isfinite(column), score, 0).clip(-limit, limit)
        return scores, slopes

    def expected(self, at: int, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The expected numbers of one column whose scores are Gaussian, by Gauss-Hermite quadrature."""
        scores = mean[:, None] + np.sqrt(variance[:, None].clip(0)) * _NODES
        return self.number_at(at, scores).clip(*self.ends[:, at]) @ _NODE_WEIGHTS / _NODE_WEIGHTS.sum()

    def number_at(self, at: int, scores: np.ndarray) -> np.ndarray:
        """The inverse map of one column."""
        values, levels = self._distinct(at)
        reach = np.diff(values)[[0, -1]] / np.diff(levels)[[0, -1]] * [-_LIMIT, _LIMIT]
        values = np.r_[values[0] + reach[0], values, values[-1] + reach[1]]
        return np.interp(scores, np.r_[levels[0] - _LIMIT, levels, levels[-1] + _LIMIT], values)

    def _distinct(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """A value that fills several knots, as zero may, gets the mean score of its share of the cells."""
        values, which = np.unique(self.knots[:, at], return_inverse=True)
        density = np.exp(-(self.levels**2) / 2)
        return values, np.bincount(which, density * self.levels) / np.bincount(which, density)


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """To the second digit of their distance."""
    step = 10 ** (np.floor(np.log10(high - low)) - 1) if high > low else 1
    return np.floor(low / step + 1e-9) * step, np.ceil(high / step - 1e-9) * step


def tie_variances(scores: np.ndarray) -> np.ndarray:
    """How far each score might be spread, since a value that many cells share stands for a range of scores."""
    variances = np.empty(scores.shape, np.float32)
    for at, column in enumerate(scores.T):
        values, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        widths = (counts - 1) / len(column) * np.sqrt(2 * np.pi) * np.exp(values.clip(-2, 2) ** 2 / 2)
        variances[:, at] = (_TIE_SPREAD * widths.clip(0, 1))[which] ** 2
    return variances
