"""A workbook is read as it is shown, and comes back as it was, but for the changed cells."""

import contextlib
import datetime
import io
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter
from PIL import Image

from pgbm_jax import limits
from pgbm_jax.tables.files import excel_xml
from pgbm_jax.tables.files.excel_writing import write_changed
from pgbm_jax.tables.files.table_files import Dialect
from pgbm_jax.tables.files.table_reading import read_table

SHEET, MAIN = "xl/worksheets/sheet1.xml", "xl/workbook.xml"
HEADER = ["city", "country", "weight"]
ROWS = [["London", "UK", 70.5], ["Lodnon", "UK", 68], ["Paris", "France", 71.25]] * 3
TEXTS = [list(map(str, row)) for row in ROWS]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.xlsx"


@contextlib.contextmanager
def workbook(path, top=0, **options):
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet("Data")
        for at, row in enumerate([HEADER, *ROWS], top):
            sheet.write_row(at, 0, row)
        yield book, sheet


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, name, change):
    parts = members(path)
    parts[name] = change(parts[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member in parts.items():
            archive.writestr(*member)


def changed(path, changes):
    table = read_table(path)
    write_changed(table.sheet, changes, table.decimal, output := path.with_name("out.xlsx"))
    return output


def texts(path, **dialect):
    return read_table(path, Dialect(**dialect)).values.fillna("").to_numpy().tolist()


def test_only_the_changed_cell_differs(path):
    Image.new("L", (2, 2)).save(picture := io.BytesIO(), "png")
    with workbook(path) as (book, sheet):
        other = book.add_worksheet("Summary")
        other.embed_image("A3", "a.png", {"image_data": picture})
        other.insert_checkbox("A5", True)
        other.write_formula("A1", '=COUNTIF(Data!A:A,"London")', None, 3)
        other.write_dynamic_array_formula("A20:A22", "=UNIQUE(Data!B2:B10)")
        sheet.add_sparkline("E1", {"range": "Data!C2:C10"})
        sheet.data_validation("B2:B10", {"validate": "list", "source": "=Summary!$A$20:$A$22"})
    before = members(path)
    assert members(changed(path, {})) == before
    new = b'<c r="A3" t="inlineStr"><is><t xml:space="preserve">London</t></is></c>'
    assert members(changed(path, {(1, 0): "London"})) == before | {
        SHEET: re.sub(b'<c r="A3".*?</c>', new, before[SHEET])
    }


@pytest.mark.parametrize("calculation", [b"", b'<calcPr calcId="1"/>', b'<calcPr fullCalcOnLoad="false"></calcPr>'])
@pytest.mark.parametrize("has_formula", [False, True])
def test_formulas_keep_their_values_and_are_calculated_on_opening(calculation, has_formula, path):
    with workbook(path) as (book, _):
        book.define_name("weights", "=Data!$C$2:$C$10")
        if has_formula:
            book.add_worksheet("Summary").write_formula("A1", "=SUM(weights)", None, 629.25)
    rewrite(path, MAIN, lambda xml: re.sub(b"<calcPr.*?>", calculation, xml))
    after = members(output := changed(path, {(0, 2): "7"}))[MAIN]
    if has_formula:
        assert b'</definedNames><calcPr fullCalcOnLoad="1"' in after and after.count(b"fullCalcOnLoad") == 1
        assert openpyxl.load_workbook(output, data_only=True)["Summary"]["A1"].value == 629.25
    else:
        assert after == members(path)[MAIN]


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml,
        lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
        lambda xml: re.sub(rb' r="\w+"', b"", xml),
        lambda xml: re.sub(rb"<(row|c|v|is)\b", rb"\n  <\1", xml).replace(b'"', b"'"),
    ],
    ids=["plain", "prefixed", "without references", "indented"],
)
@pytest.mark.parametrize("is_inline", [False, True])
def test_any_program_may_have_written_the_sheet(change, is_inline, path):
    with workbook(path, constant_memory=is_inline) as (book, sheet):
        sheet.write_blank("A11", None, book.add_format({"bold": True}))
        sheet.write("B11", "UK")
        sheet.write("A12", "Paris")
    rewrite(path, SHEET, change)
    assert texts(path) == [*TEXTS, ["", "UK", ""], ["Paris", "", ""]]
    output = changed(path, {(1, 0): "Köln", (9, 0): "London", (9, 2): "68", (10, 2): "1.5", (10, 1): "=A1&<b>"})
    sheet = openpyxl.load_workbook(output).active
    expected = [ROWS[0], ["Köln", "UK", 68], *ROWS[2:], ["London", "UK", 68], ["Paris", "=A1&<b>", 1.5]]
    assert list(map(list, sheet.values))[1:] == expected
    assert sheet["A11"].font.b and sheet["B12"].data_type == "s"


