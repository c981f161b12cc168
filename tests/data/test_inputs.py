import contextlib
import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.preprocessing import minmax_scale

from pgbm_jax.data import load_dataset
from pgbm_jax.data.dataset import are_images
from pgbm_jax.data.inputs import Inputs, as_array

BYTES = np.random.default_rng(0).integers(256, size=(20, 6, 7, 3), dtype=np.uint8)
FIRST = np.moveaxis(BYTES, -1, 1)
PICTURES = [Image.fromarray(one) for one in BYTES]


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "training",
    [BYTES, FIRST, BYTES / 255, FIRST / 255, BYTES.astype(int), BYTES.astype(np.uint16) * 257],
    ids=["bytes", "first", "floats", "first-floats", "integers", "16-bit"],
)
def test_pictures_give_the_inputs_of_the_training_array(training, scaled):
    inputs = Inputs.fit(training, scaled=scaled, bounded=not scaled)
    expected = (BYTES - BYTES.mean(0)) / BYTES.std(0) if scaled else BYTES / 255
    other_layout = np.moveaxis(training, 1, -1) if training.shape[1] == 3 else np.moveaxis(training, -1, 1)
    for same in (training, PICTURES, other_layout, training.reshape(20, -1), inputs.restated(PICTURES)):
        assert_allclose(inputs.apply(same), expected, atol=1e-5)


def test_a_number_for_each_input_comes_back_in_the_given_layout():
    inputs = Inputs.fit(FIRST)
    for x in (BYTES, FIRST, FIRST.reshape(20, -1)):
        assert_allclose(inputs.as_given(inputs.apply(x), x), x / 255, atol=1e-6)


def test_a_model_of_masks_takes_them_as_0_and_1_or_as_0_and_255():
    masks = BYTES[..., 0] > 127
    inputs = Inputs.fit(masks.astype(int))
    for same in (masks, np.uint8(masks), 255 * np.uint8(masks)):
        assert_array_equal(inputs.apply(same), masks)
        assert_array_equal(inputs.apply([Image.fromarray(one) for one in same]), masks)


def test_a_white_pixel_among_faint_counts_survives_being_restated():
    inputs, white = Inputs.fit(np.uint8([[0, 1], [9, 0]])), np.uint8([[255, 0]])
    assert_array_equal(inputs.apply(inputs.restated(white)), [[1, 0]])


def test_black_and_white_floats_stay_so_beside_a_faint_image():
    pixels = np.uint8([[0, 1], [255, 0]])
    assert_allclose(Inputs.fit(pixels).apply(pixels / 255), pixels / 255)


def test_the_whole_numbers_of_a_table_are_never_divided():
    inputs = Inputs.fit(np.array([[0.0, 1, 0, 1], [1, 0, 1, 0]]), scaled=True, bounded=False)
    assert_array_equal(inputs.apply(np.array([[3, 0, 0, 0]])), [[5, -1, -1, -1]])


def test_a_shape_with_channels_first_reads_pictures():
    for same in (FIRST, BYTES, PICTURES):
        assert_allclose(Inputs((3, 6, 7)).apply(same), FIRST / 255, atol=1e-6)


def test_another_size_is_resized_only_if_training_did_so():
    inputs, large = Inputs.fit(BYTES), PICTURES[0].resize((14, 12))
    with pytest.raises(ValueError, match="14 x 12 pixels, and 7 x 6 are needed"):
        inputs.apply(large)
    inputs = dataclasses.replace(inputs, resizes=True)
    for same in (large, np.asarray(large)[None]):
        assert_allclose(inputs.apply(same)[0], np.asarray(large.resize((7, 6))) / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("training", "message"), [(BYTES / 127.5 - 2, "no pixel intensities"), (np.eye(5), "which are no images")]
)
def test_pictures_are_refused_where_their_meaning_is_unknown(training, message):
    with pytest.raises(ValueError, match=message):
        Inputs.fit(training, scaled=True, bounded=False).apply(PICTURES)


