import dataclasses
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

from pgbm_jax import limits
from pgbm_jax.data import DOWNLOADS, arrays, download, downloads
from pgbm_jax.data.downloads import RemoteFile

WHOLE = bytes(range(100))


@dataclasses.dataclass
class Site:
    """What a server holds. Each request uses up one of `faults`: a status, "hang up", or ("cut", bytes to send)."""

    content: bytes = WHOLE
    faults: list = dataclasses.field(default_factory=list)
    has_ranges: bool = True
    encoding: str = "identity"
    starts: list = dataclasses.field(default_factory=list)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.starts.append(int(self.headers.get("Range", "bytes=0-")[6:-1]))
        start = site.starts[-1] if site.has_ranges else 0
        fault = site.faults.pop(0) if site.faults else ("cut", None)
        if isinstance(fault, int) or start >= len(site.content):
            self.send_error(fault if isinstance(fault, int) else 416)
        elif fault != "hang up":
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(site.content) - start))
            self.send_header("Content-Encoding", site.encoding)
            self.end_headers()
            self.wfile.write(site.content[start:][: fault[1]])


@pytest.fixture
def offer(monkeypatch):
    """Serves a `Site` on loopback as the download of some name, which expects the digest of `expected`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "_RETRY", downloads._RETRY.new(backoff_factor=0))
    monkeypatch.setattr(downloads, "_CHUNK_BYTES", 10)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def offer(name="back-rand", expected=None, file="set.zip", **site):
            server.site = Site(**site)
            digest = f"sha1:{hashlib.sha1(expected or server.site.content).hexdigest()}"
            monkeypatch.setitem(DOWNLOADS, name, (RemoteFile(f"http://127.0.0.1:{server.server_port}", file, digest),))
            return server.site

        yield offer
        server.shutdown()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_download_is_checked_and_fetched_once(offer, tmp_path):
    site = offer()
    for _ in range(2):
        assert download("back-rand", tmp_path)[0].read_bytes() == WHOLE
    assert site.starts == [0]


@pytest.mark.parametrize(
    ("site", "starts"),
    [
        ({"faults": [503, 429, "hang up"]}, [0, 0, 0, 0]),
        ({"faults": [("cut", 30), 500, ("cut", 20)]}, [0, 30, 30, 50]),
        ({"faults": [("cut", 10)] * 9}, list(range(0, 100, 10))),
        ({"faults": [("cut", 30)], "has_ranges": False}, [0, 30]),
    ],
)
def test_a_broken_transfer_goes_on_from_where_it_stopped(offer, tmp_path, site, starts):
    site = offer(**site)
    assert download("back-rand", tmp_path)[0].read_bytes() == WHOLE
    assert site.starts == starts
    assert names(tmp_path) == ["set.zip"]


def test_what_a_killed_call_left_is_discarded(offer, tmp_path):
    offer()
    (tmp_path / ".set.zip.partial").write_bytes(b"other")
    assert download("back-rand", tmp_path)[0].read_bytes() == WHOLE
    assert names(tmp_path) == ["set.zip"]


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_server_may_call_a_gz_file_an_encoding(offer, tmp_path, encoding):
    offer(expected=WHOLE, file="set.gz", content=gzip.compress(WHOLE), encoding=encoding)
    with arrays.open_unzipped(download("back-rand", tmp_path)[0]) as file:
        assert file.read() == WHOLE


@pytest.mark.parametrize(
    ("site", "message", "requests"),
    [
        ({"content": b"who"}, "does not have the digest", 1),
        ({"content": gzip.compress(WHOLE)[:10] + b"\xff" * 50, "file": "set.gz"}, "does not have the digest", 1),
        ({"faults": [404]}, "Could not download.*404", 1),
        ({"faults": [503] * 20}, "Could not download.*503.*Try again later", 5),
        ({"faults": [("cut", 40), *[503] * 20]}, "Could not download.*503", 6),
        ({"faults": [("cut", 30)] * 20, "has_ranges": False}, "Could not download.*30 bytes read, 70 more", 2),
    ],
)
def test_a_failed_download_leaves_no_file(offer, tmp_path, site, message, requests):
    site = offer(expected=WHOLE, **site)
    with pytest.raises((ValueError, OSError), match=message):
        download("back-rand", tmp_path)
    assert names(tmp_path) == []
    assert len(site.starts) == requests


def test_a_file_past_the_limit_is_not_fetched(offer, tmp_path, monkeypatch):
    offer()
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 99)
    with pytest.raises(ValueError, match="past the limit"):
        download("back-rand", tmp_path)
    assert names(tmp_path) == []


def test_a_mirror_is_a_url_which_may_name_a_folder(offer, tmp_path):
    site = offer()
    (tmp_path / "set.zip").write_bytes(WHOLE)
    with pytest.raises(ValueError, match="mirror must be a URL"):
        download("back-rand", tmp_path / "data", str(tmp_path))
    assert download("back-rand", tmp_path / "data", tmp_path.as_uri())[0].read_bytes() == WHOLE
    assert site.starts == []


def test_another_file_of_the_same_name_is_kept(offer, tmp_path):
    offer()
    (tmp_path / "set.zip").write_bytes(b"mine")
    with pytest.raises(FileExistsError):
        download("back-rand", tmp_path)
    assert (tmp_path / "set.zip").read_bytes() == b"mine"


def caltech_zip(name, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.type = kind
    member.size = len(WHOLE) if member.isfile() else 0
    inner = io.BytesIO()
    with tarfile.open(fileobj=inner, mode="w:gz") as tar:
        tar.addfile(member, io.BytesIO(WHOLE))
    outer = io.BytesIO()
    with zipfile.ZipFile(outer, "w") as archive:
        archive.writestr("caltech-101/101_ObjectCategories.tar.gz", inner.getvalue())
    return outer.getvalue()


def test_caltech_is_unpacked(offer, tmp_path):
    offer("caltech101", content=caltech_zip("101_ObjectCategories/ant/image_0001.jpg"))
    assert (download("caltech101", tmp_path)[0] / "101_ObjectCategories/ant/image_0001.jpg").read_bytes() == WHOLE


@pytest.mark.parametrize(
    ("name", "kind"), [("../escaped", tarfile.REGTYPE), ("{}/escaped", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)]
)
def test_nothing_is_unpacked_outside_its_folder(offer, tmp_path, name, kind):
    offer("caltech101", content=caltech_zip(name.format(tmp_path), kind))
    with pytest.raises(ValueError, match="Cannot unpack"):
        download("caltech101", tmp_path)
    assert names(tmp_path) == ["set.zip"]
