import contextlib
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_experiments import digits, predict
from pgbm_jax.classifiers import Settings
from pgbm_jax.classifiers.features.figure_ground import segment
from pgbm_jax.data.unseen_clutter import KINDS
from pgbm_jax.estimators import PGBMClassifier, _images
from pgbm_jax.support import configs
from pgbm_jax.support.configs import UnusedSettingsError
from pgbm_jax.workdir import Workdir
from tests import samples
from tests.classifiers.fits import BARS, fitted

CLEAN = np.stack([BARS["x_train"][BARS["y_train"] == label].min(0) == 1 for label in (3, 5, 9)]).astype(np.float32)
CLEAN_TEST = CLEAN[np.searchsorted([3, 5, 9], BARS["y_test"])]


@functools.cache
def squares():
    """Squares at random places, away from the frame."""
    images = np.zeros((400, 12, 12, 1), np.float32)
    for image, (top, left) in zip(images, np.random.default_rng(0).integers(1, 7, (400, 2)), strict=True):
        image[top : top + 5, left : left + 5] = 1
    return images


@pytest.mark.parametrize("is_light", [False, True])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_the_first_segmentation_finds_the_figure_and_a_plain_ground(is_light, is_noisy, rng):
    images = np.maximum(squares(), is_noisy * rng.random(squares().shape, np.float32))
    figure, emission = segment(1 - images if is_light else images)
    assert (figure != squares()).mean() < 0.03
    ground, ink = np.exp(emission[:, ::-1] if is_light else emission)
    assert ground[0] > 0.9 and ink[-1] > 0.9


def test_a_gate_that_learned_under_noise_restores_under_other_clutter(rng):
    classifier = fitted("robust-pgbm")
    for x in (BARS["x_test"], CLEAN_TEST, np.maximum(CLEAN_TEST, 0.6)):
        labels, switches, restored = classifier.explain(x)
        assert (labels == BARS["y_test"]).mean() > 0.9
        assert np.mean((restored - CLEAN_TEST) ** 2) < 0.02
        assert_array_equal(switches, classifier.switches(x))
    assert switches[CLEAN_TEST == 1].mean() > 0.8 and switches[CLEAN_TEST == 0].mean() < 0.2


def test_predict_writes_the_restored_images_in_the_shape_of_its_input(tmp_path):
    classifier, x = fitted("robust-pgbm"), np.uint8(255 * BARS["x_test"]).reshape(-1, 64)
    with Workdir(tmp_path / "run", {}) as folder:
        classifier.save(folder)
        folder.finish({})
    np.save(tmp_path / "x.npy", x)
    paths = {"model_dir": "run", "input": "x.npy", "output": "out"}
    predict.run(predict.Config(**{name: str(tmp_path / path) for name, path in paths.items()}))
    restored = np.load(tmp_path / "out/restored.npy")
    assert restored.shape == np.load(tmp_path / "out/switches.npy").shape == x.shape
    assert restored.min() >= 0 and 0.9 < restored.max() <= 1
    assert_allclose(restored, classifier.restore(x))
    with pytest.raises(ValueError, match="cannot restore"):
        fitted("cnn").restore(x)


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({}, "robust-pgbm"),
        ({"dataset": "mnist", "seed": 1, "labels": 100, "conv_epochs": 2}, "robust-pgbm"),
        ({"dataset": "back-rand"}, "supervised-pgbm"),
        ({"preset": "paper"}, "supervised-pgbm"),
    ],
)
def test_the_data_or_a_preset_chooses_the_model(given, model):
    assert digits.configure(**given).classifier.model == model


def test_no_flag_changes_the_model():
    chosen = []
    for name, value in (configs.flatten(Settings()) | configs.flatten(Settings(model="robust-pgbm"))).items():
        with contextlib.suppress(UnusedSettingsError):
            chosen.append(digits.configure(**{name: value}).classifier.model)
    assert len(chosen) > 20 and set(chosen) == {"robust-pgbm"}


