"""Traces of sweeps, ladders and annealing, and the schedules that annealing chooses."""

import blackjax
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_jax import inference, models
from pgbm_jax.energy import Block, Evidence, Gaussian, lattice_edges, precision
from tests import compiled
from tests.inference.test_temperature import KEY, MODELS, assert_follows, table_of
from tests.tiny import random_params, slow_except

RING = MODELS["ring"]


@pytest.mark.parametrize("name", slow_except(["ring", "rbm", "dense potts"], "ring"))
def test_a_trace_holds_the_states_of_the_same_sweeps(name):
    model = MODELS[name]
    params, start = random_params(model), compiled.random_state(KEY, model, (7,))
    trace = inference.sample(KEY, model, params, start, draws=4, every=3, beta=0.5)
    for at in (0, 3):
        expected = inference.gibbs_sweep(KEY, model, params, start, sweeps=3 * (at + 1), beta=0.5)
        jax.tree.map(lambda draws, state, at=at: assert_array_equal(draws[:, at], state), trace.draws, expected)
    jax.tree.map(assert_array_equal, trace.state, expected)


def test_the_draws_of_one_chain_follow_the_distribution():
    params = random_params(RING, scale=0.5)
    trace = inference.sample(KEY, RING, params, compiled.random_state(KEY, RING), draws=30_000)
    assert trace.draws["s"].shape == (1, 30_000, 5)
    assert_follows({"s": trace.draws["s"][0]}, table_of(RING, params))


def test_further_batch_axes_follow_the_draws_and_evidence_stays():
    model = MODELS["rbm"]
    start, v = compiled.random_state(KEY, model, (4, 2)), np.broadcast_to(np.eye(2, 3), (4, 2, 3))
    trace = inference.sample(
        KEY, model, random_params(model), start, {"v": v}, draws=5, observe=lambda now: (now["v"], now["h"].sum(-1))
    )
    assert_array_equal(trace.draws[0], np.broadcast_to(v[:, None], (4, 5, 2, 3)))
    assert trace.draws[1].shape == (4, 5, 2)


def test_an_observable_without_the_chains_is_refused():
    start = compiled.random_state(KEY, RING, (4,))
    with pytest.raises(ValueError, match="must keep the first axis, of 4 chains"):
        inference.sample(KEY, RING, RING.init(KEY), start, observe=lambda now: now["s"].mean())
    with pytest.raises(ValueError, match="at least 1"):
        inference.sample(KEY, RING, RING.init(KEY), start, every=0)


@pytest.mark.slow
def test_r_hat_tells_a_stuck_ladder_from_one_that_mixes_where_swap_rates_do_not():
    model = models.ising(14, np.transpose(np.triu_indices(14, 1)), coupling=0.25)
    params = model.init(KEY) | {"bias": np.full(14, 0.1)}
    start = {"s": np.ones((6, 4, 14)) * np.array([1, 1, -1, -1])[:, None]}

    def magnetisation(now):
        return now["s"].mean(-1)

    stuck, mixed = (
        inference.temper(KEY, model, params, start, np.geomspace(end, 1, 6), sweeps=2000, observe=magnetisation)
        for end in (0.9, 0.1)
    )
    assert stuck.swap_rates.min() > 0.95 and blackjax.diagnostics.potential_scale_reduction(stuck.draws) > 1.5
    assert blackjax.diagnostics.potential_scale_reduction(mixed.draws) < 1.05
    assert_allclose(mixed.draws.mean(), np.tanh(1.4), atol=0.05)


def test_round_trips_count_states_that_reach_both_ends():
    start, flat = compiled.random_state(KEY, RING, (4, 3)), RING.init(KEY)
    # Without an energy every swap is taken, so after the first way out a state comes home in each sweep.
    free = inference.temper(KEY, RING, flat, start, [1, 0.8, 0.6, 0.4], sweeps=40)
    assert free.round_trips.tolist() == [37] * 3
    model = models.ising(100, lattice_edges((10, 10)), coupling=1)
    start = {"s": np.ones((2, 3, 100))}
    gapped = inference.temper(KEY, model, model.init(KEY), start, [0, 3], sweeps=40)
    assert gapped.round_trips.tolist() == [0] * 3
    assert gapped.draws.tolist() == [[-180] * 40] * 3  # The energy at the highest beta.


