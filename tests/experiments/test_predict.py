import collections
import csv
import errno
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageFile

from pgbm_experiments import predict
from pgbm_jax.localisation import load_localiser
from tests import samples

STORED = Path(__file__).parents[1] / "formats/1"
BYTES = np.uint8(np.round(255 * samples.bars()["x_test"][:4]))
PHOTOGRAPH, _ = samples.photograph(np.random.default_rng(0), "rings")


def run(model, source, output, **flags):
    predict.run(predict.Config(model_dir=str(STORED / model), input=str(source), output=str(output), **flags))
    (table,) = output.glob("*.csv")
    with table.open(encoding="utf-8", newline="") as file:
        return {row[0]: row[1:] for row in list(csv.reader(file))[1:]}


def held(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def photographs_named(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTOGRAPH.save(folder / name, "PNG")
    return folder


def test_files_and_their_array_give_one_result_and_an_idle_flag_is_refused(tmp_path, caplog):
    np.save(tmp_path / "x.npy", BYTES)
    for at, x in enumerate(BYTES):
        Image.fromarray(x).save(tmp_path / f"{at}.png")
    from_array = run("digits", tmp_path / "x.npy", tmp_path / "array")
    assert not caplog.messages
    from_files = run("digits", tmp_path, tmp_path / "files")
    assert list(from_files.values()) == list(from_array.values()) == [[str(y)] for y in samples.bars()["y_test"][:4]]
    assert_allclose(*(np.load(tmp_path / name / "switches.npy") for name in ("array", "files")), atol=1e-6)
    assert "x.npy" in caplog.text
    with pytest.raises(ValueError, match="--backbone is for a model with one"):
        run("digits", tmp_path, tmp_path / "idle", backbone="any")


def test_an_output_folder_holds_the_last_result_alone(tmp_path):
    np.save(tmp_path / "x.npy", BYTES)
    source = photographs_named(tmp_path / "in", "a.png", "b/c.png")
    output = tmp_path / "out"
    run("digits", tmp_path / "x.npy", output)
    run("localize", source, output)
    run("localize", source / "a.png", output)
    pictures = {"masks/a.png.png", "overlays/a.png.png", "cutouts/a.png-1.png"}
    assert held(output).keys() == {"boxes.csv", "objects.json", "yolo/a.txt", *pictures}
    assert run("recognize", source, output) == {"a.png": ["rings"], "b/c.png": ["rings"]}
    assert held(output).keys() == {"predictions.csv"}


def test_earlier_results_within_the_input_are_not_read(tmp_path):
    photographs_named(tmp_path, "a.png")
    for output in (tmp_path / "first", tmp_path, tmp_path, tmp_path / "second"):
        assert list(run("localize", tmp_path, output)) == ["a.png"]
    with pytest.raises(ValueError, match="lies where the results"):
        run("localize", tmp_path / "first/overlays", tmp_path / "first")


def test_a_result_without_a_record_and_the_users_own_masks_are_kept(tmp_path):
    source = photographs_named(tmp_path / "in", "a.png")
    run("localize", source, tmp_path / "old")
    (tmp_path / "old/.pgbm-output.json").unlink()
    for output in (tmp_path / "old", photographs_named(tmp_path / "mine", "masks/other.png")):
        before = held(output)
        with pytest.raises(FileExistsError, match="Nothing is overwritten"):
            run("localize", source, output)
        assert held(output) == before


def test_a_failed_write_leaves_the_earlier_result_whole(tmp_path, monkeypatch):
    source = photographs_named(tmp_path / "in", "a.png", "b.png")
    run("localize", source / "b.png", tmp_path / "out")
    before = held(tmp_path / "out")

    def save(image, path, *args, original=Image.Image.save, **options):
        if path.name == "b.png.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        original(image, path, *args, **options)

    monkeypatch.setattr(Image.Image, "save", save)
    with pytest.raises(OSError, match=r"Could not write .*out: No space left"):
        run("localize", source, tmp_path / "out")
    assert held(tmp_path / "out") == before


@pytest.mark.skipif(os.name == "nt", reason="Windows limits the whole path")
def test_long_and_colliding_names_each_get_their_pictures(tmp_path):
    names = ["n" * 244 + ".png", "n" * 250 + "1.png", "n" * 250 + "2.png", "a.png", "a.png.png/b.png"]
    boxes = run("localize", photographs_named(tmp_path / "in", *names), tmp_path / "out")
    expected = list(map(str, load_localiser(STORED / "localize").box(PHOTOGRAPH.convert("RGB"))))
    assert boxes == dict.fromkeys(names, expected)
    masks = held(tmp_path / "out/masks")
    assert len(masks) == len(names) and f"{names[0]}.png" in masks


@pytest.mark.parametrize("model", ["digits", "localize", "localisers/dinov2", "recognize"])
def test_each_image_is_decoded_once(model, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for name in ("a.png", "b.jpg"):
        (Image.fromarray(BYTES[0]) if model == "digits" else PHOTOGRAPH).save(tmp_path / "in" / name)
    decoded = collections.Counter()

    def load(image, original=ImageFile.ImageFile.load):
        decoded[image.format] += bool(image.tile)
        return original(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    flags = {"backbone": str(STORED / "inputs/backbone")} if "dinov2" in model else {}
    run(model, tmp_path / "in", tmp_path / "out", **flags)
    assert decoded == {"PNG": 1, "JPEG": 1}
