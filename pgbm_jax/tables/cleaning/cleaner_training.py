"""Trains a cleaner by stochastic EM (Celeux and Diebolt, 1985): draw the true values, fit to those, and repeat."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from pgbm_jax import limits
from pgbm_jax.support import configs
from pgbm_jax.support.progress import Progress
from pgbm_jax.tables.cleaning.applicability import find_conditions
from pgbm_jax.tables.cleaning.cleaner import Cleaner, CleanerSettings
from pgbm_jax.tables.cleaning.diagnosis import cavities_of, fit_rates
from pgbm_jax.tables.cleaning.keys import fit_dependencies, votes_on
from pgbm_jax.tables.cleaning.mixture import Mixture, Noise
from pgbm_jax.tables.cleaning.residuals import Residuals
from pgbm_jax.tables.cleaning.scores import Scores, tie_variances
from pgbm_jax.tables.cleaning.shrinkage import missing_covariance
from pgbm_jax.tables.cleaning.switches import Beliefs, ErrorRates, Seen, jumps_for, sample_switches
from pgbm_jax.tables.cleaning.vocabularies import fit_vocabularies, without_records
from pgbm_jax.tables.schema.columns import Cells, Schema

_MOST_ROWS_FITTED = 10_000
# Work is members x components x entries x jumps.
_WORK_FOR_A_TABLE = 240_000_000
_WORK_FOR_A_ROW = (9_000, 36_000)
_MOST_COMPONENTS = 80
_MOST_MEMBERS = 12
_PRIOR_ROWS_PER_ENTRY = 0.5
_RATES, _PLAUSIBLE_SHARES = (1e-3, 0.15), (0.05, 0.95)  # Bounds on the `ErrorRates`, from which EM can still move.
_ROUNDS_THAT_RESCORE = (0, 3)  # By the second time, the wrong cells are known, and no longer bend the quantiles.


def fit_cleaner(
    settings: CleanerSettings, table: pd.DataFrame, ignore: Collection[Any] = (), kinds: Mapping[Any, str] | None = None
) -> Cleaner:
    """Learns what the rows of a table look like, from a table in which some cells are wrong or missing.

    Args:
        settings: How it learns.
        table: Columns of numbers, dates, booleans or text. Keys are learned from all rows, and the rest from 10,000.
        ignore: The names of columns to pass through, as identifiers and free text are.
        kinds: By name, what some columns are: "number", "category", "date", or a date's format such as "%d/%m/%Y".

    Example:
        >>> x = np.random.default_rng(0).normal(size=200)
        >>> table = pd.DataFrame({"a": x, "b": 2 * x, "c": -x, "d": x + 1})
        >>> table.loc[7, "b"] += 4
        >>> np.argwhere(fit_cleaner(CleanerSettings(), table).judge(table).is_repaired).tolist()
        [[7, 1]]
    """
    configs.check(settings)
    limits.check_table(*table.shape)
    schema, links, habits = fit_vocabularies(table, ignore, kinds, settings.keep_records)
    dependencies = fit_dependencies(links, schema, table)
    rng = np.random.default_rng(settings.seed)
    sample = table.iloc[np.sort(rng.permutation(len(table))[:_MOST_ROWS_FITTED])]
    read = schema.read_all(sample)
    params, beliefs = _fit_mixtures(settings, rng, schema, schema.cells(read), len(table))
    categories = read[:, [at for at in schema.modelled if schema.columns[at].levels]]
    has_key = np.isin(schema.numeric, [link.column for link in links])
    params |= {
        "residuals": Residuals.fit(beliefs, categories, has_key)._asdict(),
        "habits": habits,
        "links": list(map(list, links)),
        "dependencies": list(map(vars, dependencies)) if settings.keep_records else [],
        "conditions": list(map(list, find_conditions(schema, read))),
    }
    cavities = cavities_of(schema, params, sample, read, votes_on(dependencies, read), beliefs)
    rates = {at: fit_rates(own, cavities.get(at + 1)) for at, own in cavities.items()}
    params["rates"] = [rates.get(at, {}) for at in range(len(schema.columns))]
    return Cleaner(settings, schema if settings.keep_records else without_records(schema, links), params)


def _fit_mixtures(
    settings: CleanerSettings, rng: np.random.Generator, schema: Schema, cells: Cells, length: int
) -> tuple[dict[str, Any], Beliefs]:
    """The ensemble for a table of this `length`, and what the last round believed of its cells."""
    if not schema.entries:
        beliefs, scores = Beliefs.none(len(cells.numbers)), Scores.fit(cells.numbers)
        return _as_params(scores, ErrorRates(0.0, 0.5), {}), beliefs
    mixture, members = _sized(settings, schema, length)
    jumps = 0 if settings.open_gate else jumps_for(mixture)
    progress = Progress("fitting", settings.rounds + members, "step")
    error_rates, sound, ties = ErrorRates(0.05, 0.5), np.ones(np.hstack(cells).shape), np.zeros(0)
    with threadpool_limits(1, "blas"):  # The products are small, and threads only wait for each other.
        for at in range(settings.rounds):
            if at in _ROUNDS_THAT_RESCORE:
                scores = Scores.fit(cells.numbers, sound[:, : mixture.numbers])
                seen = Seen.of(mixture, scores, cells)
                ties = tie_variances(seen.rows[:, : mixture.numbers]) * seen.known[:, : mixture.numbers]
            if not at:
                rows = _first_rows(rng, mixture, seen)
                shares = mixture.first_shares(rng, rows)
            fitted = mixture.fit(rows, Noise(ties, missing_covariance(rows)), shares, steps=2)
            found = sample_switches(
                (settings.seed, members + at), mixture, fitted, error_rates, seen, jumps, same_noise=False
            )
            rows, shares, wrong = mixture.rows(found.draw), found.draw["k"], found.wrong * seen.known
            sound = sound if settings.open_gate else 1 - wrong
            error_rates = _error_rates(wrong, found.plausible, seen)
            progress.advance({"wrong share": error_rates.rate})
        fits, noise = [], Noise(ties, missing_covariance(rows))
        for _ in range(members):
            fits.append(mixture.fit(rows, noise, mixture.first_shares(rng, rows), steps=15)._asdict())
            progress.advance()
    beliefs = Beliefs.of(mixture, seen, wrong, found.moments)
    return _as_params(scores, error_rates, jax.tree.map(lambda *arrays: np.stack(arrays), *fits)), beliefs


def _as_params(scores: Scores, error_rates: ErrorRates, members: dict[str, Any]) -> dict[str, Any]:
    return {"scores": scores._asdict(), "error_rates": error_rates._asdict(), "members": members}


def _sized(settings: CleanerSettings, schema: Schema, rows: int) -> tuple[Mixture, int]:
    """As many components as the rows bear, and then as many members as the work for a row allows."""
    single = Mixture(len(schema.numeric), schema.levels, 1)
    work = int(np.clip(_WORK_FOR_A_TABLE / rows, *_WORK_FOR_A_ROW))
    affordable = work // ((single.numbers + sum(single.levels)) * (jumps_for(single) + 1))
    suited = max(1, min(math.ceil(rows / 150 + (rows / 1000) ** 2), affordable // 3, _MOST_COMPONENTS))
    components = settings.components or suited
    members = settings.members or int(np.clip(affordable // components, 1, _MOST_MEMBERS))
    return dataclasses.replace(single, components=components), members


def _error_rates(wrong: np.ndarray, plausible: np.ndarray, seen: Seen) -> ErrorRates:
    """The M step of the irrelevant component, under a prior of sound rows.

    Without the prior, a short table's rate runs away: the mixture fits the cells that it has redrawn, and doubts more.
    """
    prior_cells = _PRIOR_ROWS_PER_ENTRY * seen.rows.shape[1] * wrong.shape[1]
    rate = wrong.sum() / (seen.known.sum() + prior_cells)
    share = (wrong * plausible).sum() / (wrong.sum() + 1e-9)
    return ErrorRates(float(np.clip(rate, *_RATES)), float(np.clip(share, *_PLAUSIBLE_SHARES)))


def _first_rows(rng: np.random.Generator, mixture: Mixture, seen: Seen) -> np.ndarray:
    """The start of EM: rows with their extremes clipped, and with each gap filled from a random other row."""
    rows = seen.rows.clip(-2.5, 2.5)
    spans = [slice(at, at + 1) for at in range(mixture.numbers)] + [s for n, s in mixture.spans.items() if n != "v"]
    for span, known in zip(spans, seen.known.T, strict=True):
        if known.any():
            rows[~known, span] = rows[rng.choice(np.flatnonzero(known), np.count_nonzero(~known)), span]
    return rows
