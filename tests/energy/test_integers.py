"""Integers of any width act as floats do, and a bare array in place of a dictionary is refused."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_jax import checkpoints, energy, inference, learning, models
from pgbm_jax.energy import Block, Evidence, Gaussian, Spin

KEY = jax.random.key(0)
WIDE = 3_000_000_000
PAIR = models.ising(2, [[0, 1]])
SPINS = {"s": np.array([[1, 1], [1, -1]])}
REAL = models.rbm(2, 1, visible=Gaussian())
RBM = models.rbm(2, 1)
X = np.ones((2, 2))


def same(found, wanted):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-6, equal_nan=False), found, wanted)


@pytest.mark.parametrize(
    "bonds",
    [np.int64([WIDE]), np.uint64([2**63]), np.uint32([WIDE]), np.int8([-128]), [WIDE], (10**30,), jnp.uint8([200])],
    ids=repr,
)
def test_an_integer_bond_has_its_energy(bonds):
    bond = float(bonds[0])
    assert_allclose(energy.total_energy(PAIR, {"bonds": bonds, "bias": [0, 0]}, SPINS), [-bond, bond], rtol=1e-6)


def test_annealing_partitions_large_numbers():
    numbers, edges = np.array([80_000, 70_000, 60_000, 50_000, 40_000]), np.column_stack(np.triu_indices(5, 1))
    model, params = models.ising(5, edges), {"bonds": -numbers[edges].prod(1), "bias": np.zeros(5, int)}
    found = inference.anneal(KEY, model, params, {"s": np.ones((8, 5), int)}, np.geomspace(1e-11, 1e-8, 50))
    assert found.state["s"][found.energy.argmin()] @ numbers == 0


@pytest.mark.parametrize("wide", [WIDE, np.int64(WIDE), 10**30])
def test_a_term_may_start_from_a_wide_integer(wide):
    s, h = Block("s", Spin(), (None, 1)), Block("h", Spin(), (None, 1))

    def starts(number):
        terms = energy.bias(s, number), energy.neighbours(s, initial=number), energy.conv(s, h, 1, scale=number)
        return [term.init(KEY) for term in (*terms, models.ising(2, [[0, 1]], number))]

    same(starts(wide), starts(float(wide)))


def test_a_precision_may_have_a_wide_floor():
    term = energy.precision(Block("v", Gaussian()), np.int64(2 * WIDE), np.int64(WIDE))
    assert_allclose(energy.total_energy(term, term.init(KEY), {"v": 1}), WIDE, rtol=1e-5)


def pair(kind):
    return {"bonds": np.array([WIDE], kind), "bias": np.array([WIDE, 0], kind)}


def rows(kind):
    return {"v": np.array([[WIDE, 1], [2, WIDE]], kind)}


def loss(objective, params, batch):
    return objective.loss(KEY, params, objective.init(KEY, params, batch), batch, np.array([WIDE, 1])).value


def stepped(objective, params, batch):
    algorithm = learning.trainer(objective, optax.sgd(1e-9))
    return algorithm.step(KEY, algorithm.init(KEY, params, batch), batch)[0].params


CALLS = {
    "conditional": lambda kind: energy.conditional(PAIR, pair(kind), SPINS, "s"),
    "matmul": lambda kind: energy.matmul(rows(kind)["v"], np.array([WIDE, 1], kind)),
    "exact": lambda kind: inference.exact_log_partition(PAIR, pair(kind)),
    "values": lambda kind: inference.free_energy(REAL, REAL.init(KEY), rows(kind)),
    "start": lambda kind: inference.gibbs_sweep(KEY, REAL, REAL.init(KEY), rows(kind), sweeps=0),
    "beta": lambda kind: inference.gibbs_sweep(KEY, PAIR, pair(kind), SPINS, beta=kind(WIDE)),
    "ladder": lambda kind: inference.temper(
        KEY, REAL, REAL.init(KEY), {"v": [rows(kind)["v"].tolist()] * 2}, [kind(WIDE), 1], sweeps=1
    ),
    "doubt": lambda kind: inference.doubt(
        KEY, PAIR, pair(kind), Evidence(SPINS, {"s": np.array([[True, False]] * 2)}), {"s": np.zeros((2, 2), kind)}
    ),
    "contrastive": lambda kind: loss(learning.Contrastive(PAIR), pair(kind), SPINS),
    "trainer's parameters": lambda kind: stepped(learning.PseudoLikelihood(PAIR), pair(kind), SPINS),
    "trainer's batch": lambda kind: stepped(learning.Contrastive(REAL), REAL.init(KEY), rows(kind)),
    "diagnostics": lambda kind: learning.diagnostics(PAIR, SPINS, SPINS, "s")(pair(kind)),
}


@pytest.mark.parametrize("name", CALLS)
def test_wide_integers_give_what_floats_do(name):
    same(CALLS[name](int), CALLS[name](float))


def test_training_reads_wide_integers_from_memory_lists_and_files(tmp_path):
    model = energy.bias(Block("s", Gaussian(), (1,)))
    model = energy.compose(bias=model, precision=energy.precision(model.block("s")))
    objective, optimiser, x = learning.PseudoLikelihood(model), optax.sgd(1), np.array([[WIDE], [2]])
    frozen = optax.chain(optimiser, optax.masked(optax.set_to_zero(), {"bias": False, "precision": True}))
    np.save(tmp_path / "x.npy", x)
    for data in (x, x.tolist(), np.load(tmp_path / "x.npy", mmap_mode="r")):
        found = learning.train(KEY, objective, frozen, {"bias": [0], "precision": [0]}, {"s": data}, epochs=1)
        assert_allclose(found["bias"], [WIDE / 2], rtol=1e-6)  # The gradient at 0 is minus the mean.


def test_narrow_integers_do_not_overflow():
    term, x = energy.quadratic(Block("v", Gaussian(), (2,))), np.uint8([200, 100])
    assert energy.total_energy(term, np.int8([[120, 100], [100, 120]]), {"v": x}) == 5_000_000
    assert energy.matmul(x, x) == 50_000
    means, shares = np.uint8([[200, 0], [0, 100]]), np.array([0.5, 0.5])
    same(models.rbm_from_mixture(means, shares, 2), models.rbm_from_mixture(means.astype(float), shares, 2.0))
    assert len(energy.lattice_edges(np.uint8([20, 20]))) == 760
    assert models.dense_potts(np.uint8(20), np.uint8(20)).init(KEY)["couplings"].shape == (400, 400)


@pytest.mark.parametrize("bonds", [np.int64([WIDE]), [WIDE], [10**30]], ids=repr)
def test_a_saved_model_keeps_wide_integers(tmp_path, bonds):
    checkpoints.save_model(tmp_path, PAIR, {"bonds": bonds, "bias": [0, 0]})
    assert_allclose(checkpoints.load_model(tmp_path)[1]["bonds"], [float(bonds[0])], rtol=1e-6)


def test_indices_among_a_terms_own_parameters_stay_integers():
    @dataclasses.dataclass(frozen=True)
    class Chosen(energy.Term):
        blocks = (PAIR.block("s"),)

        def init(self, key):
            return {"at": jnp.int32(1), "weight": jnp.zeros(())}

        def energy(self, params, state):
            return params["weight"] * state["s"][0][..., params["at"]]

    assert_array_equal(energy.total_energy(Chosen(), {"at": 1, "weight": WIDE}, SPINS), [WIDE, -WIDE])


BARE = {
    "mean_field": lambda params: inference.mean_field(RBM, params, X),
    "a list": lambda params: inference.free_energy(RBM, params, X.tolist()),
    "one zero": lambda params: inference.exact_log_partition(RBM, params, np.zeros(1)),
    "conditional": lambda params: energy.conditional(RBM, params, X, "h"),
    "Evidence": lambda params: energy.total_energy(RBM, params, Evidence(X)),
    "known": lambda params: inference.gibbs_mean(KEY, RBM, params, Evidence({"v": X}, X > 0)),
    "start": lambda params: inference.mean_field(RBM, params, {}, start=X),
    "state": lambda params: inference.gibbs_sweep(KEY, RBM, params, X),
    "anneal": lambda params: inference.anneal(KEY, RBM, params, X, [1]),
    "temper": lambda params: inference.temper(KEY, RBM, params, X[None], [1, 0.5]),
    "doubt": lambda params: inference.doubt(KEY, RBM, params, {"v": X}, X),
    "train": lambda params: learning.train(KEY, learning.Contrastive(RBM), optax.sgd(1), params, X, epochs=1),
    "trainer": lambda params: stepped(learning.Discriminative(RBM), params, X),
    "diagnostics": lambda params: learning.diagnostics(RBM, X, X),
}


@pytest.mark.parametrize("name", BARE)
def test_a_bare_array_is_refused_with_the_remedy(name):
    with pytest.raises(ValueError, match=r"dictionary by block name, as in \{'v': x\}"):
        BARE[name](RBM.init(KEY))
