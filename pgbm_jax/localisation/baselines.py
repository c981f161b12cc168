"""Baselines without a model: fixed boxes and an edge detector, each tuned on the true boxes of training images."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, optimize

from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.data.images import image_size, read_image
from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.features import MAP_SIDE
from pgbm_jax.support.configs import updated
from pgbm_jax.vision import boxes, preprocessing

Baseline = Callable[[Image.Image, str], np.ndarray]
"""From an image and the name of its class to a box, in shares of the sides."""

_CENTRAL_SHARES = np.linspace(0.3, 1, 36)  # Of each side, in steps of 2%.
_IMAGES_FOR_EDGES = 505  # Five for each class of Caltech-101, since every setting is tried on every image.
# The grid search for the edge rule. Its settings are those of the gate's own rule, and a power.
_POWERS, _BLURS, _THRESHOLDS = (1, 2), (0, 0.04), (0, 0.15, 0.3, 0.5)
_TAILS, _SCALES = (0.005, 0.02, 0.06, 0.15), (0.8, 0.9, 0.95, 1, 1.1, 1.2, 1.35, 1.5, 1.8)
_FLOORS, _SPREADS, _MARGINS = (0, 0.1, 0.3), (0, 0.1, 0.2), (0, 0.05, 0.1)


def tuned_baselines(train: Classes, true_boxes: Mapping[Path, np.ndarray]) -> dict[str, Baseline]:
    """The baselines by name. There are none if no training image has a box.

    They are the central boxes with the best mean IoU and the best CorLoc, the gate's box rule on the image's gradient,
    and the best single box for each class.
    """
    boxed = {name: own for name, files in train.items() if (own := [path for path in files if path in true_boxes])}
    if not boxed:
        return {}
    paths, labels = flattened(boxed)
    true = np.array([true_boxes[path] / np.tile(image_size(path), 2) for path in paths])
    central = boxes.stretched(np.array([0, 0, 1, 1]), _CENTRAL_SHARES[:, None])
    by_iou, by_corloc = central[np.argmax([boxes.score_boxes(box, true, labels) for box in central], 0)]
    fixed = {name: _best_fixed_box(true[labels == at]) for at, name in enumerate(boxed)}
    rows = evenly_over_classes(np.random.default_rng(0), labels, _IMAGES_FOR_EDGES)
    tuned_edges = _best_edge_rule([_edges(read_image(paths[row])) for row in rows], true[rows], labels[rows])
    return {
        "central_by_iou": lambda image, name: by_iou,
        "central_by_corloc": lambda image, name: by_corloc,
        "tuned_edges": tuned_edges,
        "fixed_for_class": lambda image, name: fixed.get(name, by_iou),
    }


def _best_fixed_box(true: np.ndarray) -> np.ndarray:
    """The box of the highest mean IoU. That is not smooth, so the search is Nelder and Mead's, from the median box."""
    return optimize.minimize(lambda box: -boxes.iou(box, true).mean(), np.median(true, 0), method="Nelder-Mead").x


def _edges(image: Image.Image) -> np.ndarray:
    return preprocessing.resized(boxes.edge_strength(image), (MAP_SIDE, MAP_SIDE))


def _best_edge_rule(edges: Sequence[np.ndarray], true: np.ndarray, labels: np.ndarray) -> Baseline:
    """The gate's percentile rule on a blurred power of the gradient, with the best settings of three grids in turn."""
    scores = {}

    def search(power: int, blur: float, base: BoxRule, **grid: Sequence[float]) -> None:
        maps = [ndimage.gaussian_filter(one**power, blur * MAP_SIDE) for one in edges]
        for values in itertools.product(*grid.values()):
            rule = updated(base, dict(zip(grid, values, strict=True), box_scale=1))
            found = np.array(list(map(rule.apply, maps)))
            for scale in _SCALES:
                stretching = dataclasses.replace(rule, box_scale=scale)
                scores[power, blur, stretching] = boxes.score_boxes(boxes.stretched(found, scale), true, labels)

    plain = BoxRule(box_floor=0, box_margin=0, box_spread=0)
    for power, blur in itertools.product(_POWERS, _BLURS):
        search(power, blur, plain, box_threshold=_THRESHOLDS, box_tail=_TAILS)
    power, blur, rule = max(scores, key=scores.__getitem__)
    search(power, blur, rule, box_threshold=_THRESHOLDS, box_floor=_FLOORS, box_spread=_SPREADS)
    power, blur, rule = max(scores, key=scores.__getitem__)
    search(power, blur, rule, box_tail=_TAILS, box_margin=_MARGINS)
    power, blur, rule = max(scores, key=scores.__getitem__)
    return lambda image, name: rule.apply(ndimage.gaussian_filter(_edges(image) ** power, blur * MAP_SIDE))
