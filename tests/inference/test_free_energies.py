import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from pgbm_jax import models
from pgbm_jax.inference import (
    annealed_log_partition,
    exact_log_partition,
    free_energy,
    free_energy_bound,
    mean_field,
)
from tests import compiled, oracles
from tests.tiny import ALL, GATED, GRID, likely_rows, random_params, slow_except, tiny

KEY = jax.random.key(0)


def log_partition(name):
    cell = 2 * np.log(GRID[1] - GRID[0]) if name == "gaussian" else 0
    return tiny(name).table.log_partition() + cell


@pytest.mark.optimised
@pytest.mark.parametrize(
    "name", slow_except(["rbm", "discrbm", "supervised", "three", "gaussian"], "rbm", "supervised")
)
def test_exact_sums_equal_enumeration(name):
    model, params, table, _ = tiny(name)
    v = likely_rows(table, 3)["v"]
    free, clamped = jax.jit(lambda: [exact_log_partition(model, params, given) for given in (None, {"v": v})])()
    assert_allclose(free, log_partition(name), atol=1e-4)
    assert_allclose(clamped, [table.log_partition(v=row) for row in v], atol=1e-4)


@pytest.mark.parametrize("name", ["rbm", "crbm"])
def test_free_energy_equals_enumeration(name):
    model, params, table, _ = tiny(name)
    v = likely_rows(table, 3)["v"]
    assert_allclose(
        -compiled.free_energy(model, params, {"v": v}), [table.log_partition(v=row) for row in v], atol=1e-5
    )


def test_sums_that_are_out_of_reach_are_refused():
    model, params, _, _ = tiny("three")
    with pytest.raises(ValueError, match="share a term"):
        free_energy(model, params, {"v": np.ones(3)})
    large = models.rbm(40, 40)
    with pytest.raises(ValueError, match="annealed_log_partition"):
        exact_log_partition(large, random_params(large))


def test_the_discriminative_rbm_has_the_exact_posterior():
    model, params, table, _ = tiny("discrbm")
    v = oracles.binary_states(3)
    assert_allclose(
        np.exp(compiled.log_posterior(model, params, {"v": v}, "y")), [table.mean("y", v=row) for row in v], atol=1e-5
    )


def test_the_mixture_weighs_its_components_by_their_free_energies(rng):
    model = models.implicit_mixture(4, (3, 2))
    params, v = random_params(model), rng.random((5, 4))
    scores = [
        v @ part["visible_bias"] + np.logaddexp(0, v @ part["weights"] + part["hidden_bias"]).sum(1) + idle * np.log(2)
        for part, idle in zip(oracles.components(params), (2, 3), strict=True)
    ]
    assert_allclose(
        np.exp(compiled.log_posterior(model, params, {"v": v}, "z")), softmax(np.stack(scores, 1), 1), atol=1e-5
    )


@pytest.mark.parametrize("name", slow_except([name for name in ALL if not tiny(name).model.block("v").map_rank], "rbm"))
def test_annealing_finds_the_partition_function_within_its_error_bar(name):
    model, params, _, _ = tiny(name)
    value, error = jax.jit(lambda: annealed_log_partition(KEY, model, params, chains=300, steps=100))()
    assert 0 < error < 0.02
    assert abs(value - log_partition(name)) < 4 * error


@pytest.mark.slow
@pytest.mark.parametrize("name", ["supervised", "convolutional"])
def test_clamped_annealing_finds_each_free_energy(name):
    model, params, table, _ = tiny(name)
    v = likely_rows(table, 3)["v"]
    value, error = jax.jit(lambda: annealed_log_partition(KEY, model, params, {"v": v}, chains=200, steps=100))()
    assert (error < 0.03).all()
    assert (np.abs(value - np.array([table.log_partition(v=row) for row in v])) < 4 * error + 1e-4).all()


@pytest.mark.parametrize("name", slow_except(GATED, "supervised"))
def test_no_mean_field_update_raises_the_variational_free_energy(name):
    model, params, table, _ = tiny(name)
    v = likely_rows(table, 1, seed=3)["v"][0]
    rows = table.matching({"v": v})
    states, energies = {block: values[rows] for block, values in table.states.items()}, table.energies[rows]

    def factor(block, means):
        """q of each listed state of one block."""
        on = states[block]
        if block in "zy":
            return (on * means).sum(-1).reshape(len(on), -1).prod(1)
        if on.ndim == 2:
            return np.where(on, means, 1 - means).prod(1)
        pools = [(on[:, 0, part, 0], means[0, part, 0]) for part in (slice(2), slice(2, 3))]
        return np.prod([units @ mean + (1 - units.sum(1)) * (1 - mean.sum()) for units, mean in pools], 0)

    def variational(posterior):
        q = np.prod([factor(block, np.asarray(posterior[block], float)) for block in states if block != "v"], 0)
        return q @ (energies + np.log(q + 1e-300))

    order = [[block for block in states if block[0] == "h"], [block for block in states if block in "zy"]]
    posteriors = jax.jit(lambda: [mean_field(model, params, {"v": v}, sweeps=n, order=order) for n in range(1, 5)])()
    path = [posteriors[0]]
    for posterior in posteriors[1:]:
        path += [{**path[-1], **{block: posterior[block] for block in order[0]}}, posterior]
    values = [variational(posterior) for posterior in path]
    assert (np.diff(values) < 1e-5).all()
    assert values[0] > values[-1] > -table.log_partition(v=v)
    assert_allclose(free_energy_bound(model, params, {"v": v}, sweeps=4, order=order), values[-1], atol=1e-4)


def test_mean_field_carries_the_second_moment_of_missing_gaussian_inputs():
    model, params, _, _ = tiny("gaussian")
    bounds = [float(compiled.free_energy_bound(model, params, {}, sweeps=sweeps)) for sweeps in (1, 2, 20)]
    assert bounds[0] > bounds[1] > bounds[2] > -log_partition("gaussian")
    moments = compiled.mean_field(model, params, {})["v"]
    assert (moments.square > moments.mean**2 + 0.1).all()
