"""Downloads of the public data sets, checked against their published digests."""

import gzip
import hashlib
import os
import shutil
import tarfile
import urllib.parse
import urllib.request
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, NamedTuple

import requests
from requests.adapters import HTTPAdapter, Retry

from pgbm_jax import limits
from pgbm_jax.data import arrays
from pgbm_jax.storage import disk

_LISA = "http://www.iro.umontreal.ca/~lisa/icml2007data"
_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
_CALTECH = "https://data.caltech.edu/records/mzrjq-6wc02/files"
_RETRY = Retry(total=4, backoff_factor=1, status_forcelist=(408, 429, 500, 502, 503, 504))
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**16


class RemoteFile(NamedTuple):
    """A file under `base_url`, kept at `path`. `digest` is "algorithm:hex", of the unzipped bytes for a .gz."""

    base_url: str
    path: str
    digest: str


DOWNLOADS = {
    "mnist": (
        RemoteFile(_MNIST, "mnist/train-images-idx3-ubyte.gz", "md5:6bbc9ace898e44ae57da46a324031adb"),
        RemoteFile(_MNIST, "mnist/train-labels-idx1-ubyte.gz", "md5:a25bea736e30d166cdddb491f175f624"),
        RemoteFile(_MNIST, "mnist/t10k-images-idx3-ubyte.gz", "md5:2646ac647ad5339dbf082846283269ea"),
        RemoteFile(_MNIST, "mnist/t10k-labels-idx1-ubyte.gz", "md5:27ae3e4e09519cfbb04c329615203637"),
    ),
    "back-rand": (RemoteFile(_LISA, "mnist_background_random.zip", "sha1:75e11ec966459c1162979e78ab4e21f9ab7fb5cd"),),
    "back-image": (RemoteFile(_LISA, "mnist_background_images.zip", "sha1:fb6fce9ed6372e0068ff7cb3e7b9e78dbda7ceae"),),
    "rot-back-image": (
        RemoteFile(_LISA, "mnist_rotation_back_image_new.zip", "sha1:902bb7e96136dd76e9f2924d7fdb9eb832f7bc33"),
    ),
    "caltech101": (
        RemoteFile(
            _CALTECH, "caltech-101.zip", "sha256:331234750fc7f77520e50d9565e8b6907b03565e30320da1401130db08c61f91"
        ),
    ),
}


def download(name: str, data_dir: os.PathLike[str] | str, mirror: str | None = None) -> list[Path]:
    """Fetches a public data set, unless it is there already.

    A file appears only once its digest matches. A busy server is asked up to five times, and a broken transfer goes
    on from where it stopped for as long as each try gets further. A download that fails leaves nothing behind.

    Args:
        name: One of `DOWNLOADS`.
        data_dir: The folder to download into.
        mirror: A base URL that holds the same files, to use in place of their home.

    Returns:
        The files. For Caltech-101 it is the folder caltech101, into which they are unpacked.
    """
    if name not in DOWNLOADS:
        raise ValueError(f"There is no download {name!r}, only {', '.join(DOWNLOADS)}.")
    if mirror and not mirror.lower().startswith(("https://", "http://", "file://")):
        raise ValueError(f"mirror must be a URL that starts with https://, http:// or file://, not {mirror!r}.")
    paths = [_fetch(remote, Path(data_dir).expanduser(), mirror) for remote in DOWNLOADS[name]]
    if name == "caltech101":
        return [_unpack_caltech(paths[0], paths[0].parent / name)]
    return paths


def _fetch(remote: RemoteFile, data_dir: Path, mirror: str | None) -> Path:
    path = data_dir / remote.path
    if path.exists():
        if not _matches(path, remote):
            raise FileExistsError(f"{path} exists with another digest than {remote.digest}. Move it away first.")
        return path
    url = f"{(mirror or remote.base_url).rstrip('/')}/{path.name}"
    with disk.replacing(path) as partial:
        if url.lower().startswith("file://"):
            shutil.copyfile(urllib.request.url2pathname(urllib.parse.urlparse(url).path), partial)
        else:
            _receive(url, partial)
        if not _matches(partial, remote):
            raise ValueError(f"{url} does not have the digest {remote.digest}. Try again, or give another --mirror.")
    return path


def _receive(url: str, path: Path) -> None:
    with requests.Session() as session, path.open("wb") as file:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        # `_RETRY` covers a request up to its headers. This loop covers a body that breaks off.
        while True:
            start = file.tell()
            try:
                return _append(session, url, file)
            except requests.RequestException as error:
                if file.tell() <= start:
                    raise OSError(f"Could not download {url}: {error}. Try again later, or give a --mirror.") from error


def _append(session: requests.Session, url: str, file: BinaryIO) -> None:
    headers = {"Range": f"bytes={file.tell()}-", "Accept-Encoding": "identity"}
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # This server sends only whole files.
            file.seek(0)
            file.truncate()
        limits.check_unpacked(url, int(response.headers.get("Content-Length", 0)))
        for chunk in response.iter_content(_CHUNK_BYTES):
            file.write(chunk)
            limits.check_unpacked(url, file.tell())


def _matches(path: Path, remote: RemoteFile) -> bool:
    algorithm, _, expected = remote.digest.partition(":")
    try:
        with arrays.open_unzipped(path) if remote.path.endswith(".gz") else path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == expected  # type: ignore[arg-type]
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def _unpack_caltech(archive_path: Path, folder: Path) -> Path:
    """Unpacks the two tar files in the zip, which hold the images and the annotations."""
    if folder.exists():
        return folder
    with disk.replacing(folder) as partial, zipfile.ZipFile(archive_path) as archive:
        for name in archive.namelist():
            if name.endswith((".tar", ".tar.gz")) and not disk.is_hidden(name):
                try:
                    with archive.open(name) as file, tarfile.open(fileobj=file) as tar:
                        limits.check_unpacked(name, sum(member.size for member in tar.getmembers()))
                        _extract_files(tar, partial)
                except tarfile.TarError as error:
                    raise ValueError(f"Cannot unpack {name} of {archive_path}: {error}.") from error
    return folder


def _extract_files(tar: tarfile.TarFile, folder: Path) -> None:
    """Writes only plain files, and only inside `folder`. Before Python 3.11.4, tarfile has no filter that does so."""
    for member in tar.getmembers():
        path = folder / member.name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise tarfile.TarError(f"{member.name} leads out of the folder")
        if member.isfile() and (content := tar.extractfile(member)):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
        elif not member.isdir():
            raise tarfile.TarError(f"{member.name} is neither a file nor a folder")
