import errno
import shutil
import signal
from unittest import mock

import jax
import pytest
from numpy.testing import assert_array_equal

from pgbm_experiments import digits
from pgbm_jax import checkpoints
from pgbm_jax.learning import DivergenceError
from pgbm_jax.workdir import load_model
from tests import samples
from tests.experiments import commands

FLAGS = samples.tiny() | {"epochs": 30, "negative": "pcd", "validate_every": 10, "checkpoint_seconds": 0.0}


def run(bars_file, workdir, **flags):
    return digits.run(digits.configure(dataset=str(bars_file), **FLAGS | flags), workdir)


@pytest.fixture(scope="module")
def unbroken(bars_file, tmp_path_factory):
    with mock.patch.object(digits, "_draw"):
        run(bars_file, workdir := tmp_path_factory.mktemp("unbroken"), checkpoint_seconds=10.0)
    return workdir


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(digits, "_draw", lambda *_: None)


def assert_same_model(first, second):
    jax.tree.map(assert_array_equal, load_model(first).tree, load_model(second).tree)
    assert_array_equal(commands.predictions(first), commands.predictions(second))


# Halfway through writing this checkpoint, the command waits for the test and then ends itself.
SIGNAL_IN_A_CHECKPOINT = """
import os, pathlib, signal, time
from pgbm_jax import checkpoints

def digests(folder, original=checkpoints._digests):
    if folder.match({checkpoint!r}) and not (folder / "SHA256SUMS").exists():  # Not again when it is read back.
        (waiting := pathlib.Path({waiting!r})).touch()
        while waiting.exists():
            time.sleep(0.01)
        {ending}
    return original(folder)

checkpoints._digests = digests
"""


@pytest.mark.slow
def test_a_run_that_is_stopped_in_every_way_ends_as_an_unbroken_one(unbroken, bars_file, tmp_path):
    workdir = tmp_path / "run"
    moments = [
        ("rbm/.3.partial", "os._exit(9)", 9),  # As kill -9 does, which Windows lacks.
        ("pgbm/.2.partial", "signal.raise_signal(signal.SIGINT)", 128 + signal.SIGINT),
        ("pgbm/.5.partial", "signal.raise_signal(signal.SIGTERM)", 128 + signal.SIGTERM),
    ]
    for checkpoint, ending, code in moments:
        prelude = SIGNAL_IN_A_CHECKPOINT.format(checkpoint=checkpoint, waiting=str(tmp_path / "waiting"), ending=ending)
        process = commands.start("digits", prelude=prelude, dataset=bars_file, workdir=workdir, **FLAGS)
        try:
            commands.wait_for(process, tmp_path, "waiting")
            with pytest.raises(OSError, match="in use by another run"):
                run(bars_file, workdir)
        finally:
            (tmp_path / "waiting").unlink(missing_ok=True)
        output = commands.finish(process, code)
        assert code == 9 or ("Resuming after epoch" in output and "Stopped. Run the same command" in output)
    assert run(bars_file, workdir, checkpoint_seconds=10.0)["resumed_at"] == [2, 12 + 2, 12 + 5]
    assert_same_model(unbroken, workdir)


@pytest.mark.slow
def test_a_write_past_the_file_size_limit_ends_in_a_message(bars_file, tmp_path):
    pytest.importorskip("resource")
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))"
    uncached = {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
    process = commands.start(
        "digits", prelude=prelude, environment=uncached, dataset=bars_file, workdir=tmp_path, **FLAGS
    )
    lines = commands.finish(process, 1).splitlines()
    assert len(lines) < 6 and lines[-1].startswith("Error: Could not write") and str(tmp_path) in lines[-1]
    assert not list(tmp_path.rglob("*.partial"))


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
