import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_experiments.digits import configure
from pgbm_jax import learning
from pgbm_jax.classifiers import MODELS, convolutional, fit_classifier
from pgbm_jax.data import Part
from pgbm_jax.data.dataset import assemble
from tests import samples

BARS = samples.bars()
DATA = assemble({part: (BARS[f"x_{part}"], BARS[f"y_{part}"]) for part in ("train", "valid", "test")}, "bars")


@functools.cache
def fitted(model, labels=0, **flags):
    data = DATA.keeping_labels(labels, 0) if labels else DATA
    settings = configure(**samples.TINY | {"model": model} | flags).classifier
    return fit_classifier(settings, data.train, data.valid, data.classes)


def accuracy(classifier):
    return (classifier.predict(BARS["x_test"]) == BARS["y_test"]).mean()


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_and_treats_each_example_by_itself(model):
    classifier, x = fitted(model, 30 * model.startswith("semi")), BARS["x_test"]
    assert accuracy(classifier) > 0.9
    for infer in (classifier.predict_proba, classifier.features, *[classifier.switches] * classifier.is_gated):
        whole = infer(x)
        assert_allclose(infer(x[::-1])[::-1], whole, atol=1e-5)
        assert_allclose(infer(x[7:8]), whole[7:8], atol=1e-5)


def test_gibbs_inference_differs_from_mean_field_and_is_as_independent_of_the_batch():
    mean_field, x = fitted("supervised-pgbm"), BARS["x_test"]
    gibbs = dataclasses.replace(mean_field, settings=dataclasses.replace(mean_field.settings, inference="gibbs"))
    assert_allclose(gibbs.switches(x[5:9]), gibbs.switches(x)[5:9], atol=1e-5)
    assert 1e-3 < np.abs(gibbs.switches(x) - mean_field.switches(x)).mean() < 0.1


@pytest.mark.parametrize(
    "flags",
    [
        {"negative": "pcd", "hidden": (12, 4, 4)},
        {"negative": "tempering"},
        {"precision": "bfloat16", "discriminative_weight": 1.0},
    ],
    ids=str,
)
@pytest.mark.slow
def test_other_recipes_learn_too(flags):
    assert accuracy(fitted("supervised-pgbm", **flags)) > 0.9


@pytest.mark.parametrize("preset", ["authors-back-rand", "authors-back-image"])
@pytest.mark.slow
def test_the_authors_recipe_makes_a_few_updates(preset):
    settings = configure(preset=preset, model="pgbm", epochs=2, pretrain_epochs=2).classifier
    assert (settings.hidden, settings.training.negative_steps, settings.training.batch_size) == ((500, 500), 5, 200)
    assert accuracy(fit_classifier(settings, DATA.train, DATA.valid, DATA.classes)) > 0.9


def test_unlabelled_rows_reach_the_semi_supervised_model_only():
    weights = {
        model: fitted(model, 30).energy[1]["component0"]["weights"]
        for model in ("supervised-pgbm", "semi-supervised-pgbm")
    }
    ignoring = fitted("semi-supervised-pgbm", 30, unlabelled_weight=0.0).energy[1]["component0"]["weights"]
    assert np.abs(weights["semi-supervised-pgbm"] - weights["supervised-pgbm"]).max() > 1e-3
    assert np.abs(weights["semi-supervised-pgbm"] - ignoring).max() > 1e-3


def test_self_training_refits_only_the_read_out():
    plain, again = fitted("semi-supervised-pgbm", 30), fitted("semi-supervised-pgbm", 30, self_training=0.5)
    jax.tree.map(assert_array_equal, plain.params["energy"], again.params["energy"])
    assert not np.allclose(plain.params["svm"]["weights"], again.params["svm"]["weights"])
    assert accuracy(again) > 0.9


