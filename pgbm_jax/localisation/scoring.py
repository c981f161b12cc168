"""Scoring a localiser beside its baselines, on images as they are and on moved ones."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from pgbm_jax.data.caltech import Classes, Split, flattened
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.data.images import read_image
from pgbm_jax.localisation.baselines import tuned_baselines
from pgbm_jax.localisation.features import MAP_SIDE, View
from pgbm_jax.localisation.localiser import Localiser
from pgbm_jax.support.progress import counted
from pgbm_jax.vision import boxes, moved, preprocessing
from pgbm_jax.vision.token_baselines import DeepDescriptorTransform, normalised_cut
from pgbm_jax.vision.tokens import Backbone, Tokens


def score_localiser(localiser: Localiser, split: Split, true_boxes: dict[Path, np.ndarray], moved_images: int) -> dict:
    """Mean IoU and CorLoc on the test images that have a box, and under "moved" on some that are pasted on textures.

    The boxes of training images, if there are any, tune further baselines.
    """
    paths, labels = flattened({name: [path for path in own if path in true_boxes] for name, own in split.test.items()})
    names = np.array(list(split.test))[labels]
    tuned = tuned_baselines(split.train, true_boxes)
    on_tokens = _token_baselines(localiser.backbone, split.train) if localiser.backbone else {}
    rng = np.random.default_rng(localiser.settings.seed)

    def predict(view: View, name: str) -> dict[str, np.ndarray]:
        image = view.image
        shares = {method: baseline(image, name) for method, baseline in tuned.items()}
        for method, to_map in on_tokens.items():
            shares[method] = boxes.blob_box(preprocessing.resized(to_map(view.tokens), (MAP_SIDE, MAP_SIDE)))
        return {
            "model": localiser.recipe.box(view),
            "whole_image": boxes.central_box(image.size, 1.0),
            "central_box": boxes.central_box(image.size),
            "edge_energy": boxes.edge_energy_box(image),
            **{method: boxes.in_pixels(box, image.size) for method, box in shares.items()},
        }

    def pasted(rows: np.ndarray) -> Iterator[tuple[View, np.ndarray]]:
        textures = moved.textures()
        for at, row in enumerate(counted(rows, "moved images")):
            canvas, shift = moved.paste(rng, read_image(paths[row]), textures[at % len(textures)])
            yield localiser.view(canvas), true_boxes[paths[row]] + shift

    unmoved = zip(localiser.views(paths, "scoring"), (true_boxes[path] for path in paths), strict=True)
    results = _score(predict, unmoved, names)
    if len(rows := evenly_over_classes(rng, labels, moved_images)):
        results["moved"] = _score(predict, pasted(rows), names[rows])
    return results


def _token_baselines(backbone: Backbone, train: Classes) -> dict[str, Callable[[Tokens], np.ndarray]]:
    tokens = backbone.file_tokens(flattened(train)[0])
    by_class = [[next(tokens) for _ in files] for files in train.values()]
    return {"ddt": DeepDescriptorTransform(by_class), "normalised_cut": normalised_cut}


def _score(predict: Callable[..., dict], cases: Iterable[tuple[View, np.ndarray]], labels: np.ndarray) -> dict:
    """`cases` gives each image with its true box, and `predict` gives each method's box."""
    pairs = zip(cases, labels, strict=True)
    rows = [{"size": view.image.size, "true": box, **predict(view, label)} for (view, box), label in pairs]
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    sizes, true = found.pop("size"), found.pop("true")
    scores = {name: boxes.score_boxes(own, true, labels)._asdict() for name, own in found.items()}
    for name, own in found.items():
        scores[name]["centre_correlation"] = moved.centre_correlations(own, true, sizes)
    return {**scores.pop("model"), "images": len(labels), "baselines": scores}
