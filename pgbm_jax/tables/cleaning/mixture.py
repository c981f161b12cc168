"""Fits `models.mixed_rows` to complete rows by EM (Dempster, Laird and Rubin, 1977).

Within a component, the categories form a tree, and the numbers are Gaussian around a linear function of them. Such an
energy is normalised, so the M step has a closed form.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

from pgbm_jax import inference, models
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params

_LEAST_VARIANCE = 7e-4  # Of a score given all others. The straight pieces of `Scores` are no more exact.
_LEVEL_RIDGE = 1e-3  # One-hot entries sum to 1, so their covariance is singular without it.
_PRIOR_ROWS_FOR_LEVELS = 10  # The weight of the whole table's frequencies in those of a component.
# The pseudo-count for pairs of levels that never met: small if one column determines the other, and else large, since
# the tree picks the pairs that look most alike, and some of their empty cells are luck.
_NEVER_SEEN = (0.02, 8.0)
_LEAST_ROWS = 3  # A component of fewer would explain its own errors, and its mean would give their values away.
_PRIOR_ROWS_FOR_SCALE = 3
# A covariance's prior has the weight of entries * (1 + _SHRINKAGE * entries / (rows + _SHRINKAGE_OFFSET)) rows.
_SHRINKAGE, _SHRINKAGE_OFFSET = 300, 2000
_ROWS_AT_ONCE = 512


class Fitted(NamedTuple):
    """The energy's parameters, and for each component its share of the rows and the moments of each entry."""

    energy: Params
    shares: np.ndarray
    means: np.ndarray
    variances: np.ndarray


class Noise(NamedTuple):
    """What is added to the rows' own covariance: a variance for each tied number, and a matrix for all rows."""

    ties: np.ndarray
    covariance: np.ndarray


