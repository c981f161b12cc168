"""What a trained localiser looks like."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from pgbm_jax import plots
from pgbm_jax.data.images import read_image
from pgbm_jax.localisation.localiser import Localiser
from pgbm_jax.vision import preprocessing

_LONGEST_OVERLAY = 800
_DIMMEST = 0.2
_PREDICTED_COLOUR, _TRUE_COLOUR = "#ff9f1c", "#2ec4ff"


def overlay(
    image: Image.Image, switch_map: np.ndarray, box: np.ndarray, true_box: np.ndarray | None = None
) -> Image.Image:
    """The image, dimmed where it is irrelevant, with the predicted box in orange and the true one in blue."""
    shown = image.convert("RGB")
    shown.thumbnail((_LONGEST_OVERLAY,) * 2)
    light = _DIMMEST + (1 - _DIMMEST) * preprocessing.resized(switch_map / (switch_map.max() + 1e-9), shown.size)
    shown = Image.fromarray((np.asarray(shown) * light[..., None]).astype(np.uint8))
    for one, colour in ((true_box, _TRUE_COLOUR), (box, _PREDICTED_COLOUR)):
        if one is not None:
            corners = (one * shown.width / image.width).tolist()
            ImageDraw.Draw(shown).rectangle(corners, outline=colour, width=max(1, max(shown.size) // 100))
    return shown


def switch_maps(
    localiser: Localiser, paths: Sequence[Path], true_boxes: Mapping[Path, np.ndarray] | None = None
) -> Figure:
    """The `overlay` of each image file."""
    pictures = []
    for path, switch_map in zip(paths, localiser.switch_maps(paths), strict=True):
        image = read_image(path)
        shown = overlay(image, switch_map, localiser.box_from_map(switch_map, image.size), (true_boxes or {}).get(path))
        pictures.append((path.parent.name, np.asarray(shown)))
    return plots.gallery(
        pictures, "Switch maps, with predicted boxes in orange" + " and true ones in blue" * bool(true_boxes)
    )


def first_filters(localiser: Localiser) -> Figure:
    """The filters of the convolutional RBM."""
    return plots.filters({"first layer": _first(localiser)}, columns=8)


def gate_filters(localiser: Localiser) -> Figure:
    """The gate's filters in pixel space: at each of their places, the first-layer filters that they ask for."""
    first, stride, groups = _first(localiser), localiser.settings.pretrain_pool, {}
    for at, name in enumerate(("relevant", "irrelevant")):
        weights = np.asarray(localiser.params["gate"][f"component{at}"]["weights"])
        wanted = np.einsum("cp,ijpk->kijc", localiser.params["projection"]["matrix"], weights).clip(0) ** 3
        patches, side = np.einsum("kijc,cyx->ijkyx", wanted, first), first.shape[-1]
        pictures = np.zeros((len(wanted), *[stride * (len(weights) - 1) + side] * 2))
        for row, column in np.ndindex(weights.shape[:2]):
            pictures[:, row * stride :, column * stride :][:, :side, :side] += patches[row, column]
        groups[name] = pictures[np.argsort(-pictures.std((1, 2)))[:32]]
    return plots.filters(groups, columns=8)


def _first(localiser: Localiser) -> np.ndarray:
    return np.moveaxis(np.asarray(localiser.params["first"]["weights"])[:, :, 0], -1, 0)
