"""The irrelevant component of a table, and the switches between it and a `Mixture`, which `inference.doubt` samples."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from pgbm_jax import inference
from pgbm_jax.energy import Evidence
from pgbm_jax.tables.cleaning.mixture import Fitted, Mixture
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.schema.columns import Cells

_LEAST_LOG_DENSITY = -7.0


class ErrorRates(NamedTuple):
    """The share of the cells that are wrong, and the share of the wrong ones that look like others of their column."""

    rate: float
    plausible: float


class Seen(NamedTuple):
    """Cells as rows of a `Mixture`. `known` and `stray` have a column for each of its numbers and categories."""

    rows: np.ndarray
    known: np.ndarray
    stray: np.ndarray  # The density of each cell among wrong ones that look like no others.

    @classmethod
    def of(cls, mixture: Mixture, scores: Scores, cells: Cells) -> "Seen":
        known = np.isfinite(np.hstack(cells))
        numbers, slopes = scores.of(cells.numbers)
        codes = np.where(np.isfinite(cells.codes), cells.codes, 0).astype(int).T
        one_hots = [np.eye(levels, dtype=np.float32)[code] for levels, code in zip(mixture.levels, codes, strict=True)]
        # Stray numbers have twice their column's spread, and heavy tails. Stray categories are uniform.
        weights = special.softmax(-(scores.levels**2) / 2)
        centre = weights @ scores.knots
        spread = 2 * np.sqrt(weights @ (scores.knots - centre) ** 2)
        offsets = np.where(known[:, : mixture.numbers], (cells.numbers - centre) / spread, 0).clip(-1e6, 1e6)
        stray = (stats.t.pdf(offsets, 5) / (spread * slopes)).clip(np.exp(_LEAST_LOG_DENSITY))
        any_level = np.broadcast_to(1 / np.array(mixture.levels, float), cells.codes.shape)
        return cls(np.hstack([numbers, *one_hots]), known, np.hstack([stray, any_level]))


class Switches(NamedTuple):
    """What one mixture infers of some rows."""

    wrong: np.ndarray  # The probability that each cell is wrong or unknown.
    plausible: np.ndarray  # The probability that it looks like the others of its column, if it is wrong.
    moments: np.ndarray  # The means of the true values and of their squares, as rows of the mixture.
    draw: dict[str, np.ndarray]  # One sample of the true values, and of the component "k".


class Beliefs(NamedTuple):
    """What the mixtures say of each cell, given the rest of its row."""

    known: np.ndarray  # [rows, numbers and then categories], as is `wrong`.
    wrong: np.ndarray
    seen: np.ndarray  # The scores [rows, numbers], and then the mean and the variance of the true ones.
    mean: np.ndarray
    variance: np.ndarray
    chances: list[np.ndarray]  # For each column of categories, the probabilities [rows, levels] of the true level.

    @classmethod
    def none(cls, rows: int) -> "Beliefs":
        """Of a table that has no column for the mixture."""
        nothing = np.zeros((rows, 0))
        return cls(nothing > 0, nothing, nothing, nothing, nothing, [])

    @classmethod
    def of(cls, mixture: Mixture, seen: Seen, wrong: np.ndarray, moments: np.ndarray) -> "Beliefs":
        (means, squares), numbers = moments, np.s_[:, : mixture.numbers]
        chances = [own for name, own in mixture.values(means).items() if name != "v"]
        return cls(seen.known, wrong, seen.rows[numbers], means[numbers], (squares - means**2)[numbers], chances)


def jumps_for(mixture: Mixture) -> int:
    return int(np.clip((mixture.numbers + len(mixture.levels)) // 2 - 2, 5, 40))


def sample_switches(
    seed: tuple[int, int], mixture: Mixture, fitted: Fitted, rates: ErrorRates, seen: Seen, jumps: int, same_noise: bool
) -> Switches:
    """A wrong cell is drawn either from its column's marginal, or as a stray value."""
    n = mixture.numbers
    marginal = np.zeros((len(seen.rows), n), np.float32)
    for share, mean, variance in zip(fitted.shares, fitted.means[:, :n], fitted.variances[:, :n], strict=True):
        exponents = ((seen.rows[:, :n] - mean) ** 2 / variance).clip(0, 60)
        marginal += share / np.sqrt(2 * np.pi * variance) * np.exp(-exponents / 2)
    frequencies = mixture.values(seen.rows * (fitted.shares @ fitted.means))
    plausible = np.column_stack([marginal, *(own.sum(1) for name, own in frequencies.items() if name != "v")])
    plausible *= rates.plausible
    density = plausible + (1 - rates.plausible) * seen.stray

    evidence = Evidence(mixture.values(seen.rows), _by_block(mixture, seen.known))
    alternatives = _by_block(mixture, np.log(density) + special.logit(rates.rate))
    key: Any = np.array(seed, np.uint32)
    sound, expected, draw = inference.doubt(
        key, mixture.model, fitted.energy, evidence, alternatives, mixture="k", jumps=jumps, same_noise=same_noise
    )
    by_power = ({name: own[power] if name == "v" else own for name, own in expected.items()} for power in (0, 1))
    wrong = 1 - np.column_stack([sound[name] for name in mixture.spans])
    return Switches(wrong, plausible / density, np.stack(list(map(mixture.rows, by_power))), draw)


def _by_block(mixture: Mixture, by_column: np.ndarray) -> dict[str, np.ndarray]:
    categories = {f"c{at}": column for at, column in enumerate(by_column.T[mixture.numbers :])}
    return ({"v": by_column[:, : mixture.numbers]} if mixture.numbers else {}) | categories
