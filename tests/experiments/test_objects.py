"""The gate for unrelated photographs, and the files that other tools open."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pgbm_experiments import localize, predict, report
from pgbm_experiments.common import resuming
from pgbm_jax.localisation import LocaliserSettings, fit_localiser, load_localiser
from pgbm_jax.localisation.objects import found_in
from pgbm_jax.vision import backbones
from pgbm_jax.vision.tokens import Backbone
from tests.experiments import commands
from tests.networks.test_dinov2 import pretrained

pytestmark = pytest.mark.optimised
BACKBONE = str(Path(__file__).parents[1] / "formats/1/inputs/backbone")


@dataclasses.dataclass(frozen=True)
class Colours(backbones.TokenSource):
    """Mean colours as tokens. It attends to what is red, and so overlooks half of each object."""

    attends = True

    def load(self, dtype):
        def tokens(image):
            patches = np.asarray(image.resize((12, 12), Image.Resampling.BOX)) / 128 - 1
            attention = 0.1 + 4 * (patches[..., 0] > 0.2) * (patches[..., 1] < 0)
            return patches.mean((0, 1)), patches, attention

        return tokens


def scene(rng, count):
    """Discs that shade from red to orange on a blue ground, and their mask."""
    mask = Image.new("L", (160, 120))
    for left in (12, 92)[:count]:
        corner = np.array([left, 30]) + rng.integers(-8, 9, 2)
        ImageDraw.Draw(mask).ellipse([*corner, *(corner + 56 - left // 8)], 255)
    disc = np.stack(np.broadcast_arrays(240, np.linspace(40, 170, 120)[:, None], np.full(160, 30)), -1)
    pixels = np.where(np.asarray(mask)[..., None], disc, [40, 90, 200]) + rng.normal(0, 3, disc.shape)
    return Image.fromarray(np.uint8(pixels.clip(0, 255))), mask


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("objects"), np.random.default_rng(0)
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for at, count in enumerate((2, 1, 2, 0)):
        for folder, picture in zip(("images", "masks"), scene(rng, count), strict=True):
            picture.save(root / folder / f"{at}.png")
    where = {"images": root / "images", "annotations": root / "masks", "output": root / "out"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backbones.CATALOGUE, "colours", Colours)
        patch.setattr(localize, "_draw", lambda *_: None)
        config = localize.configure(
            features="colours",
            rounds=2,
            examples=200,
            learning_rate=0.1,
            **{name: str(path) for name, path in where.items()},
        )
        localize.run(config, root / "run")
        yield root


def test_pixel_switches_sharpen_what_the_patches_find(found):
    scores = commands.results(found / "run")["objects"]
    rivals = {name: own["mask_iou"] for name, own in scores["baselines"].items()}
    assert scores["images"] == 4 and scores["mask_iou"] > 0.95
    assert scores["mask_iou"] > max(rivals["shared_adapted_coupled"] + 0.02, rivals["attention"] + 0.1)
    assert (scores["ap50"], scores["recall"], scores["main_recall"]) == (100, 100, 60)


def test_pycocotools_loads_and_scores_the_objects_and_the_other_files_agree(found):
    coco = COCO(found / "out/objects.json")
    assert [len(coco.imgToAnns[at]) for at in coco.imgs] == [2, 1, 2, 0]
    evaluation = COCOeval(coco, coco.loadRes(json.loads((found / "out/objects.json").read_text())["annotations"]))
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert evaluation.stats[0] == pytest.approx(1)
    with (found / "out/boxes.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    first = coco.imgToAnns[1][0]
    x, y, width, height = first["bbox"]
    assert len(rows) == 4 and list(map(int, rows[0][1:])) == [x, y, x + width, y + height]
    yolo = np.loadtxt(found / "out/yolo/0.txt")[0] * [1, 160, 120, 160, 120]
    assert_allclose(yolo, [0, x + width / 2, y + height / 2, width, height], atol=1e-3)
    assert not (found / "out/yolo/3.txt").read_text()
    with Image.open(found / "out/masks/0.png.png") as mask, Image.open(found / "out/cutouts/0.png-1.png") as cut_out:
        assert_array_equal(np.asarray(mask) >= 128, sum(map(coco.annToMask, coco.imgToAnns[1])))
        assert_array_equal(np.asarray(cut_out)[..., 3] > 0, coco.annToMask(first)[y : y + height, x : x + width])


def test_a_path_an_array_and_a_pil_image_give_what_the_command_gives(found):
    localiser, path = load_localiser(found / "run"), found / "images/0.png"
    with Image.open(path) as image, Image.open(found / "out/masks/0.png.png") as mask:
        for source in (path, image, np.asarray(image)):
            assert_array_equal(localiser.find(source).mask, mask)
        assert_array_equal(localiser.box(image), localiser.find(path).objects[0].box)
    assert localiser.switch_map(path).shape == (64, 64) and localiser.find(Image.new("L", (1, 1))).mask.shape == (1, 1)


def test_predict_scores_a_sample_on_a_coco_file_and_is_reported(found, tmp_path):
    where = {"model_dir": found / "run", "input": found / "images", "annotations": found / "out/objects.json"}
    config = predict.configure(output=str(tmp_path), sample=3, **{name: str(path) for name, path in where.items()})
    predict.run(config)
    results = commands.results(tmp_path)
    assert (results["images"], round(results["mask_iou"], 3), results["corloc"]) == (3, 1, 100)
    assert ", baselines, centre |" in report.run(report.Config(), tmp_path)
    predict.run(dataclasses.replace(config, annotations=""))
    assert not (tmp_path / "results.json").exists()


def test_an_enlarged_mask_keeps_a_sharp_edge_and_drops_specks():
    switches = np.zeros((100, 100))
    switches[10:50, 10:50] = switches[60:70, 60:90] = switches[95, 5] = 1
    mask, objects, _ = found_in((4000, 3000), switches, switches)
    assert_allclose([one.box for one in objects], [[400, 300, 2000, 1500], [2400, 1800, 3600, 2100]], atol=1)
    assert np.count_nonzero((mask[900] > 10) & (mask[900] < 245)) <= 6 and objects[0].score > objects[1].score


def test_one_folder_gets_the_gate_for_objects_unless_it_is_asked_for_or_has_begun_with_the_other(
    found, photographs, tmp_path
):
    def preset(images, **flags):
        return localize.configure(images=str(images), features="dinov2", **flags).preset

    assert preset(found / "images") == preset(photographs / "images", gate="objects") == "objects"
    assert preset(found / "images", gate="convolutional") == preset(photographs / "images") == "dinov2"
    earlier = json.loads((Path(BACKBONE).parents[1] / "localisers/dinov2/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(earlier))
    given = {"images": str(found / "images"), "features": "dinov2"}
    config = resuming.configure("pgbm-localize", localize.configure, given, str(tmp_path))
    assert config.localiser.stored().items() >= {"gate": "convolutional", "resolution": 224}.items()
    assert config.localiser.backbone == earlier["identity"]["backbone"]


def test_settings_that_cannot_serve_are_refused(found, tmp_path):
    classes = {"all": [found / "images/0.png"]}
    with pytest.raises(ValueError, match="needs a backbone that gives its attention"):
        fit_localiser(LocaliserSettings(gate="objects"), classes)
    with pytest.raises(ValueError, match="multiple of 14"):
        Backbone(backbones.Dinov2Tokens(BACKBONE, 100)).check()
    shutil.copytree(found / "masks", tmp_path / "masks")
    with pytest.raises(FileExistsError, match="Nothing is overwritten"):
        localize.run(
            localize.configure(images=str(found / "images"), features="colours", output=str(tmp_path)), tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


def test_a_file_has_the_tokens_of_its_image_and_attention_with_a_mean_of_one(found):
    backbone, paths = Backbone(backbones.Dinov2Tokens(BACKBONE, 42)), sorted((found / "images").iterdir())
    for path, tokens in zip(paths, backbone.file_tokens(paths), strict=True):
        assert_array_equal(tokens.patches, backbone.tokens(path).patches)
        assert tokens.attention.shape == (3, 3) and tokens.attention.mean(dtype=float) == pytest.approx(1, abs=0.01)


@pytest.mark.downloads_backbone
def test_the_pretrained_gate_cuts_a_cup_out_and_parts_coins(tmp_path):
    for name in ("coffee", "coins", "grass"):
        Image.fromarray(getattr(skimage.data, name)()).save(tmp_path / f"{name}.png")
    settings = localize.configure(images=str(tmp_path), features="dinov2", rounds=1).localiser
    pretrained(settings.backbone)
    localiser = fit_localiser(settings, {"all": sorted(tmp_path.iterdir())})
    cup, coins, grass = (localiser.find(tmp_path / f"{name}.png") for name in ("coffee", "coins", "grass"))
    assert cup.mask[150, 290] == 255 and cup.mask[20, 20] == cup.mask[380, 580] == 0
    assert len(coins.objects) == 24 and not grass.objects
