import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

from pgbm_jax import checkpoints, learning, models, workdir
from pgbm_jax.storage import orbax_io

TREE = {"a": {"weights": np.arange(6.0).reshape(2, 3)}, "b": np.int32(4)}


@pytest.fixture
def saved(tmp_path):
    checkpoints.save(tmp_path / "saved", TREE, {"name": "é"})
    return tmp_path / "saved"


def test_a_checkpoint_does_not_name_its_folder(saved):
    files = [path for path in saved.rglob("*") if path.is_file()]
    assert files and not any(str(saved.parent).encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("seed", range(3))
def test_saving_and_loading_changes_nothing(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def tree(depth):
        if not depth:
            return rng.normal(0, 100, rng.integers(1, 4, rng.integers(3))).astype(
                rng.choice(["f2", "f4", "f8", "i4", "?"])
            )
        return {f"part{at}": tree(rng.integers(depth)) for at in range(rng.integers(1, 4))}

    checkpoints.save(tmp_path / "saved", original := tree(3), {"seed": seed})
    loaded = checkpoints.load(tmp_path / "saved")
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), loaded.tree, original)
    assert loaded.metadata == {"seed": seed}


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_harm_to_any_file_is_found(saved, tmp_path, harm):
    files = [path.relative_to(saved) for path in saved.rglob("*") if path.is_file()]
    assert len(files) > 4
    for at, name in enumerate(files):
        path = shutil.copytree(saved, tmp_path / str(at)) / name
        data = path.read_bytes()
        path.unlink()
        if harm != "remove":
            path.write_bytes(data[:-2] + (bytes([data[-2] ^ 1, data[-1]]) if harm == "flip" else b""))
        with pytest.raises(checkpoints.DamagedCheckpointError, match="is damaged"):
            checkpoints.load(tmp_path / str(at))


def test_a_newer_format_is_refused_by_name(saved):
    (saved / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="newer format 99"):
        checkpoints.load(saved)


def test_another_models_checkpoint_is_refused(saved):
    with pytest.raises(ValueError, match=r"differs in a\.weights"):
        checkpoints.load(saved, {**TREE, "a": {"weights": np.zeros(2)}})


def test_a_folder_of_something_else_is_never_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(FileExistsError):
        checkpoints.save(tmp_path, TREE)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    "files",
    [
        ["arrays"],
        ["arrays/mine.npy"],
        ["SHA256SUMS"],
        ["arrays/commit_success.txt"],
        ["arrays/mine.npy", "SHA256SUMS", "manifest.json"],
        [".git/HEAD"],
    ],
)
def test_a_folder_that_only_looks_like_a_checkpoint_is_never_overwritten(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="not overwritten"):
        checkpoints.save(tmp_path, TREE)
    assert [(tmp_path / name).read_text() for name in files] == ["mine"] * len(files)


def test_a_users_file_inside_a_checkpoint_is_kept(saved):
    (saved / "notes.txt").write_text("mine")
    assert checkpoints.load(saved).tree["b"] == 4
    with pytest.raises(FileExistsError):
        checkpoints.save(saved, TREE)
    assert (saved / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("lost", ["SHA256SUMS", "manifest.json", "arrays/commit_success.txt"])
def test_a_damaged_checkpoint_can_be_replaced(saved, lost):
    (saved / lost).unlink()
    checkpoints.save(saved, {"b": 5})
    assert checkpoints.load(saved).tree == {"b": 5}


def test_what_file_browsers_add_is_no_damage(saved):
    for folder in [saved, *(path for path in saved.rglob("*") if path.is_dir())]:
        for name in ("Thumbs.db", "desktop.ini", ".DS_Store", "._manifest.json"):
            (folder / name).write_bytes(b"\0litter")
    jax.tree.map(assert_array_equal, checkpoints.load(saved).tree, TREE)
    checkpoints.save(saved, {"b": 5})
    assert checkpoints.load(saved).tree == {"b": 5}


def test_a_listing_cut_at_the_end_of_a_line_is_damage(saved):
    (saved / "SHA256SUMS").write_bytes((saved / "SHA256SUMS").read_bytes().splitlines(keepends=True)[0])
    with pytest.raises(checkpoints.DamagedCheckpointError):
        checkpoints.load(saved)


def test_keys_and_empty_arrays_come_back(tmp_path):
    keys = jax.random.split(jax.random.key(1, impl="rbg"))
    checkpoints.save(tmp_path, {"keys": keys, "none": np.zeros((0, 3), np.int8)})
    tree = checkpoints.load(tmp_path).tree
    assert tree["keys"].dtype == keys.dtype and (tree["keys"] == keys).all()
    assert_array_equal(tree["none"], np.zeros((0, 3), np.int8), strict=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_orbax_and_leaves_the_earlier_checkpoint(saved, monkeypatch, number):
    checkpointer, events = orbax_io._checkpointer(), []

    def save(*arguments, original=checkpointer.save):
        signal.raise_signal(number)
        original(*arguments)
        events.append("written")

    def stop(*_):
        events.append("stopped")
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpointer, "save", save)
    monkeypatch.setattr(orbax_io, "_checkpointer", lambda: checkpointer)
    before = signal.signal(number, stop)
    try:
        with pytest.raises(KeyboardInterrupt):
            checkpoints.save(saved, {"b": 5})
    finally:
        assert signal.signal(number, before) is stop
    assert events == ["written", "stopped"]
    assert list(saved.parent.iterdir()) == [saved]
    jax.tree.map(assert_array_equal, checkpoints.load(saved).tree, TREE)


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_full_disk_is_named_and_leaves_the_earlier_checkpoint(saved, monkeypatch, is_foreseen):
    def save(*_):
        raise ValueError(f"RESOURCE_EXHAUSTED: Failed to write [os_error_code='{errno.ENOSPC}']")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left on device\. Free some space"):
        if is_foreseen:
            patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=10**9, free=100_000))
        else:
            patch.setattr(orbax_io, "_checkpointer", lambda: types.SimpleNamespace(save=save))
        checkpoints.save(saved, np.zeros(20_000))
    assert list(saved.parent.iterdir()) == [saved]
    jax.tree.map(assert_array_equal, checkpoints.load(saved).tree, TREE)


