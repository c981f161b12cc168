"""What the user is told: warnings, and progress as a bar on a terminal and as plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import tqdm

log = logging.getLogger("pgbm_jax")
_SECONDS_BETWEEN_LINES = 10
_NAMES_SHOWN = 5
_Item = TypeVar("_Item")

Say = Callable[[str], object]
"""Takes a sentence on something that was passed over or changed, such as `warn` or a list's `append`."""


def warn(message: str) -> None:
    """Logs a warning, which commands show."""
    log.warning("%s", message)


def quietly(message: str) -> None:
    """Says nothing, where what is passed over is expected or is said elsewhere."""


def some(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


class Progress:
    """Counts `total` units of work, of which some may be `done` already."""

    def __init__(self, name: str, total: int, unit: str, done: int = 0):
        self._name = name
        self._total = total
        self._unit = unit
        self._done = done
        self._logged_at = -float("inf")
        shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO) and done < total
        self._bar = tqdm.tqdm(desc=name, total=total, initial=done, unit=unit) if shown else None

    def advance(self, metrics: dict[str, float] | None = None, count: int = 1) -> None:
        self._done += count
        details = "".join(f", {name} {value:.4g}" for name, value in (metrics or {}).items())
        if self._bar is not None:
            self._bar.set_postfix_str(details[2:], refresh=False)
            self._bar.update(count)
            if self._done >= self._total:
                self._bar.close()
        elif self._done >= self._total or time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            log.info("%s: %s %d of %d%s", self._name, self._unit, self._done, self._total, details)


def counted(images: Collection[_Item], title: str) -> Iterator[_Item]:
    """Each of the images, or of what stands for them, under a progress bar of this title."""
    progress = Progress(title, len(images), "image")
    for image in images:
        yield image
        progress.advance()
