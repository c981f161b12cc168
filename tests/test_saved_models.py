import dataclasses
import sys
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgbm_jax import checkpoints, models
from pgbm_jax.energy import Bernoulli, Block, ContinuousBernoulli, Gaussian, Term, bias, compose, conditional
from pgbm_jax.storage import structure
from tests.coupled import coupled
from tests.tiny import random_params


@pytest.mark.parametrize(
    "model",
    [
        models.supervised_pgbm(3, (2, 0), 4, visible=ContinuousBernoulli(), dtype="bfloat16"),
        models.convolutional_pgbm(2, (2, 1), 3, 2, visible=Gaussian()),
        compose(**{"a.b": bias(Block("é", Bernoulli(), (2,))), "a": compose(b=bias(Block("h", Bernoulli()), 0.5))}),
        bias(Block("v", Bernoulli(), (np.int64(2),))),
        *(coupled(seed).model for seed in (1, 5, 6)),
    ],
    ids=["dense", "convolutional", "odd names", "one term", "edges", "affinity", "neighbours"],
)
def test_a_model_comes_back_equal(tmp_path, model):
    params = jax.tree.map(np.float32, random_params(model))
    checkpoints.save_model(tmp_path, model, params)
    loaded, loaded_params = checkpoints.load_model(tmp_path)
    assert loaded == model and hash(loaded) == hash(model)
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), loaded_params, params)


@dataclasses.dataclass(frozen=True)
class Warm(Bernoulli):
    temperature: float

    def mean(self, natural):
        return (jax.nn.sigmoid(natural[0] / self.temperature),)


class Pair(NamedTuple):
    gain: Any
    unused: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Masked(Term):
    block_: Block
    mask: Any

    @property
    def blocks(self):
        return (self.block_,)

    def init(self, key):
        return np.float32(2), None

    def energy(self, params, state):
        return -(params[0] * self.mask * state["v"][0]).sum(-1)


OWN = compose(own=Masked(Block("v", Warm(4.0), (2,)), np.array([1.0, 0.0])))


def test_a_users_own_term_and_unit_come_back(tmp_path):
    checkpoints.save_model(tmp_path, OWN, OWN.init(jax.random.key(0)))
    np.testing.assert_allclose(conditional(*checkpoints.load_model(tmp_path), {}, "v"), [0.622459, 0.5], rtol=1e-5)


def test_other_classes_must_be_given(tmp_path):
    checkpoints.save_model(tmp_path, OWN, {"own": Pair(np.ones(2), None)})
    with pytest.raises(ValueError, match=r"classes=\[Pair\]"):
        checkpoints.load_model(tmp_path)
    assert isinstance(checkpoints.load_model(tmp_path, classes=[Pair])[1]["own"], Pair)


def test_a_class_from_a_script_is_found_in_its_module():
    assert structure.rebuild({"module": "__main__", "class": "Warm", "fields": {"temperature": 2}}, {}, ()) == Warm(2)


def test_a_users_class_is_never_taken_for_the_librarys_namesake():
    with pytest.raises(ValueError, match="needs the class Bernoulli of __main__"):
        structure.rebuild({"module": "__main__", "class": "Bernoulli", "fields": {}}, {}, ())


def test_a_file_can_neither_import_nor_call_what_it_names(tmp_path, monkeypatch):
    (tmp_path / "not_imported.py").write_text("class Mine: pass")
    monkeypatch.syspath_prepend(tmp_path)
    for module, name, fields in [("not_imported", "Mine", {}), ("os", "mkdir", {"path": str(tmp_path / "made")})]:
        structure = {"model": {"module": module, "class": name, "fields": fields}, "params": None}
        checkpoints.save(tmp_path / "model", {}, {"structure": structure})
        with pytest.raises(ValueError, match=f"needs the class {name} of {module}"):
            checkpoints.load_model(tmp_path / "model")
    assert "not_imported" not in sys.modules and not (tmp_path / "made").exists()


def test_a_class_whose_fields_have_changed_is_named(tmp_path):
    structure = {"model": {"module": __name__, "class": "Masked", "fields": {"old": 1}}, "params": None}
    checkpoints.save(tmp_path, {}, {"structure": structure})
    with pytest.raises(ValueError, match=r"does not fit its classes.*old"):
        checkpoints.load_model(tmp_path)


def test_a_function_in_a_term_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"model\.mask is a function"):
        checkpoints.save_model(tmp_path / "model", Masked(OWN.block("v"), lambda x: x), None)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "other",
    [models.pgbm(6, (3, 4)), models.pgbm(5, (3, 2)), models.pgbm(6, (3, 2, 2)), models.rbm(6, 3)],
    ids=["hidden", "visible", "components", "terms"],
)
def test_another_models_parameters_are_refused_before_anything_is_written(tmp_path, other):
    with pytest.raises(ValueError, match="params"):
        checkpoints.save_model(tmp_path / "model", models.pgbm(6, (3, 2)), random_params(other))
    assert not any(tmp_path.iterdir())


def test_a_term_that_its_fields_cannot_make_again_is_refused(tmp_path):
    @dataclasses.dataclass(frozen=True, eq=False)
    class Seeded(Masked):
        seed: dataclasses.InitVar[int]

    with pytest.raises(ValueError, match="model is a Seeded, which cannot be saved"):
        checkpoints.save_model(tmp_path, Seeded(OWN.block("v"), 1.0, 0), None)


def test_a_bias_of_the_wrong_shape_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"needs the shape \(9,\), not \(9, 1\)"):
        checkpoints.save_model(tmp_path, bias(Block("v", Bernoulli(), (9,))), np.zeros((9, 1)))


def test_a_plain_checkpoint_is_no_model(tmp_path):
    checkpoints.save(tmp_path, {"weights": np.ones(2)})
    with pytest.raises(ValueError, match="not written by save_model"):
        checkpoints.load_model(tmp_path)
