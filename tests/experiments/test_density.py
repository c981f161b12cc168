import json
import shutil
import zipfile
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import logsumexp

from pgbm_experiments import density, digits, predict, report
from pgbm_experiments.studies import published
from pgbm_jax import inference, learning, models
from pgbm_jax.data import load_binary
from pgbm_jax.density import Training, load_density, pretrain_dbm
from tests import oracles
from tests.experiments import commands

QUICK = {
    "epochs": 3,
    "lasso_factors": (0.25,),
    "temperatures": 1,
    "learning_rate": 0.05,
    "annealing_steps": 300,
    "sample_sweeps": 50,
}
PROTOTYPES = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1]])
FLIP = 0.05


def noisy_prototypes(count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    return PROTOTYPES[labels] ^ (rng.random((count, 8)) < FLIP), labels


def true_log_likelihood(x):
    return logsumexp(np.log(np.where(x[:, None] == PROTOTYPES, 1 - FLIP, FLIP)).sum(-1), 1).mean() - np.log(3)


def exact_log_likelihood(model, params, x):
    of_rows = inference.exact_log_partition(model, params, {"v": np.float32(x)})
    return float(of_rows.mean() - inference.exact_log_partition(model, params))


TRAIN, LABELS = noisy_prototypes(400, 0)
TEST, TEST_LABELS = noisy_prototypes(300, 1)


@pytest.fixture(scope="module")
def rows_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("density") / "rows.npz"
    np.savez(path, x_train=TRAIN, y_train=LABELS, x_test=TEST, y_test=TEST_LABELS)
    return path


@pytest.fixture(scope="module")
def finished(rows_file):
    workdir = rows_file.parent / "runs/rbm"
    return workdir, commands.finish(commands.start("density", dataset=rows_file, workdir=workdir, hidden=(6,), **QUICK))


def run(rows_file, workdir, **flags):
    return density.run(density.configure(dataset=str(rows_file), **QUICK | {"hidden": (6,)} | flags), workdir)


def assert_bounds_a_good_model(workdir, gap=0.2):
    model, results = load_density(workdir), commands.results(workdir)
    exact = exact_log_likelihood(model.model, model.params, TEST)
    lower, upper = results["test_log_likelihood"]
    assert exact - gap < lower < exact + 0.02 and exact - 0.02 < upper < exact + 0.2
    assert exact > true_log_likelihood(TEST) - 0.3 > results["independent_log_likelihood"] + 1


def test_the_command_bounds_the_likelihood_of_a_good_model(finished):
    workdir, output = finished
    assert_bounds_a_good_model(workdir)
    assert "{:.2f} to {:.2f}".format(*commands.results(workdir)["test_log_likelihood"]) in output
    assert "validation part was given" in output
    assert np.asarray(Image.open(workdir / "figures/samples.png")).std() > 0
    assert {path.stem for path in (workdir / "figures").iterdir()} == {"samples", "learning_curves"}  # No raw rows.
    last = json.loads((workdir / "metrics.jsonl").read_text().splitlines()[-1])
    assert {"pseudo_likelihood", "free_energy_gap"} <= last.keys()


@pytest.mark.slow
def test_a_deep_machine_with_tempered_chains_is_as_good(rows_file, tmp_path):
    run(
        rows_file,
        tmp_path,
        model="dbm",
        hidden=(5, 3, 2),
        temperatures=4,
        pretrain_epochs=2,
        pretrain_temperatures=1,
        pretrain_lasso=0.03,
    )
    assert_bounds_a_good_model(tmp_path, gap=0.3)  # Rounding alone can take this model's gap past 0.2.
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert {line["stage"] for line in lines} == {"layer-1", "layer-2", "layer-3", "density"}
    assert 0 < lines[-1]["least_swap_rate"] <= lines[-1]["swap_rate"] < 1


@pytest.mark.slow
def test_the_validation_rows_choose_among_the_lassos(rows_file, tmp_path):
    run(rows_file, tmp_path, lasso_factors=(500.0, 0.25, 300.0))
    assert_bounds_a_good_model(tmp_path)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"lasso-60", "lasso-0.03", "lasso-36"}


def test_pretraining_alone_makes_a_deep_machine_that_beats_independent_units():
    training = Training(epochs=3, lasso=0.03, temperatures=1, learning_rate=0.05)
    params = pretrain_dbm(jax.random.key(0), np.float32(TRAIN), (5, 3), training)
    assert exact_log_likelihood(models.dbm(8, (5, 3)), params, TEST) > true_log_likelihood(TEST) - 1


def test_samples_from_noise_follow_the_model(finished):
    model = load_density(finished[0])
    states = oracles.binary_states(8)
    probabilities = jax.nn.softmax(-inference.free_energy(model.model, model.params, {"v": states}))
    assert_allclose(model.sample(jax.random.key(0), 3000).mean(0), probabilities @ states, atol=0.04)
    with pytest.raises(ValueError, match="shape"):
        model.rows(np.ones((3, 9)))


@pytest.mark.slow
def test_a_second_run_trains_nothing_and_a_judge_counts_the_samples(finished, rows_file, tmp_path):
    digits.run(
        digits.configure(
            dataset=str(rows_file),
            model="rbm-dn1",
            hidden=(16,),
            epochs=50,
            batch_size=16,
            learning_rate=0.2,
            stack_hidden=(16,),
            stack_batch_size=16,
        ),
        tmp_path / "judge",
    )
    first = commands.results(finished[0])
    again = run(rows_file, finished[0], judge=str(tmp_path / "judge"))
    assert_allclose(again["test_log_likelihood"], first["test_log_likelihood"], atol=0.02)
    assert again["samples_judged"]["confident_percent"] > 70 and min(again["samples_judged"]["class_counts"]) > 100
    with pytest.raises(ValueError, match="holds a different run"):
        run(rows_file, finished[0], seed=1)
    with pytest.raises(ValueError, match="--judge must be"):
        run(rows_file, tmp_path / "other", judge=str(finished[0]))


