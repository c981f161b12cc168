import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_experiments.digits import configure
from pgbm_jax import learning
from pgbm_jax.classifiers import MODELS, Settings, Task, Training, fit_classifier
from pgbm_jax.classifiers.read_outs import convnet
from pgbm_jax.data import Part
from pgbm_jax.networks.augmentation import Augmented
from tests import samples
from tests.classifiers.fits import BARS, DATA, fitted, settings_of


def accuracy(classifier):
    return (classifier.predict(BARS["x_test"]) == BARS["y_test"]).mean()


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns(model):
    assert accuracy(fitted(model)) > 0.9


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
def test_other_recipes_learn_too(flags):
    assert accuracy(fitted("supervised-pgbm", **flags)) > 0.9


@pytest.mark.parametrize("preset", ["authors-back-rand", "authors-back-image"])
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
    settings = configure(**samples.tiny(model="cnn", conv_epochs=39, self_training=1.0)).classifier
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
    seen = convnet._Withheld(Echo(), 1, 0.5).loss(jax.random.key(0), None, None, batch, np.ones(400))
    assert (seen[..., 3:] == 1).all()
    assert (seen[..., :3] == seen[:, :1, :1, :1]).all()
    assert 0.4 < seen[..., :3].mean() < 0.6


def test_the_gate_for_photographs_shuts_out_a_smooth_background(rng):
    ink = np.broadcast_to(np.eye(12, dtype=bool)[rng.integers(12, size=600), :, None, None], (600, 12, 12, 1))
    background = rng.uniform(0.1, 0.6, (600, 1, 1, 1)) + np.linspace(0, 0.2, 12)[:, None]
    images = np.maximum(ink, background).astype(np.float32)
    features = configure(model="conv-pgbm", preset="back-image").classifier.parts().features
    rows = Part(images, None)
    gate = features.fit(Task(rows, rows, 0, 0, learning.Stages()), None)
    switches = np.asarray(features.switches(gate, images, None))
    assert switches[ink].mean() > 0.8
    assert switches[~ink].mean() < 0.2
    np.testing.assert_allclose(gate["component0"]["weights"].sum((0, 1, 2)), 0, atol=1e-4)


def test_gaussian_units_take_constant_huge_and_unscaled_columns():
    def spoilt(part):
        rows = part.x.reshape(len(part.x), -1) * np.logspace(-20, 30, 64) + 5e-20
        return Part(np.column_stack([rows, np.full(len(rows), 7.0)]), part.y)

    settings = configure(**samples.tiny(visible="gaussian", pretrain_learning_rate=0.01)).classifier
    classifier = fit_classifier(settings, spoilt(DATA.train), spoilt(DATA.valid), DATA.classes)
    assert (classifier.predict(spoilt(DATA.test).x) == BARS["y_test"]).mean() > 0.9
    assert np.isfinite(classifier.predict_proba(np.full((1, 65), 1e35))).all()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 63)), r"shape \(8, 8\)"),
        (np.zeros((2, 4, 16)), "shape"),
        (np.full((2, 64), np.nan), "NaN"),
        (np.full((2, 64), 9.5), "outside"),
        (np.full((2, 64), 9.0), "reaches 9"),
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
        ({"model": "cnn", "conv_hidden": (128, 40000, 40000)}, "past the limit"),
        ({"model": "cnn", "conv_channels": (4096,) * 9}, "past the limit"),
        ({"model": "rbm-dn1", "stack_hidden": (8, 40000, 40000)}, "past the limit"),
        ({"generative_weight": 0.0}, "leaves no loss"),
        ({"model": "discrbm", "generative_weight": 0.0, "discriminative_weight": 0.0}, "leaves no loss"),
        ({"model": "cnn", "visible": "gaussian"}, "does not use --visible"),
        ({"rate": 1}, "no setting rate"),
    ],
)
def test_bad_settings_are_refused(flags, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(configure(**samples.tiny(**flags)).classifier, DATA.train, DATA.valid, DATA.classes)


def test_a_warp_moves_whole_pixels_about_the_centre():
    image, keys = jnp.arange(81.0).reshape(9, 9, 1), jax.random.split(jax.random.key(0), 50)
    still, warped = (jax.vmap(Augmented(None, 0, warp, False).moved, (0, None))(keys, image) for warp in (0.0, 0.2))
    assert (still == image).all()
    assert np.isin(warped, image).all()
    assert (warped[:, 4, 4] == image[4, 4]).all()
    assert (warped[:, 0, 0] != image[0, 0]).mean() > 0.5


@pytest.mark.parametrize("model", ["imrbm", "supervised-pgbm"])
def test_an_open_gate_holds_every_switch_in_training_and_after(model):
    held = fitted(model, open_gate=True, weight_decay=0.0)
    assert (held.switches(BARS["x_test"]) == 1).all() and accuracy(held) > 0.9
    shorter = fitted(model, open_gate=True, weight_decay=0.0, epochs=0)
    after, before = (classifier.energy[1] for classifier in (held, shorter))
    assert_array_equal(after["component1"]["weights"], before["component1"]["weights"])
    assert not np.allclose(after["component0"]["weights"], before["component0"]["weights"])


def refitted(start, model, **flags):
    return fit_classifier(settings_of(model, **flags), DATA.train, DATA.valid, DATA.classes, start=start)


@pytest.mark.parametrize(
    ("model", "slot", "rates"),
    [
        ("pgbm-dn1", "stack", ["stack_learning_rate", "learning_rate"]),
        ("conv-pgbm", "network", ["conv_learning_rate", "conv_gate_learning_rate"]),
    ],
)
def test_a_start_is_continued_in_both_parts(model, slot, rates):
    start, crawl = fitted(model), dict.fromkeys(rates, 1e-9)
    going_on = refitted(start, model, seed=5, **crawl)
    for name in ("energy", slot):
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), going_on.params[name], start.params[name])


def test_a_start_leaves_its_read_out_behind():
    stacked = refitted(fitted("supervised-pgbm"), "pgbm-dn1")
    assert stacked.params.keys() == {"energy", "stack"} and accuracy(stacked) > 0.9


def test_an_rbm_starts_a_gated_model_as_its_own_pretraining_would():
    rbm = fitted("rbm")
    jax.tree.map(assert_array_equal, refitted(rbm, "pgbm").params, fitted("pgbm").params)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [("pgbm", {"hidden": (10, 4)}, "another model or size"), ("pgbm", {"visible": "gaussian"}, "Gaussian")],
)
def test_a_start_that_does_not_fit_is_refused(model, flags, message):
    with pytest.raises(ValueError, match=message):
        refitted(fitted("pgbm"), model, **flags)


def test_a_setting_that_the_model_does_not_use_is_refused():
    with pytest.raises(ValueError, match=r"(?s)\(model=rbm\) does not use epochs.*does not use sweeps"):
        Settings(model="rbm", pretrain_hidden=8, training=Training(epochs=2), sweeps=9)
    assert {"conv_epochs", "blur"} <= Settings(model="rbm").unused() - Settings(model="blur-cnn").unused()
