"""From a photograph to one vector: the catalogue of encoders, and the settings that choose one."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pgbm_jax import limits
from pgbm_jax.data.images import ImageLike
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.recognition.crbm_codes import CrbmCodes
from pgbm_jax.recognition.plain_codes import PlainCodes
from pgbm_jax.recognition.rbm_codes import RbmCodes
from pgbm_jax.support import configs
from pgbm_jax.support.configs import RecipeSettings, setting
from pgbm_jax.vision import backbones, pyramid
from pgbm_jax.vision.tokens import Backbone, Tokens, open_backbone

CATALOGUE = collections.ChainMap[str, Any](
    backbones.CATALOGUE, {"rbm": RbmCodes, "crbm": CrbmCodes, "plain": PlainCodes}
)
_MARGIN = 0.2  # Of each side. It leaves the middle 10 x 10 of 16 x 16 patches.


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class EncoderSettings(RecipeSettings):
    """The settings of the chosen encoder are keywords here, and flags of pgbm-recognize."""

    encoder: str = setting("rbm", "What codes the descriptors, or a backbone in their place.", choices=CATALOGUE)
    seed: int = setting(0, "Decides the splits, the starting weights and every sample.", below=2**32)

    @classmethod
    def catalogue(cls) -> list[type]:
        return list(CATALOGUE.values())

    def choose(self, values: Mapping[str, Any]) -> list[type]:
        return [CATALOGUE[self.encoder]]


@dataclasses.dataclass(frozen=True)
class Encoder:
    """What `fit_encoder` returns. `params` has "projection" and "energy", or nothing for a backbone."""

    settings: EncoderSettings
    params: dict[str, Params]
    backbone: Backbone | None = None

    @property
    def part(self) -> RbmCodes:
        """The chosen entry of the catalogue, if the encoder has no `backbone`."""
        return self.settings.chosen[0]

    @property
    def metadata(self) -> dict[str, Any]:
        """What is stored beside the parameters."""
        return {"settings": self.settings.stored(), "backbone_digest": self.backbone and self.backbone.digest}

    def encode(self, image: ImageLike) -> np.ndarray:
        """The features of a path, an array or a PIL image, as a float16 vector of length 1."""
        return token_means(self.backbone.tokens(image)) if self.backbone else self.part.apply(self.params, image)


def token_means(tokens: Tokens) -> np.ndarray:
    """The class token, the mean patch token, and the mean over the middle, where the object is likely to be."""
    margin = round(_MARGIN * len(tokens.patches))
    middle = slice(margin, len(tokens.patches) - margin)
    means = [part.mean((0, 1), np.float32) for part in (tokens.patches, tokens.patches[middle, middle])]
    return pyramid.joined([tokens.summary.astype(np.float32), *means])


def fit_encoder(
    settings: EncoderSettings, paths: Sequence[Path], stages: Stages | None = None, *, cache: Path | None = None
) -> Encoder:
    """Learns from image files, without labels. `stages` may be a `Workdir`, and `cache` is a folder for tokens."""
    encoder = untrained(settings, 1, cache)
    if encoder.backbone:  # It is pretrained.
        return encoder
    return dataclasses.replace(encoder, params=encoder.part.fit(paths, stages or Stages()))


def untrained(settings: EncoderSettings, images: int, cache: Path | None = None) -> Encoder:
    """An encoder without parameters, or the refusal of settings that cannot serve this many images."""
    configs.check(settings)
    limits.check_unpacked(f"The SVM's kernel of {images:,} images (--classes, --train_per_class)", 4 * images**2)
    encoder = Encoder(settings, {}, open_backbone(settings.chosen[0], cache))
    if encoder.backbone:
        encoder.backbone.check()
    else:
        encoder.part.check(images)
    return encoder
