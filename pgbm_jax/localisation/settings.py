"""The catalogues of a localiser's parts, and the settings that choose among them."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

from pgbm_jax.energy.terms import Params
from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.cdbn_features import CdbnFeatures
from pgbm_jax.localisation.features import PrincipalComponents
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.localisation.hinted import BlobRule, HintedTraining, TokenComponents, TokenFeatures, TokenGate
from pgbm_jax.localisation.motifs import MotifStart
from pgbm_jax.localisation.object_gate import ObjectGate, ObjectRecipe
from pgbm_jax.localisation.pixels import PixelSwitches
from pgbm_jax.localisation.plain import PlainGate
from pgbm_jax.localisation.recipe import Recipe
from pgbm_jax.localisation.selection import SelectedStart
from pgbm_jax.localisation.training import GateTraining
from pgbm_jax.support import configs
from pgbm_jax.support.configs import RecipeSettings, setting
from pgbm_jax.vision import backbones
from pgbm_jax.vision.tokens import Backbone

FEATURES = collections.ChainMap[str, Any](backbones.CATALOGUE, {"cdbn": CdbnFeatures})
GATES: dict[str, Any] = {"convolutional": Gate, "objects": ObjectGate, "plain": PlainGate}
_STARTS = {"random": None, "motifs": MotifStart, "selection": SelectedStart}
_COMMON = (PrincipalComponents, GateTraining, HintedTraining, MotifStart, SelectedStart, BoxRule, PixelSwitches)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class LocaliserSettings(RecipeSettings):
    """The flags of pgbm-localize. The defaults suit several classes, with any features."""

    features: str = setting("cdbn", "What the gate reads: a learned layer, or a backbone's tokens.", choices=FEATURES)
    gate: str = setting(
        "convolutional", "A gate for classes, one for unrelated photographs, or a plain network.", choices=GATES
    )
    seed: int = setting(0, "Decides the training images, the starting weights and every sample.", below=2**32)

    @classmethod
    def catalogue(cls) -> list[type]:
        return [*_COMMON, *GATES.values(), *FEATURES.values()]

    def choose(self, values: Mapping[str, Any]) -> list[type]:
        return list(self._roles(values).values())

    def recipe(self, params: Params, backbone: Backbone | None) -> Recipe | ObjectRecipe:
        """The parts with their parameters. `backbone` is the chosen entry of `backbones.CATALOGUE`, opened."""
        parts = dict(zip(self._roles(configs.flatten(self)), self.chosen, strict=True))
        if isinstance(parts["gate"], ObjectGate):
            if not (backbone and backbone.source.attends):
                raise ValueError("gate=objects needs a backbone that gives its attention, as --features=dinov2 does.")
            return ObjectRecipe(params, backbone, parts["gate"], parts["pixels"])
        if backbone:
            parts["features"] = TokenFeatures(backbone)
        return Recipe(params, **parts)

    def _roles(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The class of each part. The features come last, so that a backbone never changes a default of the gate."""
        features, gate = FEATURES[self.features], GATES[self.gate]
        if gate is ObjectGate:
            return {"gate": gate, "pixels": PixelSwitches, "features": features}
        if features is CdbnFeatures:
            roles = {"gate": gate, "training": GateTraining, "box_rule": BoxRule}
            if not values.get("binary"):
                roles["projection"] = PrincipalComponents
        else:
            gate = TokenGate if gate is Gate else gate
            roles = {"gate": gate, "training": HintedTraining, "box_rule": BlobRule, "projection": TokenComponents}
        if start := _STARTS.get(configs.updated(gate(), values).start):
            roles["start"] = start
        return roles | {"pixels": PixelSwitches, "features": features}
