"""Boxes (x0, y0, x1, y1): drawing them from maps, scoring them, and the baselines that need no learning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.vision import preprocessing

_EDGE_SIDE = 128  # Small, so that outlines count for more than texture.
_EDGE_TAIL = 0.03  # The share of the gradient's energy that lies outside each side of the box.
_LIGHTEST_BLOB = 0.2  # Of the heaviest. Lighter blobs are specks, which would stretch the box.


class BoxScores(NamedTuple):
    """The mean IoU, and CorLoc: the percentage of boxes whose IoU is above 0.5. Both are means over classes."""

    mean_iou: float
    corloc: float


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union.

    Args:
        first: Boxes [..., 4].
        second: Boxes that broadcast against them.

    Returns:
        A share for each pair, of shape [...].

    Example:
        >>> float(iou([0, 0, 2, 2], [0, 0, 2, 1]))
        0.5
    """
    first = np.asarray(first, float)
    second = np.asarray(second, float)
    overlap = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    intersection = overlap.clip(0).prod(-1)
    return intersection / (sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (first, second)) - intersection)


def score_boxes(predicted: np.ndarray, true: np.ndarray, labels: np.ndarray) -> BoxScores:
    """Scores boxes [count, 4] against the true ones."""
    overlaps = iou(predicted, true)
    by_class = [overlaps[labels == label] for label in np.unique(labels)]
    mean_iou, share = np.mean([(own.mean(), (own > 0.5).mean()) for own in by_class], 0)
    return BoxScores(round(float(mean_iou), 4), round(100 * float(share), 2))


def percentile_box(weights: np.ndarray, tail: float = 0.05, scale: float = 1.0) -> np.ndarray:
    """The paper's rule: from `tail` to 1 - `tail` of the cumulative row and column sums, in shares of the sides.

    The box is then stretched about its centre by `scale`.
    """
    edges = []
    for axis in (0, 1):
        totals = np.concatenate([[0], np.cumsum(weights.sum(axis, float) + 1e-12)])
        edges.append(np.interp([tail, 1 - tail], totals / totals[-1], np.linspace(0, 1, len(totals))))
    return stretched(np.array(edges).T.ravel(), scale)


def moment_box(weights: np.ndarray, deviations: float) -> np.ndarray:
    """The centre of mass plus and minus `deviations` standard deviations, in shares of the sides."""
    edges = []
    for axis in (0, 1):
        masses = weights.sum(axis, float) + 1e-12
        places = (np.arange(len(masses)) + 0.5) / len(masses)
        mean = np.average(places, weights=masses)
        reach = deviations * np.sqrt(np.average((places - mean) ** 2, weights=masses))
        edges.append([mean - reach, mean + reach])
    return np.array(edges).T.ravel().clip(0, 1)


def stretched(box: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Boxes [..., 4] in shares of the sides, stretched about their centres as far as the image allows."""
    start, end = box[..., :2], box[..., 2:]
    margin = (scale - 1) * (end - start) / 2
    return np.concatenate([start - margin, end + margin], -1).clip(0, 1)


def blob_box(weights: np.ndarray) -> np.ndarray:
    """The box, in shares of the sides, around the connected regions above zero. Very light regions are ignored."""
    regions, _ = ndimage.label(weights >= min(weights.max(), np.finfo(np.float32).tiny))
    masses = np.bincount(regions.ravel(), weights.clip(0).ravel())[1:]
    rows, columns = np.nonzero(np.isin(regions, 1 + np.flatnonzero(masses >= _LIGHTEST_BLOB * masses.max())))
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / np.tile(weights.shape[::-1], 2)


def in_pixels(box: Sequence[float] | np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A box in shares of the sides, as whole pixels of an image of this width and height. It is never empty."""
    sides = np.array(size)
    start = np.round(np.array(box[:2]) * sides).clip(0, sides - 1)
    return np.concatenate([start, np.round(np.array(box[2:]) * sides).clip(start + 1, sides)]).astype(int)


def central_box(size: tuple[int, int], share: float = 0.9) -> np.ndarray:
    """The central `share` of each side, in pixels."""
    return in_pixels([(1 - share) / 2] * 2 + [(1 + share) / 2] * 2, size)


def edge_energy_box(image: ImageLike) -> np.ndarray:
    """The box that holds most of the gradient of a path, an array or a PIL image, in pixels."""
    image = as_image(image)
    return in_pixels(percentile_box(edge_strength(image) ** 2, _EDGE_TAIL), image.size)


def edge_strength(image: ImageLike) -> np.ndarray:
    """The length of the gradient, on a small grey copy."""
    return ndimage.gaussian_gradient_magnitude(preprocessing.grey(image, _EDGE_SIDE), 1)


def widened(box: np.ndarray, least: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """A box in pixels with sides of at least `least`, as far as an image of this width and height allows."""
    lengths = np.minimum(np.maximum(box[2:] - box[:2], least), size)
    start = ((box[:2] + box[2:] - lengths) // 2).clip(0, size - lengths)
    x0, y0, x1, y1 = map(int, (*start, *(start + lengths)))
    return x0, y0, x1, y1
