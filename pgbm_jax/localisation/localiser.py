"""Localisers: how to fit one, load one, and find objects with it."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pgbm_jax.data.caltech import Classes
from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.localisation.features import View
from pgbm_jax.localisation.object_gate import ObjectRecipe
from pgbm_jax.localisation.objects import Found
from pgbm_jax.localisation.recipe import Recipe
from pgbm_jax.localisation.settings import LocaliserSettings
from pgbm_jax.networks import CPGDN
from pgbm_jax.support import configs
from pgbm_jax.support.progress import counted
from pgbm_jax.vision.tokens import Backbone, open_backbone
from pgbm_jax.workdir import Workdir, load_model


@dataclasses.dataclass(frozen=True)
class Localiser:
    """What `fit_localiser` returns. An image is a path, an array or a PIL image, and each gives the same result.

    `params` has "gate", "projection" if the gate reads principal components, and "first" for cdbn features.
    """

    settings: LocaliserSettings
    params: dict[str, Params]
    backbone: Backbone | None = None

    @functools.cached_property
    def recipe(self) -> Recipe | ObjectRecipe:
        """The parts that the settings choose, which do the work."""
        return self.settings.recipe(self.params, self.backbone)

    @property
    def network(self) -> CPGDN:
        """The Flax module, from a prepared image or from patch tokens to the switches."""
        return self.recipe.network

    @property
    def metadata(self) -> dict[str, Any]:
        """What is stored beside the parameters."""
        digest = self.backbone and self.backbone.digest
        return {"kind": "localiser", "settings": self.settings.stored(), "backbone_digest": digest}

    def switch_map(self, image: ImageLike) -> np.ndarray:
        """The probability that each place belongs to the object, on a grid [64, 64] over the whole image."""
        return self.recipe.switch_map(self.view(image))

    def switch_maps(self, paths: Sequence[ImageLike]) -> Iterator[np.ndarray]:
        """The `switch_map` of each image."""
        return map(self.recipe.switch_map, self.views(paths, "switch maps"))

    def box(self, image: ImageLike) -> np.ndarray:
        """The object's box (x0, y0, x1, y1) in the upright image's pixels: 0-based, with right and bottom excluded."""
        return self.recipe.box(self.view(image))

    def boxes(self, images: Sequence[ImageLike]) -> Iterator[np.ndarray]:
        """The `box` of each image."""
        return map(self.recipe.box, self.views(images, "boxes"))

    def crop(self, image: ImageLike) -> np.ndarray:
        """What a recogniser sees, in the form of a `box`. It is the box, but for a CPGDN of several classes."""
        return self.recipe.crop(self.view(image))

    def crops(self, images: Sequence[ImageLike]) -> Iterator[np.ndarray]:
        """The `crop` of each image."""
        return map(self.recipe.crop, self.views(images, "crops"))

    def find(self, image: ImageLike) -> Found:
        """A mask at the upright image's own size, and a box, a mask and a score for each object in it."""
        return self.recipe.find(self.view(image))

    def find_all(self, images: Sequence[ImageLike]) -> Iterator[Found]:
        """What `find` gives for each image."""
        return map(self.recipe.find, self.views(images, "objects"))

    def box_from_map(self, switch_map: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The box of a switch map, in the pixels of an image of this width and height."""
        return self.recipe.box_from_map(switch_map, size)

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run."""
        workdir.save_model(self.params, self.metadata)

    def view(self, image: ImageLike) -> View:
        """The image as the `recipe` reads it."""
        image = as_image(image)
        return View(image, self.backbone and self.backbone.tokens(image))

    def views(self, images: Sequence[ImageLike], title: str) -> Iterator[View]:
        """The `view` of each image, under a progress bar of this title, and from cached tokens where there are any."""
        if not self.backbone:
            return map(self.view, counted(images, title))
        tokens = self.backbone.file_tokens(images, title)
        return (View(as_image(image), own) for image, own in zip(images, tokens, strict=True))


def fit_localiser(
    settings: LocaliserSettings, classes: Classes, *, stages: Stages | None = None, cache: Path | None = None
) -> Localiser:
    """Trains a localiser, without boxes.

    Args:
        settings: They choose the parts.
        classes: The image files of each class.
        stages: A `Workdir`, to save and resume the training.
        cache: A folder for a backbone's tokens.

    Returns:
        The trained `Localiser`.
    """
    localiser = untrained(settings, classes, cache)
    params = localiser.recipe.fit(settings.seed, classes, stages or Stages())
    return dataclasses.replace(localiser, params=params)


def untrained(settings: LocaliserSettings, classes: Classes, cache: Path | None = None) -> Localiser:
    """A localiser without parameters, or the refusal of settings that cannot train on these classes."""
    configs.check(settings)
    if not classes or not all(classes.values()):
        raise ValueError("A localiser needs one or more classes, and images in each.")
    localiser = Localiser(settings, {}, open_backbone(settings.chosen[-1], cache))
    localiser.recipe.check(classes)
    return localiser


def load_localiser(workdir: os.PathLike[str] | str, backbone: str | None = None) -> Localiser:
    """The localiser of a finished pgbm-localize run. `backbone` tells where its backbone is, if that has moved."""
    return restore(*load_model(workdir, "localiser"), backbone)


def restore(params: Params, metadata: dict[str, Any], backbone: str | None, cache: Path | None = None) -> Localiser:
    settings = LocaliserSettings.restored(metadata["settings"])
    return Localiser(settings, params, open_backbone(settings.chosen[-1], cache, metadata["backbone_digest"], backbone))
