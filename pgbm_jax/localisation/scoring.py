"""Scoring a localiser beside its baselines, on images as they are and on moved ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pgbm_jax._progress import Progress
from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.data.images import read_image
from pgbm_jax.localisation import moved
from pgbm_jax.localisation.localiser import MAP_SIDE, Localiser
from pgbm_jax.localisation.token_baselines import DeepDescriptorTransform, normalised_cut
from pgbm_jax.vision import boxes, preprocessing
from pgbm_jax.vision.tokens import Tokens

_Seen = tuple[Image.Image, Tokens | None, np.ndarray]
"""An image, its tokens if the localiser has a backbone, and its true box."""


def score_localiser(
    localiser: Localiser, train: Classes, test: Classes, true_boxes: Mapping[Path, np.ndarray], moved_images: int
) -> dict[str, Any]:
    """Mean IoU and CorLoc on the test images that have a box, and under "moved" on some that are pasted on textures."""
    paths, labels = flattened({name: [path for path in files if path in true_boxes] for name, files in test.items()})
    backbone, rng = localiser.backbone, np.random.default_rng(localiser.settings.seed)
    token_rules: dict[str, Callable[[Tokens], np.ndarray]] = {}
    if backbone:
        tokens = backbone.file_tokens(flattened(train)[0])
        transform = DeepDescriptorTransform([[next(tokens) for _ in files] for files in train.values()])
        token_rules = {"ddt": transform, "normalised_cut": normalised_cut}

    def as_they_are() -> Iterator[_Seen]:
        all_tokens = backbone.file_tokens(paths) if backbone else [None] * len(paths)
        return ((read_image(path), own, true_boxes[path]) for path, own in zip(paths, all_tokens, strict=True))

    def pasted(rows: np.ndarray) -> Iterator[_Seen]:
        textures = moved.textures()
        for at, row in enumerate(rows):
            canvas, shift = moved.paste(rng, read_image(paths[row]), textures[at % len(textures)])
            yield canvas, backbone.tokens(canvas) if backbone else None, true_boxes[paths[row]] + shift

    results = _score(localiser, token_rules, as_they_are(), labels)
    if len(rows := evenly_over_classes(rng, labels, moved_images)):
        results["moved"] = _score(localiser, token_rules, pasted(rows), labels[rows])
    return results


def _score(
    localiser: Localiser,
    token_rules: Mapping[str, Callable[[Tokens], np.ndarray]],
    seen: Iterable[_Seen],
    labels: np.ndarray,
) -> dict[str, Any]:
    found, true, sizes, progress = [], [], [], Progress("scoring", len(labels), "image")
    for image, tokens, box in seen:
        own = {
            "model": localiser.box_from_map(localiser._token_map(tokens.patches), image.size)
            if tokens
            else localiser.box(image),
            "whole_image": boxes.central_box(image.size, 1.0),
            "central_box": boxes.central_box(image.size),
            "edge_energy": boxes.edge_energy_box(image),
        }
        if tokens:
            maps = {name: preprocessing.resized(rule(tokens), (MAP_SIDE,) * 2) for name, rule in token_rules.items()}
            own |= {name: boxes.in_pixels(boxes.blob_box(one), image.size) for name, one in maps.items()}
        found.append(own)
        true.append(box)
        sizes.append(image.size)
        progress.advance()
    scores = {}
    for name in found[0]:
        predicted = np.array([own[name] for own in found])
        correlations = moved.centre_correlations(predicted, np.array(true), np.array(sizes))
        scores[name] = {
            **boxes.score_boxes(predicted, np.array(true), labels)._asdict(),
            "centre_correlation": correlations,
        }
    return {**scores.pop("model"), "images": len(labels), "baselines": scores}
