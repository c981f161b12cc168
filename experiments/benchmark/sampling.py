"""The speed of Gibbs sampling on graphs, and what a large graph costs."""

import functools
import time
from typing import Any

import jax
import numpy as np

from pgbm_experiments.benchmark import samplers
from pgbm_experiments.benchmark.samplers import Problem, SamplerSizes
from pgbm_experiments.benchmark.timer import Timer, has_peer
from pgbm_experiments.benchmark.workloads import buffer_bytes
from pgbm_jax import models
from pgbm_jax.energy import lattice_edges
from pgbm_jax.inference import Trace, gibbs_sweep, random_state, sample

_PEER_GENERATORS = ("threefry2x32", "unsafe_rbg")


def measure(timer: Timer, sizes: SamplerSizes) -> dict[str, float]:
    """The speed on each problem, and the cost of two sizes of large graph."""
    problems = samplers.problems(sizes)
    figures = beside_thrml(timer, problems) | _traced(timer, problems)
    for name, side in (("large", sizes.large_side), ("ninth", sizes.large_side // 3)):
        lattice = lattice_edges((side, side), periodic=True)
        for kind, edges in (("lattice", lattice), ("sparse", samplers.random_edges(side**2, np.random.default_rng(0)))):
            figures |= {f"{name}_{kind}_{key}": value for key, value in _cost(side**2, edges).items()}
    return figures


def beside_thrml(timer: Timer, problems: dict[str, Problem]) -> dict[str, float]:
    """Millions of unit updates a second on each problem, beside THRML's with the faster of JAX's generators."""
    generators = _PEER_GENERATORS if has_peer("THRML", "thrml") else ()
    if generators:
        from pgbm_experiments.benchmark import peer
    figures = {}
    for name, problem in problems.items():
        theirs = {f"thrml_{generator}": peer.chains(problem, generator) for generator in generators}
        seconds = timer.compare({f"library_{name}": problem.workload(), **theirs})
        ours = seconds.pop(f"library_{name}")
        figures[f"{name}_million_updates"] = len(problem.biases) * problem.chains * problem.sweeps / ours / 1e6
        if theirs:
            figures[f"{name}_vs_thrml"] = min(seconds.values()) / ours
    return figures


def _traced(timer: Timer, problems: dict[str, Problem]) -> dict[str, float]:
    """The time with a trace of each chain's mean after every sweep or every fifth, over the time of bare sweeps."""
    figures: dict[str, float] = {}
    for name in sorted(problems.keys() & {"lattice", "sparse"}):
        traces = {f"{name}_trace_every_{n}": problems[name].workload(functools.partial(_trace, n)) for n in (1, 5)}
        seconds = timer.compare({"bare": problems[name].workload(), **traces})
        figures |= {f"{title}_over_bare": seconds[title] / seconds["bare"] for title in traces}
    return figures


def _trace(every: int, *arguments: Any, sweeps: int) -> Trace:
    return sample(*arguments, draws=max(sweeps // every, 1), every=every, observe=lambda state: state["s"].mean(1))


def _cost(spins: int, edges: np.ndarray) -> dict[str, float]:
    """From a list of edges to the end of a first sweep, and the memory that the compiled sweep works in."""
    start = time.perf_counter()
    model = models.ising(spins, edges)
    key = jax.random.key(0)
    arguments = model.init(key), random_state(key, model)
    sweep = jax.jit(lambda params, state: gibbs_sweep(key, model, params, state)).lower(*arguments).compile()
    jax.block_until_ready(sweep(*arguments))
    return {"seconds": time.perf_counter() - start, "bytes_an_edge": buffer_bytes(sweep) / len(edges)}
