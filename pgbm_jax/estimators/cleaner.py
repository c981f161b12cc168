"""The cleaner of pgbm-table as a scikit-learn transformer."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from pgbm_jax.estimators._tables import checked_table
from pgbm_jax.migration import Stamped
from pgbm_jax.tables import Cleaner, CleanerSettings, Verdict, fit_cleaner
from pgbm_jax.tables.cleaning.cleaner import Policy


class PGBMCleaner(Stamped, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Finds the wrong cells of a table, repairs those that it is sure of, and fills in gaps, all from the table itself.

    It takes a DataFrame or an array, with numbers, amounts, dates, booleans and categories. Identifiers and free text
    pass through, with a warning that names them.

    Args:
        repair: Which doubted cells change: "sure", whose new value is all but certain, "all" or "none".
        fill: Whether gaps are filled in. With "applicable", those stay to which the row shows that no value applies.
        threshold: A cell is doubted if it is less likely to be sound than this.
        ignore: Columns to pass through, by name or, in an array, by number.
        kinds: What some columns are: "number", "category", "date", or a date's format such as "%d/%m/%Y".
        keep_records: Whether it stores the values of keys and all categories, such as names and addresses, to correct
            later tables by. Otherwise each table's own records correct each other.
        components: Of the mixture that explains whole rows. By default they follow the table's size.
        members: Mixtures in the ensemble. By default they follow the table's size.
        rounds: Rounds of stochastic EM.
        open_gate: A control, in which each cell is judged given all others, and none is switched off.
        random_state: Decides every start and every sample.

    Attributes:
        model_: The trained `tables.Cleaner`.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(200, 1)).round(2) * [1, 2, -1, 3]
        >>> x[7, 1] += 4
        >>> cleaner = PGBMCleaner(random_state=0).fit(x)
        >>> np.argwhere(cleaner.switches(x) < 0.5).tolist(), np.argwhere(cleaner.transform(x) != x).tolist()
        ([[7, 1]], [[7, 1]])
    """

    def __init__(
        self,
        *,
        repair: str = CleanerSettings.repair,
        fill: bool | str = True,
        threshold: float = CleanerSettings.threshold,
        ignore: Collection[Any] = (),
        kinds: Mapping[Any, str] | None = None,
        keep_records: bool = False,
        components: int | None = None,
        members: int | None = None,
        rounds: int = CleanerSettings.rounds,
        open_gate: bool = False,
        random_state: Any = None,
    ):
        self.repair = repair
        self.fill = fill
        self.threshold = threshold
        self.ignore = ignore
        self.kinds = kinds
        self.keep_records = keep_records
        self.components = components
        self.members = members
        self.rounds = rounds
        self.open_gate = open_gate
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns what the rows look like. Wrong and missing cells may be among them."""
        settings = CleanerSettings(
            seed=int(check_random_state(self.random_state).randint(2**31)),
            components=self.components or 0,
            members=self.members or 0,
            rounds=self.rounds,
            repair=self.repair,
            fill=self._policy().fill,
            threshold=self.threshold,
            open_gate=self.open_gate,
            keep_records=self.keep_records,
        )
        table = checked_table(self, X, reset=True, accept_sparse=False)
        self.model_ = fit_cleaner(settings, table, self.ignore, self.kinds)
        for note in self.model_.schema.notes:
            warnings.warn(note, stacklevel=2)
        return self

    def switches(self, X: Any) -> np.ndarray:
        """In the shape of X, the probability that each cell is sound: 0 if it is missing, and 1 if it is passed."""
        return self._judged(X)[2].sound

    def transform(self, X: Any) -> Any:
        """A copy of X, of its own kind and types, in which only the repaired and the filled cells differ."""
        model, table, verdict = self._judged(X)
        repaired = model.repaired(table, verdict)
        if isinstance(X, pd.DataFrame):
            return repaired
        array = np.asarray(X)
        array = np.array(X, object if array.dtype.kind in "SU" else array.dtype)
        array[verdict.is_repaired] = repaired.to_numpy(array.dtype)[verdict.is_repaired]
        return array

    def doubts(self, X: Any, most: int = 100) -> pd.DataFrame:
        """The most doubtful cells, worst first: "row", "column", "seen", "expected", "sound" and "reason"."""
        model, table, verdict = self._judged(X)
        return model.doubts(table, verdict, most)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _policy(self) -> Policy:
        if self.fill not in (True, False, "applicable"):
            raise ValueError(f'fill must be True, False or "applicable", and not {self.fill!r}.')
        return Policy(repair=self.repair, fill=bool(self.fill))

    def _judged(self, X: Any) -> tuple[Cleaner, pd.DataFrame, Verdict]:
        check_is_fitted(self)
        table = checked_table(self, X, reset=False, accept_sparse=False)
        model = self.model_.under(self._policy()).for_table(table)
        verdict = model.judge(table, leave_inapplicable=self.fill == "applicable")
        for note in model.notes(table, verdict):
            warnings.warn(note, stacklevel=3)
        return model, table, verdict
