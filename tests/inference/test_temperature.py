"""Sweeps at a temperature, annealing, tempering and densely coupled blocks, against full tables of states."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_jax import hardware, inference, models
from pgbm_jax.energy import (
    AllPairs,
    Bernoulli,
    Block,
    Categorical,
    Context,
    Evidence,
    Gaussian,
    Spin,
    Switch,
    Term,
    affinity,
    bias,
    compose,
    dense,
    lattice_edges,
    pairwise,
    precision,
    quadratic,
)
from tests import compiled, oracles
from tests.coupled import coupled, flat, states_of
from tests.tiny import random_params, slow_except

KEY, CHAINS = jax.random.key(0), 20_000


def table_of(model, params, beta=1.0, **context):
    states = {b.name: states_of(b.unit, *b.shape) for b in model.blocks if b.name not in context}
    return oracles.Table(
        lambda state: beta * np.float64(compiled.total_energy(model, params, state | context)), **states
    )


def assert_follows(state, table, atol=0.03):
    state = jax.device_get(state)
    drawn, every = (np.hstack([flat(values[name]) for name in table.states]) for values in (state, table.states))
    assert_allclose(drawn.T @ drawn / len(drawn), every.T * table.probabilities() @ every, atol=atol)


@dataclasses.dataclass(frozen=True)
class Triples(Term):
    """A user's coupling, which knows nothing of how sweeps go."""

    s: Block

    @property
    def blocks(self):
        return (self.s,)

    @property
    def graphs(self):
        return {self.s.name: AllPairs()}

    def init(self, key):
        return jnp.ones(())

    def energy(self, params, state):
        return params * state[self.s.name][0][..., :3].prod(-1)


S, H, K = Block("s", Spin(), (4,)), Block("h", Bernoulli(), (2,)), Block("k", Categorical(2))
MODELS = {
    "dense potts": models.dense_potts(3, 3),
    "many sites": models.dense_potts(9, 2),
    "two blocks in a mixture": compose(all=quadratic(Block("z", Switch(3), (2,)), S, per=K), k=bias(K)),
    "beside other terms": compose(all=quadratic(S), edge=pairwise(S, [[0, 3]]), own=Triples(S), up=dense(S, H)),
    "rbm": models.rbm(3, 2),
    "ring": models.ising(5, lattice_edges((5,), periodic=True)),
}


@pytest.mark.parametrize("name", slow_except(MODELS, "ring", "dense potts"))
def test_sweeps_at_a_traced_beta_sample_the_tempered_energy(name):
    model = MODELS[name]
    params, start = random_params(model, scale=0.8), compiled.random_state(KEY, model, (CHAINS,))
    state = jax.jit(lambda beta: inference.gibbs_sweep(KEY, model, params, start, sweeps=25, beta=beta))(0.5)
    assert_follows(state, table_of(model, params, 0.5))


def test_a_dense_sweep_keeps_known_sites_and_a_gaussian_has_its_tempered_covariance():
    model = MODELS["dense potts"]
    params, start = random_params(model), compiled.random_state(KEY, model, (CHAINS,))
    given = Evidence({"s": np.broadcast_to(np.eye(3), (CHAINS, 3, 3))}, {"s": np.array([[True, False, True]])})
    state = inference.gibbs_sweep(KEY, model, params, start, given)["s"]
    assert_array_equal(state[:, ::2], given.values["s"][:, ::2])
    assert_allclose(state[:, 1].mean(0), compiled.conditional(model, params, {"s": np.eye(3)}, "s")[1], atol=0.015)

    real, matrix = quadratic(Block("x", Gaussian(), (2,))), np.array([[2.0, -1.5], [-0.5, 3.0]])
    x = inference.gibbs_sweep(KEY, real, matrix, {"x": np.zeros((CHAINS, 2))}, sweeps=20, beta=2.0)["x"]
    assert_allclose(np.cov(x.T), np.linalg.inv(matrix + matrix.T), atol=0.012)


