"""What all commands share: flags made from a config, presets, and plain messages."""

import dataclasses
import logging
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from absl import app, flags

from pgbm_experiments.common import exits, flagfiles, resuming
from pgbm_experiments.common.launch import Launch as Launch
from pgbm_jax.storage import paths
from pgbm_jax.support import configs
from pgbm_jax.support.progress import log

_PRESETS = Path(__file__).parents[1] / "presets"
_DEFINE: dict[type, Callable[..., object]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
_Config = TypeVar("_Config")


def define_flags(defaults: Any, values: flags.FlagValues) -> None:
    """Defines a flag for each setting of a config. If that names `key_flags`, only --helpfull shows the others."""
    key_flags = getattr(defaults, "key_flags", None)
    for name, default, rules in configs.declared(defaults).values():
        section = sys.argv[0] if key_flags is None or name in key_flags else f"{sys.argv[0]}, further settings"
        where: dict[str, Any] = {"flag_values": values, "module_name": section}
        if rules.choices:
            flags.DEFINE_enum(name, default, rules.choices, rules.description, **where)
        elif isinstance(default, tuple):
            flags.DEFINE_list(name, list(map(str, default)), rules.description, **where)
        elif type(default) in _DEFINE:
            _DEFINE[type(default)](name, default, rules.description, **where)
        else:
            raise TypeError(f"The default of {name} must be a bool, a number, a string or a tuple, not {default!r}.")


def given_flags(defaults: Any, values: flags.FlagValues) -> dict[str, Any]:
    """The settings that the command line names."""
    named = [entry for entry in configs.declared(defaults).values() if values[entry.name].present]
    return {name: _typed_like(default, name, values[name].value) for name, default, _ in named}


def _typed_like(default: Any, name: str, value: Any) -> Any:
    """absl reads the items of every list as text."""
    if not (isinstance(default, tuple) and default and (kind := type(default[0])) in (int, float)):
        return value
    try:
        return tuple(map(kind, value))
    except ValueError:
        numbers = "whole numbers" if kind is int else "numbers"
        raise ValueError(f"--{name} takes {numbers} with commas between, not {','.join(value)}.") from None


def configured(defaults: _Config, given: Mapping[str, Any], preset: Mapping[str, Any] | None = None) -> _Config:
    """A checked config, with the given flags over the settings of a preset. A `Launch` in it keeps those flags."""
    if unknown := given.keys() - configs.declared(defaults).keys():
        raise ValueError(f"There is no setting {', '.join(sorted(unknown))}.")
    given = paths.restored(dict(given))
    config: Any = configs.updated(defaults, {**(preset or {}), **given})
    configs.check(config)
    if hasattr(config, "launch"):
        lasting = {name: configs.plain(value) for name, value in given.items() if not hasattr(Launch, name)}
        config = dataclasses.replace(config, launch=dataclasses.replace(config.launch, flags=lasting))
    return config


def recorded(config: Any) -> dict[str, Any]:
    """The settings that results.json lists: those that have an effect on the result."""
    return {name: value for name, value in configs.in_effect(config).items() if not hasattr(Launch, name)}


def refuse_unused(settings: configs.RecipeSettings, given: Mapping[str, Any]) -> None:
    """Refuses flags without effect. The results of formats 1 and 2 list every flag, launch flags too, and pass."""
    if not given.keys() >= configs.flatten(Launch).keys():
        settings.refuse_unused(given)


def read_presets(defaults: Any, folder: str, *names: str) -> dict[str, Any]:
    """The settings in those of the named flagfiles that exist, later ones over earlier ones.

    A preset inherits from another through a line `--flagfile=PATH`, relative to its own folder.
    """
    values = flags.FlagValues()
    paths = [_PRESETS / folder / f"{name}.flags" for name in names]
    define_flags(defaults, values)
    values(["preset", *flagfiles.expanded(f"--flagfile={path}" for path in paths if path.exists())])
    return given_flags(defaults, values)


def require(given: Mapping[str, Any], *names: str) -> None:
    """Refuses a command line that lacks one of these flags."""
    if missing := [f"--{name}" for name in names if not given.get(name)]:
        raise ValueError(f"{' and '.join(missing)} must be given. See --help.")


def train(
    command: str,
    usage: str | None,
    defaults: _Config,
    configure: Callable[..., _Config],
    run: Callable[[_Config, str], object],
) -> None:
    """The `main` of a training command. Settings that are not given come from the workdir, if a run has begun there."""

    def action(given: dict[str, Any], workdir: str) -> None:
        run(resuming.configure(command, configure, given, workdir), workdir)

    main(usage, defaults, action, workdir=True)


def main(
    usage: str | None,
    defaults: Any,
    action: Callable[..., object],
    *,
    arguments: tuple[str, ...] = (),
    workdir: bool = False,
) -> None:
    """Runs `action(given flags, *arguments, [workdir])`. Bad input ends in a message, and never in a traceback."""
    define_flags(defaults, flags.FLAGS)
    if workdir:
        flags.DEFINE_string(
            "workdir", "", "The folder of the run. A run that is there resumes.", module_name=sys.argv[0]
        )
    sys.modules["__main__"].__doc__ = usage

    def guarded(argv: list[str]) -> None:
        _log_plainly()
        with exits.cleanly("Stopped. Run the same command to resume." if workdir else "Stopped."):
            if len(argv) - 1 != len(arguments):
                raise ValueError(f"Expected {' '.join(arguments) or 'only flags'}, not {argv[1:]}. See --help.")
            given = given_flags(defaults, flags.FLAGS)
            if workdir:
                require({"workdir": flags.FLAGS.workdir}, "workdir")
            action(given, *argv[1:], *([flags.FLAGS.workdir] if workdir else []))

    app.run(guarded, flags_parser=_parse)


def _parse(argv: list[str]) -> list[str]:
    try:
        return app.parse_flags_with_usage([argv[0], *flagfiles.expanded(argv[1:])])
    except ValueError as error:
        sys.exit(f"Error: {error}")


class _PlainHandler(logging.StreamHandler):
    """Marks warnings as such, and shows each once, since a folder may be listed twice."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        return f"Warning: {message.removeprefix('Warning: ')}" if record.levelno >= logging.WARNING else message

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._warned:
            super().emit(record)
        if record.levelno >= logging.WARNING:
            self._warned.add(record.getMessage())


def _log_plainly() -> None:
    # Orbax and asyncio log the tracebacks of errors that they also raise.
    logging.getLogger().setLevel(logging.CRITICAL)
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    log.addHandler(_PlainHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
