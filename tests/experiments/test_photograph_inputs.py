"""An image means the same however it arrives, and the commands for photographs leave nothing out without a word."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps
from scipy import io

from pgbm_experiments import localize, predict, recognize
from pgbm_jax import vision
from pgbm_jax.data import caltech
from pgbm_jax.localisation import LocaliserSettings, figures, fit_localiser, load_localiser
from pgbm_jax.recognition import fit_recogniser, load_recogniser
from tests import samples

STORED = Path(__file__).parents[1] / "formats/1"
BACKBONE = str(STORED / "inputs/backbone")


def arrivals(seed, folder):
    """Random RGB pixels, and the same in lossless files, in PIL images that were opened from those, and in arrays."""
    rng = np.random.default_rng(seed)
    grey = np.asarray(samples.photograph(rng, ("rings", "squares")[seed % 2])[0])
    is_grey = seed % 2
    pixels = (grey[..., None] * (np.ones(3) if is_grey else rng.uniform(0.5, 1, 3))).astype(np.uint8)
    pixels[:9, :30] = 255
    plain = Image.fromarray(pixels)
    folder.mkdir(exist_ok=True)
    for suffix in ("png", "bmp", "tif", "ppm", "webp"):
        plain.save(folder / f"{seed}-plain.{suffix}", lossless=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for suffix in ("png", "tif"):
        plain.transpose(Image.Transpose.ROTATE_90).save(folder / f"{seed}-turned.{suffix}", exif=exif)
    with_alpha = np.array(plain.convert("RGBA"))
    with_alpha[:9, :30] = 0
    Image.fromarray(with_alpha).save(folder / f"{seed}-alpha.png")
    if is_grey:
        Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save(folder / f"{seed}-16-bit.png")
    files = sorted(folder.glob(f"{seed}-*"))
    opened = [Image.open(path) for path in files]
    for image in opened:
        image.load()
    arrays = [pixels, pixels / 255, pixels.transpose(2, 0, 1), pixels.astype(np.uint16) * 257, with_alpha]
    yield plain, [*files, str(files[0]), *opened, *arrays]
    for image in opened:
        image.close()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    generators = [arrivals(seed, folder) for seed in range(2)]
    yield folder, [next(generator) for generator in generators]
    for generator in generators:
        next(generator, None)


def assert_same_from_all(function, photos):
    results = []
    for plain, others in photos[1]:
        results.append(function(plain))
        for other in others:
            assert_array_equal(function(other), results[-1], err_msg=repr(other)[:200])
    assert not np.array_equal(*results)
    return results


def predicted(name, source, output):
    backbone = BACKBONE if "dinov2" in name else ""
    predict.run(predict.Config(model_dir=str(STORED / name), input=str(source), output=str(output), backbone=backbone))
    with next(output.glob("*.csv")).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1:]


@pytest.mark.parametrize("name", ["localisers/cdbn", "localisers/dinov2"])
def test_a_box_is_the_same_alone_in_any_batch_and_from_any_format(name, photos, tmp_path, rng):
    localiser = load_localiser(STORED / name, BACKBONE if "dinov2" in name else None)
    maps = assert_same_from_all(localiser.switch_map, photos)
    boxes = [localiser.box(plain) for plain, _ in photos[1]]
    mixed = [(seed, other) for seed, (_, others) in enumerate(photos[1]) for other in others]
    for items in (mixed, [item for item in mixed if isinstance(item[1], Path)]):
        batch = [items[at] for at in rng.permutation(len(items))[:7]]
        for (seed, image), switch_map in zip(batch, localiser.switch_maps([item[1] for item in batch]), strict=True):
            assert_array_equal(switch_map, maps[seed])
            assert_array_equal(localiser.box(image), boxes[seed])
    rows = predicted(name, photos[0], tmp_path / "out")
    assert len(rows) == 17
    for file, *box in rows:
        assert list(map(int, box)) == boxes[int(file[0])].tolist()


@pytest.mark.parametrize("name", [f"recognisers/{name}" for name in ("rbm", "crbm", "dinov2", "cropped")])
def test_features_are_the_same_alone_in_any_batch_and_from_any_format(name, photos, tmp_path, rng):
    recogniser = load_recogniser(STORED / name, BACKBONE if "dinov2" in name else None)
    features = assert_same_from_all(recogniser.features, photos)
    files = rng.permutation(sorted(photos[0].iterdir()))[:7].tolist()
    for file, row in zip(files, recogniser._file_features(files, None), strict=True):
        assert_array_equal(row, features[int(file.name[0])])
    labels = [recogniser.predict(plain) for plain, _ in photos[1]]
    assert [recogniser.predict(others[-1]) for _, others in photos[1]] == labels
    rows = predicted(name, photos[0], tmp_path / "out")
    assert len(rows) == 17 and all(label == labels[int(file[0])] for file, label in rows)


def test_the_other_functions_of_an_image_take_any_format(photos):
    encoder = load_recogniser(STORED / "recognisers/dinov2", BACKBONE).encoder
    assert_same_from_all(encoder.encode, photos)
    assert_same_from_all(lambda image: encoder.backbone.tokens(image).patches, photos)
    assert_same_from_all(lambda image: vision.grey(image, 32), photos)
    assert_same_from_all(vision.edge_energy_box, photos)
    assert_same_from_all(lambda image: np.asarray(figures.overlay(image, np.eye(4), np.array([1, 2, 9, 9]))), photos)


def write_tree(root, counts):
    """`counts` has the number of photographs in each folder. A folder named squares gets cyan ones, and others red."""
    rng = np.random.default_rng(0)
    numbers = iter(range(1000))
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for _ in range(count):
            kind = "squares" if folder.endswith("squares") else "rings"
            image = ImageOps.colorize(samples.photograph(rng, kind)[0], "black", "red" if kind == "rings" else "cyan")
            image.save(root / folder / f"{next(numbers)}.png")
    return str(root)


@pytest.fixture
def undrawn(monkeypatch):
    for command in (localize, recognize):
        monkeypatch.setattr(command, "_draw", lambda *_: None)


def run_recognize(images, workdir, **flags):
    return recognize.run(recognize.configure(images=images, encoder="dinov2", backbone=BACKBONE, **flags), workdir)


def run_localize(images, workdir, **flags):
    tiny = {"features": "dinov2", "backbone": BACKBONE, "filters": (2, 2), "examples": 0, "epochs": 0}
    return localize.run(localize.configure(images=images, **{"preset": "dinov2"} | tiny | flags), workdir)


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Training Set", "val")])
def test_a_recogniser_trains_on_all_of_one_folder_and_is_scored_on_the_other(train, test, tmp_path, undrawn):
    counts = {f"{train}/rings": 33, f"{train}/squares": 4, f"{test}/rings": 3, f"{test}/squares": 2}
    images = write_tree(tmp_path / "images", counts)
    shutil.copy(next(Path(images, train, "squares").iterdir()), Path(images, test, "rings", "misfiled.png"))
    results = run_recognize(images, tmp_path / "run")
    assert results["class_accuracies"] == {"rings": 75, "squares": 100}
    assert results["split_accuracies"] == [87.5] and results["data_notes"] == []


def test_a_recogniser_names_all_that_it_does_not_use(tmp_path, undrawn, caplog):
    counts = {"train/rings": 5, "train/squares": 3, "test/squares": 2, "valid/rings": 1, "BACKGROUND_Google": 1}
    results = run_recognize(write_tree(tmp_path / "images", counts), tmp_path / "run", train_per_class=3)
    assert results["class_accuracies"] == {"squares": 100}
    said = ["2 images are neither trained on nor scored", "valid is not used", "no images of rings", "BACKGROUND"]
    for words, note in zip(said, results["data_notes"], strict=True):
        assert words in note and words in caplog.text and str(tmp_path) not in note


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"test": 2}, "test are in no class folders"),
        ({"test/rings": 1, "test/ants": 1}, "classes that training lacks: ants"),
        ({"test/rings": 1, "testing/rings": 1}, "test split twice"),
    ],
)
def test_splits_that_cannot_be_scored_are_refused(counts, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run_recognize(
            write_tree(tmp_path / "images", {"train/rings": 2, "train/squares": 2} | counts), tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


def test_test_images_are_matched_to_classes_by_name():
    recogniser = load_recogniser(STORED / "recognisers/dinov2", BACKBONE)
    train = caltech.object_classes(STORED / "inputs/photographs")
    _, (score,) = fit_recogniser(recogniser.encoder, 1.0, [caltech.Split(train, dict(reversed(train.items())))])
    assert score.class_accuracies.tolist() == [100, 100]
    with pytest.raises(ValueError, match="class ants"):
        fit_recogniser(recogniser.encoder, 1.0, [caltech.Split(train, {"ants": train["rings"]})])


def test_a_localiser_trains_on_one_folder_and_is_scored_on_the_other(tmp_path, undrawn):
    images = write_tree(tmp_path / "images", {"training/rings": 32, "testing/rings": 2, "BACKGROUND_Google": 1})
    (tmp_path / "boxes/rings").mkdir(parents=True)
    for number in range(34):
        io.savemat(tmp_path / f"boxes/rings/{number}.mat", {"box_coord": [[10, 50, 10, 50]]})
    flags = {"annotations": str(tmp_path / "boxes"), "moved_images": 0}
    results = run_localize(images, tmp_path / "run", **flags)
    assert "1 classes and 32 training images" in results["data_source"] and results["images"] == 2
    (note,) = results["data_notes"]
    assert "BACKGROUND_Google is not used" in note
    Path(images, "testing/rings/33.png").rename(Path(images, "testing/rings/3.png"))
    with pytest.raises(ValueError, match="annotation is ambiguous"):
        run_localize(images, tmp_path / "other", **flags)


def test_a_localiser_trains_on_loose_images_and_names_those_that_it_leaves_out(tmp_path, undrawn):
    images = write_tree(tmp_path / "loose", {".": 8, "old": 2})
    assert "10 training images" in run_localize(images, tmp_path / "all")["data_source"]
    (note,) = run_localize(images, tmp_path / "some", train_per_class=7)["data_notes"]
    assert note.startswith("3 images are neither trained on nor scored") and "--train_per_class" in note


def test_a_localiser_names_the_annotations_that_match_no_image(photographs, tmp_path, undrawn, caplog):
    folder = shutil.copytree(photographs / "Annotations", tmp_path / "Annotations")
    stray = shutil.copy(folder / "rings/annotation_0001.mat", folder / "rings/annotation_0002.mat")
    flags = {"annotations": folder, "classes": ("rings",), "train_per_class": 10, "moved_images": 0}
    notes = run_localize(photographs / "images", tmp_path / "run", **flags)["data_notes"]
    assert f"1 annotation(s) match no image: {stray}." in caplog.text
    assert any(note.startswith("1 annotation(s) match no image") and stray.name in note for note in notes)


def test_a_gate_on_tokens_has_no_filters_to_draw():
    classes = caltech.object_classes(STORED / "inputs/photographs")
    settings = LocaliserSettings(features="dinov2", backbone=BACKBONE, filters=(2, 2), examples=0, epochs=0)
    localiser = fit_localiser(settings, classes)
    with pytest.raises(ValueError, match="no filters over pixels"):
        figures.first_filters(localiser)


@pytest.mark.parametrize(
    ("command", "used", "unused"),
    [
        (localize, {"features": "dinov2", "epochs": 1, "seed": 1}, {"side": 64, "box_tail": 0.1, "rounds": 2}),
        (localize, {"preset": "dinov2", "start": "selection", "pretrain_epochs": 2}, {"binary": True}),
        (localize, {"preset": "paper", "side": 64}, {"centre": 0.4, "rounds": 1, "backbone": "x"}),
        (localize, {"preset": "objects", "rounds": 2}, {}),
        (recognize, {"encoder": "dinov2", "seed": 2, "splits": 2}, {"words": 5, "epochs": 2}),
        (recognize, {"words": 5}, {"filter_size": 3, "backbone": "x"}),
        (recognize, {"encoder": "crbm", "filter_size": 3}, {}),
    ],
)
def test_a_flag_without_effect_is_refused(command, used, unused):
    assert samples.used(command.configure, used | unused) == used


@pytest.mark.parametrize("flags", [{}, {"gate": "convolutional"}, {"epochs": 2}])
def test_no_training_flag_changes_the_localiser_of_one_class(flags):
    rings = str(STORED / "inputs/photographs/rings")
    assert localize.configure(images=rings, **flags).preset == "paper"
    with pytest.raises(ValueError, match=r"does not use --centre.*--features=dinov2"):
        localize.configure(images=rings, centre=0.4, **flags)
    with pytest.raises(ValueError, match=r"does not use --filters.*--gate=convolutional, plain"):
        localize.configure(images=rings, features="dinov2", filters=(4, 4))


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (localize, {"examples": 10**9}, "--examples"),
        (localize, {"features": "dinov2", "backbone": BACKBONE, "examples": 10**9}, "--examples"),
        (localize, {"filters": (10**7, 10**7)}, "parameters"),
        (localize, {"filters": (10**6, 10**6), "filter_size": 1}, "--filters"),
        (recognize, {"words": 10**8}, "parameters"),
        (recognize, {"descriptors": 10**9}, "--descriptors"),
        (recognize, {"side": 2048, "step": 1}, "--side"),
        (recognize, {"side": 32, "step": 16, "channels": 1, "words": 10**8}, "images' features"),
    ],
)
def test_sizes_past_a_limit_are_refused_before_any_work(command, flags, message, tmp_path):
    config = command.configure(images=str(STORED / "inputs/photographs"), train_per_class=3, **flags)
    with pytest.raises(ValueError, match=f"{message}.*past the limit"):
        command.run(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