@pytest.mark.parametrize("kind", ["quadratic", "affinity"])
def test_one_units_update_costs_far_less_than_all_the_fields(kind):
    chains, units, states = 100, 160, 21
    s, u = Block("s", Categorical(states), (units,)), Block("u", Context(), (units, 1))
    model = compose(bonds=quadratic(s) if kind == "quadratic" else affinity(s, u, normalised=True), bias=bias(s))
    given = {} if kind == "quadratic" else {"u": np.zeros((units, 1))}
    sweep = jax.jit(lambda params, values: inference.gibbs_sweep(KEY, model, params, {"s": values}, given))
    program = sweep.lower(jax.eval_shape(model.init, KEY), np.zeros((chains, units, states))).compile()
    of_all_fields = 2 * chains * units**2 * states * (states if kind == "quadratic" else 1)
    assert program.cost_analysis()["flops"] < of_all_fields / 4  # XLA counts the body of a loop once.


@pytest.mark.parametrize("is_accelerated", slow_except([False, True], False))
def test_units_of_high_and_low_degree_get_their_exact_fields(is_accelerated, rng, monkeypatch):
    monkeypatch.setattr(hardware, "is_accelerated", lambda: is_accelerated)
    units = 300 + is_accelerated  # Another model, so that nothing compiled is reused.
    edges = np.array([*itertools.combinations(range(20), 2), *((0, far) for far in range(20, 290))])
    model = models.ising(units, edges)
    params = random_params(model, scale=0.03)
    means = compiled.mean_field(model, params, {}, sweeps=30)
    assert_allclose(compiled.conditional(model, params, means, "s"), means["s"], atol=1e-5)
    found = inference.anneal(KEY, model, params, compiled.random_state(KEY, model, (4,)), np.geomspace(5, 1e5, 100))
    assert (found.state["s"] * compiled.conditional(model, params, found.state, "s") > -1e-4).all()


@pytest.mark.parametrize("name", slow_except(MODELS, "ring"))
def test_annealing_keeps_the_best_state_though_it_ends_hot(name):
    model = MODELS[name]
    params = random_params(model)
    betas = np.tile(np.concatenate([np.geomspace(0.2, 5, 20), np.zeros(2)]), 30)
    found = inference.anneal(KEY, model, params, compiled.random_state(KEY, model, (2, 3)), betas)
    assert_allclose(
        found.energy, np.full((2, 3), compiled.total_energy(model, params, table_of(model, params).states).min()), 1e-5
    )
    assert_allclose(found.energy, compiled.total_energy(model, params, found.state), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 5, 8])
def test_annealing_finds_the_least_energy_given_a_context(seed):
    case = coupled(seed)
    start = compiled.random_state(KEY, case.model, (8,), case.map_shape)
    start = {name: value for name, value in start.items() if name not in case.context}
    found = inference.anneal(KEY, case.model, case.params, start, np.geomspace(0.1, 6, 300), case.context)
    assert_allclose(found.energy.min(), case.energy(case.params, case.table.states).min(), rtol=1e-4)


def test_a_start_counts_as_a_best_state_unless_it_holds_means():
    model = models.ising(30, lattice_edges((30,)), coupling=1)
    params, hot = model.init(KEY), np.zeros(3)
    assert inference.anneal(KEY, model, params, {"s": np.ones((2, 30))}, hot).energy.tolist() == [-29, -29]
    found = inference.anneal(KEY, model, params, {"s": np.full((2, 30), 0.99)}, hot)
    assert (np.abs(found.state["s"]) == 1).all()
    rbm = models.rbm(3, 2)
    found = inference.anneal(KEY, rbm, random_params(rbm), {"v": np.ones((50, 3))}, hot[:1])
    assert np.isin(found.state["h"], (0, 1)).all()


@pytest.mark.parametrize("unit", [Bernoulli(), Spin()])
def test_flips_leave_a_units_distribution_as_it_is(unit):
    natural = (np.tile([-1.0, 0, 0.3, 2], (100_000, 1)),)
    old = jax.device_get(jax.jit(unit.sample)(KEY, natural))
    new = jax.device_get(jax.jit(unit.move)(jax.random.key(1), natural, old))
    assert_allclose(new[0].mean(0), unit.mean(natural)[0][0], atol=0.01)
    assert 0.9 < (new[0] != old[0])[:, 1].mean() < 1


