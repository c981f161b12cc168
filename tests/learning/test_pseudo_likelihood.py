"""The pseudo-likelihood as an objective, and weights for rows."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from pgbm_jax import inference, learning, models
from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Evidence,
    Gaussian,
    bias,
    compose,
    dense,
    precision,
    quadratic,
)
from tests import compiled, oracles
from tests.tiny import random_params

KEY = jax.random.key(0)


def loss_of(model, batch, **options):
    objective = learning.PseudoLikelihood(model, **options)
    rows = len(jax.tree.leaves(batch)[0])
    return jax.jit(lambda params: objective.loss(KEY, params, None, batch, np.ones(rows)).value)


def by_enumeration(log_weight, rows, states):
    """Minus the mean over the rows of the sum of log P(x_i | the others)."""
    total = 0
    for site in range(rows.shape[1]):
        changed = np.repeat(rows[None], len(states), 0)
        changed[:, :, site] = states[:, None]
        total += jax.nn.logsumexp(jax.vmap(log_weight)(changed), 0) - log_weight(rows)
    return total.mean()


@pytest.mark.parametrize("is_hidden", [False, True])
def test_the_loss_and_its_gradient_are_those_of_enumeration(is_hidden, rng):
    if is_hidden:
        model, name, states = models.rbm(5, 3), "v", np.arange(2.0)
    else:
        model, name, states = models.dense_potts(5, 3), "s", np.eye(3)
    rows, params = states[rng.integers(len(states), size=(7, 5))], random_params(model)

    def exact(params):
        if is_hidden:
            return by_enumeration(lambda v: -inference.free_energy(model, params, {"v": v}), rows, states)
        matrix = params["couplings"] * (1 - np.kron(np.eye(5), np.ones((3, 3))))

        def log_weight(s):
            return (s * params["bias"]).sum((1, 2)) - (s.reshape(7, -1) @ matrix * s.reshape(7, -1)).sum(1) / 2

        return by_enumeration(log_weight, rows, states)

    found, wanted = (jax.jit(jax.value_and_grad(loss))(params) for loss in (loss_of(model, {name: rows}), exact))
    jax.tree.map(lambda first, second: assert_allclose(first, second, atol=1e-4), found, wanted)


def test_a_missing_value_is_summed_out_and_is_not_scored(rng):
    model = models.ising(3, [[0, 1], [1, 2], [0, 2]])
    params = random_params(model)
    every = 2 * oracles.binary_states(3) - 1
    weights = np.exp(-np.float64(compiled.total_energy(model, params, {"s": every}))).reshape(2, 2, 2).sum(2)
    batch = Evidence({"s": np.array([[1, -1, np.nan]])}, {"s": np.array([[True, True, False]])})
    wanted = -np.log(weights[1, 0] / weights[:, 0].sum() * weights[1, 0] / weights[1].sum())
    value, gradient = jax.jit(jax.value_and_grad(loss_of(model, batch)))(params)
    assert_allclose(value, wanted, rtol=1e-4)
    assert all(np.isfinite(part).all() for part in gradient.values())


def test_gaussian_units_are_scored_by_their_conditional_densities(rng):
    x, matrix = rng.normal(size=(6, 2)), np.array([[2.0, -1], [-1, 3]])
    wanted = stats.norm.logpdf(x, x[:, ::-1] / [2, 3], np.array([2, 3]) ** -0.5).sum(1).mean()
    v, h = Block("v", Gaussian(), (2,)), Block("h", Bernoulli(), (1,))
    assert_allclose(loss_of(quadratic(v), {"v": x})(matrix), -wanted, rtol=1e-5)

    model = compose(weights=dense(v, h), precision=precision(v))
    params = model.init(KEY) | {"weights": np.array([[0.4], [-0.3]])}
    by_state = stats.norm.logpdf(x[..., None], params["weights"] * [0, 1])
    prior = np.array([0, (params["weights"] ** 2).sum() / 2])
    joint = special.logsumexp(prior + by_state.sum(1), 1)
    wanted = (joint[:, None] - special.logsumexp(prior + by_state, 2)).sum(1).mean()
    assert_allclose(loss_of(model, {"v": x})(params), -wanted, atol=0.05)


@pytest.mark.slow
def test_it_learns_a_dense_potts_model_back_under_weight_decay():
    model = models.dense_potts(4, 3)
    truth = random_params(model, scale=0.7)
    data = inference.gibbs_sweep(KEY, model, truth, inference.random_state(KEY, model, (20_000,)), sweeps=30)

    def learned(decay):
        optimiser = optax.chain(learning.weight_decay(model, decay), optax.adam(optax.cosine_decay_schedule(0.05, 200)))
        objective = learning.PseudoLikelihood(model)
        return learning.train(KEY, objective, optimiser, model.init(KEY), data, epochs=10, batch_size=1000)

    every = {"s": oracles.one_hot_states(3, 4)}
    found, wanted = (special.softmax(-compiled.total_energy(model, params, every)) for params in (learned(0.0), truth))
    assert np.abs(found - wanted).sum() < 0.06
    assert np.abs(learned(100.0)["couplings"]).max() < 0.01


COIN = bias(Block("v", Bernoulli(), (1,)))


@pytest.mark.parametrize("batch_size", [1, 3, 40])
@pytest.mark.parametrize("objective", [learning.PseudoLikelihood(COIN), learning.Contrastive(COIN)], ids=type)
def test_rows_count_by_their_weights_at_any_batch_size(objective, batch_size):
    v, weights = np.tile([[1.0], [0], [0], [np.nan]], (10, 1)), np.tile([80, 15, 5, 0], 10)
    steps = 300 * -(-30 // batch_size)
    optimiser = optax.sgd(optax.linear_schedule(0.3, 0, steps))
    logit = learning.train(
        KEY, objective, optimiser, np.zeros(1), {"v": v}, epochs=300, batch_size=batch_size, weights=weights
    )
    assert_allclose(special.expit(logit), 0.8, atol=0.025)


def test_whole_weights_equal_repeated_rows_also_when_streamed(tmp_path, rng):
    model, counts = models.ising(3, [[0, 1], [1, 2]]), np.array([3, 1, 0, 2, 1])
    rows = rng.choice([-1.0, 1], (5, 3))
    np.save(tmp_path / "rows.npy", rows)
    objective = learning.PseudoLikelihood(model)

    def trained(s, **options):
        return learning.train(KEY, objective, optax.sgd(0.3), model.init(KEY), {"s": s}, epochs=5, **options)["bonds"]

    assert_allclose(trained(np.load(tmp_path / "rows.npy", "r"), weights=counts), trained(rows.repeat(counts, 0)), 1e-5)
    for weights in ([1, 2], [1, 1, 1, 1, -1], np.zeros(5), [1, 1, 1, 1, np.nan], np.ones((5, 1))):
        with pytest.raises(ValueError, match="weights"):
            trained(rows, weights=weights)
