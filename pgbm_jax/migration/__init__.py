"""Brings whatever an earlier release stored to the current format, on opening. No other code knows that formats differ.

To change what is stored, raise `FORMAT`, write the steps from the format before in a module like `format1`, and list
it in `_STEPS`. Steps work in memory and leave the files as they are.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import Any

from pgbm_jax.migration import format1, format2
from pgbm_jax.migration.format1 import PickledGroup

__all__ = [
    "FORMAT",
    "MOVED_TABLE_MODULES",
    "PickledGroup",
    "Stamped",
    "check_format",
    "upgrade_model",
    "upgrade_pickled_settings",
    "upgrade_results",
    "upgrade_run",
]

FORMAT = 3
_STEPS = {1: format1, 2: format2}
_STAMP = "_format"
MOVED_TABLE_MODULES = {
    "cleaner": "cleaning.cleaner",
    "columns": "schema.columns",
    "encoding": "selecting.encoding",
    "selector": "selecting.selector",
    "selector_training": "selecting.selector_training",
}
"""The modules of `pgbm_jax.tables` that pickles of formats 1 and 2 name, and where each is now."""


def check_format(stored: object, number: int) -> None:
    """Refuses what a later release has stored in a format that this one cannot read."""
    if number > FORMAT:
        raise ValueError(f"{stored} has the newer format {number}, and this release reads {FORMAT}. Upgrade pgbm-jax.")


def upgrade_run(
    workdir: Path, run: dict[str, Any], load_model: Callable[[], Any], names: Collection[str] | None = None
) -> dict[str, Any]:
    """The content of a workdir's run.json. `names` are those in the identity that it will be compared with."""
    for steps in _steps_from(workdir, run["format"]):
        run = steps.upgrade_run(run, names, load_model)
    return {**run, "format": FORMAT}


def upgrade_results(results: dict[str, Any], identity: dict[str, Any]) -> dict[str, Any]:
    """The content of a results.json, or a line of a record."""
    for steps in _steps_from("The result", results.get("format", 1)):
        results = steps.upgrade_results(results, identity)
    return {**results, "format": FORMAT}


def upgrade_model(workdir: Path, number: int, params: Any, metadata: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The parameters and the metadata of a workdir's final model, which was saved in the format `number`."""
    for steps in _steps_from(workdir, number):
        params, metadata = steps.upgrade_model(params, metadata)
    return params, metadata


def upgrade_pickled_settings(state: dict[str, Any]) -> dict[str, Any]:
    """The flat settings in the state of a pickled `classifiers.Settings`. Formats 1 and 2 had no number there."""
    if "format" not in state:
        return format2.pickled_settings(format1.pickled_settings(state))
    check_format("The pickled Settings", state["format"])
    return state["settings"]


class Stamped:
    """Stamps an estimator's pickles with the format, and upgrades them on loading. It goes before `BaseEstimator`."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _STAMP: FORMAT}  # type: ignore[dict-item]

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        ours = {kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("pgbm_jax.")}
        for steps in _steps_from(f"The pickled {type(self).__name__}", state.pop(_STAMP, 1)):
            state = steps.upgrade_estimator(ours, state)
        super().__setstate__(state)  # type: ignore[misc]


def _steps_from(stored: object, number: int) -> list[ModuleType]:
    check_format(stored, number)
    return [steps for first, steps in _STEPS.items() if first >= number]
