"""From format 2, which release 0.2.0 wrote, to format 3."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pgbm_jax.migration import format2_localisers, format2_tables

_Json = dict[str, Any]
_ROBUST: _Json = {"robust_clean_model": "figure"}  # All that the robust gate had.
_SWEEPS = 4  # The default of `PGBMClassifier`, which stood for that of its model.


def upgrade_run(run: _Json, names: Collection[str] | None, load_model: Callable[[], Any]) -> _Json:
    if run["identity"].get("command") == "pgbm-table":
        return {**run, "identity": format2_tables.upgrade_settings(run["identity"])}
    if run["identity"].get("command") == "pgbm-localize":
        return format2_localisers.upgrade_run(run)
    if run["identity"].get("command") == "pgbm-recognize" and "crop_gate" in run["identity"]:
        return {**run, "identity": format2_localisers.upgrade_settings(run["identity"], "crop_")}
    if run["identity"].get("command") == "pgbm-digits":
        run = {**run, "identity": _ROBUST | run["identity"]}
        if run.get("flags") is not None:  # A training flag could choose the model. Naming it keeps the run as it was.
            return {**run, "flags": run["flags"] | {"model": run["identity"]["model"]}}
    return run


def upgrade_results(results: _Json, identity: _Json) -> _Json:
    if results.get("command") == "pgbm-table" and "settings" in results:
        return {**results, "settings": format2_tables.upgrade_settings(results["settings"])}
    if results.get("command") == "pgbm-digits" and "settings" in results:
        return {**results, "settings": _ROBUST | results["settings"]}
    if results.get("command") == "pgbm-localize" and "settings" in results:
        return format2_localisers.upgrade_results(results)
    return results


def upgrade_model(params: Any, metadata: _Json) -> tuple[Any, _Json]:
    match metadata:
        case {"kind": "table", "cleaner": _}:
            return format2_tables.upgrade_model(params, metadata)
        case {"kind": "classifier", "encoding": encoding, "input_shape": shape, "settings": settings}:
            encoding = _encoding(encoding, shape, "scaling" in params)
            return params, {**metadata, "settings": _ROBUST | settings, "encoding": encoding}
        case {"kind": "localiser", "settings": settings, "backbone_digest": _}:
            return params, {**metadata, "settings": format2_localisers.upgrade_settings(settings)}
        case {"kind": "recogniser", "crop": dict(crop)}:
            return params, {**metadata, "crop": upgrade_model(None, crop)[1]}
    return params, metadata


def upgrade_estimator(classes: Collection[str], state: _Json) -> _Json:
    """`state` is the estimator's attributes, and `classes` names its class and that one's bases."""
    model = type(state.get("model_")).__name__
    if "PGBMClassifier" in classes:
        state = state | _arguments(state, model)
    if "PGBMCleaner" in classes or model == "Selector":
        return format2_tables.upgrade_estimator(state)
    if model == "Classifier":
        return {**state, "model_": _pickled_classifier(state["model_"])}
    return state


def pickled_settings(flat: _Json) -> _Json:
    return _ROBUST | flat


def _arguments(state: _Json, kind: str) -> _Json:
    """A training argument could choose the model. With these, a clone trains the model that the estimator has."""
    arguments: _Json = {"sweeps": None} if state["sweeps"] == _SWEEPS else {}
    if kind == "Classifier":
        return arguments | {"model": state["model_"].settings.model}
    return arguments | {"model": "auto"} if kind == "Selector" or state["selects"] is True else arguments


def _encoding(stored: _Json, shape: Sequence[int], is_scaled: bool) -> _Json:
    if is_scaled:
        pixels = stored["levels"] or (stored["white"] == 1 and stored["pixels"])
    else:
        pixels = stored["levels"] or stored["scale"] == 1 or len(shape) > 1
    kept = {name: stored[name] for name in ("scale", "channels_first", "white", "binary", "deep")}
    return kept | {"pixels": pixels, "counts": stored["faint"] and not (is_scaled or pixels)}


def _pickled_classifier(classifier: Any) -> Any:
    """Made anew, which drops the parts that it had cached."""
    fields = _encoding(vars(classifier.encoding), classifier.input_shape, "scaling" in classifier.params)
    return dataclasses.replace(classifier, encoding=type(classifier.encoding)(**fields))