@pytest.mark.parametrize("date_1904", [False, True])
def test_a_filled_gap_has_the_type_and_the_format_of_its_column(date_1904, path):
    day = datetime.datetime(2024, 2, 29)
    with xlsxwriter.Workbook(path, {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["day", "zip", "paid", "text", "name"])
        sheet.write("A2", day, book.add_format({"num_format": "dd/mm/yyyy"}))
        sheet.write("B2", 501, book.add_format({"num_format": "00000"}))
        sheet.write_row("C2", [True, "007"])
        sheet.write_blank("A3", None, book.add_format({"bold": True}))
        sheet.write_column("E2", ["a", "b", "c"])
    rows = [["2024-02-29", "00501", "True", "007", "a"], ["2024-03-01", "02134", "False", "12", "_x0041_\r\x01b"]]
    assert texts(path)[0] == rows[0]
    output = changed(path, {(row, at): text for row, own in enumerate(rows, 1) for at, text in enumerate(own)})
    assert texts(output) == [rows[0], *rows]
    assert [row[:4] for row in openpyxl.load_workbook(output).active.values][2:] == [
        (day, 501, True, "007"),
        (datetime.datetime(2024, 3, 1), 2134, False, "12"),
    ]


def test_codes_are_read_as_shown_and_quantities_with_all_their_digits(path):
    cases = [
        ("00000", 501, "00501"),
        ("00000", 123456, "123456"),
        ("000-00-0000", 1234567, "001-23-4567"),
        (r"00000\-0000", 5011234, "00501-1234"),
        ("[<=99999]00000;00000-0000", 501, "00501"),
        ("[<=99999]00000;00000-0000", 5011234, "00501-1234"),
        (r"[<=9999999]###\-####;\(###\)\ ###\-####", 2125550100, "(212) 555-0100"),
        ('0#" "##" "##" "##" "##', 612345678, "06 12 34 56 78"),
        ('"ID-"0000', 7, "ID-0007"),
        ("00000", 1.5, "1.5"),
        ("0", 7.25, "7.25"),
        ("0.00", 7, "7"),
        ("#,##0", 1234, "1234"),
        (r"#\ ##0", 1234, "1234"),
        ('0" kg"', 70, "70"),
        ("0%", 1, "1"),
        ("h:mm", 0.5, "12:00:00"),
        ("yyyy-mm-dd", 1e9, "1000000000"),
    ]
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["format", "value"])
        for row, (form, number, _) in enumerate(cases, 1):
            sheet.write(row, 0, form)
            sheet.write(row, 1, number, book.add_format({"num_format": form}))
    assert read_table(path).written["value"].tolist() == [text for *_, text in cases]


def test_the_table_is_on_the_first_visible_sheet_of_cells(path):
    with xlsxwriter.Workbook(path) as book:
        hidden, charts, sheet = book.add_worksheet(), book.add_chartsheet(), book.add_worksheet("Data")
        hidden.write_row(0, 0, ["zone", "fee"])
        for at, row in enumerate([HEADER, *ROWS]):
            sheet.write_row(at, 0, row)
        (chart := book.add_chart({"type": "line"})).add_series({"values": "=Data!$C$2:$C$10"})
        charts.set_chart(chart)
        charts.activate()
        hidden.hide()
    assert texts(path) == TEXTS and read_table(path).notes == ("Read only the first visible sheet, 'Data'.",)
    assert openpyxl.load_workbook(changed(path, {(1, 0): "London"}))["Data"]["A3"].value == "London"


def test_merged_cells_hold_what_is_shown_and_never_change(path):
    with workbook(path, top=1) as (book, sheet):
        sheet.merge_range("A1:C1", "Weights", book.add_format())
        sheet.merge_range("B3:B4", "GB", book.add_format())
        sheet.merge_range("C5:C6", "", book.add_format())
    assert texts(path)[:4] == [
        ["London", "GB", "70.5"],
        ["Lodnon", "GB", "68"],
        ["Paris", "France", ""],
        ["London", "UK", ""],
    ]
    assert list(zip(*read_table(path).is_fixed.nonzero(), strict=True)) == [(0, 1), (1, 1), (2, 2), (3, 2)]


