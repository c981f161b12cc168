import ipaddress
import os
import socket
from pathlib import Path

import numpy as np
import pytest

os.environ["NO_GCE_CHECK"] = "true"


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
