"""The contrastive gradient of the log-likelihood, with a sparsity target."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Bias, Params, Term, params_at
from pgbm_jax.energy.units import Statistics
from pgbm_jax.energy.validation import float_params
from pgbm_jax.learning.objective import STAND_IN, EnergyObjective, Loss, shares_of, weighted_mean
from pgbm_jax.learning.phases import ContrastiveDivergence, Inference, MeanField, NegativePhase

_ROWS_RECONSTRUCTED = 8  # Only for a metric. All rows would cost a fifth of an update.


@dataclasses.dataclass(frozen=True)
class Sparsity:
    """Adds gain * (mean activation - target) to the gradient of the named blocks' biases.

    The mean is the batch's, or with `decay` above 0 a running average. See Lee, Ekanadham and Ng (2008).
    """

    blocks: tuple[str, ...]
    target: float
    gain: float = 1.0
    decay: float = 0.0


@dataclasses.dataclass(frozen=True)
class Contrastive(EnergyObjective):
    """E(data) - E(model), whose gradient estimates that of the negative log-likelihood.

        d/dw -log P(v) = <dE/dw> given the data - <dE/dw> under the model

    Batches are evidence. For maps, the loss is a mean over positions too. Its value says nothing of the likelihood, so
    optimisers that read the loss get the metric "reconstruction" in its place: the mean squared difference between the
    first observed block and its reconstruction from the posterior.

    The gradient is for the parameters alone. In the batch, contexts included, it is zero, so an encoder that makes the
    batch learns nothing from this loss. `inference.free_energy_bound`, `inference.mean_field` and the other objectives
    do pass a gradient to their input.

    Attributes:
        model: The energy.
        inference: Gives the expectation given the data.
        negative: Gives the expectation under the model.
        sparsity: A target for the mean activation of some blocks.
        incomplete_weight: How much a row counts, against the others, if some block is wholly or partly missing in it.
        context: Blocks that every batch gives in full, and that stay clamped in both phases. The model then learns
            the other blocks given them, and terms may read them through any function. Blocks of `Context` units
            need not be named. Persistent chains meet a new context at each update, and need enough steps to follow it.

    Example:
        >>> from pgbm_jax import learning, models
        >>> objective = learning.Contrastive(
        ...     models.pgbm(784, (500, 500)),
        ...     learning.MeanField(sweeps=25, start={"z": [1, 0]}),
        ...     learning.ContrastiveDivergence(steps=5, mean_of=("v",)),
        ...     learning.Sparsity(("h0", "h1"), target=0.15),
        ... )
    """

    model: Term
    inference: Inference = dataclasses.field(default_factory=MeanField)
    negative: NegativePhase = dataclasses.field(default_factory=ContrastiveDivergence)
    sparsity: Sparsity | None = None
    incomplete_weight: float = 1.0
    context: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "context", (self.context,) if isinstance(self.context, str) else tuple(self.context))

    def init(self, key: Array, params: Params, batch: Given) -> Any:
        params = float_params(self.model, params)
        means = [jnp.full_like(bias, sparsity.target) for sparsity, _, bias in self._sparse_biases(params)]
        return self.negative.init(key, self._conditioned(params, batch)), means

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        self.check_batch(params, batch, weights)
        params, weights = float_params(self.model, params), jnp.asarray(as_floats(weights))
        data = self._conditioned(jax.lax.stop_gradient(params), batch)
        positive_key, negative_key = jax.random.split(key)
        posterior = self.inference.infer(positive_key, data)
        samples, chains = self.negative.draw(negative_key, data, posterior, self.inference, carry[0])
        inferred, samples = jax.lax.stop_gradient((posterior.state, samples))

        for known in data.known.values():
            weights *= jnp.where(jnp.reshape(known, (len(weights), -1)).all(1), 1, as_floats(self.incomplete_weight))
        shares = shares_of(weights * data.positions()) / jnp.maximum(data.positions(), 1)
        gap = self._gap(params, data, inferred, samples, shares)
        penalty, means = self._penalty(params, inferred, shares, carry[1])

        first = next(name for name in data.blocks if name in data.observed and name not in data.context)
        reconstructed = samples[first] if self.negative.reconstructs else _reconstruction(data, inferred, first)
        rows = len(reconstructed[0])
        squares = (inferred[first][0][:rows] - reconstructed[0]) ** 2
        error = weighted_mean(squares.reshape(rows, -1).mean(1), weights[:rows])
        metrics = {"reconstruction": error, STAND_IN: error, **self.negative.metrics(data, chains)}
        return Loss(gap + penalty, (chains, means), metrics)

    def _conditioned(self, params: Params, batch: Given) -> Conditioned:
        data = Conditioned(self.model, params, batch, context=self.context, check_support=False)
        if not set(data.observed).difference(data.context):
            raise ValueError("There is nothing to model: a batch must give some block that is not in the context.")
        return data

    def _gap(self, params: Params, data: Conditioned, inferred: State, samples: State, shares: Array) -> Array:
        data = data.using(self.model, params)
        chains = data.observing({}).with_rows(len(jax.tree.leaves(samples)[0]))
        of_data, of_model = data.energy(inferred), chains.energy(samples)
        if of_model.shape == of_data.shape:  # Each sample counts as much as the row that it may have come from.
            return (shares * (of_data - of_model)).sum()
        positions = chains.positions().sum()
        return (shares * of_data).sum() - shares.any() * of_model.sum() / jnp.maximum(positions, 1)

    def _penalty(self, params: Params, inferred: State, shares: Array, means: list[Array]) -> tuple[Array, list[Array]]:
        penalty = jnp.zeros(())
        updated = []
        for (sparsity, leaf, bias), before in zip(self._sparse_biases(params), means, strict=True):
            activation = jax.grad(lambda bias, leaf=leaf: -(shares * leaf.energy(bias, inferred)).sum())(bias)
            updated.append(jax.lax.stop_gradient(sparsity.decay * before + (1 - sparsity.decay) * activation))
            penalty += as_floats(sparsity.gain) * (bias * (updated[-1] - sparsity.target)).sum()
        return penalty, updated

    def _sparse_biases(self, params: Params) -> Iterator[tuple[Sparsity, Bias, Array]]:
        if self.sparsity is None:
            return
        for name in self.sparsity.blocks:
            found = [
                (path, leaf)
                for path, leaf in self.model.leaves()
                if isinstance(leaf, Bias) and leaf.view.block.name == name
            ]
            if not found:
                raise ValueError(f"A sparsity target acts on a bias, and the model has none on {name!r}.")
            yield from ((self.sparsity, leaf, params_at(params, path)) for path, leaf in found)


def _reconstruction(data: Conditioned, inferred: State, name: str) -> Statistics:
    """A block's mean given the rest of the posterior, for the first rows."""
    rows = min(_ROWS_RECONSTRUCTED, data.batch_shape[0])
    unclamped = data.observing({}).with_rows(rows)
    return unclamped.means(unclamped.naturals(jax.tree.map(lambda part: part[:rows], dict(inferred)), [name]))[name]
