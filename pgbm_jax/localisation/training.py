"""What trains a gate: cross-entropy on weakly labelled switches (hints), contrastive divergence, or both."""

import dataclasses
import math
from collections.abc import Iterable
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
from pgbm_jax.vision.hints import centre_and_border, from_switch_map, on_collage


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfTraining(TrainingStage):
    """A stage that runs in rounds, each on pseudo-labels from the model of the round before (Yarowsky, 1995).

    Every round starts afresh, since a model that has memorised its labels would only hand them on.
    """

    epochs: int = setting(2, "Passes of the gate over the examples, in each round.")
    batch_size: int = 8
    learning_rate: float = 5e-3
    weight_decay: float = 1e-4
    examples: int = setting(1800, "The least number of examples in an epoch. Images are repeated to reach it.")
    rounds: int = setting(3, "Rounds of self-training. Later ones take their hints from the one before.", least=1)

    def repeated(self, data: Any) -> Any:
        """A tree of arrays, with each row as often as it takes to reach `examples`."""
        copies = math.ceil(self.examples / len(jax.tree.leaves(data)[0]))
        return jax.tree.map(lambda array: array.repeat(copies, 0), data) if copies > 1 else data


def _is_hinted(training: "GateTraining") -> bool:
    return training.guidance_weight > 0


def _has_pseudo_labels(training: "GateTraining") -> bool:
    return _is_hinted(training) and training.rounds > 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateTraining(SelfTraining):
    """The first round's hints are a centre prior, and those of later rounds are pseudo-labels."""

    generative_weight: float = setting(0.0, "The weight of the contrastive loss.")
    guidance_weight: float = setting(1.0, "The weight of the loss on hinted switches. At 0 there are no hints.")
    hold_biases: bool = setting(
        False, "Keep the biases and precisions of the gate's inputs and switches as they start."
    )
    centre: float = setting(
        0.5, "The first hint: an ellipse with this share of each side is object.", positive=True, used_if=_is_hinted
    )
    border: float = setting(
        0.95, "The first hint: what lies outside this share of each side is clutter.", used_if=_is_hinted
    )
    object_share: float = setting(
        0.14, "Later hints: this share of each image is object.", positive=True, below=1, used_if=_has_pseudo_labels
    )
    clutter_share: float = setting(
        0.3, "Later hints: this share of each image is clutter.", below=1, used_if=_has_pseudo_labels
    )

    def centre_prior(self, side: int) -> np.ndarray:
        return centre_and_border(side, self.centre, self.border)

    def pseudo_labels(self, switch_maps: Iterable[np.ndarray]) -> list[np.ndarray]:
        return [from_switch_map(switch_map, self.object_share, self.clutter_share) for switch_map in switch_maps]

    def projections(self, model: Term) -> list[optax.GradientTransformation]:
        hidden = hidden_blocks(model)
        held = model.map_leaves(lambda leaf: isinstance(leaf, Bias | Precision) and leaf.view.block.name not in hidden)
        return [optax.masked(optax.set_to_zero(), held)] if self.hold_biases else []

    def layer(self, gate: Gate, examples: Examples, start: Params, name: str) -> Layer:
        """The gate as the top layer of a CPGDN, for one round."""
        model = gate.energy(examples.maps.shape[-1], examples.binary)
        objective = learning.combine(
            (self.generative_weight, sparse_contrastive(model, gate.sweeps, gate.sparsity_target)),
            (self.guidance_weight, learning.SwitchGuidance(model, learning.MeanField(gate.sweeps))),
        )
        return Layer(model, training=self, sweeps=gate.sweeps, objective=objective, start=start, name=name)

    def fit(self, key: Array, layer: Layer, examples: Examples, hints: list, stages: learning.Stages) -> CPGDN:
        """A CPGDN on the examples' maps. `hints` has a square map for each photograph."""
        placed = None
        if _is_hinted(self):
            cells = examples.maps.shape[1]
            pairs = zip(examples.sources, examples.placements, strict=True)
            placed = np.stack([on_collage(hints[at], place, cells, examples.cell_share) for at, place in pairs])
        maps, present, placed = self.repeated((examples.maps, examples.present, placed))
        return CPGDN.fit(key, CDBN([]), layer, maps, present, hints=placed, stages=stages)
