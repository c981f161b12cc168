"""The speed of a PGBM's and an RBM's training."""

import dataclasses

from pgbm_experiments.benchmark import workloads
from pgbm_experiments.benchmark.timer import Timer
from pgbm_experiments.benchmark.workloads import Sizes

_AUTHORS_FLOPS = 1.9e15  # The products of the authors' back-rand recipe.
_SKLEARN_EPOCHS = 3  # In one `fit`, so that its set-up counts for little.
_GROWTH = 10


def measure(timer: Timer, sizes: Sizes) -> dict[str, float]:
    """Updates, sweeps and epochs beside their baselines, and how the time grows with the data."""
    figures = _update(timer, sizes)
    product_seconds = sizes.product_flops / max(figures[f"{name}_product_gflops"] for name in ("numpy", "jax")) / 1e9
    return figures | _sweep(timer, sizes, product_seconds) | _rbm(timer, sizes, product_seconds) | _growth(timer, sizes)


def _update(timer: Timer, sizes: Sizes) -> dict[str, float]:
    seconds = timer.compare(
        {
            "library_update": workloads.pgbm_epochs(sizes),
            "numpy_products": workloads.numpy_products(sizes),
            "library_update_bfloat16": workloads.pgbm_epochs(sizes, "bfloat16"),
            "jax_products": workloads.jax_products(sizes),
        }
    )
    bare = {name: sizes.repeats * sizes.product_flops / seconds[f"{name}_products"] for name in ("numpy", "jax")}
    updates_per_second = sizes.rows / sizes.batch / seconds["library_update"]
    rate = updates_per_second * workloads.products_in_update() * sizes.product_flops
    return {
        "update_share_of_matmul_rate": rate / max(bare.values()),
        "update_milliseconds": 1000 / updates_per_second,
        "update_gflops": rate / 1e9,
        "numpy_product_gflops": bare["numpy"] / 1e9,
        "jax_product_gflops": bare["jax"] / 1e9,
        "bfloat16_vs_float32": seconds["library_update"] / seconds["library_update_bfloat16"],
        "authors_projected_seconds": _AUTHORS_FLOPS / bare["numpy"],
    }


def _sweep(timer: Timer, sizes: Sizes, product_seconds: float) -> dict[str, float]:
    seconds = timer.compare(
        {
            "library_sweep": workloads.chains(*workloads.pgbm(sizes), sizes.batch, sizes.repeats),
            "numpy": workloads.numpy_sweeps(sizes),
            "library_sweep_bfloat16": workloads.chains(*workloads.pgbm(sizes, "bfloat16"), sizes.batch, sizes.repeats),
        }
    )
    return {
        "sweep_vs_numpy": seconds["numpy"] / seconds["library_sweep"],
        "sweep_vs_numpy_ceiling": seconds["numpy"] / (sizes.repeats * workloads.PRODUCTS_IN_SWEEP * product_seconds),
        "sweep_vs_numpy_bfloat16": seconds["numpy"] / seconds["library_sweep_bfloat16"],
        "sweep_milliseconds": 1000 * seconds["library_sweep"] / sizes.repeats,
    }


def _rbm(timer: Timer, sizes: Sizes, product_seconds: float) -> dict[str, float]:
    sizes = dataclasses.replace(sizes, rows=sizes.rows * 5 // 2)
    seconds = timer.compare(
        {
            "library_rbm": workloads.rbm_epochs(sizes),
            "sklearn": workloads.sklearn_epochs(sizes, _SKLEARN_EPOCHS),
            "library_rbm_bfloat16": workloads.rbm_epochs(sizes, "bfloat16"),
        }
    )
    theirs = seconds["sklearn"] / _SKLEARN_EPOCHS
    products = sizes.rows / sizes.batch * workloads.PRODUCTS_IN_RBM_UPDATE
    return {
        "rbm_vs_sklearn": theirs / seconds["library_rbm"],
        "rbm_vs_sklearn_ceiling": theirs / (products * product_seconds),
        "rbm_vs_sklearn_bfloat16": theirs / seconds["library_rbm_bfloat16"],
        "rbm_epoch_seconds": seconds["library_rbm"],
    }


def _growth(timer: Timer, sizes: Sizes) -> dict[str, float]:
    base = dataclasses.replace(sizes, rows=sizes.rows // 2)
    grown = {
        "base": base,
        "examples": dataclasses.replace(base, rows=_GROWTH * base.rows),
        "inputs": dataclasses.replace(base, inputs=_GROWTH * base.inputs),
    }
    seconds = timer.compare({name: workloads.pgbm_epochs(size) for name, size in grown.items()})
    return {f"growth_with_{name}": seconds[name] / seconds["base"] for name in ("examples", "inputs")}
