"""Losses on what a model infers: its labels, or its switches."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import draws
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Evidence, Given, aligned, as_evidence
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference.exact import free_energy_by_state
from pgbm_jax.learning.objective import EnergyObjective, Loss, weighted_mean
from pgbm_jax.learning.phases import Inference, MeanField


@dataclasses.dataclass(frozen=True)
class Discriminative(EnergyObjective):
    """-log P(label | the other evidence), averaged over the rows whose label is known.

    Without `inference` the probability is exact, as for a discriminative RBM (Larochelle and Bengio, 2008). With it,
    the other blocks are inferred with the label's terms off, and the gradient flows through the unrolled sweeps.

    Attributes:
        model: The energy.
        label: A block of one categorical unit. Batches hold it one-hot, with the shape [rows, classes].
        inference: Infers the other blocks.
        dropout: The share of the inferred units to drop (Srivastava et al., 2014).

    Example:
        >>> from pgbm_jax import learning, models
        >>> model = models.supervised_pgbm(784, (500, 500), classes=10)
        >>> objective = learning.Discriminative(model, inference=learning.MeanField(3), dropout=0.2)
    """

    model: Term
    label: str = "y"
    inference: Inference | None = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.dropout < 1 or (self.dropout and self.inference is None):
            raise ValueError(f"A dropout of {self.dropout} must lie in [0, 1), and needs mean-field inference.")

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        self.check_batch(params, batch, weights)
        labels, known, rest = _withheld(as_evidence(batch), self.label)
        if self.inference is None:
            conditioned = Conditioned(self.model, params, rest, check_support=False)
            log_probabilities = jax.nn.log_softmax(-free_energy_by_state(conditioned, self.label))
        else:
            log_probabilities = self._approximate(key, params, rest, self.inference)
        value = -weighted_mean((labels * log_probabilities).sum(-1), as_floats(weights) * as_floats(known))
        return Loss(value, carry, {"label_loss": value})

    def _approximate(self, key: Array, params: Params, rest: Evidence, inference: Inference) -> Array:
        silent = {**rest.values, self.label: jnp.zeros(self.model.block(self.label).fixed_shape)}
        conditioned = Conditioned(self.model, params, rest._replace(values=silent), check_support=False)
        state = dict(inference.infer(key, conditioned).state)
        for at, name in enumerate(conditioned.free if self.dropout else ()):
            kept = draws.uniform(jax.random.fold_in(key, at), state[name][0].shape) > self.dropout
            state[name] = tuple(part * kept / (1 - self.dropout) for part in state[name])
        natural = conditioned.naturals(state, [self.label])[self.label]
        return jax.nn.log_softmax(conditioned.blocks[self.label].unit.value(natural))


@dataclasses.dataclass(frozen=True)
class SwitchGuidance(EnergyObjective):
    """-log q(switch | the other evidence) under mean-field, averaged over the switches that the batch has as known.

    It teaches a gate from hints, such as "this border is clutter". The gradient flows through the sweeps.

    Attributes:
        model: The energy.
        inference: Infers the switches, and must give their natural parameters.
        switch: The block of switches. Batches hold the hints one-hot, and mark the hinted switches in `Evidence.known`.
    """

    model: Term
    inference: Inference = dataclasses.field(default_factory=MeanField)
    switch: str = "z"

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        self.check_batch(params, batch, weights)
        hints, known, rest = _withheld(as_evidence(batch), self.switch)
        conditioned = Conditioned(self.model, params, rest, check_support=False)
        natural = self.inference.infer(key, conditioned).naturals[self.switch]
        losses = -(hints * jax.nn.log_softmax(self.model.block(self.switch).unit.value(natural))).sum(-1)
        of_rows = jnp.expand_dims(as_floats(weights), range(1, losses.ndim))
        counted = of_rows * aligned(known, losses) * jnp.ones_like(losses)
        value = weighted_mean(losses, counted if rest.present is None else counted * rest.present)
        return Loss(value, carry, {"switch_loss": value})


def _withheld(evidence: Evidence, name: str) -> tuple[Array, Any, Evidence]:
    """A block's values, which of them are known, and the evidence without it."""
    values = dict(evidence.values)
    known = dict(evidence.known or {})
    if name not in values:
        raise ValueError(f"This loss needs the values of {name!r}, and the batch has only {', '.join(values)}.")
    targets, is_known = jnp.asarray(values.pop(name), float), known.pop(name, jnp.array(True))
    # An unknown value may be NaN, which a weight of 0 would not cancel.
    return jnp.where(aligned(is_known, targets), targets, 0), is_known, Evidence(values, known, evidence.present)
