"""Takes the settings that the user did not give from the workdir, so that a run outlives a change of the defaults."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from pgbm_experiments.common.launch import Launch, recorded_flags
from pgbm_jax.storage import paths
from pgbm_jax.support import configs
from pgbm_jax.support.flat import UnusedSettingsError
from pgbm_jax.support.progress import log, some
from pgbm_jax.workdir import EarlierRun, earlier_run

_Config = TypeVar("_Config")


@contextlib.contextmanager
def with_stored(
    command: str, defaults: _Config, configure: Callable[..., _Config], given: Mapping[str, Any], workdir: str
) -> Iterator[_Config]:
    """Yields `configure(**given)`, completed from the run of this command that has begun in `workdir`, if one has.

    The flags that began the run count as given again, and its settings take the place of today's defaults and presets.
    If `given` changes a setting or the preset, the settings stay today's, so that the workdir names the difference.
    """
    lasting = configs.flatten(defaults).keys() - configs.flatten(Launch()).keys()
    earlier = earlier_run(workdir)
    stored, typed = {}, given
    if earlier and earlier.identity.get("command") == command:
        stored = _stored_settings(defaults, earlier)
        if _asks_for_more(given, earlier, stored):
            stored = {}
        recorded = {name: configs.plain(value) for name, value in (earlier.flags or {}).items() if name in lasting}
        if repeated := [f"--{name}" for name in recorded if name not in given]:
            log.info("As when the run began: %s.", some(repeated))
        typed, given = given, {**recorded, **given}
        if lost := [f"--{name}={value}" for name, value in given.items() if paths.is_short(value)]:
            raise ValueError(f"The run began with {some(lost)}. A workdir holds no absolute path: give each again.")
    try:
        config = configure(**given)
    except UnusedSettingsError as error:  # A recorded flag cannot be left out by the user.
        if error.names & typed.keys():
            raise
        given = {name: value for name, value in given.items() if name not in error.names}
        config = configure(**given)
    now = configs.flatten(config)
    if stored:  # A setting that the run does not record had no effect on it, so no preset may turn it on.
        stored = {**_plain_settings(defaults), **stored}
    kept = {name: value for name, value in stored.items() if name not in given and configs.plain(value) != now[name]}
    if kept:
        log.info("From the workdir: %s.", some([f"{name}={value}" for name, value in kept.items()]))
    token = recorded_flags.set({name: value for name, value in given.items() if name in lasting})
    try:
        yield configs.updated(config, kept)
    finally:
        recorded_flags.reset(token)


def _stored_settings(defaults: Any, earlier: EarlierRun) -> dict[str, Any]:
    """A command's own texts, such as --classes and --crop, name its data: the identity holds what they led to."""
    texts = {field.name for field in dataclasses.fields(defaults) if isinstance(field.default, str | tuple)}
    names = configs.flatten(defaults).keys() - texts
    return {name: value for name, value in earlier.identity.items() if name in names}


def _plain_settings(defaults: Any) -> dict[str, Any]:
    """The defaults of the model's settings, which are the command's groups but for its launch."""
    groups = [group for group in vars(defaults).values() if dataclasses.is_dataclass(group)]
    plain = [configs.flatten(group) for group in groups if not isinstance(group, Launch)]
    return {name: value for settings in plain for name, value in settings.items()}


def _asks_for_more(given: Mapping[str, Any], earlier: EarlierRun, stored: Mapping[str, Any]) -> bool:
    """Whether a flag that decides settings is new. A run begun from Python has no flags, only their outcome."""
    before = earlier.flags
    if before is None:
        before = {**stored, "preset": earlier.results.get("settings", {}).get("preset")}
    deciding = {
        name: value for name, value in given.items() if name in stored or (name == "preset" and value != "auto")
    }
    return any(before.get(name) != value for name, value in json.loads(json.dumps(deciding)).items())
