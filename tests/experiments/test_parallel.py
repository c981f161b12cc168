import contextlib
import shutil
import signal
import socket
import sys
import time

import jax
import pytest
from numpy.testing import assert_allclose

from pgbm_experiments import digits
from pgbm_jax import checkpoints
from pgbm_jax.workdir import load_model
from tests import samples
from tests.experiments import commands

# The first checkpoint then holds exactly one update of the RBM.
FLAGS = samples.tiny() | {"pretrain_batch_size": 150, "pretrain_epochs": 2, "precision": "float32", "epochs": 6}

pytestmark = pytest.mark.slow


def on_devices(count):
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count), "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(scope="module")
def alone(bars_file, tmp_path_factory):
    digits.run(digits.configure(dataset=str(bars_file), **FLAGS), workdir := tmp_path_factory.mktemp("alone"))
    return workdir


def assert_alike(alone, workdir):
    updated = (checkpoints.load(path / "checkpoints/rbm/1").tree["params"] for path in (alone, workdir))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), *updated)
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, atol=0.02), *(load_model(path).tree["energy"] for path in (alone, workdir))
    )
    assert abs(commands.results(alone)["test_error"] - commands.results(workdir)["test_error"]) < 5


def test_several_devices_match_one_and_their_checkpoint_resumes_on_one(alone, bars_file, tmp_path):
    commands.finish(commands.start("digits", environment=on_devices(4), dataset=bars_file, workdir=tmp_path, **FLAGS))
    assert "4 JAX devices" in commands.results(tmp_path)["device"]
    assert_alike(alone, tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/pgbm/6")
    assert digits.run(digits.configure(dataset=str(bars_file), **FLAGS), tmp_path)["resumed_at"] == [3]
    assert_alike(alone, tmp_path)


@contextlib.contextmanager
def two_processes(prelude, **flags):
    if sys.platform != "linux":
        pytest.skip("The processes join over Linux's loopback interface")
    with socket.create_server(("127.0.0.1", 0)) as free:
        joined = {"coordinator": f"127.0.0.1:{free.getsockname()[1]}", "process_count": 2}
    processes = [
        commands.start("digits", environment=on_devices(1), prelude=prelude, process_index=at, **joined, **flags)
        for at in (0, 1)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


# JAX's own shutdown barrier is cut to a second, and process 0 saves its model only once the test lets it.
OUTLAST = """
import functools, os, time
import jax
from pgbm_jax.workdir import Workdir

def save_model(self, *args, original=Workdir.save_model):
    (held := self.path.with_name("held")).touch()
    while held.exists():
        time.sleep(0.01)
    original(self, *args)

Workdir.save_model = save_model
jax.distributed.initialize = functools.partial(jax.distributed.initialize, shutdown_timeout_seconds=1)
"""


def test_two_processes_match_one_and_the_first_goes_on_alone(alone, bars_file, tmp_path):
    workdir = tmp_path / "run"
    with two_processes(OUTLAST, dataset=bars_file, workdir=workdir, **FLAGS) as (first, second):
        commands.wait_for(first, tmp_path, "held")
        time.sleep(3)
        (tmp_path / "held").unlink()
        commands.finish(first)
        commands.finish(second)
    assert "2 JAX devices" in commands.results(workdir)["device"]
    assert_alike(alone, workdir)


def test_sigterm_stops_a_joint_run(bars_file, tmp_path):
    with two_processes("", dataset=bars_file, workdir=tmp_path, **FLAGS | {"pretrain_epochs": 10**6}) as (
        first,
        second,
    ):
        commands.wait_for(first, tmp_path, "checkpoints/rbm/1")
        second.terminate()
        assert "Stopped" in commands.finish(second, 128 + signal.SIGTERM)
        assert "Error" in commands.finish(first, 1)
    for path in (tmp_path / "checkpoints/rbm").iterdir():
        assert checkpoints.load(path).tree["epoch"] == int(path.name)
