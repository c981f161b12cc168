"""The fixed step between a CDBN and a gate with Gaussian inputs."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from pgbm_jax.energy import products
from pgbm_jax.inference import map_rows


class Projection(nnx.Module):
    """(x ** power - mean) @ matrix, over the channels: it readies features for Gaussian units.

    With `surround` above 0, x ** power first loses its local mean, under a Gaussian window of that deviation.
    """

    def __init__(self, mean: Array, matrix: Array, power: float = 1.0, surround: float = 0.0):
        self.mean = nnx.Param(jnp.asarray(mean))
        self.matrix = nnx.Param(jnp.asarray(matrix))
        self.power = power
        self.surround = surround

    def __call__(self, maps: Array, present: Array | None = None) -> Array:
        maps = maps.astype(float) ** self.power
        if self.surround:
            maps = less_local_mean(maps, jnp.ones(maps.shape[:-1]) if present is None else present, self.surround)
        return products.matmul(maps - self.mean[...], self.matrix[...])

    def transform(
        self, maps: Array | np.ndarray, present: np.ndarray | None = None, chunk_size: int = 20
    ) -> np.ndarray:
        """As a call, for any number of maps. Those that are held in float16, to save memory, stay so."""
        dtype = np.float16 if maps.dtype == np.float16 else np.float32
        rows = maps, np.ones(maps.shape[:-1], bool) if present is None else present
        return map_rows(lambda chunk: np.asarray(_project(self, *chunk), dtype), rows, chunk_size)


_project = jax.jit(Projection.__call__)


def less_local_mean(maps: Array | np.ndarray, present: Array | np.ndarray, deviation: float) -> Array:
    """Subtractive normalisation (Jarrett et al., 2009) of each channel, over the positions that are present."""
    offsets = (np.subtract.outer(np.arange(side), np.arange(side)) for side in maps.shape[-3:-1])
    rows, columns = (np.exp(-0.5 * (own / deviation) ** 2).astype(np.float32) for own in offsets)

    def blurred(values: Array) -> Array:
        return jnp.einsum("ia,...abc,jb->...ijc", rows, values, columns, precision=products.EXACT)

    counted = jnp.asarray(present, float)[..., None]
    return maps - blurred(jnp.where(counted > 0, maps, 0)) / jnp.maximum(blurred(counted), 1e-6)
