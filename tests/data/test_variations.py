import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgbm_jax.data import VARIATIONS, generate_variation, load_dataset
from tests import samples

CLEAN = np.zeros((60, 28, 28), np.uint8)
CLEAN[:, 8:20, 13:15] = 255


def generate(name, seed=0):
    return generate_variation(name, CLEAN, np.arange(60) % 2, seed=seed, sizes=(30, 10, 20))


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_variation_is_the_brighter_of_the_image_and_its_clutter(name):
    data = generate(name)
    assert (data.test.x >= data.clean_test).all()
    assert (data.test.x[data.clean_test == 0].std() > 0.15) and data.test.x.max() <= 1
    assert np.array_equal(data.clean_test, CLEAN[:20] / 255) != name.startswith("rot-")
    corner = data.test.x[:, :6, :6]
    assert (np.corrcoef(corner[:, 1:].ravel(), corner[:, :-1].ravel())[0, 1] > 0.5) == name.endswith("image")
    assert data.digest() == generate(name).digest() != generate(name, seed=1).digest()


def test_no_image_is_in_two_parts():
    numbered = np.unpackbits(np.arange(60, dtype=np.uint8)[:, None], 1)[:, None]
    data = generate_variation("back-rand", numbered, np.arange(60) % 2, sizes=(30, 10, 20))
    images = np.concatenate([data.train.x, data.valid.x, data.test.x])
    assert sorted(np.packbits(images == 1, -1).ravel()) == list(range(60))


def test_the_original_files_come_before_regenerated_ones(tmp_path):
    bars = samples.bars()
    with zipfile.ZipFile(tmp_path / "mnist_background_random.zip", "w") as archive:
        for part in ("train", "test"):
            archive.writestr(
                f"mnist_background_random_{part}.amat", samples.amat_text(bars[f"x_{part}"], bars[f"y_{part}"])
            )
    data = load_dataset("back-rand", data_dir=tmp_path)
    assert "Larochelle's original files" in data.source
    assert_array_equal(data.test.x, bars["x_test"])
    with pytest.raises(FileNotFoundError, match="pgbm-download"):
        load_dataset("back-image", data_dir=tmp_path)


def test_mnist_gives_the_papers_split(data_dir):
    data = load_dataset("back-rand", data_dir=data_dir)
    assert [part.x.shape for part in (data.train, data.valid, data.test)] == [(n, 28, 28) for n in (10000, 2000, 50000)]
    assert data.classes.tolist() == list(range(10))
