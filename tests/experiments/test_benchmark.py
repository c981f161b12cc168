import contextlib
import importlib.util
import json
import re
import sys
import types

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pgbm_experiments import benchmark
from pgbm_experiments.benchmark import baselines, dense, device, maxcut, samplers, timer, workloads
from pgbm_jax import models
from pgbm_jax.inference import gibbs_sweep
from tests import oracles
from tests.tiny import random_params


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(timer, "_SETTLING_SECONDS", 0)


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
@pytest.mark.parametrize("name", ["lattice", "sparse", "potts", "rbm"])
def test_the_peer_and_the_library_sample_the_same_graph(name, monkeypatch):
    peer = pytest.importorskip("pgbm_experiments.benchmark.peer")
    monkeypatch.setattr(samplers, "POTTS_STATES", 2)
    monkeypatch.setattr(samplers, "_RBM_WEIGHTS", 1.5)
    problem = samplers.problems(samplers.SamplerSizes(3, 20_000, 60, (4, 3), 20_000))[name]
    units, is_spin = len(problem.biases), problem.biases.ndim == 1

    def energy(state):
        fields = (state["s"] * problem.biases).reshape(len(state["s"]), -1).sum(1)
        return oracles.pairwise_energy(problem.weights, problem.edges, state["s"]) - fields

    table = oracles.Table(
        energy, s=2 * oracles.binary_states(units) - 1 if is_spin else oracles.one_hot_states(2, units)
    )
    listed = (table.states["s"] if is_spin else table.states["s"][..., 1]) > 0
    expected = (listed.T * table.probabilities()) @ listed
    theirs = np.zeros((problem.chains, units))
    for members, values in next(peer.chains(problem)).items():
        theirs[:, members] = values
    state = next(problem.workload())
    ours = np.hstack([state[block.name] if is_spin else state[block.name][..., 1] for block in problem.model.blocks])
    for drawn in (theirs, np.float64(ours > 0)):
        assert_allclose(drawn.T @ drawn / len(drawn), expected, atol=0.02)


@pytest.mark.parametrize("with_peer", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_samplers_are_timed_with_or_without_the_peer(with_peer, tmp_path, monkeypatch, caplog):
    if with_peer:
        pytest.importorskip("thrml")
    else:
        monkeypatch.setitem(sys.modules, "thrml", None)
    sizes = samplers.SamplerSizes(4, 2, 4, (4, 3), 2, large_side=12)
    lattice = {"lattice": samplers.problems(sizes)["lattice"]}
    monkeypatch.setattr(samplers, "problems", lambda _: lattice)
    config = benchmark.Config(output=str(tmp_path / "speed.json"), rounds=1, parts=("samplers",))
    results = benchmark.run(config, sampler_sizes=sizes)
    assert results["large_sparse_bytes_an_edge"] > 4 and results["lattice_trace_every_5_over_bare"] > 0
    assert (results.pop("lattice_vs_thrml", 0) > 0) == with_peer and len(results) == 15
    assert ("THRML is not installed" in caplog.text) != with_peer
    with pytest.raises(ValueError, match="not speed"):
        benchmark.run(benchmark.Config(output=config.output, parts=("speed",)))


def test_the_benchmark_writes_every_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "SWEEPS", 1)
    config = benchmark.Config(output=str(tmp_path / "speed.json"), rounds=1, parts=("training",))
    benchmark.run(config, workloads.Sizes(32, 16, 20, 80, 4))
    results = json.loads((tmp_path / "speed.json").read_text())
    ratios = ("sweep_vs_numpy", "update_share_of_matmul_rate", "rbm_vs_sklearn", "authors_projected_seconds")
    beside = [f"{name}_{kind}" for name in ("sweep_vs_numpy", "rbm_vs_sklearn") for kind in ("ceiling", "bfloat16")]
    assert all(np.isfinite(results[name]) for name in (*ratios, *beside))
    assert "library_sweep" in results["compile_seconds"]


