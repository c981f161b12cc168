"""The compiled part of `train`: a chunk of steps at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgbm_jax.energy.terms import Params
from pgbm_jax.learning._feed import Chunk, Placement
from pgbm_jax.learning.objective import Loss, Objective
from pgbm_jax.learning.stepping import StepState, trainer


@dataclasses.dataclass(frozen=True)
class Plan:
    """The key of the compiled programs. An objective need not be hashable, so its `id` stands for it."""

    objective: Objective = dataclasses.field(compare=False)
    optimiser: optax.GradientTransformation = dataclasses.field(compare=False)
    ids: tuple[int, int]
    placement: Placement
    key_impl: Any


@functools.lru_cache(maxsize=16)
def compiled(plan: Plan) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The programs that give the first state, and that run a chunk of steps."""
    placement = plan.placement
    algorithm = trainer(_Unbiased(plan.objective) if placement.is_weighted else plan.objective, plan.optimiser)
    as_key = functools.partial(jax.random.wrap_key_data, impl=plan.key_impl)

    @functools.partial(jax.jit, out_shardings=placement.replicated)
    def start(key: Array, params: Params, chunk: Chunk) -> StepState:
        return algorithm.init(as_key(key), params, placement.batch(chunk, 0)[0])

    @functools.partial(jax.jit, out_shardings=placement.replicated, donate_argnums=2)
    def run_chunk(key: Array, epoch_start: Array, moving: StepState, chunk: Chunk) -> tuple[StepState, Any, Array]:
        """The next state, the metrics summed over the rows, and whether the parameters are finite."""

        def step(moving: StepState, index: Array) -> tuple[StepState, dict[str, Array]]:
            own_key = jax.random.fold_in(as_key(key), epoch_start + chunk.first_step + index)
            batch, weights = placement.batch(chunk, index)
            moving, metrics = algorithm.step(own_key, moving, batch, weights)
            return moving, {name: metric * weights.sum() for name, metric in metrics.items()}

        # With a fixed count, a GPU need not ask the host at each step whether to go on.
        moving, totals = jax.lax.scan(step, moving, jnp.arange(len(chunk.indices), dtype=jnp.int32))
        finite = [jnp.isfinite(array).all() for array in jax.tree.leaves(moving.params)]
        return moving, jax.tree.map(jnp.sum, totals), jnp.stack(finite).all()

    return start, run_chunk


@dataclasses.dataclass(frozen=True)
class _Unbiased(Objective):
    """Scales a loss by its batch's mean weight. A weighted mean alone lets light rows count fully in small batches."""

    objective: Objective

    def check_batch(self, params: Params, batch: Any, weights: Array | None = None) -> None:
        self.objective.check_batch(params, batch, weights)

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        return self.objective.init(key, params, batch)

    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> Loss:
        loss = self.objective.loss(key, params, carry, batch, weights)
        return loss._replace(value=loss.value * weights.sum() / jnp.maximum((weights > 0).sum(), 1))
