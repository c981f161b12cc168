import dataclasses
import hashlib
import re
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from absl import flags
from numpy.testing import assert_array_equal

from pgbm_experiments import localize, recognize
from pgbm_experiments.common import cli
from pgbm_jax.data import caltech
from pgbm_jax.localisation import LocaliserSettings, load_localiser
from pgbm_jax.recognition import EncoderSettings, fit_encoder, fit_recogniser, load_recogniser
from pgbm_jax.storage import digests
from pgbm_jax.support.configs import setting
from pgbm_jax.vision import backbones, sift, tokens
from pgbm_jax.vision.tokens import Backbone
from tests import samples


@dataclasses.dataclass(frozen=True)
class Edges(backbones.TokenSource):
    """A backbone from outside the package: the moments of an image's gradients, times the weights in a file."""

    backbone: str = setting("", "The weights.")
    cells: int = setting(8, "The side of the grid.", least=2)

    def load(self, dtype):
        weights = np.load(self.backbone)

        def tokenise(image):
            pixels = np.asarray(image.convert("L").resize((8 * self.cells,) * 2)) / 255
            down, across = np.gradient(pixels)
            edges = np.stack([down**2, across**2, down * across], -1)
            patches = edges.reshape(self.cells, 8, self.cells, 8, 3).mean((1, 3)) @ weights
            return patches.max((0, 1)), patches

        return tokenise

    def digest(self):
        return hashlib.sha256(Path(self.backbone).read_bytes()).hexdigest()


@pytest.fixture
def edges(tmp_path, monkeypatch):
    monkeypatch.setitem(backbones.CATALOGUE, "edges", Edges)
    np.save(tmp_path / "weights.npy", np.eye(3))
    return {"backbone": str(tmp_path / "weights.npy"), "cells": 12}


def from_command_line(command, **given):
    values = flags.FlagValues()
    cli.define_flags(command.Config(), values)
    values(["command", *samples.flags(given)])
    return command.configure(**cli.given_flags(command.Config(), values))


