"""What each release stored opens, predicts as it did, and resumes.

A release's own code wrote formats/N, from the files in its inputs/ and with the flags in its flags.json. NAME.npz has
what the model NAME gave. Of each stage only the last checkpoint but one is kept. Never write these files again.
"""

import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

from pgbm_experiments import digits, localize, recognize, report
from pgbm_experiments.common import resuming
from pgbm_jax import checkpoints, energy, inference
from pgbm_jax.classifiers import load_classifier
from pgbm_jax.classifiers.parts import Parts
from pgbm_jax.data.images import read_image
from pgbm_jax.density import load_density
from pgbm_jax.localisation import load_localiser
from pgbm_jax.recognition import load_recogniser
from pgbm_jax.workdir import Workdir, earlier_run
from tests import samples

STORED = Path(__file__).parent / "formats"
FLAGS = {number: json.loads((STORED / f"{number}/flags.json").read_text(encoding="utf-8")) for number in (1, 2)}
# Some processors multiply the tokens and the codes of photographs in bfloat16, and others in float32.
TOLERANCES = {"classifiers": 1e-3, "estimators": 1e-3, "localisers": 0.03, "recognisers": 0.02}
COMMANDS = {"classifiers": digits, "localisers": localize, "recognisers": recognize}


@pytest.fixture
def number():
    return 1


@pytest.fixture(autouse=True)
def beside_the_inputs(monkeypatch, number):
    """The workdirs name their inputs and their backbone by relative paths."""
    monkeypatch.chdir(STORED / str(number))


def each(first, second):
    return pytest.mark.parametrize(("number", "name"), [*((1, one) for one in first), *((2, one) for one in second)])


def bars():
    with np.load("inputs/bars.npz") as arrays:
        return arrays["x_test"][:12]


def outputs(kind, workdir, methods):
    if kind == "classifiers":
        classifier = load_classifier(workdir)
        return {method: getattr(classifier, method)(bars()) for method in methods}
    model = load_localiser(workdir) if kind == "localisers" else load_recogniser(workdir)
    images = [read_image(Path("inputs/photographs", name, "3.png")) for name in ("rings", "squares")]
    return {method: np.array([getattr(model, method)(image) for image in images]) for method in methods}


def recorded(name):
    with np.load(f"{name}.npz") as arrays:
        return dict(arrays)


def assert_same(found, expected, tolerance):
    for method, values in expected.items():
        if method == "predict":
            assert_array_equal(found[method], values)
        else:
            assert_allclose(found[method], values, atol=2 if method == "box" else tolerance, err_msg=method)


@each([*FLAGS[1], "localisers/objects", "localisers/templates"], FLAGS[2])
def test_a_workdir_predicts_as_before(name):
    kind, expected = name.split("/")[0], recorded(name)
    assert_same(outputs(kind, name, expected), expected, TOLERANCES[kind])


def test_a_run_under_constraints_that_are_gone_is_reported_with_them_and_does_not_resume(tmp_path):
    workdir = shutil.copytree("localisers/templates", tmp_path / "run")
    assert " --zero_mean=0.05 --recentre " in report.run(report.Config(), tmp_path)
    identity = earlier_run(workdir).identity
    del identity["zero_mean"], identity["recentre"]
    with pytest.raises(ValueError, match=r"zero_mean was 0\.05"), Workdir(workdir, identity):
        pass


@each(["localisers/cdbn"], ["localisers/unchosen"])
def test_a_hinted_run_over_the_convolutional_rbm_is_reported_as_one_and_does_not_resume(name, tmp_path):
    workdir = shutil.copytree(name, tmp_path / "run")
    page = report.run(report.Config(), tmp_path)
    assert " --preset=few-classes " in page and " --guidance_weight=1.0 " in page and " --collages " in page
    given = {"images": "inputs/photographs/rings"}
    with pytest.raises(ValueError, match="by hints that this release cannot repeat"):
        localize.run(resuming.configure("pgbm-localize", localize.configure, given, str(workdir)), workdir)
    assert_same(outputs("localisers", workdir, recorded(name)), recorded(name), TOLERANCES["localisers"])


def unpickled(name):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads(Path(f"estimators/{name}.pickle").read_bytes())


def test_the_parts_that_an_estimator_holds_once_it_has_predicted_can_be_unpickled():
    assert all(isinstance(parts, Parts) for parts in unpickled("parts"))


