import functools
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

from pgbm_jax.data import DOWNLOADS, download
from pgbm_jax.data.downloads import RemoteFile


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Serves a file on loopback as the download of some name, which expects the digest of `expected`."""
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def offer(name, content, expected=None):
            if content is not None:
                (tmp_path / "site/set.zip").write_bytes(content)
            digest = f"sha1:{hashlib.sha1(expected or content).hexdigest()}"
            monkeypatch.setitem(
                DOWNLOADS, name, (RemoteFile(f"http://127.0.0.1:{server.server_port}", "set.zip", digest),)
            )

        yield offer
        server.shutdown()


def test_a_download_is_checked_and_fetched_once(offer, tmp_path):
    offer("back-rand", b"whole")
    assert download("back-rand", tmp_path / "data")[0].read_bytes() == b"whole"
    (tmp_path / "site/set.zip").unlink()
    assert download("back-rand", tmp_path / "data")[0].read_bytes() == b"whole"


@pytest.mark.parametrize(
    ("content", "message"), [(b"who", "does not have the digest"), (None, "Could not download.*404")]
)
def test_a_failed_download_leaves_no_file(offer, tmp_path, content, message):
    offer("back-rand", content, b"whole")
    with pytest.raises((ValueError, OSError), match=message):
        download("back-rand", tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


def test_another_file_of_the_same_name_is_kept(offer, tmp_path):
    offer("back-rand", b"whole")
    (tmp_path / "set.zip").write_bytes(b"mine")
    with pytest.raises(FileExistsError):
        download("back-rand", tmp_path)
    assert (tmp_path / "set.zip").read_bytes() == b"mine"


def _caltech_zip(member):
    inner, outer = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=inner, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo(member), io.BytesIO())
    with zipfile.ZipFile(outer, "w") as archive:
        archive.writestr("caltech-101/101_ObjectCategories.tar.gz", inner.getvalue())
    return outer.getvalue()


def test_caltech_is_unpacked_but_never_outside_its_folder(offer, tmp_path):
    offer("caltech101", _caltech_zip("101_ObjectCategories/ant/image_0001.jpg"))
    assert (download("caltech101", tmp_path / "good")[0] / "101_ObjectCategories/ant/image_0001.jpg").exists()
    offer("caltech101", _caltech_zip("../escaped"))
    with pytest.raises(ValueError, match="Cannot unpack"):
        download("caltech101", tmp_path / "bad")
    assert [path.name for path in (tmp_path / "bad").iterdir()] == ["set.zip"]
