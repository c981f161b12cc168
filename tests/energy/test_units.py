import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from pgbm_jax import inference, models
from pgbm_jax.energy import (
    Bernoulli,
    Categorical,
    ContinuousBernoulli,
    Gaussian,
    Pooled,
    RectifiedLinear,
    Spin,
    Switch,
    draws,
)

KEY, DRAWS = jax.random.key(0), 1_000_000
UNITS = [Bernoulli(), ContinuousBernoulli(), Categorical(3), Switch(2), Switch(3), Gaussian(), Pooled(2)]
UNITS += [Spin(), RectifiedLinear(), Pooled(2, axes=1), Categorical(20)]


def naturals(unit, rng):
    drawn = [np.float32(1.5 * rng.normal(size=part.shape)) for part in unit.neutral((3, 3, 2))]
    return (drawn[0], -0.5 - np.abs(drawn[1])) if isinstance(unit, Gaussian) else tuple(drawn)


@pytest.mark.parametrize("unit", UNITS, ids=repr)
def test_the_mean_is_the_gradient_of_the_log_normaliser_and_the_average_sample(unit, rng):
    natural = naturals(unit, rng)
    gradient = jax.jit(jax.grad(lambda natural: unit.log_normaliser(natural).sum()))(natural)
    many = tuple(np.broadcast_to(part, (40_000, *part.shape)) for part in natural)
    samples = jax.jit(unit.sample)(jax.random.key(0), many)
    for mean, derivative, drawn in zip(*jax.device_get((jax.jit(unit.mean)(natural), gradient, samples)), strict=True):
        assert_allclose(mean, derivative, atol=1e-4)
        assert (np.abs(np.mean(drawn, 0) - mean) < 5 * np.std(drawn, 0) / 200 + 1e-4).all()


@pytest.mark.parametrize("logit", [-60, -3, -0.21, -0.19, 0, 1e-6, 0.1, 2, 60])
def test_continuous_units_have_the_mean_of_their_density(logit):
    mass, first = (integrate.quad(lambda x, power=power: x**power * np.exp(logit * x), 0, 1)[0] for power in (0, 1))
    natural = (jnp.array(logit, float),)
    assert_allclose(ContinuousBernoulli().log_normaliser(natural), np.log(mass), atol=1e-5)
    assert_allclose(ContinuousBernoulli().mean(natural)[0], first / mass, atol=1e-5)


def test_rectified_units_follow_a_normal_that_is_cut_at_zero():
    unit, centres = RectifiedLinear(), np.array([-40, -10.1, -9.9, -3.1, -2.9, 0, 2, 30])
    natural = (jnp.array(centres / 2), jnp.full(len(centres), -1 / 8))  # The uncut deviation is 2.
    cut = stats.truncnorm(-centres, np.inf, 2 * centres, 2)
    first, second = jax.jit(unit.mean)(natural)
    assert_allclose(first, cut.mean(), rtol=1e-3)
    assert_allclose(second, cut.var() + cut.mean() ** 2, rtol=2e-3)
    assert_allclose(jax.jit(unit.log_normaliser)(natural), -cut.logpdf(0), atol=1e-4, rtol=1e-5)
    drawn = jax.jit(unit.sample)(jax.random.key(0), tuple(jnp.tile(part, (20_000, 1)) for part in natural))[0]
    assert (stats.kstest(cut.cdf(drawn), "uniform").pvalue > 1e-3).all()


@pytest.mark.parametrize("dtype", [bool, int])
def test_a_unit_of_your_own_may_draw_booleans_or_integers(dtype):
    @dataclasses.dataclass(frozen=True)
    class Whole(Bernoulli):
        def sample(self, key, natural):
            return (super().sample(key, natural)[0].astype(dtype),)

    def chains(unit):
        model = models.rbm(3, 2, visible=unit)
        key = jax.random.key(0)
        return inference.gibbs_sweep(key, model, model.init(key), {"v": np.ones((20, 3))}, sweeps=3)["v"]

    np.testing.assert_array_equal(chains(Whole()), chains(Bernoulli()), strict=True)


def test_extreme_inputs_give_certain_samples():
    assert Bernoulli().sample(jax.random.key(0), (jnp.array([-1e30, -200, 200, 1e30]),))[0].tolist() == [0, 0, 1, 1]


