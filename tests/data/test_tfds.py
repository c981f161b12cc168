import io
import json
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pgbm_jax import limits
from pgbm_jax.data import caltech, images, load_dataset
from pgbm_jax.data.dataset import assemble
from tests import references, samples

pytest.importorskip("tensorflow_datasets")
from tensorflow_datasets import core, features

from pgbm_jax.data import tfds

WRITTEN_BY_TENSORFLOW = references.FOLDER / "tfds"


def prepare(folder, splits, image):
    """Prepares the set "mine" from the (x, y) of each split."""

    class Mine(tfds._LocalBuilder, skip_registration=True):
        name = "mine"

        def _info(self):
            both = features.FeaturesDict({"image": image, "label": features.ClassLabel(num_classes=2)})
            return core.DatasetInfo(builder=self, features=both, disable_shuffling=True)

        def _split_generators(self, dl_manager):
            return {name: self._generate_examples(*split) for name, split in splits.items()}

        def _generate_examples(self, x, y):
            return enumerate({"image": one, "label": label} for one, label in zip(x, y, strict=True))

    Mine(data_dir=folder, file_format="parquet").download_and_prepare()


def test_an_ordinary_mnist_reads_back():
    dataset = load_dataset("tfds:mnist", data_dir=WRITTEN_BY_TENSORFLOW)
    parts = {split: references.tfds_digits(split) for split in ("train", "test")}
    expected = assemble(parts, "mnist")
    assert (dataset.digest(), dataset.notes, dataset.dtype) == (expected.digest(), expected.notes, "uint8")
    assert_array_equal(dataset.test.x, np.float32(parts["test"][0]) / 255, strict=True)
    assert_array_equal(dataset.test.y, expected.test.y)
    assert not dataset.resized


