"""The robust form, against a sum over every state in which the Dirichlet blocks are integrated in closed form."""

import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pgbm_jax import checkpoints, energy, inference, models
from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Categorical,
    ContinuousBernoulli,
    Evidence,
    Gaussian,
    Pooled,
    Spin,
    bias,
    compose,
    dense,
)
from tests.tiny import random_params, slow_except

KEY = jax.random.key(0)
NAN = np.nan
# Each edge has its direction, its ends and its weight. Without a graph, every switch follows one that is clear.
ALONE = [(0, None, at, 1) for at in range(3)]
SQUARE = [(0, 0, 2, 0.5), (0, 1, 3, 0.5), (1, 0, 1, 0.5), (1, 2, 3, 0.5)]
TRIANGLE = [(0, 0, 1, 1), (0, 0, 2, 0.5), (0, 1, 2, 0.5)]


def rbm(unit, size):
    v, h = Block("v", unit, (size,)), Block("h", Bernoulli(), (2,))
    return compose(visible_bias=bias(v), weights=dense(v, h))


def case(name):
    """The clean model, the values of a clean unit, the arguments of `robust`, its edges, and one example."""
    return {
        "grey": (rbm(Bernoulli(), 4), [0, 1], {"levels": 3, "image_shape": (2, 2)}, SQUARE, [[0.9, 0.4], [NAN, 0.1]]),
        "categorical": (
            rbm(Categorical(3), 3),
            np.eye(3),
            {"edges": [[1, 0], [1, 2], [0, 2]]},
            TRIANGLE,
            [[0, 0, 1], [NAN] * 3, [0, 1, 0]],
        ),
        "continuous": (
            models.rbm(3, 2, visible=ContinuousBernoulli()),
            [0, 0.5, 1],
            {"levels": 3},
            ALONE,
            [1, 0, 1],
        ),
        "coupled spins": (
            energy.pairwise(Block("v", Spin(), (3,)), [[0, 1], [1, 2]]),
            [-1, 1],
            {"levels": 2, "span": (-1, 1)},
            ALONE,
            [1, NAN, -1],
        ),
    }[name]


def log_beta(concentrations):
    return (special.gammaln(concentrations).sum(-1) - special.gammaln(concentrations.sum(-1))).sum()


@functools.cache
def enumerated(name):
    """The model, its parameters, the example, P(behind), and at each depth the means of the values and switches."""
    clean, values, options, edges, x = case(name)
    model, x, values = energy.robust(clean, **options), np.array(x, float), np.array(values, float)
    params = random_params(model)
    params |= {prior: np.exp(params[prior]) - 0.8 for prior in ("histogram_prior", "transitions")}
    emission = special.softmax(params["emission"], 1)
    count = emission.shape[1]
    looks = np.eye(count) if values.ndim == 2 else np.linspace(*options.get("span", (0, 1)), count)[:, None]
    flat = x.reshape(-1, looks.shape[1])
    known, levels = ~np.isnan(flat[:, 0]), np.abs(np.nan_to_num(flat)[:, None] - looks).sum(-1).argmin(1)
    states = np.array(list(itertools.product(range(len(values)), repeat=len(flat))))
    priors = -np.asarray(jax.jit(lambda v: inference.free_energy(clean, params["clean"], {"v": v}))(values[states]))
    logs, results = [[], []], [[], []]
    covers = map(np.array, itertools.product((0, 1), repeat=len(flat)))
    for behind, cover, (state, prior) in itertools.product((0, 1), covers, zip(states, priors, strict=True)):
        is_clutter = known & (cover == 1) & ((state == 0) | (not behind))
        is_shown = known & ~is_clutter
        transitions = 1 + params["transitions"]
        for direction, start, end, weight in edges:
            transitions[direction, 0 if start is None else cover[start], cover[end]] += weight
        histogram = np.bincount(levels[is_clutter], minlength=count) + 1 + params["histogram_prior"]
        sound = np.log(emission[state, levels])[is_shown].sum()
        logs[behind].append(prior + sound + log_beta(histogram) + log_beta(transitions))
        restored = np.where(is_shown[:, None], flat, (emission @ looks)[state])
        results[behind].append(np.concatenate([restored.ravel(), is_shown]))
    means = np.einsum("ds,dsv->dv", special.softmax(logs, 1), results)
    return model, params, x, levels, special.softmax(special.logsumexp(logs, 1))[1], means


