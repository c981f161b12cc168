import shutil
import socket

import jax
import pytest
from numpy.testing import assert_allclose

from pgbm_experiments import digits
from pgbm_jax import checkpoints
from pgbm_jax.workdir import load_model
from tests import samples
from tests.experiments import commands

# The first checkpoint then holds exactly one update of the RBM.
FLAGS = samples.TINY | {"pretrain_batch_size": 150, "pretrain_epochs": 2, "precision": "float32", "epochs": 6}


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


@pytest.mark.slow
def test_several_devices_match_one_and_their_checkpoint_resumes_on_one(alone, bars_file, tmp_path):
    commands.finish(commands.start("digits", environment=on_devices(4), dataset=bars_file, workdir=tmp_path, **FLAGS))
    assert "4 JAX devices" in commands.results(tmp_path)["device"]
    assert_alike(alone, tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/pgbm/6")
    assert digits.run(digits.configure(dataset=str(bars_file), **FLAGS), tmp_path)["resumed_at"] == [3]
    assert_alike(alone, tmp_path)


@pytest.mark.slow
def test_two_processes_match_one(alone, bars_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        joined = {
            "coordinator": f"127.0.0.1:{free.getsockname()[1]}",
            "process_count": 2,
            "dataset": bars_file,
            "workdir": tmp_path,
        }
    processes = [
        commands.start("digits", environment=on_devices(1), process_index=at, **joined, **FLAGS) for at in (0, 1)
    ]
    try:
        for process in processes:
            commands.finish(process)
    finally:
        for process in processes:
            process.kill()
    assert "2 JAX devices" in commands.results(tmp_path)["device"]
    assert_alike(alone, tmp_path)
