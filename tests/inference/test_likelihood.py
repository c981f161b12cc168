"""Likelihoods from both sides, and the warnings of annealing, against sums over all states."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from pgbm_jax import inference, models
from pgbm_jax.energy import Evidence
from pgbm_jax.inference import AnnealingWarning, annealed_log_partition, log_likelihood, pseudo_likelihood
from tests import compiled, oracles
from tests.coupled import coupled
from tests.tiny import random_params, slow_except, tiny

KEY = jax.random.key(0)
ROWS = oracles.binary_states(3)
EFFORT = {"chains": 200, "steps": 300, "posterior_chains": 100, "posterior_steps": 30}

pytestmark = pytest.mark.filterwarnings("error::pgbm_jax.inference.AnnealingWarning")


def exact(table, rows, name="v"):
    return np.array([table.log_partition(**{name: row}) for row in rows]) - table.log_partition()


def assert_close_on_both_sides(found, truth):
    assert_allclose(found.lower, truth, atol=0.12)
    assert_allclose(found.upper, truth, atol=0.12)
    assert (found.lower <= found.upper).all()
    assert found.lower.mean() < truth.mean() + 0.01 and truth.mean() - 0.01 < found.upper.mean()


def deep_machine():
    model = models.dbm(3, (3, 2, 2))
    params = random_params(model)

    def energy(state):
        total, below = -state["v"] @ params["visible_bias"], state["v"]
        for at in range(3):
            layer, above = params[f"layer{at}"], state[f"h{at}"]
            total, below = total - ((below @ layer["weights"] + layer["hidden_bias"]) * above).sum(1), above
        return total

    pairs = oracles.binary_states(2)
    return model, params, oracles.Table(energy, v=ROWS, h0=ROWS, h1=pairs, h2=pairs)


def two_modes():
    """An RBM with a broad mode of zeros, and a narrow one of ones that holds nearly all the mass."""
    inputs, hidden = 40, 8
    params = {
        "weights": np.full((inputs, hidden), 1.0),
        "visible_bias": np.full(inputs, -2.0),
        "hidden_bias": np.full(hidden, -26.0),
    }
    h = oracles.binary_states(hidden)
    log_z = logsumexp(h @ params["hidden_bias"] + np.logaddexp(0, h @ params["weights"].T - 2).sum(1))
    return models.rbm(inputs, hidden), params, log_z


@pytest.mark.parametrize("name", slow_except(["rbm", "supervised", "three", "deep"], "deep"))
def test_both_sides_enclose_the_exact_likelihood(name):
    model, params, table = deep_machine() if name == "deep" else tiny(name)[:3]
    found = compiled.log_likelihood(KEY, model, params, {"v": ROWS}, **EFFORT)
    assert_close_on_both_sides(found, exact(table, ROWS))
    assert 150 < found.effective_samples <= 200


@pytest.mark.slow
def test_typical_rows_and_jit_give_the_same_likelihood():
    model, params, table, _ = tiny("rbm")
    found = jax.jit(lambda rows: log_likelihood(KEY, model, params, rows, typical=rows, **EFFORT))({"v": ROWS[:2]})
    assert_close_on_both_sides(found, exact(table, ROWS[:2]))


@pytest.mark.slow
def test_unknown_units_are_summed_out():
    model, params, table, _ = tiny("rbm")
    known = np.tile([True, True, False], (len(ROWS), 1))
    found = compiled.log_likelihood(KEY, model, params, Evidence({"v": ROWS}, {"v": known}), **EFFORT)
    assert_close_on_both_sides(found, logsumexp(exact(table, ROWS).reshape(4, 2), 1).repeat(2))


@pytest.mark.slow
def test_a_context_gives_the_conditional_likelihood():
    model, params, table, _ = tiny("discrbm")
    labels = np.eye(3)[np.arange(len(ROWS)) % 3]
    found = compiled.log_likelihood(KEY, model, params, {"v": ROWS, "y": labels}, context=("y",), **EFFORT)
    truth = [table.log_partition(v=v, y=y) - table.log_partition(y=y) for v, y in zip(ROWS, labels, strict=True)]
    assert_close_on_both_sides(found, np.array(truth))


@pytest.mark.slow
def test_coupled_spins_have_a_likelihood():
    case = coupled(0)
    rows = np.unique(case.table.states["s"], axis=0)
    found = compiled.log_likelihood(KEY, case.model, case.params, {"s": rows}, **EFFORT)
    assert_close_on_both_sides(found, exact(case.table, rows, "s"))


@pytest.mark.slow
def test_a_mode_that_annealing_misses_parts_the_sides_and_warns():
    model, params, log_z = two_modes()
    rows = {"v": np.ones((4, 40))}
    truth = -inference.free_energy(model, params, rows) - log_z
    with pytest.warns(AnnealingWarning, match="disagree"):
        found = log_likelihood(KEY, model, params, rows, steps=100)
    assert (found.lower < truth).all() and (truth + 1 < found.upper).all()


@pytest.mark.parametrize("transform", [lambda function: function, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_a_wrong_log_z_gets_a_warning_and_an_error_that_covers_it(transform):
    model, params, log_z = two_modes()
    with pytest.warns(AnnealingWarning, match="cannot be trusted"):
        estimate = jax.block_until_ready(transform(lambda key: annealed_log_partition(key, model, params))(KEY))
        jax.effects_barrier()
    assert 1 < log_z - estimate.value < 1.1 * estimate.error


def needle(log_odds):
    """100 fair bits, and one hidden unit that pins them to a pattern which has these odds against all the rest."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 100)
    gain = np.logaddexp(0, 40 * signs).sum() - 100 * np.log(2)
    params = {"weights": 40 * signs[:, None], "visible_bias": np.zeros(100), "hidden_bias": np.array([log_odds - gain])}
    return models.rbm(100, 1), params, 100 * np.log(2) + np.logaddexp(0, log_odds)


