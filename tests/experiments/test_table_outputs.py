"""What pgbm-table and pgbm-predict write differs from what they read in just the cells that changes.csv lists."""

import csv
import itertools
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
import xlsxwriter
from pyarrow import parquet

from pgbm_experiments import predict, table
from pgbm_jax.storage import disk
from pgbm_jax.storage.tabulated import inert
from pgbm_jax.tables import figures, table_model
from pgbm_jax.tables.cleaning.cleaner import Policy
from pgbm_jax.tables.files.table_files import Dialect
from pgbm_jax.workdir import load_model

ODD = ["", "NA", "?", "(250.00)", "$480.00", "<0.5", "-999", "1e9", " 7 ", "=1+1", 'a "b"\nc', "Lodnon", "Madrid"]


def cells(path, separator=","):
    with path.open(encoding="utf-8", newline="") as file:
        return np.array(list(csv.reader(file, delimiter=separator)), object)


def towns(rng, rows=90):
    size, town = rng.normal(50, 8, rows), rng.integers(3, size=rows)
    names = {"city": np.array(["London", "Paris", "Boston"])[town], "region": np.array(["UK", "EU", "NA"])[town]}
    return pd.DataFrame({"size": size, "double": 2 * size, "less": 90 - size, **names}).round(2)


def predicted(workdir, source, output, **flags):
    predict.run(predict.configure(model_dir=str(workdir), input=str(source), output=str(output), **flags))


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    """test_table.py draws the map of cells."""
    monkeypatch.setattr(figures, "cell_map", lambda *_: None)
    monkeypatch.setattr(disk, "write_figure", lambda path, _: path.touch())


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("towns")
    frame = towns(np.random.default_rng(0))
    frame.loc[4, "less"] = None
    frame.to_csv(folder / "in.csv", index=False)
    table.run(table.configure(input=str(folder / "in.csv"), members=2), folder / "run")
    return folder / "run"


def test_by_default_a_sound_table_comes_back_byte_for_byte_with_its_gaps(workdir):
    assert (workdir / "cleaned.csv").read_bytes() == (workdir.parent / "in.csv").read_bytes()
    assert cells(workdir / "changes.csv").tolist() == [["row", "column", "old", "new", "reason"]]


@pytest.mark.parametrize("seed", range(4))
def test_the_differences_are_exactly_those_in_changes_csv(workdir, seed, tmp_path):
    rng = np.random.default_rng(seed)
    separator, mark = [(",", "."), (";", ","), ("\t", "."), ("|", ",")][seed]
    frame = towns(rng, 40).map(lambda cell: str(cell).replace(".", mark)).iloc[:, rng.permutation(5)]
    frame = frame.mask(rng.random(frame.shape) < 0.08, rng.choice(ODD, frame.shape))
    frame.iloc[rng.integers(1, 40)] = ""
    frame.iloc[0] = (
        towns(rng, 1).assign(size=50, double=100, less=40, city="paris", region="EU")[frame.columns].iloc[0].astype(str)
    )
    frame.to_csv(tmp_path / "in.csv", sep=separator, index=False)
    before = cells(tmp_path / "in.csv", separator)
    model = table_model.TableModel.restored(*load_model(workdir))
    for repair, fill in itertools.product(("none", "sure", "all"), (False, True)):
        counts = model.write(model.read(tmp_path / "in.csv", Dialect()), Policy(repair=repair, fill=fill), tmp_path)
        after, changes = cells(tmp_path / "cleaned.csv", separator), cells(tmp_path / "changes.csv")[1:]
        differences = [
            [str(row), before[0, at], inert(before[row, at]), after[row, at]]
            for row, at in np.argwhere(before != after)
        ]
        assert changes[:, :4].tolist() == differences and len(changes) == counts["repaired"] + counts["filled"]
        assert ("gap" in changes[:, 4]) <= fill and bool(counts["repaired"]) == (repair != "none")
        assert not {"(250.00)", "$480.00", "<0.5", "Madrid"} & set(changes[:, 2])
        if repair == "none" and not fill:
            assert (tmp_path / "cleaned.csv").read_bytes() == (tmp_path / "in.csv").read_bytes()


