"""Turns the name or path of a data set into its three parts."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from pgbm_jax.data import arrays, images
from pgbm_jax.data.dataset import Dataset, assemble
from pgbm_jax.data.variations import VARIATIONS, load_demo, load_variation

_PART_FOLDERS = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}


def load_dataset(
    name: os.PathLike[str] | str, *, data_dir: os.PathLike[str] | str | None = None, seed: int = 0, bounded: bool = True
) -> Dataset:
    """Loads a classification set.

    Args:
        name: "demo", one of `VARIATIONS`, "tfds:NAME", or the path of an .npz, of a folder or zip of .amat files, of a
            folder of idx files, or of a folder of class folders.
        data_dir: Where named sets are, by default $PGBM_DATA_DIR.
        seed: Decides generated clutter, and the parts that are split off.
        bounded: Whether values must fit binary units.
    """
    name, data_dir = str(name), data_dir or os.environ.get("PGBM_DATA_DIR")
    if name == "demo":
        return load_demo(seed)
    if name.startswith("tfds:"):
        from pgbm_jax.data import tfds

        return assemble(tfds.read_prepared(name.removeprefix("tfds:"), data_dir), name, seed=seed, bounded=bounded)
    if name in VARIATIONS:
        if not data_dir:
            raise ValueError(f"{name} needs MNIST: set --data_dir or PGBM_DATA_DIR, and run: pgbm-download mnist")
        return load_variation(name, Path(data_dir).expanduser(), seed)
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise FileNotFoundError(
            f"The dataset {name!r} is neither a path nor demo, {', '.join(VARIATIONS)} or tfds:NAME."
        )
    if path.is_dir():
        parts = arrays.read_amat(path) or arrays.read_idx_folder(path)
        if not parts:
            return _class_folders(path, seed)
    elif path.suffix.lower() == ".npz":
        parts = arrays.read_npz(path)
    elif path.suffix.lower() != ".zip" or not (parts := arrays.read_amat(path)):
        raise ValueError(f"The dataset {path} is neither an .npz, a zip of .amat files nor a folder.")
    return assemble(parts, name, seed=seed, bounded=bounded)


def _class_folders(folder: Path, seed: int) -> Dataset:
    """Class folders, either right in `folder` or in its train, valid and test folders."""
    top = images.list_classes(folder)
    trees = {"train": top}
    if "train" in map(str.lower, top) and all(name.lower() in _PART_FOLDERS for name in top):
        trees = {_PART_FOLDERS[name.lower()]: images.list_classes(folder / name) for name in top}
    if not all(trees.values()):
        raise ValueError(f"The dataset {folder} holds no .amat files, idx files or class folders of images.")
    paths = {part: [path for files in tree.values() for path in files] for part, tree in trees.items()}
    (width, height), others = images.commonest_size([path for files in paths.values() for path in files])
    stacks = {part: images.stack_images(files, (height, width, 3), resize=True) for part, files in paths.items()}
    if (stacks["train"] == stacks["train"][..., :1]).all():
        stacks = {part: stack.mean(-1, float).astype(np.float32) for part, stack in stacks.items()}
    labels = {part: np.repeat(list(tree), list(map(len, tree.values()))) for part, tree in trees.items()}
    dataset = assemble({part: (stacks[part], labels[part]) for part in trees}, str(folder), seed=seed)
    note = (f"{others} images were resized to the commonest size, {width} x {height}.",) if others else ()
    return dataclasses.replace(dataset, notes=dataset.notes + note, resized=bool(others))