@pytest.mark.parametrize("name", slow_except(["grey", "categorical", "continuous", "coupled spins"], "grey"))
def test_each_depths_chains_find_its_posterior(name):
    model, params, x, _, _, means = enumerated(name)
    found = inference.restore(KEY, model, params, x[None], sweeps=200, chains=100)
    assert found.values.shape == (1, *x.shape)
    expected = means[0] + found.behind[0] * (means[1] - means[0])
    assert_allclose(np.concatenate([found.values.ravel(), found.switches.ravel()]), expected, atol=0.03)


@pytest.mark.slow
def test_plain_gibbs_sampling_infers_the_depth_with_missing_values_masked():
    model, params, x, levels, behind, _ = enumerated("grey")
    seen = np.broadcast_to(np.eye(3)[levels].reshape(2, 2, 3), (200, 2, 2, 3))
    given = Evidence({"seen": seen}, {"seen": ~np.isnan(x[None])})
    found = jax.jit(lambda: inference.gibbs_mean(KEY, model, params, given, sweeps=200, burn_in=20))()
    assert abs(behind - 0.5) > 0.025  # Well beyond the tolerance, so that a depth without evidence would fail.
    assert_allclose(found["depth"][:, 1].mean(), behind, atol=0.01)


def test_padding_adds_no_energy():
    model = energy.robust(models.convolutional_rbm(1, 2, 1), levels=3)
    params = random_params(model)

    @jax.jit
    def energies():
        whole = inference.random_state(KEY, model, (4,), (3, 3))
        cut = {name: part[:, :2, :2] if model.block(name).map_rank else part for name, part in whole.items()}
        padded = Evidence(whole, present=np.pad(np.ones((4, 2, 2), bool), [(0, 0), (0, 1), (0, 1)]))
        return [energy.total_energy(model, params, given) for given in (cut, padded)]

    assert_allclose(*energies(), rtol=1e-5)


def test_dirichlet_draws_have_the_right_moments():
    concentrations = np.array([0.2, 1, 3, 40], np.float32)
    unit, natural = energy.Dirichlet(4), (np.tile(concentrations - 1, (100_000, 1)),)
    (logs,) = jax.jit(unit.sample)(KEY, natural)
    assert_allclose(logs.mean(0), unit.mean(natural)[0][0], rtol=0.01)
    assert_allclose(logs.var(0), special.polygamma(1, concentrations) - special.polygamma(1, 44.2), rtol=0.04)
    assert_allclose(jax.grad(lambda one: unit.log_normaliser((one,)))(natural[0][0]), logs.mean(0), rtol=0.01)


@pytest.mark.parametrize("name", ["grey", "categorical", "continuous"])
def test_a_robust_model_can_be_saved(name, tmp_path):
    clean, _, options, *_ = case(name)
    model = energy.robust(clean, **options)
    checkpoints.save_model(tmp_path / "model", model, random_params(model))
    loaded, params = checkpoints.load_model(tmp_path / "model")
    assert loaded == model and jax.tree.structure(params) == jax.tree.structure(random_params(model))


