"""From the switches of patches to those of pixels, by mean-field in a conditional random field (CRF).

Its bonds are those of the contrast-sensitive Potts model (Boykov and Jolly, 2001): pixels of a like colour agree.
"""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array
from PIL import Image
from skimage.color import rgb2lab

from pgbm_jax import models
from pgbm_jax.energy import Block, Context, Term, bias, compose, gate
from pgbm_jax.inference import mean_field
from pgbm_jax.support.configs import setting
from pgbm_jax.vision import preprocessing

# A side, the reaches of the bonds, and the sweeps. Long bonds find an object's extent, and short ones then its edge.
_COARSE = (144, (1, 4, 11, 24), 12)
_FINE = (432, (1, 3), 3)
_GUIDE_WEIGHT = 2.0  # The unary term: the log-odds that a patch which is sure gives its pixels.
_CHANNEL_WEIGHTS = np.array([0.6, 1, 1], np.float32)  # Shading changes lightness more than it does colour.


def guided(model: Term, weight: float) -> Term:
    """A model whose switches "z" also follow the context "guide", a map [rows, columns, 1] in [-1, 1]."""
    guide = Block("guide", Context(), (None, None, 1))
    return compose(model=model, guide=bias(gate(guide, model.block("z"), 0), weight))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelSwitches:
    """Maps are the probabilities of the relevant component, on square grids over the whole image."""

    pixel_coupling: float = setting(0.6, "How strongly the switches of pixels of one colour agree.")
    colour_width: float = setting(8.0, "The distance in CIELAB at which pixels cease to agree.", positive=True)

    def thumbnail(self, image: Image.Image) -> Image.Image:
        """The image at the size at which `rough` reads it."""
        return image.resize((_COARSE[0],) * 2, Image.Resampling.BICUBIC)

    def rough(self, image: Image.Image, switch_map: np.ndarray) -> np.ndarray:
        """A map that follows the outlines in the image."""
        return self._inferred(image, switch_map, *_COARSE)

    def sharp(self, image: Image.Image, switch_map: np.ndarray) -> np.ndarray:
        """The `rough` map, refined on a finer grid."""
        image = image.resize((_FINE[0],) * 2, Image.Resampling.BICUBIC)
        return self._inferred(image, self.rough(image, switch_map), *_FINE)

    def _inferred(
        self, image: Image.Image, switch_map: np.ndarray, side: int, reaches: tuple[int, ...], sweeps: int
    ) -> np.ndarray:
        pixels = np.asarray(image.resize((side, side), Image.Resampling.BICUBIC), np.float32) / 255
        guide = preprocessing.resized(switch_map, (side, side))
        return np.asarray(self._mean_field(reaches, sweeps, rgb2lab(pixels) * _CHANNEL_WEIGHTS, guide))

    @functools.partial(jax.jit, static_argnums=(0, 1, 2))
    def _mean_field(self, reaches: tuple[int, ...], sweeps: int, colour: Array, guide: Array) -> Array:
        model = guided(models.pixel_switches(reaches, self.pixel_coupling, self.colour_width), _GUIDE_WEIGHT)
        given = {"colour": colour, "guide": 2 * guide[..., None] - 1}
        return mean_field(model, model.init(jax.random.key(0)), given, sweeps=sweeps + 1)["z"][..., 0]
