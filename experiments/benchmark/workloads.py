"""The work that is timed. Each workload is a generator that does one round of its work for each `next`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.neural_network import BernoulliRBM

from pgbm_experiments.benchmark import baselines
from pgbm_experiments.benchmark.timer import Workload
from pgbm_jax import learning, models
from pgbm_jax.energy import Term, products
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import Trace, gibbs_sweep, random_state

SWEEPS = 5
CLASSES = 10
RATE = 0.01
# In products of one component's size. The RBM has five, of twice that size.
PRODUCTS_IN_SWEEP = 4
PRODUCTS_IN_RBM_UPDATE = 10


@dataclasses.dataclass(frozen=True)
class Sizes:
    """`rows`, a multiple of `batch`, make one round of training, and `repeats` one round of sweeps or products."""

    inputs: int = 784
    hidden: int = 500
    batch: int = 200
    rows: int = 4000
    repeats: int = 100

    @property
    def product_flops(self) -> int:
        return 2 * self.batch * self.inputs * self.hidden


def products_in_update() -> int:
    """Two phases of mean-field at four a sweep, two for the inputs' conditional, and four for the gradient."""
    return 2 * PRODUCTS_IN_SWEEP * SWEEPS + 2 + 4


def pgbm(sizes: Sizes, dtype: str = "float32") -> tuple[Term, Params]:
    model = models.supervised_pgbm(sizes.inputs, (sizes.hidden,) * 2, CLASSES, dtype=dtype)
    return model, model.init(jax.random.key(0))


def pgbm_objective(model: Term) -> learning.Objective:
    negative = learning.ContrastiveDivergence(mean_of=("v",))
    sparsity = learning.Sparsity(("h0", "h1"), 0.15)
    return learning.Contrastive(model, learning.MeanField(SWEEPS), negative, sparsity)


def examples(sizes: Sizes) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    labels = np.eye(CLASSES, dtype=np.float32)[rng.integers(CLASSES, size=sizes.rows)]
    return {"v": rng.random((sizes.rows, sizes.inputs), np.float32), "y": labels}


def pgbm_epochs(sizes: Sizes, dtype: str = "float32") -> Workload:
    model, params = pgbm(sizes, dtype)
    optimiser = optax.chain(learning.weight_decay(model, 1e-3), optax.sgd(RATE, 0.9))
    return _epochs(pgbm_objective(model), optimiser, params, examples(sizes), sizes)


def rbm_epochs(sizes: Sizes, dtype: str = "float32") -> Workload:
    model = models.rbm(sizes.inputs, 2 * sizes.hidden, dtype=dtype)
    objective = learning.Contrastive(model, negative=learning.PersistentChains())
    return _epochs(objective, optax.sgd(RATE), model.init(jax.random.key(0)), {"v": examples(sizes)["v"]}, sizes)


def sklearn_epochs(sizes: Sizes, epochs: int) -> Workload:
    """Each round is one `fit` of several epochs, so that its set-up counts for little."""
    x = examples(sizes)["v"]
    while True:
        yield BernoulliRBM(2 * sizes.hidden, learning_rate=RATE, batch_size=sizes.batch, n_iter=epochs).fit(x)


def chains(model: Term, params: Params, count: int, sweeps: int, advance: Callable[..., Any] = gibbs_sweep) -> Workload:
    """Each round goes on from the state of the last. The parameters are arguments, as they are in training."""
    compiled = jax.jit(lambda key, params, state: advance(key, model, params, state, sweeps=sweeps))
    params, state = jax.device_put(params), random_state(jax.random.key(0), model, (count,))
    for number in itertools.count(1):
        found = jax.block_until_ready(compiled(jax.random.key(number), params, state))
        state = found.state if isinstance(found, Trace) else found
        yield state


def buffer_bytes(compiled: Any) -> int:
    """The memory that a compiled program works in."""
    used = compiled.memory_analysis()
    return used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes


def numpy_weights(params: Params) -> baselines.Weights:
    params = jax.tree.map(np.asarray, params)
    first, second = params["features"]["component0"], params["features"]["component1"]
    filters, hidden, visible = ((first[name], second[name]) for name in ("weights", "hidden_bias", "visible_bias"))
    return baselines.Weights(filters, hidden, visible, params["label"]["weights"], params["label"]["bias"])


def numpy_sweeps(sizes: Sizes) -> Workload:
    weights = numpy_weights(pgbm(sizes)[1])
    rng = np.random.default_rng(0)
    data = examples(sizes)
    v = data["v"][: sizes.batch].round()
    state = baselines.Chains(v, np.ones_like(v), data["y"][: sizes.batch])
    while True:
        for _ in range(sizes.repeats):
            state = baselines.gibbs_sweep(rng, weights, state)
        yield state


def numpy_products(sizes: Sizes) -> Workload:
    v, weights, h = _operands(sizes)
    up, down = np.empty_like(h), np.empty_like(v)
    while True:
        for _ in range(sizes.repeats // 2):
            np.matmul(v, weights, out=up)
            np.matmul(h, weights.T, out=down)
        yield up


def jax_products(sizes: Sizes) -> Workload:
    """Each product reads the one before, so that none is compiled away."""

    @jax.jit
    def repeat(v: jax.Array, weights: jax.Array) -> jax.Array:
        def up_and_down(_: jax.Array, v: jax.Array) -> jax.Array:
            return jnp.einsum("bk,dk->bd", products.matmul(v, weights), weights, precision=products.EXACT)

        return jax.lax.fori_loop(0, sizes.repeats // 2, up_and_down, v)

    v, weights, _ = map(jnp.asarray, _operands(sizes))
    while True:
        yield repeat(v, weights).block_until_ready()


def _operands(sizes: Sizes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights are orthonormal, so that repeated products neither overflow nor underflow."""
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=(sizes.inputs, sizes.hidden)), full_matrices=False)
    v = rng.random((sizes.batch, sizes.inputs), np.float32)
    weights = (left @ right).astype(np.float32)
    return v, weights, v @ weights


def _epochs(objective: learning.Objective, optimiser: Any, params: Params, data: Any, sizes: Sizes) -> Workload:
    """Each round is an epoch of the trainer's steps, on rows in a new order."""
    algorithm = learning.trainer(objective, optimiser)

    @functools.partial(jax.jit, donate_argnums=1)
    def epoch(key: jax.Array, state: learning.StepState, data: Any, batches: jax.Array) -> Any:
        def step(state: learning.StepState, key_and_rows: tuple[jax.Array, jax.Array]) -> Any:
            key, rows = key_and_rows
            return algorithm.step(key, state, jax.tree.map(lambda array: array[rows], data))

        return jax.lax.scan(step, state, (jax.random.split(key, len(batches)), batches))

    rng = np.random.default_rng(0)
    state = jax.jit(algorithm.init)(jax.random.key(0), params, jax.tree.map(lambda array: array[: sizes.batch], data))
    # Through NumPy, which drops weak types: the second round would otherwise compile again.
    state, data = jax.device_put(jax.tree.map(np.array, (state, data)))
    for number in itertools.count(1):
        batches = rng.permutation(sizes.rows).reshape(-1, sizes.batch)
        state, metrics = epoch(jax.random.key(number), state, data, batches)
        yield jax.block_until_ready(metrics)
