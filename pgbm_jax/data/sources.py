"""Turns the name or path of a data set into its three parts."""

import os
from pathlib import Path

from pgbm_jax.data import arrays
from pgbm_jax.data.class_folders import load_class_folders
from pgbm_jax.data.dataset import Dataset, assemble
from pgbm_jax.data.variations import VARIATIONS, data_folder, load_demo, load_variation, read_mnist


def load_dataset(
    name: os.PathLike[str] | str, *, data_dir: os.PathLike[str] | str | None = None, seed: int = 0, bounded: bool = True
) -> Dataset:
    """Loads a classification set.

    In an .npz, names such as X_train, train_x, val_images and testLabels work too, and plain x and y are the training
    part. Without a validation file, an .amat of 12,000 training rows ends in 2,000 for validation. A set of class
    folders is grey if all its training images are. The labels -1, "-1" and "" mark unlabelled training rows, and a test
    class that training never saw counts as errors.

    Args:
        name: "demo", "mnist", one of `VARIATIONS`, "tfds:NAME", or the path of an .npz, of a folder or zip of .amat
            files, of a folder of idx files, or of a folder of class folders.
        data_dir: Where named sets are, by default $PGBM_DATA_DIR.
        seed: Decides generated clutter, and the parts that are split off.
        bounded: Whether values must fit binary units. If so, integers are scaled to [0, 1]. If not, arrays keep their
            values.

    Returns:
        The three parts, each with float32 examples [count, ...], channels last, and int32 labels [count]. Its `notes`
        say what was split off, resized or passed over.

    Example:
        >>> import tempfile
        >>> import numpy as np
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     x = np.full((24, 3, 8, 8), 255, np.uint8)
        ...     np.savez(f"{folder}/set.npz", x_train=x, y_train=["cat", "dog"] * 12)
        ...     data = load_dataset(f"{folder}/set.npz")
        >>> data.train.x.shape, data.scale, data.classes.tolist()
        ((16, 8, 8, 3), 255.0, ['cat', 'dog'])
    """
    name = str(name)
    if name == "demo":
        return load_demo(seed)
    if name.startswith("tfds:"):
        from pgbm_jax.data import tfds

        return tfds.load_prepared(
            name.removeprefix("tfds:"), data_dir or os.environ.get("PGBM_DATA_DIR"), seed, bounded
        )
    path = Path(name).expanduser()
    if name and name not in VARIATIONS and path.exists():
        return _load_path(path, name, seed, bounded)
    if name == "caltech101":
        raise ValueError("caltech101 holds photographs: give its 101_ObjectCategories to pgbm-recognize as --images.")
    if name == "mnist":
        return assemble(read_mnist(data_folder(data_dir)), name, seed=seed, bounded=bounded)
    if name in VARIATIONS:
        return load_variation(name, data_folder(data_dir), seed)
    known = ", ".join(("demo", "mnist", *VARIATIONS))
    raise FileNotFoundError(f"The dataset {name!r} is neither a path nor {known} or tfds:NAME.")


def _load_path(path: Path, name: str, seed: int, bounded: bool) -> Dataset:
    notes: list[str] = []
    if path.is_dir():
        parts = arrays.read_amat(path, say=notes.append) or arrays.read_idx_folder(path, notes.append)
        if not parts:
            return load_class_folders(path, seed)
    elif path.suffix.lower() == ".npz":
        parts = arrays.read_npz(path, notes.append)
    elif path.suffix.lower() != ".zip" or not (parts := arrays.read_amat(path, say=notes.append)):
        raise ValueError(
            f"The dataset {path} is neither an .npz, a zip of .amat files nor a folder. "
            "Name the folder that holds .amat or idx files, and unpack an archive of images."
        )
    return assemble(parts, name, seed=seed, bounded=bounded, notes=notes)
