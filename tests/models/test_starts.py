import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from pgbm_jax import models
from pgbm_jax.energy import Gaussian
from tests import compiled
from tests.tiny import random_params


def test_the_top_of_the_ranking_becomes_relevant_and_the_bottom_irrelevant():
    rbm = random_params(models.rbm(4, 6))
    split = models.split_rbm(rbm, np.array([5, 3, 1, 0, 2, 4]), models.pgbm(4, (2, 3)).init(jax.random.key(0)))
    assert_array_equal(split["component0"]["weights"], rbm["weights"][:, [5, 3]])
    assert_array_equal(split["component1"]["hidden_bias"], rbm["hidden_bias"][[4, 2, 0]])
    assert_array_equal(split["component0"]["visible_bias"], rbm["visible_bias"])
    assert not split["component1"]["visible_bias"].any()
    with pytest.raises(ValueError, match="need 7 units"):
        models.split_rbm(rbm, np.arange(6), models.pgbm(4, (4, 3)).init(jax.random.key(0)))


def _mixture_log_joint(v, means, shares, variance):
    rows = zip(means.reshape(len(means), -1), shares, strict=True)
    return np.array(
        [np.log(share) + stats.multivariate_normal.logpdf(v.ravel(), mean, variance) for mean, share in rows]
    )


def test_an_rbm_with_one_unit_on_equals_its_mixture(rng):
    means, shares, points = rng.normal(1, 1, (5, 3)), rng.dirichlet(np.ones(5)), rng.normal(size=(7, 3))
    model, params = models.rbm(3, 5, visible=Gaussian()), models.rbm_from_mixture(means, shares, 0.6)
    energies = np.array([compiled.total_energy(model, params, {"v": v, "h": np.eye(5)}) for v in points])
    gaps = energies + np.array([_mixture_log_joint(v, means, shares, 0.6) for v in points])
    assert_allclose(gaps, gaps[0, 0], atol=1e-4)


def test_a_convolutional_rbm_with_one_unit_on_has_its_mixtures_posterior(rng):
    means, shares, v = rng.normal(size=(4, 3, 3, 2)), rng.dirichlet(np.ones(4)), rng.normal(size=(3, 3, 2))
    model, params = models.convolutional_rbm(2, 4, 3, visible=Gaussian()), models.rbm_from_mixture(means, shares, 2.0)
    h = np.zeros((4, 3, 3, 4))
    h[:, 1, 1] = np.eye(4)
    energies = compiled.total_energy(model, params, {"v": v, "h": h})
    assert_allclose(
        special.log_softmax(-energies), special.log_softmax(_mixture_log_joint(v, means, shares, 2.0)), atol=1e-4
    )