@pytest.mark.parametrize(
    ("name", "own"), [(name, f"conv_{name}") for name in ("epochs", "batch_size")] + [("sweeps", "robust_sweeps")]
)
def test_a_training_flag_trains_the_robust_model(name, own):
    assert getattr(digits.configure(**{name: 7}).classifier, own) == 7


@pytest.fixture
def stopped(monkeypatch):
    """Training stops at once, and tells its settings."""

    def stop(start, *_):
        raise InterruptedError(start.settings)

    def settings(train, *arguments):
        with pytest.raises(InterruptedError) as caught:
            train(*arguments)
        return caught.value.args[0]

    monkeypatch.setattr(_images.recipe, "fit", stop)
    return settings


@pytest.mark.parametrize(
    ("x", "is_robust"),
    [
        (np.random.default_rng(0).random((30, 8, 8)), True),
        (squares()[:30].reshape(30, 144), True),
        (np.random.default_rng(0).random((30, 100)), False),
        (np.random.default_rng(0).random((4, 230, 230)), False),
    ],
    ids=["images", "flat images", "table", "large images"],
)
def test_the_default_is_robust_only_for_small_images(x, is_robust, tmp_path, stopped):
    y = np.arange(len(x)) % 2
    np.savez(tmp_path / "set.npz", x_train=x, y_train=y, x_valid=x, y_valid=y, x_test=x, y_test=y)
    config = digits.configure(dataset=str(tmp_path / "set.npz"), epochs=2)
    for settings in (
        stopped(digits.run, config, tmp_path / "run"),
        stopped(PGBMClassifier(selects=False, epochs=2).fit, x, y),
        stopped(PGBMClassifier().partial_fit, x, y, [0, 1]),
    ):
        assert (settings.model == "robust-pgbm") == is_robust


def test_an_estimators_arguments_reach_the_robust_model_or_are_refused(stopped):
    x, y = BARS["x_train"], BARS["y_train"]
    for given, sweeps in (({"settings": {"robust_sweeps": 16}}, 16), ({"sweeps": 4}, 4), ({}, 0)):
        settings = stopped(PGBMClassifier(**given).fit, x, y)
        assert (settings.model, settings.robust_sweeps) == ("robust-pgbm", sweeps)
    with pytest.raises(ValueError, match=r"does not use hidden.*model=imrbm, .*semi-supervised-pgbm"):
        PGBMClassifier((8, 0)).fit(x, y)
    with pytest.raises(ValueError, match="Only the model for tables has a price"):
        PGBMClassifier(price=0.5).fit(x, y)
    with pytest.raises(ValueError, match=r'tables has no sweeps.*model="semi-supervised-pgbm"'):
        PGBMClassifier(sweeps=2).fit(x.reshape(-1, 64), y)


def test_real_values_are_restored_in_their_units_whatever_one_stray_pixel_holds():
    x = 10 * BARS["x_train"]
    x[0, 0, 0] = 1000
    tiny = samples.tiny(model="robust-pgbm", sweeps=10, robust_clean_model="figure")
    classifier = PGBMClassifier(settings=tiny | {"model": "auto"}, random_state=0).fit(x, BARS["y_train"])
    assert classifier.score(10 * BARS["x_test"], BARS["y_test"]) > 0.9
    assert np.mean((classifier.restore(10 * BARS["x_test"]) / 10 - CLEAN_TEST) ** 2) < 0.02


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("impulse", 0.38, 0.42),
        ("noise", 0.48, 0.52),
        ("lines", 0.05, 0.14),
        ("blocks", 0.15, 162 / 784),
        ("patch", 0.249, 0.251),
        ("grid", 255 / 784, 300 / 784),
        ("border", 208 / 784, 384 / 784),
        ("stripes", 0.499, 0.501),
    ],
)
def test_a_kind_of_clutter_changes_its_share_of_the_pixels(name, least, most, rng):
    images = np.full((50, 28, 28), 0.49, np.float32)
    assert least < (KINDS[name](rng, images) != images).mean() < most
    assert (images == np.float32(0.49)).all()
