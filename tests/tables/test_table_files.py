import bz2
import datetime
import gzip
import lzma
import shutil
import zipfile

import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from pgbm_jax import limits
from pgbm_jax.tables.files import csv_files
from pgbm_jax.tables.files.csv_files import Context
from pgbm_jax.tables.files.table_files import Dialect
from pgbm_jax.tables.files.table_reading import read_table

PLAIN = 'name,price,code\n"Köln, Süd",1234.5,007\nBonn,,=1+2\n"two\nlines",0.25,x\n'
GERMAN = 'name;price;code\nKöln, Süd;1.234,5;007\nBonn;;=1+2\n"two\nlines";0,25;x\n'


def read(tmp_path, content, context=None, **dialect):
    (path := tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, Dialect(**dialect), context)


@pytest.mark.parametrize(
    "text",
    [
        GERMAN,
        f"sep=;\n{GERMAN}",
        GERMAN.replace(";", "\t"),
        GERMAN.replace(";", "|"),
        f"\ufeff{PLAIN}",
        PLAIN.rstrip(),
        PLAIN.replace("ö", "o\u0308"),
        PLAIN.replace("007\n", "007\r\n").replace("code\n", "code\r\n"),
        PLAIN.replace("007\n", "007\n\n,,\n  \n") + "\n\n",
        f"Prices\n\n{PLAIN}",
        f"Prices, by town\nAs of May,,\n,,\n{PLAIN}",
        PLAIN.replace("1234.5", '"1,234.5"'),
        PLAIN.replace(",price,", ", price ,").replace("Bonn,", " Bonn ,"),
        *(PLAIN.replace("Bonn,,", f"Bonn,{word},") for word in ("NA", "n/a", "#N/A", "NULL", " ? ", "NaN")),
    ],
)
def test_files_as_people_save_them_mean_the_same(text, tmp_path):
    values = read(tmp_path, text).values
    assert values.fillna("").to_dict("list") == {
        "name": ["Köln, Süd", "Bonn", "two\nlines"],
        "price": ["1234.5", "", "0.25"],
        "code": ["007", "=1+2", "x"],
    }
    assert values.isna().sum().sum() == 1


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (PLAIN.encode("cp1252"), "not utf-8 text. Give its --encoding", {"encoding": "cp1252"}),
        (PLAIN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (b"a\0,\0b\0\n\0001\0,\0002\0", "zero bytes", {"encoding": "utf-16-le"}),
        ('a,b\n"1,234",x\n"2,500",y\n', "may mark decimals or thousands", {"decimal": "comma"}),
        ("a;b\n1.016;101\n650;65\n", "point of '1.016' in the column a may mark", {"decimal": "comma"}),
        ("a;b\n1.016;x\n2.500;y\n", "point of '1.016'", {"decimal": "point"}),
        ("a;b\n1,016;x\n650;y\n", "comma of '1,016'", {"decimal": "point"}),
        ("a,b\n1.016,0.5\n650,0.25\n", "point of '1.016'", {"decimal": "point"}),
        ("1,2\n3,4\n", "line 1 has only numbers", {"header_line": 1}),
        ("a b\n1 2\n", "Give its --separator", {"separator": " "}),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3 has 2 cells, and the header has 3: '4,5'", None),
        ("a,b,c\nx,1,2,3\ny,4,5,6\n", "line 1 has 3 cells, and most lines have 4", None),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "never closed", None),
        ("a,b\ncm,kg\n" + "1,2\n" * 6, "as units do", None),
        ("a,b\ncm,kg\n1,\n" + "1,2\n" * 6, "as units do", None),
        ('a,b\n1,"x\n2,y\n3,"z\n', "quotation mark on line 2", None),
        ('Title\n\na,b\n1,x\n2,"Big" Joe\n', "quotation mark on line 5", None),
        ("a,b\n", "no rows", None),
        ("\n\n", "empty", None),
    ],
)
def test_what_is_ambiguous_is_named(content, message, remedy, tmp_path):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(tmp_path, content)
    assert remedy is None or len(read(tmp_path, content, **remedy).values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_is_no_part_of_the_header_and_is_written_back(encoding, tmp_path):
    table = read(tmp_path, '\ufeff"a",b\r\nx,1\r\n'.encode(encoding), encoding=encoding)
    assert (list(table.written.columns), table.encoding, table.newline) == (["a", "b"], "utf-8-sig", "\r\n")


def test_an_unknown_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="unknown encoding: klingon"):
        read(tmp_path, PLAIN, encoding="klingon")


