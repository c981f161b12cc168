"""The kernels and the memory of programs that are compiled for an H100. No card is needed, and nothing is run.

It needs JAX's CUDA plugin and NVIDIA's compiler, as docs/speed.md says.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import optax
from jax.experimental import topologies

from pgbm_experiments.benchmark import samplers, workloads
from pgbm_jax import energy, hardware, inference, learning, models

_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 85000000000 memory_bandwidth: 3352000000000
}
"""
_NO_KERNEL = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple", "while", "call", "opt-barrier"}
_SWEEPS = 100


class Program(NamedTuple):
    """A function of a key and `arguments`, which makes `steps` steps."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    steps: int


def _chains(model: energy.Term, chains: int, steps: int, run: Callable[..., Any]) -> Program:
    key = jax.random.key(0)
    arguments = jax.eval_shape(lambda: (model.init(key), inference.random_state(key, model, (chains,))))
    return Program(lambda key, params, state: run(key, model, params, state), arguments, steps)


def _sparse() -> energy.Term:
    return models.ising(4096, samplers.random_edges(4096, np.random.default_rng(0)))


_sweeps = functools.partial(inference.gibbs_sweep, sweeps=_SWEEPS)
_annealing = functools.partial(inference.anneal, betas=np.geomspace(0.15, 4, _SWEEPS))


def _training_step() -> Program:
    model, key = models.pgbm(784, (500, 500), dtype="bfloat16"), jax.random.key(0)
    algorithm = learning.trainer(learning.Contrastive(model, learning.MeanField(5)), optax.adam(0.01))
    batch = {"v": jax.ShapeDtypeStruct((200, 784), np.float32)}
    return Program(algorithm.step, (jax.eval_shape(algorithm.init, key, model.init(key), batch), batch), 1)


def _restoring() -> Program:
    model = energy.robust(models.rbm(784, 500), image_shape=(28, 28))
    arguments = jax.eval_shape(model.init, jax.random.key(0)), jax.ShapeDtypeStruct((500, 28, 28), np.float32)
    return Program(lambda key, params, x: inference.restore(key, model, params, x, sweeps=_SWEEPS), arguments, _SWEEPS)


PROGRAMS: dict[str, Callable[[], Program]] = {
    "sparse_sweep": lambda: _chains(_sparse(), 16_384, _SWEEPS, _sweeps),
    "dense_site": lambda: _chains(models.dense_potts(250, 21), 200, 250 * _SWEEPS, _sweeps),
    "annealing_sweep": lambda: _chains(_sparse(), 16_384, _SWEEPS, _annealing),
    "training_step": _training_step,
    "restoring_sweep": _restoring,
}


def measure() -> dict[str, float]:
    """For each program, the kernels of one step, and the megabytes of all its buffers."""
    figures = {}
    for name, build in PROGRAMS.items():
        compiled = for_h100(program := build())
        figures[f"h100_{name}_kernels"] = launches(compiled.as_text()) / program.steps
        figures[f"h100_{name}_megabytes"] = workloads.buffer_bytes(compiled) / 1e6
    return figures


def for_h100(program: Program) -> Any:
    """The compiled program."""
    try:
        (device,) = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1").devices
    except (NotImplementedError, RuntimeError) as error:
        raise ValueError(f"Compiling for an H100 needs jax-cuda12-plugin and nvidia-cuda-nvcc-cu12. {error}") from error
    sharding = jax.sharding.SingleDeviceSharding(device)
    arguments = jax.tree.map(
        lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding),
        (jax.random.key(0), *program.arguments),
    )
    # The library asks what it is running on, so nothing that was traced for one answer may serve for the other.
    jax.clear_caches()
    with mock.patch.object(hardware, "is_accelerated", return_value=True):
        lowered = jax.jit(program.function).lower(*arguments)
    jax.clear_caches()
    return lowered.compile({"xla_gpu_autotune_level": "0"})


def launches(hlo: str) -> int:
    """The kernels and copies that a compiled program launches, counted once for each turn of the loops around them."""
    found = re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL)
    bodies = {name: body for _, name, body in found}

    def count(name: str) -> int:
        total = 0
        for line in bodies[name].splitlines():
            operation = re.findall(r" = .*? ([a-z][\w-]*)\(", line)[0]
            total += operation not in _NO_KERNEL
            if operation == "call":
                total += count(re.findall(r"to_apply=%([\w.-]+)", line)[0])
            elif operation == "while":
                (turns,) = re.findall(r'"known_trip_count":\{"n":"(\d+)"', line)
                total += int(turns) * count(re.findall(r"body=%([\w.-]+)", line)[0])
        return total

    return count(next(name for is_entry, name, _ in found if is_entry))
