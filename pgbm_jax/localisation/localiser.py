"""Localisers: how to fit one, load one, and find objects with it."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pgbm_jax.data.caltech import Classes
from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.localisation.features import MAP_SIDE
from pgbm_jax.localisation.object_gate import ObjectGate
from pgbm_jax.localisation.objects import Found, found_in, likeliest_box
from pgbm_jax.localisation.settings import GATES, LocaliserSettings
from pgbm_jax.networks import CPGDN
from pgbm_jax.support import configs
from pgbm_jax.vision import boxes, preprocessing
from pgbm_jax.vision.token_baselines import normalised_cut
from pgbm_jax.vision.tokens import Backbone, open_backbone
from pgbm_jax.workdir import Workdir, load_model


@dataclasses.dataclass(frozen=True)
class Localiser:
    """What `fit_localiser` returns. An image is a path, an array or a PIL image, and each gives the same result.

    `params` has "gate", "projection" unless the gate's inputs are binary, and "first" for cdbn features.
    """

    settings: LocaliserSettings
    params: dict[str, Params]
    backbone: Backbone | None = None

    @functools.cached_property
    def recipe(self) -> Any:
        """The parts that the settings choose."""
        return self.settings.recipe(self.backbone)

    @functools.cached_property
    def network(self) -> CPGDN:
        """The Flax module, from a prepared image or from patch tokens to the switches."""
        return self.recipe.network(self.params)

    @property
    def metadata(self) -> dict[str, Any]:
        """What is stored beside the parameters."""
        digest = self.backbone and self.backbone.digest
        return {"kind": "localiser", "settings": self.settings.stored(), "backbone_digest": digest}

    def switch_map(self, image: ImageLike) -> np.ndarray:
        """The probability that each place belongs to the object, on a grid [64, 64] over the whole image."""
        return self._view_map(self.recipe.features.read(image))

    def switch_maps(self, paths: Sequence[ImageLike]) -> Iterator[np.ndarray]:
        """The `switch_map` of each image, with progress, and from cached tokens where there are any."""
        return map(self._view_map, self.recipe.features.read_all(paths, "switch maps"))

    def box(self, image: ImageLike) -> np.ndarray:
        """The object's box (x0, y0, x1, y1) in the upright image's pixels: 0-based, with right and bottom excluded."""
        image = as_image(image)
        return self._box(image, self.recipe.features.read(image))

    def boxes(self, images: Sequence[ImageLike]) -> Iterator[np.ndarray]:
        """The `box` of each image, with progress, and from cached tokens where there are any."""
        return (self._box(*seen) for seen in self._seen(images, "boxes"))

    def crop(self, image: ImageLike) -> np.ndarray:
        """What a recogniser sees, in the form of a `box`. A CPGDN for several classes leaves more room than that."""
        image = as_image(image)
        return self._crop(image, self.recipe.features.read(image))

    def crops(self, images: Sequence[ImageLike]) -> Iterator[np.ndarray]:
        """The `crop` of each image, with progress, and from cached tokens where there are any."""
        return (self._crop(*seen) for seen in self._seen(images, "crops"))

    def find(self, image: ImageLike) -> Found:
        """A mask at the upright image's own size, and a box, a mask and a score for each object in it."""
        image = as_image(image)
        return self._found(image, self.recipe.features.read(image))

    def find_all(self, images: Sequence[ImageLike]) -> Iterator[Found]:
        """What `find` gives for each image, with progress, and from cached tokens where there are any."""
        return (self._found(*seen) for seen in self._seen(images, "objects"))

    def box_from_map(self, switch_map: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The box of a switch map, in the pixels of an image of this width and height."""
        return boxes.in_pixels(self.recipe.box_rule.apply(switch_map), size)

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run."""
        workdir.save_model(self.params, self.metadata)

    def _seen(self, images: Sequence[ImageLike], title: str) -> Iterator[tuple[Image.Image, Any]]:
        """Each image, and the features' view of it."""
        return zip(map(as_image, images), self.recipe.features.read_all(images, title), strict=True)

    def _box(self, image: Image.Image, view: Any) -> np.ndarray:
        return self.box_from_map(self._view_map(view), image.size)

    def _crop(self, image: Image.Image, view: Any) -> np.ndarray:
        return boxes.in_pixels(self.recipe.box_rule.crop(self._view_map(view)), image.size)

    def _found(self, image: Image.Image, view: Any) -> Found:
        switch_map = self._view_map(view)
        # This gate's switches mean something only beside the highest of them.
        cut = max(self.recipe.box_rule.box_threshold, 0.5)
        confidence = np.interp(switch_map / (switch_map.max() + 1e-12), [0, cut, 1], [0, 0.5, 1])
        found = found_in(image.size, self.recipe.pixels.sharp(image, confidence), confidence)
        return found._replace(box=self.box_from_map(switch_map, image.size))

    def _controls(self, image: Image.Image, view: Any) -> dict[str, Found]:
        """What baselines and ablations find in the same view."""
        return {}

    def _view_map(self, view: Any) -> np.ndarray:
        return self.recipe.switch_map(self.network, view)


class ObjectLocaliser(Localiser):
    """A localiser for unrelated photographs. `params` has only "gate", and its box is that of the best object."""

    @functools.cached_property
    def network(self) -> CPGDN:
        raise ValueError("The gate for objects is no CPGDN. Train with --preset=dinov2 for one.")

    def box_from_map(self, switch_map: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return likeliest_box(switch_map, size)

    def _box(self, image: Image.Image, view: Any) -> np.ndarray:
        return self._found(image, view).box

    def _crop(self, image: Image.Image, view: Any) -> np.ndarray:
        return self._box(image, view)

    def _found(self, image: Image.Image, view: Any) -> Found:
        return self._sharpened(image, self.recipe.gate.switch_map(self.params["gate"], view))

    def _controls(self, image: Image.Image, view: Any) -> dict[str, Found]:
        gate, shared = self.recipe.gate, self.params["gate"]
        attention = view.attention.astype(np.float32)
        maps = {
            "normalised_cut": (normalised_cut(view) > 0).astype(float),
            "attention": attention / (1 + attention),
            "shared": dataclasses.replace(gate, adaptation=0, patch_coupling=0).switch_map(shared, view),
            "shared_adapted": dataclasses.replace(gate, patch_coupling=0).switch_map(shared, view),
            "shared_adapted_coupled": gate.switch_map(shared, view),
        }
        found = {name: found_in(image.size, one, one) for name, one in maps.items()}
        return {**found, "untrained": self._sharpened(image, gate.switch_map(None, view))}

    def _sharpened(self, image: Image.Image, switch_map: np.ndarray) -> Found:
        return found_in(image.size, self.recipe.pixels.sharp(image, switch_map), switch_map)

    def _view_map(self, view: Any) -> np.ndarray:
        return preprocessing.resized(self.recipe.gate.switch_map(self.params["gate"], view), (MAP_SIDE, MAP_SIDE))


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
    localiser = _opened(settings, {}, cache)
    localiser.recipe.check(classes)
    return localiser


def load_localiser(workdir: os.PathLike[str] | str, backbone: str | None = None) -> Localiser:
    """The localiser of a finished pgbm-localize run. `backbone` tells where its backbone is, if that has moved."""
    return restore(*load_model(workdir, "localiser"), backbone)


def restore(params: Params, metadata: dict[str, Any], backbone: str | None, cache: Path | None = None) -> Localiser:
    settings = LocaliserSettings.restored(metadata["settings"])
    return _opened(settings, params, cache, digest=metadata["backbone_digest"], moved_to=backbone)


def _opened(settings: LocaliserSettings, params: Params, cache: Path | None, **weights: str | None) -> Localiser:
    kind = ObjectLocaliser if GATES[settings.gate] is ObjectGate else Localiser
    return kind(settings, params, open_backbone(settings.chosen[-1], cache, **weights))
