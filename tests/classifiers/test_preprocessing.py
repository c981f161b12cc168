"""A seeded property: an example's result is the same alone, in any batch, and however its values are written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pgbm_jax.classifiers import MODELS
from tests.classifiers.fits import fitted

KINDS = [*((model, {}) for model in MODELS), ("pgbm", {"visible": "gaussian"}), ("pgbm", {"inference": "gibbs"})]


def saved(pixels, folder, suffix, convert=Image.fromarray, **options):
    paths = [folder / f"{at}-{suffix}" for at in range(len(pixels))]
    for path, one in zip(paths, pixels, strict=True):
        convert(one).save(path, **options)
    return paths


def writings(pixels, folder):
    turned = Image.Exif()
    turned[0x0112] = 6
    np.save(folder / "bytes.npy", pixels)
    yield from (pixels.reshape(len(pixels), -1), pixels[:, None], pixels[..., None], pixels[..., None].repeat(3, -1))
    yield from (pixels / 255, np.float32(pixels / 255).astype(">f4"), np.asfortranarray(pixels), list(pixels))
    yield from (pixels.astype(np.uint16) * 257, np.load(folder / "bytes.npy", mmap_mode="r"))
    yield [Image.fromarray(one).convert("RGBA") for one in pixels]
    yield from (saved(pixels, folder, f"plain.{suffix}") for suffix in ("png", "bmp", "tif", "pgm", "gif"))
    yield saved(pixels, folder, "lossless.webp", lossless=True)
    yield saved(pixels, folder, "deep.png", lambda one: Image.fromarray(one.astype(np.uint16) * 257))
    sideways = saved(pixels, folder, "turned.png", lambda one: Image.fromarray(np.rot90(one)), exif=turned)
    yield from (list(map(str, sideways)), [Image.open(path) for path in sideways])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("model", "flags"), KINDS, ids=str)
def test_an_example_has_one_result(model, flags, seed, tmp_path):
    classifier, rng = fitted(model, **flags), np.random.default_rng(seed)
    highest = np.array([255, 255, 255, 40, 2, 1, 1, 0])[:, None, None]  # Dark images are easily taken for masks.
    pixels = rng.integers(0, highest + 1, (8, 8, 8)).astype(np.uint8)
    batches = [[at] for at in range(8)] + [[5, 6], rng.permutation(8), rng.integers(8, size=130)]
    for infer in (classifier.predict_proba, classifier.features, *[classifier.switches] * classifier.is_gated):
        whole = infer(pixels).reshape(8, -1)
        assert np.ptp(whole, axis=0).max() > 1e-4
        for rows in batches:
            assert_allclose(infer(pixels[rows]).reshape(len(rows), -1), whole[rows], atol=1e-5)
    whole = classifier.predict_proba(pixels)
    for written in writings(pixels, tmp_path):
        assert_allclose(classifier.predict_proba(written), whole, atol=1e-4)
