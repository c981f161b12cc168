"""The posterior over the components of each cell's switch, and EM for their rates in a column."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgbm_jax.tables.cleaning.cavities import Cavity, LevelCavity, NumberCavity
from pgbm_jax.tables.cleaning.errors import COMPONENTS, Explanation, New, Placeholder, Sound, Stray
from pgbm_jax.tables.cleaning.keys import Votes
from pgbm_jax.tables.cleaning.repairs import Beliefs
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.schema.columns import Schema

REASONS = (*(component.name for component in COMPONENTS), "not a number", "gap", "not applicable")
SOUND, NEW, STRAY, PLACEHOLDER = (REASONS.index(kind.name) for kind in (Sound, New, Stray, Placeholder))
_EM_STEPS = 10
_SURE = 0.95

Rates = Mapping[str, float]
"""By name, the share of a column's cells that each component took in training."""


class Diagnosis(NamedTuple):
    """For each cell of a column.

    Attributes:
        reason: The place in `REASONS` of the likeliest component other than "sound".
        sound: The probability that the cell is true, whether its value is known or new.
        value: The true value that the component tells, if that is more likely than not. Otherwise NaN.
        beside: That of the next cell, if it tells that too.
        is_sure: Whether those are all but certain.
    """

    reason: np.ndarray
    sound: np.ndarray
    value: np.ndarray
    beside: np.ndarray
    is_sure: np.ndarray


def cavities(
    schema: Schema,
    table: pd.DataFrame,
    read: np.ndarray,
    votes: Mapping[int, Votes],
    beliefs: Beliefs,
    scores: Scores,
    habits: str,
) -> Iterator[tuple[int, Cavity, Cavity | None]]:
    """The place of each modelled column, its cavity, and that of the column after it."""
    found: dict[int, Cavity] = {}
    numeric, posteriors = schema.numeric, dict(zip(schema.categorical, beliefs.posteriors, strict=True))
    for at in schema.modelled:
        column = schema.columns[at]
        seen = column, table.iloc[:, at], read[:, at], votes.get(at) or Votes.none(len(read)), habits
        if column.levels:
            shares = posteriors[at] if column.in_mixture else np.array(column.shares)
            found[at] = LevelCavity(*seen, np.broadcast_to(shares, (len(read), len(column.levels))))
        else:
            own = numeric.index(at)
            found[at] = NumberCavity(*seen, scores.column(own), beliefs.mean[:, own], beliefs.variance[:, own])
    return ((at, found.pop(at), found.get(at + 1)) for at in schema.modelled)


def fit_rates(own: Cavity, beside: Cavity | None) -> Rates:
    """A value counts once however often it repeats, and one cell is left out, so that none vouches for itself."""
    explained = _explained(own, beside)
    likelihoods = np.column_stack([one.likelihood.sum(1) for one in explained.values()])
    least = np.array([COMPONENTS[at].least_rate for at in explained])
    codes = pd.factorize(own.cells if own.cells.dtype.kind in "biuf" else own.cells.astype(str))[0] + 1
    weights, rates = 1 / np.bincount(codes)[codes], np.zeros(len(least))
    for _ in range(_EM_STEPS):
        joint = likelihoods * (least + rates)
        counts = weights @ (joint / joint.sum(1, keepdims=True).clip(1e-300))
        rates = (counts - 1).clip(0) / max(np.count_nonzero(~np.isnan(own.read)), 1) * (least < 1)
    return {REASONS[at]: float(rate) for at, rate in zip(explained, rates, strict=True) if rate}


def diagnose(own: Cavity, beside: Cavity | None, rates: Rates) -> Diagnosis:
    explained = _explained(own, beside)
    kinds = np.concatenate([np.full(one.likelihood.shape[1], at) for at, one in explained.items()])
    likelihood, value, may_be_sure, other = (
        np.hstack([np.broadcast_to(one[part], one.likelihood.shape) for one in explained.values()])
        for part in range(len(Explanation._fields))
    )
    joint = likelihood * np.array([one.least_rate + rates.get(one.name, 0) for one in COMPONENTS])[kinds]
    posterior = joint / joint.sum(1, keepdims=True).clip(1e-300)
    best = np.arange(len(joint)), np.where(kinds == SOUND, -1, posterior).argmax(1)
    tells = (posterior[best] > 0.5) & np.isfinite(value[best])
    untold = np.select([own.read == np.inf, own.read == -np.inf], [NEW, PLACEHOLDER], STRAY)
    return Diagnosis(
        np.where(posterior[best] > 0.5, kinds[best[1]], untold),
        posterior[:, np.isin(kinds, (SOUND, NEW))].sum(1),
        np.where(tells, value[best], np.nan),
        np.where(tells, other[best], np.nan),
        tells & (posterior[best] > _SURE) & may_be_sure[best],
    )


def _explained(own: Cavity, beside: Cavity | None) -> dict[int, Explanation]:
    found: Sequence[Explanation | None] = [component.explain(own, beside) for component in COMPONENTS]
    return {at: one for at, one in enumerate(found) if one is not None}
