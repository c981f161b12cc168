"""The contrastive gradient of the log-likelihood, with a sparsity target."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.terms import Bias, Params, Term
from pgbm_jax.learning.objective import Loss, Objective, _shares
from pgbm_jax.learning.phases import ContrastiveDivergence, Inference, MeanField, NegativePhase


@dataclasses.dataclass(frozen=True)
class Sparsity:
    """Adds gain * (mean activation - target) to the gradient of the named blocks' biases.

    The mean is the batch's, or with `decay` above 0 a running average.
    """

    blocks: tuple[str, ...]
    target: float
    gain: float = 1.0
    decay: float = 0.0


@dataclasses.dataclass(frozen=True)
class Contrastive(Objective):
    """E(data) - E(model), whose gradient estimates that of the negative log-likelihood.

    Batches are evidence. For maps, the loss is a mean over positions too. Rows in which some block is wholly or partly
    missing count `incomplete_weight` times as much as the others.
    """

    model: Term
    inference: Inference = dataclasses.field(default_factory=MeanField)
    negative: NegativePhase = dataclasses.field(default_factory=ContrastiveDivergence)
    sparsity: Sparsity | None = None
    incomplete_weight: float = 1.0

    def init(self, key: Array, params: Params, batch: Given) -> Any:
        means = [jnp.full_like(bias, sparsity.target) for sparsity, _, bias in self._sparse_biases(params)]
        return self.negative._init(key, Conditioned(self.model, params, batch)), means

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        data = Conditioned(self.model, jax.lax.stop_gradient(params), batch)
        positive_key, negative_key = jax.random.split(key)
        posterior = self.inference._infer(positive_key, data)
        fantasy, chains = self.negative._draw(negative_key, data, posterior, self.inference, carry[0])
        seen, fantasy = jax.lax.stop_gradient((posterior[0], fantasy))

        for known in data.known.values():
            weights *= jnp.where(jnp.reshape(known, (len(weights), -1)).all(1), 1, self.incomplete_weight)
        shares = _shares(weights * data.positions()) / jnp.maximum(data.positions(), 1)
        gap = self.model.energy(params, seen) - self.model.energy(params, fantasy)
        penalty, means = self._penalty(params, seen, shares, carry[1])

        first = next(name for name in data.blocks if name in data.observed)
        distance = ((seen[first][0] - fantasy[first][0]) ** 2).reshape(len(weights), -1).mean(1)
        return Loss((shares * gap).sum() + penalty, (chains, means), {"reconstruction": _shares(weights) @ distance})

    def _penalty(self, params: Params, seen: State, shares: Array, means: list[Array]) -> tuple[Array, list[Array]]:
        penalty, updated = jnp.zeros(()), []
        for (sparsity, leaf, bias), before in zip(self._sparse_biases(params), means, strict=True):
            activation = jax.grad(lambda bias, leaf=leaf: -(shares * leaf.energy(bias, seen)).sum())(bias)
            updated.append(jax.lax.stop_gradient(sparsity.decay * before + (1 - sparsity.decay) * activation))
            penalty += sparsity.gain * (bias * (updated[-1] - sparsity.target)).sum()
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
            yield from ((self.sparsity, leaf, functools.reduce(operator.getitem, path, params)) for path, leaf in found)
