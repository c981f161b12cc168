import csv
import dataclasses
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pgbm_experiments import digits, predict
from pgbm_experiments.common import resuming
from pgbm_jax.classifiers import MODELS, load_classifier
from pgbm_jax.classifiers.recipe import untrained
from pgbm_jax.data import VARIATIONS
from pgbm_jax.support import configs
from pgbm_jax.workdir import Workdir
from tests import samples
from tests.experiments import commands

BARS = samples.bars()


def run(bars_file, workdir, draws=False, **flags):
    with mock.patch.object(digits, "_draw", digits._draw if draws else mock.Mock()):
        return digits.run(digits.configure(dataset=str(bars_file), **samples.tiny(**flags)), workdir)


@pytest.fixture(scope="module")
def finished(bars_file, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("digits") / "run"
    output = commands.finish(commands.start("digits", dataset=bars_file, workdir=workdir, **samples.tiny()))
    return workdir, output


def test_the_command_writes_what_it_promises(finished):
    (workdir, output), results = finished, commands.results(finished[0])
    assert results["test_error"] == pytest.approx(
        100 * (commands.predictions(workdir) != BARS["y_test"]).mean(), abs=1e-3
    )
    assert results["test_error"] < 10 and f"test error {results['test_error']:.2f}%" in output
    assert {"valid_error", "settings", "seed", "data_source", "versions", "device", "train_seconds"} <= results.keys()
    assert results["resumed_at"] == []
    lines = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    assert [line["stage"] for line in lines] == ["rbm"] * 12 + ["pgbm"] * 3
    assert {path.stem for path in (workdir / "figures").iterdir()} == {
        "filters",
        "switches",
        "learning_curves",
        "samples",
        "inpainting",
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "dbn"}, "--model=dbn"),
        ({"hidden": "a,b"}, "--hidden takes whole numbers"),
        ({"dataset": "absent.npz"}, "absent.npz"),
    ],
)
@pytest.mark.slow
def test_a_bad_flag_ends_in_a_message(tmp_path, flags, message):
    assert message in commands.finish(commands.start("digits", workdir=tmp_path / "run", **flags), code=1)
    assert not (tmp_path / "run").exists()


def test_other_settings_or_data_are_refused_by_name(finished, bars_file, tmp_path):
    with pytest.raises(ValueError, match="epochs was 3 and is now 4"):
        run(bars_file, finished[0], epochs=4)
    np.savez(tmp_path / "other.npz", **samples.bars(seed=1))
    with pytest.raises(ValueError, match="data was"):
        run(tmp_path / "other.npz", finished[0])


def test_a_folder_that_is_not_free_is_left_alone(bars_file, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="holds something other than a run"):
        run(bars_file, tmp_path)
    with pytest.raises(OSError, match="cannot be written"):
        run(bars_file, tmp_path / "notes.txt/run")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_test_labels_and_images_change_nothing_that_is_fitted(finished, tmp_path):
    np.savez(tmp_path / "spoilt.npz", **BARS | {"y_test": BARS["y_test"][:9][::-1], "x_test": BARS["x_test"][:9]})
    run(tmp_path / "spoilt.npz", tmp_path / "run")
    assert_array_equal(
        *(load_classifier(path).predict_proba(BARS["x_test"]) for path in (finished[0], tmp_path / "run"))
    )


@pytest.mark.parametrize("model", ["rbm", "conv-pgbm", "cnn"])
def test_epochs_and_figures_follow_the_model(bars_file, tmp_path, model):
    results = run(bars_file, tmp_path, draws=True, model=model, likelihood_rows=2 * (model == "rbm"))
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["stage"], last["epoch"]) == ("rbm" if model == "rbm" else "network", 12 if model == "rbm" else 3)
    assert (tmp_path / "figures/switches.png").exists() == (model == "conv-pgbm")
    assert_array_equal(load_classifier(tmp_path).predict(BARS["x_test"]), commands.predictions(tmp_path))
    assert model != "rbm" or -64 * np.log(2) < results["log_likelihood"] < 0


@pytest.mark.parametrize("preset", ["demo", *VARIATIONS, "authors", *(f"paper-{name}" for name in VARIATIONS)])
def test_every_preset_gives_usable_settings_for_every_model(preset):
    for model in MODELS:
        for labels in (0, 1000):
            config = digits.configure(preset=preset, model=model, labels=labels, seed=7)
            untrained(config.classifier, np.zeros((1, 28, 28), np.float32), np.arange(10))
            assert config.classifier.seed == 7


