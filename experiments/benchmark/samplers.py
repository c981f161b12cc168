"""The models on which samplers are compared."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from pgbm_experiments.benchmark import workloads
from pgbm_experiments.benchmark.timer import Workload
from pgbm_jax import models
from pgbm_jax.energy import Term, lattice_edges
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import gibbs_sweep

POTTS_STATES = 5
MEAN_DEGREE = 6
_GRAPH_WEIGHTS = 0.3
_RBM_WEIGHTS = 0.1


@dataclasses.dataclass(frozen=True)
class SamplerSizes:
    """The graphs have `side` squared units, and the largest `large_side` squared. `sweeps` make one round."""

    side: int = 64
    chains: int = 32
    sweeps: int = 200
    rbm: tuple[int, int] = (784, 128)
    rbm_chains: int = 100
    large_side: int = 1000
    dense_sites: tuple[int, ...] = (53, 120, 250)
    dense_states: int = 21
    dense_chains: int = 200
    maxcut_side: int = 28
    maxcut_sweeps: int = 1000


class Problem(NamedTuple):
    """A model, and the same as a plain graph. That has spins, or categorical units if its biases have two axes."""

    model: Term
    params: Params
    edges: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    chains: int
    sweeps: int

    def workload(self, advance: Callable[..., Any] = gibbs_sweep) -> Workload:
        return workloads.chains(self.model, self.params, self.chains, self.sweeps, advance)


def problems(sizes: SamplerSizes) -> dict[str, Problem]:
    """Every edge has a weight of its own, and every unit a bias."""
    rng = np.random.default_rng(0)
    units = sizes.side**2
    lattice = lattice_edges((sizes.side,) * 2, periodic=True)
    sparse = random_edges(units, rng)

    def on_graph(model: Term, edges: np.ndarray) -> Problem:
        params = _drawn(model, _GRAPH_WEIGHTS, rng)
        return Problem(model, params, edges, params["bonds"], params["bias"], sizes.chains, sizes.sweeps)

    return {
        "lattice": on_graph(models.ising(units, lattice), lattice),
        "sparse": on_graph(models.ising(units, sparse), sparse),
        "potts": on_graph(models.potts(units, POTTS_STATES, lattice), lattice)._replace(sweeps=sizes.sweeps // 2),
        "rbm": _rbm(sizes, rng),
    }


def random_edges(units: int, rng: np.random.Generator, degree: int = MEAN_DEGREE) -> np.ndarray:
    """Pairs of units drawn uniformly, without loops or repeats."""
    ends = np.sort(rng.integers(units, size=(units * degree // 2, 2)))
    return np.column_stack(np.divmod(np.unique(ends[ends[:, 0] < ends[:, 1]] @ [units, 1]), units))


def _drawn(model: Term, scale: float, rng: np.random.Generator) -> Params:
    shapes = jax.eval_shape(model.init, jax.random.key(0))
    return jax.tree.map(lambda like: scale * rng.standard_normal(like.shape, np.float32), shapes)


def _rbm(sizes: SamplerSizes, rng: np.random.Generator) -> Problem:
    """A binary unit is (1 + s) / 2 for a spin s, which quarters the weights and moves some of them to the biases."""
    inputs, hidden = sizes.rbm
    model = models.rbm(inputs, hidden)
    params = _drawn(model, _RBM_WEIGHTS, rng)
    weights = params["weights"] / 4
    edges = np.indices(sizes.rbm).reshape(2, -1).T + np.array([0, inputs])
    biases = np.append(params["visible_bias"] / 2 + weights.sum(1), params["hidden_bias"] / 2 + weights.sum(0))
    return Problem(model, params, edges, weights.ravel(), biases, sizes.rbm_chains, sizes.sweeps // 4)