def test_the_error_covers_a_narrow_mode_that_both_paths_miss_and_no_more():
    model = needle(0)[0]
    estimate = jax.jit(lambda params: annealed_log_partition(KEY, model, params, steps=50))
    for log_odds in (12.5, -0.5, -20):
        _, params, log_z = needle(log_odds)
        with warnings.catch_warnings(record=True, action="always") as caught:
            value, error = jax.block_until_ready(estimate(params))
            jax.effects_barrier()
        assert value == pytest.approx(100 * np.log(2), abs=0.01)
        assert log_z < value + error < log_z + 0.02
        assert [warning.category for warning in caught] == [AnnealingWarning] * (log_odds > -20)


@pytest.mark.slow
def test_a_sound_log_z_gets_no_warning():
    model, params, table, _ = tiny("supervised")
    assert annealed_log_partition(KEY, model, params).value == pytest.approx(table.log_partition(), abs=0.03)


@pytest.mark.parametrize(
    ("rows", "effort", "message"),
    [(ROWS[0], {}, "one leading axis"), (ROWS[:0], {}, "one leading axis"), (ROWS, {"chains": 1}, "two chains")],
)
def test_what_gives_no_likelihood_is_refused(rows, effort, message):
    with pytest.raises(ValueError, match=message):
        log_likelihood(KEY, *tiny("rbm")[:2], {"v": rows}, **effort)


def test_the_pseudo_likelihood_is_the_sum_of_each_units_conditional():
    model, params, table, _ = tiny("rbm")
    own = exact(table, ROWS)
    truth = sum(own - np.logaddexp(own, exact(table, np.abs(ROWS - flip))) for flip in np.eye(3))
    assert_allclose(pseudo_likelihood(KEY, model, params, {"v": ROWS}, units=5000), truth, atol=0.08)
    with pytest.raises(ValueError, match="all given"):
        pseudo_likelihood(KEY, model, params, {"v": ROWS}, "h")
