"""Measures the library's speed against NumPy, scikit-learn, its peers and the machine's own limits.

pgbm-benchmark --output=FILE [--parts=training,samplers,dense,maxcut,device,kernels]

Run it on an idle machine. It takes five to ten minutes. THRML and dwave-samplers are left out unless the extra
"benchmark" is installed, and PyTorch unless that is.
"""

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

import threadpoolctl

from pgbm_experiments.benchmark import baselines, dense, device, kernels, maxcut, sampling, training
from pgbm_experiments.benchmark.samplers import SamplerSizes
from pgbm_experiments.benchmark.timer import Timer
from pgbm_experiments.benchmark.workloads import Sizes
from pgbm_experiments.common import cli
from pgbm_jax.hardware import describe_device, product_dtype
from pgbm_jax.storage import disk
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting

_PARTS = ("training", "samplers", "dense", "maxcut", "device", "kernels")
_RESTARTED = "PGBM_BLAS_KERNEL_CHOSEN"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Where the results go, and how long they are measured."""

    output: str = setting("", "The JSON file to write.")
    rounds: int = setting(9, "How often each workload is timed, if time allows. The median counts.", least=1)
    parts: tuple[str, ...] = setting(_PARTS[:-1], "What to measure. The part kernels needs the CUDA plugin.")
    graphs: tuple[str, ...] = setting((), "Files in Gset's format for maxcut. By default, two graphs are drawn.")


def run(config: Config, sizes: Sizes | None = None, sampler_sizes: SamplerSizes | None = None) -> dict[str, Any]:
    """Measures everything, and returns what it writes."""
    configs.check(config)
    cli.require(dataclasses.asdict(config), "output")
    if not config.parts or set(config.parts).difference(_PARTS):
        raise ValueError(f"parts must be one or more of {', '.join(_PARTS)}, not {', '.join(config.parts) or 'none'}.")
    timer, sampler_sizes = Timer(config.rounds), sampler_sizes or SamplerSizes()
    graphs = maxcut.graphs(config.graphs, sampler_sizes)
    parts = {
        "training": lambda: training.measure(timer, sizes or Sizes()),
        "samplers": lambda: sampling.measure(timer, sampler_sizes),
        "dense": lambda: dense.measure(timer, sampler_sizes),
        "maxcut": lambda: maxcut.measure(timer, graphs, sampler_sizes),
        "device": lambda: device.measure(timer, device.DeviceSizes.of_this_device()),
        "kernels": kernels.measure,
    }
    with disk.replacing(Path(config.output)) as partial, partial.open("w", encoding="utf-8") as file:
        figures = {name: value for part in config.parts for name, value in parts[part]().items()}
        blas = {pool.get("architecture") for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        results = {
            **{name: round(value, 3) for name, value in figures.items()},
            "compile_seconds": timer.compile_seconds,
            "default_precision": product_dtype(),
            "blas_kernel": ", ".join(sorted(filter(None, blas))),
            "device": describe_device(),
        }
        file.write(json.dumps(results, indent=2) + "\n")
    print(*(f"{name}: {value}" for name, value in results.items()), sep="\n")
    return results


def _from_flags(given: dict[str, Any]) -> None:
    cli.require(given, "output")
    # OpenBLAS picks its kernel as it loads, so a better one needs a new process.
    if _RESTARTED not in os.environ and (environment := baselines.best_blas_environment()) != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, {**environment, _RESTARTED: "1"})
    run(Config(**given))


def main() -> None:
    """The pgbm-benchmark command."""
    cli.main(__doc__, Config(), _from_flags)
