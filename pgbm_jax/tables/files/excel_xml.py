"""The XML of an .xlsx workbook (ECMA-376): its parts, and its table's cells with their places in the bytes.

openpyxl's own reader tells no such places, drops what it does not know, and fills the space between far cells.
"""

import dataclasses
import functools
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.utils.escape import unescape

from pgbm_jax import limits
from pgbm_jax.tables.files import excel_formats

PREFIX = rb"((?:[\w.-]+:)?)"
"""The pattern of a tag's namespace prefix, which may be empty."""
_BYTES_AT_ONCE = 2**20


@dataclasses.dataclass(slots=True)
class Cell:
    """A `c` element, which begins at the byte `start`. Rows and columns count from 1.

    Its `formula` has the attributes of its `f` element, and that element's "text".
    """

    row: int
    column: int
    start: int
    kind: str
    style: int
    is_picture: bool
    value: str = ""
    formula: dict[str, str] | None = None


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

    def pieces(self, member: str) -> Iterator[bytes]:
        with self.archive.open(member) as file:
            while piece := file.read(_BYTES_AT_ONCE):
                yield piece

    def filled_rows(self) -> int:
        """Counts the rows that hold a value, many times faster than parsing does, and stops at the limit."""
        if not (root := re.search(b"<" + PREFIX + b"worksheet", next(self.pieces(self.sheet), b""))):
            raise ValueError(f"its sheet {self.title!r} is not XML in UTF-8. Save it again from a spreadsheet")
        row, value, text = (b"</%s%s>" % (root[1], tag) for tag in (b"row", b"v", b"t"))
        count = 0
        for piece in self.pieces(self.sheet):
            count += sum(value in own or text in own for own in piece.split(row)[:-1])
            limits.check_table(count - 1, 0)
        return count

    def cells(self, merged: list[str]) -> Iterator[Cell]:
        """The sheet's cells in the order of its XML. Its merged ranges are added to `merged`."""
        parser = _SheetParser(merged)
        for piece in self.pieces(self.sheet):
            parser.expat.Parse(piece)
            yield from parser.cells
            parser.cells.clear()
        parser.expat.Parse(b"", True)
        yield from parser.cells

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
        strings = []
        for member in self._related(self.main, "sharedStrings").values():
            with self.archive.open(member) as file:
                for _, element in ElementTree.iterparse(file):
                    if element.tag.endswith("}si"):
                        runs = [*element.iterfind("{*}t"), *element.iterfind("{*}r/{*}t")]
                        strings.append(unescape("".join(run.text or "" for run in runs)))
                        element.clear()
        return strings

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


class _SheetParser:
    """Collects each cell as its element ends. A row or a cell without a reference follows the one before it."""

    def __init__(self, merged: list[str]) -> None:
        self.cells: list[Cell] = []
        self.expat = expat.ParserCreate()
        self.expat.buffer_text = True
        self.expat.StartElementHandler = self._start
        self.expat.EndElementHandler = self._end
        self._texts: list[str] = []
        self.expat.CharacterDataHandler = self._texts.append
        self._merged = merged
        self._row = self._column = 0
        self._cell: Cell | None = None
        self._is_phonetic = False

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        self._texts.clear()
        if tag == "c":
            letters = attributes.get("r", "").rstrip("0123456789")
            self._column = column_index_from_string(letters) if letters else self._column + 1
            self._row = int(attributes["r"][len(letters) :]) if letters else self._row
            kind, style = attributes.get("t", "n"), int(attributes.get("s") or 0)
            self._cell = Cell(self._row, self._column, self.expat.CurrentByteIndex, kind, style, "vm" in attributes)
        elif tag == "row":
            self._row, self._column = int(float(attributes.get("r", self._row + 1))), 0
        elif tag == "f" and self._cell:
            self._cell.formula = attributes
        elif tag == "rPh":
            self._is_phonetic = True
        elif tag == "mergeCell":
            self._merged.append(attributes["ref"])

    def _end(self, name: str) -> None:
        if not (cell := self._cell):
            return
        tag = name.rpartition(":")[2]
        if tag == "c":
            self.cells.append(cell)
            self._cell = None
        elif tag == ("t" if cell.kind == "inlineStr" else "v") and not self._is_phonetic:
            cell.value += "".join(self._texts)
        elif tag == "f" and cell.formula is not None:
            cell.formula["text"] = "".join(self._texts)
        elif tag == "rPh":
            self._is_phonetic = False
