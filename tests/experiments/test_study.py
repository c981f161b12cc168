import shutil

import numpy as np
import pytest

from pgbm_experiments import digits, report, study
from tests import samples
from tests.experiments import commands

TINY = samples.TINY | {"epochs": 12, "learning_rate": 0.1, "hidden": (20, 4)}


@pytest.fixture(scope="module", autouse=True)
def tiny():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "_FEW_LABELS", 30)
        patch.setattr(digits, "_draw", lambda *_: None)
        patch.setattr(
            digits,
            "configure",
            lambda original=digits.configure, **given: original(**samples.used(original, TINY, **given)),
        )
        yield


@pytest.fixture(scope="module")
def studied(bars_file, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    dataset = shutil.copy(bars_file, root / "bars.npz")
    config = study.Config(datasets=(str(dataset),), models=("rbm", "pgbm", "linear-svm", "rbf-svm"))
    return config, root / "runs", study.run(config, root / "runs")


def test_the_study_shares_its_pretraining_and_passes_over_finished_runs(studied):
    config, root, workdirs = studied
    assert len(workdirs) == 7 and all(commands.results(path)["test_error"] < 15 for path in workdirs)
    assert len(list((root / "stages").glob("rbm-*"))) == 1
    written = [(path / "results.json").stat().st_mtime_ns for path in workdirs]
    study.run(config, root)
    assert written == [(path / "results.json").stat().st_mtime_ns for path in workdirs]


def test_the_report_has_each_figure_of_a_study(studied, tmp_path):
    text = report.run(report.Config(output=str(tmp_path / "page.md")), studied[1])
    for results in map(commands.results, studied[2]):
        table = text.partition(f"### With {results['labels'] or 'all'} labels")[2].partition("###")[0]
        assert f"| {results['model']} | {results['test_error']:.2f} |" in table


@pytest.mark.parametrize("model", ["rbm", "linear-svm"])
def test_a_finished_run_on_other_data_is_not_passed_over(studied, model, tmp_path):
    bars = samples.bars()
    np.savez(tmp_path / "bars.npz", **bars | {"x_train": bars["x_train"][::-1]})
    with pytest.raises(ValueError, match="different run: data"):
        study.run(study.Config(datasets=(str(tmp_path / "bars.npz"),), models=(model,)), studied[1])


def test_a_finished_run_with_other_settings_is_not_passed_over(studied):
    with pytest.raises(ValueError, match="different run: pretrain_epochs"):
        study.run(study.Config(datasets=studied[0].datasets, models=("pgbm",), epochs=1), studied[1])


def test_two_data_sets_of_one_name_are_refused_before_any_run(tmp_path):
    with pytest.raises(ValueError, match=r"a/x\.npz and b/x\.npz would share a folder"):
        study.run(study.Config(datasets=("a/x.npz", "b/x.npz")), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_study_outlives_a_change_of_the_defaults(studied, tmp_path, monkeypatch):
    config = study.Config(datasets=studied[0].datasets, models=("rbm",))
    root = shutil.copytree(studied[1], tmp_path / "runs")
    stopped, finished = root / "bars.npz/rbm", root / "bars.npz/rbm-30-labels"
    before = commands.results(stopped), commands.results(finished)
    (stopped / "results.json").unlink()
    monkeypatch.setitem(TINY, "epochs", 13)
    monkeypatch.setitem(TINY, "learning_rate", 0.05)
    study.run(config, root)
    assert commands.results(finished) == before[1]
    assert commands.results(stopped)["test_error"] == before[0]["test_error"]
    assert commands.results(stopped)["settings"]["pretrain_learning_rate"] == 0.1


def test_a_trial_does_not_pass_for_the_study(studied, tmp_path):
    study.run(study.Config(datasets=studied[0].datasets, models=("pgbm",), epochs=1), tmp_path)
    with pytest.raises(ValueError, match="different run: pretrain_epochs was 1"):
        study.run(study.Config(datasets=studied[0].datasets, models=("pgbm",)), tmp_path)
