import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pgbm_experiments.studies.restoring_peers import reweighted_pca, robust_pca
from pgbm_jax.estimators import PGBMRestorer
from tests import samples

WAVES = np.array([wave(2 * np.pi * turns * np.arange(64) / 64) for turns in (1, 2) for wave in (np.sin, np.cos)])


def signals(count, seed):
    """In units far from [0, 1]: without noise, with it, and with spikes too."""
    rng = np.random.default_rng(seed)
    truth = 500 + 100 * rng.normal(size=(count, 4)) @ WAVES
    noisy = truth + rng.normal(0, 2, truth.shape)
    return truth, noisy, noisy + (rng.random(truth.shape) < 0.1) * rng.normal(0, 600, truth.shape)


def rmse(x, truth):
    return np.sqrt(np.mean((x - truth) ** 2))


@functools.cache
def of_colour_images():
    x = np.uint8(255 * samples.faces(120, channels=(3,))[0])
    for image, (top, left) in zip(x[::3], np.random.default_rng(0).integers(8, size=(40, 2)), strict=True):
        image[top : top + 4, left : left + 4] = 255, 0, 0
    return PGBMRestorer(random_state=0).fit(x)


@pytest.mark.parametrize("kind", [1, 2], ids=["clean", "cluttered"])
def test_signals_come_back_as_from_reweighted_pca_that_knows_the_rank(kind):
    train, (truth, noisy, spiked) = signals(300, 0), signals(60, 1)
    restorer = PGBMRestorer(random_state=0).fit(train[kind])
    assert (restorer.switches(noisy) < 0.5).mean() < 0.01
    dropped, gapped = noisy.copy(), noisy.copy()
    dropped[:, 20:30], gapped[:, 20:30] = 0, np.nan
    for x in (noisy, spiked, dropped):
        assert rmse(restorer.transform(x), truth) < min(1, 1.15 * rmse(reweighted_pca(train[kind], x, 4), truth))
    assert rmse(restorer.transform(gapped), truth) < 1 and not restorer.switches(gapped)[:, 20:30].any()
    assert not any(np.float32(row).tobytes() in pickle.dumps(restorer) for row in train[kind])


def test_colour_images_are_learned_with_their_clutter_and_restored_under_another():
    clean = np.uint8(255 * samples.faces(20, 1, (3,))[0])
    covered = clean.copy()
    covered[:, 6:, :8] = 20, 20, 200
    restorer = of_colour_images()
    assert (restorer.switches(clean) < 0.5).mean() < 0.01 and rmse(restorer.transform(clean), clean) < 0.5
    assert_array_equal(restorer.switches(covered) < 0.5, (covered != clean).any(-1, keepdims=True).repeat(3, -1))
    assert rmse(restorer.transform(covered), clean) < 2


def test_an_image_has_one_result_in_any_layout_depth_and_batch():
    x = np.uint8(255 * samples.faces(5, 1, (3,))[0])
    x[:, :4] = 0
    restorer = of_colour_images()
    expected = restorer.transform(x)
    assert_allclose(restorer.transform(x[3:4]), expected[3:4], atol=1e-2)
    assert_allclose(restorer.transform([Image.fromarray(one) for one in x]), expected, atol=1e-2)
    assert_allclose(restorer.transform(np.moveaxis(x, -1, 1)), np.moveaxis(expected, -1, 1), atol=1e-2)
    assert_allclose(restorer.transform(x.reshape(5, -1)), expected.reshape(5, -1), atol=1e-2)
    assert_allclose(restorer.transform(x.astype(np.uint16) * 257) / 257, expected, atol=1e-2)
    with pytest.raises(ValueError, match=r"shape \(12, 12, 3\), and these have \(6, 24, 3\)"):
        restorer.transform(x.reshape(5, 6, 24, 3))
    with pytest.raises(ValueError, match="Rescale"):
        restorer.transform(x / 255)


def test_examples_that_no_model_explains_are_left_as_they_are(rng):
    x = rng.random((200, 12, 12)) ** 3
    assert_allclose(PGBMRestorer(random_state=0).fit(x[:150]).transform(x[150:]), x[150:], atol=0.1)


def test_the_peer_robust_pca_takes_sparse_spikes_off():
    (truth, _, spiked), train = signals(60, 1), signals(300, 0)[1]
    assert rmse(robust_pca(train, spiked, 1.0), truth) < 0.05 * rmse(spiked, truth)
