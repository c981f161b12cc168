import errno
import shutil
import signal
import time

import jax
import pytest
from numpy.testing import assert_array_equal

from pgbm_experiments import digits
from pgbm_jax import checkpoints
from pgbm_jax.learning import DivergenceError
from pgbm_jax.workdir import load_model
from tests import samples
from tests.experiments import commands

FLAGS = samples.TINY | {"epochs": 30, "negative": "pcd", "validate_every": 10, "checkpoint_seconds": 0.0}


def run(bars_file, workdir, **flags):
    return digits.run(digits.configure(dataset=str(bars_file), **FLAGS | flags), workdir)


@pytest.fixture(scope="module")
def unbroken(bars_file, tmp_path_factory):
    run(bars_file, workdir := tmp_path_factory.mktemp("unbroken"), checkpoint_seconds=10.0)
    return workdir


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(digits, "_draw", lambda *_: None)


def assert_same_model(first, second):
    jax.tree.map(assert_array_equal, load_model(first).tree, load_model(second).tree)
    assert_array_equal(commands.predictions(first), commands.predictions(second))


def wait_for(process, folder, pattern):
    while not list(folder.glob(pattern)):
        assert process.poll() is None, commands.finish(process)
        time.sleep(0.001)


def test_a_run_that_is_stopped_in_every_way_ends_as_an_unbroken_one(unbroken, bars_file, tmp_path):
    moments = [
        ("checkpoints/rbm/.[3-9].partial", signal.SIGKILL),
        ("checkpoints/pgbm/[2-9]", signal.SIGINT),
        ("checkpoints/pgbm/1[2-9]", signal.SIGTERM),
    ]
    for pattern, number in moments:
        process = commands.start("digits", dataset=bars_file, workdir=tmp_path, **FLAGS)
        wait_for(process, tmp_path, pattern)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(OSError, match="in use by another run"):
            run(bars_file, tmp_path)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        output = commands.finish(process, -number if number == signal.SIGKILL else 128 + number)
        assert number == signal.SIGKILL or ("Resuming after epoch" in output and "Stopped" in output)
    assert len(run(bars_file, tmp_path)["resumed_at"]) == 3
    assert_same_model(unbroken, tmp_path)


def test_training_falls_back_from_a_damaged_checkpoint(unbroken, bars_file, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "moved")
    for folder in (workdir / "checkpoints/pgbm/30", workdir / "model"):
        largest = max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:-1])
    with pytest.raises(ValueError, match="is damaged"):
        load_model(workdir)
    assert run(bars_file, workdir, checkpoint_seconds=10.0)["resumed_at"][0] < 12 + 30
    assert_same_model(unbroken, workdir)


def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, bars_file, tmp_path, monkeypatch):
    def digests_until_full(folder, original=checkpoints._digests):
        if folder.name == ".3.partial":
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(folder)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(checkpoints, "_digests", digests_until_full)
        run(bars_file, tmp_path)
    assert sorted(path.name for path in (tmp_path / "checkpoints/rbm").iterdir()) == ["1", "2"]
    assert run(bars_file, tmp_path, checkpoint_seconds=10.0)["resumed_at"] == [2]
    assert_same_model(unbroken, tmp_path)


def test_divergence_stops_the_run_and_keeps_a_finite_checkpoint(bars_file, tmp_path):
    with pytest.raises(DivergenceError, match="Lower the learning rate"):
        run(bars_file, tmp_path, pretrain_learning_rate=3e5, checkpoint_seconds=10.0)
    last = max((tmp_path / "checkpoints/rbm").iterdir(), key=lambda path: int(path.name))
    assert all(jax.numpy.isfinite(array).all() for array in jax.tree.leaves(checkpoints.load(last).tree["params"]))
