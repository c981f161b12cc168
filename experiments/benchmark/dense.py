"""Gibbs sweeps of a dense Potts model, beside a NumPy loop over its sites."""

import math

import numpy as np

from pgbm_experiments.benchmark import workloads
from pgbm_experiments.benchmark.samplers import SamplerSizes
from pgbm_experiments.benchmark.timer import Timer, Workload
from pgbm_jax import models
from pgbm_jax.energy.terms import Params

_SWEEPS = 10  # In one round.


def measure(timer: Timer, sizes: SamplerSizes) -> dict[str, float]:
    """For each number of sites, the time of a sweep and its speed over NumPy's. Then the power by which it grows."""
    figures: dict[str, float] = {}
    times = []
    for sites in sizes.dense_sites:
        params, start = problem(sites, sizes.dense_states, sizes.dense_chains)
        name = f"dense_potts_{sites}"
        seconds = timer.compare(
            {f"library_{name}": library_sweeps(params, start), "numpy": numpy_sweeps(params, start)}
        )
        times.append(seconds[f"library_{name}"])
        figures |= {
            f"{name}_milliseconds": 1000 * times[-1] / _SWEEPS,
            f"{name}_vs_numpy": seconds["numpy"] / times[-1],
        }
    return figures | {"dense_potts_power": math.log(times[-1] / times[0], sizes.dense_sites[-1] / sizes.dense_sites[0])}


def problem(sites: int, states: int, chains: int) -> tuple[Params, np.ndarray]:
    """Symmetric couplings that give fields of about 1, and a one-hot start."""
    rng = np.random.default_rng(0)
    halves = rng.standard_normal((sites, states, sites, states), np.float32) / math.sqrt(2 * sites)
    halves[np.arange(sites), :, np.arange(sites)] = 0
    halves = halves.reshape(sites * states, -1)
    params = {"couplings": halves + halves.T, "bias": rng.standard_normal((sites, states), np.float32)}
    return params, np.eye(states, dtype=np.float32)[rng.integers(states, size=(chains, sites))]


def library_sweeps(params: Params, start: np.ndarray) -> Workload:
    """The chains are as many as those of `start`, and begin at random too."""
    return workloads.chains(models.dense_potts(*start.shape[1:]), params, len(start), _SWEEPS)


def numpy_sweeps(params: Params, start: np.ndarray) -> Workload:
    """One product for each site's fields, and a draw by inverting their distribution function."""
    rng = np.random.default_rng(0)
    chains, sites, states = start.shape
    x, one_hot = start.copy(), np.eye(states, dtype=np.float32)
    rows = params["couplings"].reshape(sites, states, -1)
    while True:
        for site in list(range(sites)) * _SWEEPS:
            logits = params["bias"][site] - x.reshape(chains, -1) @ rows[site].T
            edges = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
            x[:, site] = one_hot[(edges[:, :-1] < rng.random((chains, 1), np.float32) * edges[:, -1:]).sum(1)]
        yield x