@pytest.mark.parametrize(
    ("clean", "options", "message"),
    [
        (rbm(Categorical(3), 2), {"levels": 4}, "levels must be 3"),
        (rbm(Bernoulli(), 4), {"levels": 1}, "two levels or more"),
        (rbm(Bernoulli(), 4), {"image_shape": (2, 3)}, "make no image"),
        (rbm(Bernoulli(), 4), {"image_shape": (2, 2), "edges": [[0, 1]]}, "one way only"),
        (rbm(Bernoulli(), 4), {"edges": [[0, 4]]}, "ends at unit 4"),
        (bias(Block("v", Pooled(2), (None, None, 1))), {}, "pooled"),
    ],
)
def test_a_form_that_cannot_be_is_refused(clean, options, message):
    with pytest.raises(ValueError, match=message):
        energy.robust(clean, **options)


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("continuous", [0, 1, 0], "one axis of examples"),
        ("continuous", [[0, 255, 0]], "must lie in"),
        ("grey", np.zeros((1, 3, 3)), "do not fit"),
        ("categorical", np.ones((1, 3, 3)), "one-hot"),
    ],
)
def test_values_that_would_be_misread_are_refused(name, x, message):
    clean, _, options, *_ = case(name)
    model = energy.robust(clean, **options)
    with pytest.raises(ValueError, match=message):
        inference.restore(KEY, model, random_params(model), x)


@pytest.mark.slow
def test_a_given_depth_is_obeyed():
    model, params, x, _, _, means = enumerated("grey")
    assert np.abs(means[0] - means[1]).max() > 0.1
    options = {"sweeps": 200, "chains": 100, "mean": np.full((2, 2), 0.5)}  # A mean may have the images' shape.
    found = inference.restore(KEY, model, params, [x, x], {"depth": np.eye(2)}, **options)
    assert_allclose(found.behind, [0, 1], atol=1e-5)
    assert_allclose(np.concatenate([found.values, found.switches], 1).reshape(2, -1), means, atol=0.03)
    shared = inference.restore(KEY, model, params, [x, x], {"depth": [0.0, 1.0]}, **options)
    assert_allclose(shared.values, found.values[[1, 1], ...], atol=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"depth": np.ones((1, 2))}, "must be one-hot"),
        ({"depth": np.eye(2)}, "for each of the 1 examples"),
        ({"v": np.ones((1, 4))}, "takes the examples as x"),
        (np.eye(2), "dictionary by block name"),
    ],
)
def test_what_cannot_be_given_is_refused(given, message):
    model = energy.robust(rbm(Bernoulli(), 4))
    with pytest.raises(ValueError, match=message):
        inference.restore(KEY, model, model.init(KEY), np.ones((1, 4)), given)


def test_a_gaussian_model_starts_from_the_mean():
    # Two modes, at -2 and at 2, between which no chain moves. With every value missing, the start decides.
    model = energy.robust(models.rbm(16, 1, visible=Gaussian()), span=(-3, 3))
    clean = {"visible_bias": np.full(16, -8), "precision": np.full(16, np.log(4)), "weights": np.full((16, 1), 16)}
    params = model.init(KEY) | {"clean": clean | {"hidden_bias": np.zeros(1)}}
    for centre, mean in [(-2, np.full(16, -2)), (2, energy.Moments(np.full(16, 2), np.full(16, 4.25)))]:
        found = inference.restore(KEY, model, params, np.full((1, 16), NAN), mean=mean)
        assert_allclose(found.values.mean(), centre, atol=0.15)


def test_flat_rows_and_wide_integers_give_what_images_and_floats_do():
    model, params, x, *_ = enumerated("grey")

    def restored(x, kind):
        clean = params["clean"] | {"visible_bias": np.array([0, 0, -3_000_000_000, 0], kind)}
        return inference.restore(KEY, model, params | {"clean": clean}, x, sweeps=200, chains=100)

    images, flat = restored(x[None], np.float32), restored(x.reshape(1, 4), np.int64)
    assert flat.clean[0, 2] < 0.01
    assert_allclose(flat.values, images.values.reshape(1, 4), strict=True)
    assert_allclose(flat.switches, images.switches.reshape(1, 4), strict=True)


@pytest.mark.slow
def test_clutter_that_may_not_lie_behind_has_the_posterior_of_that_in_front():
    _, params, x, _, _, means = enumerated("grey")
    clean, _, options, *_ = case("grey")
    found = inference.restore(KEY, energy.robust(clean, behind=False, **options), params, [x], sweeps=200, chains=100)
    assert found.behind[0] == 0
    assert_allclose(np.concatenate([found.values.ravel(), found.switches.ravel()]), means[0], atol=0.03)