@each(
    ["RBM", "PGBMClassifier", "PGBMClassifier-images", "PGBMClassifier-images-used"],
    ["RBM", "PGBMClassifier", "PGBMClassifier-images-stream", "PGBMClassifier-images-robust"],
)
def test_a_pickled_estimator_predicts_as_before(name):
    estimator = unpickled(name)
    rows = bars() if "images" in name else bars().reshape(12, -1)
    expected = recorded(f"estimators/{name.removesuffix('-used')}")
    assert_same({method: getattr(estimator, method)(rows) for method in expected}, expected, TOLERANCES["estimators"])


@each(["PGBMClassifier"], ["PGBMClassifier"])
def test_a_clone_of_a_pickle_trains_the_model_that_a_training_argument_chose(name):
    estimator = unpickled(name)
    rows = bars().reshape(12, -1)
    again = clone(estimator).fit(rows, np.arange(12) % 2)
    assert again.model_.settings.model == estimator.model_.settings.model == "semi-supervised-pgbm"


@each([], ["PGBMClassifier-images-stream"])
def test_a_pickled_stream_learns_on_and_is_pickled_again_without_its_rows(name):
    estimator, arrays = unpickled(name), recorded("inputs/bars")
    x, y = arrays["x_train"], arrays["y_train"]
    assert any(row.tobytes() in Path(f"estimators/{name}.pickle").read_bytes() for row in x)
    assert not any(row.tobytes() in pickle.dumps(estimator) for row in x)
    assert estimator.partial_fit(x[y == 9], y[y == 9]).score(x, y) > 0.9


@each([], ["classifiers/bytes"])
def test_a_model_of_bytes_reads_every_depth(name):
    classifier, pixels = load_classifier(name), recorded("inputs/bytes")["x_test"]
    for same in (pixels, pixels.astype(int), pixels.astype(np.uint16) * 257, pixels / 255):
        assert_allclose(classifier.inputs(same), pixels.reshape(-1, 64) / 255, atol=1e-6)


def test_a_pickled_rbm_still_samples():
    rows = bars().reshape(12, -1)
    assert unpickled("RBM").gibbs(rows).shape == rows.shape


@each(["densities/rbm"], ["densities/rbm", "densities/dbm"])
def test_a_density_gives_the_same_likelihoods(name):
    density = load_density(name)
    with np.load("inputs/bits.npz") as arrays:
        found = inference.exact_log_partition(density.model, density.params, density.rows(arrays["x_test"]))
    assert_allclose(found, recorded(name)["log_partition"], atol=1e-4)


@each(
    ["gated", "convolutional", "rows", "edges", "affinity", "neighbours"],
    ["gated", "potts", "robust", "robust-gaussian"],
)
def test_a_composed_model_has_the_same_energy(name):
    state = recorded(f"composed/{name}")
    expected = state.pop("energy")
    assert_allclose(energy.total_energy(*checkpoints.load_model(f"composed/{name}"), state), expected, atol=1e-4)


@each(
    [
        *(f"classifiers/{model}" for model in ("discrbm", "pgbm-dn1", "conv-pgbm", "gaussian")),
        "localisers/dinov2",
        "recognisers/cropped",
    ],
    ["classifiers/unchosen", "classifiers/blur-cnn", "classifiers/robust-pgbm", "localisers/parts"],
)
@pytest.mark.slow
def test_a_run_that_stopped_an_epoch_short_in_each_stage_resumes(number, name, tmp_path):
    kind, workdir = name.split("/")[0], tmp_path / "run"
    shutil.copytree(name, workdir, ignore=shutil.ignore_patterns("model", "results.json", "predictions.npy"))
    kept = {path.parent.name: int(path.name) for path in workdir.glob("checkpoints/*/*")}

    def epochs(folder):
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text(encoding="utf-8").splitlines())
        return {(line["stage"], line["epoch"]): line for line in lines}

    command = COMMANDS[kind]
    if number == 1:  # These began from Python, and have no record of their flags.
        command.run(command.configure(**samples.used(command.configure, FLAGS[1][name])), workdir)
    else:
        program = earlier_run(workdir).identity["command"]
        config = resuming.configure(program, command.configure, {}, str(workdir))
        assert command.run(config, workdir)["settings"]["preset"] == earlier_run(name).results["settings"]["preset"]
    before, now = epochs(name), epochs(workdir)
    assert kept and now.keys() == before.keys()
    # A line holds its epoch's duration, so one that was trained again would differ.
    assert all(now[stage, epoch] == line for (stage, epoch), line in before.items() if epoch <= kept.get(stage, 0))
    expected = recorded(name)
    if "restore" in expected:  # Its last epoch has other cluttered copies today, which move the network's activations.
        del expected["features"]
    assert_same(outputs(kind, workdir, expected), expected, 0.05)
