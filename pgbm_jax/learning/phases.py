"""The two phases of contrastive learning: inferring what the data hides, and sampling what the model believes."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import _graph
from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.units import Value
from pgbm_jax.inference.exact import _free_energies
from pgbm_jax.inference.tempering import _run_ladder
from pgbm_jax.inference.variational import _settle

_Posterior = tuple[State, State]
"""The statistics of every block, and the natural parameters of those that are not yet sampled."""


class Inference(abc.ABC):
    """A way to infer the blocks that the data does not give."""

    @abc.abstractmethod
    def _infer(self, key: Array, conditioned: Conditioned) -> _Posterior: ...


@dataclasses.dataclass(frozen=True)
class MeanField(Inference):
    """Inference by `mean_field`, with its arguments."""

    sweeps: int = 5
    start: Mapping[str, Value] | None = None
    order: _graph.Order | None = None

    def _infer(self, key: Array, conditioned: Conditioned) -> _Posterior:
        return _settle(conditioned, self.sweeps, self.start, self.order)


@dataclasses.dataclass(frozen=True)
class MixturePosterior(Inference):
    """Draws a mixture's one switch from softmax(-F_r / temperature), and then infers the rest exactly.

    Free energies F_r differ by hundreds, so at temperature 1 one component would take every example.
    """

    switch: str = "z"
    temperature: float = 100.0

    def _infer(self, key: Array, conditioned: Conditioned) -> _Posterior:
        logits = -_free_energies(conditioned, self.switch) / self.temperature
        drawn = jax.nn.one_hot(jax.random.categorical(key, logits), logits.shape[-1])
        observed = {**conditioned.observed, **conditioned.statistics({self.switch: drawn})}
        return _settle(conditioned.observing(observed), 1, None, None)


class NegativePhase(abc.ABC):
    """A way to approximate expectations under the model."""

    def _init(self, key: Array, data: Conditioned) -> Any:
        del key, data

    @abc.abstractmethod
    def _draw(
        self, key: Array, data: Conditioned, posterior: _Posterior, inference: Inference, carry: Any
    ) -> tuple[State, Any]: ...


@dataclasses.dataclass(frozen=True)
class ContrastiveDivergence(NegativePhase):
    """CD-k: sample the inferred blocks, then the observed ones, infer again, and do so `steps` times.

    Blocks named in `mean_of` take their mean in place of a sample, as the paper's inputs do. That suits grey values
    under Bernoulli units, but does not leave the model's distribution unchanged.
    """

    steps: int = 1
    mean_of: tuple[str, ...] = ()

    def _draw(
        self, key: Array, data: Conditioned, posterior: _Posterior, inference: Inference, carry: Any
    ) -> tuple[State, Any]:
        unclamped = data.observing({})

        def step(index: Array | int, posterior: _Posterior) -> _Posterior:
            hidden_key, visible_key, inference_key = jax.random.split(jax.random.fold_in(key, index), 3)
            state = {**posterior[0], **data.samples(hidden_key, posterior[1])}
            for group in _graph.groups(data.model, data.observed):
                naturals = unclamped.naturals(state, group)
                means = unclamped.means({name: naturals[name] for name in group if name in self.mean_of})
                state |= unclamped.samples(visible_key, naturals) | means
            return inference._infer(inference_key, data.observing({name: state[name] for name in data.observed}))

        posterior = step(0, posterior)
        if self.steps > 1:
            posterior = jax.lax.fori_loop(1, self.steps, step, posterior)
        return posterior[0], carry


@dataclasses.dataclass(frozen=True)
class PersistentChains(NegativePhase):
    """Gibbs chains, one for each row of a batch, that start at the data and go on for `steps` sweeps an update."""

    steps: int = 1

    def _init(self, key: Array, data: Conditioned) -> State:
        return data.sweep(key, data.start(), data.groups())[0]

    def _draw(
        self, key: Array, data: Conditioned, posterior: _Posterior, inference: Inference, carry: State
    ) -> tuple[State, State]:
        unclamped = data.observing({})
        groups = unclamped.groups()[::-1]
        for step_key in jax.random.split(key, self.steps):
            carry, naturals = unclamped.sweep(step_key, carry, groups)
        # The last group's conditional mean is at hand, and is less noisy than its sample.
        return {**carry, **unclamped.means({name: naturals[name] for name in groups[-1]})}, carry


@dataclasses.dataclass(frozen=True)
class ParallelTempering(NegativePhase):
    """Persistent chains at several temperatures, as in `tempering_sweep`, which cross between modes sooner."""

    temperatures: int = 10
    steps: int = 1

    def _init(self, key: Array, data: Conditioned) -> State:
        return jax.tree.map(lambda part: jnp.stack([part] * self.temperatures), PersistentChains()._init(key, data))

    def _draw(
        self, key: Array, data: Conditioned, posterior: _Posterior, inference: Inference, carry: State
    ) -> tuple[State, State]:
        ladder = _run_ladder(key, data.observing({}), carry, self.steps)
        return jax.tree.map(lambda part: part[0], ladder), ladder
