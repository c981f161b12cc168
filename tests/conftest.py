import atexit
import ipaddress
import os
import shutil
import socket
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests import samples

os.environ["NO_GCE_CHECK"] = "true"
# Tests, and the commands that they start, compile many programs more than once.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="pgbm-tests-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests spend their time compiling, and so go without XLA's optimisations. So do their fixtures."""
    import jax

    optimised = "data_dir" in item.fixturenames or item.get_closest_marker("optimised")
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "0" if optimised else "1"
    jax.config.update("jax_disable_most_optimizations", not optimised)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, request):
    """Fails a test that looks up or connects to anything but loopback."""
    if request.node.get_closest_marker("downloads_backbone"):
        yield
        return
    refused = []

    def check(host):
        try:
            allowed = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            allowed = False
        if not allowed:
            refused.append(host)
            raise OSError(f"A test reached for {host}.")

    def connect(self, address, original=socket.socket.connect):
        if self.family != socket.AF_UNIX:
            check(address[0])
        return original(self, address)

    def getaddrinfo(host, *args, original=socket.getaddrinfo, **kwargs):
        check(host)
        return original(host, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "connect", connect)
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield
    assert not refused


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("PGBM_DATA_DIR"):
        pytest.skip("PGBM_DATA_DIR is not set")
    return Path(os.environ["PGBM_DATA_DIR"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def bars_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "bars.npz"
    np.savez(path, **samples.bars())
    return path


@pytest.fixture(scope="session")
def photographs(tmp_path_factory):
    return samples.write_photographs(tmp_path_factory.mktemp("photographs"))


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    pytest.importorskip("safetensors")
    return samples.write_backbone(tmp_path_factory.mktemp("backbone"))
