import json
import shutil

import numpy as np
import pytest

from pgbm_experiments import clutter_study, digits, report, study
from pgbm_experiments.common import cli
from pgbm_experiments.studies import clutter_methods, digit_runs, harness
from pgbm_jax.data.unseen_clutter import KINDS
from tests import samples
from tests.experiments import commands

TINY = samples.TINY | {"epochs": 12, "learning_rate": 0.1, "hidden": (20, 4)}


@pytest.fixture(scope="module", autouse=True)
def tiny():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(digit_runs, "_FEW_LABELS", 30)
        patch.setattr(digits, "_draw", lambda *_: None)
        patch.setattr(cli, "read_presets", lambda *_: dict(TINY))
        yield


@pytest.fixture(scope="module")
def studied(bars_file, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    dataset = shutil.copy(bars_file, root / "bars.npz")
    config = study.Config(datasets=(str(dataset),), models=("rbm", "pgbm", "linear-svm", "rbf-svm"))
    return config, root / "runs", study.run(config, root / "runs")


def test_the_study_shares_its_pretraining_and_passes_over_finished_runs(studied):
    config, root, scores = studied
    workdirs = list((root / "bars.npz").iterdir())
    assert scores == {path.name: {"bars.npz": commands.results(path)["test_error"]} for path in workdirs}
    assert len(workdirs) == 7 and all(commands.results(path)["test_error"] < 15 for path in workdirs)
    assert len(list((root / "stages").glob("rbm-*"))) == 1
    written = [(path / "results.json").stat().st_mtime_ns for path in workdirs]
    assert study.run(config, root) == scores
    assert written == [(path / "results.json").stat().st_mtime_ns for path in workdirs]


def test_the_report_has_each_figure_of_a_study(studied, tmp_path):
    text = report.run(report.Config(output=str(tmp_path / "page.md")), studied[1])
    for name, errors in studied[2].items():
        row, _ = [line for line in text.splitlines() if line.startswith(f"| runs/bars.npz/{name} |")]
        assert f"| {errors['bars.npz']} |" in row
    assert "--models=linear-svm " in text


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
    (stopped / "scores.json").unlink()
    monkeypatch.setitem(TINY, "pretrain_epochs", 13)
    monkeypatch.setitem(TINY, "pretrain_learning_rate", 0.05)
    study.run(config, root)
    assert commands.results(finished) == before[1]
    assert commands.results(stopped)["test_error"] == before[0]["test_error"]
    assert commands.results(stopped)["settings"]["pretrain_learning_rate"] == 0.1


def test_a_trial_does_not_pass_for_the_study(studied, tmp_path):
    study.run(study.Config(datasets=studied[0].datasets, models=("pgbm",), epochs=1), tmp_path)
    with pytest.raises(ValueError, match="different run: pretrain_epochs was 1"):
        study.run(study.Config(datasets=studied[0].datasets, models=("pgbm",)), tmp_path)


def test_the_clutter_study_scores_each_case_and_a_control_never_meets_its_own_kind(tmp_path, monkeypatch):
    arrays = {name: np.kron(x, np.ones((2, 2))) if name[0] == "x" else x for name, x in samples.bars().items()}
    np.savez(tmp_path / "bars.npz", **arrays)
    settings = digits.configure(model="robust-pgbm", conv_most_updates=20, robust_clean_model="none").classifier
    config = clutter_study.Config(dataset=str(tmp_path / "bars.npz"), methods=("median",), classifier=settings)
    scores = clutter_study.run(config, tmp_path / "study")
    assert set(scores) == {"clean", "half noise", "dimmed", *KINDS, "mean of the ten"}
    assert all(set(row) == {"median", "median, PSNR"} for row in scores.values()) and scores["clean"]["median"] < 20
    assert scores["mean of the ten"]["median"] == np.mean([scores[name]["median"] for name in KINDS])

    stored = json.loads((path := tmp_path / "study/cnn/run.json").read_text())
    stored["identity"]["sweeps"] = 4  # Earlier releases also stored the settings that a model does not use.
    path.write_text(json.dumps(stored))
    shutil.rmtree(tmp_path / "study/scores")
    assert clutter_study.run(config, tmp_path / "study") == scores

    def stop(self, name, kinds):
        raise InterruptedError([name for name, kind in KINDS.items() if kind not in kinds])

    monkeypatch.setattr(clutter_methods.Trainer, "cnn", stop)
    assert clutter_study.run(config, tmp_path / "study") == scores
    for case, left_out in {"grid": "grid", "half noise": "noise"}.items():
        with pytest.raises(InterruptedError, match=rf"^\['{left_out}'\]$"):
            clutter_methods.METHODS["cnn-on-others"](clutter_methods.Trainer(settings, None, tmp_path), case, None)


def test_a_case_runs_again_only_if_its_inputs_changed_or_its_scores_are_damaged(tmp_path):
    calls = iter(np.arange(9, dtype=np.float32))

    def scored(*inputs):
        cases = [harness.Case(f"case-{at}", one, lambda: {"call": next(calls)}) for at, one in enumerate(inputs)]
        return [scores["call"] for scores in harness.run_cases(cases, tmp_path)]

    assert scored("a") == [0] and scored("a", "b") == [0, 1] and scored("c", "b") == [2, 1]
    (tmp_path / "case-1/scores.json").write_text("{")
    assert scored("c", "b") == [2, 3]


def test_the_clutter_study_takes_general_flags_and_refuses_unused_ones():
    assert clutter_study.configure(epochs=1).classifier.conv_epochs == 1
    with pytest.raises(ValueError, match="does not use --stack_epochs"):
        clutter_study.configure(stack_epochs=1)
