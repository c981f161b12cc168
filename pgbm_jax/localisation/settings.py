"""The catalogues of a localiser's parts, and the flat settings from which the parts are made."""

import collections
from collections.abc import Mapping
from typing import Any

from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.cdbn_features import CdbnFeatures
from pgbm_jax.localisation.features import PrincipalComponents
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.localisation.motifs import MotifStart
from pgbm_jax.localisation.object_gate import ObjectGate, ObjectRecipe
from pgbm_jax.localisation.pixels import PixelSwitches
from pgbm_jax.localisation.plain import PlainGate
from pgbm_jax.localisation.recipe import Recipe
from pgbm_jax.localisation.selection import SelectedStart
from pgbm_jax.localisation.token_features import TokenFeatures
from pgbm_jax.localisation.training import GateTraining, HintedTraining
from pgbm_jax.support.configs import part_from, setting
from pgbm_jax.support.flat import FlatSettings
from pgbm_jax.vision import backbones
from pgbm_jax.vision.tokens import Backbone

FEATURES = collections.ChainMap[str, Any](backbones.CATALOGUE, {"cdbn": CdbnFeatures})
GATES: dict[str, Any] = {"convolutional": Gate, "objects": ObjectGate, "plain": PlainGate}
_STARTS = {"random": None, "motifs": MotifStart, "selection": SelectedStart}
# Where two declare one flag, the first gives its default.
_COMMON = (PrincipalComponents, HintedTraining, MotifStart, SelectedStart, BoxRule, PixelSwitches)
# The parts' own defaults are the CPGDN's. A backbone's tokens need no parts, and a gate of one sweep on each token.
_ON_TOKENS = {
    "channels": 192,
    "whitening": 0.0,
    "surround": 0.0,
    "filters": (64, 64),
    "filter_size": 1,
    "pool": 1,
    "other_filter_size": 0,
    "other_pool": 0,
    "start": "random",
    "sweeps": 1,
    "sparsity_target": 0.13,
    "precisions": (1.0, 1.0),
    "relevant_bias": 0.0,
    "hold_biases": False,
    "examples": 1200,
    "epochs": 4,
    "batch_size": 16,
    "learning_rate": 0.01,
    "temperature": 1.0,
    "smoothing": 0.0,
    "box_rule": "blob",
    "box_threshold": 0.55,
    "box_floor": 0.0,
    "box_margin": 0.0,
    "box_spread": 0.0,
    "crop_deviations": 0.0,
}


def _is_for_classes(settings: "LocaliserSettings") -> bool:
    return GATES[settings.gate] is not ObjectGate


class LocaliserSettings(FlatSettings):
    """The flags of pgbm-localize. The defaults suit several classes, with any features."""

    features: str = setting("cdbn", "What the gate reads: a learned layer, or a backbone's tokens.", choices=FEATURES)
    gate: str = setting(
        "convolutional", "A gate for classes, one for unrelated photographs, or a plain network.", choices=GATES
    )
    seed: int = setting(0, "Decides the training images, the starting weights and every sample.", below=2**32)

    @classmethod
    def kinds(cls) -> list[type]:
        return [*_COMMON, *GATES.values(), *FEATURES.values()]

    def preferred(self) -> list[type]:
        """A backbone keeps its own defaults for flags that other features have too, but never changes the gate's."""
        return [*_COMMON, *GATES.values(), FEATURES.get(self.features, CdbnFeatures)]

    def defaults(self) -> Mapping[str, Any]:
        return _ON_TOKENS if self.features in backbones.CATALOGUE else {}

    def parts(self) -> list[Any]:
        return list(self._parts().values())

    def recipe(self, backbone: Backbone | None) -> Recipe | ObjectRecipe:
        """The parts. Those of `backbones.CATALOGUE` serve as features through their opened `backbone`."""
        parts = self._parts()
        if backbone:
            parts["features"] = TokenFeatures(backbone)
        return Recipe(**parts) if _is_for_classes(self) else ObjectRecipe(**parts)

    def _parts(self) -> dict[str, Any]:
        kinds = {"features": FEATURES[self.features], "gate": GATES[self.gate], "pixels": PixelSwitches}
        if _is_for_classes(self):
            is_learned = kinds["features"] is CdbnFeatures
            kinds |= {"training": GateTraining if is_learned else HintedTraining, "box_rule": BoxRule}
            if start := _STARTS[part_from(kinds["gate"], self).start]:
                kinds["start"] = start
            if not (is_learned and self.binary):
                kinds["projection"] = PrincipalComponents
        return {name: part_from(kind, self) for name, kind in kinds.items()}