@pytest.mark.slow
def test_a_run_of_the_release_resumes_at_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "formats/1")
    released = commands.results(Path("densities/rbm"))
    shutil.copytree("densities/rbm", tmp_path / "run", ignore=shutil.ignore_patterns("model", "results.json"))
    resumed = density.run(density.configure(**released["settings"]), tmp_path / "run")
    before, now = (Path(run, "metrics.jsonl").read_text().splitlines() for run in ("densities/rbm", tmp_path / "run"))
    assert list(map(json.loads, now[:2])) == list(map(json.loads, before[:2])) and len(now) == 3
    assert_allclose(resumed["test_log_likelihood"], released["test_log_likelihood"], atol=0.2)


def test_the_report_has_both_bounds_and_the_command(finished, tmp_path):
    text = report.run(report.Config(output=str(tmp_path / "report.md")), finished[0].parent)
    assert "| {}, {} |".format(*commands.results(finished[0])["test_log_likelihood"]) in text
    assert "| runs/rbm | rbm |" in text and "pgbm-density --dataset=" in text and "--hidden=6" in text


@pytest.mark.parametrize(("dataset", "units"), [("mnist", 500), ("data/dna.npz", 23), ("Mushrooms.npz", 23)])
def test_the_published_figures_lead_with_the_best_and_give_the_rbms_size(dataset, units):
    figures = published.likelihoods(dataset)
    values = list(map(float, figures.values()))
    assert values[0] == max(values) and any(name.startswith(f"RBM of {units} units") for name in figures)


def test_a_density_does_not_predict(finished, rows_file, tmp_path):
    with pytest.raises(ValueError, match="holds a density"):
        predict.run(predict.Config(model_dir=str(finished[0]), input=str(rows_file), output=str(tmp_path / "out")))


@pytest.mark.parametrize("kind", [bool, np.uint8, np.float64, ">i4"])
def test_every_type_of_zeros_and_ones_gives_the_same_set(kind, rows_file, tmp_path):
    np.savez(tmp_path / "set.npz", x_train=np.asfortranarray(TRAIN.astype(kind)), x_test=TEST.astype(kind))
    found, clean = load_binary(tmp_path / "set.npz"), load_binary(rows_file)
    assert found.digest() == clean.digest() and len(found.train) + len(found.valid) == len(TRAIN)
    assert_array_equal(found.test, TEST)


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"x_train": TRAIN / 2}, {}, "x_train holds values other than 0 and 1, such as 0.5"),
        ({"x_train": TRAIN, "x_test": TEST * np.nan}, {}, "x_test holds values other"),
        ({"x_train": TRAIN, "x_test": TEST[:, :7]}, {}, "one shape"),
        ({"x_train": TRAIN, "x_valid": TEST[:0]}, {}, "x_valid must hold a row"),
        ({"x_train": TRAIN[:3]}, {}, "too few"),
        ({"rows": TRAIN}, {}, "x_train"),
        ({"x_train": TRAIN}, {"lasso_factors": ()}, "at least one number"),
        ({"x_train": TRAIN}, {"hidden": (4, 4)}, "--model=dbm"),
        ({"x_train": TRAIN}, {"hidden": (10**9,)}, "parameters"),
    ],
)
def test_bad_input_is_named_and_leaves_no_workdir(arrays, flags, message, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        run(tmp_path / "set.npz", tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("shape", "message"), [((3_000_000, 1000), "11.2 GiB"), ((10, 6_000_000), "parameters")])
def test_a_set_past_a_limit_is_refused_from_its_header(shape, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive, archive.open("x_train.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(ValueError, match=message):
        run(tmp_path / "set.npz", tmp_path / "run", hidden=(200,))


def test_few_rows_make_200_updates_an_epoch_without_being_copied():
    rows, model = np.ones((3, 37), np.float32), models.rbm(37, 1)
    seen = {}

    class Watcher(learning.Monitor):
        def epoch_ended(self, state, metrics):
            seen["steps"] = {int(count) for _, count in optax.tree.get_all_with_path(state.optimiser, "count")}
            seen["rows"] = max(len(array) for array in jax.live_arrays() if array.shape[1:] == (37,))

    training = Training(epochs=1, temperatures=1, chains=1)
    training.fit(jax.random.key(0), model, model.init(jax.random.key(0)), rows, monitor=Watcher())
    assert seen == {"steps": {201}, "rows": training.batch_size}


def test_mnist_is_binarised_by_a_draw(data_dir):
    data = load_binary("mnist", data_dir=data_dir)
    assert (len(data.train) + len(data.valid), len(data.test)) == (60_000, 10_000)
    assert data.train.mean() == pytest.approx(0.1307, abs=0.001) and set(np.unique(data.test)) == {0, 1}
    assert load_binary("mnist", data_dir=data_dir, seed=1).test.sum() != data.test.sum()


def test_a_short_run_on_dna_beats_the_published_rbm(data_dir, tmp_path):
    results = run(data_dir / "density/dna.npz", tmp_path, hidden=(100,), learning_rate=0.01, annealing_steps=1000)
    lower, upper = results["test_log_likelihood"]
    assert -96.74 < lower < upper < lower + 1
