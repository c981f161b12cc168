"""The terms' own local fields, against those of plain autodiff."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgbm_jax import hardware, inference, models
from pgbm_jax.energy import (
    Block,
    Categorical,
    Conditioned,
    Context,
    Evidence,
    Gaussian,
    Spin,
    Switch,
    Term,
    affinity,
    bias,
    compose,
    lattice_edges,
    mixture,
    pairwise,
    quadratic,
)
from tests import compiled
from tests.tiny import random_params, slow_except

KEY = jax.random.key(0)
UNITS = 31  # Several tiles, of which the last begins within the one before.


@dataclasses.dataclass(frozen=True)
class Plain(Term):
    """The same energy without its `local_field`."""

    term: Term

    @property
    def blocks(self):
        return self.term.blocks

    def init(self, key):
        return self.term.init(key)

    def energy(self, params, state):
        return self.term.energy(params, state)

    def leaves(self):
        return self.term.leaves()


def block(unit, name="s"):
    return Block(name, unit, (UNITS,))


K, PLACES = Block("k", Categorical(2)), Block("u", Context(), (UNITS, 1))
MODELS = {
    "potts": models.dense_potts(UNITS, 9),
    "mixture": compose(all=quadratic(Block("t", Spin(), (2,)), block(Switch(3)), per=K), k=bias(K)),
    "gaussian": quadratic(block(Gaussian())),
    "affinity": compose(all=affinity(block(Categorical(3)), PLACES, damping=None), own=bias(block(Categorical(3)))),
    "held open": models.held_open(models.coupled_pgbm(UNITS, (2, 2), lattice_edges((UNITS,)))),
    "mixture of edges": mixture(pairwise(block(Categorical(17)), lattice_edges((UNITS,))), K),
    "mixture of matrices": mixture(quadratic(block(Spin())), K),
    "edges": models.potts(UNITS, 3, lattice_edges((UNITS,), periodic=True)),
}


@pytest.mark.parametrize("name", slow_except(MODELS, "potts", "affinity", "mixture of edges", "held open"))
def test_draws_and_means_are_those_of_autodiff(name, rng):
    model = MODELS[name]
    params = (
        random_params(model, scale=0.3) if name != "gaussian" else np.eye(UNITS) + rng.normal(0, 0.02, (UNITS,) * 2)
    )
    start = compiled.random_state(KEY, model, (2, 3))
    given = {"u": start.pop("u")} if name == "affinity" else {}
    for infer in (
        lambda model: inference.gibbs_sweep(KEY, model, params, start, given, sweeps=2),
        lambda model: compiled.mean_field(model, params, given, sweeps=1),
    ):
        jax.tree.map(lambda *both: assert_allclose(*both, atol=1e-4), infer(model), infer(Plain(model)))


def test_a_start_and_evidence_of_means_count_as_means():
    model = MODELS["potts"]
    params, means = (
        random_params(model),
        np.broadcast_to(np.random.default_rng(0).dirichlet([1] * 9, UNITS), (4, UNITS, 9)),
    )
    given = Evidence({"s": means}, {"s": np.arange(UNITS)[None] % 4 == 1})
    ours, plain = (inference.gibbs_sweep(KEY, one, params, {"s": means}, given)["s"] for one in (model, Plain(model)))
    assert_allclose(ours, plain)
    assert_allclose(ours[:, 1::4], means[:, 1::4], rtol=1e-6)


def test_a_huge_weight_within_a_tile_leaves_a_small_field_exact():
    model, matrix = quadratic(Block("s", Categorical(2), (3,))), np.zeros((6, 6))
    matrix[0, 2] = matrix[2, 0] = 1e12  # The first two units never both have their first state, as they do at first.
    matrix[2, 4] = matrix[4, 2] = 0.5
    start = np.eye(2)[[0, 0, 0]]
    conditioned = Conditioned(model, matrix, None)
    _, naturals = conditioned.sweep(KEY, conditioned.start({"s": start}), conditioned.groups())
    assert naturals["s"][0][1].tolist() == [-0.5, 0]


@pytest.mark.slow
def test_an_accelerators_dense_sweep_draws_each_site_from_its_conditional(monkeypatch):
    monkeypatch.setattr(hardware, "is_accelerated", lambda: True)
    model, chains = models.dense_potts(17, 3), 20_000
    params, start = random_params(model, scale=0.3), np.broadcast_to(np.eye(3)[np.arange(17) % 3], (chains, 17, 3))
    after = inference.gibbs_sweep(KEY, model, params, {"s": start})["s"]
    for site in (0, 5, 8, 9, 16):
        then = np.concatenate([after[:, :site], start[:, site:]], 1)
        chances = compiled.conditional(model, params, {"s": then}, "s")[:, site]
        assert_allclose(after[:, site].T @ chances / chains, chances.T @ chances / chains, atol=0.012)