def test_a_backbone_from_outside_serves_both_commands_with_its_own_flags(
    edges, photographs, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(recognize, "_draw", lambda *_: None)
    data = {"images": photographs / "images", "train_per_class": 6, **edges}
    scored = {"annotations": photographs / "Annotations", "moved_images": 0}
    config = from_command_line(localize, features="edges", filters=(4, 4), examples=200, **scored, **data)
    results = localize.run(config, tmp_path / "boxes")
    assert results["mean_iou"] > results["baselines"]["central_box"]["mean_iou"] + 0.2
    assert results["settings"]["cells"] == 12 and "ddt" in results["baselines"]
    config = from_command_line(recognize, encoder="edges", splits=1, crop=tmp_path / "boxes", **data)
    assert recognize.run(config, tmp_path / "names")["accuracy"] > 80
    assert "does not use" not in caplog.text

    image = photographs / "images/rings/image_0001.png"
    box = load_localiser(tmp_path / "boxes").box(image)
    moved = str(Path(edges["backbone"]).rename(tmp_path / "moved.npy"))
    recogniser = load_recogniser(tmp_path / "names", moved)
    assert recogniser.predict(image) == "rings"
    assert recogniser.encoder.backbone.tokens(image).patches.shape == (12, 12, 3)
    assert_array_equal(recogniser.crop.box(image), box)

    np.save(moved, 2 * np.eye(3))
    with pytest.raises(ValueError, match="other weights"):
        load_localiser(tmp_path / "boxes", moved)
    del backbones.CATALOGUE["edges"]
    with pytest.raises(ValueError, match=r"not 'edges'.*catalogue"):
        load_localiser(tmp_path / "boxes")


def test_the_flags_of_a_backbone_are_checked_and_concern_no_other_model(edges):
    with pytest.raises(ValueError, match="cells must be at least 2"):
        recognize.configure(encoder="edges", cells=1)
    assert "cells" not in recognize.configure().encoding.stored()
    with pytest.raises(ValueError, match=r"does not use --cells.*--encoder=edges"):
        recognize.configure(cells=5)
    assert recognize.configure(encoder="edges").encoding.stored()["cells"] == 8


def test_a_backbone_keeps_its_own_defaults_and_leaves_the_gates_alone(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Other(Edges):
        backbone: str = "mine"
        resolution: int = setting(1024, "Past DINOv2's limit.")
        pool: int = setting(7, "Also a flag of the gate.")

    monkeypatch.setitem(backbones.CATALOGUE, "other", Other)
    commands = [localize.configure(features="other", gate=gate).localiser for gate in ("convolutional", "objects")]
    # The gate for objects has no pool, and so leaves the backbone its own.
    for settings, pool in zip((LocaliserSettings(features="other"), *commands), (1, 1, 7), strict=True):
        assert settings.stored().items() >= {"backbone": "mine", "resolution": 1024, "pool": pool}.items()
    assert recognize.configure(encoder="other").encoding.chosen == (Other(),)
    assert localize.configure(features="other", resolution=64).localiser.chosen[-1].resolution == 64
    assert localize.configure(features="dinov2", gate="objects").localiser.resolution == 336


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ((np.ones(3), np.ones((4, 5, 3))), r"not \(3,\) and \(4, 5, 3\)"),
        ((np.ones((1, 3)), np.ones((1, 4, 4, 3))), "must give a summary"),
        ((np.ones(3), np.full((4, 4, 3), 1e6)), "float16"),
    ],
)
def test_tokens_of_the_wrong_kind_are_refused_before_any_work(edges, photographs, tmp_path, output, message):
    config = recognize.configure(images=str(photographs / "images"), train_per_class=6, encoder="edges", **edges)
    with mock.patch.object(Edges, "load", return_value=lambda _: output), pytest.raises(ValueError, match=message):
        recognize.run(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_cached_tokens_are_kept_apart_by_precision_and_by_settings(edges, photographs, tmp_path, monkeypatch):
    counts = []
    for dtype, cells in (("float32", 4), ("float32", 4), ("bfloat16", 4), ("float32", 5)):
        monkeypatch.setattr(tokens, "product_dtype", lambda dtype=dtype: dtype)
        backbone = Backbone(Edges(edges["backbone"], cells), tmp_path / "cache")
        (found,) = backbone.file_tokens([photographs / "images/rings/image_0001.png"])
        assert len(found.patches) == cells
        counts.append(len(list((tmp_path / "cache").iterdir())))
    assert counts == [1, 1, 2, 3]


def test_cached_features_are_kept_apart_by_precision(edges, photographs, tmp_path, monkeypatch):
    split = caltech.split_classes(caltech.object_classes(photographs / "images"), 2, most_test=1)
    encoder = fit_encoder(EncoderSettings(encoder="edges", backbone=edges["backbone"]), [])
    counts = []
    for dtype in ("float32", "float32", "bfloat16"):
        monkeypatch.setattr(digests, "product_dtype", lambda dtype=dtype: dtype)
        fit_recogniser(encoder, 0.9, [split], cache=tmp_path / "cache")
        counts.append(len(list((tmp_path / "cache").iterdir())))
    assert counts == [6, 6, 12]


def test_every_product_of_sift_and_of_the_codes_asks_for_true_float32():
    encoder = load_recogniser(Path(__file__).parents[1] / "formats/1/recognisers/rbm").encoder

    def codes(images):
        grid = sift.dense_sift(images)[0]
        return encoder.part._unit_scores("float32", encoder.params, grid, None)

    products = re.findall(r"stablehlo\.dot_general.*", jax.jit(codes).lower(np.ones((1, 24, 24))).as_text())
    assert len(products) >= 4 and all("HIGHEST, HIGHEST" in product for product in products)
