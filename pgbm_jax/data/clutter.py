"""The clutter of Larochelle et al. (2007), which is rotations, noise and photograph patches, and random layers."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

_PHOTOGRAPH_SIDE = 256  # Photographs are shrunk, so that a patch of a digit's size shows some structure.
_MIN_PATCH_VARIANCE = 0.02  # A flatter patch would be no clutter.
_MAX_PATCH_ROUNDS = 200
# Random layers. Each range is as wide as leaves most figures readable.
_LEVELS = 16
_GRAINS = (0.01, 0.2)  # The smoothing of a cover, as a share of the side: from specks to one blot.
_ELONGATION = 0.4  # The deviation of its log along each axis.
_MOST_IN_FRONT = 0.5  # The share of an image that is covered.
_MOST_BEHIND = 1.3  # Above 1, so that about a quarter of these layers cover it all.
_CONCENTRATIONS = (0.1, 50.0)  # Of a histogram: from one level to all.
_LEAST_CONCENTRATION = 1e-3


def rotate(rng: np.random.Generator, images: np.ndarray) -> np.ndarray:
    """Turns each [height, width] image by its own uniform angle, bilinearly."""
    angles = rng.uniform(0, 360, len(images))
    return np.stack(
        [ndimage.rotate(image, angle, reshape=False, order=1) for image, angle in zip(images, angles, strict=True)]
    ).clip(0, 1)


def noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Backgrounds whose pixels are uniform in [0, 1]."""
    return rng.random(shape, np.float32)


def patches(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    photographs: Sequence[Image.Image],
    least_variance: float = _MIN_PATCH_VARIANCE,
) -> np.ndarray:
    """Backgrounds of shape [count, height, width] cut from photographs, leaving out flat regions."""
    count, height, width = shape
    windows = [np.lib.stride_tricks.sliding_window_view(_shrunk(photo), (height, width)) for photo in photographs]
    kept: list[np.ndarray] = []
    for _ in range(_MAX_PATCH_ROUNDS):
        for window in windows:
            rows, columns = (rng.integers(side, size=count // len(windows) + 1) for side in window.shape[:2])
            drawn = window[rows, columns]
            kept.append(drawn[drawn.var((1, 2)) >= least_variance])
        if sum(map(len, kept)) >= count:
            return rng.permutation(np.concatenate(kept))[:count]
    raise ValueError("The background photographs are too flat: hardly any patch has enough contrast.")


def random_layers(rng: np.random.Generator, images: np.ndarray, greys: np.ndarray | None = None) -> np.ndarray:
    """Images [count, height, width, channels] under clutter such as `energy.robust` expects.

    Each has a random cover, which is smoothed noise above a threshold, a random histogram and a random depth.
    `greys` has the histograms of the ground and of the figure. Clutter that looks like them is the hardest to tell.
    By default both are uniform.
    """
    greys = np.full((2, _LEVELS), 1 / _LEVELS) if greys is None else greys
    levels = greys.shape[1]
    behind = np.maximum if greys[0].argmax() < levels / 2 else np.minimum
    usual = (greys.sum(0) + 1 / levels) / 3
    cluttered = np.empty_like(images)
    for image, result in zip(images, cluttered, strict=True):
        is_behind = rng.random() < 0.5
        scales = np.exp(rng.uniform(*np.log(_GRAINS)) + rng.normal(0, _ELONGATION, 2)) * image.shape[:2]
        field = ndimage.gaussian_filter(rng.standard_normal(image.shape[:2]), scales, mode="wrap")[..., None]
        share = min(1, rng.uniform(0, _MOST_BEHIND if is_behind else _MOST_IN_FRONT))
        histogram = rng.dirichlet(usual * np.exp(rng.uniform(*np.log(_CONCENTRATIONS))) + _LEAST_CONCENTRATION)
        layer = (rng.choice(levels, image.shape, p=histogram) + rng.uniform(-0.5, 0.5, image.shape)) / (levels - 1)
        layer = behind(image, layer) if is_behind else layer
        result[:] = np.where(field <= np.quantile(field, share), layer.clip(0, 1), image)
    return cluttered


def _shrunk(photograph: Image.Image) -> np.ndarray:
    grey = photograph.convert("L")
    grey.thumbnail((_PHOTOGRAPH_SIDE, _PHOTOGRAPH_SIDE))
    return np.asarray(grey, np.float32) / 255
