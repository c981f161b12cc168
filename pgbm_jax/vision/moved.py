"""The moved-image test: a box counts only if it follows its object across a canvas."""

import numpy as np
import skimage.data
from PIL import Image

_CANVAS_GROWTH = 1.5


def paste(rng: np.random.Generator, image: Image.Image, texture: Image.Image) -> tuple[Image.Image, np.ndarray]:
    """The image at a random place on a canvas half as large again, and what to add to its boxes."""
    size = np.round(_CANVAS_GROWTH * np.array(image.size)).astype(int)
    corner = rng.integers(size - image.size + 1)
    canvas = texture.convert("RGB").resize((size.max(),) * 2).crop((0, 0, size[0], size[1]))
    canvas.paste(image, tuple(corner))
    return canvas, np.tile(corner, 2)


def centre_correlations(predicted: np.ndarray, true: np.ndarray, sizes: np.ndarray) -> list[float]:
    """How the centres of boxes correlate in x and in y, as shares of each image's width and height."""
    centres = [(boxes[:, :2] + boxes[:, 2:]) / (2 * sizes) for boxes in (predicted, true)]
    first, second = (own - own.mean(0) for own in centres)
    spread = np.sqrt((first**2).sum(0) * (second**2).sum(0))
    return [round(float(value), 4) for value in (first * second).sum(0) / np.maximum(spread, 1e-9)]


def textures() -> list[Image.Image]:
    """Grass, gravel and brick, which ship with scikit-image. No model is trained on them."""
    return [Image.fromarray(load()) for load in (skimage.data.grass, skimage.data.gravel, skimage.data.brick)]
