import json
import shutil

import numpy as np
import pytest

from pgbm_experiments import density, digits, localize, recognize, table
from pgbm_experiments.common import resuming
from pgbm_jax.storage import paths
from pgbm_jax.workdir import Workdir, earlier_run, load_model


def run(workdir, home):
    """A run as a command would record it, whose inputs are in `home`."""
    given = {"images": str(home / "my photos"), "output": str(home / "out/my photos"), "backbone": str(home / "dino")}
    with Workdir(workdir, {"backbone": given["backbone"]}, flags=given) as folder:
        crop = {"settings": {"backbone": str(home / "other/dino")}}
        folder.save_model({"w": np.ones(1)}, {"settings": {"backbone": given["backbone"]}, "crop": crop})
        notes = [f"The annotation is missing for {home / 'my photos' / '1.jpg'}."]
        folder.finish({"settings": given, "data_source": f"{given['images']}: 2 classes", "data_notes": notes})
    return given


def test_no_file_of_a_workdir_has_an_absolute_path(tmp_path):
    run(tmp_path / "run", tmp_path / "alice smith")
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert [path for path in files for name in (tmp_path.name, "smith") if name.encode() in path.read_bytes()] == []
    assert json.loads((tmp_path / "run/results.json").read_text())["data_source"] == ".../my photos: 2 classes"


def test_a_moved_workdir_gives_its_paths_back(tmp_path):
    given = run(tmp_path / "run", tmp_path)
    moved = shutil.move(tmp_path / "run", tmp_path / "deeper/down")
    earlier, metadata = earlier_run(moved), load_model(moved).metadata
    assert earlier.flags == earlier.results["settings"] == given
    assert metadata["settings"]["backbone"] == given["backbone"]
    assert metadata["crop"]["settings"]["backbone"] == str(tmp_path / "other/dino")
    with pytest.raises(ValueError, match="backbone was"):
        run(moved, tmp_path / "elsewhere")


def test_a_run_of_another_user_asks_for_its_paths_and_then_resumes(bars_file, tmp_path, monkeypatch):
    dataset, workdir = str(tmp_path / "bars.npz"), tmp_path / "run"
    identity = {"command": "pgbm-digits", "source": dataset}
    shutil.copy(bars_file, dataset)

    def resumed(**given):
        return resuming.configure("pgbm-digits", digits.configure, given, str(workdir)).dataset

    with Workdir(workdir, identity, flags={"dataset": dataset}):
        assert resumed() == dataset
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "bob"))
    with pytest.raises(ValueError, match=r"began with --dataset=\.\.\./bars\.npz"):
        resumed()
    assert resumed(dataset=dataset) == dataset
    with Workdir(workdir, identity, flags={"dataset": dataset}):
        assert resumed() == dataset


def test_a_run_needs_no_state_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert run(tmp_path / "run", tmp_path) == run(tmp_path / "run", tmp_path)
    with pytest.raises(ValueError, match="backbone was"):
        run(tmp_path / "run", tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("command", "flag"),
    [(digits, "dataset"), (density, "dataset"), (localize, "images"), (recognize, "images"), (table, "input")],
)
def test_stored_settings_give_their_config_back(command, flag, photographs):
    given = {flag: str(photographs / "images")}
    assert command.configure(**paths.shortened(given)) == command.configure(**given)


def test_paths_from_the_environment_leave_the_notes(tmp_path, monkeypatch):
    monkeypatch.setenv("PGBM_DATA_DIR", str(tmp_path / "sets"))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "alice"))
    results = {"data_notes": [f"From {tmp_path / 'sets'}/a.zip and {tmp_path / 'alice'}/b.zip."]}
    assert paths.shortened_results(results) == {"data_notes": ["From .../sets/a.zip and .../b.zip."]}


def test_a_study_and_a_run_name_the_same_source_alike(tmp_path):
    dataset = str(tmp_path / "bars.npz")
    for named in ({"dataset": dataset}, {"settings": {"dataset": dataset}}):
        assert paths.shortened_results({**named, "data_source": dataset})["data_source"] == ".../bars.npz"


def test_users_texts_that_look_like_paths_stay(tmp_path):
    learned = {"settings": {"separator": "/", "label": "/api/v1"}, "levels": [str(tmp_path)], "mode": str(tmp_path)}
    assert paths.shortened_settings(learned) == learned
    results = {"settings": {"input": "data/a.csv"}, "data_notes": ["The column /api/v1 passes through."]}
    assert paths.shortened_results(results) == results
