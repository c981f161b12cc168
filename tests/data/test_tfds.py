import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgbm_jax.data import caltech, images, load_dataset
from tests import samples

pytest.importorskip("tensorflow_datasets")
from pgbm_jax.data import tfds


def test_a_prepared_variation_reads_back_as_a_dataset(tmp_path, rng):
    x, y = rng.random((40, 28, 28), np.float32), np.arange(40) % 2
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
    example, path = source[0], photographs / "images" / source[0]["file"].decode()
    assert (len(source), builder.info.features["label"].int2str(example["label"])) == (8, path.parent.name)
    assert_array_equal(example["image"], images.read_image(path))
    assert_array_equal(example["box"], caltech.read_boxes(root / "Annotations", {path.parent.name: [path]})[path])
    with pytest.raises(ValueError, match="differing sizes"):
        load_dataset("tfds:caltech101_boxes", data_dir=tmp_path / "tfds")


@pytest.mark.parametrize(("name", "message"), [("absent", "is not prepared"), ("someone:set", "only prepared local")])
def test_a_set_that_is_not_there_is_never_fetched(tmp_path, name, message):
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        load_dataset(f"tfds:{name}", data_dir=tmp_path)
