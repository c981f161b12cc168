"""The catalogues of a localiser's parts, and the flat settings from which the parts are made."""

import collections
import dataclasses
from typing import Any, NamedTuple

from pgbm_jax.localisation.box_rules import BlobRule, PercentileRule
from pgbm_jax.localisation.cdbn_features import CdbnFeatures
from pgbm_jax.localisation.features import Features, PrincipalComponents
from pgbm_jax.localisation.gate import Gate, RandomStart
from pgbm_jax.localisation.object_gate import ObjectGate
from pgbm_jax.localisation.pixels import PixelSwitches
from pgbm_jax.localisation.plain import PlainGate
from pgbm_jax.localisation.selection import SelectedStart
from pgbm_jax.localisation.token_features import TokenFeatures
from pgbm_jax.localisation.training import Training
from pgbm_jax.support.configs import part_from, rest_of, same_as, setting
from pgbm_jax.support.fronts import Front
from pgbm_jax.vision import backbones
from pgbm_jax.vision.tokens import Backbone

FEATURES = collections.ChainMap[str, Any](backbones.CATALOGUE, {"cdbn": CdbnFeatures})
STARTS: dict[str, Any] = {"random": RandomStart, "selection": SelectedStart}
BOX_RULES: dict[str, Any] = {"percentile": PercentileRule, "blob": BlobRule}


class Recipe(NamedTuple):
    """The parts of a localiser, in the order in which they act."""

    features: Features
    projection: PrincipalComponents
    gate: Gate
    start: RandomStart | SelectedStart
    training: Training
    box_rule: PercentileRule | BlobRule
    pixels: PixelSwitches

    @staticmethod
    def kinds(settings: "LocaliserSettings") -> list[Any]:
        """The classes of the parts that follow the features."""
        start, box_rule = STARTS[settings.start], BOX_RULES[settings.box_rule]
        return [PrincipalComponents, Gate, start, Training, box_rule, PixelSwitches]


class PlainRecipe(Recipe):
    """The same parts, with a plain network in the gate's place."""

    @staticmethod
    def kinds(settings: "LocaliserSettings") -> list[Any]:
        return [PlainGate if kind is Gate else kind for kind in Recipe.kinds(settings)]


class ObjectRecipe(NamedTuple):
    """The parts of a localiser for unrelated photographs."""

    features: TokenFeatures
    gate: ObjectGate
    pixels: PixelSwitches

    @staticmethod
    def kinds(settings: "LocaliserSettings") -> list[Any]:
        """The classes of the parts that follow the features."""
        return [ObjectGate, PixelSwitches]


GATES: dict[str, Any] = {"convolutional": Recipe, "objects": ObjectRecipe, "plain": PlainRecipe}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LocaliserSettings(Front):
    """The flags of pgbm-localize. The defaults suit one class of objects, on the features of a convolutional RBM."""

    features: str = setting("cdbn", "What the gate reads: a learned layer, or a backbone's tokens.", choices=FEATURES)
    backbone: str = same_as(backbones.Dinov2Tokens, "backbone")
    seed: int = same_as(SelectedStart, "seed")
    side: int = same_as(CdbnFeatures, "side")
    pretrain_filters: int = same_as(CdbnFeatures, "pretrain_filters")
    pretrain_filter_size: int = same_as(CdbnFeatures, "pretrain_filter_size")
    pretrain_pool: int = same_as(CdbnFeatures, "pretrain_pool")
    pretrain_epochs: int = same_as(CdbnFeatures, "pretrain_epochs")
    channels: int = same_as(PrincipalComponents, "channels")
    whitening: float = same_as(PrincipalComponents, "whitening")
    filters: tuple[int, ...] = same_as(Gate, "filters")
    filter_size: int = same_as(Gate, "filter_size")
    pool: int = same_as(Gate, "pool")
    sweeps: int = same_as(Gate, "sweeps")
    start: str = setting("random", "The gate's first filters: random, or chosen from each class's own.", choices=STARTS)
    sparsity_target: float = same_as(Gate, "sparsity_target")
    examples: int = same_as(Training, "examples")
    collages: bool = same_as(CdbnFeatures, "collages")
    continued_share: float = same_as(CdbnFeatures, "continued_share")
    epochs: int = same_as(Training, "epochs")
    rounds: int = same_as(Training, "rounds")
    batch_size: int = same_as(Training, "batch_size")
    learning_rate: float = same_as(Training, "learning_rate")
    weight_decay: float = same_as(Training, "weight_decay")
    generative_weight: float = same_as(Training, "generative_weight")
    guidance_weight: float = same_as(Training, "guidance_weight")
    centre: float = same_as(Training, "centre")
    border: float = same_as(Training, "border")
    object_share: float = same_as(Training, "object_share")
    clutter_share: float = same_as(Training, "clutter_share")
    smoothing: float = same_as(Gate, "smoothing")
    box_rule: str = setting("percentile", "Percentiles of row and column sums, or heavy blobs.", choices=BOX_RULES)
    box_threshold: float = same_as(PercentileRule, "box_threshold")
    box_tail: float = same_as(PercentileRule, "box_tail")
    box_scale: float = same_as(PercentileRule, "box_scale")
    gate: str = setting(
        "convolutional", "A gate for classes, one for unrelated photographs, or a plain network.", choices=GATES
    )
    others: tuple = rest_of(
        lambda: [*FEATURES.values(), *STARTS.values(), *BOX_RULES.values(), Gate, Training, ObjectGate, PixelSwitches]
    )

    def parts(self) -> list[Any]:
        return [part_from(kind, self) for kind in (FEATURES[self.features], *GATES[self.gate].kinds(self))]

    def unused(self) -> set[str]:
        unprojected = {"channels", "whitening"} if getattr(self.parts()[0], "binary", False) else set()
        return super().unused() | unprojected | ({"start", "box_rule"} - set(GATES[self.gate]._fields))

    def recipe(self, backbone: Backbone | None) -> Any:
        """The parts. Those of `backbones.CATALOGUE` serve as features through their opened `backbone`."""
        features, *others = self.parts()
        return GATES[self.gate](TokenFeatures(backbone) if backbone else features, *others)
