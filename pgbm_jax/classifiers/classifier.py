"""A trained classifier."""

import dataclasses
import functools
import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

from pgbm_jax.classifiers.features.pixels import Pixels
from pgbm_jax.classifiers.parts import Params, Parts, Shape
from pgbm_jax.classifiers.settings import Settings
from pgbm_jax.data.encoding import Encoding
from pgbm_jax.data.inputs import Examples, Inputs
from pgbm_jax.energy import Term
from pgbm_jax.inference import map_rows
from pgbm_jax.workdir import Workdir, load_model


class Explained(NamedTuple):
    """What `predict`, `switches` and `restore` give."""

    labels: np.ndarray
    switches: np.ndarray
    restored: np.ndarray


@dataclasses.dataclass(frozen=True)
class Classifier:
    """What `fit_classifier` returns.

    Its methods take an array of examples, flat or in `input_shape` with the channels first or last, or image files or
    PIL images. `encoding` tells how the training examples were written, so that all of these mean the same.
    With `resizes`, images of another size are resized, as they were for training.

    `params` has the features' parameters under "energy", the read-out's under "svm", "stack" or "network", and
    "scaling" for real-valued inputs.
    """

    settings: Settings
    input_shape: tuple[int, ...]
    classes: np.ndarray
    params: dict[str, Params]
    resizes: bool = False
    encoding: Encoding = Encoding()

    @functools.cached_property
    def parts(self) -> Parts:
        """The features and the read-out."""
        features, read_out = self.settings.parts()
        return Parts(features, features.read_out_for(self.params.get("energy"), read_out))

    @property
    def choice(self) -> str:
        """In words, what the fit chose on validation data. It is empty for a model that makes no choice."""
        return self.parts.features.describe(self.params.get("energy"))

    @property
    def is_gated(self) -> bool:
        """Whether the model has switches."""
        return self.parts.features.restores or self.parts.features.first_switches is not None

    @property
    def energy(self) -> tuple[Term, Params]:
        """The model of the inputs, without the label's terms, and its parameters."""
        return self.parts.features.energy(self.params.get("energy"), self.seen_shape)

    @property
    def preprocessor(self) -> Inputs:
        """What turns examples into inputs."""
        bounded = not self.parts.features.is_gaussian
        return Inputs(self.input_shape, self.encoding, self.params.get("scaling"), bounded, self.resizes)

    @property
    def seen_shape(self) -> Shape:
        """The shape in which the features see an example: a row, or [height, width, channels]."""
        if not self.parts.features.on_images:
            return (math.prod(self.input_shape),)
        if shape := self.preprocessor.image_shape:
            return shape
        raise ValueError(f"The model {self.settings.model} needs images, and examples have shape {self.input_shape}.")

    def inputs(self, x: Examples) -> np.ndarray:
        """Examples as the energy sees them."""
        return self.preprocessor.apply(x).reshape(-1, *self.seen_shape)

    def predict(self, x: Examples) -> np.ndarray:
        """The label of each example."""
        return self.classes[self._map("scores", x).argmax(1)]

    def predict_proba(self, x: Examples) -> np.ndarray:
        """The probabilities [examples, classes]."""
        return special.softmax(self._map("scores", x).astype(float), 1)

    def features(self, x: Examples) -> np.ndarray:
        """The activations [examples, units] of the relevant units, or of a network's last convolution."""
        return self._map("activations", x)

    def switches(self, x: Examples) -> np.ndarray:
        """The probability that each input value belongs to the relevant component, in the shape of `x`."""
        if not self.is_gated:
            raise ValueError(f"The model {self.settings.model} has no switches.")
        return self.preprocessor.as_given(self._map("switches", x), self.preprocessor.examples(x))

    def restore(self, x: Examples) -> np.ndarray:
        """The expected images without their clutter, in the shape of `x`.

        Intensities are in [0, 1], and other values in the units of the training examples.
        """
        return self.explain(x).restored

    def explain(self, x: Examples) -> Explained:
        """The labels, the switches and the restored images, for the price of one of them."""
        if not self.parts.features.restores:
            raise ValueError(f"The model {self.settings.model} cannot restore images. robust-pgbm can.")
        examples = self.preprocessor.examples(x)
        scores, switches, restored = self._map("explained", examples)
        images = switches, self.preprocessor.unscaled(restored)
        return Explained(self.classes[scores.argmax(1)], *(self.preprocessor.as_given(one, examples) for one in images))

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run."""
        metadata = {
            "kind": "classifier",
            "settings": self.settings.stored(),
            "input_shape": self.input_shape,
            "classes": self.classes.tolist(),
            "resizes": self.resizes,
            "encoding": dataclasses.asdict(self.encoding),
        }
        workdir.save_model(self.params, metadata)

    def _map(self, wanted: str, x: Examples) -> Any:
        examples = self.preprocessor.examples(x)
        key = jax.random.key(self.settings.seed)
        params = jax.device_put({name: part for name, part in self.params.items() if name != "scaling"})

        def infer(rows: np.ndarray) -> Any:
            inputs, places = self.inputs(examples[rows[0] : rows[-1] + 1]), rows - rows[0]  # Padding repeats a row.
            if not self.parts.features.restores:
                return _infer(wanted, self.parts, len(self.classes), params, key, inputs[places])
            # Restoring is slow to compile, so it stays out of `_infer`, and one program serves whatever is wanted.
            seen, switches, restored = (
                part[places] for part in self.parts.features.restored(params.get("energy"), inputs, key)
            )
            if wanted == "switches":
                return switches
            found = _infer(wanted, Parts(Pixels(), self.parts.read_out), len(self.classes), params, key, seen)
            return (found, switches, restored) if wanted == "explained" else found

        return map_rows(infer, np.arange(len(examples)), self.parts.features.chunk_size)


def load_classifier(workdir: os.PathLike[str] | str) -> Classifier:
    """The classifier of a finished pgbm-digits run."""
    return restore(*load_model(workdir, "classifier"))


def restore(params: Params, metadata: dict[str, Any]) -> Classifier:
    """The classifier that `save` stored."""
    if "selector" in metadata:
        raise ValueError("This is the model of a table. Open it with pgbm-predict, or with `tables.Selector.restored`.")
    settings = Settings.restored(metadata["settings"])
    shape = tuple(metadata["input_shape"])
    classes = np.array(metadata["classes"])
    return Classifier(settings, shape, classes, params, metadata["resizes"], Encoding(**metadata["encoding"]))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _infer(wanted: str, parts: Parts, classes: int, params: Params, key: Array, x: Array) -> Array:
    features, read_out = parts
    below = params.get("energy")
    top = params.get(read_out.slot)
    if wanted == "switches":
        return features.switches(below, x, key)
    if wanted == "activations":
        return read_out.activations(top, features.activations(below, x, key), classes)
    return read_out.apply(top, features.apply(below, x, key), classes)
