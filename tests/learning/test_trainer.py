import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from optax import contrib

from pgbm_jax import learning, models
from tests import compiled

KEY = jax.random.key(0)
MODEL = models.rbm(6, 4)
DATA = {"v": np.tile(np.float32([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]), (10, 1))}
assert_close = functools.partial(jax.tree.map, functools.partial(assert_allclose, atol=1e-5))


def test_steps_agree_under_jit_scan_and_vmap():
    objective = learning.Contrastive(MODEL, negative=learning.PersistentChains(chains=7))
    algorithm = learning.trainer(objective, optax.sgd(0.1, 0.9))

    def scanned(key):
        state = algorithm.init(key, MODEL.init(key), DATA)
        return jax.lax.scan(lambda state, key: algorithm.step(key, state, DATA), state, jax.random.split(key, 3))

    keys = jax.random.split(KEY)
    states, metrics = jax.jit(jax.vmap(scanned))(keys)
    state = jax.jit(algorithm.init)(keys[1], MODEL.init(keys[1]), DATA)
    for key in jax.random.split(keys[1], 3):
        state, last = jax.jit(algorithm.step)(key, state, DATA)
    assert_close(jax.tree.map(lambda array: array[1], states), state)
    assert_close({name: values[1, -1] for name, values in metrics.items()}, {"reconstruction": last["reconstruction"]})
    assert not np.allclose(*states.params["weights"])


@pytest.mark.parametrize("rows", [3, 20])
def test_the_chains_keep_their_number_in_any_batch(rows):
    algorithm = learning.trainer(learning.Contrastive(MODEL, negative=learning.PersistentChains(2, 7)), optax.sgd(1))
    state = jax.eval_shape(algorithm.init, KEY, MODEL.init(KEY), {"v": DATA["v"][:5]})
    state, _ = jax.eval_shape(algorithm.step, KEY, state, {"v": DATA["v"][:rows]})
    assert [chain.shape for chain in jax.tree.leaves(state.carry)] == [(7, 4), (7, 6)]


class Squares(learning.Objective):
    def loss(self, key, params, carry, batch, weights):
        return learning.Loss((weights[:, None] * (batch - params) ** 2).sum() / weights.sum(), carry, {})


def test_rows_of_no_weight_do_not_count():
    algorithm = learning.trainer(Squares(), optax.sgd(0.5))
    batch = np.float32([[1, 2], [3, 4], [50, 60]])
    state, _ = algorithm.step(KEY, algorithm.init(KEY, np.zeros(2), batch), batch, np.array([1, 1, 0]))
    assert_allclose(state.params, [2, 3], rtol=1e-6)


ADVERSARY = optax.chain(contrib.normalize(), optax.sgd(1e-3))
OPTIMISERS = {
    "noisy_sgd": lambda: optax.noisy_sgd(0.1, 1e-4, key=0),
    "lbfgs": optax.lbfgs,
    "backtracking": lambda: optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(10)),
    "polyak_sgd": optax.polyak_sgd,
    "plateau": lambda: optax.chain(optax.sgd(0.1), contrib.reduce_on_plateau()),
    "momo": contrib.momo,
    "sophia": lambda: contrib.sophia(0.1, b1=0.5, gamma=50.0, weight_decay=0),
    "sam": lambda: optax.chain(optax.clip(9), contrib.sam(optax.sgd(0.1), ADVERSARY, opaque_mode=True)),
    "accumulated": lambda: optax.MultiSteps(optax.polyak_sgd(), 2),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_any_optimiser_finds_a_minimum(name):
    rows = np.tile(np.float32([1, -2]), (4, 1))
    found = learning.train(KEY, Squares(), OPTIMISERS[name](), jnp.zeros(2), rows, epochs=100, batch_size=2)
    assert_allclose(found, [1, -2], atol=0.05)


def test_lookahead_trains_its_pair_of_parameters():
    start = optax.LookaheadParams.init_synced(jnp.zeros(2))
    found = learning.train(KEY, Squares(), optax.lookahead(optax.sgd(0.2), 2, 0.5), start, np.ones((2, 2)), epochs=40)
    assert_allclose(found.slow, 1, atol=0.01)


def test_an_optimisers_own_error_is_not_hidden():
    def update(updates, state, params, *, temperature, **_):
        return updates, state

    algorithm = learning.trainer(Squares(), optax.GradientTransformationExtraArgs(lambda _: (), update))
    with pytest.raises(TypeError, match="temperature"):
        algorithm.step(KEY, algorithm.init(KEY, np.zeros(6), DATA["v"]), DATA["v"])


def test_an_optimiser_that_reads_the_loss_raises_the_likelihood():
    """The energy gap is often below zero, and Polyak's step on it would then go uphill."""
    start = MODEL.init(KEY)
    start["weights"] *= 10
    objective = learning.combine((1, learning.Contrastive(MODEL)))
    params = learning.train(KEY, objective, optax.polyak_sgd(), start, DATA, epochs=200)
    assert compiled.exact_log_partition(MODEL, params, DATA).mean() - compiled.exact_log_partition(MODEL, params) > -1.5
