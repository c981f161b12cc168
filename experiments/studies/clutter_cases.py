"""The test images of the clutter study, case by case."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgbm_jax.data import Dataset, arrays, clutter, variations
from pgbm_jax.data.unseen_clutter import KINDS

_DIMMED = 0.6


class TestSet(NamedTuple):
    """Images with their labels, and what they are without their clutter if that is known."""

    x: np.ndarray
    labels: np.ndarray
    clean: np.ndarray | None


def load(cases: str, data: Dataset, count: int) -> dict[str, TestSet]:
    """Up to `count` images under each clutter. `cases` is kinds, covers, or the folder of MNIST-C."""
    if cases not in ("kinds", "covers"):
        return corruptions(Path(cases).expanduser(), count)
    rows = _evenly_spaced(len(data.test.y), count)
    clean, labels = (data.test.x if data.clean_test is None else data.clean_test)[rows], data.classes[data.test.y[rows]]
    if clean.ndim not in ((3, 4) if cases == "kinds" else (3,)):
        raise ValueError(f"These cases need grey images, or colour ones for kinds, not the shape {clean.shape[1:]}.")
    if cases == "kinds":
        return ten_kinds(clean, labels)
    return {"validation": TestSet(data.valid.x, data.classes[data.valid.y], data.valid.x), **covers(clean, labels)}


def ten_kinds(clean: np.ndarray, labels: np.ndarray) -> dict[str, TestSet]:
    """Colour images get the same grey clutter in each channel."""
    rng = np.random.default_rng(0)
    if clean.ndim == 3:
        images = {name: kind(rng, clean) for name, kind in KINDS.items()}
    else:
        channels = np.moveaxis(clean, -1, 0)
        images = {
            name: np.stack([kind(np.random.default_rng(at), channel) for channel in channels], -1)
            for at, (name, kind) in enumerate(KINDS.items())
        }
    images = {"clean": clean, **images, "half noise": np.maximum(clean, rng.random(clean.shape) / 2)}
    cases = {name: TestSet(np.asarray(x, np.float32), labels, clean) for name, x in images.items()}
    return cases | {"dimmed": TestSet(_DIMMED * clean, labels, _DIMMED * clean)}


def covers(clean: np.ndarray, labels: np.ndarray) -> dict[str, TestSet]:
    """Grey images under squares of photographs, and with pixels of noise, after Wright et al. (2009)."""
    rng = np.random.default_rng(0)
    images = {"clean": clean}
    for percent in (50, 70):
        side = min(round(math.sqrt(percent / 100 * clean[0].size)), *clean.shape[1:])
        for name, gain in {"covered": 1, "covered, darker": _DIMMED}.items():
            patches = clutter.patches(rng, (len(clean), side, side), variations.photographs(), least_variance=0)
            images[f"{percent}% {name}"] = covered = clean.copy()
            for image, patch in zip(covered, patches, strict=True):
                top, left = rng.integers(np.array(image.shape) - side + 1)
                image[top : top + side, left : left + side] = gain * patch
    images["70% of the pixels"] = np.where(rng.random(clean.shape) < 0.7, clutter.noise(rng, clean.shape), clean)
    return {name: TestSet(x, labels, clean) for name, x in images.items()}


def corruptions(folder: Path, count: int) -> dict[str, TestSet]:
    """MNIST-C (Mu and Gilmer, 2019) as it is published: a folder for each kind, with its test images and labels."""
    cases = {}
    for path in sorted(folder.glob("*/test_images.npy")):
        x, labels = (arrays.read_npy(file) for file in (path, path.with_name("test_labels.npy")))
        if path.parent.name != "identity":
            rows = _evenly_spaced(len(labels), count)
            cases[path.parent.name] = TestSet(x[rows].reshape(-1, *x.shape[1:3]) / np.float32(255), labels[rows], None)
    if not cases:
        raise ValueError(f"cases must be kinds, covers, or a folder with KIND/test_images.npy, not {folder}.")
    return cases


def _evenly_spaced(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total, min(count, total), endpoint=False).astype(int)
