"""The library's training loop: epochs, devices, validation and resuming, around the steps of `trainer`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from pgbm_jax.energy.draws import is_key
from pgbm_jax.energy.floats import with_arrays
from pgbm_jax.energy.terms import Params
from pgbm_jax.energy.validation import check_counts
from pgbm_jax.learning._chunks import Plan, compiled
from pgbm_jax.learning._feed import Feed
from pgbm_jax.learning._hosts import host_copy, local_copy
from pgbm_jax.learning.objective import Objective
from pgbm_jax.learning.stepping import StepState, in_use, trainable

_Pending = tuple[int, Array]
"""A chunk's epoch, and whether it left the parameters finite."""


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
    """Hooks for checkpoints, progress and early stopping. By default they do nothing."""

    def resume(self, start: TrainState) -> TrainState:
        """The state to go on from, shaped like `start`."""
        return start

    def epoch_ended(self, state: TrainState, metrics: dict[str, float]) -> bool | None:
        """Called after each epoch, and only with finite parameters. Return True to stop the run.

        `metrics` are means over the epoch's rows. Over several hosts, every process must stop at the same epoch.
        """
        return None


class Stages:
    """Supplies a monitor for each stage of a recipe. These monitors store nothing. A `Workdir`'s save and resume."""

    def monitor(self, name: str, epochs: int, recipe: object = None) -> Monitor:
        """The monitor of the next stage. Its result depends only on the data, the earlier stages and `recipe`."""
        del name, epochs, recipe
        return Monitor()


def train(
    key: Array,
    objective: Objective,
    optimiser: optax.GradientTransformation,
    params: Params,
    data: Any,
    *,
    epochs: int,
    batch_size: int = 100,
    weights: ArrayLike | None = None,
    repeats: int = 1,
    monitor: Monitor | None = None,
    validate: Callable[[Params], float] | None = None,
    validate_every: int = 1,
    devices: Sequence[jax.Device] | None = None,
    measure: Callable[[Params], Mapping[str, Array | float]] | None = None,
) -> Params:
    """Minimises an objective, and returns the parameters.

    As with `jax.jit`, a later call with the same `objective` and `optimiser` objects reuses what this one compiles.

    Args:
        key: Decides the order of the rows and every sample. Each step's key is derived from its number, so a resumed
            run equals an unbroken one.
        objective: The loss.
        optimiser: Any Optax optimiser, as for `trainer`.
        params: Where to start.
        data: A tree of arrays with one row for each example, such as `{"v": x}` or `Evidence`. It stays on the device,
            unless some array is a `numpy.memmap`: then it is streamed, with the same result.
        epochs: How often each row is visited.
        batch_size: Rows for each update, over all devices. A last, short batch is padded.
        weights: How much each row counts, with the shape [rows]. Only their ratios matter. Rows of 0 are left out.
        repeats: Each epoch takes the data this many times over, shuffled as one set. No row is copied.
        monitor: Receives the state after each epoch, may stop the run, and may supply a state to resume from.
        validate: Gives the validation error of parameters. If set, the parameters of the lowest error are returned.
        validate_every: The epochs between calls to `validate`. The last epoch that runs is always validated.
        devices: The devices to split each batch over: by default all devices of all processes.
        measure: Gives further metrics of the parameters after each epoch, as `diagnostics` does.

    Returns:
        The parameters after the last epoch, or with `validate` the best ones.

    Raises:
        ValueError: Before the first step, if the parameters or any row do not suit the model.
        DivergenceError: If a parameter becomes NaN or infinite.

    Example:
        >>> import jax, numpy as np, optax
        >>> from pgbm_jax import learning, models
        >>> model, key, data = models.rbm(4, 2), jax.random.key(0), {"v": np.ones((50, 4))}
        >>> params = learning.train(key, learning.Contrastive(model), optax.adam(0.1), model.init(key), data, epochs=9)
        >>> bool((params["visible_bias"] > 0.5).all())
        True
    """
    check_counts(batch_size=batch_size, repeats=repeats, validate_every=validate_every)
    is_watched = bool(monitor or validate or measure)
    monitor = monitor or Monitor()
    params, data = trainable(params), with_arrays(data)
    feed = Feed(data, batch_size, devices or jax.devices(), repeats, weights)
    objective.check_batch(in_use(params), data, feed.weights)
    # Host copies, because keys and arrays of one process cannot enter a computation that spans several.
    start_key, order_key, step_key = np.asarray(jax.random.key_data(jax.random.split(key, 3)))
    key_impl = jax.random.key_impl(key if is_key(key) else jax.random.wrap_key_data(key))
    start, run_chunk = compiled(Plan(objective, optimiser, (id(objective), id(optimiser)), feed.placement, key_impl))
    first = start(start_key, feed.replicate(params), feed.chunk(np.arange(feed.count), 0))
    best = (math.inf, first.params) if validate else None
    state = monitor.resume(host_copy(TrainState(0, first.params, first.optimiser, first.carry, best)))
    moving = feed.replicate(host_copy(StepState(state.params, state.optimiser, state.carry)))
    pending: _Pending | None = None
    for epoch in range(int(state.epoch), epochs):
        totals = []
        for chunk in feed.epoch(np.random.default_rng([*order_key, epoch]).permutation(feed.count)):
            moving, total, is_finite = run_chunk(step_key, np.int32(epoch * feed.steps), moving, chunk)
            totals.append(total)
            _check(pending)  # Checks the chunk before, so that the device has work while the host waits.
            pending = epoch, is_finite
        if not is_watched and epoch + 1 < epochs:
            continue
        _check(pending)
        metrics = jax.tree.map(lambda *parts: sum(map(float, parts)) / feed.count, *jax.device_get(totals))
        state = state._replace(epoch=epoch + 1, **local_copy(moving)._asdict())
        if measure:
            metrics |= {name: float(value) for name, value in measure(state.params).items()}
        is_due = state.epoch % validate_every == 0 or state.epoch == epochs
        if validate and is_due:
            metrics["valid_error"] = validate(state.params)
            state = _keeping_best(state, metrics["valid_error"])
        if monitor.epoch_ended(state, metrics):
            if validate and not is_due:
                state = _keeping_best(state, validate(state.params))
            break
    return jax.tree.map(jnp.asarray, host_copy(state.best[1] if state.best else state.params))


def _check(pending: _Pending | None) -> None:
    if pending and not pending[1]:
        raise DivergenceError(
            f"Training diverged in epoch {pending[0] + 1}: some parameters are NaN or infinite. "
            "Lower the learning rate, or scale the inputs."
        )


def _keeping_best(state: TrainState, error: float) -> TrainState:
    if state.best and error < state.best[0]:
        return state._replace(best=(error, state.params))
    return state
