"""The robust form of Gaussian units, against closed forms."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from pgbm_jax import checkpoints, energy, inference, models
from pgbm_jax.energy import Block, Gaussian, bias, compose, dense, precision
from tests import compiled
from tests.tiny import slow_except

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MIXTURE = models.factor_mixture(6, 2, components=3)
CLEAN = {
    "components": {
        "mean": RNG.normal(0, 0.5, (3, 6)),
        "loadings": RNG.normal(size=(3, 2, 6)),
        "log_variance": RNG.normal(0, 0.3, (3, 6)),
    },
    "hidden": np.zeros(2),
    "shares": np.log([0.5, 0.3, 0.2]),
}
NOISE = 0.1
OPEN = {"cover": np.tile([1.0, 0.0], (6, 1))}


def robust(clean, params, **options):
    """With one variance at every scale, so that the noise is Gaussian."""
    model = energy.robust(clean, **options)
    emission = {"log_variances": np.full(3, np.log(NOISE)), "cost": np.zeros(())}
    return model, model.init(KEY) | {"clean": params, "emission": emission}


def gaussians():
    means, loadings, log_variances = CLEAN["components"].values()
    return means, loadings.mT @ loadings + (np.exp(log_variances) + NOISE)[..., None] * np.eye(6)


def filled(mean, covariance, x):
    seen = ~np.isnan(x)
    own = covariance[seen][:, seen]
    values = np.where(seen, x, mean + covariance[:, seen] @ np.linalg.solve(own, (x - mean)[seen]))
    return values, stats.multivariate_normal.logpdf(x[seen], mean[seen], own)


def test_the_energy_of_a_factor_mixture_is_its_negative_log_density():
    v, h = RNG.normal(size=6), RNG.normal(size=2)
    mean, loadings, log_variance = (part[1] for part in CLEAN["components"].values())
    expected = h @ h / 2 - np.log(0.3) - stats.norm.logpdf(v, mean + h @ loadings, np.exp(log_variance / 2)).sum()
    assert_allclose(compiled.total_energy(MIXTURE, CLEAN, {"v": v, "h": h, "k": np.eye(3)[1]}), expected, rtol=1e-5)


def test_components_compete_and_fill_gaps_as_the_exact_posterior_does():
    x = np.array([0.5, np.nan, -1, 0.2, np.nan, 1])
    values, logs = zip(*(filled(*one, x) for one in zip(*gaussians(), strict=True)), strict=True)
    chances = special.softmax(logs + CLEAN["shares"])
    assert np.sort(chances)[1] > 0.1
    model, params = robust(MIXTURE, CLEAN)
    found = inference.restore(KEY, model, params, [x], OPEN)
    assert_allclose(np.exp(found.components[0]), chances, atol=1e-4)
    assert_allclose(found.values[0], chances @ values, atol=1e-4)
    assert found.switches[0].tolist() == [1, 0, 1, 1, 0, 1]
    assert_allclose(
        inference.restore(KEY, model, params, [x], OPEN | {"k": np.eye(3)[2]}).values[0], values[2], atol=1e-4
    )


def test_the_gaussian_hidden_units_of_any_composition_are_solved_for_together():
    v, h = Block("v", Gaussian(), (6,)), Block("h", Gaussian(), (2,))
    clean = compose(weights=dense(v, h), v=precision(v, floor=0), h=precision(h, floor=0), b=bias(v), c=bias(h))
    weights, b, c = RNG.normal(0, 0.5, (6, 2)), RNG.normal(size=6), RNG.normal(size=2)
    params = {"weights": weights, "v": np.log(np.full(6, 2.0)), "h": np.log(np.full(2, 3.0)), "b": b, "c": c}
    covariance = np.linalg.inv(np.block([[2 * np.eye(6), -weights], [-weights.T, 3 * np.eye(2)]]))
    x = np.array([2, np.nan, -1, 0.2, np.nan, 1])
    expected, _ = filled((covariance @ np.r_[b, c])[:6], covariance[:6, :6] + NOISE * np.eye(6), x)
    assert_allclose(inference.restore(KEY, *robust(clean, params), [x], OPEN, sweeps=1).values[0], expected, atol=1e-4)


@pytest.mark.parametrize("options", slow_except([{}, {"clutter": 0.1}, {"behind": True}], {"behind": True}))
def test_a_switch_has_the_posterior_of_the_energy_with_the_clean_value_integrated_out(options):
    v = Block("v", Gaussian(), (1,))
    model = energy.robust(compose(p=precision(v, 400.0), b=bias(v, 40.0)), levels=2, **options)
    logs = {"histogram": np.log([0.7, 0.3]), "scales": np.log([0.5, 0.3, 0.2]), "rates": np.log([[[0.6, 0.4]] * 2])}
    # Priors this strong leave an example nothing of its own.
    priors = {"histogram_prior": "histogram", "scales_prior": "scales", "transitions": "rates"}
    params = model.init(KEY) | {name: 1e4 * np.exp(logs[block]) for name, block in priors.items()}
    params["emission"]["cost"] = np.float32(0.3)
    depth = {"depth": np.array([0.0, 1.0])} if options.get("behind") else {}
    grid, weights = np.linspace(-0.3, 0.5, 4001)[:, None], np.zeros((2, 3, 4001))
    without_priors = params | {name: 0 * params[name] for name in priors}
    for cover, noise in itertools.product(range(2), range(3)):
        state = {"v": grid, "seen": [0.2], "cover": np.eye(2)[[cover]], "noise": np.eye(3)[[noise]], **logs, **depth}
        state = {
            name: np.broadcast_to(part, (4001, *np.shape(part))) if name != "v" else part
            for name, part in state.items()
        }
        weights[cover, noise] = np.exp(-compiled.total_energy(model, without_priors, state))
    found = inference.restore(KEY, model, params, [[0.2]], depth)
    assert 0.02 < weights[1].sum() / weights.sum() < 0.9
    assert_allclose(found.switches[0, 0], weights[0].sum() / weights.sum(), atol=2e-3)
    assert_allclose(found.clean[0, 0], (weights * grid[:, 0]).sum() / weights.sum(), atol=1e-3)


def test_a_gaussian_rbm_takes_off_spikes_beyond_its_span_under_jit_and_vmap():
    signs = np.tile([1.0, -1.0], 8)
    clean = {"visible_bias": -100 * signs, "precision": np.full(16, np.log(100)), "weights": 200 * signs[:, None]}
    model = energy.robust(models.rbm(16, 1, visible=Gaussian()), span=(-2, 2), image_shape=(16,))
    params = model.init(KEY) | {"clean": clean | {"hidden_bias": np.zeros(1)}}
    x = np.stack([signs, -signs])
    x[:, 3] = -1000, -1.9
    found = jax.jit(jax.vmap(lambda one: inference.restore(KEY, model, params, one[None])))(x)
    assert_allclose(found.values[:, 0], [signs, -signs], atol=0.02)
    assert_allclose(found.switches[:, 0].round(), [1 - np.eye(16)[3]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clean", "shape"),
    [
        (models.convolutional_rbm(1, 2, 3, visible=Gaussian()), (4, 4, 1)),
        (models.discriminative_rbm(16, 2, 3, visible=Gaussian()), (16,)),
    ],
    ids=["map", "labels"],
)
def test_other_gaussian_models_replace_a_spike_by_their_own_mean(clean, shape):
    model, x = energy.robust(clean, span=(-9, 9)), np.linspace(-1, 1, 16)
    spiked = np.where(np.arange(16) == 5, 50, x)
    found = inference.restore(KEY, model, model.init(KEY), spiked.reshape(1, *shape))
    assert np.flatnonzero(found.switches < 0.5).tolist() == [5] and abs(found.values.ravel()[5]) < 0.1
    assert_allclose(np.exp(found.components).sum(), 1, atol=1e-5)


@pytest.mark.slow
def test_a_pixels_colours_share_a_switch_and_the_model_is_an_ordinary_one(tmp_path):
    model = energy.robust(models.factor_mixture(27, 1), image_shape=(3, 3, 3))
    params = model.init(KEY)
    params["clean"]["components"] |= {"mean": np.full((1, 27), 0.4), "log_variance": np.full((1, 27), -8.0)}
    x = np.full((1, 3, 3, 3), 0.4)
    x[0, 1, 1, 0] = 1
    checkpoints.save_model(tmp_path, model, params)
    found = inference.restore(KEY, *checkpoints.load_model(tmp_path), x)
    assert np.argwhere(found.switches[0] < 0.5).tolist() == [[1, 1, 0], [1, 1, 1], [1, 1, 2]]
    assert_allclose(found.values, 0.4, atol=0.01)
    start = {"v": found.clean, "cover": np.stack([found.switches[..., 0], 1 - found.switches[..., 0]], -1)}
    relaxed = jax.jit(lambda: inference.mean_field(model, params, {"seen": x}, start=start, sweeps=1))()
    assert relaxed["cover"].shape == (1, 3, 3, 2) and np.isfinite(relaxed["v"].mean).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: energy.robust(MIXTURE, clutter=1), "share between 0 and 1"),
        (lambda: energy.robust(models.convolutional_rbm(8, 2, 1, visible=Gaussian())), "Give fewer levels"),
        (lambda: energy.mixture(MIXTURE, MIXTURE.block("k")), "one term"),
        (lambda: energy.factors(MIXTURE.block("v"), MIXTURE.block("k")), "rows of Gaussian units"),
        (lambda: inference.restore(KEY, *robust(MIXTURE, CLEAN), np.full((1, 6), np.inf)), "infinite"),
        (lambda: inference.restore(KEY, *robust(MIXTURE, CLEAN), np.ones((1, 6)), {"scales": np.zeros(3)}), "itself"),
    ],
)
def test_what_cannot_be_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
