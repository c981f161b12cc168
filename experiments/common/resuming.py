"""Takes a run's settings from its workdir, so that it resumes even after a default or a preset has changed."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pgbm_jax.storage import paths
from pgbm_jax.support import configs
from pgbm_jax.support.progress import log, some
from pgbm_jax.workdir import EarlierRun, earlier_run

_Config = TypeVar("_Config")


def configure(command: str, configure: Callable[..., _Config], given: Mapping[str, Any], workdir: str) -> _Config:
    """`configure(**given)`, completed from the run of this command that has begun in `workdir`, if one has.

    If `given` changes a setting or the preset, the stored settings are not taken, so the workdir names the difference.
    """
    earlier = earlier_run(workdir)
    if not earlier or earlier.identity.get("command") != command:
        return configure(**given)
    recorded = {name: configs.plain(value) for name, value in (earlier.flags or {}).items() if name not in given}
    if lost := [f"--{name}={value}" for name, value in recorded.items() if paths.is_short(value)]:
        raise ValueError(f"The run began with {some(lost)}. A workdir holds no absolute path: give each again.")
    if recorded:
        log.info("As when the run began: %s.", some([f"--{name}" for name in recorded]))
    try:
        config = configure(**recorded, **given)
    except configs.UnusedSettingsError as error:  # A user cannot take back a recorded flag.
        config = configure(**{name: value for name, value in recorded.items() if name not in error.names}, **given)
    if earlier.flags is None:
        config = _without_flags(config, given, earlier)
    if _asks_for_another_run(config, given, earlier):
        return config
    stored, today = _with_stored_settings(config, earlier.identity), configs.flatten(config)
    if kept := [f"{name}={value}" for name, value in configs.in_effect(stored).items() if value != today.get(name)]:
        log.info("From the workdir: %s.", some(kept))
    return stored


def _without_flags(config: Any, given: Mapping[str, Any], earlier: EarlierRun) -> Any:
    """For an old run that recorded none. Its results tell its other settings, and today's flags did not begin it."""
    left_out = {*given, *earlier.identity, *_texts(config), *configs.flatten(config.launch)}
    settings = earlier.results.get("settings", {})
    config = configs.updated(config, {name: value for name, value in settings.items() if name not in left_out})
    return dataclasses.replace(config, launch=dataclasses.replace(config.launch, flags=None))


def _with_stored_settings(config: Any, identity: Mapping[str, Any]) -> Any:
    restored = {name: settings.restored(identity) for name, settings in _recipes(config).items()}
    return dataclasses.replace(configs.updated(config, {**identity, **_texts(config)}), **restored)


def _asks_for_another_run(config: Any, given: Mapping[str, Any], earlier: EarlierRun) -> bool:
    """Whether the preset or a flag that decides the result is new. Some old runs have no flags, only their outcome."""
    before = earlier.flags
    if before is None:
        before = {**earlier.identity, "preset": earlier.results.get("settings", {}).get("preset")}
    deciding = earlier.identity.keys() - _texts(config).keys()
    for settings in _recipes(config).values():
        deciding |= configs.declared(settings).keys()
    if given.get("preset") != "auto":
        deciding.add("preset")
    return any(before.get(name) != json.loads(json.dumps(given[name])) for name in deciding & given.keys())


def _texts(config: Any) -> dict[str, Any]:
    """A command's own texts, such as --classes and --crop, name its data. The identity holds only what they led to."""
    return {name: value for name, value in vars(config).items() if isinstance(value, str | tuple)}


def _recipes(config: Any) -> dict[str, configs.RecipeSettings]:
    return {name: value for name, value in vars(config).items() if isinstance(value, configs.RecipeSettings)}
