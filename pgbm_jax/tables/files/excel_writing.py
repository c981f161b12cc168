"""Copies a workbook with new values in some cells. All other XML, and every other member, keeps its bytes."""

import collections
import copy
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from xml.sax.saxutils import escape

from openpyxl.utils import get_column_letter

from pgbm_jax.tables.files import excel_formats
from pgbm_jax.tables.files.excel_xml import PREFIX, Cell, Sheet, Workbook

_CELL = re.compile(b"<" + PREFIX + rb"c(?=[\s/>])[^>]*?(?:/>|>.*?</\1c\s*>)", re.DOTALL)
_FORMULA = re.compile(rb"[<:]f[\s>]")
_CALCULATION = re.compile(b"<" + PREFIX + rb"calcPr\b([^>]*)>")
_BEFORE_CALCULATION = re.compile(b"</" + PREFIX + rb"(?:sheets|functionGroups|externalReferences|definedNames)\s*>")
# XML cannot hold these characters, or would change them. A workbook writes them as _x000D_.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_changed(sheet: Sheet, changes: Mapping[tuple[int, int], str], decimal: str, path: Path) -> None:
    """Saves the workbook with new texts at some rows and columns of its table, from 0."""
    book, members = sheet.book, {}
    if changes:
        texts = {(sheet.row + row, sheet.columns[at]): text for (row, at), text in changes.items()}
        members[book.sheet] = _changed_sheet(book, sheet.row, texts, decimal)
        if any(_FORMULA.search(book.archive.read(name)) for name in book.worksheets.values()):
            members[book.main] = _recalculating(book.archive.read(book.main))
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = book.archive.comment
        for member in book.archive.infolist():
            archive.writestr(copy.copy(member), members.get(member.filename) or book.archive.read(member))


def _changed_sheet(book: Workbook, first_row: int, texts: Mapping[tuple[int, int], str], decimal: str) -> bytes:
    """The sheet's XML with new `texts` at some rows and columns."""
    xml = book.archive.read(book.sheet)
    rows: dict[int, list[tuple[Cell, re.Match[bytes]]]] = {row: [] for row, _ in texts}
    kinds = {column: collections.Counter[tuple[str, int]]() for _, column in texts}
    wanted = {(column, text) for (_, column), text in texts.items()}
    twins: dict[tuple[int, str], Cell] = {}
    for cell, found in zip(book.cells(), _CELL.finditer(xml), strict=True):
        if cell.row in rows:
            rows[cell.row].append((cell, found))
        if cell.column in kinds and cell.row >= first_row and cell.value:
            kinds[cell.column][cell.kind, cell.style] += 1
            if (key := (cell.column, book.text(cell, decimal))) in wanted:
                twins.setdefault(key, cell)

    edits = []
    for (row, column), text in sorted(texts.items()):
        # A value is stored like a twin, which is a cell of its column that holds it, or else like most of its column.
        kind, usual = max(kinds[column], key=kinds[column].__getitem__, default=("n", 0))
        new = twins.get((column, text)) or _stored(book, Cell(row, column, kind, usual, ""), text, decimal)
        # An empty cell may have no element. The new one then goes before the next, or after the row's last.
        near, found = next((pair for pair in rows[row] if pair[0].column >= column), rows[row][-1])
        start = found.end() if near.column < column else found.start()
        end = found.end() if near.column == column else start
        styled = new._replace(style=near.style if near.column == column else usual)
        # The cell keeps its style, unless that would show a date or a code as something else.
        new = styled if book.text(styled) == book.text(new) else new
        edits.append((start, end, _element(found[1].decode(), new._replace(row=row), text)))
    parts, done = [], 0
    for start, end, element in sorted(edits, key=lambda edit: edit[0]):
        parts += [xml[done:start], element]
        done = end
    return b"".join([*parts, xml[done:]])


def _stored(book: Workbook, usual: Cell, text: str, decimal: str) -> Cell:
    """A cell that holds the text, and has the kind of the `usual` cell if it can."""
    if usual.kind == "b" and text.lower() in ("true", "false"):
        return usual._replace(value=str(int(text.lower() == "true")))
    form, pointed = book.form(usual.style), text.replace(decimal, ".")
    if usual.kind in "nd" and (number := excel_formats.stored(pointed, form, book.epoch)) is not None:
        return usual._replace(kind="n", value=repr(number).removesuffix(".0"))
    return usual._replace(kind="s")


def _element(prefix: str, cell: Cell, text: str) -> bytes:
    """A cell's XML. Text is written inline, so the shared strings stay as they are, and it is never a formula."""
    if cell.kind in ("n", "b", "d", "e"):
        kind, inner = cell.kind, f"<{prefix}v>{escape(cell.value)}</{prefix}v>"
    else:
        text = escape(_UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
        kind, inner = "inlineStr", f'<{prefix}is><{prefix}t xml:space="preserve">{text}</{prefix}t></{prefix}is>'
    place = f'r="{get_column_letter(cell.column)}{cell.row}"' + f' s="{cell.style}"' * bool(cell.style)
    return f'<{prefix}c {place} t="{kind}">{inner}</{prefix}c>'.encode("ascii", "xmlcharrefreplace")


def _recalculating(xml: bytes) -> bytes:
    """The workbook's XML, asking to be calculated on opening, since formulas keep their values from before."""
    if not (found := _CALCULATION.search(xml)):
        last = list(_BEFORE_CALCULATION.finditer(xml))[-1]
        return b'%s<%scalcPr fullCalcOnLoad="1"/>%s' % (xml[: last.end()], last[1], xml[last.end() :])
    if re.search(rb"fullCalcOnLoad=.(1|true)", found[2]):
        return xml
    others = re.sub(rb"""\sfullCalcOnLoad=["']\w*["']""", b"", found[2])
    return b'%s fullCalcOnLoad="1"%s%s' % (xml[: found.start(2)], others, xml[found.end(2) :])
