"""The speed of Gibbs sampling on graphs, and what a large graph costs."""

import importlib.util
import time

import jax
import numpy as np

from pgbm_experiments.benchmark import samplers
from pgbm_experiments.benchmark.samplers import Problem, SamplerSizes
from pgbm_experiments.benchmark.timer import Timer
from pgbm_experiments.benchmark.workloads import Workload
from pgbm_jax import models
from pgbm_jax.energy import lattice_edges
from pgbm_jax.inference import gibbs_sweep, random_state
from pgbm_jax.support.progress import warn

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
    has_peer = bool(importlib.util.find_spec("thrml"))
    if not has_peer:
        warn("THRML is not installed, and so is left out. To compare with it, install the extra: pgbm-jax[benchmark]")
    figures = {}
    for name, problem in problems.items():
        theirs = _peer_chains(problem) if has_peer else {}
        seconds = timer.compare({f"library_{name}": samplers.library_chains(problem), **theirs})
        ours = seconds.pop(f"library_{name}")
        figures[f"{name}_million_updates"] = problem.updates / ours / 1e6
        if theirs:
            figures[f"{name}_vs_thrml"] = min(seconds.values()) / ours
    return figures


def _traced(timer: Timer, problems: dict[str, Problem]) -> dict[str, float]:
    """The time with a trace of one scalar, over that of the bare sweeps."""
    figures: dict[str, float] = {}
    for name in sorted(problems.keys() & {"lattice", "sparse"}):
        traces = {f"{name}_trace_every_{every}": samplers.library_traces(problems[name], every) for every in (1, 5)}
        seconds = timer.compare({"bare": samplers.library_chains(problems[name]), **traces})
        figures |= {f"{title}_over_bare": seconds[title] / seconds["bare"] for title in traces}
    return figures


def _peer_chains(problem: Problem) -> dict[str, Workload]:
    from pgbm_experiments.benchmark import peer

    return {f"thrml_{generator}": peer.chains(problem, generator) for generator in _PEER_GENERATORS}


def _cost(spins: int, edges: np.ndarray) -> dict[str, float]:
    """From a list of edges to the end of a first sweep, and the memory that the compiled sweep works in."""
    start = time.perf_counter()
    model = models.ising(spins, edges)
    key = jax.random.key(0)
    arguments = model.init(key), random_state(key, model)
    sweep = jax.jit(lambda params, state: gibbs_sweep(key, model, params, state)).lower(*arguments).compile()
    jax.block_until_ready(sweep(*arguments))
    seconds = time.perf_counter() - start
    used = sweep.memory_analysis()
    assert used is not None
    size = used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes
    return {"seconds": seconds, "bytes_an_edge": size / len(edges)}
