"""Centring, penalties, restarts and the metrics that tell models of a density apart."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from pgbm_jax import learning, models
from pgbm_jax.energy.conditioned import Conditioned
from tests import compiled
from tests.tiny import random_params, tiny

KEY = jax.random.key(0)


def drawn(negative, model, params, rows):
    data, positive = Conditioned(model, params, {"v": rows}), learning.MeanField()
    draw = jax.jit(lambda data: negative.draw(KEY, data, positive.infer(KEY, data), positive, negative.init(KEY, data)))
    return jax.device_get(draw(data))


def metrics_of(negative, model, params, rows):
    algorithm = learning.trainer(learning.Contrastive(model, negative=negative), optax.sgd(0.0))
    state, step = jax.jit(algorithm.init)(KEY, params, {"v": rows}), jax.jit(algorithm.step)
    for key in jax.random.split(KEY, 20):
        state, metrics = step(key, state, {"v": rows})
    return metrics


def test_a_centred_step_is_that_of_the_centred_energy(rng):
    model = models.rbm(4, 3)
    params, gradient, rows = random_params(model), random_params(model, 1), rng.integers(2, size=(10, 4)) * 1.0
    optimiser = learning.centred(model, optax.sgd(1.0))
    change, _ = optimiser.update(gradient, optimiser.init(params), params, batch={"v": rows})
    m, n = rows.mean(0), expit(rows @ params["weights"] + params["hidden_bias"]).mean(0)
    weights = np.outer(m, gradient["hidden_bias"]) + np.outer(gradient["visible_bias"], n) - gradient["weights"]
    assert_allclose(change["weights"], weights, atol=1e-5)
    assert_allclose(change["visible_bias"], -gradient["visible_bias"] - weights @ n, atol=1e-5)
    assert_allclose(change["hidden_bias"], -gradient["hidden_bias"] - m @ weights, atol=1e-5)


def test_the_lasso_pulls_weights_and_no_biases():
    model = models.rbm(4, 3)
    params, gradient, lasso = random_params(model), random_params(model, 1), learning.lasso(model, 0.5)
    pulled, _ = lasso.update(gradient, lasso.init(params), params)
    assert_allclose(pulled["weights"], gradient["weights"] + 0.5 * np.sign(params["weights"]), atol=1e-6)
    assert_allclose(pulled["hidden_bias"], gradient["hidden_bias"])


def test_a_share_of_the_inputs_is_sampled_and_the_rest_take_their_mean():
    negative = learning.ContrastiveDivergence(mean_of=("v",), sampled_share=0.3)
    state, _ = drawn(negative, *tiny("rbm")[:2], np.ones((5000, 3)))
    assert np.isin(state["v"][0], (0, 1)).mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("share", [0.0, 0.4])
def test_only_restarted_chains_leave_a_mode(share):
    params = {"weights": np.full((1, 1), 60.0), "visible_bias": np.full(1, -30.0), "hidden_bias": np.full(1, -30.0)}
    _, chains = drawn(learning.PersistentChains(chains=5000, restarts=share), models.rbm(1, 1), params, np.ones((2, 1)))
    assert (chains["v"][0] == 0).mean() == pytest.approx(share / 2, abs=0.02)


def test_under_persistent_chains_the_reconstruction_error_tells_good_from_bad(rng):
    model, rows = models.rbm(3, 3), rng.integers(2, size=(50, 3)) * 1.0
    copying = {"weights": 20 * np.eye(3), "visible_bias": np.full(3, -10.0), "hidden_bias": np.full(3, -10.0)}
    good, bad = (
        metrics_of(learning.PersistentChains(chains=7), model, params, rows)["reconstruction"]
        for params in (copying, jax.tree.map(np.zeros_like, copying))
    )
    assert good < 0.01 and bad == pytest.approx(0.25)


def test_the_swap_rate_is_that_of_the_exact_distributions():
    model, params, table, _ = tiny("rbm")
    metrics = metrics_of(learning.ParallelTempering(2, chains=5000), model, params, np.ones((4, 3)))
    exact = table.probabilities() @ np.exp(np.minimum(table.energies[:, None] - table.energies, 0)).mean(1)
    assert metrics["swap_rate"] == metrics["least_swap_rate"] == pytest.approx(exact, abs=0.02)


def test_diagnostics_show_learning_and_overfitting():
    model, lines = models.rbm(6, 8), []
    train, valid = ({"v": rows} for rows in (np.eye(6)[:3].repeat(20, 0), np.eye(6).repeat(20, 0)))
    measure = learning.diagnostics(model, train, valid)
    start = model.init(KEY)
    params = learning.train(
        KEY,
        learning.Contrastive(model, negative=learning.PersistentChains()),
        optax.adam(0.05),
        start,
        train,
        epochs=20,
        batch_size=10,
        measure=lambda params: lines.append(measure(params)) or lines[-1],
    )
    of_train, of_valid = (compiled.free_energy(model, params, rows).mean() for rows in (train, valid))
    assert len(lines) == 20 and lines[-1]["free_energy_gap"] == pytest.approx(float(of_valid - of_train), abs=1e-4)
    assert lines[-1]["free_energy_gap"] > 1 > abs(measure(start)["free_energy_gap"])
    seen = learning.diagnostics(model, train, train)
    assert seen(params)["pseudo_likelihood"] > seen(start)["pseudo_likelihood"] + 2
