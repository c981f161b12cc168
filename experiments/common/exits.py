"""How a command ends early: on bad input, Ctrl-C or SIGTERM, with a message and no traceback."""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

import jax

from pgbm_experiments.common.launch import in_step
from pgbm_jax.support import signals

_BAD_INPUT = (ValueError, OSError, FloatingPointError, ModuleNotFoundError, MemoryError)


@contextlib.contextmanager
def cleanly(when_stopped: str) -> Iterator[None]:
    """Runs a command. Only an error that is no fault of the input keeps its traceback."""
    stops = _stop_on_signals()
    try:
        yield
    except (Exception, _Stopped) as error:
        if stops:  # A library may have turned the stop into an error of its own.
            _end(when_stopped, 128 + stops[0])
        cause = _cause(error)
        if in_step.is_set() and isinstance(error, (*_BAD_INPUT, jax.errors.JaxRuntimeError)):
            _end(f"Error: {cause}\nIf another process of this run ended first, its output names the cause.", 1)
        if isinstance(error, _BAD_INPUT):
            _end(f"Error: {cause}", 1)
        if in_step.is_set():
            _end(traceback.format_exc(), 1)
        raise


def _cause(error: BaseException) -> str:
    """Never empty, though Python's own MemoryError has no text."""
    if isinstance(error, MemoryError):
        return f"Out of memory. Use a smaller input, or a machine with more memory. {error}".strip()
    return str(error).strip() or f"{type(error).__name__}, with no further message."


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM."""


def _stop_on_signals() -> list[int]:
    """Turns Ctrl-C and SIGTERM into `_Stopped`. The list that is returned collects their numbers."""
    stops: list[int] = []

    def stop(number: int, _: FrameType | None) -> NoReturn:
        stops.append(number)
        raise _Stopped

    def stop_again(unraisable: Any) -> None:
        """Python drops what is raised in a finaliser, or in the hook that JAX gives the garbage collector."""
        if unraisable.exc_type is _Stopped:
            threading.Timer(0.01, signal.raise_signal, stops[-1:]).start()
        else:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = stop_again
    for number in signals.STOPS:
        signal.signal(number, stop)
    return stops


def _end(message: str, code: int) -> NoReturn:
    for number in signals.STOPS:  # A second Ctrl-C would only add a traceback.
        signal.signal(number, signal.SIG_IGN)
    print(message, file=sys.stderr, flush=True)
    if in_step.is_set():
        # A plain exit would wait at JAX's shutdown barrier for hosts that are themselves waiting for this one.
        sys.stdout.flush()
        os._exit(code)
    sys.exit(code)