def test_the_numpy_loop_and_the_library_sample_the_same_dense_model():
    params, start = dense.problem(3, 3, 30_000)
    ours = next(dense.library_sweeps(params, start))["s"].reshape(-1, 9)
    theirs = next(dense.numpy_sweeps(params, start)).reshape(-1, 9)
    assert_allclose(ours.T @ ours / len(ours), theirs.T @ theirs / len(theirs), atol=0.015)
    assert np.abs(ours.mean(0) - 1 / 3).max() > 0.1


@pytest.mark.slow
def test_both_annealers_find_the_largest_cut_of_a_file(tmp_path, monkeypatch):
    pytest.importorskip("dwave.samplers")
    monkeypatch.setattr(maxcut, "_MULTIPLES", (1,))
    (path := tmp_path / "ring.txt").write_text("5 5\r\n1 2 2\r\n2 3 2\r\n3 4 2\r\n4 5 2\r\n5 1 1\r\n")
    config = benchmark.Config(output=str(tmp_path / "speed.json"), rounds=1, parts=("maxcut",), graphs=(str(path),))
    results = benchmark.run(config, sampler_sizes=samplers.SamplerSizes(chains=2, maxcut_sweeps=200))
    assert results["maxcut_ring_cut"] == results["maxcut_ring_dwave_cut"] == 8  # All but the lightest edge.
    assert results["maxcut_ring_own_betas_cut"] == 8
    path.write_text("5 1\n0 2 1\n")
    with pytest.raises(ValueError, match="two nodes from 1 to 5"):
        benchmark.run(config)


def test_the_device_is_measured_without_its_peers(monkeypatch, caplog):
    for peer in ("torch", "thrml"):
        monkeypatch.setitem(sys.modules, peer, None)
    sizes = device.DeviceSizes(64, 8, workloads.Sizes(8, 4, 4, 8), samplers.SamplerSizes(4, 2, 4))
    figures = device.measure(timer.Timer(1), sizes)
    assert figures["wide_sparse_share_of_bandwidth"] > 0 and figures["wide_rbm_bfloat16_share_of_products"] > 0
    assert "PyTorch is not installed" in caplog.text


class _Tensor(np.ndarray):
    def to(self, device=None):
        return self

    cpu = numpy = to

    def split(self, size):
        return np.split(self, len(self) // size)

    def add_(self, other, alpha):
        self += alpha * other


def _torch_in_numpy(rng):
    """The few calls that the peer makes, so that its arithmetic is checked where PyTorch is not installed."""
    return types.SimpleNamespace(
        device=lambda kind: types.SimpleNamespace(type=kind),
        from_numpy=lambda x: x.view(_Tensor),
        randn=lambda *shape, device: rng.normal(size=shape).view(_Tensor),
        zeros=lambda *shape, device: np.zeros(shape).view(_Tensor),
        randperm=lambda count, device: rng.permutation(count).view(_Tensor),
        autocast=lambda *_, **__: contextlib.nullcontext(),
        bfloat16=None,
        sigmoid=special.expit,
        bernoulli=lambda chances: 1.0 * (rng.random(chances.shape) < chances),
    )


def test_the_pytorch_rbm_learns_its_data(monkeypatch, rng):
    if not importlib.util.find_spec("torch"):
        monkeypatch.setitem(sys.modules, "torch", _torch_in_numpy(rng))
    peer = importlib.import_module("pgbm_experiments.benchmark.torch_peer")
    monkeypatch.setattr(peer, "examples", lambda _: {"v": np.tile(np.float32([1, 1, 0, 0]), (2000, 1))})
    weights, visible_bias, _ = next(peer.rbm_epochs(workloads.Sizes(4, 2, 10, 2000), "float32"))
    assert ((weights.sum(1) / 2 + visible_bias).cpu().numpy() * [1, 1, -1, -1] > 0.3).all()
