"""Work that fills an accelerator, beside the device's own measured bandwidth and rate of products."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pgbm_experiments.benchmark import samplers, sampling, workloads
from pgbm_experiments.benchmark.timer import Timer, Workload, has_peer
from pgbm_experiments.benchmark.workloads import Sizes
from pgbm_jax import hardware
from pgbm_jax.energy import products

_CALLS = 10  # Of a bare kernel in one round, so that launching them counts for little.


@dataclasses.dataclass(frozen=True)
class DeviceSizes:
    """`values` are copied and squares of `side` multiplied. The defaults take about 4 GB."""

    values: int = 2**28
    side: int = 8192
    rbm: Sizes = Sizes(inputs=4096, hidden=2048, batch=4096, rows=65_536)
    graph: samplers.SamplerSizes = samplers.SamplerSizes(side=64, chains=16_384, sweeps=100)

    @classmethod
    def of_this_device(cls) -> "DeviceSizes":
        if hardware.is_accelerated():
            return cls()
        return cls(2**25, 1024, Sizes(1024, 512, 512, 8192), samplers.SamplerSizes(chains=256, sweeps=20))


def measure(timer: Timer, sizes: DeviceSizes) -> dict[str, float]:
    """The device's limits, and how near to them an RBM's training and the sweeps of a sparse graph come."""
    bare = {dtype: _products(sizes.side, dtype) for dtype in products.DTYPES}
    seconds = timer.compare({"copy": _repeated(lambda x: x + 1, jnp.zeros(sizes.values, jnp.float32)), **bare})
    bandwidth = _CALLS * 2 * 4 * sizes.values / seconds["copy"]  # Four bytes are read, and four written.
    rates = {dtype: _CALLS * 2 * sizes.side**3 / seconds[dtype] for dtype in bare}
    figures = {"device_gigabytes_a_second": bandwidth / 1e9}
    figures |= {f"device_{dtype}_gflops": rate / 1e9 for dtype, rate in rates.items()}
    return figures | _rbm(timer, sizes.rbm, rates) | _sparse(timer, sizes.graph, bandwidth)


def _rbm(timer: Timer, sizes: Sizes, rates: dict[str, float]) -> dict[str, float]:
    if has_torch := has_peer("PyTorch", "torch"):
        from pgbm_experiments.benchmark import torch_peer
    flops = sizes.rows / sizes.batch * workloads.PRODUCTS_IN_RBM_UPDATE * sizes.product_flops
    figures = {}
    for dtype, rate in rates.items():
        name, theirs = f"wide_rbm_{dtype}", {"torch": torch_peer.rbm_epochs(sizes, dtype)} if has_torch else {}
        seconds = timer.compare({f"library_{name}": workloads.rbm_epochs(sizes, dtype), **theirs})
        figures[f"{name}_share_of_products"] = flops / seconds[f"library_{name}"] / rate
        if theirs:
            figures[f"{name}_vs_torch"] = seconds["torch"] / seconds[f"library_{name}"]
    return figures


def _sparse(timer: Timer, sizes: samplers.SamplerSizes, bandwidth: float) -> dict[str, float]:
    problem = samplers.problems(sizes)["sparse"]
    figures = sampling.beside_thrml(timer, {"wide_sparse": problem})
    bytes_an_update = 1 + 2 * len(problem.edges) / len(problem.biases)  # The spin, and each of its neighbours.
    moved = figures["wide_sparse_million_updates"] * 1e6 * bytes_an_update
    return figures | {"wide_sparse_share_of_bandwidth": moved / bandwidth}


def _products(side: int, dtype: str) -> Workload:
    """A permutation, so that repeated products keep their size."""
    factor = jnp.asarray(np.roll(np.eye(side, dtype=np.float32), 1, 0), dtype)
    start = jax.random.normal(jax.random.key(0), (side, side), dtype)
    return _repeated(products.matmul if dtype == "float32" else jnp.matmul, start, factor)


def _repeated(kernel: Callable[..., jax.Array], array: jax.Array, *others: jax.Array) -> Workload:
    compiled = jax.jit(kernel, donate_argnums=0)
    while True:
        for _ in range(_CALLS):
            array = compiled(array, *others)
        yield array.block_until_ready()
