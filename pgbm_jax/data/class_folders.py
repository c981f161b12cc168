"""Reads class folders of images as a classification set."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from pgbm_jax import limits
from pgbm_jax.data import caltech, folders, image_files, image_stacks, splits
from pgbm_jax.data.dataset import Dataset, assemble
from pgbm_jax.support.progress import Say


def load_class_folders(folder: Path, seed: int = 0) -> Dataset:
    """Class folders, either right in `folder` or in its splits. The set is grey if all its training images are."""
    notes: list[str] = []
    trees = _trees(folder, notes.append)
    paths = {part: caltech.flattened(tree)[0] for part, tree in trees.items()}
    every = [path for files in paths.values() for path in files]
    [(pixels, _)] = collections.Counter(map(image_files.pixel_count, every)).most_common(1)
    limits.check_unpacked(f"{folder}, with {len(every):,} images of {pixels:,} pixels,", 4 * 3 * pixels * len(every))
    [((width, height), count)] = collections.Counter(map(image_files.image_size, every)).most_common(1)
    if resized := len(every) - count:
        notes.append(f"{resized} images were resized to the commonest size, {width} x {height}.")

    train = image_stacks.stack(paths["train"], (height, width, 3), resizes=True)
    is_grey = (train == train[..., :1]).all()
    shape = (height, width, 1 if is_grey else 3)
    parts = {}
    for part, tree in trees.items():
        x = train if part == "train" else image_stacks.stack(paths[part], shape, resizes=True)
        labels = np.array(list(tree))[caltech.flattened(tree)[1]]
        parts[part] = ((x[..., 0] if is_grey else x) / np.float32(255), labels)
    dataset = assemble(parts, str(folder), seed=seed, notes=notes)
    return dataclasses.replace(dataset, resized=bool(resized), scale=255.0)


def _trees(folder: Path, say: Say) -> dict[str, caltech.Classes]:
    """The image files of each class, for each part."""
    divided = splits.split_folders(folder, say)
    if divided and (folder / splits.BACKGROUND).is_dir():
        say(f"Left out {folder / splits.BACKGROUND}, which is in no split.")
    trees: dict[str, caltech.Classes] = {}
    for part, path in (divided or {"train": folder}).items():
        passed_over: list[str] = []
        loose, trees[part] = folders.contents(path, passed_over.append)
        if loose and len(loose) >= len(caltech.flattened(trees[part])[0]):
            remedy = ", or move this split away and label it later with pgbm-predict" * (part != "train")
            raise ValueError(
                f"{path} holds {len(loose):,} image(s) outside any class folder, so their labels are not known. "
                f"Put each in a folder named after its class{remedy}."
            )
        if not trees[part]:
            empty = f"The dataset {path} holds no .amat files, idx files or class folders of images."
            raise ValueError(" ".join([empty, *passed_over]))
        for note in passed_over:
            say(note)
        folders.say_loose(path, loose, say)
    return trees
