"""What would give a wrong answer is refused at every entry point, and what is merely unusual is not."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from pgbm_jax import energy, inference, learning, models
from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Categorical,
    Context,
    ContinuousBernoulli,
    Evidence,
    Gaussian,
    Moments,
    Pooled,
    RectifiedLinear,
    Spin,
    Switch,
    bias,
    compose,
    total_energy,
)
from tests.tiny import random_params

KEY = jax.random.key(0)
MODEL = models.discriminative_rbm(4, 2, classes=3)
PARAMS = random_params(MODEL)
ROWS = {"v": np.tile([0.0, 0.25, 1.0, 1.0], (6, 1)), "y": np.tile(np.eye(3), (2, 1))}
SGD = optax.sgd(0.1)
HYBRID = learning.combine((1, learning.Discriminative(MODEL)), (1, learning.Contrastive(MODEL)))


def train(objective, params, data, batch_size=3):
    return learning.train(KEY, objective, SGD, params, data, epochs=1, batch_size=batch_size)


def step(objective, params, batch, weights=None):
    algorithm = learning.trainer(objective, SGD)
    return algorithm.step(KEY, algorithm.init(KEY, PARAMS, ROWS)._replace(params=params), batch, weights)[0].params


ENTRY_POINTS = {
    "Conditioned": lambda p, x: energy.Conditioned(MODEL, p, x),
    "total_energy": lambda p, x: total_energy(MODEL, p, {**x, "h": np.ones(2)}),
    "conditional": lambda p, x: energy.conditional(MODEL, p, x, "h"),
    "free_energy": lambda p, x: inference.free_energy(MODEL, p, x),
    "free_energy_bound": lambda p, x: inference.free_energy_bound(MODEL, p, x),
    "mean_field": lambda p, x: inference.mean_field(MODEL, p, x),
    "exact_log_partition": lambda p, x: inference.exact_log_partition(MODEL, p, x),
    "annealed_log_partition": lambda p, x: inference.annealed_log_partition(KEY, MODEL, p, x),
    "log_likelihood": lambda p, x: inference.log_likelihood(KEY, MODEL, p, x),
    "pseudo_likelihood": lambda p, x: inference.pseudo_likelihood(KEY, MODEL, p, x),
    "gibbs_mean": lambda p, x: inference.gibbs_mean(KEY, MODEL, p, x),
    "gibbs_sweep": lambda p, x: inference.gibbs_sweep(KEY, MODEL, p, {}, x),
    "tempering_sweep": lambda p, x: inference.tempering_sweep(KEY, MODEL, p, {"h": np.ones((2, 6, 2))}, x),
    "doubt": lambda p, x: inference.doubt(KEY, MODEL, p, x, {}),
    "diagnostics": lambda p, x: learning.diagnostics(MODEL, ROWS, x)(p),
    "train": lambda p, x: train(HYBRID, p, x),
    "trainer.init": lambda p, x: learning.trainer(HYBRID, SGD).init(KEY, p, x),
    "trainer.step": lambda p, x: step(learning.Contrastive(MODEL), p, x),
    "loss": lambda p, x: learning.Discriminative(MODEL).loss(KEY, p, None, x, np.ones(6)),
    "a constant under jit": lambda p, x: jax.jit(lambda p: inference.free_energy(MODEL, p, x))(p),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_refuses_wrong_values_and_parameters(name):
    call = ENTRY_POINTS[name]
    with pytest.raises(ValueError, match=r"'v' has Bernoulli units.*\[0, 1\]. One is 255"):
        call(PARAMS, {**ROWS, "v": 255 * ROWS["v"]})
    with pytest.raises(ValueError, match=r"'y' has Categorical units.*One sums to 0"):
        call(PARAMS, {**ROWS, "y": ROWS["y"] * [1, 1, 0]})
    with pytest.raises(ValueError, match=r"params\['label'\]\['bias'\] needs the shape \(3,\), not \(3, 1\)"):
        call({**PARAMS, "label": {**PARAMS["label"], "bias": np.zeros((3, 1))}}, ROWS)


@pytest.mark.parametrize(
    ("unit", "wrong", "message", "mean"),
    [
        (Bernoulli(), [-1, 1], r"\[0, 1\]", [0.3, 1 + 1e-6]),
        (Bernoulli(), [np.nan, 1], "NaN", [True, False]),
        (ContinuousBernoulli(), [0, 1.5], r"\[0, 1\]", [0, 0.5]),
        (Spin(), [0, 1], "all 0 or 1", [0, 0.5]),
        (Spin(), [True, False], "all 0 or 1", [0, 0]),
        (Spin(), [-1, 2], r"\[-1, 1\]", [1, 1]),
        (Categorical(2), [[1, 1], [0, 1]], "sums to 2", [[0.3, 0.7], [0, 1]]),
        (Switch(2), [[2, -1], [0, 1]], r"\[0, 1\]", [[0.5, 0.5], [0, 1]]),
        (Gaussian(), [np.inf, 0], "infinite", [-1e6, 3]),
        (RectifiedLinear(), [-1, 0], r"\[0, inf\]", [0, 300]),
        (Context(), [np.nan, 0], "NaN", [-5, 5]),
        (Pooled(2, axes=1), [[1], [1]], "One pool sums to 2", [[0.4], [0.6]]),
    ],
)
def test_each_unit_refuses_what_it_cannot_take_and_takes_its_means(unit, wrong, message, mean):
    term = bias(Block("x", unit, (2, 1) if isinstance(unit, Pooled) else (2,)))
    ones = np.ones(np.shape(mean))
    with pytest.raises(ValueError, match=f"Block 'x' .*{message}"):
        total_energy(term, ones, {"x": np.array(wrong)})
    assert_allclose(total_energy(term, ones, {"x": mean}), -np.sum(mean), rtol=1e-6)


def test_a_variance_is_not_taken_for_a_second_moment():
    term = energy.precision(Block("x", Gaussian()), floor=0)
    with pytest.raises(ValueError, match="not the variance"):
        total_energy(term, 0.0, {"x": Moments(3.0, 1.0)})
    assert total_energy(term, 0.0, {"x": Moments(3.0, 10.0)}) == 5


def test_starts_are_checked_but_may_be_silent():
    with pytest.raises(ValueError, match="'v' has Bernoulli"):
        inference.gibbs_sweep(KEY, MODEL, PARAMS, {"v": 255 * ROWS["v"]})
    with pytest.raises(ValueError, match="'v' has Bernoulli"):
        inference.tempering_sweep(KEY, MODEL, PARAMS, {"v": np.stack([ROWS["v"], 255 * ROWS["v"]])})
    with pytest.raises(ValueError, match="start of block 'y' has the shape"):
        inference.mean_field(MODEL, PARAMS, {"v": ROWS["v"]}, start={"y": [1, 0]})
    order = [["h"], ["y"]]
    found = inference.mean_field(MODEL, PARAMS, {"v": ROWS["v"]}, sweeps=1, start={"y": np.zeros(3)}, order=order)
    assert_allclose(found["h"], energy.conditional(models.rbm(4, 2), PARAMS["features"], {"v": ROWS["v"]}, "h"), 1e-5)


def test_unknown_values_and_padded_rows_may_hold_anything_and_change_nothing():
    known = {"y": np.arange(6) < 4}
    objective = learning.Discriminative(MODEL)

    def stepped(batch, weights=None):
        return jax.jit(lambda params: step(objective, params, batch, weights))(PARAMS)  # The batch stays concrete.

    expected = stepped(Evidence(ROWS, known))
    missing = Evidence({**ROWS, "y": np.where(known["y"][:, None], ROWS["y"], np.nan)}, known)
    padded = {name: value * known["y"][:, None] for name, value in ROWS.items()}
    for found in (stepped(missing), stepped(padded, known["y"])):
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), found, expected)


def test_padded_positions_may_hold_anything():
    term = bias(Block("x", Bernoulli(), (None, 1)))
    assert total_energy(term, np.ones(1), Evidence({"x": [[1.0], [255.0]]}, present=np.array([True, False]))) == -1


@pytest.mark.parametrize("objective", [HYBRID, learning.Contrastive(MODEL)], ids=["hybrid", "contrastive"])
@pytest.mark.parametrize("rows", [2, 3, 6])
def test_labels_that_are_not_one_hot_are_refused_at_any_batch_size(objective, rows):
    data = {"v": ROWS["v"], "y": np.float32([0, 1, 0, 2, 1, 2])}
    with pytest.raises(ValueError, match=r"'y'.*one-hot"):
        train(objective, PARAMS, data, batch_size=rows)
    algorithm = learning.trainer(objective, SGD)
    with pytest.raises(ValueError, match=r"'y'.*one-hot"):
        jax.jit(algorithm.step)(KEY, algorithm.init(KEY, PARAMS, ROWS), {name: data[name][:rows] for name in data})


def test_integer_labels_are_not_taken_for_one_shared_value_in_inference():
    with pytest.raises(ValueError, match="one label for each row"):
        jax.jit(lambda x: inference.free_energy(MODEL, PARAMS, x))({"v": ROWS["v"][:3], "y": np.array([0, 1, 0])})
    shared = inference.free_energy(MODEL, PARAMS, {"v": ROWS["v"][:3], "y": np.array([0.0, 1, 0])})
    assert_allclose(shared, inference.free_energy(MODEL, PARAMS, ROWS)[1], rtol=1e-5)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        (Evidence(ROWS, {"V": np.ones((6, 4), bool)}), "'V' has a mask of known units but no values"),
        (Evidence(ROWS, {"v": np.ones(4, bool)}), "must line up with the leading axes|arrays of one length"),
        (Evidence(ROWS, {"y": np.ones((6, 1), bool)}), "must line up with the leading axes"),
        (Evidence(ROWS, {"y": np.arange(6)}), "only booleans"),
        (Evidence(ROWS, present=np.ones(6, bool)), "this model has none"),
    ],
)
@pytest.mark.parametrize("name", ["doubt", "mean_field", "train"])
def test_a_mask_that_would_be_ignored_or_misread_is_refused(name, evidence, message):
    with pytest.raises(ValueError, match=message):
        ENTRY_POINTS[name](PARAMS, evidence)


def test_a_conditional_and_alternatives_refuse_a_stray_name():
    with pytest.raises(ValueError, match="'V' has a mask"):
        energy.conditional(MODEL, PARAMS, Evidence(ROWS, {"V": np.ones(6, bool)}), "h")
    with pytest.raises(ValueError, match="'h' has alternatives but no values"):
        inference.doubt(KEY, MODEL, PARAMS, ROWS, {"h": -1.0})
    with pytest.raises(ValueError, match="cannot be NaN"):
        inference.doubt(KEY, MODEL, PARAMS, ROWS, {"v": np.nan})


def test_another_models_parameters_are_refused_under_jit_too():
    gaussian = random_params(models.rbm(4, 2, visible=Gaussian()))
    with pytest.raises(ValueError, match=r"needs the names.*'precision'"):
        jax.jit(lambda params: inference.exact_log_partition(models.rbm(4, 2), params))(gaussian)


def test_gaussian_units_need_a_positive_definite_precision():
    x = Block("x", Gaussian(), (2,))
    bonds = np.array([[0.0, 2.0], [2.0, 0.0]])
    for matrix in (-np.eye(2), bonds + np.eye(2), np.full((2, 2), np.nan)):
        with pytest.raises(ValueError, match="'x' must be positive definite"):
            inference.gibbs_sweep(KEY, energy.quadratic(x), matrix, {})
    both = compose(bonds=energy.quadratic(x), own=energy.precision(x, floor=0))
    ones = {"x": np.ones(2)}
    assert inference.free_energy(both, {"bonds": bonds, "own": np.log([3.0, 3.0])}, ones) == pytest.approx(5)
    indefinite = {"bonds": bonds, "own": np.zeros(2)}
    assert total_energy(both, indefinite, ones) == pytest.approx(3)  # A state still has an energy.
    with pytest.raises(ValueError, match="must be positive definite"):
        energy.conditional(both, indefinite, ones, "x")
    with pytest.raises(ValueError, match="Add a `precision` term"):
        inference.mean_field(bias(x), np.zeros(2), {})


def test_a_memory_map_is_checked_to_its_last_row_and_never_held_whole(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.uint8, (40_000, 1000))
    rows[-1, -1] = 7
    model = models.rbm(1000, 2)
    params = model.init(KEY)
    tracemalloc.start()
    with pytest.raises(ValueError, match="One is 7"):
        train(learning.Contrastive(model), params, {"v": rows})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


def test_compiled_code_holds_no_check():
    def by_hand(params, v):
        return MODEL.energy(params, {"v": (v,), "y": (ROWS["y"],), "h": (jnp.ones((6, 2)),)})

    def checked(params, v):
        return total_energy(MODEL, params, {"v": v, "y": ROWS["y"], "h": jnp.ones((6, 2))})

    costs = [jax.jit(function).lower(PARAMS, ROWS["v"]).compile().cost_analysis() for function in (by_hand, checked)]
    assert costs[0]["flops"] == costs[1]["flops"]
