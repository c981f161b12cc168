"""Orbax checkpoints with a format version and a digest of every file."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from pgbm_jax import _files

FORMAT = 1
_MANIFEST, _DIGESTS, _ARRAYS = "manifest.json", "SHA256SUMS", "arrays"


class DamagedCheckpointError(ValueError):
    """A checkpoint's files are not those that were saved."""


class Checkpoint(NamedTuple):
    """A tree of NumPy arrays, and the JSON data that was saved with it."""

    tree: Any
    metadata: dict[str, Any]


def save(path: os.PathLike[str] | str, tree: Any, metadata: dict[str, Any] | None = None) -> None:
    """Saves a tree of arrays as the folder `path`, which appears whole or not at all."""
    path = Path(path).absolute()
    if path.exists() and not (path / _DIGESTS).exists() and not (path / _ARRAYS).exists() and any(path.iterdir()):
        raise FileExistsError(f"{path} holds something other than a checkpoint, and is not overwritten.")
    arrays = {name: np.asarray(array) for name, array in _by_name(tree).items()}
    with _files.replacing(path) as partial:
        partial.mkdir()
        try:
            _checkpointer().save(partial / _ARRAYS, arrays)
        except ValueError as error:  # Orbax reports a full disk in this way.
            raise OSError(f"Could not write the checkpoint {path}: {str(error).split(' [')[0]}") from error
        (partial / _ARRAYS / "commit_success.txt").write_bytes(b"Saved\n")  # Orbax's text has the user's path.
        (partial / _MANIFEST).write_text(json.dumps({"format": FORMAT, "metadata": metadata or {}}), encoding="utf-8")
        (partial / _DIGESTS).write_bytes(_digests(partial))


def load(path: os.PathLike[str] | str, like: Any = None) -> Checkpoint:
    """Checks and opens a checkpoint, on any number of devices: as nested dictionaries, or structured as `like`."""
    path = Path(path).absolute()
    metadata = load_metadata(path)
    arrays = {name: np.asarray(array) for name, array in _checkpointer().restore(path / _ARRAYS).items()}
    if like is None:
        return Checkpoint(traverse_util.unflatten_dict(arrays, sep="."), metadata)
    wanted = _by_name(like)
    for name in sorted(wanted.keys() | arrays.keys()):
        if name not in wanted or name not in arrays or arrays[name].shape != np.shape(wanted[name]):
            raise ValueError(f"The checkpoint {path} is of another model: it differs in {name}.")
    return Checkpoint(jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted]), metadata)


def load_metadata(path: os.PathLike[str] | str) -> dict[str, Any]:
    """Checks a checkpoint, and reads only its JSON data."""
    path = Path(path)
    if not path.is_dir():
        raise FileNotFoundError(f"There is no checkpoint at {path}.")
    damaged = DamagedCheckpointError(f"The checkpoint {path} is damaged: its files do not match their digests.")
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        version, intact = int(manifest["format"]), (path / _DIGESTS).read_bytes() == _digests(path)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise damaged from error
    _check_format(path, version)
    if not intact:
        raise damaged
    return manifest["metadata"]


def _check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise ValueError(f"{path} has the newer format {version}, and this release reads {FORMAT}. Upgrade pgbm-jax.")


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=".") or "array": leaf for path, leaf in leaves}


def _digests(folder: Path) -> bytes:
    """The listing that `sha256sum --check` reads."""
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    covered = [name for name in names if name != _DIGESTS and not _files.is_hidden(name)]
    return "".join(f"{_files.digest(folder / name)}  {name}\n" for name in covered).encode()


def _checkpointer() -> ocp.Checkpointer:
    # Arrays are the same on every host, so each process acts alone and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)
