"""Masks as image files: binary or soft ones, and label maps in grey, palette or colour, with VOC's void."""

import filecmp
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import measure

from pgbm_jax.data import images
from pgbm_jax.data.annotations.pairing import by_name, paired
from pgbm_jax.data.annotations.truth import Annotations, Truth, checked_size
from pgbm_jax.support.progress import quietly

_VOID = -1
_VOID_COLOUR = (224, 224, 192)  # Label 255 in VOC's palette.
_INSTANCE_FOLDER = "SegmentationObject"
_LEAST_REGION = 0.0005  # Of the image. Smaller regions are stray pixels, and get no box.
_FRINGE = 1 / 8  # Of white: how far compression moves a level, or parts the channels of a grey.
_MOST_TEXTURE = 0.5  # The share of pixels unlike their neighbour. Masks have few, and photographs nearly all.


def read(folder: Path, paths: Sequence[Path]) -> Annotations:
    """Pairs images with the mask files below `folder`."""
    files = images.list_images(folder, quietly)
    # VOC and CVAT keep the photographs, the classes and the instances in folders side by side.
    for kind in (_INSTANCE_FOLDER, "SegmentationClass"):
        files = [file for file in files if kind in file.parts] or files
    # Roboflow puts NAME_mask.png beside each NAME.jpg, and the mask then takes the photograph's place.
    beside = {file: file.with_name(f"{file.stem}_mask.png") for file in files}
    beside = {file: mask for file, mask in beside.items() if mask.is_file() and _is_jpeg(file)}
    found = paired(paths, by_name(folder, sorted(set(files) - set(beside.values()))))
    found = {path: beside.get(file, file) for path, file in found.items()}
    for path, file in found.items():
        if file.samefile(path) or (_is_jpeg(file) and filecmp.cmp(file, path, shallow=False)):
            raise ValueError(f"{path} would be its own mask. Give the folder of masks as the annotations.")
        checked_size(file, images.image_size(file), path)
    if found:
        _labels(next(iter(found.values())))  # A folder of photographs is refused before any work.
    return {path: functools.partial(_truth, file) for path, file in found.items()}


def _is_jpeg(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(2) == b"\xff\xd8"


def _truth(file: Path) -> Truth:
    """An object is a connected region of one label, unless the labels are known to be instances."""
    labels = _labels(file)
    mask, void = labels > 0, labels == _VOID
    regions = measure.label(labels.clip(0), connectivity=2)
    if _INSTANCE_FOLDER in file.parts:
        regions[mask] = 1 + np.unique(labels[mask], return_inverse=True)[1]
    areas = np.bincount(regions.ravel())[1:]
    boxes = [(across.start, down.start, across.stop, down.stop) for down, across in ndimage.find_objects(regions)]
    least = min(_LEAST_REGION * mask.size, areas.max(initial=0))
    return Truth(np.reshape(boxes, (-1, 4))[areas >= least], mask, void if void.any() else None)


def _labels(file: Path) -> np.ndarray:
    """Integers [height, width]: 0 for the background, `_VOID`, and above 0 for objects."""
    if wide := images.as_16_bits(file):
        levels = np.asarray(wide, np.int32)
        return _grey_labels(levels if (levels % 257).any() else levels // 257)
    image = images.upright(file)
    rgba = np.asarray(image.convert("RGBA"))
    colours, is_opaque = rgba[..., :3], rgba[..., 3] >= 128
    levels = colours.max(-1).astype(np.int32)
    if not is_opaque.all():
        return _colour_labels(image, colours, is_opaque)
    is_middle = (levels > 255 * _FRINGE) & (levels < 255 * (1 - _FRINGE))
    if (is_middle & (levels != np.roll(levels, 1, 1))).mean() > _MOST_TEXTURE:
        raise ValueError(
            f"{file} is a photograph, and no mask. Give a folder of masks, of VOC's XML or of COCO's JSON."
        )
    if _is_jpeg(file):
        return _brighter_half(levels, 255)
    spread = levels - colours.min(-1)
    if spread.max() > _FRINGE * levels.max():
        return _colour_labels(image, colours, (colours != _background_colour(file)).any(-1))
    return _grey_labels(levels)


def _colour_labels(image: Image.Image, colours: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
    """A label for each colour, unless they are the shades of a cut-out or of soft edges."""
    labels = np.where(is_drawn, 1 + colours @ np.array([1 << 16, 1 << 8, 1], np.int32), 0)
    if not _are_solid(labels, np.unique(labels[is_drawn])):
        return is_drawn.astype(np.int32)
    labels[is_drawn & (colours == _VOID_COLOUR).all(-1)] = _VOID
    if image.mode == "P":
        is_void = np.asarray(image) == 255
        if labels[~is_void].any():  # Alone, it is the object of a binary mask.
            labels[is_void] = _VOID
    return labels


def _grey_labels(levels: np.ndarray) -> np.ndarray:
    """A label for each level, with white as the void, unless they are the shades of a soft mask."""
    values = np.unique(levels)
    white = 255 if values[-1] <= 255 else 65535
    if values[-1] < white / 2:
        return levels
    between = values[(values > 0) & (values < white)]
    has_fringe = values[-1] == white and (between > white * (1 - _FRINGE)).any()
    if values[0] or has_fringe or not _are_solid(levels, between):
        return _brighter_half(levels, white)
    # As in 0, 85, 170, 255, where white is the last label.
    is_spread_evenly = len(values) < 3 or np.ptp(np.diff(values)) <= 1
    return levels if is_spread_evenly else np.where(levels == white, _VOID, levels)


def _brighter_half(levels: np.ndarray, white: int) -> np.ndarray:
    return (levels > (white / 2 if levels.max() > white / 2 else 0)).astype(np.int32)


def _are_solid(labels: np.ndarray, values: np.ndarray) -> bool:
    """Whether at least half of the values fill a square of 3 x 3 somewhere, as labels do and shades do not."""
    filled = labels[ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)]
    return 2 * int(np.isin(values, filled).sum()) >= len(values)


def _background_colour(file: Path) -> list[int]:
    """Black, unless the labelmap.txt of CVAT's export gives another."""
    folder = next((parent for parent in file.resolve().parents if parent.name.startswith("Segmentation")), None)
    labelmap = folder.with_name("labelmap.txt") if folder else None
    text = labelmap.read_text("utf-8-sig", "replace") if labelmap and labelmap.is_file() else ""
    match = re.search(r"^background:(\d+),(\d+),(\d+):", text, re.MULTILINE)
    return list(map(int, match.groups())) if match else [0, 0, 0]