GREY = BYTES[..., 0]
DEPTHS = {"bytes": GREY, "words": GREY.astype(np.uint16) * 257, "fractions": GREY / 255}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("given", DEPTHS)
@pytest.mark.parametrize("trained", DEPTHS)
def test_an_array_of_any_depth_gives_the_inputs_of_the_training_array(trained, given, scaled):
    inputs = Inputs.fit(DEPTHS[trained], scaled=scaled, bounded=not scaled)
    expected = (GREY - GREY.mean(0)) / GREY.std(0) if scaled else GREY / 255
    if scaled and given == "fractions" and trained != given:  # Floats are on the scale that was standardised.
        with pytest.raises(ValueError, match="reads float64 with white at"):
            inputs.apply(DEPTHS[given])
        return
    for same in (DEPTHS[given], inputs.restated(DEPTHS[given])):
        assert_allclose(inputs.apply(same), expected, atol=1e-5)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("trained", [*DEPTHS.values(), GREY > 127, np.uint16(GREY), np.float32(GREY) / 255, GREY // 99])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64, np.float32])
def test_a_pixel_of_1_has_one_meaning_beside_any_other(dtype, trained, scaled):
    inputs, meanings = Inputs.fit(trained, scaled=scaled, bounded=not scaled), set()
    for other in (0, 0.5, 1, 2, 255, 300):
        x = np.zeros((1, 6, 7))
        x[0, 0, :2] = 1, other
        with contextlib.suppress(ValueError):
            meanings.add(inputs.apply(x.astype(np.int64 if dtype != np.float32 else dtype).astype(dtype))[0, 0, 0])
    assert len(meanings) == 1


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    ("trained", "cast"), [(GREY / 255, np.float32(GREY)), (GREY / 255, GREY.astype(int)), (GREY, np.uint16(GREY))]
)
def test_pixels_that_were_cast_to_another_type_are_refused(trained, cast, scaled):
    with pytest.raises(ValueError, match="give 8-bit pixels as uint8"):
        Inputs.fit(trained, scaled=scaled, bounded=not scaled).apply(cast)


@pytest.mark.parametrize("scaled", [False, True])
def test_bytes_in_16_bits_stay_bytes_for_the_model_that_learned_from_them(scaled):
    wide, narrow = (Inputs.fit(x, scaled=scaled, bounded=not scaled) for x in (np.uint16(GREY), GREY))
    assert_allclose(wide.apply(np.uint16(GREY)), narrow.apply(GREY))


@pytest.mark.parametrize("stray", [1000, -9999, 25])
@pytest.mark.parametrize("share", [1, 0.01])
def test_a_few_stray_values_do_not_set_the_range(stray, share, rng):
    x = rng.uniform(0, 10, (200, 12, 12)) * (rng.random((200, 12, 12)) < share)
    spoilt = x.copy()
    spoilt[:3, 0, 0] = stray
    inputs = Inputs.fit(spoilt, scaled=True)
    assert_allclose(inputs.apply(x), x / 10, atol=0.01)
    assert_allclose(inputs.unscaled(inputs.apply(x[3:])), x[3:], atol=1e-5)


def tables(rng, width):
    factors = rng.normal(size=(300, 4)) @ rng.normal(size=(4, width))
    yield from (rng.random((300, width)), rng.random((300, width)) < 0.1, factors + rng.normal(size=factors.shape))
    yield rng.normal(size=(300, width)).cumsum(1)  # Spectra, in which only the next column is alike.
    yield np.tile(rng.normal(size=(300, math.isqrt(width))), math.isqrt(width))  # Repeated measures.
    yield rng.poisson(np.sort(rng.exponential(5, width)), (300, width))


@pytest.mark.parametrize("width", [100, 144, 784])
def test_no_table_is_an_image_by_its_width_and_range(width, rng):
    assert not any(are_images(minmax_scale(np.float32(x))) for x in tables(rng, width))


@pytest.mark.parametrize("count", [20, 3500])
def test_flat_digits_are_images_under_noise_and_in_any_type(count):
    pytest.importorskip("mlxtend")
    demo = load_dataset("demo")
    for x in (demo.train.x, demo.clean_test, np.uint8(255 * demo.clean_test), demo.clean_test > 0.5):
        assert are_images(x[:count].reshape(-1, 784))


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("highest", [300, 4095])
def test_16_bit_files_keep_all_their_bits(highest, suffix, scaled, tmp_path):
    words = np.random.default_rng(0).integers(highest, size=(20, 6, 7), dtype=np.uint16)
    paths = [tmp_path / f"{at}.{suffix}" for at in range(20)]
    for path, one in zip(paths, words, strict=True):
        Image.fromarray(one).save(path)
    assert_array_equal(as_array(paths), words)
    for training in (words, words / 65535):
        inputs = Inputs.fit(training, scaled=scaled, bounded=not scaled)
        assert_allclose(inputs.apply(pd.Series(paths, range(5, 25))), inputs.apply(training), atol=1e-5)


def test_rare_counts_in_rows_of_square_length_are_standardised_as_they_are():
    counts = np.random.default_rng(0).poisson(0.3, (200, 100))
    inputs = Inputs.fit(counts, scaled=True, bounded=False)
    for same in (counts, np.uint8(counts), np.float32(counts)):
        assert_allclose(inputs.apply(same), (counts - counts.mean(0)) / counts.std(0), atol=1e-5)


def test_a_count_among_a_tables_bits_is_refused():
    with pytest.raises(ValueError, match="only 0 and 1, and the input has 2"):
        Inputs.fit(np.eye(3, dtype=int)).apply(np.array([[2, 0, 1]]))


@pytest.mark.parametrize("one", [BYTES[0], FIRST[0], BYTES[0].ravel(), BYTES[0].repeat(2, 0)])
def test_a_lone_image_is_never_resized_row_by_row(one):
    inputs = dataclasses.replace(Inputs.fit(BYTES), resizes=True)
    assert inputs.is_one_example(one) and not inputs.is_one_example(one[None])
    with pytest.raises(ValueError, match=r"as x\[None\]"):
        inputs.apply(one)


def test_a_list_of_arrays_of_two_shapes_is_refused():
    with pytest.raises(ValueError, match=r"differ in shape: \(6, 7\) and \(4, 7\)"):
        Inputs.fit(GREY).apply([GREY[0], GREY[1, :4]])
