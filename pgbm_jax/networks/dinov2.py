"""DINOv2 (Oquab et al., 2023) as a Flax module, with the weights that Hugging Face hosts."""

import json
import math
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from pgbm_jax.energy import _products

DEFAULT_BACKBONE = "facebook/dinov2-small"
_FILES = ("config.json", "model.safetensors")
_PIXEL_MEAN, _PIXEL_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_Weights = dict[str, np.ndarray]


class Dinov2(nnx.Module):
    """Maps RGB images [batch, height, width, 3] in [0, 1] to a class token and a map of patch tokens.

    Build it with `load_dinov2`. Both sides of an image must be multiples of `patch`.
    """

    def __init__(self, weights: _Weights, heads: int, layers: int, dtype: str = "float32"):
        projection = weights["embeddings.patch_embeddings.projection.weight"]
        self.width, self.patch = projection.shape[0], projection.shape[-1]
        rows = projection.transpose(0, 2, 3, 1).reshape(self.width, -1)
        self.embed = _Linear(rows, weights["embeddings.patch_embeddings.projection.bias"], dtype)
        self.class_token = nnx.Param(jnp.asarray(weights["embeddings.cls_token"]))
        self.positions = nnx.Param(jnp.asarray(weights["embeddings.position_embeddings"][0]))
        self.layers = nnx.List([_Layer(weights, f"encoder.layer.{at}.", heads, dtype) for at in range(layers)])
        self.norm = _Norm(weights, "layernorm")

    def __call__(self, images: Array) -> tuple[Array, Array]:
        count, rows, columns = len(images), images.shape[1] // self.patch, images.shape[2] // self.patch
        pixels = ((images - _PIXEL_MEAN) / _PIXEL_DEVIATION).reshape(count, rows, self.patch, columns, self.patch, 3)
        patches = self.embed(pixels.swapaxes(2, 3).reshape(count, rows * columns, -1))
        tokens = jnp.concatenate([jnp.repeat(self.class_token[...], count, 0), patches], 1)
        tokens += self._positions(rows, columns)
        for layer in self.layers:
            tokens = layer(tokens)
        tokens = self.norm(tokens)
        return tokens[:, 0], tokens[:, 1:].reshape(count, rows, columns, self.width)

    def _positions(self, rows: int, columns: int) -> Array:
        side = math.isqrt(len(self.positions[...]) - 1)
        grid = self.positions[1:].reshape(side, side, self.width)
        resized = jnp.einsum("ri,ijd,cj->rcd", _bicubic(side, rows), grid, _bicubic(side, columns))
        return jnp.concatenate([self.positions[:1], resized.reshape(-1, self.width)])


def backbone_folder(name: os.PathLike[str] | str = DEFAULT_BACKBONE) -> Path:
    """The folder with a backbone's files: `name` itself, or the Hugging Face model of that name, fetched once."""
    try:
        import huggingface_hub
        import safetensors  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("dinov2 needs an extra. Run: pip install 'pgbm-jax[backbones]'") from error
    advice = f"Give --backbone a folder with {' and '.join(_FILES)} of {DEFAULT_BACKBONE}."
    if (folder := Path(name).expanduser()).is_dir():
        if missing := [file for file in _FILES if not (folder / file).is_file()]:
            raise FileNotFoundError(f"The backbone {folder} lacks {' and '.join(missing)}. {advice}")
        return folder
    try:
        # Looking in the cache first spares a request, and keeps later runs on the weights of the first.
        cached = [huggingface_hub.try_to_load_from_cache(str(name), file) for file in _FILES]
        if not all(isinstance(path, str) for path in cached):
            cached = [huggingface_hub.hf_hub_download(str(name), file) for file in _FILES]
    except (OSError, ValueError) as error:
        raise OSError(f"The backbone {name} is no folder, and its weights could not be downloaded. {advice}") from error
    return Path(str(cached[0])).parent


def load_dinov2(name: os.PathLike[str] | str = DEFAULT_BACKBONE, dtype: str = "float32") -> Dinov2:
    """The backbone in a folder, or of this name on Hugging Face. It needs the `backbones` extra."""
    folder = backbone_folder(name)
    import safetensors.numpy

    try:
        config, weights = json.loads((folder / _FILES[0]).read_bytes()), safetensors.numpy.load_file(folder / _FILES[1])
        if config["model_type"] != "dinov2":
            raise ValueError(f"it is a {config['model_type']}")
        return Dinov2(weights, config["num_attention_heads"], config["num_hidden_layers"], dtype)
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise ValueError(
            f"The backbone {folder} is damaged, or not a DINOv2 like {DEFAULT_BACKBONE}: {error}."
        ) from error


class _Linear(nnx.Module):
    def __init__(self, rows: np.ndarray, bias: np.ndarray, dtype: str):
        self.kernel, self.bias = nnx.Param(jnp.asarray(rows.T, dtype)), nnx.Param(jnp.asarray(bias))
        self.dtype = dtype

    def __call__(self, x: Array) -> Array:
        rows = _products.product(x.reshape(-1, x.shape[-1]), self.kernel[...], self.dtype)
        return rows.reshape(*x.shape[:-1], -1) + self.bias[...]


class _Norm(nnx.Module):
    def __init__(self, weights: _Weights, name: str):
        self.scale, self.bias = (nnx.Param(jnp.asarray(weights[f"{name}.{part}"])) for part in ("weight", "bias"))

    def __call__(self, x: Array) -> Array:
        return jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=1e-6) * self.scale[...] + self.bias[...]


class _Layer(nnx.Module):
    def __init__(self, weights: _Weights, prefix: str, heads: int, dtype: str):
        def linear(name: str, layer_scale: str = "") -> _Linear:
            scale = weights[f"{prefix}{layer_scale}.lambda1"] if layer_scale else np.ones(1, np.float32)
            rows, bias = weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"]
            return _Linear(scale[:, None] * rows, scale * bias, dtype)

        self.heads = heads
        self.norms = nnx.List([_Norm(weights, f"{prefix}norm{at}") for at in (1, 2)])
        self.projections = nnx.List([linear(f"attention.attention.{part}") for part in ("query", "key", "value")])
        self.merge = linear("attention.output.dense", "layer_scale1")
        self.widen, self.narrow = linear("mlp.fc1"), linear("mlp.fc2", "layer_scale2")

    def __call__(self, tokens: Array) -> Array:
        normed, split = self.norms[0](tokens), (*tokens.shape[:2], self.heads, -1)
        query, key, value = (project(normed).reshape(split).swapaxes(1, 2) for project in self.projections)
        attention = jax.nn.softmax(query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]))
        tokens += self.merge((attention @ value).swapaxes(1, 2).reshape(tokens.shape))
        return tokens + self.narrow(jax.nn.gelu(self.widen(self.norms[1](tokens)), approximate=False))


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix of PyTorch's bicubic resizing. Its kernel has a = -0.75, where JAX's has -0.5."""
    centres, matrix = (np.arange(new) + 0.5) * old / new - 0.5, np.zeros((new, old), np.float32)
    for offset in range(-1, 3):
        taps = np.floor(centres).astype(int) + offset
        gap = np.abs(centres - taps)
        weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
        np.add.at(matrix, (np.arange(new), taps.clip(0, old - 1)), weights)
    return matrix
