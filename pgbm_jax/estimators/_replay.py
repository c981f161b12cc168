"""Generative replay (Shin et al., 2017): made-up rows that remind a classifier of rows that were not kept."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from pgbm_jax.data import Part

ROWS_REPLAYED = 2000
_LEAST_ROWS = 5  # The moments of fewer would all but give the rows away.
_ROWS_PER_FACTOR = 10  # So that the factors cannot span the rows.
_MOST_FACTORS = 32


class FactorModel(NamedTuple):
    """A Gaussian with the rows' leading principal components, and independent noise for the rest."""

    mean: np.ndarray
    factors: np.ndarray
    noise: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> "FactorModel":
        mean, deviation = rows.mean(0), rows.std(0)
        standard = (rows - mean) / np.where(deviation > 0, deviation, 1) / np.sqrt(len(rows))
        rank = min(len(rows) // _ROWS_PER_FACTOR, rows.shape[1], _MOST_FACTORS)
        _, spreads, axes = randomized_svd(standard, max(rank, 1), random_state=0)
        factors = (spreads[:, None] * axes)[:rank]
        noise = np.sqrt((1 - (factors**2).sum(0)).clip(0))
        return cls(mean, factors * deviation, noise * deviation)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shared = rng.normal(size=(count, len(self.factors))) @ self.factors
        return self.mean + shared + self.noise * rng.normal(size=shared.shape)


@dataclasses.dataclass(frozen=True)
class Replay:
    """A `FactorModel` of each class that had enough distinct rows, and None for any other."""

    shape: tuple[int, ...]
    classes: tuple[FactorModel | None, ...]

    @classmethod
    def fit(cls, parts: list[Part]) -> "Replay":
        rows = Part(*map(np.concatenate, zip(*parts, strict=True)))
        flat = rows.x.reshape(len(rows.y), -1).astype(float)
        distinct = [np.unique(flat[rows.y == label], axis=0) for label in np.unique(rows.y)]
        classes = tuple(FactorModel.fit(own) if len(own) >= _LEAST_ROWS else None for own in distinct)
        return cls(rows.x.shape[1:], classes)

    def sample(self, rng: np.random.Generator, labeller: Callable[[np.ndarray], Part]) -> Part:
        """About as many rows of each class, with the labels that the classifier gives them now."""
        models = [model for model in self.classes if model]
        if len(models) < len(self.classes):
            warnings.warn(
                f"Classes that had under {_LEAST_ROWS} distinct rows at a fit or a pickling are remembered only if "
                "this batch has them.",
                stacklevel=4,
            )
        if not models:
            return Part(np.zeros((0, *self.shape)), np.zeros(0, np.int32))
        rows = np.concatenate([model.sample(rng, ROWS_REPLAYED // len(models) + 1) for model in models])
        return labeller(rows.reshape(-1, *self.shape))
