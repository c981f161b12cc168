"""Simulated annealing on MaxCut: the time to the mean cut of dwave-samplers, which has the extra "benchmark"."""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from pgbm_experiments.benchmark.samplers import SamplerSizes, random_edges
from pgbm_experiments.benchmark.timer import Timer, has_peer
from pgbm_jax import inference, models
from pgbm_jax.energy import lattice_edges

_BETAS = (0.15, 4.0)  # Both annealers go from one to the other geometrically. They suit weights of about 1.
# Of the peer's sweeps. The least that reaches its cut is timed.
_MULTIPLES = (0.5, 0.6, 0.7, 0.85, 1, 1.2, 1.4, 2, 2.8, 4)
_OTHER_SCALE = 1e-3 * np.pi  # For the weights under the library's own betas, which are told nothing of it.
_TRIAL_RUNS = 16  # Mean cuts that are averaged to choose among those.
_DENSE_DEGREE = 48  # That of Gset's first graphs.


class Graph(NamedTuple):
    nodes: int
    edges: np.ndarray
    weights: np.ndarray


def read_gset(path: str) -> Graph:
    """After a line with the counts of nodes and edges, each line has two nodes, from 1, and a weight."""
    try:
        header, *lines = Path(path).read_text("utf-8-sig").splitlines()
        nodes, count = map(int, header.split())
        table = np.loadtxt(lines, ndmin=2)
        if table.shape != (count, 3) or not np.isin(table[:, :2], np.arange(nodes) + 1).all():
            raise ValueError(f"It must have {count} lines of two nodes from 1 to {nodes} and a weight.")
    except ValueError as error:
        raise ValueError(f"{path} is no graph in Gset's format. {error}") from error
    return Graph(nodes, table[:, :2].astype(int) - 1, table[:, 2].astype(np.float32))


def graphs(paths: Sequence[str], sizes: SamplerSizes) -> dict[str, Graph]:
    """Those of the files, or else a random graph and a toroidal spin glass."""
    if paths:
        return {Path(path).stem: read_gset(path) for path in paths}
    rng, side = np.random.default_rng(0), sizes.maxcut_side
    dense, torus = random_edges(side**2, rng, _DENSE_DEGREE), lattice_edges((side, side), periodic=True)
    return {
        "random": Graph(side**2, dense, np.ones(len(dense), np.float32)),
        "torus": Graph(side**2, torus, rng.choice(np.array([-1, 1], np.float32), len(torus))),
    }


def measure(timer: Timer, problems: dict[str, Graph], sizes: SamplerSizes) -> dict[str, float]:
    """For each graph, the library's sweeps, seconds and mean cut, beside the peer's. Cuts are the timed rounds'."""
    has_dwave = has_peer("dwave-samplers", "dimod", "dwave", "dwave.samplers")
    figures: dict[str, float] = {}
    for title, graph in problems.items():
        name, runs = f"maxcut_{title}", {}
        if has_dwave:
            runs[f"{name}_dwave"] = peer_cuts(graph, sizes.chains, sizes.maxcut_sweeps)
        goal = _trial(runs[f"{name}_dwave"]) if has_dwave else None
        for own, own_betas in ((name, False), (f"{name}_own_betas", True)):
            cuts_at = functools.partial(library_cuts, graph, sizes.chains, own_betas=own_betas)
            sweeps = sizes.maxcut_sweeps if goal is None else _fewest(cuts_at, goal, sizes.maxcut_sweeps)
            figures[f"{own}_sweeps"], runs[f"library_{own}"] = sweeps, cuts_at(sweeps, _TRIAL_RUNS)
        jax.clear_caches()  # So that the first round compiles.
        cuts: dict[str, list[float]] = {who: [] for who in runs}
        seconds = timer.compare({who: map(cuts[who].append, run) for who, run in runs.items()})
        for who in runs:
            own = who.removeprefix("library_")
            figures |= {f"{own}_seconds": seconds[who], f"{own}_cut": statistics.mean(cuts[who])}
            if has_dwave and own != who:
                figures[f"{own}_vs_dwave"] = seconds[f"{name}_dwave"] / seconds[who]
    return figures


def library_cuts(
    graph: Graph, chains: int, sweeps: int, first_seed: int = 0, own_betas: bool = False
) -> Iterator[float]:
    """The mean cut of one run after another."""
    model = models.ising(graph.nodes, graph.edges)
    scale = _OTHER_SCALE if own_betas else 1
    params = {"bonds": -np.float32(scale) * graph.weights, "bias": np.zeros(graph.nodes, np.float32)}
    schedule: dict[str, Any] = {"sweeps": sweeps} if own_betas else {"betas": np.geomspace(*_BETAS, sweeps)}
    for seed in itertools.count(first_seed):
        start = {"s": np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), (chains, graph.nodes))}
        yield _mean_cut(graph, inference.anneal(jax.random.key(seed), model, params, start, **schedule).energy / scale)


def peer_cuts(graph: Graph, chains: int, sweeps: int) -> Iterator[float]:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    model = dimod.BQM.from_numpy_vectors(np.zeros(graph.nodes), (*graph.edges.T, graph.weights), 0, dimod.SPIN)
    for seed in itertools.count():
        found = SimulatedAnnealingSampler().sample(
            model, num_reads=chains, num_sweeps=sweeps, beta_range=_BETAS, seed=seed
        )
        yield _mean_cut(graph, found.record.energy)


def _mean_cut(graph: Graph, energies: jax.Array) -> float:
    return float(graph.weights.sum() - np.asarray(energies, float).mean()) / 2


def _fewest(cuts_at: Callable[[int], Iterator[float]], goal: float, sweeps: int) -> int:
    """The first multiple of `sweeps` whose mean cut reaches the goal, or else the last."""
    counts = [round(multiple * sweeps) for multiple in _MULTIPLES]
    return next((count for count in counts if _trial(cuts_at(count)) >= goal), counts[-1])


def _trial(cuts: Iterator[float]) -> float:
    return statistics.mean(itertools.islice(cuts, _TRIAL_RUNS))
