"""From format 1, which release 0.1.0 wrote, to format 2.

That release stored more as it grew, all under one number, so each step fills in only what is missing.
"""

import copy
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from pgbm_jax.migration import format1_defaults as defaults
from pgbm_jax.migration import format1_tables, format2_localisers
from pgbm_jax.storage.digests import crop_identity

_Json = dict[str, Any]

_DEFAULTS_OF_COMMANDS = {
    "pgbm-digits": defaults.CLASSIFIER,
    "pgbm-localize": defaults.LOCALISER,
    "pgbm-recognize": defaults.RECOGNISER,
    "pgbm-density": {},
    "pgbm-table": {"kinds": []},
}
_PREFIXES_OF_GROUPS = {"training": "", "pretraining": "pretrain_", "stack": "stack_", "convolutional": "conv_"}
# Constraints on the training of a localiser's gate. A model that was trained under them predicts without them.
_RETIRED = ("zero_mean", "recentre")


def upgrade_run(run: _Json, names: Collection[str] | None, load_model: Callable[[], Any]) -> _Json:
    command = run["identity"].get("command")
    if not isinstance(command, str) or command not in _DEFAULTS_OF_COMMANDS:  # The run of a user's own program.
        return run
    identity = _DEFAULTS_OF_COMMANDS[command] | run["identity"]
    if names is not None:
        if identity.get("crop", "").startswith("the localiser"):
            del identity["crop"]
            identity |= _crop_identity(load_model)
        # Format 1 also recorded settings that the chosen parts do not have.
        kept = {*names, *format2_localisers.GONE} if command == "pgbm-localize" else names
        identity = {name: value for name, value in identity.items() if name in kept} | _retired(command, identity)
    return {**run, "identity": identity}


def upgrade_results(results: _Json, identity: _Json) -> _Json:
    if "data" in identity:
        results = {"data_digest": identity["data"], **results}
    plain = _DEFAULTS_OF_COMMANDS.get(str(results.get("command")))
    if not plain or "settings" not in results:
        return results
    settings = plain | results["settings"]
    gone = _RETIRED if results["command"] == "pgbm-localize" else ()
    retired = _retired(results["command"], settings)
    kept = {name: value for name, value in settings.items() if name not in gone}
    return {**results, "settings": kept, **({"retired_settings": retired} if retired else {})}


def upgrade_model(params: Any, metadata: _Json) -> tuple[Any, _Json]:
    match metadata:
        case {"kind": "table", "cleaner": _}:
            return format1_tables.upgrade_model(params, metadata)
        case {"kind": "classifier", "settings": settings, "input_shape": shape, "resizes": _}:
            encoding = _encoding(metadata.get("encoding", {}), shape, params.get("scaling"))
            return params, {**metadata, "settings": defaults.CLASSIFIER | settings, "encoding": encoding}
        case {"kind": "localiser", "settings": settings, "backbone_digest": _}:
            return params, {**metadata, "settings": defaults.LOCALISER | settings}
        case {"kind": "recogniser", "settings": settings, "crop": crop}:
            if "localiser" in params:
                localiser, crop = upgrade_model(params["localiser"], crop)
                params = {**params, "localiser": localiser}
            return params, {**metadata, "settings": defaults.RECOGNISER | settings, "crop": crop}
    return params, metadata


def upgrade_estimator(classes: Collection[str], state: _Json) -> _Json:
    """`state` is the estimator's attributes, and `classes` names its class and that one's bases."""
    if "RBM" in classes:
        unseeded = {"random_state_": np.random.RandomState()} if "model_" in state else {}
        state = defaults.RBM_ARGUMENTS | unseeded | state
    if "PGBMClassifier" in classes:
        state = defaults.CLASSIFIER_ARGUMENTS | state
    model = type(state.get("model_")).__name__
    if "PGBMCleaner" in classes or model == "Selector":
        return format1_tables.upgrade_estimator(state)
    if model == "Classifier":
        _upgrade_pickled_encoding(state["model_"], state.get("_kept"))
    return state


class PickledGroup:
    """Takes the attributes of a pickled group of settings, whose class is gone."""


def pickled_settings(state: _Json) -> _Json:
    """The flat settings of a pickled `classifiers.Settings`, which held some in groups and some as pairs."""
    flat = dict(state.get("others", ()))
    for name, value in state.items():
        if name in _PREFIXES_OF_GROUPS:
            flat |= {_PREFIXES_OF_GROUPS[name] + field: own for field, own in vars(value).items()}
        elif name != "others":
            flat[name] = value
    return defaults.CLASSIFIER | flat


def _retired(command: str, settings: _Json) -> _Json:
    """Those that the run used. It cannot go on without them, and its report must not hide them."""
    return {name: settings[name] for name in _RETIRED if command == "pgbm-localize" and settings[name]}


def _encoding(stored: _Json, shape: Sequence[int], scaling: Any) -> _Json:
    """Format 1 derived three fields on each use. Its earliest models also lack "white", and read only 8 bits."""
    encoding = defaults.ENCODING | stored
    white, scale = encoding["white"], encoding["scale"]
    if white is not None:
        is_square = shape[0] >= 100 and math.isqrt(shape[0]) ** 2 == shape[0]
        binary = white == 1 and scale == 1 and not encoding["grey"]
        return encoding | {"pixels": len(shape) > 1 or is_square, "binary": binary, "deep": 255 not in (white, scale)}
    white = 1
    if scaling is not None:  # The moments tell the range of the examples.
        highest = max(scaling["mean"].max(), scaling["deviation"].max())
        fitting = [top for top in (1, 255, 65535) if highest <= top * (1 + 1e-6)]
        white = fitting[0] if fitting and scaling["mean"].min() >= -1e-6 else 0
    return encoding | {"white": white, "pixels": len(shape) > 1, "binary": False, "deep": False}


def _crop_identity(load_model: Callable[[], Any]) -> _Json:
    """Format 1 knew a recogniser's localiser by a digest that only its own code could compute again.

    A finished run holds a copy of that localiser. In an unfinished one, nothing depends on it yet.
    """
    try:
        params, metadata = load_model()
    except (FileNotFoundError, ValueError):
        return {}
    return crop_identity(params["localiser"], metadata["crop"])


def _upgrade_pickled_encoding(classifier: Any, kept: Any) -> None:
    """Gives it the fields of format 2. The earliest classifiers have only the default of their class."""
    stored = vars(classifier.encoding) if "encoding" in vars(classifier) else {}
    scaling = classifier.params.get("scaling")
    if kept and stored.get("white") is None and scaling is None:
        x = np.concatenate([part.x for part in kept])  # The rows tell how they were written.
        stored = {"scale": _integer_scale(x), "grey": bool((x % 1).any()), "white": 1}
    encoding = copy.copy(classifier.encoding)
    vars(encoding).update(_encoding(stored, classifier.input_shape, scaling))
    vars(classifier)["encoding"] = encoding


def _integer_scale(x: np.ndarray) -> float:
    """What format 1 divided such rows by."""
    if x.dtype.kind not in "ui" or x.min() < 0 or x.max() <= 1:
        return 1.0
    return 255.0 if x.max() <= 255 else 65535.0 if x.dtype == np.uint16 else 1.0
