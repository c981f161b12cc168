"""The classifiers of the digit study, on any data."""

from pgbm_jax.classifiers.classifier import Classifier, load_classifier
from pgbm_jax.classifiers.recipe import fit_classifier
from pgbm_jax.classifiers.settings import MODELS, Convolutional, Settings, Stack, Training

__all__ = [
    "MODELS",
    "Classifier",
    "Convolutional",
    "Settings",
    "Stack",
    "Training",
    "fit_classifier",
    "load_classifier",
]