@dataclasses.dataclass(frozen=True)
class Mixture:
    """Rows are vectors of the numbers' scores and then the one-hot categories."""

    numbers: int
    levels: tuple[int, ...]
    components: int

    @functools.cached_property
    def model(self) -> Term:
        return models.mixed_rows(self.numbers, self.levels, self.components)

    @functools.cached_property
    def spans(self) -> dict[str, slice]:
        """Where each block lies in a row."""
        ends = self.numbers + np.cumsum([0, *self.levels])
        spans = {f"c{at}": slice(start, end) for at, (start, end) in enumerate(itertools.pairwise(ends))}
        return ({"v": slice(0, self.numbers)} if self.numbers else {}) | spans

    def values(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: rows[:, span] for name, span in self.spans.items()}

    def rows(self, values: dict[str, np.ndarray]) -> np.ndarray:
        return np.hstack([values[name] for name in self.spans])

    def first_shares(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        """Hands each row to the nearest of some random rows."""
        seeds = rows[np.resize(rng.permutation(len(rows)), self.components)]
        return np.eye(self.components, dtype=np.float32)[(2 * rows @ seeds.T - (seeds**2).sum(1)).argmax(1)]

    def fit(self, rows: np.ndarray, noise: Noise, shares: np.ndarray, steps: int) -> Fitted:
        """Starts from the responsibilities `shares` [rows, components]."""
        fitted = self._m_step(rows, noise, shares)
        for _ in range(steps):
            logs = inference.map_rows(functools.partial(_posterior, self, fitted.energy), rows, _ROWS_AT_ONCE)
            fitted = self._m_step(rows, noise, np.exp(logs.clip(-30)))
        return fitted

    def _m_step(self, rows: np.ndarray, noise: Noise, shares: np.ndarray) -> Fitted:
        """Each covariance is shrunk to the pooled one at its own scale, as by an inverse Wishart prior."""
        n = self.numbers
        shares = shares * (shares.sum(0) >= min(_LEAST_ROWS, shares.sum(0).max()))
        counts = shares.sum(0, float) + 1e-6
        means = (shares.T @ rows + 1e-6 * rows.mean(0)) / counts[:, None]
        scatter = np.stack([_scatter(rows, share, mean) for share, mean in zip(shares.T, means, strict=True)])
        scatter[:, range(n), range(n)] += shares.T @ noise.ties
        floor = noise.covariance + np.diag(np.where(np.arange(rows.shape[1]) < n, _LEAST_VARIANCE, _LEVEL_RIDGE))
        pooled = scatter.sum(0) / counts.sum()
        widened = scatter + counts[:, None, None] * noise.covariance
        spread = np.einsum("ij,kij->k", np.linalg.inv((pooled + floor)[:n, :n]), widened[:, :n, :n]) / max(n, 1)
        prior_rows = rows.shape[1] * (1 + _SHRINKAGE * rows.shape[1] / (len(rows) + _SHRINKAGE_OFFSET))
        scales = (spread + _PRIOR_ROWS_FOR_SCALE) / (counts + _PRIOR_ROWS_FOR_SCALE) if n else np.ones_like(counts)
        prior = prior_rows * scales[:, None, None] * pooled
        covariances = (scatter + prior) / (counts + prior_rows)[:, None, None] + floor

        slopes = np.linalg.solve(covariances[:, n:, n:], covariances[:, n:, :n]).mT
        precisions = np.linalg.inv(covariances[:, :n, :n] - slopes @ covariances[:, n:, :n])
        residual = np.concatenate([np.broadcast_to(np.eye(n), precisions.shape), -slopes], -1)
        bonds = residual.mT @ precisions @ residual
        fields = (bonds @ means[..., None])[..., 0]
        priors = (counts + 0.5) / (counts + 0.5).sum()
        levels = np.log(priors) + (np.linalg.slogdet(precisions)[1] - (fields * means).sum(1)) / 2
        fields[:, n:] -= np.diagonal(bonds, 0, 1, 2)[:, n:] / 2  # The square of a one-hot entry is the entry.
        if self.levels:
            self._add_tree(bonds, fields, scatter + counts[:, None, None] * means[:, None] * means[..., None])
        energy = {"bonds": bonds, "fields": self.values(fields), "shares": levels}
        fitted = Fitted(energy, priors, means, np.diagonal(covariances, 0, 1, 2))
        return jax.tree.map(lambda array: np.array(array, np.float32), fitted)

    def _add_tree(self, bonds: np.ndarray, fields: np.ndarray, pairs: np.ndarray) -> None:
        """Adds log P(category | its parent) on the tree of Chow and Liu (1968). `pairs` counts levels that meet."""
        spans = [span for name, span in self.spans.items() if name != "v"]
        pairs = pairs.clip(0)
        whole = pairs.sum(0)
        information = np.array([[_mutual_information(whole[one, other]) for other in spans] for one in spans])
        tree = csgraph.minimum_spanning_tree(sparse.csr_array(np.triu(1 + information.max() - information, 1)))
        entropies = [special.entr(_normalised(whole[span, span].sum(0))).sum() + 1e-9 for span in spans]
        for at, parent in enumerate(csgraph.breadth_first_order(tree, 0, directed=False)[1]):
            span = spans[at]
            if parent >= 0 and _is_chance(whole[spans[parent], span], len(spans)):
                parent = -1
            counts = pairs[:, spans[parent], span] if parent >= 0 else pairs[:, span, span].sum(1, keepdims=True)
            # Theil's uncertainty coefficient.
            explained = information[at, parent] / min(entropies[at], entropies[parent]) if parent >= 0 else 1
            never_seen = _NEVER_SEEN[0] + _NEVER_SEEN[1] * (1 - np.clip(explained, 0, 1)) ** 3
            marginal = _smoothed(counts.sum((0, 1)), 1 / counts.shape[-1], _NEVER_SEEN[0])
            usual = _smoothed(counts.sum(0), marginal, never_seen)
            logs = np.log(_normalised((counts - 1).clip(0) + _PRIOR_ROWS_FOR_LEVELS * usual))
            if parent < 0:
                fields[:, span] += logs[:, 0]
            else:
                bonds[:, spans[parent], span] -= logs
                bonds[:, span, spans[parent]] -= logs.mT


@functools.partial(jax.jit, static_argnums=0)
def _posterior(mixture: Mixture, params: Params, rows: np.ndarray) -> jax.Array:
    return inference.log_posterior(mixture.model, params, mixture.values(rows), "k")


def _scatter(rows: np.ndarray, share: np.ndarray, mean: np.ndarray) -> np.ndarray:
    own = share > 1e-4
    centred = (rows[own] - mean.astype(np.float32)) * np.sqrt(share[own, None])
    return (centred.T @ centred).astype(float)


def _smoothed(counts: np.ndarray, otherwise: np.ndarray | float, never_seen: float) -> np.ndarray:
    """Leave-one-out smoothing. As in Good-Turing estimation, the other singletons give the weight of `otherwise`."""
    lone = ((counts > 0.5) & (counts < 1.5)).sum(-1, keepdims=True)
    return _normalised((counts - 1).clip(0) + ((lone - 1).clip(0) + never_seen) * otherwise)


def _normalised(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(-1, keepdims=True)


def _is_chance(counts: np.ndarray, columns: int) -> bool:
    """Whether the best of `columns` independent pairs would look as dependent: a G-test, with Bonferroni's correction.

    The test does not hold for fewer rows than pairs of levels. There the singletons smooth the counts.
    """
    return bool(counts.size < counts.sum() and counts.sum() * _mutual_information(counts) < 2 * np.log(columns))


def _mutual_information(counts: np.ndarray) -> float:
    """Of two categories, with the Miller-Madow correction for what chance gives."""
    joint = counts / counts.sum()
    chance = (len(counts) - 1) * (len(counts.T) - 1) / (2 * counts.sum())
    return special.entr(joint.sum(0)).sum() + special.entr(joint.sum(1)).sum() - special.entr(joint).sum() - chance