def test_a_self_trained_convnet_makes_about_as_many_updates_as_its_teacher():
    epochs = {}

    class Recording(learning.Stages):
        def monitor(self, name, count, recipe=None):
            epochs[name] = count
            return learning.Monitor()

    data = DATA.keeping_labels(len(DATA.train.y) // 4, 0)
    settings = configure(**samples.TINY | {"model": "cnn", "conv_epochs": 39, "self_training": 1.0}).classifier
    assert accuracy(fit_classifier(settings, data.train, data.valid, data.classes, Recording())) > 0.9
    assert epochs == {"network": 39, "network-self-trained": 10}


def test_the_convolutional_models_have_a_like_size_and_the_gate_can_be_held_open():
    sizes = [sum(leaf.size for leaf in jax.tree.leaves(fitted(model).params)) for model in ("cnn", "conv-pgbm")]
    assert sizes[0] < sizes[1] < 1.25 * sizes[0]
    assert (
        fitted("conv-pgbm", conv_open_gate=True, conv_shift=1, conv_quarter_turns=True).switches(BARS["x_test"]) == 1
    ).all()
    assert fitted("conv-pgbm").switches(BARS["x_test"]).std() > 0.01


def test_the_gated_image_is_withheld_from_half_of_the_examples_and_the_image_from_none():
    class Echo:
        def loss(self, key, params, carry, batch, weights):
            return batch[0]

    batch = (jnp.ones((400, 2, 2, 6)), None)
    seen = convolutional._BothViews(Echo()).loss(jax.random.key(0), None, None, batch, np.ones(400))
    assert (seen[..., 3:] == 1).all()
    assert (seen[..., :3] == seen[:, :1, :1, :1]).all()
    assert 0.4 < seen[..., :3].mean() < 0.6


def test_the_gate_for_photographs_shuts_out_a_smooth_background(rng):
    ink = np.broadcast_to(np.eye(12, dtype=bool)[rng.integers(12, size=600), :, None, None], (600, 12, 12, 1))
    background = rng.uniform(0.1, 0.6, (600, 1, 1, 1)) + np.linspace(0, 0.2, 12)[:, None]
    images = np.maximum(ink, background).astype(np.float32)
    settings = configure(model="conv-pgbm", preset="back-image").classifier
    gate = convolutional.train_gate(jax.random.key(0), settings, images, learning.Stages())
    switches = np.asarray(convolutional.switches(settings, gate, images))
    assert switches[ink].mean() > 0.8
    assert switches[~ink].mean() < 0.2
    np.testing.assert_allclose(gate["component0"]["weights"].sum((0, 1, 2)), 0, atol=1e-4)


@pytest.mark.slow
def test_gaussian_units_take_constant_huge_and_unscaled_columns():
    def spoilt(part):
        rows = part.x.reshape(len(part.x), -1) * np.logspace(-20, 30, 64) + 5e-20
        return Part(np.column_stack([rows, np.full(len(rows), 7.0)]), part.y)

    settings = configure(**samples.TINY | {"visible": "gaussian", "pretrain_learning_rate": 0.01}).classifier
    classifier = fit_classifier(settings, spoilt(DATA.train), spoilt(DATA.valid), DATA.classes)
    assert (classifier.predict(spoilt(DATA.test).x) == BARS["y_test"]).mean() > 0.9
    assert np.isfinite(classifier.predict_proba(np.full((1, 65), 1e35))).all()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 63)), r"shape \(8, 8\)"),
        (np.zeros((2, 4, 16)), "shape"),
        (np.full((2, 64), np.nan), "NaN"),
        (np.full((2, 64), 9.0), "outside"),
    ],
)
def test_a_bad_input_is_refused(x, message):
    with pytest.raises(ValueError, match=message):
        fitted("rbm").predict(x)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "dbn"}, "model must be one of"),
        ({"hidden": (30, 4)}, "more than pretrain_hidden"),
        ({"hidden": (12,)}, "two or more components"),
        ({"learning_rate": float("nan")}, "learning_rate must be above 0"),
        ({"pretrain_hidden": 10**8}, "past the limit"),
        ({"model": "cnn", "visible": "gaussian"}, "no gaussian units"),
        ({"rate": 1}, "no setting rate"),
    ],
)
def test_bad_settings_are_refused(flags, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(configure(**samples.TINY | flags).classifier, DATA.train, DATA.valid, DATA.classes)


def test_a_warp_moves_whole_pixels_about_the_centre():
    image, keys = jnp.arange(81.0).reshape(9, 9, 1), jax.random.split(jax.random.key(0), 50)
    still, warped = (
        jax.vmap(convolutional._Augmented(None, 0, warp, False)._moved, (0, None))(keys, image) for warp in (0.0, 0.2)
    )
    assert (still == image).all()
    assert np.isin(warped, image).all()
    assert (warped[:, 4, 4] == image[4, 4]).all()
    assert (warped[:, 0, 0] != image[0, 0]).mean() > 0.5
