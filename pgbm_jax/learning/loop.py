"""The one training loop."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pgbm_jax.energy.terms import Params
from pgbm_jax.learning._feed import Chunk, Feed
from pgbm_jax.learning.objective import Objective


class DivergenceError(FloatingPointError):
    """Training produced NaN or infinite parameters."""


class TrainState(NamedTuple):
    """All that training needs to go on after an epoch. `best` is the best validation error and its parameters."""

    epoch: int
    params: Params
    optimiser: optax.OptState
    carry: Any
    best: tuple[float, Params] | None


class Monitor:
    """Hooks for checkpoints and progress. These do nothing."""

    def resume(self, start: TrainState) -> TrainState:
        """The state to go on from, shaped like `start`."""
        return start

    def epoch_ended(self, state: TrainState, metrics: dict[str, float]) -> None:
        """Called after each epoch, and only with finite parameters."""


def train(
    key: Array,
    objective: Objective,
    optimiser: optax.GradientTransformation,
    params: Params,
    data: Any,
    *,
    epochs: int,
    batch_size: int = 100,
    monitor: Monitor | None = None,
    validate: Callable[[Params], float] | None = None,
    validate_every: int = 1,
    devices: Sequence[jax.Device] | None = None,
) -> Params:
    """Minimises an objective, and returns the parameters.

    Args:
        key: Decides the order of the rows and every sample. Each step's key is derived from its number, so a resumed
            run equals an unbroken one.
        objective: The loss.
        optimiser: Any Optax optimiser.
        params: Where to start.
        data: A tree of arrays with one row for each example, such as `{"v": x}` or `Evidence`. It stays on the device,
            unless some array is a `numpy.memmap`: then it is streamed, with the same result.
        epochs: How often each row is visited.
        batch_size: Rows for each update, over all devices. A last, short batch is padded.
        monitor: Receives the state after each epoch, and may supply one to resume from.
        validate: Gives the validation error of parameters. If set, the parameters of the lowest error are returned.
        validate_every: The epochs between calls to `validate`. The last epoch is always validated.
        devices: The devices to split each batch over: by default those of all processes.

    Raises:
        DivergenceError: If a parameter becomes NaN or infinite.
    """
    monitor = monitor or Monitor()
    feed = Feed(data, batch_size, devices or jax.devices())
    # Host copies, because keys and arrays of one process cannot enter a computation that spans several.
    start_key, order_key, step_key = np.asarray(jax.random.key_data(jax.random.split(key, 3)))
    as_key = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(_typed(key)))

    @functools.partial(jax.jit, out_shardings=feed.replicated)
    def start(key: Array, params: Params, chunk: Chunk) -> tuple[Any, Any]:
        return optimiser.init(params), objective.init(as_key(key), params, feed.batch(chunk, 0)[0])

    @functools.partial(jax.jit, out_shardings=feed.replicated, donate_argnums=2)
    def run_chunk(key: Array, epoch: Array, moving: Any, chunk: Chunk) -> tuple[Any, dict[str, Array], Array]:
        @jax.jit  # It is called twice below, and so traced once.
        def step(index: Array, moving: Any) -> tuple[Any, dict[str, Array]]:
            own_key = jax.random.fold_in(as_key(key), epoch * feed.steps + chunk.first_step + index)
            return _update(own_key, objective, optimiser, moving, *feed.batch(chunk, index))

        moving, totals = _repeat(step, chunk.steps, moving, jax.eval_shape(step, chunk.steps, moving)[1])
        return moving, totals, jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(moving[0])]).all()

    params = feed.replicate(params)
    optimiser_state, carry = start(start_key, params, feed.chunk(np.arange(feed.count), 0))
    best = (math.inf, params) if validate else None
    state = monitor.resume(_host_copy(TrainState(0, params, optimiser_state, carry, best)))
    moving = feed.replicate(_host_copy((state.params, state.optimiser, state.carry)))
    for epoch in range(int(state.epoch), epochs):
        metrics: dict[str, float] = {}
        for chunk in feed.epoch(np.random.default_rng([*order_key, epoch]).permutation(feed.count)):
            moving, totals, finite = run_chunk(step_key, np.int32(epoch), moving, chunk)
            if not finite:
                raise DivergenceError(
                    f"Training diverged in epoch {epoch + 1}: some parameters are NaN or infinite. "
                    "Lower the learning rate, or scale the inputs."
                )
            metrics = {name: metrics.get(name, 0) + float(total) / feed.count for name, total in totals.items()}
        state = TrainState(epoch + 1, *_host_copy(moving), state.best)  # type: ignore[call-arg]
        if validate and state.best and (state.epoch % validate_every == 0 or state.epoch == epochs):
            metrics["valid_error"] = error = validate(state.params)
            state = state._replace(best=(error, state.params) if error < state.best[0] else state.best)
        monitor.epoch_ended(state, metrics)
    return jax.tree.map(jnp.asarray, state.best[1] if state.best else state.params)


def _update(
    key: Array, objective: Objective, optimiser: optax.GradientTransformation, moving: Any, batch: Any, weights: Array
) -> tuple[Any, dict[str, Array]]:
    """One step of the parameters, the optimiser's state and the carry, with the metrics summed over the rows."""
    params, optimiser_state, carry = moving

    def evaluate(params: Params) -> tuple[Array, Any]:
        loss = objective.loss(key, params, carry, batch, weights)
        return loss.value, loss

    gradient, loss = jax.grad(evaluate, has_aux=True)(params)
    updates, optimiser_state = optimiser.update(gradient, optimiser_state, params)
    totals = {name: metric * weights.sum() for name, metric in loss.metrics.items()}
    return (optax.apply_updates(params, updates), optimiser_state, loss.carry), totals


def _repeat(step: Callable[[Array, Any], tuple[Any, Any]], count: Any, moving: Any, shapes: Any) -> tuple[Any, Any]:
    """Runs `count` steps and sums their metrics. The count is traced, so a short last chunk compiles nothing new."""

    def accumulate(index: Array, carried: tuple[Any, Any]) -> tuple[Any, Any]:
        moving, totals = step(index, carried[0])
        return moving, jax.tree.map(jnp.add, carried[1], totals)

    return jax.lax.fori_loop(jnp.int32(0), count, accumulate, (moving, jax.tree.map(jnp.zeros_like, shapes)))


def _host_copy(tree: Any) -> Any:
    """A copy that outlives the donation of the device's buffers."""
    return jax.tree.map(np.array, tree)


def _typed(key: Array) -> Array:
    return key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
