"""Scoring masks and the boxes of all objects, beside what simpler models find."""

import collections
import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pgbm_jax.data.annotations import Annotations, Truth
from pgbm_jax.localisation.features import View
from pgbm_jax.localisation.localiser import Localiser
from pgbm_jax.localisation.object_gate import ObjectRecipe
from pgbm_jax.localisation.objects import Found, FoundObject, found_in
from pgbm_jax.support.progress import warn
from pgbm_jax.vision import boxes, hints
from pgbm_jax.vision.token_baselines import normalised_cut

_MATCH = 0.5  # The IoU from which a box is right, in CorLoc and AP50.
_ELLIPSE = np.nan_to_num(hints.centre_and_border(128, 0.7, 1.0))
_Scored = list[tuple[np.ndarray, float]]


class ObjectScorer:
    """Gathers scores image by image, and keeps no mask.

    Mask IoU is the mean over images, at their own size. CorLoc is the share of images whose main box has an IoU of 0.5
    with a true one. AP50 and recall are pycocotools', without classes, for all boxes and for the main ones alone.
    """

    def __init__(self, localiser: Localiser, annotations: Annotations):
        self._localiser = localiser
        self._annotations = annotations
        self._truths: list[Truth] = []
        self._overlaps = collections.defaultdict[str, list[float]](list)
        self._main = collections.defaultdict[str, list[_Scored]](list)
        self._all = collections.defaultdict[str, list[_Scored]](list)

    def find_all(self, paths: Sequence[os.PathLike[str]]) -> Iterator[Found]:
        """`Localiser.find_all`, which on the way scores the images that have annotations."""
        recipe = self._localiser.recipe
        for path, view in zip(paths, self._localiser.views(paths, "objects"), strict=True):
            found = recipe.find(view)
            if read_truth := self._annotations.get(Path(path)):
                size = view.image.size
                centre = found_in(size, _ELLIPSE, _ELLIPSE)._replace(box=boxes.central_box(size))
                ablations = _ablations(recipe, view) if isinstance(recipe, ObjectRecipe) else {}
                self.add({"model": found, "centre": centre, **ablations}, read_truth())
            yield found

    def scores(self) -> dict[str, Any]:
        """The model's scores, with the others' under "baselines". A measure that lacks its annotations is left out."""
        count = len(self._truths)
        if not any(len(truth.boxes) for truth in self._truths):
            warn(f"No box is scored: the annotations of the {count:,} images have no objects, or only crowds.")
        if 0 < (masked := len(self._overlaps.get("model", ()))) < count:
            warn(f"Masks are scored on {masked:,} of {count:,} images. In the others, some object has only a box.")
        scores = {name: self._scores_of(name) for name in self._main}
        return {**scores.pop("model"), "images": count, "baselines": scores}

    def add(self, findings: dict[str, Found], truth: Truth) -> None:
        """Scores what each method, of which one is "model", found in an image."""
        self._truths.append(Truth(truth.boxes, crowds=truth.crowds))
        for name, found in findings.items():
            self._all[name].append([(one.box, one.score) for one in found.objects if not _is_on_void(one, truth)])
            self._main[name].append([(found.box, found.objects[0].score if found.objects else 0.0)])
            if truth.mask is not None:
                mask = found.mask >= 128 if truth.void is None else (found.mask >= 128) & ~truth.void
                union = np.count_nonzero(mask | truth.mask)
                self._overlaps[name].append(np.count_nonzero(mask & truth.mask) / union if union else 1.0)

    def _scores_of(self, name: str) -> dict[str, float]:
        scores = {"mask_iou": round(float(np.mean(self._overlaps[name])), 4)} if self._overlaps else {}
        pairs = zip(self._main[name], self._truths, strict=True)
        if best := [boxes.iou(box, truth.boxes).max() for ((box, _),), truth in pairs if len(truth.boxes)]:
            scores |= {"box_iou": round(float(np.mean(best)), 4), "corloc": _percent(np.greater_equal(best, _MATCH))}
            scores["ap50"], scores["recall"] = _detection(self._all[name], self._truths)
            scores["main_ap50"], scores["main_recall"] = _detection(self._main[name], self._truths)
        return scores


def _ablations(recipe: ObjectRecipe, view: View) -> dict[str, Found]:
    """What the same tokens give with no gate, with only some of its terms, and with no training."""
    gate, shared, tokens = recipe.gate, recipe.params["gate"], view.tokens
    attention = tokens.attention.astype(np.float32)
    maps = {
        "normalised_cut": (normalised_cut(tokens) > 0).astype(float),
        "attention": attention / (1 + attention),
        "shared": dataclasses.replace(gate, adaptation=0, patch_coupling=0).switch_map(shared, tokens),
        "shared_adapted": dataclasses.replace(gate, patch_coupling=0).switch_map(shared, tokens),
        "shared_adapted_coupled": gate.switch_map(shared, tokens),
    }
    found = {name: found_in(view.image.size, one, one) for name, one in maps.items()}
    return {**found, "untrained": dataclasses.replace(recipe, params={"gate": None}).find(view)}


def _is_on_void(one: FoundObject, truth: Truth) -> bool:
    """A detection that matches nothing and is mostly void is no false positive, as in panoptic quality."""
    if truth.void is None or (boxes.iou(one.box, truth.boxes) >= _MATCH).any():
        return False
    return truth.void[one.region][one.mask].mean() > 0.5


def _detection(found: list[_Scored], truths: list[Truth]) -> tuple[float, float]:
    """COCO's average precision and recall at an IoU of one half, without classes."""
    true = [[(box, 0) for box in truth.boxes] + [(box, 1) for box in truth.crowds] for truth in truths]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(true, "iscrowd"), _as_coco(found, "score"), "bbox")
        evaluation.params.iouThrs = np.array([_MATCH])
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [100]
        evaluation.evaluate()
        evaluation.accumulate()
    return _percent(evaluation.eval["precision"]), _percent(evaluation.eval["recall"])


def _as_coco(by_image: Sequence[Sequence[tuple[np.ndarray, float]]], field: str) -> COCO:
    """Each box comes with its value of the `field`."""
    listed = [(image, *pair) for image, own in enumerate(by_image) for pair in own]
    shared = {"category_id": 1, "area": 1}
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(by_image))],
        "categories": [{"id": 1}],
        "annotations": [
            {"id": at, "image_id": image, "bbox": [*box[:2], *(box[2:] - box[:2])], field: value, **shared}
            for at, (image, box, value) in enumerate(listed, 1)
        ],
    }
    coco.createIndex()
    return coco


def _percent(shares: np.ndarray) -> float:
    return round(100 * float(np.mean(shares)), 2)
