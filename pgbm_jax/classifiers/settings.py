"""A classifier's settings: the name of its model, and the two parts that the name chooses."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgbm_jax import migration
from pgbm_jax.classifiers import training
from pgbm_jax.classifiers.catalogue import CATALOGUE, Recipe
from pgbm_jax.classifiers.parts import Parts
from pgbm_jax.data.dataset import are_images
from pgbm_jax.support import configs
from pgbm_jax.support.configs import RecipeSettings, setting

Convolutional = Stack = Training = migration.PickledGroup  # Pickles of format 1 name these classes in this module.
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
_GENERAL_NAMES = (
    *((name, f"pretrain_{name}") for name in configs.flatten(training.Training)),
    *((name, f"conv_{name}") for name in ("epochs", "batch_size", "learning_rate", "weight_decay", "open_gate")),
    *((name, f"robust_{name}") for name in ("sweeps", "open_gate")),
    ("hidden", "pretrain_hidden"),
    ("pretrain_hidden", "robust_hidden"),
    ("pretrain_epochs", "conv_gate_epochs"),
)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Settings(RecipeSettings):
    """A model's name, and its parts.

    Each setting of those parts is a keyword, under the name of its flag in pgbm-digits. So are the groups `training`
    and `pretraining`, which are a `Training`, and `stack`, which is a `Stack`.

    Example:
        >>> settings = Settings(model="pgbm", hidden=(50, 0), training=training.Training(epochs=3))
        >>> settings.epochs, dataclasses.replace(settings, epochs=5).parts().features.training.epochs
        (3, 5)
    """

    model: str = setting("supervised-pgbm", "The model.", choices=CATALOGUE)
    seed: int = setting(0, "Decides the starting weights, every sample, and which labels are kept.", below=2**32)
    self_training: float = setting(
        0.0, "The share of unlabelled rows, the most confident, that get pseudo-labels for a second fit.", most=1
    )

    @classmethod
    def catalogue(cls) -> list[type]:
        return [kind for recipe in CATALOGUE.values() for kind in recipe]

    def choose(self, values: Mapping[str, Any]) -> Recipe:
        return CATALOGUE[self.model]

    def parts(self) -> Parts:
        """The model's features and read-out, each with its own settings."""
        return Parts(*self.chosen)

    def __getstate__(self) -> dict[str, Any]:
        """Flat, so that a pickle opens after a setting has moved to another part."""
        return {"format": migration.FORMAT, "settings": configs.flatten(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.restored(migration.upgrade_pickled_settings(state))))


def spelt_out(settings: Settings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Flags or an estimator's arguments as settings of this model: for a ConvNet, "epochs" means "conv_epochs"."""
    names, spelt = configs.flatten(settings), dict(given)
    for general, own in _GENERAL_NAMES:
        if general in given and general not in names and own in names and own not in given:
            spelt.pop(general, None)
            spelt[own] = sum(given[general]) if general == "hidden" else given[general]
    return spelt


def default_model(x: np.ndarray, otherwise: str) -> str:
    """For a user who named no model: the one that withstands new clutter, if the examples are small images."""
    return ROBUST if x[0].size <= _MOST_VALUES_RESTORED and are_images(x) else otherwise
