"""The steps of the migration that no file in tests/formats reaches."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pgbm_jax import migration
from pgbm_jax.data.encoding import Encoding
from pgbm_jax.data.inputs import Inputs

BYTES = np.random.default_rng(0).integers(256, size=(50, 10, 10), dtype=np.uint8)


def upgraded(inputs, **encoding):
    """The inputs of a classifier that format 1 stored with these fields of its encoding."""
    metadata = {"kind": "classifier", "settings": {}, "input_shape": inputs.shape, "resizes": False}
    params = {"scaling": inputs.scaling} if inputs.scaling else {}
    _, metadata = migration.upgrade_model(Path(), 1, params, metadata | {"encoding": encoding})
    return dataclasses.replace(inputs, encoding=Encoding(**metadata["encoding"]))


@pytest.mark.parametrize(
    ("x", "scaled", "stored"),
    [
        (BYTES, False, {"scale": 255.0, "white": 1, "levels": True}),
        (BYTES, True, {"white": 255, "levels": True}),
        (BYTES / 255, False, {"white": 1, "grey": True}),
        (BYTES / 255, True, {"white": 1, "grey": True}),
        (BYTES > 99, False, {"white": 1}),
        (BYTES > 99, True, {"white": 1}),
        (BYTES * np.uint16(257), False, {"scale": 65535.0, "white": 1, "levels": True}),
        (BYTES * np.uint16(257), True, {"white": 65535, "levels": True}),
        (BYTES.reshape(-1, 20) // 99, False, {"scale": 255.0, "white": 1, "faint": True}),
        (BYTES.reshape(-1, 20), True, {"white": 255}),
        (BYTES.reshape(-1, 20) / 255, True, {"white": 1, "grey": True}),
    ],
)
def test_a_stored_encoding_becomes_the_one_that_is_fitted_today(x, scaled, stored):
    inputs = Inputs.fit(x, scaled=scaled)
    assert upgraded(inputs, **stored).encoding == dataclasses.replace(inputs.encoding, dtype="")


def test_a_model_without_an_encoding_takes_a_nearly_black_file_for_no_mask():
    picture = Image.fromarray(np.eye(2, dtype=np.uint8))
    assert_allclose(upgraded(Inputs((2, 2))).apply(picture)[0], np.eye(2) / 255)


def test_a_model_without_an_encoding_leaves_rare_counts_as_they_are():
    counts = np.random.default_rng(0).poisson(0.3, (200, 100))
    inputs = upgraded(Inputs.fit(counts, scaled=True, bounded=False))
    for same in (counts, np.uint8(counts), np.float32(counts)):
        assert_allclose(inputs.apply(same), (counts - counts.mean(0)) / counts.std(0), atol=1e-5)


@pytest.mark.parametrize("x", [BYTES, BYTES / 255])
def test_a_model_without_an_encoding_reads_files_on_the_scale_of_its_moments(x):
    inputs = Inputs.fit(x, scaled=True, bounded=False)
    assert_allclose(upgraded(inputs).apply(Image.fromarray(BYTES[0])), inputs.apply(x[:1]), atol=1e-5)


def test_results_gain_the_defaults_of_their_time_and_keep_the_settings_that_are_gone_apart():
    results = migration.upgrade_results({"command": "pgbm-digits", "settings": {"epochs": 3}}, {"data": "d0"})
    assert results["settings"].items() >= {"epochs": 3, "lasso": 0.0}.items() and results["data_digest"] == "d0"
    assert migration.upgrade_results(results, {}) == results
    stored = {"command": "pgbm-localize", "settings": {"preset": "paper", "zero_mean": 0.05}}
    results = migration.upgrade_results(stored, {})
    assert results["retired_settings"]["zero_mean"] == 0.05 and "recentre" not in results["retired_settings"]
    assert not {"zero_mean", "recentre"} & results["settings"].keys()
    with pytest.raises(ValueError, match="newer format"):
        migration.upgrade_results({"format": migration.FORMAT + 1}, {})
