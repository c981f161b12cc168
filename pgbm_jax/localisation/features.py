"""What a gate reads: the shape of a localiser's features, and their projection."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array
from numpy.random import Generator

from pgbm_jax import limits
from pgbm_jax.data.caltech import Classes
from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.networks import CDBN, CPGDN, Projection
from pgbm_jax.networks.projection import less_local_mean
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import Progress
from pgbm_jax.vision import preprocessing

MAP_SIDE = 64  # Of the grid on which switch maps are compared. It is finer than any gate's at the presets.
_MAPS_FOR_PCA = 300  # Each has hundreds of positions, which is plenty for a covariance.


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


Fitted = tuple[Params, Examples]


def check_examples(least: int, images: int, shape: tuple[int, ...]) -> None:
    """Refuses a training set that would not fit in memory, once its images are repeated to reach `least`."""
    count = images * max(1, math.ceil(least / images))
    limits.check_unpacked(f"A set of {count:,} examples (--examples, --train_per_class)", 2 * count * math.prod(shape))


class Features(Protocol):
    """A feature extractor. A view is what `read` makes of an image: the image itself, or its tokens."""

    power: ClassVar[float] = 1.0
    """The exponent of the power transform that comes before PCA."""

    def map_shape(self) -> tuple[int, ...]:
        """The shape of one example."""

    def fit(self, key: Array, rng: Generator, paths: list[Path], stages: Stages) -> Fitted:
        """The parameters of `below`, and the examples for the gate."""

    def switch_map(self, network: CPGDN, view: Any) -> np.ndarray:
        """The switches on a grid of `MAP_SIDE` over the whole image."""

    def below(self, params: Params) -> CDBN:
        """The layers of the CPGDN below its gate."""
        return CDBN([])

    def read(self, image: ImageLike) -> Any:
        return as_image(image)

    def read_all(self, images: Sequence[ImageLike], title: str) -> Iterator[Any]:
        progress = Progress(title, len(images), "image")
        for image in images:
            progress.advance()
            yield self.read(image)

    def baselines(self, train: Classes) -> dict[str, Callable[[Any], np.ndarray]]:
        """Other ways from a view to a map that is above zero on the object."""
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrincipalComponents:
    """PCA with partial whitening, which suits the features to Gaussian units that are independent."""

    channels: int = setting(12, "The most principal components of the features that the gate reads.", least=1)
    whitening: float = setting(0.7, "How far their variances are evened out, from 0 to 1.", most=1)
    surround: float = setting(3.0, "If above 0, features lose their local mean, over this many cells.", most=64)

    def fit(self, examples: Examples, power: float) -> Fitted:
        """The parameters of a `Projection`, and the examples after it."""
        chosen = slice(None, None, max(1, len(examples.maps) // _MAPS_FOR_PCA))
        maps, present = examples.maps[chosen].astype(np.float32) ** power, examples.present[chosen]
        sample = np.asarray(less_local_mean(maps, present, self.surround) if self.surround else maps)[present]
        params: Params = preprocessing.principal_projection(sample, self.channels, self.whitening)
        return params, examples._replace(maps=self.module(params, power).transform(examples.maps, examples.present))

    def module(self, params: Params, power: float) -> Projection:
        return Projection(**params, power=power, surround=self.surround)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenComponents(PrincipalComponents):
    """The same projection, with defaults for a backbone's tokens."""

    channels: int = 192
    whitening: float = 0.0
    surround: float = 0.0
