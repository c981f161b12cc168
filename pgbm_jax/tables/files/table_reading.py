"""Unpacks a table's file, and hands it to the reader of its format."""

import bz2
import contextlib
import csv
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow

from pgbm_jax import limits
from pgbm_jax.support.progress import some
from pgbm_jax.tables.files.csv_files import Context, read_csv
from pgbm_jax.tables.files.excel_files import read_excel
from pgbm_jax.tables.files.parquet_files import read_parquet
from pgbm_jax.tables.files.table_files import Dialect, TableFile

_COMPRESSIONS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PARQUET = (".parquet", ".pq")
_UNREAD = (".xls", ".xlsm", ".xlsb", ".ods", ".npy", ".npz", ".json", ".zst", ".7z", ".rar")
_TABLES = {".csv", ".tsv", ".xlsx", *_PARQUET}
_LEFT_BY_SYSTEMS = (".", "~$", "__macosx", "thumbs.db", "desktop.ini")
_DAMAGE = (
    csv.Error,
    pyarrow.ArrowException,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    LookupError,  # An unknown encoding.
    NotImplementedError,  # A zip's unknown method of compression.
)


def read_table(path: Path, dialect: Dialect | None = None, context: Context | None = None) -> TableFile:
    """Reads a Parquet file, an .xlsx workbook, or a text file with a header. Each may be compressed.

    Raises:
        ValueError: If the file is damaged, ambiguous, or past the limits. The message names the cause.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"The table {path} is not a file.")
    dialect, context = dialect or Dialect(), context or Context()
    try:
        limits.check_table_bytes(path.stat().st_size)
        with contextlib.ExitStack() as stack:
            suffix, file = _unpacked(path, stack)
            if suffix in _UNREAD:
                raise ValueError("it is not CSV, .xlsx or Parquet. Save the table as one of those")
            if suffix in _PARQUET:
                table = read_parquet(_whole(file))
            elif suffix == ".xlsx":
                table = read_excel(_whole(file), dialect, context)
            else:
                table = read_csv(file, dialect, context)
        if table.values.empty:
            raise ValueError("it has no rows")
    except (ValueError, OSError, *_DAMAGE) as error:
        cause = str(error).rstrip(".") or "it is damaged"
        raise ValueError(f"Cannot read the table {path}: {cause}.") from error
    return table


def _unpacked(path: Path, stack: contextlib.ExitStack) -> tuple[str, IO[bytes]]:
    """The table's own suffix, and its bytes as a stream. The file's name tells how it is packed."""
    name = PurePosixPath(path.name.lower())
    file: Any = stack.enter_context(path.open("rb"))
    if name.suffix == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(file))
        member = archive.getinfo(_only_table([one.filename for one in archive.infolist() if not one.is_dir()]))
        if member.flag_bits & 1:
            raise ValueError(f"{member.filename} in it is encrypted. Unpack it with its password first")
        limits.check_table_bytes(member.file_size)
        name, file = PurePosixPath(member.filename.lower()), stack.enter_context(archive.open(member))
    if name.suffix in _COMPRESSIONS:
        name, file = name.with_suffix(""), stack.enter_context(_COMPRESSIONS[name.suffix](file))
    if name.suffix == ".tar":
        tape = stack.enter_context(tarfile.TarFile(fileobj=file))
        for one in tape:
            limits.check_table_bytes(one.offset_data + one.size)
        only = _only_table([one.name for one in tape if one.isfile()])
        name, file = PurePosixPath(only.lower()), tape.extractfile(only)
    return name.suffix, file


def _only_table(names: Collection[str]) -> str:
    """An archive's only file, or else its only table. The hidden files of Finder and Explorer do not count."""
    paths = {name: PurePosixPath(name.lower()) for name in names}
    files = [name for name, own in paths.items() if not any(part.startswith(_LEFT_BY_SYSTEMS) for part in own.parts)]
    tables = [name for name in files if _TABLES.intersection(paths[name].suffixes)] or files
    if len(tables) != 1:
        raise ValueError(f"it holds {some(tables)}. Unpack it, and give one table" if tables else "it holds no file")
    return tables[0]


def _whole(file: IO[bytes]) -> bytes:
    content = io.BytesIO()
    while piece := file.read(2**20):
        content.write(piece)
        limits.check_table_bytes(content.tell())
    return content.getvalue()
