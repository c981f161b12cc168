"""Timing several implementations of one workload fairly."""

import importlib.util
import statistics
import time
from collections.abc import Iterator, Mapping

from pgbm_jax.support.progress import log, warn

Workload = Iterator[object]
"""Does one round of its work for each `next`."""

# BLAS threads spin for a while after their last product, and would slow whatever runs next.
_SETTLING_SECONDS = 0.2
_SECONDS_FOR_A_COMPARISON = 40  # Later rounds are dropped, so that a slow one cannot hold up the whole run.
_LEAST_ROUNDS = 3  # For a median.


class Timer:
    """Keeps the compile time of each workload whose name begins with "library"."""

    def __init__(self, rounds: int):
        self._rounds = rounds
        self.compile_seconds: dict[str, float] = {}

    def compare(self, workloads: Mapping[str, Workload]) -> dict[str, float]:
        """The median seconds of a round of each workload, after one round to warm up. They take turns."""
        log.info("Timing %s", ", ".join(workloads))
        times: dict[str, list[float]] = {name: [] for name in workloads}
        deadline = time.monotonic() + _SECONDS_FOR_A_COMPARISON
        for done in range(1 + self._rounds):
            if done > _LEAST_ROUNDS and time.monotonic() > deadline:
                break
            for name, workload in workloads.items():
                time.sleep(_SETTLING_SECONDS)
                start = time.perf_counter()
                next(workload)
                times[name].append(time.perf_counter() - start)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        for name in workloads:
            if name.startswith("library"):
                self.compile_seconds[name] = round(max(times[name][0] - medians[name], 0), 2)
        return medians


def has_peer(name: str, *modules: str) -> bool:
    """Whether the modules of a peer are installed. A warning says if they are not."""
    if not (found := all(map(importlib.util.find_spec, modules))):
        warn(f"{name} is not installed, and so is left out. See pgbm-benchmark --help.")
    return found
