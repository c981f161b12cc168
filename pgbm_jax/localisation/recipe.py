"""The parts of a localiser for classes, and their training in order: a CDBN, PCA, and the gate that makes a CPGDN."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy import ndimage

from pgbm_jax import limits
from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.features import MAP_SIDE, Features, PrincipalComponents, check_examples
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.localisation.motifs import MotifStart
from pgbm_jax.localisation.pixels import PixelSwitches
from pgbm_jax.localisation.plain import PlainGate
from pgbm_jax.localisation.selection import SelectedStart
from pgbm_jax.localisation.training import GateTraining, HintedTraining
from pgbm_jax.networks import CPGDN


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Its parameters are those of the features, "projection" unless the gate's inputs are binary, and "gate"."""

    features: Features
    gate: Gate
    pixels: PixelSwitches
    training: GateTraining
    box_rule: BoxRule
    projection: PrincipalComponents | None = None
    start: SelectedStart | MotifStart | None = None

    def check(self, classes: Classes) -> None:
        """Refuses parts that cannot train together, or on these classes."""
        gate, training = self.gate, self.training
        pairs: dict[str, Sequence[float]] = {"filters": gate.filters, "precisions": gate.precisions}
        pairs |= {"start_scales": self.start.start_scales} if isinstance(self.start, MotifStart) else {}
        for name, values in pairs.items():
            if len(values) != 2:
                raise ValueError(f"{name} needs two numbers, one for each component, not {values}.")
        if isinstance(gate, PlainGate) and not isinstance(training, HintedTraining):
            raise ValueError("gate=plain has no likelihood. It learns from hints, which need --features=dinov2.")
        if isinstance(self.start, SelectedStart) and len(classes) < 2:
            raise ValueError("start=selection compares classes, so it needs 2 or more.")
        if isinstance(self.start, MotifStart) and not self.projection:
            raise ValueError(
                "start=motifs needs features of zero mean, so binary needs another start. Give start=random."
            )
        rows, columns, channels = shape = self.features.map_shape()
        channels = min(channels, self.projection.channels) if self.projection else channels
        limits.check_parameters(sum(gate.filters) * max(gate.filter_size, gate.other_filter_size) ** 2 * channels)
        images = sum(map(len, classes.values()))
        batch = min(training.batch_size, max(training.examples, images))
        units = batch * rows * columns * sum(gate.filters)
        limits.check_unpacked("One batch of hidden units (--batch_size, --filters)", 4 * units)
        check_examples(training.examples, images, shape)

    def fit(self, seed: int, classes: Classes, stages: Stages) -> Params:
        """Greedy layer-wise training."""
        paths, labels = flattened(classes)
        key = jax.random.key(seed)  # The CDBN's one layer takes the first of its splits.
        _, start_key, gate_key = jax.random.split(key, 3)
        params, examples = self.features.fit(key, np.random.default_rng(seed), paths, stages)
        if self.projection:
            params["projection"], examples = self.projection.fit(examples, self.features.power)
        if self.start:
            start = self.start.fit(start_key, self.gate, examples, labels, stages)
        else:
            start = self.gate.random_params(start_key, examples)
        params["gate"] = self.training.fit(jax.random.fold_in(gate_key, 0), self.gate, start, examples, labels, stages)
        return params

    def network(self, params: Params) -> CPGDN:
        """The whole stack, from a prepared image or from patch tokens to the switches."""
        projection = self.projection.module(params["projection"], self.features.power) if self.projection else None
        channels = projection.matrix.shape[1] if projection else self.features.map_shape()[-1]
        gate = (self.gate.energy(channels, binary=projection is None), params["gate"])
        return CPGDN(self.features.below(params), projection, gate, self.gate.sweeps, self.gate.temperature)

    def switch_map(self, network: CPGDN, view: Any) -> np.ndarray:
        """The smoothed switches on a grid of `MAP_SIDE`."""
        return ndimage.gaussian_filter(self.features.switch_map(network, view), self.gate.smoothing * MAP_SIDE)
