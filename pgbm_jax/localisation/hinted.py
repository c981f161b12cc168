"""The gate for classes: a PGBM on a backbone's patch tokens, which learns from hints.

Its parts are those of the CPGDN, but for the features and the loss. The other subclasses only change defaults.
"""

import dataclasses
from pathlib import Path

import numpy as np
from jax import Array
from numpy.random import Generator

from pgbm_jax import learning
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.features import MAP_SIDE, Examples, PrincipalComponents, View
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.localisation.training import GateTraining
from pgbm_jax.networks import CDBN, CPGDN
from pgbm_jax.support.configs import setting
from pgbm_jax.vision import preprocessing
from pgbm_jax.vision.hints import centre_and_border, two_clusters
from pgbm_jax.vision.tokens import Backbone


@dataclasses.dataclass(frozen=True)
class TokenFeatures:
    """Patch tokens in the place of `CdbnFeatures`, with the same methods and no parameters."""

    power = 1.0
    backbone: Backbone

    def map_shape(self) -> tuple[int, ...]:
        return self.backbone.check()

    def below(self, params: Params) -> CDBN:
        return CDBN([])

    def fit(self, key: Array, rng: Generator, paths: list[Path], stages: learning.Stages) -> tuple[Params, Examples]:
        maps = np.stack([tokens.patches for tokens in self.backbone.file_tokens(paths)])
        return {}, Examples(maps, np.ones(maps.shape[:3], bool))

    def switch_map(self, network: CPGDN, view: View) -> np.ndarray:
        switches, _ = network.transform(view.tokens.patches[None], chunk_size=1)
        return preprocessing.resized(switches[0], (MAP_SIDE, MAP_SIDE))


@dataclasses.dataclass(frozen=True, kw_only=True)
class HintedTraining(GateTraining):
    """Cross-entropy on hints from co-segmentation: k-means splits each class's tokens in two, from a centre prior."""

    epochs: int = 4
    batch_size: int = 16
    learning_rate: float = 0.01
    examples: int = 1200
    hold_biases: bool = False
    centre: float = setting(0.5, "The centre prior: an ellipse with this share of each side is object.", positive=True)
    border: float = setting(0.95, "The centre prior: what lies outside this share of each side is clutter.")

    def objective(self, model: Term, gate: Gate) -> learning.Objective:
        return learning.SwitchGuidance(model, learning.MeanField(gate.sweeps))

    def hints(self, maps: np.ndarray, labels: np.ndarray) -> np.ndarray:
        prior = centre_and_border(maps.shape[1], self.centre, self.border)
        return np.concatenate([two_clusters(maps[labels == label], prior) for label in np.unique(labels)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenComponents(PrincipalComponents):
    """Tokens keep many components, and need no whitening."""

    channels: int = 192
    whitening: float = 0.0
    surround: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenGate(Gate):
    """A token already describes its surroundings, so each filter reads one token and nothing is pooled."""

    filters: tuple[int, ...] = (64, 64)
    filter_size: int = 1
    pool: int = 1
    other_filter_size: int = 0
    other_pool: int = 0
    start: str = "random"
    sweeps: int = 1
    sparsity_target: float = 0.13
    precisions: tuple[float, ...] = (1.0, 1.0)
    relevant_bias: float = 0.0
    temperature: float = 1.0
    smoothing: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlobRule(BoxRule):
    """Switches over tokens are sharp, so one threshold and connected components give the box."""

    box_rule: str = "blob"
    box_threshold: float = 0.55
    box_floor: float = 0.0
    box_margin: float = 0.0
    box_spread: float = 0.0
    crop_deviations: float = 0.0
