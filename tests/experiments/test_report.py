import hashlib
import json
import logging
import re
import shlex
import shutil
from pathlib import Path

import pytest
from absl import flags
from matplotlib.figure import Figure
from PIL import Image

from pgbm_experiments import digits, localize, recognize, report
from pgbm_experiments.common import cli
from pgbm_jax.classifiers import used_settings
from pgbm_jax.migration import FORMAT
from pgbm_jax.support import configs
from pgbm_jax.support.progress import log

DOCS = Path(__file__).parents[2] / "docs"
MODULES = {"pgbm-digits": digits, "pgbm-localize": localize, "pgbm-recognize": recognize}


def finished(workdir, config=None, *, error=5.0, digest="d0", device="A CPU", **given):
    """Writes the results of a run of pgbm-digits, without training it."""
    settings = configs.flatten(config or digits.configure(**given))
    results = {"command": "pgbm-digits", "labels": settings["labels"] or None, "settings": settings}
    results |= {name: settings[name] for name in ("model", "dataset", "seed")}
    results |= {"data_source": settings["dataset"], "data_digest": digest, "test_error": error}
    workdir.mkdir(parents=True)
    (workdir / "results.json").write_text(json.dumps(results | {"train_seconds": 7, "device": device}))


def parsed(program, *arguments):
    """The config that a command line gives."""
    module, values = MODULES[program], flags.FlagValues()
    cli.define_flags(module.Config(), values)
    assert values([program, *arguments]) == [program]
    return module.configure(**cli.given_flags(module.Config(), values))


def deciding(config):
    ignored = configs.flatten(config.classifier).keys() - used_settings(config.classifier)
    return {name: value for name, value in configs.flatten(config).items() if name not in ignored}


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
    finished(tmp_path / "runs/one", config)
    [command] = printed(written(tmp_path / "runs", flagfiles=str(tmp_path / "flags")))
    [run] = report.find_runs(tmp_path / "runs")
    assert deciding(parsed(*command)) == deciding(config)
    assert deciding(parsed("pgbm-digits", f"--flagfile={tmp_path}/flags/runs-one.flags")) == deciding(config)
    assert deciding(digits.configure(**run.settings)) == deciding(config)
    assert deciding(digits.configure(**run.results["settings"])) == deciding(config)
    assert warnings() == []


def test_a_command_undoes_what_a_preset_has_changed_since_and_names_no_unused_flag(tmp_path):
    today = digits.configure(dataset="back-rand", model="cnn")
    assert today.classifier.convolutional.warp == 0.1
    finished(tmp_path / "one", configs.updated(today, {"conv_warp": 0.3, "sweeps": 9}))
    assert printed(written(tmp_path)) == [["pgbm-digits", "--dataset=back-rand", "--model=cnn", "--conv_warp=0.3"]]

    results = json.loads((tmp_path / "one/results.json").read_text())
    del results["settings"]["conv_warp"]  # As from before there were warps.
    (tmp_path / "one/results.json").write_text(json.dumps(results))
    assert printed(written(tmp_path))[0][-1] == "--conv_warp=0.0"


def test_class_names_with_commas_and_spaces_survive(tmp_path):
    config = localize.configure(
        images="my  photos", classes=("cats, big", "a b"), preset="paper-many-classes", sweeps=3
    )
    results = {"command": "pgbm-localize", "settings": configs.flatten(config), "data_source": "", "seed": 0}
    results["format"] = FORMAT
    (tmp_path / "results.json").write_text(json.dumps(results | {"device": "A CPU", "train_seconds": 1}))
    assert parsed(*printed(written(tmp_path))[0]) == config


def test_only_seeds_of_the_same_data_and_settings_are_pooled(tmp_path):
    mine = {"dataset": "x|y.npz", "model": "robust-pgbm"}
    finished(tmp_path / "a", error=1, **mine)
    finished(tmp_path / "b", error=3, **mine, seed=1)
    finished(tmp_path / "c", error=10, **mine, seed=2, digest="d1")
    finished(tmp_path / "d", error=20, **mine, seed=3, digest="d2", data_seed=1)
    finished(tmp_path / "e", error=30, **mine, device="A GPU")
    finished(tmp_path / "f", error=40, dataset="x|y.npz", seed=4, preset="back-image")
    text = written(tmp_path)
    assert r"| Model | x\|y.npz (1) | x\|y.npz (2) | x\|y.npz (3) |" in text
    assert "| robust-pgbm | 2.00 ± 1.41, 2 seeds | 10.00 | 20.00 |" in text
    assert "| robust-pgbm (run 2) | 30.00 |  |  |" in text
    assert "| supervised-pgbm --preset=back-image | 40.00 |  |  |" in text
    assert len(printed(text)) == 6 and "Published" not in text


