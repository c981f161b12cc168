"""A trained classifier."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax import Array
from scipy import special

from pgbm_jax import _settings
from pgbm_jax.classifiers import convolutional, energies
from pgbm_jax.classifiers.settings import Settings
from pgbm_jax.data.dataset import as_inputs
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import map_rows
from pgbm_jax.networks import DeepStack
from pgbm_jax.networks.objectives import _with_params
from pgbm_jax.workdir import Workdir, load_model

_FARTHEST_DEVIATIONS = 1e4


@dataclasses.dataclass(frozen=True)
class Classifier:
    """What `fit_classifier` returns. Its methods take examples in `input_shape`, or flattened to rows.

    `params` has "energy" but for cnn, then "svm", "stack" or "network" unless the energy classifies by itself, and
    "scaling" for Gaussian units. With `resizes`, image files of another size are resized, as they were for training.
    """

    settings: Settings
    input_shape: tuple[int, ...]
    classes: np.ndarray
    params: dict[str, Params]
    resizes: bool = False

    @property
    def is_gated(self) -> bool:
        """Whether the model has switches."""
        return energies.is_gated(self.settings)

    @property
    def energy(self) -> tuple[Term, Params]:
        """The model of the inputs, without the label's terms, and its parameters."""
        if self.settings.model == "cnn":
            raise ValueError("The model cnn has no energy.")
        if self._is_convolutional:
            return convolutional.gate_energy(self.settings, self._row_shape[-1]), self.params["energy"]
        model = energies.feature_energy(self.settings, math.prod(self.input_shape))
        return model, energies.feature_params(self.settings, self.params["energy"])

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The label of each example."""
        return self.classes[self._map(self._scores, x).argmax(1)]

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        """The probability of each of `classes`."""
        return special.softmax(self._map(self._scores, x).astype(float), 1)

    def features(self, x: np.ndarray) -> np.ndarray:
        """The activations of the relevant units, or of a network's last convolution."""
        return self._map(self._features, x)

    def switches(self, x: np.ndarray) -> np.ndarray:
        """The probability that each input value belongs to the relevant component, in the shape of `x`."""
        if not self.is_gated:
            raise ValueError(f"The model {self.settings.model} has no switches.")
        infer = convolutional.switches if self._is_convolutional else energies.switches
        return self._map(functools.partial(infer, self._static, self.energy[1]), x).reshape(np.shape(x))

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run."""
        metadata = {
            "kind": "classifier",
            "settings": _settings.flatten(self.settings),
            "input_shape": self.input_shape,
            "classes": self.classes.tolist(),
            "resizes": self.resizes,
        }
        workdir.save_model(self.params, metadata)

    @property
    def _static(self) -> Settings:
        return energies.for_inference(self.settings)

    @property
    def _has_point_wise_switches(self) -> bool:
        return self.is_gated and self.settings.model != "imrbm"

    @property
    def _is_convolutional(self) -> bool:
        return self.settings.model in convolutional.MODELS

    @property
    def _row_shape(self) -> tuple[int, ...]:
        return convolutional.image_shape(self.settings, self.input_shape) if self._is_convolutional else (-1,)

    def _features(self, rows: np.ndarray) -> Array:
        if self._is_convolutional:
            return convolutional.features_and_scores(self._static, len(self.classes), self.params, rows)[0]
        return energies.features(self._static, self.energy[1], rows)

    def _scores(self, rows: np.ndarray) -> Array:
        if self._is_convolutional:
            return convolutional.features_and_scores(self._static, len(self.classes), self.params, rows)[1]
        if "svm" in self.params:
            return self._features(rows) @ self.params["svm"]["weights"] + self.params["svm"]["bias"]
        if "stack" in self.params:
            return _stack_scores(self._static, len(self.classes), self.params["stack"], self._features(rows))
        return energies.label_scores(self._static, len(self.classes), self.params["energy"], rows)

    def _map(self, function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
        x = np.asanyarray(x)
        bare, wanted = (tuple(size for size in shape if size != 1) for shape in (x.shape[1:], self.input_shape))
        if x.ndim < 2 or math.prod(bare) != math.prod(wanted) or (min(len(bare), len(wanted)) > 1 and bare != wanted):
            raise ValueError(
                f"The model takes examples of shape {self.input_shape}, and the input has shape {x.shape}."
            )
        return map_rows(lambda chunk: function(self._rows(chunk)), x, 100 if self._is_convolutional else 500)

    def _rows(self, x: np.ndarray) -> np.ndarray:
        """Examples as the energy sees them."""
        if "scaling" not in self.params:
            return as_inputs(x, "The input").reshape(len(x), *self._row_shape)
        scaling = self.params["scaling"]
        rows = (np.asarray(x, float).reshape(len(x), -1) - scaling["mean"]) / scaling["deviation"]
        as_inputs(np.where(np.isfinite(x), 0, x), "The input", bounded=False)
        return rows.clip(-_FARTHEST_DEVIATIONS, _FARTHEST_DEVIATIONS).astype(np.float32)


def load_classifier(workdir: os.PathLike[str] | str) -> Classifier:
    """The classifier of a finished pgbm-digits run."""
    return restore(*load_model(workdir, "classifier"))


def restore(params: Params, metadata: dict[str, Any]) -> Classifier:
    settings = _settings.updated(Settings(), metadata["settings"])
    return Classifier(
        settings, tuple(metadata["input_shape"]), np.array(metadata["classes"]), params, metadata["resizes"]
    )


def _stack(settings: Settings, inputs: int, classes: int, dtype: str = "float32") -> DeepStack:
    stack, rngs = settings.stack, nnx.Rngs(settings.seed)
    return DeepStack(
        inputs, stack.hidden, classes, input_dropout=stack.input_dropout, dropout=stack.dropout, dtype=dtype, rngs=rngs
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _stack_scores(settings: Settings, classes: int, params: Params, features: Array) -> Array:
    return _with_params(_stack(settings, features.shape[1], classes), params)(features)
