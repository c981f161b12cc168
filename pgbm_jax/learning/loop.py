"""The one training loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pgbm_jax.energy.terms import Params
from pgbm_jax.learning._feed import Feed
from pgbm_jax.learning._steps import Plan, compiled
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

    As with `jax.jit`, a later call with the same `objective` and `optimiser` objects reuses what this one compiles.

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
    start, run_chunk = compiled(Plan(objective, optimiser, feed.layout, jax.random.key_impl(_typed(key))))
    params = feed.replicate(params)
    optimiser_state, carry = start(start_key, params, feed.chunk(np.arange(feed.count), 0))
    best = (math.inf, params) if validate else None
    state = monitor.resume(_host_copy(TrainState(0, params, optimiser_state, carry, best)))
    moving = feed.replicate(_host_copy((state.params, state.optimiser, state.carry)))
    for epoch in range(int(state.epoch), epochs):
        metrics: dict[str, float] = {}
        for chunk in feed.epoch(np.random.default_rng([*order_key, epoch]).permutation(feed.count)):
            moving, totals, finite = run_chunk(step_key, np.int32(epoch * feed.steps), moving, chunk)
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


def _host_copy(tree: Any) -> Any:
    """A copy that outlives the donation of the device's buffers."""
    return jax.tree.map(np.array, tree)


def _typed(key: Array) -> Array:
    return key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