def test_a_localiser_is_summarised_over_its_seeds_beside_the_best_baseline_of_each(tmp_path):
    runs = [(0, 0.7, 0.5, {}), (1, 0.5, 0.2, {}), (1, 0.9, 0.2, {}), (2, 0.1, 0.2, {"sweeps": 3})]
    for at, (seed, iou, edges, given) in enumerate(runs):
        config = localize.configure(images="photos", classes=("cats",), preset="paper", seed=seed, **given)
        baselines = {"whole_image": {"mean_iou": 0.3, "corloc": seed}, "tuned_edges": {"mean_iou": edges, "corloc": 0}}
        results = {"command": "pgbm-localize", "settings": configs.flatten(config), "data_source": "", "seed": seed}
        results |= {"mean_iou": iou, "corloc": 50, "images": 9, "baselines": baselines, "format": FORMAT}
        (tmp_path / str(at)).mkdir()
        (tmp_path / f"{at}/results.json").write_text(json.dumps(results | {"device": "A CPU", "train_seconds": 1}))
    full, brief = written(tmp_path), written(tmp_path, brief=True)
    for text in (full, brief):
        assert text.count("over seeds") == 1 and "| Mean | 0.600 ± 0.141 |  |  |  | 0.400 ± 0.141 |" in text
        assert "paper | 0.900 |" in text and "paper | 0.100 |" in text  # A repeat, and other settings.
    assert "paper | 0.500 |" in full and "paper | 0.500 |" not in brief
    assert printed(brief)[-1][-1] == "--seed=SEED"


def test_a_brief_report_lists_the_commands_that_its_pattern_would_get_wrong(tmp_path):
    finished(tmp_path / "a")
    finished(tmp_path / "b", seed=1)
    finished(tmp_path / "c", model="rbm", seed=5)
    finished(tmp_path / "d", model="cnn", data_seed=2)
    assert [command[1:] for command in printed(written(tmp_path, brief=True))] == [
        ["--dataset=COLUMN", "--model=ROW"],
        ["--dataset=demo", "--model=rbm", "--seed=5"],
        ["--dataset=demo", "--model=cnn", "--data_seed=2"],
    ]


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


@pytest.mark.parametrize("name", ["report.md", "report-digits.png", "kept.jsonl", "flags/mine"])
@pytest.mark.parametrize("after_a_report", [False, True])
def test_no_file_of_the_user_is_replaced(name, after_a_report, tmp_path):
    finished(tmp_path / "one")
    if after_a_report:
        assert written(tmp_path) == written(tmp_path)
    (tmp_path / "flags").mkdir()
    if name.endswith(".png"):
        Image.new("L", (2, 2)).save(tmp_path / name)
    else:
        with (tmp_path / name).open("a") as file:
            file.write("My notes.\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises((FileExistsError, ValueError), match=re.escape(name.partition("/")[0])):
        written(tmp_path, record=str(tmp_path / "kept.jsonl"), flagfiles=str(tmp_path / "flags"))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("kind", ["sealed", "edited", "empty"])
def test_a_report_without_a_record_is_replaced_unless_it_was_edited(kind, tmp_path):
    finished(tmp_path / "one")
    body = "# Results\n\n![digits](report-digits.png)\n"
    digest = hashlib.sha256(body.encode()).hexdigest()[:16]
    seal = f"<!-- Written by pgbm-report, which replaces this file only while it is unedited: {digest} -->\n"
    page = tmp_path / "report.md"
    page.write_text({"sealed": seal + body, "edited": f"{seal}{body}Mine.\n", "empty": ""}[kind])
    if kind != "empty":
        Figure().savefig(tmp_path / "report-digits.png", metadata={"Comment": "A chart of report.md, by pgbm-report"})
    if kind == "edited":
        with pytest.raises(FileExistsError, match=r"report\.md"):
            written(tmp_path)
        assert page.read_text().endswith("Mine.\n")
    else:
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
    assert written(record) == text and "2.00 ± 1.41, 2 seeds" in text


def test_a_record_has_no_absolute_path_and_still_gives_the_command(tmp_path):
    record, data = tmp_path / "kept.jsonl", str(tmp_path / "alice")
    finished(tmp_path / "runs/a", data_dir=data)
    for source in (tmp_path / "runs", tmp_path / "runs", record):
        assert parsed(*printed(written(source, record=str(record)))[0]).data_dir == data
    assert tmp_path.name not in record.read_text() and len(record.read_text().splitlines()) == 1


def test_the_results_page_is_the_report_of_the_recorded_runs(tmp_path):
    text = written(DOCS / "runs.jsonl", output=str(tmp_path / "results.md"), brief=True)
    remedy = "Run: pgbm-report docs/runs.jsonl --brief --output=docs/results.md"
    assert text == (DOCS / "results.md").read_text("utf-8"), remedy


def test_the_command_of_each_recorded_run_gives_its_settings(warnings):
    runs = [run for run in report.find_runs(DOCS / "runs.jsonl") if run.program in MODULES]
    assert {run.program for run in runs} == set(MODULES)
    for run in runs:
        today = json.loads(json.dumps(configs.flatten(parsed(*shlex.split(run.command)))))
        assert run.settings.items() <= today.items(), run.name
        assert configs.flatten(MODULES[run.program].configure(**run.settings))["seed"] == run.results["seed"]
    assert warnings() == []
