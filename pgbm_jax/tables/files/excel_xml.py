"""Reads the XML of an .xlsx workbook (ECMA-376).

openpyxl's own reader gives a formula or its value but never both, and fills the space between far cells.
"""

import functools
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.utils.escape import unescape

from pgbm_jax import limits
from pgbm_jax.tables.files import excel_formats

PREFIX = rb"((?:[\w.-]+:)?)"
"""The pattern of a tag's namespace prefix, which may be empty."""
_BYTES_AT_ONCE = 2**20


class Cell(NamedTuple):
    """A `c` element, with its `f` element as `formula`. Rows and columns count from 1."""

    row: int
    column: int
    kind: str
    style: int
    value: str
    formula: ElementTree.Element | None = None
    is_picture: bool = False


class Workbook:
    """A workbook in memory. Its table is on the first visible worksheet, whose XML is the member `sheet`."""

    def __init__(self, content: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(content))
        limits.check_table_bytes(sum(member.file_size for member in self.archive.infolist()))
        self.main = next(iter(self._related("", "officeDocument").values()), "xl/workbook.xml")
        root = self._tree(self.main)
        self.worksheets = self._related(self.main, "worksheet")
        if lacking := set(self.worksheets.values()).difference(self.archive.namelist()):
            raise zipfile.BadZipFile(f"it lacks {min(lacking)}")
        visible = [
            (sheet.attrib["name"], self.worksheets[value])
            for sheet in root.iterfind("{*}sheets/{*}sheet")
            for name, value in sheet.items()
            if name.endswith("}id") and value in self.worksheets and sheet.get("state", "visible") == "visible"
        ]
        if not visible:
            raise ValueError("it has no visible sheet of cells")
        self.title, self.sheet = visible[0]
        is_1904 = any(own.get("date1904") in ("1", "true") for own in root.iterfind("{*}workbookPr"))
        self.epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
        self.merged: list[str] = []

    def filled_rows(self) -> int:
        """Counts the rows that hold a value, many times faster than parsing does, and stops at the limit."""
        count = 0
        with self.archive.open(self.sheet) as file:
            if not (root := re.search(b"<" + PREFIX + b"worksheet", piece := file.read(_BYTES_AT_ONCE))):
                raise ValueError(f"its sheet {self.title!r} is not XML in UTF-8. Save it again from a spreadsheet")
            row, value, text = (b"</%s%s>" % (root[1], tag) for tag in (b"row", b"v", b"t"))
            while piece:
                count += sum(value in own or text in own for own in piece.split(row)[:-1])
                limits.check_table(count - 1, 0)
                piece = file.read(_BYTES_AT_ONCE)
        return count

    def cells(self) -> Iterator[Cell]:
        """The sheet's cells in the order of its XML. It also collects the merged ranges in `merged`."""
        row, self.merged = 0, []
        for tag, element in self._elements(self.sheet, "row", "mergeCell"):
            if tag == "mergeCell":
                self.merged.append(element.attrib["ref"])
                continue
            # A row or a cell without a reference follows the one before it.
            row, column = int(float(element.get("r", row + 1))), 0
            space = element.tag.removesuffix("row")
            for cell in element.findall(f"{space}c"):
                if letters := cell.get("r", "").rstrip("0123456789"):
                    row = int(cell.attrib["r"][len(letters) :])
                column = column_index_from_string(letters) if letters else column + 1
                kind, style = cell.get("t", "n"), int(cell.get("s") or 0)
                value = _rich_text(cell, space) if kind == "inlineStr" else cell.findtext(f"{space}v", "")
                yield Cell(row, column, kind, style, value, cell.find(f"{space}f"), "vm" in cell.attrib)

    def text(self, cell: Cell, decimal: str = ".") -> str:
        """What a cell holds, or what its formula last gave."""
        if not cell.value:
            return ""
        if cell.kind == "n":
            number = float(cell.value)
            if (shown := excel_formats.shown(number, self.form(cell.style), self.epoch)) is not None:
                return shown
            return cell.value if cell.value.lstrip("-").isdigit() else f"{number:.15g}".replace(".", decimal)
        if cell.kind == "s":
            return self._strings[int(cell.value)]
        if cell.kind == "b":
            return str(cell.value in ("1", "true"))
        if cell.kind == "d":
            return re.sub(r"( 00:00:00)?(\.0+)?Z?$", "", cell.value.replace("T", " ")).strip()
        return unescape(cell.value)

    def form(self, style: int) -> str:
        """A style's number format."""
        return self._forms.get(style, "General")

    @functools.cached_property
    def _forms(self) -> dict[int, str]:
        forms = {}
        for root in map(self._tree, self._related(self.main, "styles").values()):
            own = {int(one.attrib["numFmtId"]): one.attrib["formatCode"] for one in root.iterfind("{*}numFmts/*")}
            codes = BUILTIN_FORMATS | own
            for at, style in enumerate(root.iterfind("{*}cellXfs/*")):
                forms[at] = codes.get(int(style.get("numFmtId", 0)), "General")
        return forms

    @functools.cached_property
    def _strings(self) -> list[str]:
        return [
            unescape(_rich_text(item, item.tag.removesuffix("si")))
            for member in self._related(self.main, "sharedStrings").values()
            for _, item in self._elements(member, "si")
        ]

    def _elements(self, member: str, *tags: str) -> Iterator[tuple[str, ElementTree.Element]]:
        """Streams a large member's elements that have these tags, in any namespace."""
        with self.archive.open(member) as file:
            for _, element in ElementTree.iterparse(file):
                if (tag := element.tag.rpartition("}")[2]) in tags:
                    yield tag, element
                    element.clear()

    def _related(self, member: str, kind: str) -> dict[str, str]:
        """The members of one kind to which a member refers, by their ids."""
        folder, name = posixpath.split(member)
        return {
            link.attrib["Id"]: posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/")
            for link in self._tree(posixpath.join(folder, "_rels", f"{name}.rels"))
            if link.attrib["Type"].endswith(f"/{kind}")
        }

    def _tree(self, member: str) -> ElementTree.Element:
        return ElementTree.fromstring(self.archive.read(member))


class Sheet(NamedTuple):
    """A workbook, the row below its table's header, and the table's columns. The numbers are the sheet's, from 1."""

    book: Workbook
    row: int
    columns: tuple[int, ...]


def _rich_text(element: ElementTree.Element, space: str) -> str:
    """Joins the runs of a string, without its phonetic guides. `space` is the namespace of its tags."""
    guides = {text for guide in element.iter(f"{space}rPh") for text in guide}
    return "".join(text.text or "" for text in element.iter(f"{space}t") if text not in guides)
