"""From format 2 to format 3, for the models of tables."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

_Json = dict[str, Any]


def upgrade_model(params: Any, metadata: _Json) -> tuple[Any, _Json]:
    """The final model of pgbm-table. In format 2 each cleaner kept its records."""
    cleaner = metadata["cleaner"]
    numeric = [at for at, column in enumerate(cleaner["columns"]) if not column["reason"] and not column["levels"]]
    cleaner = _upgraded(cleaner, numeric) | {"settings": cleaner["settings"] | {"keep_records": True}}
    return params, {**metadata, "cleaner": cleaner}


def upgrade_estimator(state: _Json) -> _Json:
    """The attributes of a pickled `PGBMCleaner`, or of a `PGBMClassifier` that was fitted to a table."""
    model: Any = state.get("model_")
    if type(model).__name__ == "Selector":
        return state
    if model:
        settings = dataclasses.replace(model.settings, keep_records=True)
        model = dataclasses.replace(model, settings=settings, params=_upgraded(model.params, model.schema.numeric))
        state = {**state, "model_": model}
    return {"keep_records": False, **state}  # For the next fit.


def upgrade_settings(settings: _Json) -> _Json:
    """The identity of a run of pgbm-table, or the settings in its results. The same command goes on with that run."""
    return {"keep_records": False, **settings}


def _upgraded(cleaner: _Json, numeric: Sequence[int]) -> _Json:
    """A usual residual of 1 marks the columns that a key determines, in which no number is a sure repair."""
    is_keyed = np.isin(numeric, [one["column"] for one in cleaner["dependencies"]])
    usual = np.where(is_keyed, 1.0, cleaner["residuals"]["usual"]) if is_keyed.any() else cleaner["residuals"]["usual"]
    return {**cleaner, "links": [], "residuals": {**cleaner["residuals"], "usual": usual}}
