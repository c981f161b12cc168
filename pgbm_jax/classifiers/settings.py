"""The settings of all parts side by side, as flags and workdirs have them, and the way from there to the parts."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from pgbm_jax.classifiers.catalogue import CATALOGUE
from pgbm_jax.classifiers.features.convolutional import ConvolutionalGate
from pgbm_jax.classifiers.parts import Parts
from pgbm_jax.classifiers.read_outs.convnet import ConvNetReadOut
from pgbm_jax.classifiers.read_outs.stack import Stack as Stack  # Stored pickles look it up here.
from pgbm_jax.classifiers.training import Training as Training  # Stored pickles look it up here.
from pgbm_jax.data.dataset import are_images
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.flat import FlatSettings

ROBUST = "robust-pgbm"
_MOST_VALUES_RESTORED = 128 * 128 * 3  # Restoring takes time and memory in proportion.
FOR_GAUSSIAN_UNITS = {
    "pretrain_visible": "gaussian",
    "pretrain_negative": "cd",
    "pretrain_optimiser": "adam",
    "pretrain_learning_rate": 3e-3,
    "pretrain_sparsity_target": 0.3,
    "negative": "cd",
    "optimiser": "adam",
    "learning_rate": 3e-3,
}
"""What changes with visible="gaussian". Rates that suit values in [0, 1] would diverge."""


class Convolutional(FlatSettings):
    """The network of cnn and conv-pgbm, and the gate of conv-pgbm. Each `--conv_NAME` flag is a keyword NAME."""

    prefix: ClassVar[str] = "conv_"

    @classmethod
    def kinds(cls) -> list[type]:
        return [ConvNetReadOut, ConvolutionalGate]

    def parts(self) -> list[Any]:
        return [configs.part_from(kind, self) for kind in self.kinds()]


@dataclasses.dataclass(frozen=True)
class _AcrossParts:
    """The groups of `Settings` that no one part holds."""

    convolutional: Convolutional = group(Convolutional())


class Settings(FlatSettings):
    """A model's name, and the settings of its parts.

    Each flag of pgbm-digits that describes a model is a keyword and an attribute. So are the groups `training` and
    `pretraining`, which are a `Training`, `stack`, which is a `Stack`, and `convolutional`.

    Example:
        >>> settings = Settings(model="pgbm", hidden=(50, 0), training=Training(epochs=3))
        >>> settings.epochs, dataclasses.replace(settings, epochs=5).training.epochs
        (3, 5)
    """

    model: str = setting("supervised-pgbm", "The model.", choices=CATALOGUE)
    seed: int = setting(0, "Decides the starting weights, every sample, and which labels are kept.", below=2**32)
    self_training: float = setting(
        0.0, "The share of unlabelled rows, the most confident, that get pseudo-labels for a second fit.", most=1
    )

    @classmethod
    def kinds(cls) -> list[type]:
        return [_AcrossParts, *(kind for recipe in CATALOGUE.values() for kind in recipe)]

    def preferred(self) -> Iterable[type]:
        return CATALOGUE.get(self.model, ())

    def parts(self) -> Parts:
        """The model's features and read-out, each with its own settings."""
        if self.model not in CATALOGUE:
            raise ValueError(f"model must be one of {', '.join(CATALOGUE)}, not {self.model!r}. Add it to CATALOGUE.")
        recipe = CATALOGUE[self.model]
        return Parts(configs.part_from(recipe.features, self), configs.part_from(recipe.read_out, self))

    def resolved(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given settings, with aliases renamed to the parts' own."""
        features, read_out = self.parts()
        return read_out.claim(features.claim(dict(given)))

    def without_effect(self, given: Mapping[str, Any]) -> list[str]:
        resolved, unused = self.resolved(given), self.unused()
        return [name for name in given if name in resolved and (name in unused or resolved[name] != given[name])]


def used_settings(settings: Settings) -> set[str]:
    """The flat names of the settings that this model reads."""
    return settings.used()


def with_given(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """The settings with the `given` ones over them. Names of no setting here are passed over.

    General names are aliases of the model's own: for an RBM, "epochs" is "pretrain_epochs". That does not hold for
    the recorded settings of a run.
    """
    settings = configs.updated(settings, given)
    return settings if settings.is_record(given) else configs.updated(settings, settings.resolved(given))


def default_model(x: np.ndarray, otherwise: str) -> str:
    """For a user who named no model: the one that withstands new clutter, if the examples are small images."""
    return ROBUST if x[0].size <= _MOST_VALUES_RESTORED and are_images(x) else otherwise
