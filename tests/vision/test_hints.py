import numpy as np
from PIL import Image

from pgbm_jax.vision import hints, moved
from pgbm_jax.vision.token_baselines import DeepDescriptorTransform, normalised_cut
from pgbm_jax.vision.tokens import Tokens


def test_a_pasted_image_is_where_its_shift_says(rng):
    image = Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8))
    canvas, shift = moved.paste(rng, image, moved.textures()[0])
    assert canvas.size == (45, 30)
    assert np.array_equal(canvas.crop(tuple(shift + np.array([0, 0, 30, 20]))), image)


def test_clusters_and_both_baselines_find_tokens_that_stand_apart(rng):
    masks = np.zeros((6, 10, 10), bool)
    for mask, (top, left) in zip(masks, rng.integers(1, 5, (6, 2)), strict=True):
        mask[top : top + 5, left : left + 5] = True
    patches = np.eye(8)[masks.astype(int)] + rng.normal(0, 0.05, (6, 10, 10, 8))
    tokens = [Tokens(np.ones(8), own, np.ones(own.shape[:2])) for own in patches]
    assert np.array_equal(
        hints.two_clusters(patches - patches.mean((0, 1, 2)), hints.centre_and_border(10, 0.5, 0.95)), masks
    )
    for rule in (DeepDescriptorTransform([tokens]), normalised_cut):
        assert np.array_equal([rule(one) > 0 for one in tokens], masks)
