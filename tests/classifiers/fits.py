"""Tiny classifiers, each fitted once."""

import functools

from pgbm_experiments.digits import configure
from pgbm_jax.classifiers import fit_classifier
from pgbm_jax.data.dataset import assemble
from tests import samples

BARS = samples.bars()
DATA = assemble({part: (BARS[f"x_{part}"], BARS[f"y_{part}"]) for part in ("train", "valid", "test")}, "bars")
OWN_FLAGS = {"robust-pgbm": {"sweeps": 10, "robust_clean_model": "figure"}}


def settings_of(model, **flags):
    return configure(**samples.tiny(model=model, **OWN_FLAGS.get(model, {}) | flags)).classifier


@functools.cache
def fitted(model, labels=0, **flags):
    data = DATA.keeping_labels(labels, 0) if labels else DATA
    return fit_classifier(settings_of(model, **flags), data.train, data.valid, data.classes)
