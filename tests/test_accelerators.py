"""What can be checked of GPUs and TPUs without one: that programs lower for them, and what they launch."""

import json
import os
import re
import subprocess
import sys
import types

import jax
import numpy as np
import optax
import pytest

from pgbm_experiments.benchmark import kernels
from pgbm_jax import energy, hardware, inference, learning, models

KEY = jax.random.key(0)
GRAPH = models.ising(25, energy.lattice_edges((5, 5), periodic=True))
POTTS = models.dense_potts(10, 3)


def sampling(model, function):
    return (
        lambda key, params, state: function(key, model, params, state),
        model,
        inference.random_state(KEY, model, (2, 3)),
    )


def training(objective, batch):
    algorithm = learning.trainer(objective, optax.adam(0.1))
    return (
        lambda key, params, batch: algorithm.step(key, algorithm.init(key, params, batch), batch),
        objective.model,
        batch,
    )


def restoring(clean):
    model = energy.robust(clean, image_shape=(4, 4))
    return lambda key, params, x: inference.restore(key, model, params, x), model, np.ones((2, 4, 4), np.float32)


PROGRAMS = {
    "contrastive step": lambda: training(
        learning.Contrastive(models.pgbm(6, (4, 3), dtype="bfloat16")), {"v": np.ones((4, 6), np.float32)}
    ),
    "pseudo-likelihood step": lambda: training(
        learning.PseudoLikelihood(POTTS), inference.random_state(KEY, POTTS, (4,))
    ),
    "sweeps of a graph": lambda: sampling(GRAPH, lambda *given: inference.gibbs_sweep(*given, sweeps=100)),
    "dense sweeps": lambda: sampling(POTTS, inference.gibbs_sweep),
    "annealing": lambda: sampling(GRAPH, lambda *given: inference.anneal(*given, np.linspace(0, 2, 100))),
    "tempering": lambda: sampling(GRAPH, lambda *given: inference.temper(*given, [1, 0.5], tuning_rounds=2)),
    "traces": lambda: sampling(GRAPH, lambda *given: inference.sample(*given, draws=3)),
    "own betas": lambda: sampling(POTTS, inference.anneal),
    "restoring": lambda: restoring(models.rbm(16, 4)),
    "restoring reals": lambda: restoring(models.factor_mixture(16, 2, 5)),
}


def host_calls(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)
    return re.findall(r"callback|stablehlo\.(?:send|recv|infeed|outfeed)", exported.mlir_module())


FURTHER = ("tempering", "own betas", "restoring", "restoring reals")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in FURTHER)) for name in PROGRAMS]
)
def test_a_program_lowers_for_cuda_and_tpu_with_no_call_to_the_host(name, monkeypatch):
    monkeypatch.setattr(hardware, "is_accelerated", lambda: True)
    function, model, values = PROGRAMS[name]()
    assert host_calls(function, KEY, model.init(KEY), values) == []


def test_a_call_to_the_host_would_be_noticed():
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|EmitPython"):
        host_calls(lambda x: jax.pure_callback(np.sin, x, x), np.ones(2, np.float32))


@pytest.mark.parametrize(("capability", "dtype"), [("7.5", "float32"), ("9.0", "bfloat16"), ("10.0", "bfloat16")])
def test_a_gpu_trains_in_bfloat16_if_its_tensor_cores_have_that(capability, dtype, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [types.SimpleNamespace(compute_capability=capability)])
    assert (hardware.product_dtype(), hardware.product_dtype("float32")) == (dtype, "float32")


# The most kernels of one step, and the most megabytes.
BOUNDS = {
    "sparse_sweep": (15, 1000),
    "dense_site": (4, 300),
    "annealing_sweep": (27, 2000),
    "training_step": (120, 40),
    "restoring_sweep": (40, 90),
}


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.skipif("PGBM_CUDA_PLUGIN" not in os.environ, reason="It needs the CUDA plugin, which .ci/run installs")
def test_programs_compile_for_an_h100_within_their_kernels_and_memory(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.environ["PGBM_CUDA_PLUGIN"], "JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    command = [sys.executable, "-m", "pgbm_experiments.benchmark", "--parts=kernels", f"--output={tmp_path}/h100.json"]
    subprocess.run(command, env=environment, check=True)
    results = json.loads((tmp_path / "h100.json").read_text())
    assert BOUNDS.keys() == kernels.PROGRAMS.keys()
    for name, (most_kernels, most_megabytes) in BOUNDS.items():
        assert 1 < results[f"h100_{name}_kernels"] <= most_kernels, name
        assert 1 < results[f"h100_{name}_megabytes"] <= most_megabytes, name


def test_the_kernels_of_a_loop_count_for_each_turn():
    def launches(turns):
        def function(x):
            return jax.lax.fori_loop(0, turns, lambda _, x: jax.numpy.sort(x @ x), x)

        return kernels.launches(jax.jit(function).lower(np.ones((64, 64), np.float32)).compile().as_text())

    assert launches(30) - launches(20) == launches(20) - launches(10) >= 2 * 10