@pytest.mark.parametrize("dataset", VARIATIONS)
@pytest.mark.parametrize("model", ["pgbm", "supervised-pgbm", "semi-supervised-pgbm", "pgbm-dn1"])
def test_the_papers_presets_have_its_model_and_objective(dataset, model):
    config = digits.configure(dataset=dataset, model=model, preset="paper")
    settings = config.classifier
    assert (config.preset, settings.hidden, settings.training.visible) == (f"paper-{dataset}", (500, 500), "bernoulli")
    weights = {"generative_weight": 1, "discriminative_weight": 0} if model != "pgbm" else {}  # It has no other loss.
    assert settings.stored().items() >= (weights | {"self_training": 0}).items()


def test_the_papers_preset_learns_and_keeps_its_limits_on_the_weights(bars_file, tmp_path):
    assert run(bars_file, tmp_path / "run", preset="paper", hidden=(24, 40))["test_error"] < 10
    components = load_classifier(tmp_path / "run").energy[1]
    assert np.abs(components["component1"]["weights"].sum(0)).max() < 1e-4
    assert np.abs(components["component0"]["weights"].sum(0)).max() > 0.1
    with pytest.raises(ValueError, match="sampled_share needs the negative phase cd-mean"):
        run(bars_file, tmp_path / "other", preset="paper", negative="pcd")


def test_persistent_samples_change_that_figure_and_nothing_else(finished, bars_file, tmp_path):
    assert not digits.configure().persistent_samples
    run(bars_file, tmp_path / "run", draws=True, persistent_samples=True)
    assert_array_equal(commands.predictions(tmp_path / "run"), commands.predictions(finished[0]))
    assert len({(path / "figures/samples.png").read_bytes() for path in (tmp_path / "run", finished[0])}) == 2
    with pytest.raises(ValueError, match=r"does not use --persistent_samples.*--model=rbm, .*supervised-pgbm"):
        run(bars_file, tmp_path / "other", persistent_samples=True, model="cnn")


def test_a_setting_that_is_newer_than_a_run_takes_no_value_from_the_preset(tmp_path):
    given = {"dataset": "back-rand", "model": "pgbm-dn1"}
    today = digits.configure(**given).classifier
    older = {name: value for name, value in configs.flatten(today).items() if name != "lasso"}
    with Workdir(tmp_path, {"command": "pgbm-digits", **older}):
        pass
    config = resuming.configure("pgbm-digits", digits.configure, given, str(tmp_path))
    assert today.training.lasso and config.classifier == configs.updated(today, {"lasso": 0.0})


def test_a_whole_number_may_stand_for_a_float_that_the_preset_sets():
    assert digits.configure(model="pgbm", learning_rate=1).classifier.training.learning_rate == 1


