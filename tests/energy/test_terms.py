import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgbm_jax import models
from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Categorical,
    Switch,
    bias,
    compose,
    conditional,
    conv,
    dense,
    gate,
    precision,
    total_energy,
)
from pgbm_jax.inference import exact_log_partition, mean_field, random_state
from tests import oracles
from tests.tiny import random_params, slow_except

V, H, Z = Block("v", Bernoulli(), (3,)), Block("h", Bernoulli(), (2,)), Block("z", Switch(), (3,))
MAP = Block("map", Bernoulli(), (None, None, 2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dense(V, V), "twice"),
        (lambda: dense(gate(V, Z, 0), Z), "twice"),
        (lambda: compose(a=bias(V), b=bias(Block("v", Bernoulli(), (4,)))), "both named"),
        (compose, "at least one"),
        (lambda: gate(V, H, 0), "cannot gate"),
        (lambda: gate(H, Z, 0), "must begin"),
        (lambda: gate(V, Z, 2), "no component 2"),
        (lambda: precision(V), "Gaussian"),
        (lambda: dense(MAP, H), "fixed size"),
        (lambda: conv(MAP, H, 3), "conv needs"),
        (lambda: dense(V, H, dtype="int8"), "dtype"),
        (lambda: Block("v", Bernoulli(), (0,)), "positive"),
    ],
)
def test_a_wrong_model_is_refused_when_it_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_blocks_that_share_a_term_are_not_updated_together():
    model = models.pgbm(3, (2, 2))
    with pytest.raises(ValueError, match="cannot be updated together"):
        mean_field(model, random_params(model), {"v": np.ones(3)}, order=[("h0", "z"), ("h1",)])


def test_models_are_values():
    assert {models.pgbm(3, (2, 2)), models.pgbm(3, (2, 2)), models.pgbm(3, (2, 1))} == {
        models.pgbm(3, (2, 2)),
        models.pgbm(3, (2, 1)),
    }


def test_bfloat16_products_have_the_gradient_of_plain_ones():
    exact, narrow = (models.pgbm(30, (20, 10), dtype=dtype) for dtype in ("float32", "bfloat16"))
    params, v = random_params(exact, scale=0.2), np.random.default_rng(0).random((8, 30))

    def gradient(model):
        return jax.jit(jax.grad(lambda params: (mean_field(model, params, {"v": v}, sweeps=2)["h0"] ** 2).sum()))(
            params
        )

    for plain, mixed in zip(*map(jax.tree.leaves, (gradient(exact), gradient(narrow))), strict=True):
        assert mixed.dtype == np.float32
        assert_allclose(mixed, plain, atol=0.02 * np.abs(plain).max())


def random_composition(rng):
    """A model, its blocks' states, and its energy written out again in NumPy."""
    inputs, components = int(rng.integers(1, 4)), int(rng.integers(2, 4))
    v, z = Block("v", Bernoulli(), (inputs,)), Block("z", Switch(components), (inputs,))
    others = [Block("a", Bernoulli(), (2,)), Block("b", Bernoulli(), (1,)), Block("c", Categorical(3))]
    states = {"v": oracles.binary_states(inputs), "z": oracles.one_hot_states(components, inputs)}
    states |= {"a": oracles.binary_states(2), "b": oracles.binary_states(1), "c": oracles.one_hot_states(3)}
    views = [(gate(v, z, r), lambda s, r=r: s["v"] * s["z"][..., r]) for r in range(components)]
    views.append((v, lambda s: s["v"]))
    hidden = [(block, lambda s, name=block.name: s[name]) for block in others]
    candidates = [(seen, other) for seen in views for other in hidden] + [hidden[:2], hidden[1:]]
    pairs = [candidates[at] for at in rng.choice(len(candidates), rng.integers(2, 7), replace=False)]
    singles = [views[0], *hidden]
    model = compose(
        **{f"dense{at}": dense(left[0], right[0]) for at, (left, right) in enumerate(pairs)},
        **{f"bias{at}": bias(view) for at, (view, _) in enumerate(singles)},
    )

    def energy(params, state):
        joined = [(a(state) @ params[f"dense{at}"] * b(state)).sum(-1) for at, ((_, a), (_, b)) in enumerate(pairs)]
        return -sum(joined) - sum(read(state) @ params[f"bias{at}"] for at, (_, read) in enumerate(singles))

    return model, states, energy


@pytest.mark.parametrize("seed", slow_except(range(6), 0, 1, 2))
def test_random_compositions_agree_with_enumeration(seed):
    model, states, energy = random_composition(np.random.default_rng(seed))
    params = random_params(model, seed)
    table = oracles.Table(lambda state: energy(params, state), **states)

    @jax.jit
    def derived(params):
        row = random_state(jax.random.key(seed), model)
        means = {name: conditional(model, params, row, name) for name in row}
        return row, means, total_energy(model, params, row), exact_log_partition(model, params)

    row, means, own_energy, log_partition = jax.device_get(derived(params))
    assert_allclose(own_energy, energy(params, row), atol=1e-5)
    assert_allclose(log_partition, table.log_partition(), atol=1e-4)
    for name, mean in means.items():
        assert_allclose(mean, table.mean(name, **{other: row[other] for other in row if other != name}), atol=1e-5)
