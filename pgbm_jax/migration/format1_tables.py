"""From format 1 to format 2, for the models of tables."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

_Json = dict[str, Any]
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")


def upgrade_model(params: Any, metadata: _Json) -> tuple[Any, _Json]:
    """The final model of pgbm-table, which did not record how its file was read."""
    cleaner = _upgraded(metadata["cleaner"], len(metadata["cleaner"]["columns"]))
    return params, {**metadata, "cleaner": cleaner, "decimal": "", "missing": _MISSING}


def upgrade_estimator(state: _Json) -> _Json:
    """The attributes of a pickled `PGBMCleaner`, or of a `PGBMClassifier` that was fitted to a table."""
    model: Any = state.get("model_")
    if "_kept" in state:  # Raw rows, of which `partial_fit` needs only the open columns.
        return {**state, "_kept": [rows._replace(x=_dense(model.inputs(rows.x))) for rows in state["_kept"]]}
    if model:
        params = _upgraded(model.params, len(model.schema.columns))
        state = {**state, "model_": dataclasses.replace(model, params=params)}
    return {"repair": "sure", "fill": True, "kinds": None, **state}


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def _upgraded(cleaner: _Json, width: int) -> _Json:
    """Format 1 knew no keys and no kinds of error. Nor did it measure residuals: with these, no guess is sure."""
    rates = cleaner["wrongness"]
    columns = np.shape(cleaner["scores"]["knots"])[1] if "scores" in cleaner else 0
    residuals = {"usual": np.ones(columns), "centre": np.zeros(columns), "doubted": np.full(columns, rates["rate"])}
    kept = {name: part for name, part in cleaner.items() if name != "wrongness"}
    unknown = {"rates": [{}] * width, "habits": "", "dependencies": [], "conditions": []}
    return {**kept, **unknown, "error_rates": rates, "residuals": residuals}
