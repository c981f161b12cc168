"""From format 2, which release 0.2.0 wrote, to format 3."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pgbm_jax.migration import format2_tables

_Json = dict[str, Any]


def upgrade_run(workdir: Path, run: _Json, names: Collection[str] | None) -> _Json:
    if run["identity"].get("command") == "pgbm-table":
        return {**run, "identity": format2_tables.upgrade_settings(run["identity"])}
    return run


def upgrade_results(results: _Json, identity: _Json, names: Collection[str] | None) -> _Json:
    if results.get("command") == "pgbm-table" and "settings" in results:
        return {**results, "settings": format2_tables.upgrade_settings(results["settings"])}
    return results


def upgrade_model(params: Any, metadata: _Json) -> tuple[Any, _Json]:
    match metadata:
        case {"kind": "table", "cleaner": _}:
            return format2_tables.upgrade_model(params, metadata)
    return params, metadata


def upgrade_estimator(classes: Collection[str], state: _Json) -> _Json:
    """`state` is the estimator's attributes, and `classes` names its class and that one's bases."""
    if "PGBMCleaner" in classes or type(state.get("model_")).__name__ == "Selector":
        return format2_tables.upgrade_estimator(state)
    return state
