"""The tokens of DINOv2 (Oquab et al., 2024)."""

import dataclasses

import jax
import numpy as np
from jax import Array
from PIL import Image

from pgbm_jax.networks.backbone_files import DEFAULT_BACKBONE, backbone_folder, weights_digest
from pgbm_jax.networks.dinov2 import Dinov2, load_dinov2
from pgbm_jax.support.configs import setting
from pgbm_jax.vision.backbones.source import Tokeniser, TokenSource

_PATCH = 14


@dataclasses.dataclass(frozen=True)
class Dinov2Tokens(TokenSource):
    """Squeezes each image to a square, so that all of it is seen and one compiled shape serves."""

    attends = True
    backbone: str = setting(DEFAULT_BACKBONE, "For dinov2: a name on Hugging Face, or a folder.")
    resolution: int = setting(224, "For dinov2: the side at which it sees an image, a multiple of 14.", most=896)

    def load(self, dtype: str) -> Tokeniser:
        if self.resolution % _PATCH or self.resolution < 2 * _PATCH:
            raise ValueError(f"resolution must be a multiple of 14 from 28 on, such as 336, not {self.resolution}.")
        network = load_dinov2(self.backbone, dtype)

        def tokenise(image: Image.Image) -> list[np.ndarray]:
            pixels = np.asarray(image.resize((self.resolution, self.resolution), Image.Resampling.BICUBIC))
            return [np.asarray(output)[0] for output in _tokens(network, pixels[None])]

        return tokenise

    def digest(self) -> str:
        return weights_digest(backbone_folder(self.backbone))[:16]


@jax.jit
def _tokens(network: Dinov2, pixels: Array) -> tuple[Array, Array, Array]:
    return network.with_attention(pixels / 255)
