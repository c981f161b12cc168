"""DINOv2 (Oquab et al., 2023) as a Flax module, with the weights that Hugging Face hosts."""

import json
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from pgbm_jax.energy import products
from pgbm_jax.networks import backbone_files
from pgbm_jax.networks.backbone_files import DEFAULT_BACKBONE, backbone_folder

_MODEL_TYPES = ("dinov2", "dinov2_with_registers")
_EPSILON = 1e-6
_PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_PIXEL_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_Weights = dict[str, np.ndarray]


class Dinov2(nnx.Module):
    """A DINOv2 of any size, with or without registers. Build it with `load_dinov2`.

    Attributes:
        width: The length of a token.
        patch: The side of a patch in pixels, which is 14 in every published model.
    """

    def __init__(self, weights: _Weights, heads: int, layers: int, dtype: str = "float32"):
        projection = weights["embeddings.patch_embeddings.projection.weight"]
        self.width = projection.shape[0]
        self.patch = projection.shape[-1]
        rows = projection.transpose(0, 2, 3, 1).reshape(self.width, -1)
        self.embed = _Linear(rows, weights["embeddings.patch_embeddings.projection.bias"], dtype)
        self.class_token = _parameter(weights["embeddings.cls_token"])
        self.registers = _parameter(weights.get("embeddings.register_tokens", np.zeros((1, 0, self.width))))
        self.positions = _parameter(weights["embeddings.position_embeddings"][0])
        self.antialias = "embeddings.register_tokens" in weights  # Those models were trained with it.
        self.layers = nnx.List([_Layer(weights, f"encoder.layer.{at}.", heads, dtype) for at in range(layers)])
        self.norm = _Norm(weights, "layernorm")

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """The tokens of some images. Register tokens are dropped, as they describe no place.

        Args:
            images: RGB values in [0, 1], [batch, height, width, 3]. Both sides must be multiples of `patch`.

        Returns:
            The class tokens [batch, width], and the patch tokens [batch, rows, columns, width].
        """
        return self.with_attention(images)[:2]

    def with_attention(self, images: Array) -> tuple[Array, Array, Array]:
        """The tokens, and the class token's attention in the last layer: maps [batch, rows, columns] of mean 1."""
        rows, columns = self._grid(images.shape)
        count = len(images)
        pixels = ((images - _PIXEL_MEAN) / _PIXEL_DEVIATION).reshape(count, rows, self.patch, columns, self.patch, 3)
        patches = self.embed(pixels.swapaxes(2, 3).reshape(count, rows * columns, -1))
        leading = jnp.concatenate([self.class_token[...] + self.positions[0], self.registers[...]], 1)
        tokens = jnp.concatenate([jnp.repeat(leading, count, 0), patches + self._patch_positions(rows, columns)], 1)
        for layer in self.layers:
            tokens, logits = layer(tokens)
        tokens = self.norm(tokens)
        first = leading.shape[1]
        attention = rows * columns * jax.nn.softmax(logits[..., first:]).mean(1).reshape(count, rows, columns)
        return tokens[:, 0], tokens[:, first:].reshape(count, rows, columns, self.width), attention

    def _grid(self, shape: tuple[int, ...]) -> tuple[int, int]:
        if len(shape) != 4 or shape[-1] != 3:
            raise ValueError(f"Dinov2 takes RGB images of shape [batch, height, width, 3], not {shape}.")
        height, width = shape[1:3]
        if any(side % self.patch or not side for side in (height, width)):
            nearest = " x ".join(str(max(round(side / self.patch), 1) * self.patch) for side in (height, width))
            raise ValueError(
                f"Dinov2 needs a height and width that are multiples of {self.patch}, not {height} x {width}. "
                f"Resize or crop the images, say to {nearest}."
            )
        return height // self.patch, width // self.patch

    def _patch_positions(self, rows: int, columns: int) -> Array:
        side = math.isqrt(len(self.positions[...]) - 1)
        grid = self.positions[1:].reshape(side, side, self.width)
        if self.antialias:
            resized = jax.image.resize(grid, (rows, columns, self.width), "cubic", precision=products.EXACT)
        else:
            down, across = (_bicubic(side, size) for size in (rows, columns))
            resized = jnp.einsum("ri,ijd,cj->rcd", down, grid, across, precision=products.EXACT)
        return resized.reshape(-1, self.width)


