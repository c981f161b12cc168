"""Boxes, polygons and run lengths in COCO's JSON, also as CVAT, Label Studio and Roboflow export it."""

import collections
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as run_lengths

from pgbm_jax import limits
from pgbm_jax.data.annotations.pairing import paired
from pgbm_jax.data.annotations.truth import Annotations, Truth, checked_size, naming

_FORM = "COCO's JSON, with images and annotations. Export that from your labelling tool, and unzip it"
_PARSED_BYTES_PER_BYTE = 8  # About what Python's objects take for a byte of JSON.
_Json = dict[str, Any]


class _Entry(NamedTuple):
    """One image of a file. `has_shapes` is whether any object in that file has more than a box."""

    file: Path
    size: tuple[int, int]
    objects: list[_Json]
    has_shapes: bool


def instance_files(files: Sequence[Path]) -> list[Path]:
    """The COCO files among the JSON files of an export, less its captions and keypoints."""
    files = [file for file in files if file.name.startswith("instances")] or files
    return [file for file in files if b'"annotations"' in _contents(file)]


def read(folder: Path, files: Sequence[Path], paths: Sequence[Path]) -> Annotations:
    """Reads the COCO `files` below `folder`. An export has one file for each split."""
    found: Annotations = {}
    for path, entry in paired(paths, [one for file in files for one in _entries(folder, file)]).items():
        size = checked_size(f"of {path.name} in {entry.file}", entry.size, path)
        with naming(entry.file, _FORM):
            shapes = [_shape(one.get("segmentation"), size) for one in entry.objects]
            boxes = np.reshape(list(map(_box, entry.objects, shapes)), (-1, 4))
        are_crowds = np.array([bool(one.get("iscrowd")) for one in entry.objects], bool)
        truth = Truth(boxes[~are_crowds], crowds=boxes[are_crowds])
        has_mask = entry.has_shapes and all(shapes)
        found[path] = functools.partial(_with_mask, truth, shapes if has_mask else None, size, entry.file)
    return found


def _contents(file: Path) -> bytes:
    limits.check_unpacked(file, _PARSED_BYTES_PER_BYTE * file.stat().st_size)
    return file.read_bytes()


def _entries(folder: Path, file: Path) -> Iterator[tuple[PurePosixPath, _Entry]]:
    contents = _contents(file)
    with naming(file, _FORM):
        dataset = json.loads(contents)
        if not isinstance(dataset, dict):
            raise ValueError("it is a list, as Label Studio's own JSON and COCO's results are")
        objects = dataset.get("annotations") or []
        _unmark_brush_masks(objects)
        by_image = collections.defaultdict(list)
        for one in objects:
            by_image[str(one["image_id"])].append(one)
        has_shapes = any(one.get("segmentation") for one in objects)
        for image in dataset["images"]:
            name = PurePosixPath(file.parent.relative_to(folder).as_posix(), image["file_name"].replace("\\", "/"))
            size = (int(image.get("width") or 0), int(image.get("height") or 0))
            yield name, _Entry(file, size, by_image[str(image["id"])], has_shapes)


def _unmark_brush_masks(objects: list[_Json]) -> None:
    """Clears the iscrowd=1 that CVAT writes for any mask. CVAT is known by its "attributes", or by all being crowds."""
    all_crowds = all(one.get("iscrowd") for one in objects)
    for one in objects:
        if isinstance(one.get("segmentation"), dict) and (all_crowds or "attributes" in one):
            one["iscrowd"] = 0


def _shape(segmentation: Any, size: tuple[int, int]) -> _Json | None:
    """A segmentation as compressed run lengths, or None if there is none that could enclose a pixel."""
    width, height = size
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        is_listed = isinstance(counts, list)
        if list(segmentation["size"]) != [height, width] or (is_listed and sum(counts) != width * height):
            raise ValueError(f"the run lengths of an object do not fill its image of {width} x {height} pixels")
        return run_lengths.frPyObjects(segmentation, height, width) if is_listed else segmentation
    listed = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [np.array(polygon, float).ravel() for polygon in listed]
    # pycocotools takes a first polygon of two points for a box, and needs memory for each pixel of a perimeter.
    polygons = [polygon for polygon in polygons if len(polygon) >= 6]
    if not all((np.abs(polygon) < 10 * max(size)).all() for polygon in polygons):
        raise ValueError(f"a polygon lies far outside its image of {width} x {height} pixels")
    return run_lengths.merge(run_lengths.frPyObjects(polygons, height, width)) if polygons else None


def _box(one: _Json, shape: _Json | None) -> np.ndarray:
    """The box (x0, y0, x1, y1) of an object. For a rectangle that CVAT rotated, it is the enclosing box."""
    x, y, width, height = map(float, run_lengths.toBbox(shape) if shape and not one.get("bbox") else one["bbox"])
    attributes = one.get("attributes")
    turn = np.radians(float(attributes.get("rotation", 0))) if isinstance(attributes, dict) and not shape else 0
    cos, sin = np.abs([np.cos(turn), np.sin(turn)])
    centre = np.array([x + width / 2, y + height / 2])
    reach = np.array([cos * width + sin * height, sin * width + cos * height]) / 2
    return np.concatenate([centre - reach, centre + reach])


def _with_mask(truth: Truth, shapes: list | None, size: tuple[int, int], file: Path) -> Truth:
    if shapes is None:
        return truth
    mask = np.zeros(size[::-1], bool)
    with naming(file, _FORM):
        for shape in shapes:
            mask |= run_lengths.decode(shape) > 0
    return truth._replace(mask=mask)