def test_repeated_and_empty_names_stay_apart_and_missing_words_can_be_changed(tmp_path):
    table = read(tmp_path, ",a,a\n0,NA,None\n", missing=())
    assert list(table.written.columns) == ["", "a", "a"] and table.values.columns.is_unique
    assert table.values.iloc[0].tolist() == ["0", "NA", "None"]


@pytest.mark.parametrize(
    ("text", "context", "meant"),
    [
        ("a,b\n1.016,x\n2.500,y\n", None, ["1.016", "2.500"]),
        ("a;b\n1,016;x\n2,500;y\n", None, ["1.016", "2.500"]),
        ("a;b\n1.016;0,5\n650;2\n", None, ["1016", "650"]),
        ("a;b\n1.016;x\n650;y\n", Context(","), ["1016", "650"]),
        ("a,b\n1.016,x\n6.5,y\n", Context(","), ["1.016", "6.5"]),
        ('a,b\n"$1,200",x\n$950,y\n', None, ["$1200", "$950"]),
        ("a;b\n1.200,50 €;x\n(3,25 €);y\n", None, ["1200.50 €", "(3.25 €)"]),
        ("a,b\nNA,1\n5 kg,2\n", None, ["", "5 kg"]),
        ("a,b\nNA,1\nEMEA,NA\n", None, ["NA", "EMEA"]),
        ("a,b\nNa,1\nCl,2\n", None, ["Na", "Cl"]),
        ("a,b\nNull,1\nSmith,NULL\n", None, ["Null", "Smith"]),
        ("a,b\nNA,1\nmale,NA\n", None, ["", "male"]),
        ("a,b\nNA,1\nEurope,NA\n", Context(levels={"a": ["NA", "Europe"]}), ["NA", "Europe"]),
        ("a,b\nNA,1\nTRUE,2\n", None, ["", "True"]),
        ("a,b\n10²,1\n\uff15,2\n,3\n", None, ["10²", "5", ""]),
        ('a,b\n5" pipe,1\n"6"" pipe",2\n', None, ['5" pipe', '6" pipe']),
        ('\ufeff"a",b\rx,1\ry,2', None, ["x", "y"]),
    ],
)
def test_marks_and_words_mean_what_the_file_or_the_model_shows(text, context, meant, tmp_path):
    assert read(tmp_path, text, context).values["a"].fillna("").tolist() == meant


def test_a_word_that_is_given_as_missing_always_is(tmp_path):
    assert read(tmp_path, "a,b\nNA,1\nEU,2\n", missing=("NA",)).values["a"].isna().tolist() == [True, False]


@pytest.mark.parametrize(("number", "reading"), [("NA", "a gap"), ("3", "a category")])
def test_na_among_text_is_never_read_in_silence(number, reading, tmp_path):
    (note,) = read(tmp_path, f"a,b\nNA,1\nEurope,{number}\n").notes
    assert f"read as {reading} in a" in note


