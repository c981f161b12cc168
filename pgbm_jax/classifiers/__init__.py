"""The classifiers of the digit study, on any data."""

from pgbm_jax.classifiers.classifier import Classifier, load_classifier
from pgbm_jax.classifiers.recipe import fit_classifier
from pgbm_jax.classifiers.settings import MODELS, Settings, Stack, Training

__all__ = ["MODELS", "Classifier", "Settings", "Stack", "Training", "fit_classifier", "load_classifier"]
