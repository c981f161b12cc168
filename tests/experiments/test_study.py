import shutil
from pathlib import Path

import pytest

from pgbm_experiments import digits, report, study
from tests import samples
from tests.experiments import commands

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def studied(bars_file, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    dataset = shutil.copy(bars_file, root / "a|b *c*.npz")
    config = study.Config(datasets=(str(dataset),), models=("rbm", "pgbm", "linear-svm", "rbf-svm"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "_FEW_LABELS", 30)
        patch.setattr(digits, "_draw", lambda *_: None)
        patch.setattr(
            digits,
            "configure",
            lambda original=digits.configure, **given: original(
                **samples.TINY | {"epochs": 12, "learning_rate": 0.1, "hidden": (20, 4)} | given
            ),
        )
        workdirs = study.run(config, root / "runs")
        written = [(path / "results.json").stat().st_mtime_ns for path in workdirs]
        study.run(config, root / "runs")
    return root / "runs", workdirs, written


def test_the_study_shares_its_pretraining_and_passes_over_finished_runs(studied):
    root, workdirs, written = studied
    assert len(workdirs) == 7 and all(commands.results(path)["test_error"] < 15 for path in workdirs)
    assert len(list((root / "stages").glob("rbm-*"))) == 1
    assert written == [(path / "results.json").stat().st_mtime_ns for path in workdirs]


def test_the_report_has_each_figure_and_keeps_names_as_text(studied, tmp_path):
    (studied[0] / "foreign").mkdir()
    (studied[0] / "foreign/results.json").write_text("[1, 2]")
    text = report.run(report.Config(output=str(tmp_path / "page.md")), studied[0])
    assert r"a\|b \*c\*.npz |" in text and "### With 30 labels" in text
    assert f"| rbf-svm | {commands.results(studied[1][3])['test_error']:.2f} |" in text
    assert (tmp_path / "page-digits.png").exists()


def test_the_report_overwrites_only_reports(studied, tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    with pytest.raises(FileExistsError):
        report.run(report.Config(output=str(tmp_path / "notes.md")), studied[0])
    with pytest.raises(ValueError, match="no finished run"):
        report.run(report.Config(), tmp_path)


def test_the_results_page_is_the_report_of_the_recorded_runs(tmp_path):
    assert report.run(report.Config(output=str(tmp_path / "results.md")), DOCS / "runs") == (
        DOCS / "results.md"
    ).read_text("utf-8")
