"""One step of training as a pure function, for any loop to call."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgbm_jax.energy.floats import as_batch, as_floats, with_arrays
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning.objective import STAND_IN, Loss, Objective, level


class StepState(NamedTuple):
    """What one step hands to the next.

    Attributes:
        params: The parameters.
        optimiser: The optimiser's state.
        carry: The objective's state, such as persistent chains.
    """

    params: Params
    optimiser: optax.OptState
    carry: Any


class Trainer(NamedTuple):
    """The two pure functions that `trainer` returns.

    Attributes:
        init: `init(key, params, batch)` gives the first `StepState`.
        step: `step(key, state, batch, weights=None)` gives the next state, and a dictionary of scalar metrics.
            `weights` has shape [rows], and is 0 for rows that only pad the batch.
    """

    init: Callable[[Array, Params, Any], StepState]
    step: Callable[..., tuple[StepState, dict[str, Array]]]


def trainer(objective: Objective, optimiser: optax.GradientTransformation) -> Trainer:
    """Training as a pure `init` and `step`, which work under `jit`, `scan` and `vmap`. `train` is a loop over them.

    Args:
        objective: The loss.
        optimiser: Any Optax optimiser. If it takes them, it gets `value`, `grad`, `value_fn`, `grad_fn` and `obj_fn`,
            all on the step's own batch and key, and also the `batch`.

    Returns:
        A `Trainer`. Its batches are trees of arrays with a leading axis of rows, such as `{"v": x}` or `Evidence`.

    Example:
        >>> import jax, numpy as np, optax
        >>> from pgbm_jax import learning, models
        >>> model, key, batch = models.rbm(4, 2), jax.random.key(0), {"v": np.ones((8, 4))}
        >>> algorithm = learning.trainer(learning.Contrastive(model), optax.sgd(0.1))
        >>> state = algorithm.init(key, model.init(key), batch)
        >>> state, metrics = jax.jit(algorithm.step)(key, state, batch)
        >>> bool(state.params["visible_bias"].sum() > 0), list(metrics)
        (True, ['reconstruction'])
    """

    def init(key: Array, params: Params, batch: Any) -> StepState:
        objective.check_batch(in_use(params), batch)
        params, batch = jax.tree.map(jnp.asarray, (trainable(params), as_batch(batch)))
        return StepState(params, optimiser.init(params), objective.init(key, in_use(params), batch))

    def step(
        key: Array, state: StepState, batch: Any, weights: Array | None = None
    ) -> tuple[StepState, dict[str, Array]]:
        objective.check_batch(in_use(state.params), batch, weights)
        state = state._replace(params=trainable(state.params))
        batch = jax.tree.map(jnp.asarray, as_batch(batch))
        counted = (
            jnp.ones(len(jax.tree.leaves(batch)[0])) if weights is None else jnp.asarray(as_floats(weights), float)
        )

        def evaluate(params: Params) -> tuple[Array, Loss]:
            loss = objective.loss(key, params, state.carry, batch, counted)
            return loss.value, loss

        def value_at(params: Params) -> Array:
            """The loss's stand-in, if it has one, with the gradient of the true loss."""
            value, loss = evaluate(params)
            return jax.lax.stop_gradient(level(loss)) + (value - jax.lax.stop_gradient(value))

        gradient, loss = jax.grad(evaluate, has_aux=True)(in_use(state.params))
        extras = {
            "value": level(loss),
            "grad": gradient,
            "batch": batch,
            "value_fn": value_at,
            "obj_fn": value_at,
            "grad_fn": lambda params, _: jax.grad(value_at)(params),
        }
        updates, optimiser_state = _update(optimiser, gradient, state, extras)
        metrics = {name: metric for name, metric in loss.metrics.items() if name != STAND_IN}
        return StepState(optax.apply_updates(state.params, updates), optimiser_state, loss.carry), metrics

    return Trainer(init, step)


def trainable(params: Params) -> Params:
    """Parameters that can have a gradient: floats, in place of any integers."""
    return jax.tree.map(as_floats, with_arrays(params))


def in_use(params: Params) -> Params:
    """The parameters that the loss reads: under Lookahead, the fast ones."""
    return params.fast if isinstance(params, optax.LookaheadParams) else params


def _update(
    optimiser: optax.GradientTransformation, gradient: Params, state: StepState, extras: dict[str, Any]
) -> tuple[Params, optax.OptState]:
    """Updates with those extra arguments that the optimiser accepts. A chain hides its members' signatures."""
    try:
        return optimiser.update(gradient, state.optimiser, state.params, **extras)
    except TypeError as error:
        # Python may end with "Did you mean 'value'?", of an argument that is wanted.
        kept = {name: extra for name, extra in extras.items() if not re.search(rf"'{name}'(?!\?)", str(error))}
        if "unexpected keyword argument" not in str(error).lower() or len(kept) == len(extras):
            raise
    return _update(optimiser, gradient, state, kept)
