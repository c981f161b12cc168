"""A crop, an encoder and a linear SVM, and the protocol that scores them."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from pgbm_jax import _array_cache, _settings
from pgbm_jax._progress import Progress
from pgbm_jax.data.caltech import Split, flattened
from pgbm_jax.energy.terms import Params
from pgbm_jax.localisation import Localiser
from pgbm_jax.localisation import localiser as localisers
from pgbm_jax.recognition.encoder import Encoder, EncoderSettings, token_features
from pgbm_jax.recognition.kernel_svm import fit_dual_svm, linear_kernel
from pgbm_jax.vision import boxes
from pgbm_jax.vision.tokens import Backbone
from pgbm_jax.workdir import Workdir, load_model

_LEAST_CROP_PIXELS = 16


class SplitScore(NamedTuple):
    """The accuracy of each class on one split, in percent, and the SVM's cost."""

    class_accuracies: np.ndarray
    cost: float


@dataclasses.dataclass(frozen=True)
class Recogniser:
    """`crop` is a localiser, or the central share of each side to keep. `svm` has "weights" and "bias"."""

    encoder: Encoder
    crop: Localiser | float = 1.0
    classes: tuple[str, ...] = ()
    svm: Params = None

    def features(self, image: Image.Image) -> np.ndarray:
        """The encoder's features of the crop."""
        return self._features_in(image, self._box(image))

    def predict(self, image: Image.Image) -> str:
        """The name of the image's class."""
        return self.classes[(self.features(image).astype(np.float32) @ self.svm["weights"] + self.svm["bias"]).argmax()]

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run. It holds its own copy of the localiser."""
        workdir.save_model(
            {**self._front()[0], "svm": self.svm}, {"kind": "recogniser", "classes": self.classes, **self._front()[1]}
        )

    def _box(self, image: Image.Image) -> np.ndarray:
        return self.crop.box(image) if isinstance(self.crop, Localiser) else boxes.central_box(image.size, self.crop)

    def _features_in(self, image: Image.Image, box: np.ndarray) -> np.ndarray:
        return self.encoder.encode(image.crop(_widened(box, image.size)))

    def _front(self) -> tuple[Params, dict[str, Any]]:
        """The parameters and the description of all that comes before the SVM."""
        crop, backbone = self.crop, self.encoder.backbone
        params = {"encoder": self.encoder.params, "localiser": crop.params if isinstance(crop, Localiser) else {}}
        return params, {
            "settings": _settings.flatten(self.encoder.settings),
            "backbone_digest": backbone.digest if backbone else None,
            "crop": crop._metadata() if isinstance(crop, Localiser) else crop,
        }

    def _file_features(self, paths: Sequence[Path], cache: Path | None) -> Iterator[np.ndarray]:
        if self.encoder.backbone and self.crop == 1:
            return map(token_features, self.encoder.backbone.file_tokens(paths))
        found = self._file_boxes(paths, cache)

        def compute(path: Path, image: Image.Image) -> np.ndarray:
            return self._features_in(image, found[path]) if found else self.features(image)

        return _array_cache.cached(cache, digest_model(*self._front()), paths, compute, "features")

    def _file_boxes(self, paths: Sequence[Path], cache: Path | None) -> dict[Path, np.ndarray]:
        """A localiser's boxes are cached apart from the features, so that encoders share them."""
        if not isinstance(self.crop, Localiser):
            return {}
        model = digest_model(self.crop.params, self.crop._metadata())
        found = _array_cache.cached(cache, model, paths, lambda _, image: self._box(image), "boxes")
        return dict(zip(paths, found, strict=True))


def fit_recogniser(
    encoder: Encoder, crop: Localiser | float, splits: Sequence[Split], *, cache: Path | None = None
) -> tuple[Recogniser, list[SplitScore]]:
    """The recogniser of the first split, and the scores of all. Features are computed once, and kept in `cache`."""
    front = Recogniser(encoder, crop, tuple(splits[0].train))
    paths = sorted({path for split in splits for part in split for path in flattened(part)[0]})
    row_of = {path: row for row, path in enumerate(paths)}
    features = _stacked(front._file_features(paths, cache), len(paths))
    kernel, rng = linear_kernel(features), np.random.default_rng(encoder.settings.seed)
    scores, fitted, progress = [], front, Progress("SVM", len(splits), "split")
    for split in splits:
        (train, labels), (test, true) = (([row_of[path] for path in files], y) for files, y in map(flattened, split))
        svm = fit_dual_svm(rng, kernel[np.ix_(train, train)], labels)
        right = svm.predict(kernel[np.ix_(test, train)]) == true
        scores.append(SplitScore(100 * np.bincount(true, right) / np.bincount(true), svm.cost))
        if fitted is front:
            fitted = dataclasses.replace(front, svm={"weights": svm.weights(features, train), "bias": svm.bias})
        progress.advance({"accuracy": scores[-1].class_accuracies.mean()})
    return fitted, scores


def load_recogniser(workdir: os.PathLike[str] | str, backbone: str | None = None) -> Recogniser:
    """The recogniser of a finished pgbm-recognize run. `backbone` tells where its backbone is, if that has moved."""
    return restore(*load_model(workdir, "recogniser"), backbone)


def restore(params: Params, metadata: dict[str, Any], backbone: str | None) -> Recogniser:
    settings, digest = _settings.updated(EncoderSettings(), metadata["settings"]), metadata["backbone_digest"]
    encoder = Encoder(
        settings, params.get("encoder", {}), Backbone(backbone or settings.backbone, None, digest) if digest else None
    )
    crop = (
        localisers.restore(params["localiser"], metadata["crop"], backbone)
        if "localiser" in params
        else metadata["crop"]
    )
    return Recogniser(encoder, crop, tuple(metadata["classes"]), params["svm"])


def digest_model(params: Params, metadata: dict[str, Any]) -> str:
    arrays = b"".join(np.asarray(array).tobytes() for array in jax.tree.leaves(params))
    return hashlib.sha256(repr(metadata).encode() + arrays).hexdigest()[:16]


def _stacked(rows: Iterator[np.ndarray], count: int) -> np.ndarray:
    """`np.stack`, without holding the rows twice."""
    first = next(rows)
    return np.fromiter(itertools.chain([first], rows), np.dtype((first.dtype, first.shape)), count)


def _widened(box: np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """A box of at least one descriptor's size, as far as the image allows."""
    lengths = np.minimum(np.maximum(box[2:] - box[:2], _LEAST_CROP_PIXELS), size)
    start = ((box[:2] + box[2:] - lengths) // 2).clip(0, size - lengths)
    x0, y0, x1, y1 = map(int, (*start, *(start + lengths)))
    return x0, y0, x1, y1
