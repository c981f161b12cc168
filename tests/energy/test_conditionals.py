import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgbm_jax.energy import Evidence, conditional
from pgbm_jax.inference import gibbs_sweep
from tests import compiled, oracles
from tests.tiny import ALL, DENSE_GATED, likely_rows, mean_of, tiny


@pytest.mark.parametrize("name", ALL)
def test_energy_is_the_formula(name):
    model, params, table, _ = tiny(name)
    assert_allclose(compiled.total_energy(model, params, table.states), table.energies, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ALL)
def test_conditionals_equal_the_enumerated_ones(name):
    model, params, table, _ = tiny(name)
    rows = likely_rows(table, 4)
    for block in rows:
        others = [{other: value[at] for other, value in rows.items() if other != block} for at in range(4)]
        expected = [table.mean(block, **given) for given in others]
        assert_allclose(mean_of(compiled.conditional(model, params, rows, block)), expected, atol=1e-5)


@pytest.mark.parametrize("name", DENSE_GATED)
def test_conditionals_equal_the_formulas_on_grey_values(name, rng):
    model, params, table, _ = tiny(name)
    rows = likely_rows(table, 20)
    rows["v"] = rng.random(rows["v"].shape)
    expected = oracles.pgbm_conditionals(params, rows)
    for block in rows:
        assert_allclose(mean_of(compiled.conditional(model, params, rows, block)), expected[block], atol=1e-5)
    if name == "gaussian":
        moments = compiled.conditional(model, params, rows, "v")
        assert_allclose(moments.square - moments.mean**2, expected["variance"], atol=1e-5)


def test_conditionals_work_under_jit_vmap_scan_and_grad():
    model, params, table, _ = tiny("supervised")
    rows = likely_rows(table, 5)
    expected = oracles.pgbm_conditionals(params, rows)["h0"]

    def hidden(params, row):
        return conditional(model, params, row, "h0")

    assert_allclose(jax.jit(jax.vmap(hidden, (None, 0)))(params, rows), expected, atol=1e-5)
    assert_allclose(jax.lax.scan(lambda _, row: (None, hidden(params, row)), None, rows)[1], expected, atol=1e-5)
    gradient = jax.grad(lambda params: hidden(params, rows).sum())(params)
    assert_allclose(gradient["features"]["component0"]["hidden_bias"], (expected * (1 - expected)).sum(0), atol=1e-5)


def padded(rows, fill):
    """Maps of 1 x 3 inside 3 x 4."""
    grown = {
        name: np.pad(value, [(0, 0), (0, 2), (0, 1), (0, 0)], constant_values=fill) for name, value in rows.items()
    }
    present = np.zeros((len(rows["v"]), 3, 4), bool)
    present[:, :1, :3] = True
    return grown, present


def test_padding_changes_no_conditional_and_no_energy():
    model, params, table, energy = tiny("convolutional")
    rows = likely_rows(table, 6)
    grown, present = padded(rows, 1.0)
    assert_allclose(
        compiled.total_energy(model, params, Evidence(grown, present=present)), energy(params, rows), atol=1e-5
    )
    for block in rows:
        found = np.asarray(compiled.conditional(model, params, Evidence(grown, present=present), block))
        assert_allclose(found[:, :1, :3], compiled.conditional(model, params, rows, block), atol=1e-5)
        assert not found[~present].any()


def test_padding_changes_no_posterior():
    model, params, table, _ = tiny("convolutional")
    given = {"v": likely_rows(table, 6)["v"]}
    grown, present = padded(given, 0.7)
    evidence = Evidence(grown, present=present)
    assert_allclose(
        compiled.mean_field(model, params, evidence)["z"][:, :1, :3],
        compiled.mean_field(model, params, given)["z"],
        atol=1e-5,
    )
    assert_allclose(
        compiled.free_energy_bound(model, params, evidence), compiled.free_energy_bound(model, params, given), atol=1e-4
    )


@pytest.mark.slow
def test_padded_chains_sample_the_unpadded_model():
    model, params, table, _ = tiny("convolutional")
    grown, present = padded(table.row(np.zeros(10_000, int)), 1.0)
    state = gibbs_sweep(jax.random.key(0), model, params, grown, Evidence({}, present=present), sweeps=30)
    for block, value in state.items():
        assert_allclose(np.mean(value, 0)[:1, :3], table.mean(block), atol=0.025)


def test_a_conditional_names_the_neighbour_that_it_lacks():
    model, params, table, _ = tiny("supervised")
    with pytest.raises(ValueError, match="needs all of y"):
        conditional(model, params, {name: table.states[name] for name in "vz"}, "h0")


def test_values_of_the_wrong_size_are_named():
    model, params, _, _ = tiny("rbm")
    with pytest.raises(ValueError, match=r"'v' needs values whose shape ends in \(3,\)"):
        conditional(model, params, {"v": np.zeros((2, 4))}, "h")
