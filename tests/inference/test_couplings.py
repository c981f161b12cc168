"""Random compositions with couplings, against the full table of their states."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from pgbm_jax import inference, models
from pgbm_jax.energy import (
    Block,
    Context,
    Evidence,
    Spin,
    Switch,
    affinity,
    bias,
    compose,
    conditional,
    lattice_edges,
    neighbours,
    total_energy,
)
from tests import compiled, oracles
from tests.coupled import SEEDS, coupled, exact_gradient, fit, flat, states_of
from tests.tiny import likely_rows, random_params, slow_except

KEY, CHAINS = jax.random.key(0), 20_000


def unit_rows(case, name):
    """The table's values of a block, as [states, units, values of one unit]."""
    values = case.table.states[name]
    return values.reshape(len(values), -1, *case.model.block(name).unit.event_shape or (1,))


def start(case, *batch):
    drawn = compiled.random_state(KEY, case.model, batch, case.map_shape)
    return {name: drawn[name] for name in case.table.states}


@pytest.mark.parametrize("seed", slow_except(SEEDS, 0, 1, 5, 8))
def test_energies_conditionals_log_z_and_its_gradient(seed):
    case = coupled(seed)
    model, params, context, table, energy, _ = case
    rows = likely_rows(table, 1, seed)
    row = {name: value[0] for name, value in rows.items()}

    @jax.jit
    def derived(params):
        means = {name: conditional(model, params, row | context, name) for name in row}
        log_z = jax.value_and_grad(lambda params: inference.exact_log_partition(model, params, context))(params)
        return total_energy(model, params, row | context), means, log_z

    own_energy, means, (log_z, gradient) = derived(params)
    assert_allclose(own_energy, energy(params, rows)[0], atol=1e-5)
    assert_allclose(log_z, table.log_partition(), atol=1e-4)
    expected = exact_gradient(case, lambda energies: logsumexp(-energies))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), gradient, expected)
    for name, mean in means.items():
        units = unit_rows(case, name)
        is_same = (units == row[name].reshape(units.shape[1:])).all(-1)
        others = table.probabilities(**{other: row[other] for other in row if other != name})
        for at, found in enumerate(np.reshape(mean, units.shape[1:])):
            weights = others * np.delete(is_same, at, 1).all(1)
            assert_allclose(found, weights @ units[:, at] / weights.sum(), atol=1e-5)


@pytest.mark.parametrize("seed", slow_except(SEEDS, 2, 7))
def test_chains_match_the_exact_distribution(seed):
    case = coupled(seed)
    first = start(case, CHAINS)
    state = jax.jit(lambda first: inference.gibbs_sweep(KEY, case.model, case.params, first, case.context, sweeps=30))
    assert fit(case.table, state(first)) > 1e-3
    assert fit(case.table, first) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 6, 9])
def test_tempering_and_annealing(seed):
    case = coupled(seed)
    model, params, context, table, *_ = case
    ladder = jax.jit(lambda first: inference.tempering_sweep(KEY, model, params, first, context, sweeps=15))
    assert fit(table, {name: value[0] for name, value in ladder(start(case, 3, 5000)).items()}) > 1e-3
    estimate = jax.jit(lambda: inference.annealed_log_partition(KEY, model, params, context, chains=1000, steps=20))()
    assert abs(estimate.value - table.log_partition()) < 4 * estimate.error < 0.15


@pytest.mark.parametrize("seed", slow_except([1, 2, 5, 8], 1))
def test_units_that_are_known_stay_and_the_others_follow_them(seed):
    case = coupled(seed)
    model, params, context, table, *_ = case
    values = likely_rows(table, 1, seed)["s"]
    units = unit_rows(case, "s")
    known = np.isin(np.arange(units.shape[1]), (0, 3))
    fits = (units == values.reshape(units.shape[1:]))[:, known].all((1, 2))
    exact = table.probabilities() * fits / (table.probabilities() @ fits)

    def given(rows):
        mask = np.broadcast_to(known.reshape(case.map_shape or -1), (rows, *(case.map_shape or known.shape)))
        return Evidence({"s": np.repeat(values, rows, 0), **context}, {"s": mask})

    @jax.jit
    def derived(params):
        return (
            inference.gibbs_sweep(KEY, model, params, {}, given(5000), sweeps=20),
            inference.gibbs_mean(KEY, model, params, given(1000), sweeps=20)["s"].mean(0),
            inference.exact_log_partition(model, params, given(2)),
        )

    chains, mean, log_z = derived(params)
    assert fit(table, chains, exact) > 1e-3
    assert_allclose(mean, np.tensordot(exact, table.states["s"], 1), atol=0.03)
    assert_allclose(log_z, logsumexp(-table.energies[fits]), atol=1e-4)


@pytest.mark.parametrize("seed", slow_except([0, 2, 6, 7], 0, 6))
def test_mean_field_reaches_a_fixed_point_and_its_bound_is_that_of_its_posterior(seed):
    case = coupled(seed)
    model, params, context, table, *_ = case

    @jax.jit
    def derived(params):
        posterior = inference.mean_field(model, params, context, sweeps=200)
        again = {name: conditional(model, params, posterior, name) for name in table.states}
        early = inference.mean_field(model, params, context, sweeps=2)
        return posterior, again, early, inference.free_energy_bound(model, params, context, sweeps=2)

    posterior, again, early, bound = derived(params)
    log_q = 0
    for name, values in table.states.items():
        assert_allclose(posterior[name], again[name], atol=1e-4)
        unit, mean = model.block(name).unit, np.asarray(early[name], float)
        chances = (1 + values * mean) / 2 if isinstance(unit, Spin) else np.where(values, mean, 1 - mean)
        log_q += flat(np.log((values * mean).sum(-1) if unit.event_shape else chances)).sum(1)
    assert_allclose(bound, np.exp(log_q) @ (table.energies + log_q), atol=1e-4)
    assert bound > -table.log_partition()


