"""The one posterior by which the cleaner decides: over the ways in which each cell came to hold what it does.

`cavities` gives the prior over a cell's true value, and `errors` the likelihood of the value seen. The doubt in a cell,
its reason and its repair all follow from their product.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning.cavities import Cavity, LevelCavity, NumberCavity
from pgbm_jax.tables.cleaning.errors import COMPONENTS, Component, Explanation
from pgbm_jax.tables.cleaning.keys import Votes
from pgbm_jax.tables.cleaning.residuals import Residuals
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.cleaning.switches import Beliefs
from pgbm_jax.tables.schema.columns import Schema

REASONS = ("sound", *(component.name for component in COMPONENTS), "not applicable")
_SURE = 0.95
_EM_STEPS = 10
# A row with more other doubts is no witness, as it may be of a kind that the model does not know. A number's row may
# have further doubts for each column, since the sampler integrates them out.
_OTHER_DOUBTS, _OTHER_DOUBTS_PER_COLUMN = 0.5, 0.05

Rates = Mapping[str, float]
"""By name, the share of a column's cells that each component took in training."""


class Diagnosis(NamedTuple):
    """A `Verdict` before any policy: `is_sure` marks the sure repairs, and `is_kept` the cells that never change."""

    sound: np.ndarray
    expected: np.ndarray
    reason: np.ndarray
    is_sure: np.ndarray
    is_kept: np.ndarray

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Diagnosis":
        return cls(np.ones(shape, np.float32), np.zeros(shape), np.zeros(shape, np.int8), *np.zeros((2, *shape), bool))


class _Posterior(NamedTuple):
    """The `Explanation`s of one column side by side [rows, explanations], each with its probability and its reason."""

    chance: np.ndarray
    value: np.ndarray
    is_witnessed: np.ndarray
    beside: np.ndarray
    sound: np.ndarray
    reason: np.ndarray


def cavities_of(
    schema: Schema,
    params: Mapping[str, Any],
    table: pd.DataFrame,
    read: np.ndarray,
    votes: Mapping[int, Votes],
    beliefs: Beliefs,
) -> dict[int, Cavity]:
    """The prior of each modelled column, by its place. `params` are those of a `Cleaner`."""
    numeric, doubts = schema.numeric, np.zeros(read.shape)
    doubts[:, numeric + schema.categorical] = beliefs.wrong.clip(0, 1)
    doubts = np.where(np.isfinite(read), doubts, read == np.inf)
    spare = _OTHER_DOUBTS - (doubts.sum(1, keepdims=True) - doubts)
    spare[:, numeric] += _OTHER_DOUBTS_PER_COLUMN * read.shape[1]
    scores, residuals = Scores(**params["scores"]), Residuals(**params["residuals"])
    is_determined, is_far = residuals.are_determined(beliefs, scores), residuals.are_far(beliefs, scores)
    chances = dict(zip(schema.categorical, beliefs.chances, strict=True))
    found: dict[int, Cavity] = {}
    for at in schema.modelled:
        column, own_votes = schema.columns[at], votes.get(at) or Votes.none(len(read))
        shared = column, table.iloc[:, at], read[:, at], own_votes, params["habits"], doubts[:, at], spare[:, at]
        if column.levels:
            shares = chances[at] if column.in_mixture else np.array(column.shares)
            found[at] = LevelCavity(*shared, np.broadcast_to(shares, (len(read), len(column.levels))))
        else:
            own = numeric.index(at)
            parts = (part[:, own] for part in (beliefs.mean, beliefs.variance, is_determined, is_far))
            found[at] = NumberCavity(*shared, scores.column(own), *parts)
    return found


def fit_rates(own: Cavity, beside: Cavity | None) -> Rates:
    """EM for the components' rates in a column, on leave-one-out counts. A value that recurs counts once."""
    explained = dict(_explained(own, beside))
    likelihoods = np.column_stack([one.likelihood.sum(1) for one in explained.values()])
    least = np.array([component.least_rate for component in explained])
    codes = pd.factorize(own.cells if own.cells.dtype.kind in "biuf" else own.cells.astype(str))[0] + 1
    weights, rates = 1 / np.bincount(codes)[codes], np.zeros(len(least))
    for _ in range(_EM_STEPS):
        counts = weights @ _normalised(likelihoods * (least + rates))
        rates = (counts - 1).clip(0) / max(np.count_nonzero(~np.isnan(own.read)), 1) * (least < 1)
    return {component.name: float(rate) for component, rate in zip(explained, rates, strict=True) if rate}


def diagnose(cavities: Mapping[int, Cavity], rates: Sequence[Rates], shape: tuple[int, ...]) -> Diagnosis:
    """Goes from left to right, since an error may span a cell and the next."""
    found, posterior = Diagnosis.blank(shape), None
    for at, own in cavities.items():
        posterior = _posterior(own, cavities.get(at + 1), rates[at], posterior if at - 1 in cavities else None)
        for whole, part in zip(found, _decided(own, posterior), strict=True):
            whole[:, at] = part
    return found


def _posterior(own: Cavity, beside: Cavity | None, rates: Rates, before: _Posterior | None) -> _Posterior:
    """Bayes' rule. An error that spans the cell `before` and this one keeps the probability that it has there."""
    parts = []
    for component, one in _explained(own, beside):
        rate = component.least_rate + rates.get(component.name, 0)
        parts.append(np.broadcast_arrays(rate * one.likelihood, *one[1:], REASONS.index(component.name)))
    found = _Posterior(*map(np.hstack, zip(*parts, strict=True)))
    found = found._replace(chance=_normalised(found.chance))
    if before is None:
        return found
    spanning = _Posterior(*(part[:, np.isfinite(before.beside).any(0)] for part in before))
    spanning = spanning._replace(value=spanning.beside, beside=np.full_like(spanning.beside, np.nan))
    found = found._replace(chance=found.chance * (1 - spanning.chance.sum(1, keepdims=True)).clip(0))
    return _Posterior(*map(np.hstack, zip(found, spanning, strict=True)))


def _decided(own: Cavity, posterior: _Posterior) -> Diagnosis:
    """A repair is sure if the explanations that lead to it, and that have a witness, are all but certain."""
    best = _Posterior(*(part[np.arange(len(own.read)), posterior.chance.argmax(1)] for part in posterior))
    is_told = (best.chance > 0.5) & np.isfinite(best.value)
    expected = np.where(is_told, best.value, own.expected)
    leads_there = np.isnan(posterior.value) | (posterior.value == expected[:, None])
    is_sure = (posterior.chance * (1 - posterior.sound) * leads_there * posterior.is_witnessed).sum(1) > _SURE
    # No guess replaces a new text, but a clear vote of sources does.
    is_new = (own.read == np.inf) & ~is_told
    reason = np.where(is_new & own.votes.is_outvoted, REASONS.index("stray"), best.reason)
    is_kept = (is_new | own.is_protected) & ~own.votes.is_outvoted
    return Diagnosis((posterior.chance * posterior.sound).sum(1), expected, reason, is_sure, is_kept)


def _explained(own: Cavity, beside: Cavity | None) -> Iterator[tuple[Component, Explanation]]:
    for component in COMPONENTS:
        if (found := component.explain(own, beside)) is not None:
            yield component, found


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(1, keepdims=True).clip(1e-300)
