"""What a gate reads: a photograph, the training examples, and their projection by PCA."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pgbm_jax import limits
from pgbm_jax.energy.terms import Params
from pgbm_jax.networks import Projection
from pgbm_jax.networks.projection import less_local_mean
from pgbm_jax.support.configs import setting
from pgbm_jax.vision import preprocessing

MAP_SIDE = 64  # Of the grid on which switch maps are compared. It is finer than any gate's at the presets.
_MAPS_FOR_PCA = 300  # Each has hundreds of positions, which is plenty for a covariance.


class View(NamedTuple):
    """An upright photograph, with its `Tokens` if the localiser has a backbone, and otherwise None."""

    image: Image.Image
    tokens: Any = None


class Examples(NamedTuple):
    """The gate's training set, with one example for each photograph.

    Attributes:
        maps: Its inputs [examples, cells, cells, channels], in float16.
        present: Which cells are not padding.
        binary: Whether the inputs are the probabilities of binary units, and not real numbers.
    """

    maps: np.ndarray
    present: np.ndarray
    binary: bool = False


def check_examples(least: int, images: int, shape: tuple[int, ...]) -> None:
    """Refuses a training set that would not fit in memory, once its images are repeated to reach `least`."""
    count = images * max(1, math.ceil(least / images))
    limits.check_unpacked(f"A set of {count:,} examples (--examples, --train_per_class)", 2 * count * math.prod(shape))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrincipalComponents:
    """PCA with partial whitening, since the gate's Gaussian inputs are independent given its hidden units."""

    channels: int = setting(12, "The most principal components of the features that the gate reads.", least=1)
    whitening: float = setting(0.7, "How far their variances are evened out, from 0 to 1.", most=1)
    surround: float = setting(3.0, "If above 0, features lose their local mean, over this many cells.", most=64)

    def fit(self, examples: Examples, power: float) -> tuple[Params, Examples]:
        """The parameters of a `Projection`, and the projected examples. Features are first raised to the `power`."""
        chosen = slice(None, None, max(1, len(examples.maps) // _MAPS_FOR_PCA))
        maps, present = examples.maps[chosen].astype(np.float32) ** power, examples.present[chosen]
        sample = np.asarray(less_local_mean(maps, present, self.surround) if self.surround else maps)[present]
        params: Params = preprocessing.principal_projection(sample, self.channels, self.whitening)
        return params, examples._replace(maps=self.module(params, power).transform(examples.maps, examples.present))

    def module(self, params: Params, power: float) -> Projection:
        return Projection(**params, power=power, surround=self.surround)
