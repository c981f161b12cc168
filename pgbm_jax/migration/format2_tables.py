"""From format 2 to format 3, for the models of tables."""

from typing import Any

_Json = dict[str, Any]


def upgrade_model(params: Any, metadata: _Json) -> tuple[Any, _Json]:
    """The final model of pgbm-table."""
    return params, metadata


def upgrade_estimator(state: _Json) -> _Json:
    """The attributes of a pickled `PGBMCleaner`, or of a `PGBMClassifier` that was fitted to a table."""
    return state


def upgrade_settings(settings: _Json) -> _Json:
    """The identity of a run of pgbm-table, or the settings in its results."""
    return settings