def test_parquet_comes_back_with_its_index_its_types_and_the_order_of_its_categories(workdir, rng, tmp_path):
    frame = towns(rng, 40).iloc[::-2].set_axis(pd.Index(rng.permutation(20) * 7, name="double"))
    frame = frame.astype({"city": pd.CategoricalDtype(["Paris", "Rome", "London", "Boston"], True)})
    frame = frame.assign(less=frame["less"].round().astype("Int64"))
    holed = frame.copy()
    holed.iloc[2, 2] = holed.iloc[3, 3] = None
    holed.to_parquet(tmp_path / "in.parquet")
    predicted(workdir, tmp_path / "in.parquet", tmp_path / "kept")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "kept/cleaned.parquet"), holed)
    predicted(workdir, tmp_path / "in.parquet", tmp_path / "filled", fill=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "filled/cleaned.parquet"), frame, atol=1)


def test_parquet_passes_its_index_and_its_other_types_through(rng, tmp_path):
    frame = towns(rng).set_axis(np.r_[10**6, rng.permutation(89) ** 2])
    frame.loc[10**6, "city"] = None
    arrow = pyarrow.Table.from_pandas(frame)
    arrow = arrow.set_column(3, "city", arrow["city"].cast(pyarrow.string_view()))
    raw = [uuid.UUID(int=at).bytes for at in range(90)]
    for kind in (pyarrow.uuid(), pyarrow.binary(16), pyarrow.large_binary()):
        arrow = arrow.append_column("twice", pyarrow.array(raw, kind))
    parquet.write_table(arrow, tmp_path / "in.parquet")
    config = table.configure(input=str(tmp_path / "in.parquet"), members=2, repair="all", fill=True)
    assert "__index_level_0__" in table.run(config, tmp_path / "run")["data_notes"][0]
    before, after = (parquet.ParquetFile(tmp_path / name).read() for name in ("in.parquet", "run/cleaned.parquet"))
    assert after.schema.equals(before.schema, check_metadata=True) and after["city"].null_count == 0
    assert after.columns[5:] == before.columns[5:]


def test_a_workbook_comes_back_with_its_types_its_formulas_and_its_text_as_text(rng, tmp_path):
    frame = towns(rng).assign(sum=[f"=A{row}+B{row}" for row in range(2, 92)])
    frame["region"] = frame["region"].replace("UK", "=UK")
    dirty, london = frame.copy(), frame.index[frame["city"] == "London"]
    dirty.loc[3, "size"], dirty.loc[london[0], "region"] = 1000 * frame.loc[3, "size"], None
    with pd.ExcelWriter(tmp_path / "in.xlsx", engine="openpyxl") as writer:
        dirty.to_excel(writer, index=False)
        frame[:2].to_excel(writer, sheet_name="other")
        for cell in writer.book.active["E"]:
            cell.data_type = "s"
    table.run(table.configure(input=str(tmp_path / "in.xlsx"), members=2, fill=True), tmp_path / "run")
    book = openpyxl.load_workbook(tmp_path / "run/cleaned.xlsx")
    assert [list(row) for row in book.active.values][1:] == frame.to_numpy().tolist() and "other" in book
    assert [{cell.data_type for cell in book.active[name][1:]} for name in "AEF"] == [{"n"}, {"s"}, {"f"}]
    assert cells(tmp_path / "run/cleaned.csv")[london[0] + 1, 4] == "'=UK"


