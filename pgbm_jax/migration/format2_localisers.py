"""From format 2 to format 3, for localisers. Format 2 could also train a gate over the convolutional RBM on hints."""

from typing import Any

from pgbm_jax.migration import format1_defaults

_Json = dict[str, Any]

GONE = (
    "generative_weight",
    "guidance_weight",
    "collages",
    "continued_share",
    "object_share",
    "clutter_share",
    "background",
)
"""The settings that no longer exist. Prediction never read them."""
_AS_BEFORE = {"box_margin": 0.0, "crop_deviations": 0.0}


def upgrade_settings(stored: _Json, prefix: str = "") -> _Json:
    """Those of a model, or with a `prefix` those that a recogniser's run has of it."""
    kept = {name: value for name, value in stored.items() if name not in [prefix + one for one in GONE]}
    return {prefix + name: value for name, value in _AS_BEFORE.items()} | kept


def upgrade_run(run: _Json) -> _Json:
    identity, flags = upgrade_settings(run["identity"]), run.get("flags")
    if _retired(run["identity"]):  # No run of today has this name, so the workdir refuses to go on.
        identity = {"training": "by hints that this release cannot repeat, though a finished model predicts"} | identity
    if flags is None:
        return {**run, "identity": identity}
    flags = {name: value for name, value in flags.items() if name not in GONE}
    # A training flag could choose the gate. The preset that names it keeps the run as it was.
    if "preset" in flags or identity["features"] != "cdbn":
        flags["preset"] = _preset(identity, flags.get("preset"))
    return {**run, "identity": identity, "flags": flags}


def upgrade_results(results: _Json) -> _Json:
    stored = results["settings"]
    retired = results.get("retired_settings", {}) | _retired(stored)
    settings = upgrade_settings(stored) | {"preset": _preset(stored, stored["preset"])}
    if settings["preset"] != stored["preset"]:
        retired["preset"] = stored["preset"]
    return {**results, "settings": settings, **({"retired_settings": retired} if retired else {})}


def _preset(settings: _Json, stored: str | None) -> str:
    """The stored one, if it still exists and suits these features and this gate."""
    if settings["features"] == "cdbn":
        return stored if stored in ("auto", "paper") else "paper-many-classes"
    if stored in ("dinov2", "objects"):
        return stored
    return "objects" if settings["gate"] == "objects" else "dinov2"


def _retired(stored: _Json) -> _Json:
    """The settings by which a run trained otherwise than its features do today."""
    settings = format1_defaults.LOCALISER | stored
    today = {"generative_weight": 0, "guidance_weight": 1, "rounds": 1}
    if settings["features"] == "cdbn":
        today |= {"generative_weight": 1, "guidance_weight": 0, "collages": False}
    differing = {name: settings[name] for name, value in today.items() if settings[name] != value}
    return {} if settings["gate"] == "objects" else differing
