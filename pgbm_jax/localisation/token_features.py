"""The patch tokens of any pretrained backbone."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jax import Array
from numpy.random import Generator

from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.data.images import ImageLike
from pgbm_jax.learning import Stages
from pgbm_jax.localisation.features import MAP_SIDE, Examples, Features, Fitted
from pgbm_jax.networks import CPGDN
from pgbm_jax.vision import preprocessing
from pgbm_jax.vision.token_baselines import DeepDescriptorTransform, normalised_cut
from pgbm_jax.vision.tokens import Backbone, Tokens


@dataclasses.dataclass(frozen=True)
class TokenFeatures(Features):
    """It has no parameters. Its settings are the backbone's."""

    backbone: Backbone

    def map_shape(self) -> tuple[int, ...]:
        return self.backbone.check()

    def fit(self, key: Array, rng: Generator, paths: list[Path], stages: Stages) -> Fitted:
        maps = np.stack([tokens.patches for tokens in self.backbone.file_tokens(paths)])
        return {}, Examples(maps, np.ones(maps.shape[:3], bool))

    def read(self, image: ImageLike) -> Tokens:
        return self.backbone.tokens(image)

    def read_all(self, images: Sequence[ImageLike], title: str) -> Iterator[Tokens]:
        return self.backbone.file_tokens(images, title)

    def switch_map(self, network: CPGDN, view: Tokens) -> np.ndarray:
        switches, _ = network.transform(view.patches[None], chunk_size=1)
        return preprocessing.resized(switches[0], (MAP_SIDE, MAP_SIDE))

    def baselines(self, train: Classes) -> dict[str, Callable[[Tokens], np.ndarray]]:
        tokens = self.backbone.file_tokens(flattened(train)[0])
        by_class = [[next(tokens) for _ in files] for files in train.values()]
        return {"ddt": DeepDescriptorTransform(by_class), "normalised_cut": normalised_cut}
