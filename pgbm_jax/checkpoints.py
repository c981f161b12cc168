"""Orbax checkpoints with a format version and a digest of every file: of any tree of arrays, or of a whole model."""

import errno
import json
import os
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from pgbm_jax.energy.draws import is_key
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.validation import check_params, float_params
from pgbm_jax.migration import FORMAT, check_format
from pgbm_jax.storage import disk, orbax_io, structure

__all__ = ["FORMAT", "Checkpoint", "DamagedCheckpointError", "load", "load_model", "save", "save_model"]

_MANIFEST = "manifest.json"
_DIGESTS = "SHA256SUMS"
_ARRAYS = "arrays"


class DamagedCheckpointError(ValueError):
    """A checkpoint's files are not those that were saved."""


class Checkpoint(NamedTuple):
    """A tree of NumPy arrays and random keys, and the JSON data that was saved with it."""

    tree: Any
    metadata: dict[str, Any]


def save(path: os.PathLike[str] | str, tree: Any, metadata: dict[str, Any] | None = None) -> None:
    """Saves a tree of arrays as a folder, which appears only once it is whole and has been read back.

    Args:
        path: The folder. A checkpoint that is there is replaced.
        tree: Arrays and random keys in any pytree, such as parameters or the state of a `learning.trainer`.
        metadata: JSON data to keep with them.

    Raises:
        FileExistsError: If `path` holds anything but a checkpoint.
        OSError: If the write fails. An earlier checkpoint then stays as it was.

    Example:
        >>> import numpy as np, tempfile
        >>> from pgbm_jax import checkpoints
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     checkpoints.save(f"{folder}/saved", {"weights": np.ones(2)}, {"epoch": 3})
        ...     checkpoints.load(f"{folder}/saved")
        Checkpoint(tree={'weights': array([1., 1.])}, metadata={'epoch': 3})
    """
    path = _located(path)
    _check_replaceable(path)
    leaves = _by_name(tree)
    keys = {name: str(jax.random.key_impl(leaf)) for name, leaf in leaves.items() if is_key(leaf)}
    arrays = {name: np.asarray(jax.random.key_data(leaf) if name in keys else leaf) for name, leaf in leaves.items()}
    if odd := [name for name, array in arrays.items() if array.dtype.kind in "OSU"]:
        raise ValueError(f"{odd[0]} is not an array of numbers of up to 64 bits. Put such values in the metadata.")
    # Orbax refuses arrays of no size.
    empty = {name: [array.shape, array.dtype.name] for name, array in arrays.items() if not array.size}
    extras = {name: found for name, found in (("keys", keys), ("empty", empty)) if found}
    manifest = json.dumps({"format": FORMAT, "metadata": metadata or {}, **extras})
    with disk.replacing(path) as partial:
        partial.mkdir()
        orbax_io.write(partial / _ARRAYS, {name: array for name, array in arrays.items() if array.size})
        (partial / _MANIFEST).write_text(manifest, encoding="utf-8")
        (partial / _DIGESTS).write_bytes(_digests(partial))
        _check_opens(partial, arrays.keys())


def load(path: os.PathLike[str] | str, like: Any = None) -> Checkpoint:
    """Checks and opens a checkpoint, on any number of devices.

    Args:
        path: The folder that `save` wrote.
        like: A tree whose structure and shapes the result must have. Without it, the result is nested dictionaries.

    Returns:
        The tree and its metadata.

    Raises:
        DamagedCheckpointError: If a file that was saved has changed or gone. Files added since are ignored.
    """
    arrays, metadata = _read(_located(path))
    if like is None:
        return Checkpoint(traverse_util.unflatten_dict(arrays, sep="."), metadata)
    wanted = _by_name(like)
    for name in sorted(wanted.keys() | arrays.keys()):
        if name not in wanted or name not in arrays or arrays[name].shape != np.shape(wanted[name]):
            raise ValueError(f"The checkpoint {Path(path).absolute()} is of another model: it differs in {name}.")
    return Checkpoint(jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted]), metadata)


def save_model(path: os.PathLike[str] | str, model: Term, params: Params) -> None:
    """Saves a model's structure, as JSON, with its parameters. Nothing is pickled.

    Args:
        path: The folder, as for `save`.
        model: Any energy. Your own terms and units must be dataclasses, whose fields hold no functions.
        params: Its parameters.

    Raises:
        ValueError: If `params` lacks the names and shapes that `model.init` gives.

    Example:
        >>> import jax, tempfile
        >>> from pgbm_jax import checkpoints, models
        >>> model = models.pgbm(6, (3, 2))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     checkpoints.save_model(f"{folder}/model", model, model.init(jax.random.key(0)))
        ...     loaded, params = checkpoints.load_model(f"{folder}/model")
        >>> loaded == model, params["component0"]["weights"].shape
        (True, (6, 3))
    """
    if not isinstance(model, Term):
        raise TypeError(f"save_model takes (path, model, params), and the model is a {type(model).__name__}.")
    arrays: dict[str, Any] = {}
    described = {name: structure.describe(part, name, arrays) for name, part in (("model", model), ("params", params))}
    check_params(model, params)
    save(path, arrays, {"structure": described})


