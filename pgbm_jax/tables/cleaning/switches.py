"""The irrelevant component of a table, and the switches between it and a `Mixture`."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from pgbm_jax import inference
from pgbm_jax.energy import Evidence
from pgbm_jax.tables.cleaning.mixture import Fitted, Mixture
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.schema.columns import Cells

_LEAST_LOG_DENSITY = -7.0


class ErrorRates(NamedTuple):
    """The irrelevant component: how many cells it takes, and how many of those look like any others of their column."""

    rate: float
    plausible: float


class Seen(NamedTuple):
    """Cells as rows of a `Mixture`. `known` and `stray` have a column for each modelled one of the table."""

    rows: np.ndarray
    known: np.ndarray
    stray: np.ndarray  # The density of each cell among wrong ones that look like no others.


def jumps_for(mixture: Mixture) -> int:
    return int(np.clip((mixture.numbers + len(mixture.levels)) // 2 - 2, 5, 40))


def as_seen(mixture: Mixture, scores: Scores, cells: Cells) -> Seen:
    known = np.isfinite(np.hstack(cells))
    numbers, slopes = scores.of(cells.numbers)
    codes = np.where(np.isfinite(cells.codes), cells.codes, 0).astype(int).T
    one_hots = [np.eye(levels, dtype=np.float32)[code] for levels, code in zip(mixture.levels, codes, strict=True)]
    # Stray numbers have twice their column's spread, and heavy tails. A stray category is any.
    weights = special.softmax(-(scores.levels**2) / 2)
    centre = weights @ scores.knots
    spread = 2 * np.sqrt(weights @ (scores.knots - centre) ** 2)
    offsets = np.where(known[:, : mixture.numbers], (cells.numbers - centre) / spread, 0).clip(-1e6, 1e6)
    stray = (stats.t.pdf(offsets, 5) / (spread * slopes)).clip(np.exp(_LEAST_LOG_DENSITY))
    any_level = np.broadcast_to(1 / np.array(mixture.levels, float), cells.codes.shape)
    return Seen(np.hstack([numbers, *one_hots]), known, np.hstack([stray, any_level]))


def alternatives_to(
    mixture: Mixture, fitted: Fitted, error_rates: ErrorRates, seen: Seen
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's alternative for `inference.doubt`, and the share in it of the wrong cells that look plausible."""
    n = mixture.numbers
    marginal = np.zeros((len(seen.rows), n), np.float32)
    for share, mean, variance in zip(fitted.shares, fitted.means[:, :n], fitted.variances[:, :n], strict=True):
        exponents = ((seen.rows[:, :n] - mean) ** 2 / variance).clip(0, 60)
        marginal += share / np.sqrt(2 * np.pi * variance) * np.exp(-exponents / 2)
    frequencies = mixture.values(seen.rows * (fitted.shares @ fitted.means))
    plausible = np.column_stack([marginal, *(own.sum(1) for name, own in frequencies.items() if name != "v")])
    plausible *= error_rates.plausible
    density = plausible + (1 - error_rates.plausible) * seen.stray
    return np.log(density) + special.logit(error_rates.rate), plausible / density


def doubts_on(
    seed: tuple[int, int],
    mixture: Mixture,
    fitted: Fitted,
    seen: Seen,
    alternatives: np.ndarray,
    jumps: int,
    same_noise: bool = False,
) -> inference.Doubts:
    evidence = Evidence(mixture.values(seen.rows), _by_block(mixture, seen.known))
    options = {"mixture": "k", "jumps": jumps, "same_noise": same_noise}
    key = np.array(seed, np.uint32)
    return inference.doubt(key, mixture.model, fitted.energy, evidence, _by_block(mixture, alternatives), **options)  # type: ignore[arg-type]


def _by_block(mixture: Mixture, by_column: np.ndarray) -> dict[str, np.ndarray]:
    categories = {f"c{at}": column for at, column in enumerate(by_column.T[mixture.numbers :])}
    return ({"v": by_column[:, : mixture.numbers]} if mixture.numbers else {}) | categories


def moments(mixture: Mixture, doubts: inference.Doubts) -> np.ndarray:
    """The means of the true values and of their squares, as rows of the mixture."""
    by_power = ({name: own[power] if name == "v" else own for name, own in doubts.expected.items()} for power in (0, 1))
    return np.stack(list(map(mixture.rows, by_power)))


def gathered(mixture: Mixture, by_block: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack([by_block[name] for name in mixture.spans])
