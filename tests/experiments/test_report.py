import json
import logging
import re
import shlex
import shutil
from pathlib import Path

import pytest
from absl import flags

from pgbm_experiments import density, digits, localize, recognize, report, table
from pgbm_experiments.common import cli
from pgbm_jax.migration import FORMAT
from pgbm_jax.support import configs
from pgbm_jax.support.progress import log
from pgbm_jax.workdir import Workdir

FORMATS = Path(__file__).parents[1] / "formats"
MODULES = {f"pgbm-{one.__name__.partition('.')[2]}": one for one in (density, digits, localize, recognize, table)}


def finished(workdir, config=None, *, error=5.0, digest="d0", has_flags=True, **given):
    """Writes the workdir of a run of pgbm-digits, without training it."""
    settings = configs.flatten(config or digits.configure(**given))
    results = {"command": "pgbm-digits", "labels": settings["labels"] or None, "settings": settings}
    results |= {name: settings[name] for name in ("model", "dataset", "seed")}
    with Workdir(workdir, {"command": "pgbm-digits"}, flags=given if has_flags else None) as folder:
        folder.finish(results | {"data_source": settings["dataset"], "data_digest": digest, "test_error": error})


def parsed(program, *arguments):
    """The config that a command line gives."""
    module, values = MODULES[program], flags.FlagValues()
    cli.define_flags(module.Config(), values)
    assert values([program, *arguments]) == [program]
    return module.configure(**cli.given_flags(module.Config(), values))


def printed(text):
    return [shlex.split(line, comments=True) for line in re.findall(r"^pgbm-.*", text, re.MULTILINE)]


def written(folder, **config):
    return report.run(report.Config(**config), folder)


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize(
    "given",
    [
        {"dataset": "back-rand", "preset": "authors", "model": "pgbm", "data_seed": 3, "data_dir": "my  data"},
        {"dataset": "back-image", "preset": "back-rand", "seed": 2, "labels": 100, "hidden": (30, 0)},
        {"dataset": "two  spaces/it's #1 $HOME ```.npz", "model": "rbm", "epochs": 3},
        {"dataset": "back-image", "zero_mean": False},
        {"model": "supervised-pgbm", "visible": "gaussian", "optimiser": "momentum", "learning_rate": 0.05},
        {"model": "conv-pgbm", "epochs": 2, "open_gate": True},
    ],
)
def test_a_run_comes_back_from_its_command_its_flagfile_and_its_settings(given, tmp_path, warnings):
    config = digits.configure(**given)
    finished(tmp_path / "runs/one", **given)
    [command] = printed(written(tmp_path / "runs", flagfiles=str(tmp_path / "flags")))
    [run] = report.find_runs(tmp_path / "runs")
    assert len(command) == 1 + len(given) and configs.in_effect(parsed(*command)) == configs.in_effect(config)
    assert configs.in_effect(parsed("pgbm-digits", f"--flagfile={tmp_path}/flags/runs-one.flags")) == configs.in_effect(
        config
    )
    assert configs.in_effect(digits.configure(**run.settings)) == configs.in_effect(config)
    assert configs.in_effect(digits.configure(**run.results["settings"])) == configs.in_effect(config)
    assert warnings() == []


def test_a_run_without_flags_is_shown_with_its_settings(tmp_path):
    then = configs.updated(digits.configure(dataset="back-rand", model="cnn"), {"conv_warp": 0.3})
    finished(tmp_path / "one", then, has_flags=False)
    [command] = printed(written(tmp_path))
    assert configs.in_effect(parsed(*command)) == configs.in_effect(then) and "--conv_warp=0.3" in command


def test_class_names_with_commas_and_spaces_survive(tmp_path):
    config = localize.configure(
        images="my  photos", classes=("cats, big", "a b"), preset="paper-many-classes", sweeps=3
    )
    results = {"command": "pgbm-localize", "settings": configs.flatten(config), "data_source": "", "seed": 0}
    results["format"] = FORMAT
    (tmp_path / "results.json").write_text(json.dumps(results | {"device": "A CPU", "train_seconds": 1}))
    assert parsed(*printed(written(tmp_path))[0]) == config


def test_each_run_has_a_row_in_which_names_stay_text(tmp_path):
    finished(tmp_path / "runs/a", error=1.5, dataset="x|y.npz", model="robust-pgbm")
    finished(tmp_path / "runs/*b*", error=3.25, dataset="x|y.npz", model="rbm", seed=1, digest="d1")
    text = written(tmp_path / "runs")
    assert "| runs/a |  | robust-pgbm | 0 | 1.5 |" in text and r"| runs/a | x\|y.npz | d0 | " in text
    assert r"| runs/\*b\* |  | rbm | 1 | 3.25 |" in text and r"| runs/\*b\* | x\|y.npz | d1 | " in text
    assert len(printed(text)) == 2 and printed(written(tmp_path / "runs", brief=True)) == []


def test_baselines_have_rows_under_their_run(tmp_path):
    scores = {"mean_iou": 0.7, "baselines": {"edges": {"mean_iou": 0.5}}, "moved": {"mean_iou": 0.6, "shift": [1, 2]}}
    with Workdir(tmp_path / "run", {}, flags={}) as folder:
        folder.finish({"command": "pgbm-predict", **scores})
    text = written(tmp_path / "run")
    assert "| run | 0.7 |  |\n| run, baselines, edges | 0.5 |  |\n| run, moved | 0.6 | 1, 2 |" in text


