"""Each setting is declared in one part, and the flat settings follow from the catalogue."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

from pgbm_jax.support import configs
from pgbm_jax.support.configs import RecipeSettings, fixed, group, setting


@dataclasses.dataclass(frozen=True)
class Descent:
    epochs: int = setting(3, "Passes.", least=1)
    slow_epochs: int = setting(0, "Slow passes.", used_if=lambda descent: descent.epochs > 1)


@dataclasses.dataclass(frozen=True)
class Deep:
    hidden: tuple[int, ...] = setting((4, 2), "Layers.", least=1)
    sweeps: int = setting(2, "Sweeps.")
    pretraining: Descent = group(Descent(epochs=9), "pretrain_")


@dataclasses.dataclass(frozen=True)
class Shallow:
    seed: int
    hidden: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Exact(Deep):
    sweeps: int = fixed(1)


@dataclasses.dataclass(frozen=True)
class Added:
    sweeps: int = setting(77, "Another default for a flag that exists.")
    blur: float = 1.0


CATALOGUE = {"shallow": Shallow, "deep": Deep, "exact": Exact}


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Settings(RecipeSettings):
    model: str = setting("deep", "The model.", choices=CATALOGUE)
    seed: int = setting(0, "The seed.")

    @classmethod
    def catalogue(cls):
        return CATALOGUE.values()

    def choose(self, values):
        return [CATALOGUE[self.model]]

    def parts(self):
        return list(self.chosen)


def test_settings_and_groups_are_keywords_attributes_and_names_for_replace():
    settings = Settings(hidden=np.array([5]), pretraining=Descent(epochs=2), pretrain_slow_epochs=1)
    assert settings.parts() == [Deep((5,), 2, Descent(2, 1))]
    assert (settings.hidden, settings.pretrain_epochs, settings.pretraining) == ((5,), 2, Descent(2, 1))
    assert dataclasses.replace(settings, pretraining=Descent(), sweeps=6).parts() == [Deep((5,), 6, Descent())]
    assert repr(settings) == "Settings(hidden=(5,), pretrain_epochs=2, pretrain_slow_epochs=1)"


def test_equal_settings_are_equal_however_they_were_made():
    settings = Settings(seed=4, pretrain_epochs=3)
    alike = [Settings(pretraining=Descent(), seed=4), Settings.restored(settings.stored()), copy.deepcopy(settings)]
    assert {settings, *alike, pickle.loads(pickle.dumps(settings))} == {settings}
    assert settings != Settings(seed=4)


def test_a_misspelt_name_and_an_assignment_are_refused():
    with pytest.raises(TypeError, match="Settings has no setting hiden"):
        Settings(hiden=(3,))
    assert not hasattr(Settings(), "hiden")
    with pytest.raises(dataclasses.FrozenInstanceError):
        Settings().sweeps = 3


def test_a_part_reads_a_setting_that_another_declares_under_its_rules():
    assert Settings(model="shallow", seed=8).parts() == [Shallow(8, (4, 2))]
    with pytest.raises(ValueError, match="hidden must be at least 1, not 0"):
        configs.check(Settings(model="shallow", hidden=(0,)))


@pytest.mark.parametrize("share", [0, -0.5, 1.0005, float("nan"), float("inf")])
def test_a_number_outside_its_limits_is_refused_with_them(share):
    @dataclasses.dataclass(frozen=True)
    class Part:
        share: float = setting(1.0, "A share.", positive=True, most=1)

    configs.check(Part())
    with pytest.raises(ValueError, match=f"share must be above 0 and at most 1, not {share}"):
        configs.check(Part(share))


def test_a_new_default_keeps_the_inherited_rules():
    @dataclasses.dataclass(frozen=True)
    class Long(Descent):
        epochs: int = 50

    assert configs.flatten(Long) == {"epochs": 50, "slow_epochs": 0}
    with pytest.raises(ValueError, match="epochs must be at least 1"):
        configs.check(Long(epochs=0))


@pytest.mark.parametrize(
    ("keywords", "unused"),
    [
        ({}, set()),
        ({"pretrain_epochs": 1}, {"pretrain_slow_epochs"}),
        ({"model": "exact"}, {"sweeps"}),
        ({"model": "shallow"}, {"sweeps", "pretrain_epochs", "pretrain_slow_epochs"}),
    ],
)
def test_what_the_chosen_parts_do_not_read_is_unused(keywords, unused):
    assert Settings(**keywords).unused() == unused


def test_only_given_settings_without_effect_are_refused():
    Settings(model="exact").refuse_unused({"hidden": 1})
    with pytest.raises(ValueError, match=r"^The model \(--model=exact\) does not use --sweeps. .*: --model=\w+\.$"):
        Settings(model="exact").refuse_unused({"sweeps": 1})


def test_the_constructor_refuses_a_setting_that_no_chosen_part_has_and_a_new_model_leaves_it_behind():
    with pytest.raises(ValueError, match=r"\(model=exact\) does not use sweeps. .*: model=deep\.$"):
        Settings(model="exact", sweeps=3)
    assert dataclasses.replace(Settings(sweeps=3, hidden=(7,)), model="exact").parts() == [Exact((7,))]


def test_a_part_that_lacks_its_decorator_is_named(monkeypatch):
    class Blurred(Deep):
        blur: float = setting(1.0, "A blur.")

    monkeypatch.setitem(CATALOGUE, "blurred", Blurred)
    with pytest.raises(TypeError, match="Blurred declares settings, so it needs @dataclasses"):
        Settings()


def test_a_part_that_is_added_later_brings_its_settings_and_is_stored_only_if_chosen(monkeypatch):
    earlier = Settings()
    stored = earlier.stored()
    monkeypatch.setitem(CATALOGUE, "added", Added)
    chosen = dataclasses.replace(earlier, model="added", blur=3.0)
    assert chosen.parts() == [Added(sweeps=77, blur=3.0)]
    assert Settings().stored() == stored and Settings() == earlier
    kept = chosen.stored()
    assert kept["blur"] == 3.0
    monkeypatch.delitem(CATALOGUE, "added")
    with pytest.raises(ValueError, match="add that to its catalogue first"):
        Settings.restored(kept)