@pytest.mark.parametrize(
    ("ending", "left"),
    [("Total,9", [6]), (",15", [6]), ("All,15.0", [6]), ("Sum:,15\n,\nMean,2.5", [6, 7]), ("y,16", []), ("y,5", [])],
)
def test_a_row_of_totals_is_kept_but_not_modelled(ending, left, tmp_path):
    table = read(tmp_path, "a,b\n" + "x,2\nx,3\n" * 3 + ending)
    assert table.written.index.difference(table.values.index).tolist() == left
    assert table.notes == ("Left as they are, as totals: the rows 7.",) * bool(left)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "members",
    [
        {"t.csv": PLAIN, "__MACOSX/._t.csv": "\0\5"},
        {"May/": "", "May/T.CSV": PLAIN, "May/.DS_Store": "\0", "May/README.txt": "Prices", "May/~$t.xlsx": "\0"},
        {"May/t.txt": PLAIN, "May/Thumbs.db": "\0", "May/desktop.ini": ""},
        {"./t.csv.gz": gzip.compress(PLAIN.encode(), mtime=0)},
    ],
)
def test_an_archive_gives_its_one_table(members, tmp_path):
    expected = read(tmp_path, PLAIN).values
    pd.testing.assert_frame_equal(read_table(path := zipped(tmp_path / "a.ZIP", members)).values, expected)
    shutil.unpack_archive(path, tmp_path / "folder", "zip")
    tape = shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "folder")
    if "./t.csv.gz" not in members:
        pd.testing.assert_frame_equal(read_table(tape).values, expected)


def test_a_zip_may_hold_a_workbook_or_parquet(tmp_path):
    frame = pd.DataFrame({"a": ["x", "y"], "b": ["u", "v"]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, engine="openpyxl")
    for name in ("a.parquet", "a.xlsx"):
        path = zipped(tmp_path / "a.zip", {name: (tmp_path / name).read_bytes()})
        assert read_table(path).values.to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize(
    ("members", "patch", "message"),
    [
        ({"a.csv": PLAIN, "b.xlsx": ""}, None, "holds a.csv, b.xlsx. Unpack it"),
        ({"May/": ""}, None, "holds no file"),
        ({"a.xls": ""}, None, "not CSV, .xlsx or Parquet"),
        ({"a.csv": PLAIN}, (8, 1), "a.csv in it is encrypted"),
        ({"a.csv": PLAIN}, (10, 9), "compression method is not supported"),
    ],
)
def test_a_zip_without_one_readable_table_is_refused_by_name(members, patch, message, tmp_path):
    content = bytearray((path := zipped(tmp_path / "a.zip", members)).read_bytes())
    if patch:  # The flags or the method, in the zip's directory.
        content[content.index(b"PK\1\2") + patch[0]] = patch[1]
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"a.zip.*{message}"):
        read_table(path)


def test_parquet_dates_past_the_calendar_pass_through(tmp_path):
    far = {
        "day": pyarrow.array([0, 3_000_000, None], pyarrow.date32()),
        "moment": pyarrow.array([0, 2**63 - 1, None], pyarrow.timestamp("us", "UTC")),
        "days": pyarrow.array([[0], [-800_000], None], pyarrow.list_(pyarrow.date32())),
        "span": pyarrow.array([0, 2**62, None], pyarrow.duration("s")),
    }
    parquet.write_table(arrow := pyarrow.table({**far, "x": [1, 2, 3]}), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert table.passed == tuple(far) and table.arrow.equals(arrow)
    assert table.written["day"].tolist() == ["1970-01-01", "10183-09-21", ""]


def test_the_last_day_of_spark_does_not_wrap_round(tmp_path):
    arrow = pyarrow.table({"until": [datetime.datetime(9999, 12, 31)]})
    parquet.write_table(arrow, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(tmp_path / "a.parquet").arrow.equals(arrow)


@pytest.mark.parametrize(
    ("limit", "row", "message"),
    [
        ("MAX_TABLE_ROWS", b"1,2\n", "1,001 rows"),
        ("MAX_TABLE_ROWS", b"\n", "1,001 rows"),
        ("MAX_TABLE_CELLS", b"1,2\n", "1,002 cells"),
        ("MAX_TABLE_LINE", b"1,", "limit of 1,000 characters"),
    ],
)
def test_a_text_is_read_no_further_than_the_limits(limit, row, message, tmp_path, monkeypatch):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n" + row * 100_000) + b"damage")
    monkeypatch.setattr(csv_files, "_CHARACTERS_SAMPLED", 100)
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(ValueError, match=message):
        read_table(path)


def test_lines_within_a_cell_are_not_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 1)
    assert read(tmp_path, 'a,b\n1,"' + "line\n" * 50_000 + '"\n').values.shape == (1, 2)


def test_too_many_measurements_are_refused_before_the_cells_are_read(tmp_path, monkeypatch):
    text = pd.DataFrame([[row + 0.5] * 1001 for row in range(3)]).add_prefix("c").to_csv(index=False)
    monkeypatch.setattr(csv_files, "_cells", None)
    with pytest.raises(ValueError, match="1,001 columns of numbers"):
        read(tmp_path, text, Context(ignored=()))


@pytest.mark.parametrize("with_schema", [False, True])
def test_a_small_parquet_file_that_unpacks_past_the_limit_is_refused(with_schema, tmp_path, monkeypatch):
    texts = pyarrow.DictionaryArray.from_arrays([0] * 2000, ["x" * 6000])
    parquet.write_table(pyarrow.table({"a": texts}), tmp_path / "a.parquet", store_schema=with_schema)
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10**6)
    monkeypatch.setattr(parquet.ParquetFile, "read", None)
    with pytest.raises(ValueError, match="past the limit"):
        read_table(tmp_path / "a.parquet")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_means_the_same_and_its_limit_is_on_what_it_unpacks_to(suffix, module, tmp_path, monkeypatch):
    (path := tmp_path / f"a.csv.{suffix}").write_bytes(module.compress(GERMAN.encode()))
    pd.testing.assert_frame_equal(read_table(path).values, read(tmp_path, PLAIN).values)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="Cannot read the table"):
        read_table(path)
    path.write_bytes(module.compress(b"a,b\n" * 10_000))
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 5000)
    with pytest.raises(ValueError, match="past the limit"):
        read_table(path)


