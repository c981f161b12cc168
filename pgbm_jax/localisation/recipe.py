"""A localiser for classes: features, PCA and a gate, which together make a CPGDN, and a rule for its boxes."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from scipy import ndimage

from pgbm_jax import limits
from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.cdbn_features import CdbnFeatures
from pgbm_jax.localisation.features import MAP_SIDE, PrincipalComponents, View, check_examples
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.localisation.hinted import TokenFeatures
from pgbm_jax.localisation.motifs import MotifStart
from pgbm_jax.localisation.objects import Found, found_in
from pgbm_jax.localisation.pixels import PixelSwitches
from pgbm_jax.localisation.plain import PlainGate
from pgbm_jax.localisation.selection import SelectedStart
from pgbm_jax.localisation.training import GateTraining
from pgbm_jax.networks import CPGDN
from pgbm_jax.vision import boxes


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The parts and their `params`, which are empty before training. `Localiser` describes what the methods give."""

    params: Params
    features: CdbnFeatures | TokenFeatures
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
        if isinstance(gate, PlainGate) and isinstance(self.features, CdbnFeatures):
            raise ValueError(
                "gate=plain has no likelihood, and training by hints over cdbn is gone. A stored run of that kind "
                "cannot resume, though a finished one predicts. For a new run, give --features=dinov2."
            )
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
        """The parameters, by greedy layer-wise training."""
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

    @functools.cached_property
    def network(self) -> CPGDN:
        params, features = self.params, self.features
        projection = self.projection.module(params["projection"], features.power) if self.projection else None
        channels = projection.matrix.shape[1] if projection else features.map_shape()[-1]
        gate = (self.gate.energy(channels, binary=projection is None), params["gate"])
        return CPGDN(features.below(params), projection, gate, self.gate.sweeps, self.gate.temperature)

    def switch_map(self, view: View) -> np.ndarray:
        return ndimage.gaussian_filter(self.features.switch_map(self.network, view), self.gate.smoothing * MAP_SIDE)

    def box_from_map(self, switch_map: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return boxes.in_pixels(self.box_rule.apply(switch_map), size)

    def box(self, view: View) -> np.ndarray:
        return self.box_from_map(self.switch_map(view), view.image.size)

    def crop(self, view: View) -> np.ndarray:
        return boxes.in_pixels(self.box_rule.crop(self.switch_map(view)), view.image.size)

    def find(self, view: View) -> Found:
        switch_map, size = self.switch_map(view), view.image.size
        # These switches are not calibrated, so they are scaled by the highest, with the box's threshold at one half.
        cut = max(self.box_rule.box_threshold, 0.5)
        confidence = np.interp(switch_map / (switch_map.max() + 1e-12), [0, cut, 1], [0, 0.5, 1])
        found = found_in(size, self.pixels.sharp(view.image, confidence), confidence)
        return found._replace(box=self.box_from_map(switch_map, size))
