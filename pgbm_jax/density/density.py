"""A trained model of a density."""

import dataclasses
import functools
import math
import os

import jax
import numpy as np
from jax import Array

from pgbm_jax import inference
from pgbm_jax.density.machines import Deep, Restricted
from pgbm_jax.density.settings import DensitySettings
from pgbm_jax.energy import Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.workdir import Workdir, load_model


@dataclasses.dataclass(frozen=True)
class Density:
    """What `fit_density` returns. Examples have the `shape`, and its `model` sees them as rows, in the block "v"."""

    settings: DensitySettings
    shape: tuple[int, ...]
    params: Params

    @functools.cached_property
    def machine(self) -> Restricted | Deep:
        """The part that the settings choose."""
        return self.settings.chosen[0]

    @functools.cached_property
    def model(self) -> Term:
        """The energy."""
        return self.machine.energy(math.prod(self.shape))

    def rows(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Examples as the functions of `inference` take them."""
        if math.prod(np.shape(x)[1:]) != math.prod(self.shape):
            raise ValueError(f"The model is of examples of shape {self.shape}, not {np.shape(x)[1:]}.")
        return {"v": np.asarray(x, np.float32).reshape(len(x), -1)}

    def sample(self, key: Array, count: int, sweeps: int = 1000) -> np.ndarray:
        """The probabilities [count, *shape] of the inputs at the end of Gibbs chains which start from noise."""
        return np.asarray(_sampled_means(key, self.model, self.params, count, sweeps)).reshape(count, *self.shape)

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run."""
        workdir.save_model(self.params, {"kind": "density", "settings": self.settings.stored(), "shape": self.shape})


def load_density(workdir: os.PathLike[str] | str) -> Density:
    """The model of a finished pgbm-density run."""
    params, metadata = load_model(workdir, "density")
    return Density(DensitySettings.restored(metadata["settings"]), tuple(metadata["shape"]), params)


@functools.partial(jax.jit, static_argnums=(1, 3))
def _sampled_means(key: Array, model: Term, params: Params, count: int, sweeps: int) -> Array:
    start_key, key = jax.random.split(key)
    state = inference.gibbs_sweep(key, model, params, inference.random_state(start_key, model, (count,)), sweeps=sweeps)
    return conditional(model, params, state, "v")
