"""The two phases of contrastive learning: inferring what the data hides, and sampling what the model believes."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import draws, graph
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import select
from pgbm_jax.energy.units import Statistics, Value
from pgbm_jax.energy.validation import check_counts
from pgbm_jax.inference.exact import free_energy_by_state
from pgbm_jax.inference.paths import neutral_base
from pgbm_jax.inference.tempering import even_betas, run_ladder, swap_rates
from pgbm_jax.inference.variational import run_mean_field


class Posterior(NamedTuple):
    """What an `Inference` finds.

    Attributes:
        state: The statistics of every block, by name. `data.start(values)` makes them from values.
        naturals: The natural parameters of the blocks whose statistics are expectations, from which contrastive
            divergence samples them. Blocks that are left out count as sampled already.
    """

    state: State
    naturals: State


class Inference(abc.ABC):
    """A way to infer the blocks that the data does not give: the positive phase. Subclass it with `infer`.

    Example:
        >>> from pgbm_jax import inference, learning
        >>> class Sampled(learning.Inference):
        ...     def infer(self, key, data):
        ...         start = data.values(data.start())
        ...         drawn = inference.gibbs_sweep(key, data.model, data.params, start, data.evidence, sweeps=5)
        ...         return learning.Posterior(data.start(drawn), naturals={})
    """

    @abc.abstractmethod
    def infer(self, key: Array, data: Conditioned) -> Posterior:
        """The posterior of each row of `data`, which holds the model, its parameters and a batch."""


@dataclasses.dataclass(frozen=True)
class MeanField(Inference):
    """Inference by `mean_field`, with its arguments."""

    sweeps: int = 5
    start: Mapping[str, Value] | None = None
    order: graph.Order | None = None

    def infer(self, key: Array, data: Conditioned) -> Posterior:
        return Posterior(*run_mean_field(data, self.sweeps, self.start, self.order))


@dataclasses.dataclass(frozen=True)
class MixturePosterior(Inference):
    """Draws a mixture's one switch from softmax(-F_r / temperature), and then infers the rest exactly.

    Free energies F_r differ by hundreds, so at temperature 1 one component would take every example (Nair and Hinton,
    2008).
    """

    switch: str = "z"
    temperature: float = 100.0

    def infer(self, key: Array, data: Conditioned) -> Posterior:
        logits = -free_energy_by_state(data, self.switch) / self.temperature
        drawn = jax.nn.one_hot(jax.random.categorical(key, logits), logits.shape[-1])
        observed = {**data.observed, **data.statistics({self.switch: drawn})}
        return MeanField(sweeps=1).infer(key, data.observing(observed))


class NegativePhase(abc.ABC):
    """A way to approximate expectations under the model. Subclass it with `draw`, and `init` if it keeps chains.

    Example:
        >>> from pgbm_jax import inference, learning
        >>> class FromNoise(learning.NegativePhase):
        ...     def draw(self, key, data, posterior, positive, carry):
        ...         start = inference.random_state(key, data.model, batch_shape=(500,))
        ...         drawn = inference.gibbs_sweep(key, data.model, data.params, start, sweeps=20)
        ...         return data.statistics(drawn), carry
    """

    reconstructs: ClassVar[bool] = False
    """Whether each sample comes from the row in its place. If not, the reconstruction error is measured apart."""

    def init(self, key: Array, data: Conditioned) -> Any:
        """The tree of arrays to carry into the first step, given the first batch."""
        del key, data

    def metrics(self, data: Conditioned, carry: Any) -> dict[str, Array]:
        """Scalars to report on what `draw` carries."""
        del data, carry
        return {}

    @abc.abstractmethod
    def draw(
        self, key: Array, data: Conditioned, posterior: Posterior, inference: Inference, carry: Any, /
    ) -> tuple[State, Any]:
        """Samples the model.

        Args:
            key: The random key of this step.
            data: The model, its parameters and the batch.
            posterior: What `inference` found for the batch.
            inference: The objective's positive phase.
            carry: What `init` or the step before returned.

        Returns:
            The statistics of every block, and the next carry. There may be any number of rows. Padded maps must have
            the padding of `data.with_rows(rows)`.
        """


@dataclasses.dataclass(frozen=True)
class ContrastiveDivergence(NegativePhase):
    """CD-k (Hinton, 2002): sample the inferred blocks, then the observed ones, infer again, and do so `steps` times.

    Blocks named in `mean_of` take their mean in place of a sample, as the paper's inputs do. That suits grey values
    under Bernoulli units, but does not leave the model's distribution unchanged. A random `sampled_share` of their
    units are sampled all the same, which gives the samples the grain that noisy data has.
    """

    reconstructs = True
    steps: int = 1
    mean_of: tuple[str, ...] = ()
    sampled_share: float = 0.0

    def draw(
        self, key: Array, data: Conditioned, posterior: Posterior, inference: Inference, carry: Any
    ) -> tuple[State, Any]:
        unclamped = data.observing({})

        def step(index: Array | int, posterior: Posterior) -> Posterior:
            hidden_key, visible_key, inference_key = jax.random.split(jax.random.fold_in(key, index), 3)
            state: State = {**posterior.state, **data.samples(hidden_key, posterior.naturals)}
            for group in graph.groups(data.model, [name for name in data.observed if name not in data.context]):
                state, naturals = unclamped.sweep(visible_key, state, graph.by_colour([group], data.colouring))
                means = unclamped.means({name: naturals[name] for name in group if name in self.mean_of})
                for name, mean in means.items():
                    state = {**state, name: self._partly_sampled(unclamped, visible_key, name, state[name], mean)}
            return inference.infer(inference_key, data.observing({name: state[name] for name in data.observed}))

        posterior = step(0, posterior)
        if self.steps > 1:
            posterior = jax.lax.fori_loop(1, self.steps, step, posterior)
        return posterior.state, carry

    def _partly_sampled(
        self, data: Conditioned, key: Array, name: str, drawn: Statistics, mean: Statistics
    ) -> Statistics:
        if not self.sampled_share:
            return mean
        is_sampled = draws.uniform(jax.random.fold_in(data.keys(key)[name], 1), data.shape(name)) < self.sampled_share
        return select(is_sampled, drawn, mean)


@dataclasses.dataclass(frozen=True)
class PersistentChains(NegativePhase):
    """Persistent contrastive divergence (PCD; Tieleman, 2008): Gibbs chains that go on from one update to the next.

    They start at the rows of the first batch.

    Attributes:
        steps: Sweeps for each update.
        chains: How many chains there are, whatever the batch size. By default, as many as the first batch has rows.
        restarts: The share of the chains that begin again at each update, from noise. The model then learns to
            lead noise to the data, at a small cost in likelihood.
    """

    steps: int = 1
    chains: int | None = None
    restarts: float = 0.0

    def __post_init__(self) -> None:
        check_counts(steps=self.steps, chains=self.chains)

    def init(self, key: Array, data: Conditioned) -> State:
        rows = data.with_rows(self.chains) if self.chains else data
        return rows.sweep(key, rows.start(), rows.groups())[0]

    def draw(
        self, key: Array, data: Conditioned, posterior: Posterior, inference: Inference, carry: State
    ) -> tuple[State, State]:
        unclamped = data.observing({}).with_rows(len(jax.tree.leaves(carry)[0]))
        groups = unclamped.groups()[::-1]
        if self.restarts:
            key, restart_key = jax.random.split(key)
            carry = _restarted(restart_key, unclamped, carry, self.restarts)
        for step_key in jax.random.split(key, self.steps):
            carry, naturals = unclamped.sweep(step_key, carry, groups)
        # The last group's conditional mean is at hand, and is less noisy than its sample.
        means = unclamped.holding(groups[-1], carry).means({name: naturals[name] for name in groups[-1]})
        return {**carry, **means}, carry


@dataclasses.dataclass(frozen=True)
class ParallelTempering(NegativePhase):
    """Persistent chains at several temperatures, as in `tempering_sweep`, which mix sooner (Desjardins et al., 2010).

    It reports the "swap_rate" of neighbouring temperatures, and their "least_swap_rate". Near 0, add temperatures.

    Attributes:
        temperatures: The length of the ladder, which runs from the model itself to independent noise.
        steps: Sweeps for each update.
        chains: The chains at each temperature. By default, as many as the first batch has rows.
    """

    temperatures: int = 10
    steps: int = 1
    chains: int | None = None

    def __post_init__(self) -> None:
        check_counts(steps=self.steps, chains=self.chains)

    def init(self, key: Array, data: Conditioned) -> State:
        chains = PersistentChains(chains=self.chains).init(key, data)
        return jax.tree.map(lambda part: jnp.stack([part] * self.temperatures), chains)

    def draw(
        self, key: Array, data: Conditioned, posterior: Posterior, inference: Inference, carry: State
    ) -> tuple[State, State]:
        ladder = run_ladder(key, _unclamped_rung(data, carry), carry, even_betas(self.temperatures), self.steps).state
        return jax.tree.map(lambda part: part[0], ladder), ladder

    def metrics(self, data: Conditioned, carry: State) -> dict[str, Array]:
        rates = swap_rates(_unclamped_rung(data, carry), carry, even_betas(self.temperatures))
        return {"swap_rate": rates.mean(), "least_swap_rate": rates.min()}


def _unclamped_rung(data: Conditioned, ladder: State) -> Conditioned:
    return data.observing({}).with_rows(jax.tree.leaves(ladder)[0].shape[1])


def _restarted(key: Array, unclamped: Conditioned, chains: State, share: float) -> State:
    choice_key, noise_key = jax.random.split(key)
    is_chosen = draws.uniform(choice_key, unclamped.batch_shape) < share
    noise = {**chains, **unclamped.samples(noise_key, neutral_base(unclamped))}
    return select(is_chosen, noise, dict(chains))
