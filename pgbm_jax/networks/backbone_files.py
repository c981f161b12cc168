"""The files of a pretrained backbone, as Hugging Face lays them out: a config, and safetensors whole or in shards."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

DEFAULT_BACKBONE = "facebook/dinov2-small"
# A trained model needs the very weights that it was trained on, whatever is later pushed under their name.
_REVISIONS = {
    DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
}
CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"


def backbone_folder(name: os.PathLike[str] | str = DEFAULT_BACKBONE) -> Path:
    """The folder with a backbone's files: `name` itself, or the Hugging Face model of that name, fetched once."""
    try:
        import huggingface_hub  # noqa: F401
        import safetensors  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("dinov2 needs an extra. Run: pip install 'pgbm-jax[backbones]'") from error
    folder = Path(name).expanduser()
    if folder.is_dir():
        if missing := _missing(folder):
            raise FileNotFoundError(
                f"The backbone {folder} lacks {' and '.join(missing)}. Give --backbone a folder with all its files."
            )
        return folder
    if folder.is_absolute() or str(name).startswith("."):  # No model on the hub has such a name.
        raise FileNotFoundError(
            f"The backbone {name} is no folder. Give its folder as --backbone, or as backbone= in Python."
        )
    return _download(str(name))


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """The arrays of all shards."""
    from safetensors.numpy import load_file

    return {key: value for file in _weight_files(folder) for key, value in load_file(folder / file).items()}


def weights_digest(folder: Path) -> str:
    """The SHA-256 of model.safetensors. For shards, it is that of the single file that they would make."""
    from safetensors.numpy import save

    if (folder / _WEIGHTS).is_file():
        with (folder / _WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    with naming_damage(folder):
        return hashlib.sha256(save(read_weights(folder), {"format": "pt"})).hexdigest()


@contextlib.contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"The backbone {folder} is damaged: {cause}. Remove it, and fetch it again.") from error


def _weight_files(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).is_file() or not (folder / _INDEX).is_file():
        return [_WEIGHTS]
    shards = json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
    return sorted({Path(shard).name for shard in shards})


def _missing(folder: Path) -> list[str]:
    with naming_damage(folder):
        return [file for file in (CONFIG, *_weight_files(folder)) if not (folder / file).is_file()]


def _download(name: str) -> Path:
    import huggingface_hub as hub

    revision = _REVISIONS.get(name)
    try:
        # Looking in the cache first spares a request, and keeps later runs on the weights of the first.
        config = hub.try_to_load_from_cache(name, CONFIG, revision=revision)
        if not isinstance(config, str):
            config = hub.hf_hub_download(name, CONFIG, revision=revision)
        folder = Path(config).parent
        if _WEIGHTS in _missing(folder):
            with contextlib.suppress(hub.errors.EntryNotFoundError):  # Only shards have an index.
                hub.hf_hub_download(name, _INDEX, revision=folder.name)
        for file in _missing(folder):
            hub.hf_hub_download(name, file, revision=folder.name)
    except Exception as error:  # The hub passes on the errors of its HTTP client, which changes between its releases.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise OSError(
            f"The backbone {name} is no folder, and its weights could not be downloaded: {cause}. Give --backbone a "
            f"folder with {CONFIG} and {_WEIGHTS} of {name}, or check the name and the connection and try again."
        ) from error
    return folder
