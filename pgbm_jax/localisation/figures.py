"""What a trained localiser looks like."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pgbm_jax import plots
from pgbm_jax.data.images import as_image, image_size
from pgbm_jax.localisation.localiser import Localiser
from pgbm_jax.vision.overlays import overlay

_PICTURE_SIDE = 192
_SHARPENING = 3  # Weights are drawn to this power, so that each place shows its strongest first-layer filter.
_FILTERS_SHOWN = 32


def switch_maps(
    localiser: Localiser, paths: Sequence[Path], true_boxes: Mapping[Path, np.ndarray] | None = None
) -> Figure:
    """The `overlay` of each image file."""
    pictures = []
    for path, switch_map in zip(paths, localiser.switch_maps(paths), strict=True):
        image = as_image(path)
        shown = overlay(image, switch_map, localiser.box_from_map(switch_map, image.size), (true_boxes or {}).get(path))
        pictures.append((Path(path).parent.name, np.asarray(shown)))
    legend = "predicted boxes in orange" + (" and true ones in blue" if true_boxes else "")
    return plots.gallery(pictures, f"Switch maps, with {legend}")


def bare_switch_maps(localiser: Localiser, paths: Sequence[Path]) -> Figure:
    """The switches of each image file, at its proportions and without the photograph."""
    pictures = []
    for path, switch_map in zip(paths, localiser.switch_maps(paths), strict=True):
        sides = np.array(image_size(path))
        size = np.maximum(1, _PICTURE_SIDE * sides // sides.max())
        grey = Image.fromarray(np.uint8(255 * switch_map.clip(0, 1))).resize(tuple(size))
        pictures.append((Path(path).parent.name, np.asarray(grey.convert("RGB"))))
    return plots.gallery(pictures, "Switch maps: white is relevant, and black irrelevant")


def objects(localiser: Localiser, paths: Sequence[Path]) -> Figure:
    """The mask and the boxes of each image file."""
    pictures = []
    for path, found in zip(paths, localiser.find_all(paths), strict=True):
        shown = overlay(path, found.mask, found.box, others=[one.box for one in found.objects[1:]])
        pictures.append((Path(path).name[-24:], np.asarray(shown)))
    return plots.gallery(pictures, "Masks, with the main object's box in orange and the others' in white")


def first_filters(localiser: Localiser) -> Figure:
    """The filters of the convolutional RBM."""
    return plots.filters({"first layer": _first(localiser)}, columns=8)


def gate_filters(localiser: Localiser) -> Figure:
    """The gate's filters in pixel space: each is a weighted sum of shifted first-layer filters."""
    first = _first(localiser)
    side = first.shape[-1]
    stride = localiser.settings.stored()["pretrain_pool"]
    matrix = localiser.params["projection"]["matrix"] if "projection" in localiser.params else np.eye(len(first))
    groups = {}
    for at, name in enumerate(("relevant", "irrelevant")):
        weights = np.asarray(localiser.params["gate"][f"component{at}"]["weights"])
        wanted = np.einsum("cp,ijpk->kijc", matrix, weights).clip(0) ** _SHARPENING
        patches = np.einsum("kijc,cyx->ijkyx", wanted, first)
        pictures = np.zeros((len(wanted), *[stride * (len(weights) - 1) + side] * 2))
        for row, column in np.ndindex(weights.shape[:2]):
            pictures[:, row * stride :, column * stride :][:, :side, :side] += patches[row, column]
        groups[name] = pictures[np.argsort(-pictures.std((1, 2)))[:_FILTERS_SHOWN]]
    return plots.filters(groups, columns=8)


def _first(localiser: Localiser) -> np.ndarray:
    if "first" not in localiser.params:
        raise ValueError(f"A localiser on {localiser.settings.features} has no filters over pixels to draw.")
    return np.moveaxis(np.asarray(localiser.params["first"]["weights"])[:, :, 0], -1, 0)
