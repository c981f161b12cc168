"""Writes what a localiser finds, in the forms that other tools open."""

import collections
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from pgbm_jax.data.images import ImageFile
from pgbm_jax.localisation import Found, FoundObject
from pgbm_jax.storage import disk, tabulated
from pgbm_jax.support.progress import some, warn
from pgbm_jax.vision.overlays import overlay
from pgbm_jax.vision.polygons import outline

_FOLDERS = ("overlays", "masks", "cutouts", "yolo")
NAMES = ("boxes.csv", "objects.json", *_FOLDERS)
_CATEGORIES = [{"id": 1, "name": "object"}]


def write(folder: Path, files: Mapping[str, ImageFile], findings: Iterable[Found]) -> str:
    """Writes each image's files as it comes, and returns a summary. `files` are by the names that outputs give them."""
    for kind in _FOLDERS:
        for parent in {Path(name).parent for name in files}:
            (folder / kind / parent).mkdir(parents=True, exist_ok=True)
    labels = _label_names(files)
    rows, listed = [], []
    count = 0
    with (folder / "objects.json").open("w", encoding="utf-8") as coco:
        coco.write(f'{{"info": {{}}, "categories": {json.dumps(_CATEGORIES)}, "annotations": [')
        for at, ((name, file), found) in enumerate(zip(files.items(), findings, strict=True), 1):
            image = file.pixels
            file.release()
            _write_pictures(folder, name, image, found)
            label = _free_name(labels[name], ".txt", folder / "yolo")
            (folder / "yolo" / label).write_text("".join(_yolo(one, image.size) for one in found.objects), "ascii")
            for one in found.objects:
                count += 1
                coco.write("," * (count > 1) + "\n" + json.dumps({"id": count, "image_id": at, **_coco(one)}))
            listed.append({"id": at, "file_name": name, "width": image.width, "height": image.height})
            rows.append((name, *found.box.tolist()))
        coco.write(f'\n], "images": {json.dumps(listed)}}}\n')
    tabulated.write_csv(folder / "boxes.csv", ("path", "x0", "y0", "x1", "y1"), rows)
    return f"Found {count:,} objects in {len(rows):,} images."


def _write_pictures(folder: Path, name: str, image: Image.Image, found: Found) -> None:
    picture = _free_name(name, ".png", folder / "masks")
    if picture.as_posix() != f"{name}.png":
        warn(f"The pictures of {name} are named {picture.name}, since their usual name is too long or is taken.")
    shown = overlay(image, found.mask, found.box, others=[one.box for one in found.objects[1:]])
    shown.save(folder / "overlays" / picture, "PNG", compress_level=1)
    Image.fromarray(found.mask).save(folder / "masks" / picture, "PNG", compress_level=1)
    for at in range(len(found.objects)):
        cut_out = _free_name(name, f"-{at + 1}.png", folder / "cutouts")
        found.cut_out(image, at).save(folder / "cutouts" / cut_out, "PNG", compress_level=1)


def _coco(one: FoundObject) -> dict[str, Any]:
    """COCO keeps run lengths for crowds, and Label Studio imports only polygons."""
    x0, y0, x1, y1 = one.box.tolist()
    return {
        "category_id": 1,
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": int(one.mask.sum()),
        "iscrowd": 0,
        "score": round(one.score, 4),
        "segmentation": [(outline(one.mask) + one.box[:2]).ravel().tolist()],
    }


def _yolo(one: FoundObject, size: tuple[int, int]) -> str:
    start, end = one.box[:2] / size, one.box[2:] / size
    return "0 " + " ".join(f"{share:.6f}" for share in (*(start + end) / 2, *(end - start))) + "\n"


def _label_names(files: Iterable[str]) -> dict[str, str]:
    """YOLO looks for a label under its image's name without the suffix."""
    stems = {name: Path(name).with_suffix("").as_posix() for name in files}
    counts = collections.Counter(stems.values())
    if alike := [name for name, stem in stems.items() if counts[stem] > 1]:
        warn(f"YOLO cannot tell {some(alike)} apart, so the names of their labels keep the images' suffixes.")
    return stems | {name: name for name in alike}


def _free_name(name: str, suffix: str, folder: Path) -> Path:
    """NAME and the suffix, unless that is too long, or taken: by a folder, or by another case where that is ignored."""
    path = Path(name)
    usual = path.with_name(disk.fitting_name(path.name, suffix))
    return path.with_name(disk.fitting_name(path.name, suffix, distinct=True)) if (folder / usual).exists() else usual
