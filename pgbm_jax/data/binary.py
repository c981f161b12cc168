"""Sets of binary rows without labels, for models of their density."""

import dataclasses
import hashlib
import os
from pathlib import Path

import numpy as np

from pgbm_jax.data import arrays
from pgbm_jax.data.dataset import HELD_OUT_SHARE
from pgbm_jax.data.variations import data_folder, read_mnist

_MOST_HELD_OUT = 2000
_LEAST_ROWS = 6


@dataclasses.dataclass(frozen=True)
class BinarySet:
    """Three parts of float32 zeros and ones. `source` says where they came from, and `notes` what was done to them."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    source: str
    notes: tuple[str, ...] = ()

    def digest(self) -> str:
        """A digest of everything that training sees."""
        digest = hashlib.sha256(repr((self.train.shape, self.valid.shape)).encode())
        for part in (self.train, self.valid):
            digest.update(np.packbits(part > 0).data)
        return digest.hexdigest()[:16]


def load_binary(
    name: os.PathLike[str] | str, *, data_dir: os.PathLike[str] | str | None = None, seed: int = 0
) -> BinarySet:
    """Loads a set of binary rows or images.

    Args:
        name: "mnist", whose pixels are drawn once with their grey values as probabilities. Or the path of an .npz with
            x_train, and with x_valid and x_test where there are any.
        data_dir: Where MNIST is, by default $PGBM_DATA_DIR.
        seed: Decides MNIST's draw, and the parts that are split off.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/set.npz", x_train=np.eye(12, dtype=bool), x_test=np.eye(12)[:5])
        ...     data = load_binary(f"{folder}/set.npz")
        >>> data.train.shape, data.valid.shape, data.test.shape
        ((10, 12), (2, 12), (5, 12))
    """
    rng = np.random.default_rng(seed)
    notes: list[str] = []
    if str(name) == "mnist":
        greys = read_mnist(data_folder(data_dir))
        parts = {part: rng.integers(255, size=x.shape, dtype=np.uint8) < x for part, (x, _) in greys.items()}
        source = f"mnist, binarised by a draw with seed {seed}"
    else:
        parts = arrays.read_npz_examples(_npz_file(name), notes.append)
        source = str(name)
    shape = parts["train"].shape[1:]
    parts = {part: _as_binary(x, f"{source}: x_{part}", shape) for part, x in parts.items()}
    for part, word in (("test", "test"), ("valid", "validation")):
        if part not in parts:
            if (count := len(parts["train"])) < _LEAST_ROWS:
                raise ValueError(f"{source}: {count} training rows are too few to split off a {word} part.")
            held = min(round(HELD_OUT_SHARE * count), _MOST_HELD_OUT)
            parts[part], parts["train"] = np.split(rng.permutation(parts["train"]), [held])
            notes.append(f"No {word} part was given, so a random one of {held:,} rows was split off.")
    train, valid, test = (parts[part].astype(np.float32) for part in ("train", "valid", "test"))
    return BinarySet(train, valid, test, source, tuple(notes))


def example_shape(name: os.PathLike[str] | str) -> tuple[int, ...]:
    """The shape of an example of what `load_binary` would load, from the file's headers."""
    return (28, 28) if str(name) == "mnist" else arrays.npz_training_shape(_npz_file(name))[1:]


def _npz_file(name: os.PathLike[str] | str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file() or path.suffix.lower() != ".npz":
        raise FileNotFoundError(f"The dataset {str(name)!r} is neither mnist nor an .npz file.")
    return path


def _as_binary(x: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if x.dtype.kind not in "buif" or x.ndim < 2 or not x.size:
        raise ValueError(f"{name} must hold a row of numbers for each example, not {x.dtype} of shape {x.shape}.")
    if x.shape[1:] != shape:
        raise ValueError(f"{name} holds examples of shape {x.shape[1:]}, x_train {shape}. Save all parts in one shape.")
    if (others := x[(x != 0) & (x != 1)]).size:
        raise ValueError(
            f"{name} holds values other than 0 and 1, such as {others[0]:g}. "
            "A likelihood of binary units needs binary rows: save x > threshold."
        )
    return x.astype(bool)
