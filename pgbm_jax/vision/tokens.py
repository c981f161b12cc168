"""The tokens of a pretrained backbone for photographs, computed once."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.hardware import product_dtype
from pgbm_jax.support import configs
from pgbm_jax.vision import array_cache
from pgbm_jax.vision.backbones.source import Tokeniser, TokenSource


class Tokens(NamedTuple):
    """What a backbone gives for an image, as float16.

    Attributes:
        summary: The class token [width].
        patches: The patch tokens [rows, columns, width].
        attention: The class token's attention on each patch [rows, columns], or ones if the backbone gives none.
    """

    summary: np.ndarray
    patches: np.ndarray
    attention: np.ndarray


class Backbone:
    """A `TokenSource` that is checked, loaded when it is first needed, and cached.

    Args:
        source: The pretrained network.
        cache: A folder for the tokens of image files.
        digest: The digest of the weights that a model was trained on. Other weights are refused.
    """

    def __init__(self, source: TokenSource, cache: Path | None = None, digest: str | None = None):
        self.source = source
        self.digest = source.digest()
        self._cache = cache
        self._dtype = product_dtype()
        if digest not in (None, self.digest):
            raise ValueError(
                f"The backbone {source} has other weights than those that the model was trained on. "
                "Give --backbone the folder of those."
            )

    def tokens(self, image: ImageLike) -> Tokens:
        """The tokens of one image: a path, an array or a PIL image."""
        return _unpacked(self._compute(as_image(image)))

    def file_tokens(self, paths: Sequence[Any], title: str = "tokens") -> Iterator[Tokens]:
        """The tokens of many images, from the cache if all are files. `title` names the progress bar."""
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            return map(self.tokens, paths)
        key = f"{self.source} {self.digest} {self._dtype} with attention"
        return map(_unpacked, array_cache.cached(self._cache, key, paths, lambda _, image: self._compute(image), title))

    def check(self) -> tuple[int, ...]:
        """Tries the network on a blank image, so that a fault shows before any work. Returns its patches' shape."""
        return self.tokens(Image.new("RGB", (64, 64))).patches.shape

    @functools.cached_property
    def _tokeniser(self) -> Tokeniser:
        return self.source.load(self._dtype)

    def _compute(self, image: Image.Image) -> np.ndarray:
        """One array for the cache: the summary and then the patches as rows, with the attention as a last column."""
        with jax.default_matmul_precision("highest"):  # A GPU or a TPU would otherwise round float32 operands.
            summary, patches, *attention = map(np.asarray, self._tokeniser(image))
        if summary.ndim != 1 or patches.shape != (*patches.shape[:1] * 2, len(summary)):
            raise ValueError(
                f"The backbone {self.source} must give a summary [width] and patches [side, side, width], "
                f"and not {summary.shape} and {patches.shape}."
            )
        tokens = np.vstack([summary, patches.reshape(-1, len(summary))])
        tokens = np.column_stack([tokens, np.append(1, attention) if attention else np.ones(len(tokens))])
        if not (np.abs(tokens) <= np.finfo(np.float16).max).all():
            raise ValueError(f"The backbone {self.source} gave tokens that float16 cannot hold. Scale them down.")
        return tokens.astype(np.float16)


def open_backbone(
    part: object, cache: Path | None = None, digest: str | None = None, moved_to: str | None = None
) -> Backbone | None:
    """The `Backbone` of a `TokenSource`, and None for any other part. `moved_to` replaces its setting `backbone`."""
    if not isinstance(part, TokenSource):
        return None
    if not moved_to:
        return Backbone(part, cache, digest)
    try:
        return Backbone(configs.updated(part, {"backbone": moved_to}), cache, digest)
    except (OSError, ValueError) as error:
        needed = configs.flatten(part).get("backbone", part)
        raise type(error)(f"{error} The model was trained with {needed}.") from error


def _unpacked(tokens: np.ndarray) -> Tokens:
    side = math.isqrt(len(tokens) - 1)
    grid = tokens[1:].reshape(side, side, -1)
    return Tokens(tokens[0, :-1], grid[..., :-1], grid[..., -1])
