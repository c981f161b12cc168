import shutil

import numpy as np
import pytest
import tifffile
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
    for read in (images.read_image, lambda path: images.check_images([path]), lambda path: images.check_whole([path])):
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


PIXELS = np.asarray(GREY)
COLOUR = np.stack([PIXELS, PIXELS // 2, 255 - PIXELS], -1)
# What each EXIF orientation stores, for an image that is shown upright.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def assert_every_door_gives(path, expected):
    with Image.open(path) as opened:
        for source in (path, str(path), opened, opened, images.read_image(path)):
            assert_array_equal(images.as_image(source), expected)
    assert images.image_size(path) == expected.shape[1::-1]
    images.check_images([path])


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_turned_image_is_upright_through_every_door(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for pixels, expected in (
        (PIXELS, GREY.convert("RGB")),
        (PIXELS.astype(np.uint16) * 257, GREY.convert("RGB")),
        (COLOUR, COLOUR),
    ):
        Image.fromarray(STORED[orientation](pixels)).save(path := tmp_path / f"turned.{suffix}", exif=exif)
        assert_every_door_gives(path, np.asarray(expected))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("int32.tif", np.int32(PIXELS)),
        ("unit-float.tif", np.float32(PIXELS / 255)),
        ("deep.pgm", np.uint16(PIXELS) * 257),
    ],
)
def test_wide_pixels_are_scaled_alike_in_files_and_arrays(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert_every_door_gives(tmp_path / name, np.asarray(GREY.convert("RGB")))
    assert_array_equal(images.as_image(pixels), GREY.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_a_dark_16_bit_image_stays_dark(tmp_path, suffix):
    Image.fromarray(np.full((4, 5), 200, np.uint16)).save(path := tmp_path / f"dark.{suffix}")
    assert_every_door_gives(path, np.ones((4, 5, 3)))


def test_what_is_transparent_is_white_through_every_door(tmp_path):
    pixels = np.dstack([COLOUR, np.uint8(255 * (PIXELS > 100))])
    expected = np.where(PIXELS[..., None] > 100, COLOUR, 255)
    Image.fromarray(pixels).save(tmp_path / "alpha.png")
    assert_every_door_gives(tmp_path / "alpha.png", expected)
    assert_array_equal(images.as_image(pixels), expected)


@pytest.mark.parametrize(
    "change", [np.int64, lambda x: x / 255, lambda x: np.float16(x / 255), lambda x: (np.uint16(x) * 257).astype(">u2")]
)
def test_an_array_of_any_type_and_layout_gives_the_same_image(change):
    for pixels in (COLOUR, np.moveaxis(COLOUR, -1, 0)):
        assert_array_equal(images.as_image(change(pixels)), COLOUR)
    for pixels in (PIXELS, PIXELS[None], PIXELS[..., None]):
        assert_array_equal(images.as_image(change(pixels)), GREY.convert("RGB"))


def test_true_is_white_and_a_plain_image_is_not_copied():
    image = images.as_image(np.array([[True, False]]))
    assert np.asarray(image).tolist() == [[[255] * 3, [0] * 3]]
    assert images.as_image(image) is image


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (PIXELS / 100, "black and white are not known"),
        (PIXELS - 300.0, "black and white are not known"),
        (PIXELS * np.nan, "black and white are not known"),
        (COLOUR[None], "its shape is"),
        (np.zeros((9, 8, 7)), "its shape is"),
        (np.zeros((0, 8)), "its shape is"),
    ],
)
def test_an_ambiguous_array_is_refused(pixels, message):
    with pytest.raises(ValueError, match=message):
        images.as_image(pixels)


@pytest.mark.parametrize("pixels", [np.float32(PIXELS / 7), np.float32(PIXELS), np.int32(PIXELS) * 257])
def test_pixels_past_the_white_of_their_type_are_refused_by_the_check(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "depth.tif")
    with pytest.raises(ValueError, match=r"depth\.tif.*uint8 or uint16"):
        images.check_images([tmp_path / "depth.tif"])


@pytest.mark.parametrize("pixels", [np.uint16(PIXELS) * 257, np.float32(PIXELS / 255)])
def test_a_tiff_in_which_white_is_zero_is_read_as_a_viewer_shows_it(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "film.tif", pixels, photometric="miniswhite")
    assert_array_equal(np.asarray(images.read_image(tmp_path / "film.tif"))[..., 0], 255 - PIXELS)
    assert_array_equal(images.as_16_bits(tmp_path / "film.tif"), np.uint16(255 - PIXELS) * 257)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_a_file_of_several_pages_or_frames_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"stack.{suffix}"
    first, *others = (Image.fromarray(np.roll(PIXELS, at, 0)) for at in range(3))
    first.save(path, save_all=True, append_images=others, lossless=True)
    for read in (images.read_image, images.image_size, lambda path: images.as_image(Image.open(path))):
        with pytest.raises(ValueError, match=rf"stack\.{suffix}: it has several pages or frames"):
            read(path)
    assert_array_equal(np.asarray(images.as_image(Image.open(path).copy()))[..., 0], PIXELS)


def test_a_thumbnail_or_a_cameras_preview_is_no_further_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "scan.tif") as file:
        file.write(PIXELS)
        file.write(PIXELS[::2, ::2], subfiletype=1)
    assert_array_equal(np.asarray(images.read_image(tmp_path / "scan.tif"))[..., 0], PIXELS)
    photograph = Image.fromarray(PIXELS)
    photograph.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[photograph.reduce(2)])
    assert images.read_image(tmp_path / "phone.jpg").size == photograph.size


def test_annotations_that_match_no_image_or_share_a_number_are_named(photographs, tmp_path):
    classes = caltech.object_classes(photographs / "images")
    folder = shutil.copytree(photographs / "Annotations", tmp_path / "Annotations")
    assert not caltech.unmatched_annotations(folder, classes)
    (folder / "ring").mkdir()
    strays = [folder / name for name in ("ring/annotation_0001.mat", "rings/annotation_0002.mat", "rings/box.mat")]
    for stray in strays:
        shutil.copy(folder / "rings/annotation_0001.mat", stray)
    assert caltech.unmatched_annotations(folder, classes) == strays
    assert caltech.unmatched_annotations(folder, classes, other_classes=False) == strays[1:]
    shutil.copy(strays[0], folder / "rings/annotation_0003 (1).mat")
    with pytest.raises(ValueError, match=r"annotation_0001\.mat and .*\(1\)\.mat have one number"):
        caltech.read_boxes(folder, classes)
