"""Settings for the tests and the doctests alike. The tests' own fixtures are in tests/conftest.py."""

import atexit
import gc
import importlib.metadata
import importlib.util
import ipaddress
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

os.environ["NO_GCE_CHECK"] = "true"
# Several workers, and the commands that they start, share one GPU and a few cores.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiled programs are kept for later tests, and for later runs of them.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent / ".pytest_cache/jax"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="pgbm-state-")  # Where runs keep their absolute paths.
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)
gc.set_threshold(100_000, 50, 100)  # Tracing makes many objects, and few cycles.

# A GPU otherwise sums in any order, so that a resumed run differs from a whole one. Each test may set further flags.
XLA_FLAGS = f"--xla_gpu_deterministic_ops=true --xla_flags_reset=true {os.environ.get('XLA_FLAGS', '')}".strip()
os.environ["XLA_FLAGS"] = XLA_FLAGS
# These halve the time that small programs take to compile. Only jaxlib 0.10 has the older emitter.
QUICK_XLA_FLAGS = f"{XLA_FLAGS} --xla_cpu_parallel_codegen_split_count=1"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    QUICK_XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"

if importlib.util.find_spec("tensorflow_datasets") is None:
    collect_ignore_glob = ["pgbm_jax/data/*tfds*.py", "pgbm_jax/data/_tfrecord.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests spend their time compiling, and so go without XLA's optimisations. So do their fixtures."""
    import jax

    optimised = "data_dir" in item.fixturenames or item.get_closest_marker("optimised")
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "0" if optimised else "1"
    os.environ["XLA_FLAGS"] = XLA_FLAGS if optimised else QUICK_XLA_FLAGS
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


@pytest.fixture(autouse=True)
def doctests_in_an_empty_folder(request, monkeypatch):
    """An example may write to a relative path, as a user would."""
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "data_dir" in item.fixturenames or item.get_closest_marker("downloads_backbone"):
            item.add_marker("slow")
