"""Progress: a bar on a terminal, and plain lines elsewhere."""

import logging
import sys
import time

import tqdm

log = logging.getLogger("pgbm_jax")
_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, name: str, total: int, unit: str, done: int = 0):
        self._name, self._total, self._unit, self._done, self._logged_at = name, total, unit, done, -float("inf")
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
