"""What all commands share: flags made from a config, plain messages, and clean stops."""

import dataclasses
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, TypeVar

import jax
from absl import app, flags

from pgbm_jax import _settings
from pgbm_jax._settings import setting
from pgbm_jax.workdir import Workdir

log = logging.getLogger("pgbm_jax")
_PRESETS = Path(__file__).parent / "presets"
_Config = TypeVar("_Config")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch:
    """How a training command runs. None of it changes the result beyond rounding."""

    stage_cache: str = setting("", "A folder in which runs share the stages and features that they have in common.")
    checkpoint_seconds: float = setting(10.0, "The least time between checkpoints.")
    compilation_cache: str = setting("", "A folder that keeps compiled programs for later runs.")
    distributed: bool = setting(False, "Join other hosts, which JAX finds by itself on a TPU slice or under Slurm.")
    coordinator: str = setting("", "HOST:PORT of process 0, to join other hosts by hand.")
    process_count: int = setting(1, "With --coordinator: how many processes there are.", least=1)
    process_index: int = setting(0, "With --coordinator: which of them this is.")

    def start(self) -> None:
        """Sets JAX up. Call it before any computation."""
        if self.compilation_cache:
            jax.config.update("jax_compilation_cache_dir", os.path.abspath(self.compilation_cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if self.coordinator:
            jax.distributed.initialize(
                self.coordinator,
                self.process_count,
                self.process_index,
                coordinator_bind_address=self.coordinator,
                cluster_detection_method="deactivate",
            )
        elif self.distributed:
            jax.distributed.initialize()

    def workdir(self, path: os.PathLike[str] | str, identity: dict[str, Any]) -> Workdir:
        cache = self.stage_cache or None
        return Workdir(path, identity, stage_cache=cache, checkpoint_seconds=self.checkpoint_seconds)


def define_flags(defaults: Any, values: flags.FlagValues) -> None:
    """Defines a flag for each setting of a config."""
    definers: dict[type, Callable[..., Any]] = {
        bool: flags.DEFINE_bool,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        str: flags.DEFINE_string,
        tuple: flags.DEFINE_list,
    }
    for name, default, rules in _settings.walk(defaults):
        where: dict[str, Any] = {"flag_values": values, "module_name": sys.argv[0]}
        if rules["choices"]:
            flags.DEFINE_enum(name, default, rules["choices"], rules["description"], **where)
        else:
            shown = list(map(str, default)) if isinstance(default, tuple) else default
            definers[type(default)](name, shown, rules["description"], **where)


def given_flags(defaults: Any, values: flags.FlagValues) -> dict[str, Any]:
    """The settings that the command line names."""
    given = {}
    for name, default, _ in _settings.walk(defaults):
        if values[name].present:
            value: Any = values[name].value
            if isinstance(default, tuple) and default and isinstance(default[0], int):
                if not all(part.isdecimal() for part in value):
                    raise ValueError(f"--{name} takes whole numbers with commas between, not {','.join(value)}.")
                value = tuple(map(int, value))
            given[name] = value
    return given


def configured(defaults: _Config, given: Mapping[str, Any]) -> _Config:
    """A config with the given settings, checked."""
    if unknown := given.keys() - _settings.flatten(defaults).keys():
        raise ValueError(f"There is no setting {', '.join(sorted(unknown))}.")
    config = _settings.updated(defaults, given)
    _settings.check(config)
    return config


def read_presets(defaults: Any, folder: str, *names: str) -> dict[str, Any]:
    """The settings in those of the named flagfiles that exist, later ones over earlier ones.

    The types of the flags are those of `defaults`, so it must hold nothing that a caller gave.
    """
    values, paths = flags.FlagValues(), [_PRESETS / folder / f"{name}.flags" for name in names]
    define_flags(defaults, values)
    values(["preset", *(f"--flagfile={path}" for path in paths if path.exists())])
    return given_flags(defaults, values)


def require(given: Mapping[str, Any], *names: str) -> None:
    if missing := [f"--{name}" for name in names if not given.get(name)]:
        raise ValueError(f"{' and '.join(missing)} must be given. See --help.")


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
        signal.signal(signal.SIGTERM, _stop)
        signal.signal(signal.SIGINT, _stop)
        try:
            if len(argv) - 1 != len(arguments):
                raise ValueError(f"Expected {' '.join(arguments) or 'only flags'}, not {argv[1:]}. See --help.")
            given = given_flags(defaults, flags.FLAGS)
            if workdir:
                require({"workdir": flags.FLAGS.workdir}, "workdir")
            action(given, *argv[1:], *([flags.FLAGS.workdir] if workdir else []))
        except (ValueError, OSError, FloatingPointError, ModuleNotFoundError, MemoryError) as error:
            sys.exit(f"Error: {error}")
        except _Stopped as stop:
            log.warning("Stopped.%s", " Run the same command to resume." if workdir else "")
            sys.exit(128 + stop.args[0])

    app.run(guarded)


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM."""


def _stop(number: int, _: FrameType | None) -> NoReturn:
    raise _Stopped(number)


def _log_plainly() -> None:
    logging.getLogger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