def test_a_workbook_keeps_its_formulas_merged_cells_totals_and_remarks_at_any_setting(workdir, rng, tmp_path):
    frame = towns(rng, 20).assign(city="London", region="UK")
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        for row, own in zip([0, 1, *range(3, 22)], [frame.columns, *frame.to_numpy()], strict=True):
            sheet.write_row(row, 0, own)
        sheet.write_formula("A4", "=5000", None, 5000)
        sheet.merge_range("E5:E6", "", book.add_format())
        sheet.merge_range("D7:D8", "Lodnon", book.add_format())
        sheet.write("E10", " ")
        sheet.write_formula("A23", "=SUM(A2:A22)", None, 6000)
        sheet.write("ZZ6000", "checked")
    predicted(workdir, tmp_path / "in.xlsx", tmp_path / "out", repair="all", fill=True)
    changes = cells(tmp_path / "out/changes.csv")[1:, :4].tolist()
    assert ["9", "region", "", "UK"] in changes
    before, after = (openpyxl.load_workbook(tmp_path / name).active for name in ("in.xlsx", "out/cleaned.xlsx"))
    for place in ("A3", "A4", "E5", "D7", "A23", "B23", "A6000", "ZZ6000"):
        assert after[place].value == before[place].value
    cleaned = cells(tmp_path / "out/cleaned.csv")
    assert after["E10"].value == cleaned[9, 4] == "UK" and cleaned[6:8, 3].tolist() == ["Lodnon"] * 2
    assert cleaned[[2, 22, 5999]].tolist() == [[""] * 6, ["6000", *[""] * 5], [*[""] * 5, "checked"]]
    assert cells(tmp_path / "out/switches.csv").shape == cleaned.shape


def test_a_repaired_amount_is_written_like_its_neighbours_and_its_reason_is_named(rng, tmp_path):
    prices = [f"{price:.2f} €".replace(".", ",") for price in rng.normal(50, 5, 80)]
    frame = pd.DataFrame({"price": prices, "zone": [1, 2, 3, 4] * 20})
    frame["cents"] = [int(price[:-2].replace(",", "")) for price in ["51,20 €", *prices[1:]]]  # The witness.
    frame.loc[0, "price"], frame.loc[1, "price"] = "5.120,00 €", "<45 €"
    frame.to_csv(tmp_path / "in.csv.zip", sep=";", index=False)
    table.run(
        table.configure(input=str(tmp_path / "in.csv.zip"), members=2, kinds=("zone=category",)), tmp_path / "run"
    )
    assert cells(tmp_path / "run/changes.csv")[1:].tolist() == [["1", "price", "5.120,00 €", "51,20 €", "power of ten"]]
    assert cells(tmp_path / "run/doubts.csv")[1, -1] == "power of ten"


def test_a_table_of_nothing_but_keys_is_stored_and_corrects_new_rows(tmp_path):
    names = [f"Saint {''.join('aeioubcdfg'[int(digit)] * 2 for digit in str(at))}" for at in range(100, 400)]
    frame = pd.DataFrame({"code": [f"K{at}" for at in range(300)] * 4, "name": names * 4})
    frame.to_csv(tmp_path / "in.csv", index=False)
    table.run(table.configure(input=str(tmp_path / "in.csv"), keep_records=True), tmp_path / "run")
    (tmp_path / "new.csv").write_text("code,name\nK0,Siant eeaaaa\nK1,\nK999,\n")
    predicted(tmp_path / "run", tmp_path / "new.csv", tmp_path / "out", fill=True)
    assert cells(tmp_path / "out/cleaned.csv")[1:, 1].tolist() == [*names[:2], ""]


def test_a_model_keeps_how_its_file_was_read(rng, tmp_path):
    units = rng.integers(300, 1500, 80)
    frame = pd.DataFrame({"units": [f"{count:,}".replace(",", ".") for count in units], "boxes": units // 10})
    frame.loc[[5, 70], "units"] = "k.A."
    frame[:60].to_csv(tmp_path / "in.csv", sep=";", index=False)
    frame[60:].to_csv(tmp_path / "later.csv", sep=";", index=False)
    table.run(table.configure(input=str(tmp_path / "in.csv"), decimal="comma", missing=("k.A.",)), tmp_path / "run")
    predicted(tmp_path / "run", tmp_path / "later.csv", tmp_path / "out", repair="all", fill=True)
    ((row, _, old, new, reason),) = cells(tmp_path / "out/changes.csv")[1:]
    assert (row, old, reason) == ("11", "k.A.", "gap") and int(new) == pytest.approx(units[70], abs=40)
