import jax
import numpy as np
from numpy.testing import assert_allclose

from pgbm_jax import learning, models
from pgbm_jax.energy import Evidence
from tests import compiled
from tests.tiny import random_params


def test_guidance_is_the_cross_entropy_of_the_hinted_switches_that_are_present(rng):
    model = models.convolutional_pgbm(2, (2, 1), 3)
    params, v, hints = random_params(model), rng.random((3, 4, 5, 2)), np.eye(2)[rng.integers(2, size=(3, 4, 5))]
    known, present, weights = rng.random((3, 4, 5)) < 0.5, rng.random((3, 4, 5)) < 0.8, np.array([1.0, 1, 0])
    batch = Evidence({"v": v, "z": hints}, {"z": known}, present)
    objective = learning.SwitchGuidance(model, learning.MeanField(2))
    loss = jax.jit(objective.loss)(jax.random.key(0), params, None, batch, weights)
    chosen = (hints * compiled.mean_field(model, params, Evidence({"v": v}, present=present), sweeps=2)["z"]).sum(-1)
    assert_allclose(loss.value, -np.log(chosen[:2][(known & present)[:2]]).mean(), rtol=1e-4)