def test_a_workbook_means_the_same_below_a_title_and_is_refused_if_damaged_or_too_large(tmp_path, monkeypatch):
    path, frame = tmp_path / "a.xlsx", pd.DataFrame({"price": [1234.5, None, 0.1 + 0.2], "code": ["007", "a", "b"]})
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.assign(day=pd.to_datetime("2024-02-01")).to_excel(writer, index=False, startrow=2, startcol=1)
        writer.book.active["B1"] = "Prices"
    assert read_table(path).values.fillna("").to_numpy().tolist() == [
        [price, code, "2024-02-01"] for price, code in [("1234.5", "007"), ("", "a"), ("0.3", "b")]
    ]
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 2)
    with pytest.raises(ValueError, match="past the limit"):
        read_table(path)
    path.write_text(PLAIN)
    with pytest.raises(ValueError, match=r"Cannot read the table .*a\.xlsx"):
        read_table(path)


def test_a_workbook_may_hold_numbers_as_text_and_its_first_sheet_is_named_if_it_has_no_table(tmp_path):
    path, frame = tmp_path / "a.xlsx", pd.DataFrame({"text": ["1.234,5", "7,25", "8"], "number": [1.125, 2, None]})
    frame.to_excel(path, index=False)
    assert read_table(path).values.fillna("").to_numpy().tolist() == [["1234.5", "1.125"], ["7.25", "2"], ["8", ""]]
    for cover, message in ((pd.DataFrame(), "'Cover', is empty"), (pd.DataFrame({"Report": []}), "'Cover', is read")):
        with pd.ExcelWriter(path, engine="openpyxl") as writer:
            cover.to_excel(writer, sheet_name="Cover", index=False)
            frame.to_excel(writer, index=False)
        with pytest.raises(ValueError, match=message):
            read_table(path)


def test_limits_hold_for_both_formats_and_damage_is_named(tmp_path, monkeypatch):
    pd.DataFrame({"a": range(5), "b": 1}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 2)
    for action in (lambda: read_table(tmp_path / "a.parquet"), lambda: read(tmp_path, PLAIN)):
        with pytest.raises(ValueError, match="rows, past the limit of 2"):
            action()
    (tmp_path / "a.parquet").write_text(PLAIN)
    with pytest.raises(ValueError, match=r"Cannot read the table .*a\.parquet"):
        read_table(tmp_path / "a.parquet")
