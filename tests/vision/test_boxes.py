import numpy as np
from numpy.testing import assert_allclose
from PIL import Image

from pgbm_jax import vision
from pgbm_jax.vision import boxes, preprocessing


def test_scores_are_averaged_per_class():
    predicted, true = (
        np.array([[0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 2, 2]]),
        np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6]]),
    )
    assert_allclose(vision.iou(predicted, true), [1, 1 / 3, 0])
    assert vision.score_boxes(predicted, true, np.array([0, 0, 1])) == (0.3333, 25)


def test_the_rules_follow_the_mass():
    weights = np.zeros((10, 20))
    weights[2:6, 10:20], weights[9, 0] = 1, 1e-6
    assert_allclose(vision.percentile_box(weights), [0.525, 0.22, 0.975, 0.58], atol=1e-5)
    assert_allclose(vision.percentile_box(weights, 0.25, 2), [0.5, 0.2, 1, 0.6], atol=1e-5)
    assert_allclose(vision.blob_box(weights), [0.5, 0.2, 1, 0.6])


def test_an_empty_map_still_gives_a_box_inside_the_image():
    for rule in (vision.percentile_box, vision.blob_box):
        assert boxes.in_pixels(rule(np.zeros((4, 4))), (1, 1)).tolist() == [0, 0, 1, 1]


def test_preprocessing_ignores_brightness_and_contrast_and_leaves_a_blank_blank(rng):
    pixels = rng.integers(0, 100, (30, 45), np.uint8)
    first, second, blank = (
        preprocessing.prepare(Image.fromarray(x), 30) for x in (pixels, 2 * pixels + 40, 0 * pixels + 9)
    )
    assert first.shape == (20, 30, 1)
    assert_allclose(first, second, atol=1e-3)
    assert_allclose(blank, 0, atol=1e-3)
