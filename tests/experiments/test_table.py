import csv
import shutil

import numpy as np
import pandas as pd
import pytest

from pgbm_experiments import predict, report, table, table_study
from tests.experiments import commands
from tests.tables.people import people
from tests.tables.test_records import found_in, visits

CLEAN = people(200).assign(remark=[f"=SUM({at}); 1.50" for at in range(200)])
DIRTY = CLEAN.copy()
DIRTY.loc[3, "height"], DIRTY.loc[5, "weight"], DIRTY.loc[8, "region"] = 17.0, np.nan, np.nan
ALL = {"repair": "all", "fill": True}
QUICK = {"members": 2, "epochs": 4, **ALL}


def cells(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return np.array(list(csv.reader(file, delimiter=separator)), object)


@pytest.fixture(scope="module")
def cleaned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    DIRTY.to_csv(
        folder / "in.csv", index=False, sep=";", decimal=",", na_rep="N/A", encoding="utf-8-sig", lineterminator="\r\n"
    )
    output = commands.finish(commands.start("table", input=folder / "in.csv", workdir=folder / "run", **QUICK))
    assert "identifiers or free text: id, remark" in output
    return folder


def test_under_repair_all_just_the_doubted_and_missing_cells_differ_from_what_was_written(cleaned):
    before, after, switches = (cells(cleaned / name, ";") for name in ("in.csv", "run/cleaned.csv", "run/switches.csv"))
    assert list(before[0]) == list(after[0]) == list(switches[0]) and before.shape == after.shape == switches.shape
    sound = np.char.replace(switches[1:].astype(str), ",", ".").astype(float)
    assert ((before != after)[1:] == (sound < 0.5)).all() and 3 <= (sound < 0.5).sum() <= 6
    assert (
        abs(float(after[4, 1].replace(",", ".")) - CLEAN.loc[3, "height"]) < 5 and after[9, 7] == CLEAN.loc[8, "region"]
    )
    assert (cleaned / "run/cleaned.csv").read_bytes()[:200] == (cleaned / "in.csv").read_bytes()[:200]
    assert ["4", "height", "17.0"] in cells(cleaned / "run/doubts.csv")[1:3, :3].tolist()
    assert (cleaned / "run/cells.png").stat().st_size and commands.results(cleaned / "run")["missing"] == 2
    assert "| 200 | 10 |" in report.run(report.Config(output=str(cleaned / "report.md")), cleaned / "run")


def test_predict_takes_parquet_with_other_columns_in_another_order(cleaned, tmp_path, caplog):
    other = DIRTY.iloc[:, ::-1].drop(columns="id").assign(tags=[[1, 2]] * 200)
    other.to_parquet(tmp_path / "in.parquet")
    where = {"model_dir": str(cleaned / "run"), "input": str(tmp_path / "in.parquet"), "output": str(tmp_path / "out")}
    predict.run(predict.configure(**where, **ALL))
    assert "does not know them: tags" in caplog.text
    typed, first = (
        pd.read_parquet(tmp_path / "out/cleaned.parquet"),
        pd.read_csv(cleaned / "run/cleaned.csv", sep=";", decimal=","),
    )
    assert typed.dtypes.astype(str).equals(other.dtypes.astype(str))
    for name in CLEAN.columns[1:]:
        assert typed[name].tolist() == first[name].tolist()
    assert cells(tmp_path / "out/cleaned.csv")[1, 0] == "'=SUM(0); 1.50"
    other.drop(columns="rent").to_parquet(tmp_path / "in.parquet")
    with pytest.raises(ValueError, match="lacks the columns rent"):
        predict.run(predict.configure(**where))


def test_a_second_run_reuses_the_model_and_keeps_a_table_that_the_user_edited(cleaned, tmp_path, monkeypatch):
    workdir = shutil.copytree(cleaned / "run", tmp_path / "run")
    monkeypatch.setattr(table, "fit_cleaner", None)
    config = table.configure(input=str(cleaned / "in.csv"), **QUICK)
    table.run(config, workdir)
    assert (workdir / "switches.csv").read_bytes() == (cleaned / "run/switches.csv").read_bytes()
    assert table.run(table.configure(input=config.input, **QUICK | {"repair": "none"}), workdir)["repaired"] == 0
    (workdir / "cleaned.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"cleaned\.csv"):
        table.run(config, workdir)
    assert (workdir / "cleaned.csv").read_text() == "mine"


@pytest.mark.parametrize("keep_records", [False, True])
def test_the_model_holds_records_only_if_asked_and_cleans_its_table_alike_later(keep_records, rng, tmp_path):
    clean = visits(rng, 12)
    dirty = clean.copy()
    dirty.loc[0, "address"] = clean.loc[0, "address"].replace(" Road", " Raod")
    dirty.to_csv(source := tmp_path / "in.csv", index=False)
    table.run(table.configure(input=str(source), members=1, epochs=2, keep_records=keep_records), tmp_path / "run")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run/model").rglob("*") if path.is_file())
    assert bool(found_in(stored, clean)) == keep_records
    predict.run(predict.configure(model_dir=str(tmp_path / "run"), input=str(source), output=str(tmp_path / "out")))
    for folder in ("run", "out"):
        assert (tmp_path / folder / "cleaned.csv").read_text() == clean.to_csv(index=False)


@pytest.mark.optimised
def test_a_label_is_predicted_and_never_repaired_and_the_columns_are_ranked(tmp_path):
    clean = CLEAN.rename(columns={"remark": "=5+5"})
    labelled = clean.assign(group=np.where(CLEAN["rent"] > 6, "=dear", "cheap"))
    labelled.loc[0, "group"] = None
    labelled.to_csv(tmp_path / "in.csv", index=False)
    results = table.run(table.configure(input=str(tmp_path / "in.csv"), label="group", members=1), tmp_path / "run")
    assert results["accuracy"] > 90 > results["majority"]
    for name in ("switches.csv", "relevance.csv"):
        assert "'=5+5" in cells(tmp_path / "run" / name)[0]
    assert set(cells(tmp_path / "run/columns.csv")[1:4, 0]) == {"city", "region", "rent"}
    assert cells(tmp_path / "run/cleaned.csv")[1, -1] == ""
    clean.to_csv(tmp_path / "new.csv", index=False)
    where = {"model_dir": str(tmp_path / "run"), "input": str(tmp_path / "new.csv"), "output": str(tmp_path / "out")}
    predict.run(predict.configure(**where))
    labels = cells(tmp_path / "out/predictions.csv")
    assert (labels == cells(tmp_path / "run/predictions.csv")).all() and set(labels[1:, 1]) == {"'=dear", "cheap"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"label": "age"}, "no column age"),
        ({"label": "id"}, "200 distinct values"),
        ({"ignore": ("x",)}, "no column x"),
    ],
)
def test_bad_flags_are_refused_before_any_work(cleaned, tmp_path, flags, message):
    with pytest.raises(ValueError, match=message):
        table.run(table.configure(input=str(cleaned / "in.csv"), **flags), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_study_scores_the_gate_beside_its_peers_and_is_reported(tmp_path):
    results = table_study.run(table_study.configure(task="gaps", tables=("cancer",), repeats=1, seed=7), tmp_path)
    errors = {name: own["error"] for name, own in results["scores"]["cancer"].items()}
    assert errors["pgbm"] < errors["IterativeImputer"] < errors["KNNImputer"]
    assert f"scores, cancer, pgbm |  | {errors['pgbm']} |" in report.run(report.Config(), tmp_path)


def test_the_study_counts_the_real_errors_that_are_repaired(tmp_path):
    clean = pd.DataFrame({"city": ["London", "Paris", "Berlin"] * 20, "country": ["UK", "FR", "DE"] * 20})
    dirty = clean.copy()
    dirty.loc[[0, 1], "city"] = "Lodnon", None
    (folder := tmp_path / "tables/real_errors").mkdir(parents=True)
    for kind, frame in (("clean", clean), ("dirty", dirty)):
        frame.to_csv(folder / f"beers_{kind}.csv", index=False)
    config = table_study.configure(task="errors", tables=("beers",), repeats=1, data_dir=str(tmp_path))
    scores = table_study.run(config, tmp_path / "run")["scores"]["beers"]
    assert scores["pgbm"] == {"wrong": 1, "right": 1, "f1": 0.6667} and scores["with --fill"]["f1"] == 1
    assert "scores, beers, pgbm |  | 1.0 | 1.0 | 0.6667 |" in report.run(report.Config(), tmp_path / "run")
