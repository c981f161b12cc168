"""A classifier from outside the package is its parts and one line."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from absl import flags
from numpy.testing import assert_array_equal

from pgbm_experiments import digits
from pgbm_experiments.common import cli
from pgbm_jax.classifiers import (
    CATALOGUE,
    Classifier,
    Features,
    ReadOut,
    Recipe,
    Settings,
    figures,
    load_classifier,
    setting,
)
from pgbm_jax.energy import Bernoulli, Block, Switch, bias, compose, dense, gate
from pgbm_jax.estimators import PGBMClassifier
from tests.classifiers.fits import BARS
from tests.experiments import commands


@dataclasses.dataclass(frozen=True)
class Principal(Features):
    directions: int = setting(1, "How many principal components are kept.", least=1)

    def fit(self, task, start):
        return {"axes": np.linalg.svd(task.train.x - task.train.x.mean(0))[2][: self.directions].T}

    def apply(self, params, inputs, key):
        return inputs @ params["axes"]


@dataclasses.dataclass(frozen=True)
class NearestMean(ReadOut):
    sharpness: float = 1.0

    def fit(self, task, start):
        return {"means": np.stack([task.train.x[task.train.y == label].mean(0) for label in range(task.classes)])}

    def apply(self, params, features, classes):
        return -self.sharpness * jnp.square(features[:, None] - params["means"]).sum(-1)


@pytest.fixture(autouse=True)
def catalogue_line(monkeypatch):
    monkeypatch.setitem(CATALOGUE, "principal", Recipe(Principal, NearestMean))


def test_it_gets_flags_a_workdir_and_a_stored_model(bars_file, tmp_path):
    values = flags.FlagValues()
    cli.define_flags(digits.Config(), values)
    values(["pgbm-digits", f"--dataset={bars_file}", "--model=principal", "--directions=3", "--sharpness=2"])
    assert digits.run(digits.configure(**cli.given_flags(digits.Config(), values)), tmp_path)["test_error"] < 5
    classifier = load_classifier(tmp_path)
    assert classifier.parts == (Principal(3), NearestMean(2.0))
    assert_array_equal(classifier.predict(BARS["x_test"]), commands.predictions(tmp_path))
    with pytest.raises(ValueError, match="directions was 3 and is now 4"):
        digits.run(digits.configure(dataset=str(bars_file), model="principal", directions=4, sharpness=2), tmp_path)
    del CATALOGUE["principal"]
    with pytest.raises(ValueError, match=r"not 'principal'\. .* add that to its catalogue"):
        load_classifier(tmp_path)
    CATALOGUE["principal"] = None


def test_its_own_default_counts_for_a_flag_that_another_part_has_too(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Small(CATALOGUE["rbm"].features):
        pretrain_hidden: int = 7

    monkeypatch.setitem(CATALOGUE, "small", Recipe(Small, NearestMean))
    small = Settings(model="small")
    assert small.parts().features.pretrain_hidden == small.stored()["pretrain_hidden"] == 7
    assert dataclasses.replace(small, pretrain_hidden=9).parts().features.pretrain_hidden == 9
    assert dataclasses.replace(small, model="rbm") == Settings(model="rbm")


def test_it_serves_the_estimator_with_values_of_any_range():
    classifier = PGBMClassifier(model="principal", settings={"directions": 3}).fit(9 * BARS["x_train"], BARS["y_train"])
    assert classifier.transform(BARS["x_test"]).shape == (45, 3)
    assert classifier.score(9 * BARS["x_test"], BARS["y_test"]) > 0.95


def test_the_filters_of_its_energy_are_drawn_whatever_their_names(monkeypatch):
    v = Block("v", Bernoulli(), (4,))
    z = Block("z", Switch(2), (4,))
    model = compose(w=dense(gate(v, z, 0), Block("h", Bernoulli(), (1,))), b=bias(gate(v, z, 0)), c=bias(gate(v, z, 1)))
    params = {"w": np.arange(4.0)[:, None], "b": np.zeros(4), "c": np.ones(4)}

    class Composed(Principal):
        def energy(self, params, shape):
            return model, params

    monkeypatch.setitem(CATALOGUE, "principal", Recipe(Composed, NearestMean))
    monkeypatch.setattr(figures.plots, "filters", lambda groups, columns: groups)
    drawn = figures.filters(Classifier(Settings(model="principal"), (2, 2), np.arange(2), {"energy": params}))
    assert {name: images.tolist() for name, images in drawn.items()} == {
        "component 0": [[[0, 1], [2, 3]]],
        "component 1 (bias)": [[[1, 1], [1, 1]]],
    }