@pytest.mark.parametrize("formula", ["=SUM(C2:C10)", "=ROUND(AVERAGE($C$2:$C$10),1)", "=C2+C3+C4", "table"])
def test_a_total_leaves_its_column_in_the_model(formula, path):
    with workbook(path) as (_, sheet):
        if formula == "table":
            columns = [{"header": name} for name in HEADER]
            columns[2]["total_function"] = "average"
            sheet.add_table("A1:C11", {"total_row": True, "columns": columns})
        else:
            sheet.write_formula("C11", formula, None, 629.25 if "+" in formula else 0)
    table = read_table(path)
    assert texts(path) == TEXTS and not table.passed and "totals: the rows 10" in table.notes[0]


def test_formulas_never_change_and_a_column_of_them_passes_through(path):
    with workbook(path) as (_, sheet):
        sheet.write_row("D1", ["rank", "spilt"])
        sheet.write_formula("C3", "=60+8", None, 68)
        for row in range(2, 11):
            sheet.write_formula(f"D{row}", f"=MAX(D$1:D{row - 1})+1", None, row - 1)
        sheet.write_dynamic_array_formula("E2:E10", "=C2:C10*2")
    table = read_table(path)
    assert table.passed == ("rank", "spilt") and len(table.values) == 9
    assert table.is_fixed[:, 3:].all() and table.is_fixed[:, :3].sum() == table.is_fixed[1, 2] == 1


def test_numbers_take_the_decimal_comma_of_those_stored_as_text(path):
    with workbook(path) as (_, sheet):
        sheet.write_column("D1", ["text", "1,5", "2,25"])
    assert read_table(path).written.iloc[0].tolist() == ["London", "UK", "70,5", "1,5"]
    sheet = openpyxl.load_workbook(changed(path, {(1, 2): "6,8", (1, 3): "2,5"})).active
    assert (sheet["C3"].value, sheet["D3"].value) == (6.8, "2,5")


def test_far_cells_and_vast_merged_ranges_cost_nothing(path):
    with workbook(path) as (book, sheet):
        sheet.write("XFD1048576", "x")
        book.add_worksheet()
    merge = b'<mergeCells><mergeCell ref="F20:Z1048576"/></mergeCells><pageMargins'
    for name in (SHEET, "xl/worksheets/sheet2.xml"):
        rewrite(path, name, lambda xml: xml.replace(b"<pageMargins", merge))
    assert read_table(path).written.shape == (10, 4)
    assert texts(changed(path, {(0, 0): "Leeds"})) == [["Leeds", "UK", "70.5", ""], *([*row, ""] for row in TEXTS[1:])]


@pytest.mark.parametrize(("limit", "size"), [("ROWS", 8), ("COLUMNS", 2), ("CELLS", 26)])
def test_a_workbook_past_a_limit_is_refused_by_the_end_of_its_header(limit, size, path, monkeypatch):
    with workbook(path):
        pass
    rewrite(path, SHEET, lambda xml: xml.replace(b"<v>70.5", b"<v>damage"))
    monkeypatch.setattr(limits, f"MAX_TABLE_{limit}", size)
    with pytest.raises(ValueError, match=f"{limit.lower()}, past the limit of {size}"):
        read_table(path)


def test_cells_may_span_the_pieces_in_which_a_sheet_is_read(path, monkeypatch):
    with workbook(path, constant_memory=True):
        pass
    phonetic = b"<r><t>Par</t></r><r><t>is</t></r><rPh><t>pari</t></rPh>"
    rewrite(path, SHEET, lambda xml: xml.replace(b"<t>Paris</t>", phonetic))
    monkeypatch.setattr(excel_xml, "_BYTES_AT_ONCE", 71)
    assert texts(changed(path, {(8, 2): "3"})) == [*TEXTS[:8], ["Paris", "France", "3"]]


def test_damage_and_a_password_are_named(path):
    with workbook(path):
        pass
    rewrite(path, SHEET, lambda xml: xml[:-30])
    with pytest.raises(ValueError, match=r"no sound \.xlsx workbook"):
        read_table(path)
    path.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    with pytest.raises(ValueError, match="encrypted"):
        read_table(path)