@pytest.mark.parametrize("name", slow_except(["ring", "rbm", "two blocks in a mixture"], "ring"))
def test_annealing_gives_the_energy_after_each_sweep(name):
    model = MODELS[name]
    params, start = random_params(model), compiled.random_state(KEY, model, (6,))
    betas = np.append(np.geomspace(0.1, 2, 30), 0)
    found = inference.anneal(KEY, model, params, start, betas)
    assert found.energies.shape == (6, 31) and np.ptp(found.energies) > 1
    possible = np.asarray(compiled.total_energy(model, params, table_of(model, params).states))
    assert np.abs(found.energies[..., None] - possible).min(-1).max() < 1e-4
    assert_allclose(
        np.minimum(found.energies.min(1), compiled.total_energy(model, params, start)), found.energy, atol=1e-4
    )


@pytest.mark.parametrize("name", slow_except(["ring", "rbm", "dense potts", "two blocks in a mixture"], "ring"))
def test_annealings_own_betas_find_the_least_energy_at_any_scale(name):
    model = MODELS[name]
    params, start = random_params(model), compiled.random_state(KEY, model, (8,))
    least, firsts = compiled.total_energy(model, params, table_of(model, params).states).min(), []
    for scale in (2.0**-40, 1, 2.0**40):
        found = inference.anneal(KEY, model, jax.tree.map(lambda part, s=scale: s * part, params), start, sweeps=300)
        assert_allclose(found.energy / scale, least, rtol=1e-5)
        assert (np.diff(found.betas) > 0).all()
        firsts.append(found.betas[0] * scale)
    assert_allclose(firsts, firsts[0], rtol=1e-3)


@pytest.mark.slow
def test_own_betas_span_weights_of_two_scales_and_pass_over_known_units():
    model = models.ising(40, np.vstack([lattice_edges((20,)), 20 + lattice_edges((20,))]))
    params = {"bonds": np.repeat([1.0, 1000.0], 19), "bias": np.zeros(40)}
    start = compiled.random_state(KEY, model, (16,))
    found = jax.jit(lambda params: inference.anneal(KEY, model, params, start, sweeps=2000))(params)
    assert found.betas[0] < 1e-3 and found.betas[-1] > 1 and np.median(found.energy) == -19_019
    given = Evidence({"s": np.ones((16, 40))}, {"s": np.arange(40)[None] >= 20})
    assert inference.anneal(KEY, model, params, start, given=given, sweeps=2000).betas[0] > 0.1


@pytest.mark.slow
def test_own_betas_cool_enough_for_small_weights_beside_a_huge_one_and_no_more_for_rounded_ties(rng):
    edges = lattice_edges((12, 12), periodic=True)
    model, signs = models.ising(144, edges), rng.choice([-1.0, 1.0], len(edges))
    start = compiled.random_state(KEY, model, (1,))
    pinned = inference.anneal(KEY, model, {"bonds": signs, "bias": 1e8 * np.eye(144)[0]}, start)
    assert 1 < pinned.betas[-1] < 4
    thirds = signs * rng.choice([0.1, 0.2, 0.3], len(edges))  # 0.1 + 0.2 - 0.3 is not quite 0.
    assert inference.anneal(KEY, model, {"bonds": thirds, "bias": np.zeros(144)}, start).betas[-1] < 50


def test_own_betas_need_discrete_units_but_no_weights():
    start = compiled.random_state(KEY, RING, (2,))
    assert np.isfinite(inference.anneal(KEY, RING, RING.init(KEY), start).betas).all()
    real = precision(Block("x", Gaussian(), (2,)))
    with pytest.raises(ValueError, match="Give betas"):
        inference.anneal(KEY, real, real.init(KEY), {"x": np.zeros(2)})
    with pytest.raises(ValueError, match="either betas or sweeps"):
        inference.anneal(KEY, RING, RING.init(KEY), start, [1.0], sweeps=5)
