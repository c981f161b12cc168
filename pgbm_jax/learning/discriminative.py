"""Losses on what a model infers: its labels, or its switches."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import _random
from pgbm_jax.energy._conditioned import Conditioned, _leading
from pgbm_jax.energy.evidence import Evidence, Given, as_evidence
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference.exact import log_posterior
from pgbm_jax.learning.objective import Loss, Objective, _shares
from pgbm_jax.learning.phases import MeanField


@dataclasses.dataclass(frozen=True)
class Discriminative(Objective):
    """-log P(label | the other evidence), averaged over the rows whose label is known.

    Without `inference` the probability is exact, as it can be for an RBM. With it, the other blocks are inferred with
    the label's terms off, a share `dropout` of their units is silenced, and the gradient flows through the sweeps.
    """

    model: Term
    label: str = "y"
    inference: MeanField | None = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.dropout < 1 or (self.dropout and self.inference is None):
            raise ValueError(f"A dropout of {self.dropout} must lie in [0, 1), and needs mean-field inference.")

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        labels, known, rest = _withheld(as_evidence(batch), self.label)
        if self.inference is None:
            log_probabilities = log_posterior(self.model, params, rest, self.label)
        else:
            log_probabilities = self._approximate(key, params, rest, self.inference)
        value = -_shares(weights * known) @ (labels * log_probabilities).sum(-1)
        return Loss(value, carry, {"label_loss": value})

    def _approximate(self, key: Array, params: Params, rest: Evidence, inference: MeanField) -> Array:
        silent = {**rest.values, self.label: jnp.zeros(self.model.block(self.label).fixed_shape)}
        conditioned = Conditioned(self.model, params, rest._replace(values=silent))
        state = dict(inference._infer(key, conditioned)[0])
        for at, name in enumerate(conditioned.free if self.dropout else ()):
            kept = _random.uniform(jax.random.fold_in(key, at), state[name][0].shape) > self.dropout
            state[name] = tuple(part * kept / (1 - self.dropout) for part in state[name])
        natural = conditioned.naturals(state, [self.label])[self.label]
        return jax.nn.log_softmax(conditioned.blocks[self.label].unit.value(natural))


@dataclasses.dataclass(frozen=True)
class SwitchGuidance(Objective):
    """-log q(switch | the other evidence) under mean-field, averaged over the switches that the batch has as known.

    It teaches a gate from hints, such as "this border is clutter". The gradient flows through the sweeps.
    """

    model: Term
    inference: MeanField = dataclasses.field(default_factory=MeanField)
    switch: str = "z"

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        hints, known, rest = _withheld(as_evidence(batch), self.switch)
        natural = self.inference._infer(key, Conditioned(self.model, params, rest))[1][self.switch]
        losses = -(hints * jax.nn.log_softmax(self.model.block(self.switch).unit.value(natural))).sum(-1)
        counted = jnp.expand_dims(weights, range(1, losses.ndim)) * _leading(known, losses) * jnp.ones_like(losses)
        value = (_shares(counted if rest.present is None else counted * rest.present) * losses).sum()
        return Loss(value, carry, {"switch_loss": value})


def _withheld(evidence: Evidence, name: str) -> tuple[Array, Any, Evidence]:
    """A block's values, which of them are known, and the evidence without it."""
    values, known = dict(evidence.values), dict(evidence.known or {})
    return values.pop(name), known.pop(name, True), Evidence(values, known, evidence.present)
