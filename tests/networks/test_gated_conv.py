import jax
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from pgbm_jax import inference
from pgbm_jax.energy import Bernoulli, Evidence, conditional
from pgbm_jax.networks import CDBN, GatedConv
from tests.tiny import slow_except

SHAPES = {(3,): (4, 9, 2), (3, 3): (4, 6, 5, 2)}


@pytest.mark.parametrize("kernel_size", slow_except(SHAPES, (3,)))
def test_it_is_its_energys_posterior_and_passes_the_true_gradient_down(kernel_size, rng):
    gate, x = GatedConv(2, 5, kernel_size, rngs=nnx.Rngs(0)), np.float32(rng.normal(size=SHAPES[kernel_size]))
    posterior = jax.jit(lambda x: inference.mean_field(gate.model, gate.params, {"v": x}, sweeps=3))(x)
    call = jax.jit(lambda x: gate(x))
    assert_allclose(call(x), posterior["h0"], atol=1e-6)
    assert_allclose(jax.jit(gate.switches)(x), posterior["z"][..., 0], atol=1e-6)
    assert call(x).shape == (*x.shape[:-1], 5) and 0.1 < call(x).mean() < 0.25
    assert_allclose(jax.vmap(call)(x), call(x), atol=1e-6)
    step = np.float32(0.01 * rng.normal(size=x.shape))
    slope = (jax.grad(lambda x: call(x).sum())(x) * step).sum()
    assert abs(slope) > 1e-3
    assert_allclose(slope, (call(x + step) - call(x - step)).sum() / 2, atol=1e-4)


def test_rngs_decide_the_start_and_flaxs_transforms_take_it():
    def filters(gate):
        return gate.params["component0"]["weights"]

    first, same, other = (filters(GatedConv(2, 3, 3, rngs=nnx.Rngs(seed))) for seed in (0, 0, 1))
    assert np.array_equal(first, same) and not np.array_equal(first, other)
    assert nnx.graphdef(GatedConv(2, 3, 3, rngs=nnx.Rngs(0))) == nnx.graphdef(GatedConv(2, 3, 3, rngs=nnx.Rngs(1)))
    definition, shapes = nnx.split(nnx.eval_shape(lambda: GatedConv(2, 3, 3, rngs=nnx.Rngs(0))))
    gate = nnx.jit(lambda rngs: GatedConv(2, 3, 3, rngs=rngs))(nnx.Rngs(0))
    assert jax.tree.structure(shapes) == jax.tree.structure(nnx.state(gate))
    assert_allclose(filters(nnx.merge(definition, nnx.state(gate))), first, atol=1e-6)


def test_padding_changes_nothing(rng):
    gate, x = GatedConv(2, 3, 3, rngs=nnx.Rngs(0)), np.float32(rng.normal(size=(2, 9, 2)))
    present = np.tile(np.arange(9) < 6, (2, 1))
    padded, cut = nnx.jit(lambda gate: (gate(x, present), gate(x[:, :6])))(gate)
    assert_allclose(padded[:, :6], cut, atol=1e-6)
    assert not padded[:, 6:].any()


def test_its_loss_learns_the_inputs_without_labels(rng):
    x = np.float32(rng.random((32, 12, 2)) < [0.1, 0.9])
    gate, rngs = GatedConv(2, 3, 3, visible=Bernoulli(), rngs=nnx.Rngs(0)), nnx.Rngs(1)
    optimiser = nnx.Optimizer(gate, optax.adam(optax.cosine_decay_schedule(0.1, 400)), wrt=nnx.Param)

    @nnx.jit
    def step(gate, optimiser, rngs):
        optimiser.update(gate, nnx.grad(lambda gate, rngs: gate.loss(x, rngs=rngs))(gate, rngs))

    @nnx.jit
    def reconstruction(gate):
        posterior = inference.mean_field(gate.model, gate.params, {"v": x}, sweeps=3)
        return conditional(gate.model, gate.params, posterior, "v").mean((0, 1))

    assert_allclose(reconstruction(gate), 0.5, atol=0.2)
    for _ in range(400):
        step(gate, optimiser, rngs)
    assert_allclose(reconstruction(gate), x.mean((0, 1)), atol=0.03)


@pytest.mark.slow
def test_its_layer_pretrains_signals_and_a_stack_refuses_them(rng):
    gate, x = GatedConv(2, 3, 3, rngs=nnx.Rngs(0)), np.float32(rng.normal(5, 1, (10, 8, 2)))
    params = gate.layer.fit(jax.random.key(0), Evidence({"v": x}))
    assert_allclose(inference.gibbs_sweep(jax.random.key(0), gate.model, params, {"v": x})["v"].mean(), 5, atol=0.7)
    with pytest.raises(ValueError, match="reads images"):
        CDBN.fit(jax.random.key(0), [gate.layer], x[:, None])


def test_other_kernels_and_inputs_are_refused():
    with pytest.raises(ValueError, match="kernel_size must be"):
        GatedConv(2, 3, (3, 5), rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match="'v'"):
        GatedConv(2, 3, 3, rngs=nnx.Rngs(0))(np.ones((4, 9, 5)))


@pytest.mark.parametrize("shape", [(0, 9, 2), (4, 0, 2)])
def test_an_empty_batch_is_refused(shape):
    gate = GatedConv(2, 3, 3, rngs=nnx.Rngs(0))
    for call in (gate, gate.switches, lambda x: gate.loss(x, rngs=nnx.Rngs(0))):
        with pytest.raises(ValueError, match="at least one example and one position"):
            call(np.ones(shape))
