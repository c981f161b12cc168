"""A crop, an encoder and a linear SVM, and the protocol that scores them."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pgbm_jax.data.caltech import Split, flattened
from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.energy.terms import Params
from pgbm_jax.evaluation.kernel_svm import fit_dual_svm, linear_kernel
from pgbm_jax.localisation import Localiser, localiser
from pgbm_jax.recognition.encoder import Encoder, EncoderSettings, token_means
from pgbm_jax.storage import digests
from pgbm_jax.support.progress import Progress
from pgbm_jax.vision import array_cache, boxes
from pgbm_jax.vision.tokens import open_backbone
from pgbm_jax.workdir import Workdir, load_model

_LEAST_CROP_PIXELS = 16  # One descriptor.
Crop = Localiser | float | Mapping[Path, np.ndarray]


class SplitScore(NamedTuple):
    """The accuracy of each class on one split, in percent or NaN if it has no test image, and the SVM's cost."""

    class_accuracies: np.ndarray
    cost: float


@dataclasses.dataclass(frozen=True)
class Recogniser:
    """`crop` is a localiser, or the central share of each side to keep. `svm` has "weights" and "bias"."""

    encoder: Encoder
    crop: Localiser | float = 1.0
    classes: tuple[str, ...] = ()
    svm: Params = None

    def features(self, image: ImageLike) -> np.ndarray:
        """The encoder's features of the crop of a path, an array or a PIL image."""
        image = as_image(image)
        box = self.crop.crop(image) if isinstance(self.crop, Localiser) else boxes.central_box(image.size, self.crop)
        return self._features_in(image, box)

    def predict(self, image: ImageLike) -> str:
        """The name of the class of a path, an array or a PIL image."""
        return self.classes[(self.features(image).astype(np.float32) @ self.svm["weights"] + self.svm["bias"]).argmax()]

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run. It holds its own copy of the localiser."""
        params, metadata = self._before_svm()
        workdir.save_model({**params, "svm": self.svm}, {"kind": "recogniser", "classes": self.classes, **metadata})

    def _features_in(self, image: Image.Image, box: np.ndarray) -> np.ndarray:
        return self.encoder.encode(image.crop(boxes.widened(box, _LEAST_CROP_PIXELS, image.size)))

    def _before_svm(self) -> tuple[Params, dict[str, Any]]:
        """The parameters and the metadata that decide the features."""
        params = {"encoder": self.encoder.params}
        metadata = {**self.encoder.metadata, "crop": self.crop}
        if isinstance(self.crop, Localiser):
            params["localiser"] = self.crop.params
            metadata["crop"] = self.crop.metadata
        return params, metadata

    def _file_features(self, paths: Sequence[Path], cache: Path | None) -> Iterator[np.ndarray]:
        """The `features` of each file. A backbone reads from its own cache of tokens, which other runs share."""
        if self.crop == 1 and self.encoder.backbone:
            return map(token_means, self.encoder.backbone.file_tokens(paths))
        key = digests.cache_key(*self._before_svm())
        if isinstance(self.crop, Localiser) and self.crop.backbone:
            return self._boxed_features(paths, dict(zip(paths, self.crop.crops(paths), strict=True)), cache, key)
        return array_cache.cached(cache, key, paths, lambda _, image: self.features(image), "features")

    def _boxed_features(
        self, paths: Sequence[Path], box: Mapping[Path, np.ndarray], cache: Path | None = None, key: str = ""
    ) -> Iterator[np.ndarray]:
        return array_cache.cached(cache, key, paths, lambda at, image: self._features_in(image, box[at]), "features")


def fit_recogniser(
    encoder: Encoder, crop: Crop, splits: Sequence[Split], *, cache: Path | None = None
) -> tuple[Recogniser, list[SplitScore]]:
    """The recogniser of the first split, and the scores of all. Features are computed once, and kept in `cache`.

    `crop` may also be the box of each file. The recogniser then takes images that are cropped already.
    """
    recogniser = Recogniser(encoder, 1.0 if isinstance(crop, Mapping) else crop, tuple(splits[0].train))
    if unknown := {name for split in splits for part in split for name in part} - set(recogniser.classes):
        raise ValueError(f"There are no images to train on for the class {', '.join(sorted(unknown))}.")
    paths = sorted({path for split in splits for part in split for path in flattened(part)[0]})
    row_of = {path: row for row, path in enumerate(paths)}
    rows = (
        recogniser._boxed_features(paths, crop)
        if isinstance(crop, Mapping)
        else recogniser._file_features(paths, cache)
    )
    first = next(rows)
    features = np.fromiter(itertools.chain([first], rows), (first.dtype, first.shape), len(paths))  # Without a copy.
    kernel = linear_kernel(features)
    whitens = bool(encoder.backbone) or encoder.part.whitens_kernel
    rng = np.random.default_rng(encoder.settings.seed)
    progress = Progress("SVM", len(splits), "split")
    scores: list[SplitScore] = []
    for split in splits:
        parts = (flattened({name: part.get(name, ()) for name in recogniser.classes}) for part in split)
        (train, labels), (test, true) = (([row_of[path] for path in files], places) for files, places in parts)
        svm = fit_dual_svm(rng, kernel[np.ix_(train, train)], labels, whitens)
        if not scores:
            weights = {"weights": svm.weights(features, train), "bias": svm.bias}
        right = svm.predict(kernel[np.ix_(test, train)]) == true
        by_class = [right[true == at] for at in range(len(recogniser.classes))]
        scores.append(SplitScore(np.array([100 * own.mean() if len(own) else np.nan for own in by_class]), svm.cost))
        progress.advance({"accuracy": np.nanmean(scores[-1].class_accuracies)})
    return dataclasses.replace(recogniser, svm=weights), scores


def load_recogniser(workdir: os.PathLike[str] | str, backbone: str | None = None) -> Recogniser:
    """The recogniser of a finished pgbm-recognize run. `backbone` tells where its backbone is, if that has moved."""
    return restore(*load_model(workdir, "recogniser"), backbone)


def restore(params: Params, metadata: dict[str, Any], backbone: str | None) -> Recogniser:
    settings = EncoderSettings.restored(metadata["settings"])
    opened = open_backbone(settings.chosen[0], None, metadata["backbone_digest"], backbone)
    crop = metadata["crop"]
    if "localiser" in params:
        crop = localiser.restore(params["localiser"], crop, backbone)
    encoder = Encoder(settings, params.get("encoder", {}), opened)
    return Recogniser(encoder, crop, tuple(metadata["classes"]), params["svm"])
