"""The class token of any backbone, its mean patch token, and that of the middle, where the object is likely to be."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from pgbm_jax.data.images import ImageLike
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.vision import pyramid
from pgbm_jax.vision.tokens import Backbone, Tokens

_MARGIN = 0.2  # Of each side. It leaves the middle 10 x 10 of 16 x 16 patches.


@dataclasses.dataclass(frozen=True)
class TokenMeans:
    """It has no parameters. Its settings and its cache are the backbone's."""

    whitens_kernel: ClassVar[bool] = True
    backbone: Backbone

    def check(self, images: int) -> None:
        self.backbone.check()

    def fit(self, paths: Sequence[Path], stages: Stages) -> Params:
        return {}

    def apply(self, params: Params, image: ImageLike) -> np.ndarray:
        return _means(self.backbone.tokens(image))

    def apply_to_files(self, params: Params, paths: Sequence[Path], cache: Path | None) -> Iterator[np.ndarray]:
        return map(_means, self.backbone.file_tokens(paths))


def _means(tokens: Tokens) -> np.ndarray:
    margin = round(_MARGIN * len(tokens.patches))
    middle = slice(margin, len(tokens.patches) - margin)
    means = [part.mean((0, 1), np.float32) for part in (tokens.patches, tokens.patches[middle, middle])]
    return pyramid.joined([tokens.summary.astype(np.float32), *means])
