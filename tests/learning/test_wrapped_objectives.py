"""An objective that wraps another keeps that one's checks of the data."""

import jax
import numpy as np
import optax
import pytest

from pgbm_jax import learning, models
from pgbm_jax.classifiers.read_outs.convnet import _Withheld
from pgbm_jax.energy import Evidence
from pgbm_jax.localisation.selection import _EachClass
from pgbm_jax.networks.augmentation import Augmented


def test_the_rows_of_every_class_are_checked_before_training():
    model, key = models.convolutional_rbm(1, 2, size=3), jax.random.key(0)
    params = jax.vmap(model.init)(jax.random.split(key, 3))
    objective = _EachClass(learning.Contrastive(model))
    maps = np.zeros((4, 3, 5, 5, 1), np.float32)
    data = Evidence({"v": maps}, present=np.ones(maps.shape[:-1], bool))
    maps[3, 2] = 255
    objective.check_batch(params, data, np.array([1, 1, 1, 0]))
    with pytest.raises(ValueError, match="One is 255"):
        learning.train(key, objective, optax.sgd(0.1), params, data, epochs=1)


def test_augmented_and_withheld_images_are_checked_before_training():
    class Refusing(learning.Objective):
        def check_batch(self, params, batch, weights=None):
            raise ValueError(f"Refused {len(batch[0])} images.")

        def loss(self, key, params, carry, batch, weights):
            raise AssertionError

    objective = _Withheld(Augmented(Refusing(), 1, 0.0, False), 1, 0.5)
    with pytest.raises(ValueError, match="Refused 6 images"):
        learning.train(jax.random.key(0), objective, optax.sgd(0.1), {}, (np.ones((6, 4, 4, 2)), np.ones(6)), epochs=1)