def load_model(path: os.PathLike[str] | str, classes: Sequence[type] = ()) -> tuple[Term, Params]:
    """Opens what `save_model` wrote. It imports nothing: define or import your own terms and units first.

    Args:
        path: The folder.
        classes: Any other dataclasses, named tuples and enums that the model or its parameters hold, and terms or
            units that have moved to another module. They are matched by name.

    Returns:
        The model, and its parameters as JAX arrays.
    """
    arrays, metadata = _read(_located(path))
    if "structure" not in metadata:
        raise ValueError(f"The checkpoint {path} was not written by save_model, and has no structure. Use load.")
    try:
        model = structure.rebuild(metadata["structure"]["model"], arrays, classes)
        params = structure.rebuild(metadata["structure"]["params"], arrays, classes)
    except structure.UnknownClassError as error:
        raise ValueError(f"The model in {path} {error}") from None
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        raise ValueError(f"The model in {path} does not fit its classes as they are defined now: {error}") from error
    return model, jax.tree.map(jnp.asarray, float_params(model, params))


def stored_format(path: Path) -> int:
    """The format in which a checkpoint that opens was saved."""
    return int(disk.read_json(path / _MANIFEST)["format"])


def _located(path: os.PathLike[str] | str) -> Path:
    """The absolute path, with ".." after a link read as the system reads it. A link at the end is not followed."""
    path = Path(path).absolute()
    return path.resolve() if path.name == ".." else path.parent.resolve() / path.name


def _check_opens(path: Path, names: Set[str]) -> None:
    try:
        if lost := names - _read(path)[0].keys():
            raise ValueError(f"{min(lost)} is missing")
    except (ValueError, FileNotFoundError) as error:
        raise OSError(errno.EIO, f"Nothing was saved in {path.parent}, since it did not read back: {error}") from error


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays by name, and the metadata."""
    manifest = _checked_manifest(path)
    arrays: dict[str, Any] = orbax_io.read(path / _ARRAYS) if (path / _ARRAYS).exists() else {}
    for name, (shape, dtype) in manifest.get("empty", {}).items():
        arrays[name] = np.zeros(shape, dtype)
    for name, generator in manifest.get("keys", {}).items():
        arrays[name] = jax.random.wrap_key_data(arrays[name], impl=generator)
    return arrays, manifest["metadata"]


def _checked_manifest(path: Path) -> dict[str, Any]:
    if not path.is_dir():
        raise FileNotFoundError(f"There is no checkpoint at {path}.")
    damaged = DamagedCheckpointError(f"The checkpoint {path} is damaged: its files do not match their digests.")
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        version = int(manifest["format"])
        listed = (path / _DIGESTS).read_bytes().splitlines(keepends=True)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise damaged from error
    check_format(path, version)
    # The manifest is listed last, so a listing that was cut short lacks it.
    is_whole = any(line.endswith(f"  {_MANIFEST}\n".encode()) for line in listed)
    if not is_whole or not set(listed) <= set(_digests(path).splitlines(keepends=True)):
        raise damaged
    return manifest


def _check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if path.is_dir():
        names = {entry.name for entry in path.iterdir() if not disk.is_litter(entry.name)}
        # A damaged checkpoint may be replaced too, so two of its three marks are enough.
        marks = _has_manifest(path) + (path / _DIGESTS).is_file() + (path / _ARRAYS / orbax_io.COMMITTED).is_file()
        if not names or (names <= {_MANIFEST, _DIGESTS, _ARRAYS} and marks >= 2):
            return
    raise FileExistsError(f"{path} holds something other than a checkpoint, and is not overwritten. Use another path.")


def _has_manifest(path: Path) -> bool:
    manifest = disk.read_json(path / _MANIFEST)
    return isinstance(manifest.get("format"), int) and isinstance(manifest.get("metadata"), dict)


def _by_name(tree: Any) -> dict[str, Any]:
    named = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "array"
        if name in named:
            raise ValueError(f"Two arrays would both be saved as {name}. Take the dots out of the tree's keys.")
        named[name] = leaf
    return named


def _digests(folder: Path) -> bytes:
    """The listing that `sha256sum --check` reads."""
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    covered = [name for name in names if name != _DIGESTS and not disk.is_hidden(name)]
    return os.fsencode("".join(f"{disk.digest(folder / name)}  {name}\n" for name in covered))
