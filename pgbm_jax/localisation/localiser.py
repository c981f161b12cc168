"""A trained localiser."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from PIL import Image
from scipy import ndimage

from pgbm_jax import _settings, models
from pgbm_jax._progress import Progress
from pgbm_jax.data.images import read_image
from pgbm_jax.energy import Gaussian, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.localisation.settings import LocaliserSettings
from pgbm_jax.networks import CDBN, CPGDN, Projection
from pgbm_jax.vision import boxes, preprocessing
from pgbm_jax.vision.tokens import Backbone
from pgbm_jax.workdir import Workdir, load_model

MAP_SIDE = 64
_ZOOMS = (1.0, 1.5)
# Pooled probabilities are nearly all close to zero. Their fourth root is close enough to Gaussian.
_POWERS = {"cdbn": 0.25, "dinov2": 1.0}


@dataclasses.dataclass(frozen=True)
class Localiser:
    """What `fit_localiser` returns. `params` has "projection", "gate" and, for cdbn features, "first"."""

    settings: LocaliserSettings
    params: dict[str, Params]
    backbone: Backbone | None = None

    @functools.cached_property
    def network(self) -> CPGDN:
        """The Flax module, from a prepared image or from patch tokens to the switches."""
        gate = gate_energy(self.settings, self.params["projection"]["matrix"].shape[1]), self.params["gate"]
        return CPGDN(self._below, self._projection, gate, self.settings.sweeps)

    def switch_map(self, image: Image.Image) -> np.ndarray:
        """The probability that each place belongs to the object, on a 64 x 64 grid over the whole image."""
        if self.backbone:
            return self._token_map(self.backbone.tokens(image).patches)
        return self._smoothed(np.mean([self._map_at(image, round(zoom * self.settings.side)) for zoom in _ZOOMS], 0))

    def switch_maps(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        """The `switch_map` of each image file, with progress, and from cached tokens where there are any."""
        if self.backbone:
            yield from (self._token_map(tokens.patches) for tokens in self.backbone.file_tokens(paths))
            return
        progress = Progress("switch maps", len(paths), "image")
        for path in paths:
            progress.advance()
            yield self.switch_map(read_image(path))

    def box(self, image: Image.Image) -> np.ndarray:
        """The object's box (x0, y0, x1, y1) in the image's pixels: 0-based, with right and bottom excluded."""
        return self.box_from_map(self.switch_map(image), image.size)

    def box_from_map(self, switch_map: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The box of a switch map, in the pixels of an image of this width and height."""
        settings = self.settings
        excess = switch_map - settings.box_threshold * switch_map.max()
        if settings.box_rule == "blob":
            return boxes.in_pixels(boxes.blob_box(excess), size)
        return boxes.in_pixels(boxes.percentile_box(excess.clip(0), settings.box_tail, settings.box_scale), size)

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run."""
        workdir.save_model(self.params, self._metadata())

    def _metadata(self) -> dict[str, Any]:
        digest = self.backbone.digest if self.backbone else None
        return {"kind": "localiser", "settings": _settings.flatten(self.settings), "backbone_digest": digest}

    @property
    def _below(self) -> CDBN:
        return CDBN([(first_energy(self.settings), self.params["first"])] if "first" in self.params else [])

    @property
    def _projection(self) -> Projection:
        return Projection(**self.params["projection"], power=_POWERS[self.settings.features])

    def _map_at(self, image: Image.Image, side: int) -> np.ndarray:
        prepared = preprocessing.prepare(image, side)
        switches, present = (
            np.asarray(part[0]) for part in apply(self.network, *preprocessing.pad([prepared], (side, side)))
        )
        height, width = (length / self.settings.pretrain_pool for length in prepared.shape[:2])
        return preprocessing.resized(
            switches[: present[:, 0].sum(), : present[0].sum()], (MAP_SIDE,) * 2, (width, height)
        )

    def _token_map(self, patches: np.ndarray) -> np.ndarray:
        switches, _ = apply(self.network, patches[None], np.ones((1, *patches.shape[:2]), bool))
        return self._smoothed(preprocessing.resized(np.asarray(switches[0]), (MAP_SIDE,) * 2))

    def _smoothed(self, switch_map: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(switch_map, self.settings.smoothing * MAP_SIDE)


def load_localiser(workdir: os.PathLike[str] | str, backbone: str | None = None) -> Localiser:
    """The localiser of a finished pgbm-localize run. `backbone` tells where its backbone is, if that has moved."""
    return restore(*load_model(workdir, "localiser"), backbone)


def restore(params: Params, metadata: dict[str, Any], backbone: str | None, cache: Path | None = None) -> Localiser:
    settings, digest = _settings.updated(LocaliserSettings(), metadata["settings"]), metadata["backbone_digest"]
    return Localiser(settings, params, Backbone(backbone or settings.backbone, cache, digest) if digest else None)


def first_energy(settings: LocaliserSettings) -> Term:
    sizes = settings.pretrain_filters, settings.pretrain_filter_size, settings.pretrain_pool
    return models.convolutional_rbm(1, *sizes, visible=Gaussian())


def gate_energy(settings: LocaliserSettings, channels: int) -> Term:
    return models.convolutional_pgbm(
        channels, settings.filters, settings.filter_size, settings.pool, visible=Gaussian()
    )


@jax.jit
def apply(network: Any, *inputs: Array) -> Any:
    return network(*inputs)
