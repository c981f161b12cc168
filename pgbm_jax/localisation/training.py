"""Training a gate by contrastive divergence."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from pgbm_jax import learning
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Bias, Params, Precision
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.localisation.features import Examples
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.networks import CDBN, CPGDN, Layer
from pgbm_jax.networks.layer import hidden_blocks, sparse_contrastive
from pgbm_jax.support.configs import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepeatingStage(TrainingStage):
    """A stage that repeats a few images, so that an epoch has enough updates."""

    epochs: int = setting(1, "Passes of the gate over the examples.")
    batch_size: int = 8
    learning_rate: float = 3e-3
    weight_decay: float = 1e-3
    examples: int = setting(120, "The least number of examples in an epoch. Images are repeated to reach it.")

    def repeated(self, data: Any) -> Any:
        """A tree of arrays, with each row as often as it takes to reach `examples`."""
        copies = math.ceil(self.examples / len(jax.tree.leaves(data)[0]))
        return jax.tree.map(lambda array: array.repeat(copies, 0), data) if copies > 1 else data


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateTraining(RepeatingStage):
    """The likelihood alone, by CD-1 with a sparsity penalty."""

    hold_biases: bool = setting(True, "Keep the biases and precisions of the gate's inputs and switches as they start.")

    def fit(
        self, key: Array, gate: Gate, start: Params, examples: Examples, labels: np.ndarray, stages: learning.Stages
    ) -> Params:
        """The gate's parameters."""
        model = gate.energy(examples.maps.shape[-1], examples.binary)
        # A sum of one objective, since stored checkpoints have the state and the random keys of a sum.
        objective = learning.combine((1, self.objective(model, gate)))
        layer = Layer(model, training=self, sweeps=gate.sweeps, objective=objective, start=start, name="gate-1")
        maps, present, hints = self.repeated((examples.maps, examples.present, self.hints(examples.maps, labels)))
        return CPGDN.fit(key, CDBN([]), layer, maps, present, hints=hints, stages=stages).gate.params

    def objective(self, model: Term, gate: Gate) -> learning.Objective:
        return sparse_contrastive(model, gate.sweeps, gate.sparsity_target)

    def hints(self, maps: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """Weak labels for the switches, if the objective needs any."""
        return None

    def projections(self, model: Term) -> list[optax.GradientTransformation]:
        hidden = hidden_blocks(model)
        held = model.map_leaves(lambda leaf: isinstance(leaf, Bias | Precision) and leaf.view.block.name not in hidden)
        return [optax.masked(optax.set_to_zero(), held)] if self.hold_biases else []
