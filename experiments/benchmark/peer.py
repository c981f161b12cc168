"""THRML's chains for the samplers' comparison, in the manner of its own examples. It needs the extra "benchmark"."""

import itertools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import thrml
from thrml import models

from pgbm_experiments.benchmark.samplers import Problem
from pgbm_experiments.benchmark.timer import Workload


def chains(problem: Problem, generator: str = "threefry2x32") -> Workload:
    """Each round goes on from the one before, and gives the states of each colour's units, by their numbers.

    A block is a colour from DSATUR, the program is a constant of `jit`, and `vmap` runs the chains.
    """
    is_spin = problem.biases.ndim == 1
    nodes = [thrml.SpinNode() if is_spin else thrml.CategoricalNode() for _ in problem.biases]
    colours = _colours(problem)
    blocks = [thrml.Block([nodes[unit] for unit in units]) for units in colours]
    program = (_ising if is_spin else _potts)(problem, nodes, blocks)
    schedule = thrml.SamplingSchedule(n_warmup=problem.sweeps, n_samples=1, steps_per_sample=1)

    @jax.jit
    @jax.vmap
    def sweep(key: jax.Array, state: list[jax.Array]) -> list[jax.Array]:
        return [samples[0] for samples in thrml.sample_states(key, program, schedule, state, [], blocks)]

    rng = np.random.default_rng(0)
    values, dtype = (2, bool) if is_spin else (problem.biases.shape[1], np.uint8)
    state = [jnp.asarray(rng.integers(values, size=(problem.chains, len(units))), dtype) for units in colours]
    for number in itertools.count():
        state = sweep(jax.random.split(jax.random.key(number, impl=generator), problem.chains), state)
        yield dict(zip(colours, jax.block_until_ready(state), strict=True))


def _colours(problem: Problem) -> list[tuple[int, ...]]:
    graph = nx.empty_graph(len(problem.biases))
    graph.add_edges_from(problem.edges.tolist())
    found = nx.bipartite.color(graph) if nx.is_bipartite(graph) else nx.greedy_color(graph, "DSATUR")
    return [tuple(unit for unit in graph if found[unit] == colour) for colour in sorted(set(found.values()))]


def _ising(problem: Problem, nodes: list, blocks: list[thrml.Block]) -> thrml.BlockSamplingProgram:
    edges = [(nodes[first], nodes[second]) for first, second in problem.edges.tolist()]
    model = models.IsingEBM(nodes, edges, jnp.asarray(problem.biases), jnp.asarray(problem.weights), jnp.ones(()))
    return models.IsingSamplingProgram(model, list(blocks), [])


def _potts(problem: Problem, nodes: list, blocks: list[thrml.Block]) -> thrml.BlockSamplingProgram:
    states = problem.biases.shape[1]
    ends = [thrml.Block([nodes[unit] for unit in units]) for units in problem.edges.T.tolist()]
    factors = [
        models.SquareCategoricalEBMFactor(ends, problem.weights[:, None, None] * jnp.eye(states)),
        models.CategoricalEBMFactor([thrml.Block(nodes)], jnp.asarray(problem.biases)),
    ]
    samplers: list[thrml.AbstractConditionalSampler] = [models.CategoricalGibbsConditional(states) for _ in blocks]
    return thrml.FactorSamplingProgram(thrml.BlockGibbsSpec(list(blocks), []), samplers, factors, [])
