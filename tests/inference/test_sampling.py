import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pgbm_jax import models
from pgbm_jax.energy import Evidence
from pgbm_jax.inference import gibbs_mean, gibbs_sweep, tempering_sweep
from tests import compiled
from tests.tiny import ALL, GRID, likely_rows, slow_except, tiny

KEY, CHAINS = jax.random.key(0), 40_000


def first_state(name, *batch):
    model, _, table, _ = tiny(name)
    return compiled.random_state(KEY, model, batch, table.states["v"].shape[1:3] if model.block("v").map_rank else ())


def fit_to_table(table, state):
    """The p-value of a chi-squared test on the joint states of all discrete blocks."""
    names = [name for name, values in table.states.items() if np.isin(values, (0, 1)).all()]

    def codes(rows):
        bits = np.hstack([np.reshape(rows[name], (len(rows[name]), -1)) for name in names]).astype(np.int64)
        return bits @ 2 ** np.arange(bits.shape[1])

    listed, places = np.unique(codes(table.states), return_inverse=True)
    assert np.isin(codes(state), listed).all()
    counts = np.bincount(np.searchsorted(listed, codes(state)), minlength=len(listed))
    expected = counts.sum() * np.bincount(places, table.probabilities())
    bins = np.where(expected < 5, expected.argmax(), np.arange(len(listed)))
    counts, expected = (np.bincount(bins, column, len(listed))[expected >= 5] for column in (counts, expected))
    return stats.chisquare(counts, expected).pvalue


@pytest.mark.optimised
@pytest.mark.parametrize("name", slow_except(ALL, "supervised"))
def test_long_chains_match_the_exact_distribution(name):
    model, params, table, _ = tiny(name)
    start = first_state(name, CHAINS)
    state = jax.jit(lambda start: gibbs_sweep(KEY, model, params, start, sweeps=60))(start)
    assert fit_to_table(table, state) > 1e-3
    if name == "gaussian":
        marginal = np.bincount(np.searchsorted(GRID, table.states["v"][:, 0]), table.probabilities())
        assert_allclose(np.mean(state["v"][:, 0]), marginal @ GRID, atol=0.03)
        assert_allclose(np.mean(state["v"][:, 0] ** 2), marginal @ GRID**2, rtol=0.04)


def test_unrolling_a_long_chain_changes_no_draw():
    model, params, _, _ = tiny("rbm")
    start = first_state("rbm", 50)
    rolled = jax.jit(lambda sweeps: gibbs_sweep(KEY, model, params, start, sweeps=sweeps))(103)
    jax.tree.map(assert_array_equal, gibbs_sweep(KEY, model, params, start, sweeps=103), rolled)


def test_the_fit_rejects_chains_that_have_not_run():
    assert fit_to_table(tiny("supervised").table, first_state("supervised", CHAINS)) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["supervised", "gaussian"])
def test_tempered_chains_match_the_exact_distribution(name):
    model, params, table, _ = tiny(name)
    ladder = jax.jit(lambda start: tempering_sweep(KEY, model, params, start, sweeps=30))(first_state(name, 4, 20_000))
    assert fit_to_table(table, {block: value[0] for block, value in ladder.items()}) > 1e-3


@pytest.mark.slow
def test_tempering_crosses_between_modes_that_trap_gibbs():
    model = models.rbm(6, 6)
    params = {"weights": np.full((6, 6), 4.0), "visible_bias": np.full(6, -12.0), "hidden_bias": np.full(6, -12.0)}
    all_on = {"v": np.ones((10, 500, 6)), "h": np.ones((10, 500, 6))}
    assert np.mean(gibbs_sweep(KEY, model, params, all_on, sweeps=300)["v"]) > 0.99
    assert abs(np.mean(tempering_sweep(KEY, model, params, all_on, sweeps=300)["v"][0]) - 0.5) < 0.15


def test_a_plain_batch_of_chains_is_not_taken_for_a_ladder():
    model, params, table, _ = tiny("rbm")
    chains = first_state("rbm", 4)
    with pytest.raises(ValueError, match=r"\[temperatures, chains, ...\]"):
        tempering_sweep(KEY, model, params, chains)
    with pytest.raises(ValueError, match="has 4 temperatures"):
        tempering_sweep(KEY, model, params, chains, temperatures=3)
    one_ladder = jax.vmap(lambda key: tempering_sweep(key, model, params, chains, sweeps=20, temperatures=4))
    ladders = jax.jit(one_ladder)(jax.random.split(KEY, 5000))
    assert fit_to_table(table, {block: value[:, 0] for block, value in ladders.items()}) > 1e-3


def test_masks_inpaint_inputs_and_infer_missing_labels():
    model, params, table, _ = tiny("supervised")
    row = {name: value[0] for name, value in likely_rows(table, 1).items()}
    values = {name: np.repeat(row[name][None], 4000, 0) for name in "vy"}
    known = {"v": np.tile([True, True, False], (4000, 1)), "y": np.arange(4000) < 2000}
    found = jax.jit(lambda: gibbs_mean(KEY, model, params, Evidence(values, known), sweeps=40, burn_in=10))()
    fits_inputs = (table.states["v"][:, :2] == row["v"][:2]).all(1)
    for rows, given in ((slice(2000), {"y": row["y"]}), (slice(2000, None), {})):
        weights = table.probabilities(**given) * fits_inputs
        for name, value in found.items():
            expected = np.tensordot(weights / weights.sum(), table.states[name], 1)
            assert_allclose(np.mean(value[rows], 0), expected, atol=0.015)


def test_the_same_key_gives_the_same_chain_and_vmap_gives_independent_ones():
    model, params, _, _ = tiny("supervised")
    run = jax.jit(jax.vmap(lambda key: gibbs_sweep(key, model, params, first_state("supervised", 50))["v"]))
    first, again, other = run(jax.vmap(jax.random.key)(np.array([1, 1, 2])))
    assert_array_equal(first, again)
    assert (first != other).any()
