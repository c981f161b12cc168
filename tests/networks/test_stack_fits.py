import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_jax import learning, models
from pgbm_jax.energy import Evidence, Gaussian, conditional
from pgbm_jax.inference import mean_field
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.networks import CDBN, CPGDN, Layer, Projection, network_params, with_params

KEY = jax.random.key(0)
MODELS = [
    models.convolutional_rbm(1, 6, 3, 2, visible=Gaussian()),
    models.convolutional_rbm(6, 8, 3, 2),
    models.convolutional_rbm(8, 8, 3, 2),
]
pytestmark = pytest.mark.optimised


def scenes(count, seed):
    """Noise with stripes in an 8 x 8 square, and where that is."""
    rng = np.random.default_rng(seed)
    inside = np.zeros((count, 16, 16), bool)
    for one in inside:
        top, left = 4 * rng.integers(3, size=2)
        one[top : top + 8, left : left + 8] = True
    stripes = np.where(np.arange(16) % 2, 1.5, -1.5)
    return np.float32(inside * stripes + rng.normal(0, 0.5, inside.shape))[..., None], inside


MAPS, INSIDE = scenes(100, 0)
NEW_MAPS, NEW_INSIDE = scenes(40, 1)


class Watched(learning.Stages):
    def __init__(self):
        self.begun = []

    def monitor(self, name, epochs, recipe=None):
        self.begun.append((name, epochs))
        return learning.Monitor()


@functools.partial(jax.jit, static_argnums=0)
def explained(model, params, maps):
    """The share of the maps' variance that their reconstruction from the inferred units explains."""
    rebuilt = conditional(model, params, mean_field(model, params, {"v": maps}, sweeps=3), "v")
    rebuilt = rebuilt.mean if isinstance(rebuilt, tuple) else rebuilt
    return 1 - ((rebuilt - maps) ** 2).mean() / maps.var((0, 1, 2)).mean()


@pytest.fixture(scope="module")
def deep():
    return CDBN.fit(KEY, MODELS, MAPS)


def lower(network, depth):
    return CDBN([(layer.model, layer.params) for layer in network.layers[:depth]])


@pytest.mark.slow
@pytest.mark.parametrize("at", range(3))
def test_every_layer_learns_to_explain_new_maps(deep, at):
    maps, _ = lower(deep, at).transform(NEW_MAPS)
    start = Layer(MODELS[at]).initial_params(KEY, Evidence({"v": maps}))
    assert explained(MODELS[at], start, maps) < 0.4 < 0.6 < explained(MODELS[at], deep.layers[at].params, maps)


@pytest.mark.slow
def test_a_stack_is_a_flax_module_with_gradients_in_every_layer(deep):
    gradient = jax.jit(jax.grad(lambda params: with_params(deep, params)(NEW_MAPS)[0].sum()))(network_params(deep))
    assert all(abs(gradient["layers"][at]["variables"]["weights"]).max() > 0 for at in range(3))


@pytest.mark.slow
def test_a_gate_on_two_pooled_layers_learns_from_a_few_hints(deep):
    hints = np.float32(INSIDE[:, ::4, ::4])
    hints[np.random.default_rng(0).random(hints.shape) < 0.8] = np.nan
    network = CPGDN.fit(KEY, lower(deep, 2), models.convolutional_pgbm(8, (4, 4), 3), MAPS, hints=hints)
    switches, _ = jax.jit(lambda network: network(NEW_MAPS))(network)
    assert ((switches > 0.5) == NEW_INSIDE[:, ::4, ::4]).mean() > 0.95


@pytest.mark.slow
def test_a_gate_learns_by_the_likelihood_alone(deep):
    gate, stages = models.convolutional_pgbm(6, (4, 4), 3), Watched()
    network = CPGDN.fit(KEY, MODELS[:1], gate, MAPS, stages=stages)
    assert stages.begun == [("layer-1", 20), ("gate", 20)]
    jax.tree.map(assert_array_equal, network.below.layers[0].params, deep.layers[0].params)
    maps, _ = network.below.transform(NEW_MAPS)
    start = Layer(gate).initial_params(KEY, Evidence({"v": maps}))
    assert explained(gate, start, maps) < 0.4 < 0.6 < explained(gate, network.gate.params, maps)


def test_what_lies_under_the_padding_changes_nothing():
    present = np.broadcast_to(np.arange(16) < 11, INSIDE[:10].shape)
    layer = Layer(MODELS[0], epochs=2)
    fits = [CDBN.fit(KEY, [layer], np.where(present[..., None], MAPS[:10], fill), present) for fill in (0, np.nan)]
    assert np.isfinite(fits[0].layers[0].params["weights"]).all()
    jax.tree.map(assert_array_equal, *map(network_params, fits))


class Rising(learning.Objective):
    def loss(self, key, params, carry, batch, weights):
        return learning.Loss(-params["switch_bias"].sum() * batch.values["v"].mean(), carry, {})


def test_a_layer_takes_its_own_start_objective_and_optimiser_behind_a_projection():
    model, stages = models.convolutional_pgbm(2, (1, 1), 1, visible=Gaussian()), Watched()
    start = jax.tree.map(lambda leaf: np.full(leaf.shape, 7.0), jax.eval_shape(model.init, KEY))
    gate = Layer(model, epochs=2, objective=Rising(), optimiser=optax.sgd(0.5), start=start, name="mine")

    def projection(maps, present):
        return Projection(maps[present].mean(0) - 3, np.ones((1, 2)))

    network = CPGDN.fit(KEY, [], gate, MAPS[:10], projection=projection, stages=stages)
    assert_allclose(network.gate.params["switch_bias"], 7 + 2 * 0.5 * 3, rtol=1e-5)
    assert_array_equal(network.gate.params["component0"]["weights"], 7)
    assert stages.begun == [("mine", 2)]


class Frozen(TrainingStage):
    def projections(self, model):
        return [optax.masked(optax.set_to_zero(), model.weight_mask())]


def test_a_layer_follows_a_training_stage_and_its_constraints():
    start, stages = MODELS[0].init(KEY), Watched()
    layer = Layer(MODELS[0], training=Frozen(epochs=2, batch_size=5), start=start)
    params = CDBN.fit(KEY, [layer], MAPS[:10], stages=stages).layers[0].params
    assert_array_equal(params["weights"], start["weights"])
    assert (params["hidden_bias"] < start["hidden_bias"]).all() and stages.begun == [("layer-1", 2)]


GATE = models.convolutional_pgbm(6, (2, 2), 1)


@pytest.mark.parametrize(
    ("below", "options", "message"),
    [
        ([MODELS[0], MODELS[2]], {}, "reads 8 channels, and what lies below it has 6"),
        (MODELS[:2], {}, "reads 6 channels, and what lies below it has 8"),
        (MODELS[:1], {"hints": INSIDE}, r"the shape \(100, 8, 8\)"),
        (MODELS[:1], {"present": INSIDE[0]}, "present needs"),
        ([models.convolutional_rbm(1, 6, 3)], {}, r"values in \[0, 1\]"),
        ([models.rbm(1, 6)], {}, "must be convolutional"),
    ],
)
def test_mistakes_are_refused_before_anything_trains(below, options, message):
    stages = Watched()
    with pytest.raises(ValueError, match=message):
        CPGDN.fit(KEY, below, GATE, MAPS, stages=stages, **options)
    assert not stages.begun