@pytest.mark.slow
def test_annealing_orders_a_ring_whose_walls_cost_nothing_to_move():
    model = models.ising(64, lattice_edges((64,), periodic=True), coupling=1)
    found = inference.anneal(KEY, model, model.init(KEY), compiled.random_state(KEY, model, (50,)), np.full(2000, 9))
    assert (found.energy == -64).all()


def test_each_rung_of_a_users_ladder_has_its_own_temperature_and_the_exact_swap_rate():
    model, betas = MODELS["ring"], [2.0, 0.9, 0.3]
    params = random_params(model, scale=0.7)
    found = inference.temper(KEY, model, params, compiled.random_state(KEY, model, (3, 5000)), betas, sweeps=100)
    assert_array_equal(found.betas, np.float32(betas))
    tables = [table_of(model, params, beta) for beta in betas]
    for rung, table in enumerate(tables):
        assert_follows({"s": found.state["s"][rung]}, table, atol=0.06)
    energies = np.asarray(compiled.total_energy(model, params, tables[0].states))
    for rung, (cold, hot) in enumerate(itertools.pairwise(tables)):
        accepted = np.exp(np.minimum(0, (betas[rung] - betas[rung + 1]) * (energies[:, None] - energies)))
        assert_allclose(found.swap_rates[rung], cold.probabilities() @ accepted @ hot.probabilities(), atol=0.015)


@pytest.mark.slow
def test_a_ladder_tunes_itself_to_even_swap_rates_and_keeps_its_ends():
    model = models.ising(36, lattice_edges((6, 6), periodic=True), coupling=1)
    start, betas = compiled.random_state(KEY, model, (8, 50)), np.linspace(2, 0, 8)
    plain, tuned = (inference.temper(KEY, model, model.init(KEY), start, betas, tuning_rounds=n) for n in (0, 8))
    assert np.ptp(tuned.swap_rates) < 0.08 < 0.8 < np.ptp(plain.swap_rates)
    assert tuned.betas[0] == 2 and tuned.betas[-1] == 0 and (np.diff(tuned.betas) < 0).all()


def test_temperatures_that_have_no_distribution_are_refused():
    model, real = MODELS["ring"], precision(Block("x", Gaussian(), (2,)))
    params, start = model.init(KEY), compiled.random_state(KEY, model, (3, 2))
    for betas, message in (([1, -1, 0], "not below 0"), ([1, np.inf, 0], "finite"), ([[1, 0.5, 0]], "shape|a list")):
        for function in (inference.anneal, inference.temper):
            with pytest.raises(ValueError, match=message):
                function(KEY, model, params, start, betas)
    with pytest.raises(ValueError, match="3 temperatures on its first axis, and not 2"):
        inference.temper(KEY, model, params, start, [1, 0])
    with pytest.raises(ValueError, match="use anneal"):
        inference.gibbs_sweep(KEY, model, params, start, beta=np.ones(5))
    with pytest.raises(ValueError, match="Gaussian units have no distribution"):
        inference.gibbs_sweep(KEY, real, real.init(KEY), {"x": np.zeros(2)}, beta=0)


@pytest.mark.slow
def test_gradients_pass_through_sweeps_of_a_graph_of_high_degree(rng):
    edges = np.argwhere(np.triu(rng.random((40, 40)) < 0.5, 1))
    model, bonds = models.ising(40, edges), rng.normal(0, 0.05, len(edges))
    start = compiled.random_state(KEY, model, (16,))

    def magnetisation(scale):
        return inference.mean_field(model, {"bonds": scale * bonds, "bias": np.full(40, 0.3)}, {}, sweeps=3)["s"].sum()

    def least_energy(scale):
        params = {"bonds": scale * bonds, "bias": np.zeros(40)}
        return inference.anneal(KEY, model, params, start, np.ones(3)).energy.sum()

    difference = float(magnetisation(1.01) - magnetisation(0.99)) / 0.02
    assert jax.grad(magnetisation)(1.0) == pytest.approx(difference, rel=0.02)
    energy_at_one, slope = jax.value_and_grad(least_energy)(1.0)
    assert slope == pytest.approx(float(energy_at_one), rel=1e-4)
