"""Measures the library's speed against NumPy, scikit-learn and the machine's rate of bare matrix products.

pgbm-benchmark --output=FILE

Run it on an idle machine. It takes two to four minutes.
"""

import dataclasses
import json
import os
import statistics
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import threadpoolctl

from pgbm_experiments import _cli
from pgbm_experiments._cli import log
from pgbm_experiments.benchmark import baselines, workloads
from pgbm_experiments.benchmark.workloads import Sizes, Workload
from pgbm_jax import _files, _settings
from pgbm_jax._settings import setting
from pgbm_jax.hardware import describe_device, product_dtype

_AUTHORS_FLOPS = 1.9e15
_SKLEARN_EPOCHS = 3
_GROWTH = 10
_RESTARTED = "PGBM_BLAS_KERNEL_CHOSEN"
# BLAS threads spin for a while after their last product, and would slow whatever runs next.
_SETTLING_SECONDS = 0.2
_SECONDS_FOR_A_COMPARISON, _LEAST_ROUNDS = 40, 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Where the results go, and how long they are measured."""

    output: str = setting("", "The JSON file to write.")
    rounds: int = setting(9, "How often each side is timed, if time allows. The median counts.", least=1)


def run(config: Config, sizes: Sizes | None = None) -> dict[str, Any]:
    """Measures everything, and returns what it writes."""
    _settings.check(config)
    _cli.require(dataclasses.asdict(config), "output")
    sizes, timer = sizes or Sizes(), _Timer(config.rounds)
    with _files.replacing(Path(config.output)) as partial, partial.open("w", encoding="utf-8") as file:
        figures = _update(timer, sizes)
        product_seconds = (
            sizes.product_flops / max(figures[f"{side}_product_gflops"] for side in ("numpy", "jax")) / 1e9
        )
        figures |= _sweep(timer, sizes, product_seconds) | _rbm(timer, sizes, product_seconds) | _growth(timer, sizes)
        kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        results = {
            **{name: round(value, 3) for name, value in figures.items()},
            "compile_seconds": timer.compile_seconds,
            "default_precision": product_dtype(),
            "blas_kernel": ", ".join(sorted(filter(None, kernels))),
            "device": describe_device(),
        }
        file.write(json.dumps(results, indent=2) + "\n")
    print(*(f"{name}: {value}" for name, value in results.items()), sep="\n")
    return results


class _Timer:
    def __init__(self, rounds: int):
        self._rounds = rounds
        self.compile_seconds: dict[str, float] = {}

    def compare(self, sides: Mapping[str, Workload]) -> dict[str, float]:
        """The median seconds of a round of each side, after one round to warm up. The sides take turns."""
        log.info("Timing %s", ", ".join(sides))
        times: dict[str, list[float]] = {name: [] for name in sides}
        deadline = time.monotonic() + _SECONDS_FOR_A_COMPARISON
        for done in range(1 + self._rounds):
            if done > _LEAST_ROUNDS and time.monotonic() > deadline:
                break
            for name, workload in sides.items():
                time.sleep(_SETTLING_SECONDS)
                start = time.perf_counter()
                next(workload)
                times[name].append(time.perf_counter() - start)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        for name in sides:
            if name.startswith("library"):
                self.compile_seconds[name] = round(max(times[name][0] - medians[name], 0), 2)
        return medians


def _update(timer: _Timer, sizes: Sizes) -> dict[str, float]:
    seconds = timer.compare(
        {
            "library_update": workloads.pgbm_epochs(sizes),
            "numpy_products": workloads.numpy_products(sizes),
            "library_update_bfloat16": workloads.pgbm_epochs(sizes, "bfloat16"),
            "jax_products": workloads.jax_products(sizes),
        }
    )
    bare = {side: sizes.repeats * sizes.product_flops / seconds[f"{side}_products"] for side in ("numpy", "jax")}
    updates_per_second = sizes.rows / sizes.batch / seconds["library_update"]
    rate = updates_per_second * workloads.products_in_update() * sizes.product_flops
    return {
        "update_share_of_matmul_rate": rate / max(bare.values()),
        "update_milliseconds": 1000 / updates_per_second,
        "update_gflops": rate / 1e9,
        "numpy_product_gflops": bare["numpy"] / 1e9,
        "jax_product_gflops": bare["jax"] / 1e9,
        "bfloat16_vs_float32": seconds["library_update"] / seconds["library_update_bfloat16"],
        "authors_projected_seconds": _AUTHORS_FLOPS / bare["numpy"],
    }


def _sweep(timer: _Timer, sizes: Sizes, product_seconds: float) -> dict[str, float]:
    seconds = timer.compare(
        {
            "library_sweep": workloads.library_sweeps(sizes),
            "numpy": workloads.numpy_sweeps(sizes),
            "library_sweep_bfloat16": workloads.library_sweeps(sizes, "bfloat16"),
        }
    )
    return {
        "sweep_vs_numpy": seconds["numpy"] / seconds["library_sweep"],
        "sweep_vs_numpy_ceiling": seconds["numpy"] / (sizes.repeats * workloads.PRODUCTS_IN_SWEEP * product_seconds),
        "sweep_vs_numpy_bfloat16": seconds["numpy"] / seconds["library_sweep_bfloat16"],
        "sweep_milliseconds": 1000 * seconds["library_sweep"] / sizes.repeats,
    }


def _rbm(timer: _Timer, sizes: Sizes, product_seconds: float) -> dict[str, float]:
    sizes = dataclasses.replace(sizes, rows=sizes.rows * 5 // 2)
    seconds = timer.compare(
        {
            "library_rbm": workloads.rbm_epochs(sizes),
            "sklearn": workloads.sklearn_epochs(sizes, _SKLEARN_EPOCHS),
            "library_rbm_bfloat16": workloads.rbm_epochs(sizes, "bfloat16"),
        }
    )
    theirs, products = seconds["sklearn"] / _SKLEARN_EPOCHS, sizes.rows / sizes.batch * workloads.PRODUCTS_IN_RBM_UPDATE
    return {
        "rbm_vs_sklearn": theirs / seconds["library_rbm"],
        "rbm_vs_sklearn_ceiling": theirs / (products * product_seconds),
        "rbm_vs_sklearn_bfloat16": theirs / seconds["library_rbm_bfloat16"],
        "rbm_epoch_seconds": seconds["library_rbm"],
    }


def _growth(timer: _Timer, sizes: Sizes) -> dict[str, float]:
    base = dataclasses.replace(sizes, rows=sizes.rows // 2)
    grown = {
        "base": base,
        "examples": dataclasses.replace(base, rows=_GROWTH * base.rows),
        "inputs": dataclasses.replace(base, inputs=_GROWTH * base.inputs),
    }
    seconds = timer.compare({name: workloads.pgbm_epochs(size) for name, size in grown.items()})
    return {f"growth_with_{name}": seconds[name] / seconds["base"] for name in ("examples", "inputs")}


def _from_flags(given: dict[str, Any]) -> None:
    _cli.require(given, "output")
    # OpenBLAS picks its kernel as it loads, so a better one needs a new process.
    if _RESTARTED not in os.environ and (environment := baselines.best_blas_environment()) != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, {**environment, _RESTARTED: "1"})
    run(Config(**given))


def main() -> None:
    """The pgbm-benchmark command."""
    _cli.main(__doc__, Config(), _from_flags)