def test_each_run_that_is_left_out_is_named(tmp_path, warnings):
    finished(tmp_path / "elsewhere/good")
    for name, file, text in [("foreign", "results", "[1]"), ("cut", "results", '{"a'), ("stopped", "run", "{}")]:
        (tmp_path / "runs" / name).mkdir(parents=True)
        (tmp_path / "runs" / name / f"{file}.json").write_text(text)
    (tmp_path / "runs/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "runs/loop").symlink_to(tmp_path / "runs")
    assert [run.name for run in report.find_runs(tmp_path / "runs")] == ["runs/linked/good"]
    assert [re.search(r"runs.(cut|foreign|stopped)", line)[1] for line in warnings()] == ["cut", "foreign", "stopped"]
    with pytest.raises(ValueError, match="no finished run"):
        written(tmp_path / "runs/stopped")


@pytest.mark.parametrize("name", ["report.md", "kept.jsonl", "flags/mine"])
@pytest.mark.parametrize("after_a_report", [False, True])
def test_no_file_of_the_user_is_replaced(name, after_a_report, tmp_path):
    finished(tmp_path / "one")
    if after_a_report:
        assert written(tmp_path) == written(tmp_path)
    (tmp_path / "flags").mkdir()
    with (tmp_path / name).open("a") as file:
        file.write("My notes.\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises((FileExistsError, ValueError), match=re.escape(name.partition("/")[0])):
        written(tmp_path, record=str(tmp_path / "kept.jsonl"), flagfiles=str(tmp_path / "flags"))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_an_empty_file_and_an_unedited_report_are_replaced(tmp_path):
    (page := tmp_path / "report.md").touch()
    for name in ("one", "two"):
        finished(tmp_path / name)
        assert written(tmp_path) == page.read_text("utf-8")


def test_a_record_gains_each_run_once_and_stands_in_for_the_workdirs(tmp_path):
    record = tmp_path / "kept.jsonl"
    finished(tmp_path / "runs/a", error=1)
    written(tmp_path / "runs", record=str(record))
    first = record.read_text()
    finished(tmp_path / "runs/b", error=3, seed=1)
    text = written(tmp_path / "runs", record=str(record))
    assert record.read_text().startswith(first) and len(record.read_text().splitlines()) == 2
    shutil.rmtree(tmp_path / "runs")
    assert written(record) == text and printed(text) == [["pgbm-digits"], ["pgbm-digits", "--seed=1"]]


def test_a_record_has_no_absolute_path_and_still_gives_the_command(tmp_path):
    record, data = tmp_path / "kept.jsonl", str(tmp_path / "alice")
    finished(tmp_path / "runs/a", data_dir=data)
    for source in (tmp_path / "runs", tmp_path / "runs", record):
        assert parsed(*printed(written(source, record=str(record)))[0]).data_dir == data
    assert tmp_path.name not in record.read_text() and len(record.read_text().splitlines()) == 1


def test_two_runs_of_one_name_both_stay(tmp_path):
    for error in (1.5, 2.5):
        finished(tmp_path / f"{error}/run", error=error)
        text = written(tmp_path / f"{error}/run", record=str(tmp_path / "kept.jsonl"))
    assert "| 1.5 |" in text and "| 2.5 |" in text


@pytest.mark.parametrize("number", ["1", "2"])
def test_the_runs_of_an_earlier_release_are_listed_and_give_their_settings_back(
    number, tmp_path, monkeypatch, warnings
):
    monkeypatch.chdir(FORMATS / number)
    runs = report.find_runs(".")
    assert len(runs) == len(list(Path().rglob("results.json"))) > 0
    assert len(printed(written(".", output=str(tmp_path / "report.md")))) == len(runs) and warnings() == []
    for run in runs:
        today = json.loads(json.dumps(configs.in_effect(MODULES[run.program].configure(**run.settings))))
        assert [name for name in today if run.settings.get(name, today[name]) != today[name]] == [], run.name


def test_a_flag_beside_the_settings_of_a_run_is_still_checked(tmp_path):
    shutil.copytree(FORMATS / "2/classifiers/blur-cnn", tmp_path / "run")
    [run] = report.find_runs(tmp_path)
    for settings in (run.settings, cli.recorded(digits.configure(**run.settings))):
        with pytest.raises(ValueError, match="does not use --sweeps"):
            digits.configure(**settings, sweeps=3)


def test_a_record_holds_a_run_once_whichever_settings_it_lists_and_no_absolute_path(tmp_path):
    dataset, record = str(tmp_path / "private/bars.npz"), tmp_path / "kept.jsonl"
    with Workdir(tmp_path / "runs/svm", {}) as folder:
        folder.finish({"command": "pgbm-study", "dataset": dataset, "model": "linear-svm", "test_error": 1.0})
    written(tmp_path / "runs", record=str(record))
    assert "private" not in record.read_text() and report.find_runs(record)[0].settings["datasets"] == [dataset]
    record.write_text(json.dumps(json.loads(record.read_text()) | {"settings": {"data_dir": ""}}))
    written(tmp_path / "runs", record=str(record))
    assert len(record.read_text().splitlines()) == 1