def load_dinov2(name: os.PathLike[str] | str = DEFAULT_BACKBONE, dtype: str = "float32") -> Dinov2:
    """Loads a pretrained backbone. It needs the `backbones` extra.

    Args:
        name: A model on Hugging Face, from "facebook/dinov2-small" to "facebook/dinov2-with-registers-giant", or a
            folder with its config.json and its safetensors, whole or in shards.
        dtype: "float32", or "bfloat16" for the inputs of the linear layers' products.

    Returns:
        The network. The default one maps images [batch, 224, 224, 3] to class tokens [batch, 384] and patch tokens
        [batch, 16, 16, 384].
    """
    folder = backbone_folder(name)
    with backbone_files.naming_damage(folder):
        config = json.loads((folder / backbone_files.CONFIG).read_bytes())
        if not (difference := _unlike_dinov2(config)):
            # A model that was saved with a head keeps its backbone under this prefix.
            prefix = f"{config['model_type']}."
            weights = {key.removeprefix(prefix): value for key, value in backbone_files.read_weights(folder).items()}
            return Dinov2(weights, config["num_attention_heads"], config["num_hidden_layers"], dtype)
    raise ValueError(f"The backbone {folder} is not a DINOv2: {difference}. Give --backbone the name or folder of one.")


def _unlike_dinov2(config: dict[str, Any]) -> str:
    """What a config asks for that this network does not do, if anything."""
    if config["model_type"] not in _MODEL_TYPES:
        return f"its model_type is {config['model_type']}"
    for key, built_in in {"hidden_act": "gelu", "layer_norm_eps": _EPSILON, "qkv_bias": True}.items():
        if config.get(key, built_in) != built_in:
            return f"its {key} is {config[key]}"
    return ""


class _Linear(nnx.Module):
    def __init__(self, rows: np.ndarray, bias: np.ndarray, dtype: str):
        self.kernel = _parameter(rows.T, dtype)
        self.bias = _parameter(bias)
        self.dtype = dtype

    def __call__(self, x: Array) -> Array:
        rows = products.product(x.reshape(-1, x.shape[-1]), self.kernel[...], self.dtype)
        return rows.reshape(*x.shape[:-1], -1) + self.bias[...]


class _Norm(nnx.Module):
    def __init__(self, weights: _Weights, name: str):
        self.scale = _parameter(weights[f"{name}.weight"])
        self.bias = _parameter(weights[f"{name}.bias"])

    def __call__(self, x: Array) -> Array:
        standard = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=_EPSILON)
        return standard * self.scale[...] + self.bias[...]


class _Layer(nnx.Module):
    def __init__(self, weights: _Weights, prefix: str, heads: int, dtype: str):
        def linear(name: str, layer_scale: str = "") -> _Linear:
            scale = weights[f"{prefix}{layer_scale}.lambda1"] if layer_scale else np.ones(1, np.float32)
            rows = scale[:, None].astype(np.float32) * weights[f"{prefix}{name}.weight"]
            return _Linear(rows, scale * weights[f"{prefix}{name}.bias"], dtype)

        self.heads = heads
        self.norms = nnx.List([_Norm(weights, f"{prefix}norm{at}") for at in (1, 2)])
        self.projections = nnx.List([linear(f"attention.attention.{part}") for part in ("query", "key", "value")])
        self.merge = linear("attention.output.dense", "layer_scale1")
        self.swiglu = f"{prefix}mlp.weights_in.weight" in weights
        self.widen = linear("mlp.weights_in" if self.swiglu else "mlp.fc1")
        self.narrow = linear("mlp.weights_out" if self.swiglu else "mlp.fc2", "layer_scale2")

    def __call__(self, tokens: Array) -> tuple[Array, Array]:
        """The next tokens, and the logits [batch, heads, tokens] of the class token's attention."""
        attended, logits = self._attend(self.norms[0](tokens))
        tokens += self.merge(attended)
        return tokens + self.narrow(self._activate(self.widen(self.norms[1](tokens)))), logits

    def _attend(self, tokens: Array) -> tuple[Array, Array]:
        by_head = (*tokens.shape[:2], self.heads, -1)
        query, key, value = (project(tokens).reshape(by_head).swapaxes(1, 2) for project in self.projections)
        logits = products.matmul(query, key.swapaxes(2, 3)) / math.sqrt(query.shape[-1])
        return products.matmul(jax.nn.softmax(logits), value).swapaxes(1, 2).reshape(tokens.shape), logits[:, :, 0]

    def _activate(self, wide: Array) -> Array:
        if self.swiglu:
            gate, value = jnp.split(wide, 2, -1)
            return jax.nn.silu(gate) * value
        return jax.nn.gelu(wide, approximate=False)


def _parameter(value: np.ndarray, dtype: str = "float32") -> nnx.Param:
    return nnx.Param(jnp.asarray(value, dtype))


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix of PyTorch's bicubic resizing without antialiasing. Its kernel has a = -0.75, where JAX's has -0.5."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    matrix = np.zeros((new, old), np.float32)
    for offset in range(-1, 3):
        taps = np.floor(centres).astype(int) + offset
        gap = np.abs(centres - taps)
        weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
        np.add.at(matrix, (np.arange(new), taps.clip(0, old - 1)), weights)
    return matrix