def test_an_ordinary_caltech_reads_as_its_files_in_class_folders_do(tmp_path):
    for split in ("train", "test"):
        for at, (file, label) in enumerate(references.tfds_photographs(split)):
            (tmp_path / split / str(label)).mkdir(parents=True, exist_ok=True)
            (tmp_path / split / str(label) / f"{at}.jpg").write_bytes(file)
    from_files = load_dataset(tmp_path)
    dataset = load_dataset("tfds:caltech101", data_dir=WRITTEN_BY_TENSORFLOW)
    assert dataset.test.x.shape == (2, 16, 20, 3)
    np.testing.assert_allclose(dataset.test.x, from_files.test.x, atol=2 / 255)  # Another libjpeg may have made them.
    assert_array_equal(dataset.test.y, from_files.test.y)
    assert dataset.resized
    assert "4 images were resized to the commonest size, 20 x 16." in dataset.notes


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "damaged or cut short"),
        (lambda content: content + b"more", "cut short"),
        (lambda content: b"\xff" * 8 + content[8:], "is damaged"),
        (lambda content: content[:90] + bytes([content[90] ^ 1]) + content[91:], "is damaged"),
        (lambda content: content[: 16 + int.from_bytes(content[:8], "little")], "hold 1 examples, and should hold 12"),
        (None, "No such file"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    [file] = shutil.copytree(WRITTEN_BY_TENSORFLOW, tmp_path / "tfds").glob("mnist/*/mnist-train*")
    content = file.read_bytes()
    file.unlink()
    if damage:
        file.write_bytes(damage(content))
    with pytest.raises(ValueError, match=f"split train of tfds:mnist: .*{message}.* prepare it again"):
        tfds.load_prepared("mnist", tmp_path / "tfds")


def test_a_set_from_before_formats_were_named_is_tfrecord(tmp_path):
    [file] = shutil.copytree(WRITTEN_BY_TENSORFLOW, tmp_path / "tfds").glob("mnist/*/dataset_info.json")
    info = json.loads(file.read_text())
    del info["fileFormat"]
    file.write_text(json.dumps(info))
    dataset = tfds.load_prepared("mnist", tmp_path / "tfds", bounded=False)
    assert_array_equal(dataset.test.x, references.tfds_digits("test")[0])


@pytest.mark.parametrize("name", ["mnist", "caltech101"])
def test_a_set_past_the_limit_is_refused(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 20_000)
    with pytest.raises(ValueError, match=f"tfds:{name} .* past the limit"):
        tfds.load_prepared(name, WRITTEN_BY_TENSORFLOW)


def test_every_split_is_used_or_named(tmp_path, rng):
    names = ["training", "train_small", "dev", "extra", "test"]
    splits = {name: (rng.random((12, 3), np.float32), np.arange(12) % 2) for name in names}
    splits["test"] = (splits["test"][0], [-1] * 12)
    prepare(tmp_path, splits, features.Tensor(shape=(3,), dtype=np.float32))
    dataset = load_dataset("tfds:mine", data_dir=tmp_path)
    assert_array_equal(dataset.valid.x, splits["dev"][0])
    left_out = [
        "Left out the split test, of 12 examples: it has no labels.",
        "Left out the split extra, of 12 examples: it is not named as one for training, validation or testing.",
        "Left out the split train_small, of 12 examples: the train part is the split training.",
    ]
    assert list(dataset.notes[1:]) == left_out
    assert sorted([*dataset.train.x.tolist(), *dataset.test.x.tolist()]) == sorted(splits["training"][0].tolist())


def test_paletted_and_grey_files_in_a_colour_set_keep_their_colours(tmp_path):
    files = []
    for mode, colour in {"P": (255, 0, 0), "L": (9, 9, 9)}.items():
        Image.new("RGB", (5, 4), colour).convert(mode).save(file := io.BytesIO(), "png")
        files.append(file.getvalue())
    prepare(tmp_path, dict.fromkeys(("train", "valid", "test"), (files, [0, 1])), features.Image(shape=(4, 5, 3)))
    assert tfds.load_prepared("mine", tmp_path, bounded=False).train.x[:, 3, 4].tolist() == [[255, 0, 0], [9, 9, 9]]


@pytest.mark.parametrize(
    ("split", "shape", "message"), [("test", (3,), "no split to train on, only test"), ("train", (None,), "differing")]
)
def test_a_set_that_cannot_be_trained_on_says_why(tmp_path, split, shape, message):
    prepare(tmp_path, {split: (np.ones((2, 3), np.float32), [0, 1])}, features.Tensor(shape=shape, dtype=np.float32))
    with pytest.raises(ValueError, match=message):
        load_dataset("tfds:mine", data_dir=tmp_path)


def test_array_record_without_its_reader_names_the_remedy(tmp_path, monkeypatch):
    [file] = shutil.copytree(WRITTEN_BY_TENSORFLOW, tmp_path / "tfds").glob("mnist/*/dataset_info.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"fileFormat": "array_record"}))
    monkeypatch.setitem(sys.modules, "array_record", None)
    with pytest.raises(ValueError, match=r"Linux only.*file_format='parquet'"):
        load_dataset("tfds:mnist", data_dir=tmp_path / "tfds")


@pytest.mark.parametrize("file_format", sorted({tfds._FILE_FORMAT, "parquet"}))
def test_a_prepared_variation_reads_back_as_a_dataset(tmp_path, rng, monkeypatch, file_format):
    monkeypatch.setattr(tfds, "_FILE_FORMAT", file_format)
    x = rng.random((40, 28, 28), np.float32)
    y = np.arange(40) % 2
    for part in ("train", "test"):
        (tmp_path / f"mnist_background_random_{part}.amat").write_text(samples.amat_text(x, y))
    tfds.MnistVariations(config="back-rand", source_dir=tmp_path, data_dir=tmp_path / "tfds").download_and_prepare()
    prepared = load_dataset("tfds:mnist_variations/back-rand", data_dir=tmp_path / "tfds")
    assert prepared.digest() == load_dataset("back-rand", data_dir=tmp_path).digest()
    assert_array_equal(prepared.test.x, x)


def test_caltech_is_prepared_with_its_boxes(tmp_path, photographs, monkeypatch):
    (root := tmp_path / "caltech101").mkdir()
    (root / "101_ObjectCategories").symlink_to(photographs / "images")
    (root / "Annotations").symlink_to(photographs / "Annotations")
    monkeypatch.setattr(tfds, "_TRAIN_PER_CLASS", 8)
    builder = tfds.Caltech101Boxes(source_dir=tmp_path, data_dir=tmp_path / "tfds")
    builder.download_and_prepare()
    source = builder.as_data_source("test")
    example = source[0]
    path = photographs / "images" / example["file"].decode()
    assert (len(source), builder.info.features["label"].int2str(example["label"])) == (8, path.parent.name)
    assert_array_equal(example["image"], images.read_image(path))
    assert_array_equal(example["box"], caltech.read_boxes(root / "Annotations", {path.parent.name: [path]})[path])
    resized = tfds.load_prepared("caltech101_boxes", tmp_path / "tfds", bounded=False).test.x[0]
    assert_array_equal(resized, images.read_image(path).resize(resized.shape[1::-1]))


@pytest.mark.parametrize(("name", "message"), [("absent", "is not prepared"), ("someone:set", "only prepared local")])
def test_a_set_that_is_not_there_is_never_fetched(tmp_path, name, message):
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        load_dataset(f"tfds:{name}", data_dir=tmp_path)
