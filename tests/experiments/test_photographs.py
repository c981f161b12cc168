import csv
import json
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pgbm_experiments import localize, predict, recognize, report
from pgbm_jax.data import caltech
from pgbm_jax.localisation import Localiser, LocaliserSettings, figures, load_localiser
from pgbm_jax.localisation.training import GateTraining
from pgbm_jax.recognition import Recogniser, load_recogniser
from pgbm_jax.recognition.encoder import Encoder
from pgbm_jax.storage import disk
from pgbm_jax.workdir import Workdir, load_model
from tests import samples
from tests.experiments import commands


def run_tiny(command, tiny, workdir, draws=False, **flags):
    config = command.configure(**samples.used(command.configure, tiny, **flags))
    with mock.patch.object(command, "_draw", command._draw if draws else mock.Mock()):
        return command.run(config, workdir)


def run_localize(photographs, workdir, **flags):
    paths = {"images": str(photographs / "images"), "annotations": str(photographs / "Annotations")}
    return run_tiny(localize, samples.TINY_LOCALISER, workdir, **paths | flags)


def run_recognize(photographs, workdir, **flags):
    return run_tiny(recognize, samples.TINY_ENCODER, workdir, images=str(photographs / "images"), **flags)


def run_predict(model_dir, source, output, **flags):
    predict.run(predict.Config(model_dir=str(model_dir), input=str(source), output=str(output), **flags))
    with next(output.glob("*.csv")).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def localised(photographs, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("localised")
    run_localize(photographs, workdir, draws=True)
    return workdir


@pytest.mark.slow
def test_both_commands_run_from_a_shell(localised, photographs, tmp_path):
    images, boxes = photographs / "images", tmp_path / "boxes"
    commands.finish(
        commands.start("localize", images=images, workdir=boxes, **samples.TINY_LOCALISER | {"moved_images": 0})
    )
    jax.tree.map(assert_array_equal, load_model(boxes).tree, load_model(localised).tree)
    commands.finish(
        commands.start("recognize", images=images, workdir=tmp_path / "names", crop=boxes, **samples.TINY_ENCODER)
    )
    assert commands.results(tmp_path / "names")["accuracy"] > 90


def test_boxes_beat_the_central_one_and_follow_a_moved_object(localised):
    results = commands.results(localised)
    tuned = {"central_by_iou", "central_by_corloc", "tuned_edges", "fixed_for_class"}
    assert results["images"] == 12
    assert results["baselines"].keys() == {"whole_image", "central_box", "edge_energy", *tuned}
    assert results["mean_iou"] > results["baselines"]["central_box"]["mean_iou"] + 0.15
    assert min(results["moved"]["centre_correlation"]) > 0.7
    assert len(list((localised / "figures").iterdir())) == 6 and (localised / "figures/gate_filters.png").exists()
    assert sorted(path.name for path in (localised / "checkpoints").iterdir()) == ["first", "gate-1"]


def test_a_resumed_localiser_is_the_same_with_other_annotations_and_reports_missing_ones(
    localised, photographs, tmp_path
):
    workdir = shutil.copytree(localised, tmp_path / "run")
    annotations = shutil.copytree(photographs / "Annotations", tmp_path / "boxes")
    shutil.rmtree(workdir / "checkpoints/gate-1/2")
    shutil.rmtree(annotations / "rings")
    results = run_localize(photographs, workdir, annotations=str(annotations), moved_images=0)
    jax.tree.map(assert_array_equal, load_model(workdir).tree, load_model(localised).tree)
    assert results["images"] == 6 and "annotation is missing for 6 images" in results["data_notes"][-1]


def test_predict_boxes_any_image_in_its_own_pixels(localised, tmp_path):
    image, true = samples.photograph(np.random.default_rng(5), "rings")
    pictures = {"a, é.PNG": image, "large.jpg": image.resize((10 * image.width, 10 * image.height))}
    pictures |= {
        "blank.png": Image.new("L", (50, 40), 200),
        "dot.png": Image.new("RGB", (1, 1)),
        "strip.png": image.resize((300, 2)),
    }
    for name, picture in pictures.items():
        picture.save(tmp_path / name)
    run_predict(localised, tmp_path, tmp_path / "out")
    boxes = {
        row.pop("path"): np.array(list(row.values()), int) for row in run_predict(localised, tmp_path, tmp_path / "out")
    }
    assert boxes.keys() == pictures.keys()
    for name, picture in pictures.items():
        assert (
            (boxes[name][:2] >= 0).all()
            and (boxes[name][:2] < boxes[name][2:]).all()
            and (boxes[name][2:] <= picture.size).all()
        )
        with Image.open(tmp_path / f"out/masks/{name}.png") as mask:
            assert mask.size == picture.size
        assert (tmp_path / f"out/overlays/{name}.png").exists()
    assert_allclose(boxes["a, é.PNG"], true, atol=12)
    assert_allclose(boxes["large.jpg"] / 10, boxes["a, é.PNG"], atol=3)


def test_the_papers_method_runs_and_a_small_class_is_used_whole(photographs, tmp_path):
    flags = {"preset": "paper", "start": "selection", "train_per_class": 13, "epochs": 1, "examples": 0}
    results = run_localize(photographs, tmp_path, **flags)
    assert "Faces has only 12 images" in results["data_notes"][0] and "mean_iou" not in results
    assert (tmp_path / "checkpoints/classes/1").exists()
    assert np.isfinite(load_localiser(tmp_path).switch_map(Image.new("L", (9, 9)))).all()
    assert figures.gate_filters(load_localiser(tmp_path)).axes


def test_the_cpgdn_finds_the_objects_of_one_class(photographs, tmp_path):
    results = run_localize(photographs, tmp_path, classes=("rings",))
    assert results["mean_iou"] > results["baselines"]["central_box"]["mean_iou"] + 0.15
    assert min(results["moved"]["centre_correlation"]) > 0.6
    localiser = load_localiser(tmp_path)
    for picture in (Image.new("L", (200, 1)), Image.new("RGB", (30, 30), "white")):
        assert np.isfinite(localiser.switch_map(picture)).all()


@pytest.mark.parametrize(
    ("flags", "preset", "filter_size"),
    [
        ({}, "paper-many-classes", 7),
        ({"preset": "paper"}, "paper", 7),
        ({"classes": ("rings",)}, "paper", 11),
        ({"classes": ("rings",), "epochs": 2, "seed": 1}, "paper", 11),
        ({"classes": ("rings",), "preset": "paper-many-classes"}, "paper-many-classes", 7),
    ],
)
def test_any_number_of_classes_gets_the_cpgdn(photographs, flags, preset, filter_size):
    config = localize.configure(images=str(photographs / "images"), **flags)
    assert (config.preset, config.localiser.filter_size) == (preset, filter_size)
    assert type(config.localiser.recipe({}, None).training) is GateTraining


def test_python_has_the_commands_gate_for_objects():
    command = localize.configure(preset="objects").localiser
    assert command == LocaliserSettings(features="dinov2", gate="objects", backbone=command.backbone, resolution=336)


@pytest.mark.parametrize(("features", "preset"), [("cdbn", "paper-many-classes"), ("dinov2", "dinov2")])
def test_python_has_the_commands_defaults(features, preset):
    assert localize.configure(preset=preset).localiser == LocaliserSettings(features=features)
    assert repr(LocaliserSettings(features=features, epochs=4 if features == "cdbn" else 1)).count("=") <= 2
    other = "dinov2" if features == "cdbn" else "cdbn"
    with pytest.raises(ValueError, match="does not suit"):
        localize.configure(preset=preset, features=other)


def test_a_plain_network_learns_from_the_same_hints_and_is_named_in_the_report(photographs, tiny_backbone, tmp_path):
    flags = {"features": "dinov2", "backbone": str(tiny_backbone), "filter_size": 1, "moved_images": 0}
    run_localize(photographs, tmp_path / "plain", gate="plain", **flags)
    assert load_localiser(tmp_path / "plain").params["gate"].keys() == {"hidden", "output"}
    lines = (tmp_path / "plain/metrics.jsonl").read_text("utf-8").splitlines()
    assert json.loads(lines[-1])["switch_loss"] < json.loads(lines[0])["switch_loss"]
    assert " --gate=plain " in report.run(report.Config(), tmp_path)
    with pytest.raises(ValueError, match=r"no likelihood.*cannot resume.*--features=dinov2"):
        run_localize(photographs, tmp_path / "refused", gate="plain")


def test_a_truncated_image_is_named_before_any_training(photographs, tmp_path):
    path = shutil.copytree(photographs / "images", tmp_path / "images") / "rings/image_0023.png"
    path.write_bytes(path.read_bytes()[:500])
    for run in (run_localize, run_recognize):
        with pytest.raises(ValueError, match=r"image_0023\.png"):
            run(tmp_path, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_dinov2_serves_both_commands_and_its_backbone_may_move(photographs, tiny_backbone, tmp_path):
    backbone = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    shared = {"backbone": str(backbone), "stage_cache": str(tmp_path / "cache")}
    results = run_localize(photographs, tmp_path / "boxes", features="dinov2", filter_size=1, examples=50, **shared)
    assert {"ddt", "normalised_cut"} <= results["moved"]["baselines"].keys()
    assert run_recognize(photographs, tmp_path / "names", encoder="dinov2", **shared)["accuracy"] > 50
    assert len(list((tmp_path / "cache/tokens").iterdir())) == 24
    crop, paths = load_localiser(tmp_path / "boxes"), sorted((photographs / "images/rings").glob("image*"))[:3]
    assert_array_equal(list(crop.boxes(paths)), [crop.box(path) for path in paths])
    assert_array_equal(list(crop.crops(paths)), list(crop.boxes(paths)))
    run_recognize(photographs, tmp_path / "cropped", crop=str(tmp_path / "boxes"), splits=1)
    assert len(list((tmp_path / "cropped/cache/tokens").iterdir())) == 24
    moved = backbone.rename(tmp_path / "elsewhere")
    with pytest.raises(OSError, match="--backbone"):
        load_localiser(tmp_path / "boxes")
    for name in ("boxes", "names"):
        assert (
            len(
                run_predict(
                    tmp_path / name, photographs / "images/rings", tmp_path / f"{name}-out", backbone=str(moved)
                )
            )
            == 12
        )


def test_recognition_outlives_its_localiser_and_has_the_tests_of_an_uncropped_run(
    localised, photographs, tmp_path, monkeypatch
):
    crop = shutil.copytree(localised, tmp_path / "runs/boxes")
    run_recognize(photographs, tmp_path / "runs/plain", encoder="crbm")
    results = run_recognize(photographs, tmp_path / "runs/cropped", encoder="crbm", crop=str(crop))
    assert results["accuracy"] > 90 and len(results["split_accuracies"]) == 2
    with monkeypatch.context() as patch:
        patch.setattr(Localiser, "crop", None)
        patch.setattr(Recogniser, "_features_in", None)
        assert (
            run_recognize(photographs, tmp_path / "runs/cropped", encoder="crbm", crop=str(crop))["accuracy"]
            == results["accuracy"]
        )
    assert results["tests_digest"] == commands.results(tmp_path / "runs/plain")["tests_digest"]
    assert f"| {results['accuracy']} |" in report.run(report.Config(), tmp_path / "runs")
    shutil.rmtree(crop)
    assert {
        row["label"] for row in run_predict(tmp_path / "runs/cropped", photographs / "images/rings", tmp_path / "out")
    } == {"rings"}


class ScoringError(Exception):
    pass


def splits_of(monkeypatch, *arguments, **flags):
    """Those on which a run would score."""
    monkeypatch.setattr(recognize, "fit_encoder", lambda *_, **__: None)
    monkeypatch.setattr(recognize, "fit_recogniser", mock.Mock(side_effect=ScoringError))
    with pytest.raises(ScoringError):
        run_recognize(*arguments, **flags)
    return recognize.fit_recogniser.call_args.args[2]


@pytest.mark.parametrize("flags", [{}, {"train_per_class": 3}, {"train_per_class": 3, "seed": 1}])
@pytest.mark.parametrize("has_record", [True, False])
def test_no_split_tests_on_what_a_stage_learned_from(localised, photographs, tmp_path, monkeypatch, flags, has_record):
    crop = shutil.copytree(localised, tmp_path / "boxes")
    if not has_record:  # As a release left it.
        (crop / "training_images.txt").unlink()
    splits = splits_of(monkeypatch, photographs, tmp_path / "run", crop=str(crop), splits=6, **flags)
    classes = caltech.object_classes(photographs / "images")
    for name, files in caltech.split_classes(classes, 6).train.items():
        for split in splits:
            assert len(split.train[name]) == flags.get("train_per_class", 6) and split.test[name]
            assert not {*files, *splits[0].train[name], *split.train[name]} & set(split.test[name])
    if not flags:
        assert splits == splits_of(monkeypatch, photographs, tmp_path / "whole", splits=6)
        assert splits[0] == caltech.split_classes(classes, 6)


@pytest.mark.parametrize("change", ["none", "another file", "saved from Python"])
def test_a_localiser_without_a_record_is_trusted_only_if_its_split_is_found(localised, photographs, tmp_path, change):
    images = shutil.copytree(photographs / "images", tmp_path / "images")
    crop = shutil.copytree(localised, tmp_path / "boxes", ignore=shutil.ignore_patterns("training_images.txt"))
    if change == "another file":
        Image.new("L", (40, 40)).save(images / "rings/a.png")
    if change == "saved from Python":
        with Workdir(crop := tmp_path / "mine", {"mine": 1}) as workdir:
            load_localiser(localised).save(workdir)
    results = run_recognize(tmp_path, tmp_path / "run", crop=str(crop), splits=1, epochs=0)
    is_noted = any("no record of its training images" in note for note in results["data_notes"])
    assert is_noted == ("tests_digest" not in results) == (change != "none")


def test_an_image_is_hashed_once_to_find_the_splits(localised, photographs, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "digest", digest := mock.Mock(wraps=disk.digest))
    splits_of(monkeypatch, photographs, tmp_path, crop=str(localised))
    hashed = [call.args[0] for call in digest.call_args_list if call.args[0].suffix == ".png"]
    assert len(hashed) == len(set(hashed)) == 24


def test_a_localisers_images_are_known_under_other_names(localised, photographs, tmp_path, monkeypatch):
    trained = caltech.split_classes(caltech.object_classes(photographs / "images"), 6).train
    for name, files in caltech.object_classes(photographs / "images").items():
        for place in ("all", "seen"):
            (tmp_path / place / "images" / name).mkdir(parents=True)
        for at, path in enumerate(reversed(files)):
            shutil.copy(path, tmp_path / "all/images" / name / f"{at}-{path in trained[name]}.png")
        for path in trained[name]:
            shutil.copy(path, tmp_path / "seen/images" / name)
    flags = {"crop": str(localised), "train_per_class": 3}
    tested = [
        caltech.flattened(own.test)[0] for own in splits_of(monkeypatch, tmp_path / "all", tmp_path / "a", **flags)
    ]
    assert {path.stem.split("-")[1] for paths in tested for path in paths} == {"False"}
    with pytest.raises(ValueError, match="trained on every image that could be tested on"):
        run_recognize(tmp_path / "seen", tmp_path / "b", **flags)


def test_an_rbm_encodes_even_a_sliver_or_a_blank(photographs, tmp_path):
    assert run_recognize(photographs, tmp_path, crop="centre", draws=True)["accuracy"] > 90
    assert (tmp_path / "figures/classes.png").exists()
    for picture in (Image.new("L", (200, 1)), Image.new("RGB", (3, 3), "white")):
        assert np.isfinite(load_recogniser(tmp_path).features(picture)).all()


def test_true_boxes_crop_for_the_plain_encoder(photographs, tmp_path, monkeypatch):
    seen, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, image: seen.append(image.size) or encode(self, image))
    annotations = shutil.copytree(photographs / "Annotations", tmp_path / "boxes")
    flags = {"encoder": "plain", "crop": "true", "annotations": str(annotations), "activity": 0.05}
    results = run_recognize(photographs, tmp_path / "run", **flags)
    true = caltech.read_boxes(annotations, caltech.object_classes(photographs / "images"))
    assert sorted(seen) == sorted(tuple(np.maximum(box[2:] - box[:2], 16)) for box in true.values())
    assert results["accuracy"] > 90 and "cropped to their object" in results["data_notes"][0]
    assert " --encoder=plain " in report.run(report.Config(), tmp_path)
    (annotations / "rings/annotation_0001.mat").unlink()
    with pytest.raises(ValueError, match="every image's box"):
        run_recognize(photographs, tmp_path / "other", **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_per_class": 12}, "Faces has 12"),
        ({"crop": "true"}, "need each other"),
        ({"crop": "absent"}, "--crop must be"),
        ({"classes": ("rings",)}, "single class"),
        ({"classes": ("ants", "rings")}, "no class ants"),
    ],
)
def test_recognition_refuses_bad_input_before_any_work(photographs, tmp_path, flags, message):
    with pytest.raises(ValueError, match=message):
        run_recognize(photographs, tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


def test_the_models_of_format_1_open():
    stored, image = Path(__file__).parents[1] / "formats/1", samples.photograph(np.random.default_rng(5), "rings")[0]
    assert_allclose(
        load_localiser(stored / "localize").switch_map(image), np.load(stored / "localize-expected.npy"), atol=0.01
    )
    assert_allclose(
        load_recogniser(stored / "recognize").features(image), np.load(stored / "recognize-expected.npy"), atol=0.02
    )


def run_on_faces(data_dir, workdir, **flags):
    if not (root := data_dir / "caltech101").is_dir():
        pytest.skip("Caltech-101 is not there")
    paths = {"images": str(root / "101_ObjectCategories"), "annotations": str(root / "Annotations")}
    return localize.run(localize.configure(**paths, classes=("Faces",), moved_images=20, **flags), workdir)


def test_the_cpgdn_beats_the_fixed_box_on_faces_with_distinct_filters_in_both_components(data_dir, tmp_path):
    results = run_on_faces(data_dir, tmp_path)
    assert results["mean_iou"] > results["baselines"]["fixed_for_class"]["mean_iou"]
    for name in ("component0", "component1"):
        weights = load_localiser(tmp_path).params["gate"][name]["weights"]
        nearest = np.sort(np.corrcoef(weights.reshape(-1, weights.shape[-1]).T))[:, -2]
        assert np.median(nearest) < 0.7
