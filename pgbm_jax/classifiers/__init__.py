"""The classifiers of the digit study, on any data. Each is a line of `CATALOGUE`: features, and a read-out."""

from pgbm_jax.classifiers.catalogue import CATALOGUE, MODELS, Recipe
from pgbm_jax.classifiers.classifier import Classifier, load_classifier
from pgbm_jax.classifiers.parts import Features, ReadOut, Task
from pgbm_jax.classifiers.read_outs.stack import Stack
from pgbm_jax.classifiers.recipe import fit_classifier
from pgbm_jax.classifiers.settings import Settings
from pgbm_jax.classifiers.training import Training
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.support.configs import fixed, group, setting

__all__ = [
    "CATALOGUE",
    "MODELS",
    "Classifier",
    "Features",
    "ReadOut",
    "Recipe",
    "Settings",
    "Stack",
    "Task",
    "Training",
    "TrainingStage",
    "fit_classifier",
    "fixed",
    "group",
    "load_classifier",
    "setting",
]
