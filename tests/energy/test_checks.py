"""A term that breaks the rule is refused by name, and every other is let through."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from pgbm_jax import inference, learning, models
from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Context,
    Edges,
    Evidence,
    Gaussian,
    Pooled,
    Spin,
    Switch,
    Term,
    affinity,
    bias,
    checks,
    compose,
    conditional,
    dense,
    gate,
    lattice_edges,
    neighbours,
    pairwise,
    total_energy,
)
from tests import oracles
from tests.coupled import coupled, states_of
from tests.tiny import slow_except

KEY = jax.random.key(0)
S, H, U = Block("s", Spin(), (9,)), Block("h", Bernoulli(), (2,)), Block("u", Bernoulli(), (2,))
EDGES = lattice_edges((3, 3))


@dataclasses.dataclass(frozen=True)
class Own(Term):
    """Its weight starts at zero, where any formula is affine."""

    context: tuple  # A name that a user's term may well have.
    formula: Any
    edges: Any = None

    @property
    def blocks(self):
        return self.context

    @property
    def graphs(self):
        return {} if self.edges is None else {"s": Edges(self.edges)}

    def init(self, key):
        return jnp.zeros(())

    def energy(self, params, state):
        return params * self.formula(**{name: statistics[0] for name, statistics in state.items()})


def bonds(s, **_):
    return -(s[..., EDGES[:, 0]] * s[..., EDGES[:, 1]]).sum(-1)


USES = {
    "log Z": lambda model, params: inference.exact_log_partition(model, params),
    "conditional": lambda model, params: conditional(model, params, {}, "s"),
    "mean-field": lambda model, params: inference.mean_field(model, params, {}),
    "jitted sweep": lambda model, params: jax.jit(lambda p: inference.gibbs_sweep(KEY, model, p, {}))(params),
    "annealing": lambda model, params: inference.annealed_log_partition(KEY, model, params),
    "training": lambda model, params: learning.train(
        KEY, learning.Contrastive(model), optax.sgd(0.1), params, {"s": np.ones((4, 9))}, epochs=1, batch_size=4
    ),
}


@pytest.mark.parametrize("use", USES)
def test_an_ising_term_without_its_graph_is_refused_by_name(use):
    model = compose(lattice=compose(bonds=Own((S,), bonds)))
    with pytest.raises(ValueError, match=r"(?s)'lattice.bonds' \(Own\) is not affine in the block 's'.*use pairwise"):
        USES[use](model, model.init(KEY))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda s, **_: jnp.tanh(s).sum(-1), "not affine"),
        (lambda s, **_: (s > 0).sum(-1), "not affine"),
        (lambda s, **_: jax.lax.stop_gradient(s[..., 0]), "not affine"),
        (lambda s, **_: s.sum(-1) + 0.01 * s[..., 0] * s[..., 1], "not affine"),
        (lambda s, **_: s.sum(), r"energies of shape \(\) for a batch"),
        (lambda s, h: s.sum(-1) * h.sum(-1), "reads 'h', which its `blocks` leaves out"),
    ],
)
def test_other_faults_are_named(formula, message):
    model = compose(own=Own((S,), formula), bias=bias(H))
    with pytest.raises(ValueError, match=message):
        inference.gibbs_sweep(KEY, model, model.init(KEY), {"s": np.ones((3, 9))})


def test_a_term_that_declares_its_graph_is_exact_unless_an_edge_is_missing():
    table = oracles.Table(lambda state: 0.5 * bonds(**state), s=states_of(Spin(), 9))
    model = Own((S,), bonds, EDGES)
    assert_allclose(inference.exact_log_partition(model, 0.5), table.log_partition(), atol=1e-4)
    spins = inference.gibbs_sweep(KEY, model, 0.5, inference.random_state(KEY, model, (5000,)), sweeps=30)
    assert_allclose(0.5 * bonds(**spins).mean(), table.probabilities() @ table.energies, atol=0.1)
    with pytest.raises(ValueError, match="joins units of 's' that its graph does not"):
        inference.gibbs_sweep(KEY, Own((S,), bonds, EDGES[:1]), 0.5, {})


def test_a_block_that_is_given_or_enumerated_may_be_read_in_any_way():
    def formula(u, s):
        return (u[..., 0] - u[..., 1]) ** 2 * s.sum(-1)

    model = Own((U, S), formula)
    table = oracles.Table(lambda state: 0.3 * formula(**state), u=oracles.binary_states(2), s=states_of(Spin(), 9))
    u = np.array([1.0, 0.0])
    assert_allclose(total_energy(model, 0.3, {"u": u, "s": np.ones(9)}), 2.7, rtol=1e-5)
    assert_allclose(conditional(model, 0.3, {"u": u}, "s"), table.mean("s", u=u), rtol=1e-5)
    assert_allclose(inference.exact_log_partition(model, 0.3), table.log_partition(), rtol=1e-5)
    with pytest.raises(ValueError, match=r"context=\('u',\)"):
        inference.mean_field(model, 0.3, Evidence({"u": u}, {"u": np.array([True, False])}))


def test_a_term_that_cannot_be_checked_warns_and_runs():
    class NoStart(Own):
        def init(self, key):
            raise NotImplementedError("Its weights come from a file.")

    with pytest.warns(UserWarning, match="NoStart is affine could not be checked.*from a file"):
        assert_allclose(conditional(NoStart((H,), lambda h: h.sum(-1)), 0.0, {}, "h"), 0.5)


@pytest.mark.parametrize(
    ("model", "map_shape"),
    [
        (models.supervised_pgbm(3, (2, 2), 3, visible=Gaussian(), dtype="bfloat16"), ()),
        (models.convolutional_rbm(2, 2, 3, 2), (4, 3)),
        *((coupled(seed).model, coupled(seed).map_shape) for seed in (1, 5, 6)),
    ],
)
def test_the_librarys_own_terms_pass(model, map_shape):
    for leaf in {type(leaf): leaf for _, leaf in model.leaves()}.values():
        assert checks.faults(leaf, model.blocks, 1, map_shape) == {}


def test_a_context_must_be_given_and_cannot_be_sampled():
    model = models.conditional_rbm(3, 2, 2)
    with pytest.raises(ValueError, match="context 'u' must be given in full"):
        inference.mean_field(model, model.init(KEY), {"v": np.ones(3)})
    with pytest.raises(ValueError, match="nothing to model"):
        learning.Contrastive(model).init(KEY, model.init(KEY), {"u": np.ones((1, 2))})
    model = affinity(H, Block("v", Bernoulli(), (2, 3)))
    with pytest.raises(ValueError, match="reads 'v' as a context"):
        inference.gibbs_sweep(KEY, model, model.init(KEY), {})


@dataclasses.dataclass(frozen=True)
class Network(Term):
    network: nn.Module

    @property
    def blocks(self):
        return U, H

    def init(self, key):
        return self.network.init(key, jnp.zeros(U.shape))

    def energy(self, params, state):
        return -(self.network.apply(params, state["u"][0]) * state["h"][0]).sum(-1)


@pytest.mark.parametrize(
    "negative",
    slow_except(
        [learning.ContrastiveDivergence(), learning.PersistentChains(), learning.ParallelTempering(3, steps=3)],
        learning.ContrastiveDivergence(),
    ),
)
def test_a_network_of_the_context_learns_exclusive_or(negative):
    model = compose(network=Network(nn.Sequential([nn.Dense(16), jnp.tanh, nn.Dense(2)])))
    u = np.tile(oracles.binary_states(2), (10, 1))
    data = {"u": u, "h": np.stack([u.sum(1) == 1, u.sum(1) != 1], 1).astype(float)}

    def train(**context):
        objective = learning.Contrastive(model, negative=negative, **context)
        return learning.train(KEY, objective, optax.adam(0.05), model.init(KEY), data, epochs=60, batch_size=20)

    assert_allclose(conditional(model, train(context=("u",)), {"u": u}, "h"), data["h"], atol=0.2)
    with pytest.raises(ValueError, match=r"(?s)'network' \(Network\) is not affine in the block 'u'.*context=\('u',\)"):
        train()


MAP = Block("z", Switch(2), (None, None))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pairwise(S, [[0, 9]]), "ends at unit 9"),
        (lambda: pairwise(S, [[0, -1]]), "run from -1"),
        (lambda: pairwise(S, [[3, 3]]), "joins unit 3 to itself"),
        (lambda: pairwise(S, EDGES.T), r"shape \[edges, 2\]"),
        (lambda: pairwise(S, EDGES * 1.0), "must be integers"),
        (lambda: pairwise(MAP, EDGES), "Use neighbours"),
        (lambda: pairwise(gate(S, Block("z", Switch(2), (9,)), 0), EDGES), "whole Block"),
        (lambda: jax.jit(lambda edges: pairwise(S, edges).init(KEY))(EDGES), "outside jit"),
        (lambda: total_energy(pairwise(S, EDGES), np.ones(3), {"s": np.ones(9)}), r"shape \(12,\), not \(3,\)"),
        (lambda: dense(S, S), "pairwise, neighbours or affinity"),
        (lambda: neighbours(S), "Use pairwise"),
        (lambda: neighbours(MAP, [(1,)]), "a step for each None"),
        (lambda: neighbours(MAP, [(0, 0)]), "none all zeros"),
        (lambda: neighbours(MAP, [(0.5, 1)]), "whole numbers"),
        (lambda: neighbours(MAP, damping=1), "damping"),
        (lambda: neighbours(Block("h", Pooled(2), (None, None, 2))), "pool by pool"),
        (lambda: neighbours(MAP, context=Block("u", Context(), (None, None))), "an axis of features"),
        (lambda: affinity(S, Block("u", Context(), (9, 2)), width=0), "must be positive"),
    ],
)
def test_a_coupling_that_cannot_be_is_refused_as_it_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()