PAST_THE_LIMIT = """
import resource, sys
import numpy as np
from pgbm_jax import checkpoints
assert "orbax.checkpoint" not in sys.modules
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    checkpoints.save(sys.argv[1], list(np.random.default_rng(0).random((8, 50_000))))
except OSError as error:
    sys.exit(str(error))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on file sizes")
def test_a_write_past_the_size_limit_ends_in_one_line(saved):
    ended = subprocess.run([sys.executable, "-c", PAST_THE_LIMIT, saved], capture_output=True, text=True)
    assert "Traceback" not in ended.stderr
    assert str(saved) in ended.stderr and "ulimit -f" in ended.stderr
    assert list(saved.parent.iterdir()) == [saved]
    jax.tree.map(assert_array_equal, checkpoints.load(saved).tree, TREE)


NAMES = ["Sales [2026]", "a*?**", "{a,b} 100%s #1 é日本", "back\\slash", os.fsdecode(b"caf\xe9"), "a.__lock"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems forbid some of these names")
@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_checkpoint_opens_under_any_name(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / name)
    monkeypatch.chdir(tmp_path / name)
    checkpoints.save(name, TREE)
    assert (Path(name) / "arrays/manifest.ocdbt").exists()  # Orbax's own readers need that.
    for path in (name, tmp_path / "link" / name):
        jax.tree.map(assert_array_equal, checkpoints.load(path).tree, TREE)


@pytest.mark.parametrize("value", ["text", 10**30])
def test_what_orbax_cannot_hold_is_refused_by_name(tmp_path, value):
    with pytest.raises(ValueError, match="odd is not an array of numbers"):
        checkpoints.save(tmp_path, {"odd": value})


def test_a_path_that_leaves_a_link_is_read_as_the_system_reads_it(tmp_path):
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/inner")
    checkpoints.save(tmp_path / "link/../saved", TREE)
    assert checkpoints.load(tmp_path / "far/saved").tree["b"] == 4


def test_a_save_that_orbax_left_unmerged_opens(tmp_path, monkeypatch):
    tree = {"large": np.arange(5000.0), **TREE}
    with monkeypatch.context() as patch:  # Without a link, Orbax sees the brackets, as it did for format 2.
        patch.setattr(Path, "symlink_to", mock.Mock(side_effect=PermissionError))
        checkpoints.save(tmp_path / "[2026]/saved", tree)
    jax.tree.map(assert_array_equal, checkpoints.load(tmp_path / "[2026]/saved").tree, tree)


def test_a_save_that_does_not_read_back_fails_and_leaves_the_earlier_checkpoint(saved, monkeypatch):
    monkeypatch.setattr(orbax_io, "write", lambda *_: None)
    with pytest.raises(OSError, match="did not read back: b is missing"):
        checkpoints.save(saved, {"b": 5})
    assert list(saved.parent.iterdir()) == [saved]
    jax.tree.map(assert_array_equal, checkpoints.load(saved).tree, TREE)


def test_a_run_resumes_and_shares_its_stages_under_any_name(tmp_path):
    model, key, folder = models.rbm(2, 1), jax.random.key(0), tmp_path / "Sales [2026] *?{0}%s"
    arguments = key, learning.Contrastive(model), optax.sgd(0.1), model.init(key), {"v": np.ones((2, 2))}
    monitors = []
    for name in ("first", "first", "second"):
        with workdir.Workdir(folder / name, {}, stage_cache=folder / "cache") as run:
            monitors.append(run.monitor("stage", 1, recipe="the same"))
            params = learning.train(*arguments, epochs=1, monitor=monitors[-1])
            run.save_model(params, {})
    assert [(each.resumed_epochs, each.borrowed) for each in monitors] == [(0, False), (1, False), (0, True)]
    jax.tree.map(assert_array_equal, workdir.load_model(folder / "first").tree, params)