def test_damping_settles_parallel_updates_that_would_swing():
    s, u = Block("s", Spin(), (6,)), Block("u", Context(), (6, 1))

    def swing(damping):
        model = compose(bonds=affinity(s, u, initial=-0.4, damping=damping), bias=bias(s, 0.3))
        ends = [compiled.mean_field(model, model.init(KEY), {"u": np.ones((6, 1))}, sweeps=n)["s"] for n in (30, 31)]
        return np.abs(ends[0] - ends[1]).max()

    assert swing(0.5) < 1e-4 < 1 < swing(0.0)


def test_many_colours_and_a_hub_go_through_loops_and_padded_tables():
    clique = list(itertools.combinations(range(10), 2))
    edges = np.array([*clique, (0, 10), (0, 11), (1, 11), (10, 12), (11, 12)])
    model = models.ising(14, edges)
    params = random_params(model, scale=0.3)
    table = oracles.Table(
        lambda state: oracles.pairwise_energy(params["bonds"], edges, state["s"]) - state["s"] @ params["bias"],
        s=states_of(Spin(), 14),
    )
    state = inference.gibbs_sweep(KEY, model, params, compiled.random_state(KEY, model, (CHAINS,)), sweeps=20)["s"]
    every = table.states["s"]
    assert_allclose(state.T @ state / CHAINS, every.T * table.probabilities() @ every, atol=0.03)
    assert_allclose(state.mean(0), table.mean("s"), atol=0.03)


def test_padding_changes_no_result(rng):
    z, u = Block("z", Switch(2), (None, None)), Block("u", Context(), (None, None, 2))
    local = compose(bias=bias(z), plain=neighbours(z, [(1, 1), (0, 1)]), alike=neighbours(z, context=u))
    features = rng.normal(size=(1, 3, 4, 2))
    present = np.pad(np.ones((1, 2, 3), bool), [(0, 0), (0, 1), (0, 1)])
    for model in (local, compose(bias=bias(z), far=affinity(z, u, normalised=True))):
        params = random_params(model)

        @jax.jit
        def derived(given, model=model, params=params):
            bound = inference.free_energy_bound(model, params, given, sweeps=2)
            log_z = inference.exact_log_partition(model, params, given)
            return inference.mean_field(model, params, given, sweeps=2)["z"][:, :2, :3], bound, log_z

        padded = derived(Evidence({"u": features}, present=present))
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), padded, derived({"u": features[:, :2, :3]}))


@pytest.mark.slow
def test_vmap_over_parameters_and_keys_gives_each_its_own_chain():
    case = coupled(0)
    both = jax.tree.map(lambda part: np.stack([part, -part]), case.params)
    keys = jax.random.split(KEY)

    def run(key, params):
        return inference.gibbs_sweep(key, case.model, params, start(case, 50), sweeps=3)["s"]

    assert_allclose(jax.jit(jax.vmap(run))(keys, both)[1], run(keys[1], jax.tree.map(np.negative, case.params)))


def test_a_free_energy_needs_coupled_units_to_be_given():
    model, params, _, table, *_ = coupled(next(seed for seed in range(5) if "lateral" not in coupled(seed).params))
    row = table.row(5)
    given = {name: row[name] for name in row if name != "h"}
    assert_allclose(inference.free_energy(model, params, given), -table.log_partition(**given), atol=1e-5)
    with pytest.raises(ValueError, match="units of 's' are coupled"):
        inference.free_energy(model, params, {name: row[name] for name in row if name != "s"})
    with pytest.raises(ValueError, match="needs all of s"):
        conditional(model, params, {name: row[name] for name in row if name != "s"}, "s")


@pytest.mark.optimised
def test_a_large_ising_model_has_onsagers_energy_on_both_sides_of_the_transition():
    edges = lattice_edges((64, 64), periodic=True)
    model = models.ising(64 * 64, edges)

    @jax.jit
    def mean_bond(coupling):
        params = {"bonds": coupling * np.ones(len(edges)), "bias": np.zeros(64 * 64)}
        spins = inference.gibbs_sweep(KEY, model, params, {"s": np.ones((64, 64 * 64))}, sweeps=400)
        return -total_energy(model, params, spins).mean() / (coupling * len(edges))

    for coupling in (0.3, 0.4, 0.48, 0.6):  # The transition is at 0.4407.
        assert_allclose(mean_bond(coupling), oracles.onsager_mean_bond(coupling), atol=0.006)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("features", [2, 20])
@pytest.mark.parametrize("shape", [(5,), (None,)])
def test_an_affinity_is_the_same_under_any_shift(shape, features, normalised, rng):
    """The features are whole 1,024ths, which float32 holds exactly after the shift. One unit is at the origin."""
    u = rng.integers(-3, 4, (5, features)) / 1024 * (np.arange(5) > 0)[:, None]
    spins, width = np.array([1, 1, -1, 1, 1]), 0.003 * features**0.5
    s, context = Block("s", Spin(), shape), Block("u", Context(), (*shape, features))
    term = affinity(s, context, width=width, initial=1, normalised=normalised)
    kernel = np.exp(-((u[:, None] - u) ** 2).sum(-1) / (2 * width**2))
    kernel /= np.sqrt(np.outer(kernel.sum(0), kernel.sum(0))) if normalised else 1
    shifted = {"s": spins, "u": u + np.array([0, 48, -4096])[:, None, None]}
    found = jax.jit(lambda given: total_energy(term, term.init(KEY), given))(shifted)
    assert_allclose(found, -spins @ np.triu(kernel, 1) @ spins, atol=1e-4)
