"""What trains a gate: the loss on hinted switches, contrastive divergence, or both."""

import dataclasses
import math
from collections.abc import Iterable

import jax
import numpy as np
from jax import Array

from pgbm_jax import learning
from pgbm_jax.energy import Evidence, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Monitor
from pgbm_jax.learning.optimisers import cosine_adam
from pgbm_jax.localisation.constraints import Constraints, hidden_blocks
from pgbm_jax.localisation.features import Examples
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.support.configs import group, setting
from pgbm_jax.vision.hints import centre_and_border, from_switch_map, on_collage


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """The first round's hints come from position, and those of later rounds from the gate before."""

    examples: int = setting(1800, "The least number of examples in an epoch. Images are repeated to reach it.")
    epochs: int = setting(2, "Passes of the gate over the examples, in each round.")
    batch_size: int = setting(8, "Examples for each update.", least=1)
    learning_rate: float = setting(5e-3, "Adam's starting rate, which falls to zero as a cosine.", positive=True)
    weight_decay: float = setting(1e-4, "Decay of the weights.")
    generative_weight: float = setting(0.0, "The weight of the contrastive loss.")
    guidance_weight: float = setting(1.0, "The weight of the loss on hinted switches. At 0 there are no hints.")
    constraints: Constraints = group(Constraints())
    rounds: int = setting(3, "Rounds of training. Later ones take their hints from the one before.", least=1)
    centre: float = setting(0.5, "The first hint: an ellipse with this share of each side is object.", positive=True)
    border: float = setting(0.95, "The first hint: what lies outside this share of each side is clutter.")
    object_share: float = setting(0.14, "Later hints: this share of each image is object.", positive=True, below=1)
    clutter_share: float = setting(0.3, "Later hints: this share of each image is clutter.", below=1)

    @property
    def idle(self) -> tuple[str, ...]:
        if not self.guidance_weight:
            return ("centre", "border", "object_share", "clutter_share")
        return ("object_share", "clutter_share") if self.rounds == 1 else ()

    def prior(self, side: int) -> np.ndarray:
        return centre_and_border(side, self.centre, self.border)

    def later_hints(self, switch_maps: Iterable[np.ndarray]) -> list:
        return [from_switch_map(switch_map, self.object_share, self.clutter_share) for switch_map in switch_maps]

    def fit(self, key: Array, gate: Gate, start: Params, examples: Examples, hints: list, monitor: Monitor) -> Params:
        """The gate's parameters after one round. `hints` has a square map for each photograph."""
        model = gate.energy(examples.maps.shape[-1], examples.binary)
        inference = learning.MeanField(gate.sweeps)
        objective = learning.combine(
            (self.generative_weight, contrastive(model, inference, gate, examples)),
            (self.guidance_weight, learning.SwitchGuidance(model, inference)),
        )
        data = self._evidence(examples, hints)
        steps = self.epochs * math.ceil(len(data.values["v"]) / self.batch_size)
        adam = cosine_adam(model, self.learning_rate, self.weight_decay, steps, *self.constraints.on(model))
        return learning.train(
            key, objective, adam, start, data, epochs=self.epochs, batch_size=self.batch_size, monitor=monitor
        )

    def _evidence(self, examples: Examples, hints: list) -> Evidence:
        data = examples.evidence()
        if self.guidance_weight:
            cells = examples.maps.shape[1]
            pairs = zip(examples.sources, examples.placements, strict=True)
            placed = np.stack([on_collage(hints[at], place, cells, examples.cell_share) for at, place in pairs])
            switches = np.stack([placed == 1, placed == 0], -1)
            data = Evidence({"v": examples.maps, "z": switches}, {"z": ~np.isnan(placed)}, examples.present)
        copies = math.ceil(self.examples / len(examples.maps))
        return jax.tree.map(lambda array: array.repeat(copies, 0), data) if copies > 1 else data


def contrastive(model: Term, inference: learning.Inference, gate: Gate, examples: Examples) -> learning.Objective:
    """CD-1 with the gate's sparsity. Binary inputs take their mean, since the data are probabilities too."""
    negative = learning.ContrastiveDivergence(mean_of=("v",) if examples.binary else ())
    sparsity = learning.Sparsity(hidden_blocks(model), gate.sparsity_target)
    return learning.Contrastive(model, inference, negative, sparsity)
