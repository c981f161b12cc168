"""The contrastive gradient of random compositions with couplings, against that of the exact likelihood."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from pgbm_jax import inference, learning, models
from pgbm_jax.energy import lattice_edges
from tests import compiled
from tests.coupled import SEEDS, coupled, exact_gradient

KEY, ROWS = jax.random.key(0), 20_000


class Sampled(learning.Inference):
    def infer(self, key, data):
        start = data.values(data.start())
        drawn = inference.gibbs_sweep(key, data.model, data.params, start, data.evidence, sweeps=10)
        return learning.Posterior(data.start(drawn), naturals={})


def gradient(objective, params, batch, steps=1):
    def step(carry, key):
        def loss(params):
            return objective.loss(key, params, carry, batch, np.ones(ROWS))[:2]

        return jax.grad(loss, has_aux=True)(params)[::-1]

    run = jax.jit(lambda: jax.lax.scan(step, objective.init(KEY, params, batch), jax.random.split(KEY, steps))[1])
    return jax.tree.map(lambda each: each[-1], run())


@pytest.mark.parametrize(
    ("negative", "seed"),
    [
        (learning.PersistentChains(), 3),
        (learning.ContrastiveDivergence(40), 0),
        *(pytest.param(learning.PersistentChains(), seed, marks=pytest.mark.slow) for seed in SEEDS if seed != 3),
        *(pytest.param(learning.ContrastiveDivergence(40), seed, marks=pytest.mark.slow) for seed in SEEDS[3::3]),
        pytest.param(learning.ParallelTempering(2), 2, marks=pytest.mark.slow),
    ],
    ids=lambda value: str(value).partition("(")[0],
)
def test_the_gradient_is_that_of_the_likelihood(negative, seed):
    case = coupled(seed)
    row = case.table.states["s"][len(case.table.energies) // 3]
    seen = case.table.matching({"s": row})
    batch = {name: np.broadcast_to(value, (ROWS, *value.shape)) for name, value in {"s": row, **case.context}.items()}
    objective = learning.Contrastive(case.model, Sampled(), negative)
    found = gradient(objective, case.params, batch, 1 if negative.reconstructs else 40)
    positions = np.prod(case.map_shape)
    exact = exact_gradient(case, lambda energies: logsumexp(-energies) - logsumexp(-energies[seen]))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(exact), strict=True):
        assert_allclose(positions * ours, theirs, atol=0.06)


@pytest.mark.slow
def test_one_step_of_contrastive_divergence_leaves_coupled_units_in_equilibrium():
    model = models.ising(16, lattice_edges((4, 4), periodic=True), 0.3)
    params = model.init(KEY)
    spins = inference.gibbs_sweep(KEY, model, params, compiled.random_state(KEY, model, (ROWS,)), sweeps=50)
    assert_allclose(gradient(learning.Contrastive(model), params, spins)["bonds"], 0, atol=0.04)