def _labels(output):
    with (output / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "x", [BARS["x_test"], BARS["x_test"].reshape(45, -1), BARS["x_test"][0]], ids=["images", "rows", "one"]
)
def test_predict_repeats_the_run_from_a_moved_workdir(finished, tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    moved = shutil.copytree(finished[0], tmp_path / "moved")
    predict.run(predict.Config(model_dir=str(moved), input=str(tmp_path / "x.npy"), output=str(tmp_path / "out")))
    expected = commands.predictions(finished[0])[: x.size // 64]
    assert _labels(tmp_path / "out") == [
        ["item", "label"],
        *([str(at), str(label)] for at, label in enumerate(expected)),
    ]
    assert np.load(tmp_path / "out/switches.npy").shape == x.shape


@pytest.mark.slow
def test_predict_keeps_file_names_as_text(finished, tmp_path):
    (tmp_path / "in").mkdir()
    for name, x in zip(("=SUM(A1).png", 'a, "é".PNG'), BARS["x_test"], strict=False):
        Image.fromarray(np.uint8(255 * x)).save(tmp_path / "in" / name)
    commands.finish(commands.start("predict", model_dir=finished[0], input=tmp_path / "in", output=tmp_path / "out"))
    assert _labels(tmp_path / "out")[1:] == [
        ["'=SUM(A1).png", str(BARS["y_test"][0])],
        ['a, "é".PNG', str(BARS["y_test"][1])],
    ]


def test_predict_refuses_the_wrong_size(finished, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((3, 9, 9)))
    with pytest.raises(ValueError, match=r"x\.npy.*shape \(8, 8\)"):
        predict.run(
            predict.Config(model_dir=str(finished[0]), input=str(tmp_path / "x.npy"), output=str(tmp_path / "out"))
        )
    assert not (tmp_path / "out").exists()


def test_a_workdir_of_format_1_opens_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(digits, "_draw", mock.Mock())
    stored = Path(__file__).parents[1] / "formats/1"
    workdir, expected = shutil.copytree(stored / "digits", tmp_path / "run"), np.load(stored / "digits-expected.npy")
    assert_allclose(load_classifier(workdir).predict_proba(BARS["x_test"]), expected, atol=1e-3)
    shutil.rmtree(workdir / "model")
    np.savez(tmp_path / "bars.npz", **BARS)
    settings = commands.results(workdir)["settings"] | {"dataset": str(tmp_path / "bars.npz")}
    assert digits.run(digits.configure(**settings), workdir)["resumed_at"] == [15]
    assert_allclose(load_classifier(workdir).predict_proba(BARS["x_test"]), expected, atol=1e-2)


def test_a_short_run_on_back_rand_beats_an_rbf_svm(data_dir, tmp_path):
    config = digits.configure(
        dataset="back-rand", data_dir=str(data_dir), pretrain_epochs=10, epochs=4, hidden=(400, 0), pretrain_hidden=500
    )
    assert digits.run(config, tmp_path)["test_error"] < 14.58


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ({"model": "cnn", "learning_rate": 0.3, "batch_size": 7}, {"conv_learning_rate": 0.3, "conv_batch_size": 7}),
        ({"model": "conv-pgbm", "open_gate": True}, {"conv_open_gate": True}),
        ({"model": "conv-pgbm", "epochs": 3, "pretrain_epochs": 5}, {"conv_epochs": 3, "conv_gate_epochs": 5}),
        ({"model": "rbm", "epochs": 3, "hidden": (5, 6)}, {"pretrain_epochs": 3, "pretrain_hidden": 11}),
    ],
)
def test_a_general_flag_sets_the_models_own(given, own):
    assert own.items() <= configs.flatten(digits.configure(**given)).items()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"precision": "float32"}, r"robust-pgbm\) does not use --precision.*--model=rbm, .* pgbm-dn1\.$"),
        ({"model": "cnn", "sweeps": 2}, r"--sweeps.*--model=pgbm, .*, pgbm-dn1\.$"),
        ({"model": "pgbm", "stack_epochs": 2}, r"--stack_epochs.*--model=rbm-dn1, pgbm-dn1\.$"),
        ({"model": "discrbm", "open_gate": True}, "--open_gate.*supervised-pgbm"),
        ({"model": "rbm", "epochs": 3, "pretrain_epochs": 9}, "does not use --epochs"),
        ({"model": "cnn", "epochs": 3, "conv_epochs": 9}, "does not use --epochs"),
        ({"robust_clean_model": "factors", "robust_chains": 2}, "--robust_chains beside its other settings"),
    ],
)
def test_a_flag_without_effect_is_refused_with_the_models_that_have_it(given, message):
    with pytest.raises(ValueError, match=message):
        digits.configure(**given)


@pytest.mark.parametrize("model", MODELS)
def test_recorded_settings_can_be_given_back(model, caplog):
    config = digits.configure(dataset="back-image", model=model, labels=100, self_training=0.0)
    recorded = json.loads(json.dumps(configs.in_effect(config)))
    assert digits.configure(**recorded) == config
    del recorded["self_training"]  # As in a run that is older than this setting.
    assert dataclasses.replace(digits.configure(**recorded).classifier, self_training=0.0) == config.classifier
    assert not caplog.messages


@pytest.mark.parametrize("visible", ["continuous", "gaussian"])
def test_a_model_of_channels_first_bytes_reads_files_as_it_read_its_array(tmp_path, visible):
    def in_bytes(x):
        return np.uint8(255 * x[:, None] * np.reshape([1, 0.8, 0.5], (3, 1, 1)))

    np.savez(tmp_path / "bytes.npz", **{name: in_bytes(x) if name[0] == "x" else x for name, x in BARS.items()})
    run(tmp_path / "bytes.npz", tmp_path / "run", model="rbm", visible=visible)
    (tmp_path / "in").mkdir()
    for at, image in enumerate(in_bytes(BARS["x_test"])):
        Image.fromarray(np.moveaxis(image, 0, -1)).save(tmp_path / f"in/{at:02}.png")
    predict.run(
        predict.Config(model_dir=str(tmp_path / "run"), input=str(tmp_path / "in"), output=str(tmp_path / "out"))
    )
    expected = commands.predictions(tmp_path / "run")
    assert [int(row[1]) for row in _labels(tmp_path / "out")[1:]] == expected.tolist() and len(set(expected)) == 3
    assert_array_equal(load_classifier(tmp_path / "run").predict(in_bytes(BARS["x_test"])), expected)
