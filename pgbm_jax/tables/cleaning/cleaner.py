"""A PGBM with a switch for each cell, which is trained on the dirty table itself, and its verdict on a table."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from pgbm_jax import limits
from pgbm_jax.energy.terms import Params
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import Progress, some
from pgbm_jax.tables.cleaning import vocabularies
from pgbm_jax.tables.cleaning.applicability import Condition, are_inapplicable
from pgbm_jax.tables.cleaning.diagnosis import REASONS, Diagnosis, cavities_of, diagnose
from pgbm_jax.tables.cleaning.keys import Dependency, Votes, fit_dependencies, votes_on
from pgbm_jax.tables.cleaning.links import Link
from pgbm_jax.tables.cleaning.mixture import Fitted, Mixture
from pgbm_jax.tables.cleaning.objections import Objections
from pgbm_jax.tables.cleaning.residuals import Residuals
from pgbm_jax.tables.cleaning.scores import Scores
from pgbm_jax.tables.cleaning.switches import Beliefs, ErrorRates, Seen, jumps_for, sample_switches
from pgbm_jax.tables.schema import values
from pgbm_jax.tables.schema.columns import Cells, Schema

_ROWS_AT_ONCE = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    """Which cells change. It has no part in training."""

    repair: str = setting(
        "sure",
        "Which doubted cells change: those whose new value is all but certain, all of them, or none.",
        choices=("sure", "all", "none"),
    )
    fill: bool = setting(False, "Fill in gaps, except where the row shows that no value applies.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CleanerSettings(Policy):
    """How a cleaner learns and decides. Each setting is also a flag of pgbm-table, where `rounds` is --epochs."""

    seed: int = setting(0, "Decides every start and every sample.", below=2**32)
    components: int = setting(
        0, "Components of the mixture that explains whole rows. At 0 they follow the table's size.", below=257
    )
    members: int = setting(0, "Mixtures in the ensemble. At 0 they follow the table's size.", below=101)
    rounds: int = setting(8, "Rounds of stochastic EM.", least=1)
    threshold: float = setting(0.5, "A cell is doubted if it is less likely to be sound than this.", most=1)
    open_gate: bool = setting(False, "A control: switch no cell off.")
    keep_records: bool = setting(
        False, "Store the values of keys and all categories, such as names and addresses, to correct later tables by."
    )


class Verdict(NamedTuple):
    """Arrays [rows, columns] on the cells of a table.

    Attributes:
        sound: The probability that a cell is right. It is 0 if it is missing, and 1 if it is passed or not applicable.
        expected: What it would hold if it is wrong: a number, or the place of a level. It is NaN if nothing tells.
        is_repaired: Whether the cell takes its expected value, under the settings `repair` and `fill`.
        reason: The place in `diagnosis.REASONS` of the likeliest way in which it is wrong.
    """

    sound: np.ndarray
    expected: np.ndarray
    is_repaired: np.ndarray
    reason: np.ndarray

    def most_doubtful(self, among: np.ndarray, most: int) -> np.ndarray:
        """The row and the column of up to `most` cells of a mask, worst first."""
        cells = np.flatnonzero(among & (self.sound < 1))
        worst = cells[np.argsort(self.sound.ravel()[cells], kind="stable")[:most]]
        return np.column_stack(np.unravel_index(worst, self.sound.shape))


@dataclasses.dataclass(frozen=True)
class Cleaner:
    """What `fit_cleaner` returns.

    `params` has the mixture's "scores", "error_rates", "residuals" and stacked "members". It also has each column's
    "rates" of errors, the "habits" of misspelling, the "links" from keys to columns, and the "conditions" for true
    gaps. Its "dependencies", which are what each key's records agree on, are empty without `keep_records`.
    """

    settings: CleanerSettings
    schema: Schema
    params: dict[str, Params]

    @property
    def wrong_share(self) -> float:
        """The estimated share of the training table's cells that are wrong."""
        return float(self.params["error_rates"]["rate"])

    def under(self, policy: Policy) -> "Cleaner":
        """The same model under another policy."""
        configs.check(policy)
        return dataclasses.replace(self, settings=configs.updated(self.settings, configs.flatten(policy)))

    def for_table(self, table: pd.DataFrame) -> "Cleaner":
        """This model with the keys' values and the categories of a table, unless it has kept its own.

        The places of levels in a `Verdict` on that table are those of its `schema`.
        """
        limits.check_table(*table.shape)
        self.schema.check_width(table)
        if self.settings.keep_records:
            return self
        links = [Link(*one) for one in self.params["links"]]
        schema = vocabularies.with_records(self.schema, links, self.params["habits"], table)
        params = {**self.params, "dependencies": list(map(vars, fit_dependencies(links, schema, table)))}
        return Cleaner(dataclasses.replace(self.settings, keep_records=True), schema, params)

    def judge(self, table: pd.DataFrame, *, leave_inapplicable: bool = True) -> Verdict:
        """The verdict on a table with the same columns.

        Without `leave_inapplicable`, filling also guesses at the gaps to which no value applies.
        """
        return self.for_table(table)._judged(table, leave_inapplicable)

    def notes(self, table: pd.DataFrame, verdict: Verdict) -> list[str]:
        """What the user should know of a table that differs from the training table."""
        own = self.for_table(table)
        read = own.schema.read_all(table)
        places = own._moved(own.schema.cells(read), verdict.sound)
        places += [one.column for one in own._dependencies if one.has_moved(read)]
        moved = [self.schema.columns[at].name for at in sorted(set(places))]
        return [f"These columns have moved since training, so their doubts may be true: {some(moved)}."] * bool(moved)

    def repaired(self, table: pd.DataFrame, verdict: Verdict) -> pd.DataFrame:
        """A copy in which only the cells of `verdict.is_repaired` differ. Columns keep their types."""
        repaired, columns = table.copy(), self.for_table(table).schema.columns
        for at in np.flatnonzero(verdict.is_repaired.any(0)):
            rows = verdict.is_repaired[:, at]
            repaired.isetitem(at, columns[at].written(table.iloc[:, at], rows, verdict.expected[rows, at]))
        return repaired

    def doubts(self, table: pd.DataFrame, verdict: Verdict, most: int) -> pd.DataFrame:
        """The most doubtful of the cells that are not missing, worst first."""
        lines, columns = [], self.for_table(table).schema.columns
        for row, at in verdict.most_doubtful(table.notna().to_numpy(), most):
            (expected,) = columns[at].meant(verdict.expected[row, at : at + 1])
            cell = table.index[row], table.columns[at], table.iat[row, at]
            lines.append((*cell, expected, verdict.sound[row, at], REASONS[verdict.reason[row, at]]))
        return pd.DataFrame(lines, columns=["row", "column", "seen", "expected", "sound", "reason"])

    def stored(self) -> tuple[Params, dict[str, Any]]:
        """Arrays and JSON data to store. The columns' quantiles are in the JSON, which keeps all their digits."""
        exact = jax.tree.map(lambda part: np.asarray(part).tolist(), {**self.params, "members": None})
        settings = configs.flatten(self.settings)
        return self.params["members"], {**exact, "settings": settings, "columns": self.schema.stored()}

    @classmethod
    def restored(cls, members: Params, stored: dict[str, Any]) -> "Cleaner":
        """The cleaner that was `stored`."""
        params = {"members": jax.tree.map(np.asarray, members)}
        for name in ("error_rates", "rates", "habits", "links", "dependencies", "conditions"):
            params[name] = stored[name]
        for name in ("scores", "residuals"):
            params[name] = {key: np.array(part, float) for key, part in stored[name].items()}
        return cls(configs.updated(CleanerSettings(), stored["settings"]), Schema.restored(stored["columns"]), params)

    @property
    def _dependencies(self) -> list[Dependency]:
        return [Dependency.restored(one) for one in self.params["dependencies"]]

    def _judged(self, table: pd.DataFrame, leave_inapplicable: bool) -> Verdict:
        read = self.schema.read_all(table)
        votes = votes_on([one for one in self._dependencies if not one.has_moved(read)], read)
        found = self._diagnosed(table, read, votes)
        may_change = {"sure": found.is_sure, "all": True, "none": False}[self.settings.repair]
        is_wrong = (found.sound < self.settings.threshold) & (found.reason != REASONS.index("gap"))
        is_repaired = is_wrong & (found.expected != read) & may_change

        inapplicable = are_inapplicable([Condition(*one) for one in self.params["conditions"]], read) & ~is_repaired
        for at, own in votes.items():  # A value applies if other records of the row's key have one.
            inapplicable[:, at] &= np.isnan(own.value)
        found.reason[inapplicable] = REASONS.index("not applicable")
        is_true_gap = inapplicable & leave_inapplicable
        found.sound[is_true_gap] = 1
        is_repaired |= self.settings.fill & np.isnan(read) & ~is_true_gap
        return Verdict(
            found.sound, found.expected, is_repaired & ~found.is_kept & ~np.isnan(found.expected), found.reason
        )

    def _diagnosed(self, table: pd.DataFrame, read: np.ndarray, votes: dict[int, Votes]) -> Diagnosis:
        found, progress = Diagnosis.blank(table.shape), Progress("cells", len(table), "row")
        for first in range(0, len(table) if self.schema.modelled else 0, _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            own_votes = {at: own.of(rows) for at, own in votes.items()}
            beliefs = self._beliefs(self.schema.cells(read[rows]))
            cavities = cavities_of(self.schema, self.params, table.iloc[rows], read[rows], own_votes, beliefs)
            for whole, part in zip(found, diagnose(cavities, self.params["rates"], read[rows].shape), strict=True):
                whole[rows] = part
            progress.advance(count=len(read[rows]))
        found.is_sure[:, self._moved(self.schema.cells(read), found.sound)] = False
        found.is_sure[Objections(self.schema, self.params["habits"], table, read, found).raised()] = False
        for at, column in enumerate(self.schema.columns):
            unspelt = [place for place, level in enumerate(column.levels) if values.is_digest(level)]
            found.expected[np.isin(found.expected[:, at], unspelt), at] = np.nan
        return found

    def _moved(self, cells: Cells, sound: np.ndarray) -> list[int]:
        """The places of the columns of numbers that no longer look as they did in training."""
        if not (numeric := self.schema.numeric):
            return []
        scores, _ = Scores(**self.params["scores"]).of(cells.numbers)
        # Training measured only the mixture's doubts. Keys and the other components add theirs.
        added = np.array([sum(rates.values()) for rates in self.params["rates"]], float)
        for one in self._dependencies:
            added[one.column] = max(added[one.column], 1 - one.holds)
        residuals = Residuals(**self.params["residuals"])
        residuals = residuals._replace(doubted=np.maximum(residuals.doubted, added[numeric]))
        have_moved = residuals.have_moved(scores, np.isfinite(cells.numbers), sound[:, numeric] < 0.5)
        return np.array(numeric)[have_moved].tolist()

    def _beliefs(self, cells: Cells) -> Beliefs:
        """The ensemble's mean beliefs. Each member's moments count by its probability that the cell is wrong."""
        if not self.schema.entries:
            return Beliefs.none(len(cells.numbers))
        scores, error_rates = Scores(**self.params["scores"]), ErrorRates(**self.params["error_rates"])
        members, components = self.params["members"]["shares"].shape
        mixture = Mixture(len(self.schema.numeric), self.schema.levels, components)
        seen, jumps = Seen.of(mixture, scores, cells), 0 if self.settings.open_gate else jumps_for(mixture)
        wrong, sums = np.zeros(seen.known.shape), np.zeros((2, *seen.rows.shape))
        unit_of = np.arange(seen.known.shape[1]).repeat([1] * mixture.numbers + list(mixture.levels))
        for at in range(members):
            fitted = Fitted(**jax.tree.map(lambda array, at=at: array[at], self.params["members"]))
            found = sample_switches(
                (self.settings.seed, at), mixture, fitted, error_rates, seen, jumps, same_noise=True
            )
            own = found.wrong.clip(1e-7)
            wrong += own
            sums += own[:, unit_of] * found.moments
        return Beliefs.of(mixture, seen, wrong / members, sums / wrong[:, unit_of])
