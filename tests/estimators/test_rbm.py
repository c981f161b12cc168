"""What scikit-learn's BernoulliRBM offers, against its formulas."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.neural_network import BernoulliRBM

from pgbm_jax.estimators import RBM
from pgbm_jax.inference import free_energy

RNG = np.random.default_rng(0)
BITS = np.eye(2).repeat(3, 1)[RNG.integers(2, size=400)] != (RNG.random((400, 6)) < 0.05)
CLUSTERS = RNG.normal(size=(300, 2)) + RNG.choice([-5, 5], (300, 1))


@pytest.fixture(scope="module")
def binary():
    return RBM(n_components=4, n_iter=30, learning_rate=0.1, batch_size=20, random_state=0).fit(BITS)


@pytest.fixture(scope="module")
def gaussian():
    return RBM(8, epochs=100, random_state=0).fit(CLUSTERS)


def theirs(ours):
    other = BernoulliRBM(4, random_state=0).fit(BITS)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(other, name, getattr(ours, name))
    return other


def test_its_attributes_make_the_same_bernoulli_rbm(binary):
    assert_allclose(binary.transform(BITS), theirs(binary).transform(BITS), atol=1e-5)
    row = BITS[:1].repeat(20000, 0)
    ours, other = binary.gibbs(row), theirs(binary).gibbs(row)
    assert ours.dtype == other.dtype and (ours != binary.gibbs(row)).any()
    assert_allclose(ours.mean(0), other.mean(0), atol=0.015)


def test_the_pseudo_likelihood_is_what_bernoulli_rbm_estimates(binary):
    rows = np.array([[1, 1, 1, 0, 0, 0], [1, 0, 1, 0, 1, 0]])
    estimates = theirs(binary).score_samples(rows.repeat(50000, 0)).reshape(2, -1).mean(1)
    assert_allclose(binary.score_samples(rows), estimates, rtol=0.03)
    assert binary.score_samples(rows)[0] > -1.5 > binary.score_samples(rows)[1]


@pytest.mark.parametrize(("rows", "columns", "hidden"), [(32, 6, 8), (4, 20, 2)])
def test_a_few_rows_of_two_patterns_are_learned_by_default(rows, columns, hidden):
    x = np.eye(2).repeat(columns // 2, 1).repeat(rows // 2, 0)
    rbm = RBM(hidden, random_state=0).fit(x)
    assert_allclose(special.expit(rbm.transform(x) @ rbm.components_ + rbm.intercept_visible_), x, atol=0.1)


def test_partial_fit_learns_batch_by_batch():
    rbm = RBM(4, learning_rate=0.5, random_state=0)
    first = rbm.partial_fit(BITS[:20]).score_samples(BITS).mean()
    for batch in np.split(np.tile(BITS, (8, 1)), 160):
        rbm.partial_fit(batch)
    assert rbm.score_samples(BITS).mean() > first + 1.5


def mixture(rbm):
    """A Gaussian RBM is a mixture, with a component for each state of its hidden units."""
    params, scaling = rbm.model_.energy[1], rbm.model_.params["scaling"]
    hidden = np.array(list(itertools.product([0, 1], repeat=8)))
    precision = 0.01 + np.exp(np.asarray(params["precision"], float))
    natural = hidden @ np.asarray(params["weights"]).T + np.asarray(params["visible_bias"])
    shares = special.softmax(hidden @ np.asarray(params["hidden_bias"]) + (natural**2 / precision).sum(1) / 2)
    return shares, natural / precision * scaling["deviation"] + scaling["mean"], scaling["deviation"] / precision**0.5


@pytest.mark.optimised
@pytest.mark.parametrize("columns", [2, 6])
@pytest.mark.slow
def test_gaussian_units_share_their_mass_between_two_clusters(columns, rng):
    rbm = RBM(epochs=500, random_state=0).fit(rng.normal(size=(300, columns)) + rng.choice([-5, 5], (300, 1))).model_
    # Importance sampling, along the line through both clusters and around it.
    along, around = rng.uniform(-9, 9, 40000), rng.normal(size=(40000, columns)) * (np.arange(columns) > 0)
    energies = free_energy(*rbm.energy, {"v": rbm.inputs(along[:, None] + 1.3 * around)})
    mass = special.softmax((around**2).sum(1) / 2 - np.asarray(energies))
    assert mass[np.abs(along) < 2].sum() < 0.05 and 0.3 < mass[along < 0].sum() < 0.7


def test_gaussian_attributes_and_scores_are_in_the_users_units(gaussian):
    activations = special.expit(CLUSTERS @ gaussian.components_.T + gaussian.intercept_hidden_)
    assert_allclose(gaussian.transform(CLUSTERS), activations, atol=1e-4)
    (shares, means, deviations), rows = mixture(gaussian), CLUSTERS[:5]
    assert_allclose(gaussian.intercept_visible_, means[0], atol=1e-3)
    each = stats.norm.pdf(rows[:, None], means, deviations)
    exact = 2 * np.log(each.prod(2) @ shares) - np.log(np.einsum("rkd,k->rd", each, shares)).sum(1)
    assert_allclose(gaussian.score_samples(rows), exact, atol=0.01)
    assert np.corrcoef(gaussian.gibbs(CLUSTERS).sum(1), CLUSTERS.sum(1))[0, 1] > 0.8


@pytest.mark.parametrize("x", [load_breast_cancer().data, load_digits().images.repeat(2, 1)[:500] / 16], ids=len)
def test_a_rate_that_ruins_the_features_gets_a_warning(x):
    with pytest.warns(UserWarning, match="Lower the learning rate"):
        RBM(16, epochs=20, learning_rate=10.0, random_state=0).fit(x)


def test_two_names_for_one_setting_get_a_warning_if_they_disagree():
    with pytest.warns(UserWarning, match="hidden=4 is not used, since n_components=5"):
        assert len(RBM(4, epochs=1, n_components=5).fit(BITS).components_) == 5