@pytest.mark.optimised
def test_rare_events_have_their_probability():
    count = jax.jit(lambda key: Bernoulli().sample(key, (jnp.full(20 * DRAWS, np.log(5e-6)),))[0].sum())(KEY)
    assert stats.poisson(100).ppf(1e-4) < count < stats.poisson(100).ppf(1 - 1e-4)


RARE = np.exp(-17.0)


@pytest.mark.parametrize(
    ("unit", "logits", "is_rare", "first_word"),
    [
        (Bernoulli(), [-17], lambda x: x == 1, 0),
        (Bernoulli(), [17], lambda x: x == 0, -1000),
        (Spin(), [-8.5], lambda x: x == 1, 0),
        (Spin(), [8.5], lambda x: x == -1, -1000),
        (Switch(2), [0, 17], lambda z: z[..., 0] == 1, 0),
        (Switch(2), [17, 0], lambda z: z[..., 1] == 1, -1000),
        (Switch(3), [0, -17 + np.log(2), 0], lambda z: z[..., 1] == 1, 2**31 - 500),
        (Switch(3), [0, -np.inf, -17], lambda z: z[..., 2] == 1, -1000),
        (Pooled(2, axes=1), [[[0], [-17 + np.log(2)]]], lambda h: h[:, 1] == 1, 2**31 - 500),
        (Pooled(2, axes=1), [[[17], [-np.inf]]], lambda h: h.sum(1) == 0, -1000),
    ],
)
def test_a_rare_state_gets_its_share_of_all_32_bit_words(monkeypatch, unit, logits, is_rare, first_word):
    """In place of 2^32 draws, this feeds in the thousand words around those that should give the state."""
    words = ((first_word + np.arange(1000)) % 2**32).astype(np.uint32)
    monkeypatch.setattr(draws, "bits", lambda key, shape: jnp.reshape(words, shape))
    natural = tuple(np.broadcast_to(np.float32(logit), (1000, *np.shape(logit))) for logit in logits)
    drawn = jax.jit(lambda natural: unit.value(unit.sample(None, natural)))(natural)
    assert is_rare(np.asarray(drawn)).sum() == pytest.approx(RARE * 2**32, abs=2)


def test_the_gumbel_tail_through_which_a_rare_category_wins_has_all_the_bits(monkeypatch):
    monkeypatch.setattr(draws, "bits", lambda key, shape: ~jnp.append(jnp.arange(999, dtype="uint32"), ~np.uint32(0)))
    noise = draws.gumbel(None, (1000,))
    assert np.isfinite(noise).all() and int((noise > 17).sum()) == pytest.approx(RARE * 2**32, abs=2)


def test_draws_are_uniform_and_normal():
    assert stats.kstest(draws.uniform(jax.random.key(0), (DRAWS,)), "uniform").pvalue > 1e-3
    assert stats.kstest(draws.normal(jax.random.key(1), (DRAWS,)), "norm").pvalue > 1e-3


def is_independent(first, second):
    counts = np.histogram2d(first, second, 32, [(0, 1), (0, 1)])[0]
    return 1e-4 < stats.chisquare(counts.ravel()).pvalue < 1 - 1e-4


@pytest.mark.parametrize("lag", [1, 2, 3, 500, 784, 2**16])
def test_draws_of_one_key_are_independent(lag):
    stream = np.asarray(draws.uniform(jax.random.key(0), (DRAWS,)))
    assert is_independent(stream[:-lag], stream[lag:])


def test_one_position_is_independent_from_step_to_step():
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), jnp.arange(DRAWS // 4))
    drawn = np.asarray(jax.vmap(lambda key: draws.uniform(key, (2,)))(keys))
    assert is_independent(drawn[:-1, 0], drawn[1:, 0])
    assert is_independent(drawn[:, 0], drawn[:, 1])


def test_every_bit_is_fair_and_unrelated_to_the_others_and_to_the_next_word():
    words = np.asarray(draws.bits(jax.random.key(0), (200_001,)))
    signs = 2 * ((words[:, None] >> np.arange(32)) & 1).astype(np.float32) - 1
    pairs = np.column_stack([signs[:-1], signs[1:], np.ones(200_000, np.float32)])
    assert np.abs(pairs.T @ pairs / 200_000 - np.eye(65)).max() < 5 / np.sqrt(200_000)
