import json
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgbm_experiments import benchmark
from pgbm_experiments.benchmark import baselines, workloads
from pgbm_jax import models
from pgbm_jax.inference import gibbs_sweep
from tests.tiny import random_params


def test_the_numpy_sweep_draws_from_the_librarys_distribution(rng):
    model, count = models.supervised_pgbm(3, (2, 2), 3), 200_000
    params = jax.tree.map(np.float32, random_params(model, scale=1.5))
    v, relevant, y = (np.tile(np.float32(row), (count, 1)) for row in ([1, 1, 0], [1, 0, 1], [0, 1, 0]))
    theirs = baselines.gibbs_sweep(rng, workloads.numpy_weights(params), baselines.Chains(v, relevant, y))
    state, order = {"v": v, "z": np.stack([relevant, 1 - relevant], -1), "y": y}, [["h0", "h1"], ["z"], ["v", "y"]]
    ours = gibbs_sweep(jax.random.key(0), model, params, state, order=order)
    first, second = np.hstack(theirs), np.hstack([ours["v"], ours["z"][..., 0], ours["y"]])
    assert_allclose(first.T @ first / count, second.T @ second / count, atol=0.008)


def _large_products(function, *arguments):
    """The products with an axis of 23 inputs that the compiled program runs."""
    lowered = jax.jit(function).lower(*arguments).compile().as_text()
    shapes = dict(re.findall(r"(%[\w.-]+) = \w+\[([\d,]*)\]", lowered))
    products = re.findall(r"(%[\w.-]+) = \S+ dot\((%[\w.-]+),", lowered)
    return sum("23" in f"{shapes[result]},{shapes[left]}".split(",") for result, left in products)


@pytest.mark.optimised
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="It reads the CPU backend's program")
def test_the_update_runs_the_products_that_the_benchmark_credits_it_with():
    sizes, key = workloads.Sizes(inputs=23, hidden=17, batch=12, rows=12), jax.random.key(0)
    (model, params), batch = workloads.pgbm(sizes), workloads.examples(sizes)
    objective = workloads.pgbm_objective(model)
    carry = objective.init(key, params, batch)
    gradient = jax.grad(lambda params, batch: objective.loss(key, params, carry, batch, np.ones(12)).value)
    assert _large_products(gradient, params, batch) == workloads.products_in_update()


@pytest.mark.slow
def test_the_benchmark_writes_every_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(workloads, "SWEEPS", 1)
    benchmark.run(benchmark.Config(output=str(tmp_path / "speed.json"), rounds=1), workloads.Sizes(32, 16, 20, 80, 4))
    results = json.loads((tmp_path / "speed.json").read_text())
    ratios = ("sweep_vs_numpy", "update_share_of_matmul_rate", "rbm_vs_sklearn", "authors_projected_seconds")
    beside = [f"{name}_{kind}" for name in ("sweep_vs_numpy", "rbm_vs_sklearn") for kind in ("ceiling", "bfloat16")]
    assert all(np.isfinite(results[name]) for name in (*ratios, *beside))
    assert "library_sweep" in results["compile_seconds"]
