import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pgbm_jax import limits
from pgbm_jax.data import caltech, images
from tests import samples

GREY, _ = samples.photograph(np.random.default_rng(0), "rings")


def _sideways(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    GREY.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey, é.PNG", GREY.save),
        ("cmyk.tiff", GREY.convert("RGB").convert("CMYK").save),
        ("palette.gif", GREY.convert("P").save),
        ("alpha.png", GREY.convert("RGBA").save),
        ("grey-alpha.png", GREY.convert("LA").save),
        ("deep.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257).save),
        ("sideways.png", _sideways),
    ],
)
def test_every_way_of_saving_gives_the_clean_image(tmp_path, name, save):
    save(tmp_path / name)
    assert images.list_images(tmp_path) == [tmp_path / name]
    assert_array_equal(images.read_image(tmp_path / name), GREY.convert("RGB"))
    assert images.image_size(tmp_path / name) == GREY.size


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_truncated_image_is_named(tmp_path, name):
    GREY.save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-300])
    for read in (images.read_image, lambda path: images.check_images([path])):
        with pytest.raises(ValueError, match=name):
            read(path)


def test_an_image_past_the_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    GREY.save(path := tmp_path / "large.png")
    path.write_bytes(path.read_bytes()[:100])
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ValueError, match=r"large\.png.*past the limit"):
        images.read_image(path)


def test_boxes_are_paired_by_number_and_made_zero_based(photographs):
    classes = caltech.object_classes(photographs / "images")
    assert {name: len(files) for name, files in classes.items()} == {"Faces": 12, "rings": 12}
    boxes = caltech.read_boxes(photographs / "Annotations", classes)
    assert len(boxes) == 24
    assert_array_equal(boxes[classes["rings"][0]], samples.photograph(np.random.default_rng(0), "rings")[1])


def test_splits_depend_on_the_seed_and_not_on_the_other_classes():
    classes = {"a": list(range(100)), "b": list(range(40))}
    split = caltech.split_classes(classes, 30, seed=3)
    assert [len(split.train["a"]), len(split.test["a"]), len(split.test["b"])] == [30, 50, 10]
    assert not set(split.train["a"]) & set(split.test["a"])
    assert caltech.split_classes({"b": classes["b"]}, 30, seed=3, most_test=None).train["b"] == split.train["b"]
    assert caltech.split_classes(classes, 15, seed=3).train["a"] == split.train["a"][:15]
    assert caltech.split_classes(classes, 30, seed=3, index=1) != split != caltech.split_classes(classes, 30, seed=4)


def test_caltech_101_reads_whole_and_its_central_box_scores_as_known(data_dir):
    from pgbm_jax.vision import central_box, score_boxes

    if not (root := data_dir / "caltech101").is_dir():
        pytest.skip("Caltech-101 is not there")
    classes = caltech.object_classes(root / "101_ObjectCategories")
    (paths, labels), boxes = caltech.flattened(classes), caltech.read_boxes(root / "Annotations", classes)
    assert (len(classes), len(boxes)) == (101, len(paths))
    central = [central_box(images.image_size(path)) for path in paths]
    assert_allclose(
        score_boxes(np.array(central), np.array([boxes[path] for path in paths]), labels).mean_iou, 0.698, atol=0.005
    )
