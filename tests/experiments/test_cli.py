import dataclasses
import json
import logging
import re

import pytest
from absl import flags

from pgbm_experiments import digits, table
from pgbm_experiments.common import cli, flagfiles, resuming
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.workdir import Workdir
from tests import release


@dataclasses.dataclass(frozen=True)
class Model:
    model: str = setting("rbm", "")
    epochs: int = setting(10, "")
    hidden: tuple[int, ...] = setting((4, 4), "")


@dataclasses.dataclass(frozen=True)
class Config:
    dataset: str = setting("demo", "")
    classes: tuple[str, ...] = setting((), "")
    preset: str = setting("auto", "")
    settings: Model = group(Model())
    launch: cli.Launch = group(cli.Launch())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff--epochs=2\n--dataset=é b=c\n",
        "--epochs=2\r\n\r\n--dataset=é b=c",
        "  # A comment\r--epochs 2\r  --dataset = é b=c \r",
    ],
)
def test_a_flagfile_may_be_saved_in_any_usual_way(tmp_path, text):
    (path := tmp_path / "a.flags").write_bytes(text.encode())
    for naming in ([f"--flagfile={path}"], ["--flagfile", str(path)]):
        assert flagfiles.expanded(["--a", *naming, "--b"]) == ["--a", "--epochs=2", "--dataset=é b=c", "--b"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_flagfile_that_is_not_utf_8_is_named(tmp_path, encoding):
    (tmp_path / "a.flags").write_text("--dataset=é\n", encoding)
    with pytest.raises(ValueError, match=r"a\.flags.*Save it as UTF-8"):
        flagfiles.expanded([f"--flagfile={tmp_path / 'a.flags'}"])


def test_a_flagfile_that_is_missing_or_includes_itself_is_named(tmp_path):
    (tmp_path / "a.flags").write_text("--flagfile=b.flags\n")
    with pytest.raises(ValueError, match=r"b\.flags.*Check the path"):
        flagfiles.expanded([f"--flagfile={tmp_path / 'a.flags'}"])
    (tmp_path / "b.flags").write_text("--flagfile=a.flags\n")
    with pytest.raises(ValueError, match=r"a\.flags includes itself"):
        flagfiles.expanded([f"--flagfile={tmp_path / 'a.flags'}"])


def test_a_flagfile_inherits_from_beside_it_before_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/base.flags").write_text("--epochs=2\n--model=cnn\n")
    (tmp_path / "set/own.flags").write_text("--flagfile=base.flags\n--epochs=3\n")
    (tmp_path / "base.flags").write_text("--model=other\n")
    monkeypatch.setattr(cli, "_PRESETS", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert cli.read_presets(Config(), "set", "own") == {"model": "cnn", "epochs": 3}
    assert flagfiles.expanded(["--flagfile=set/own.flags"]) == ["--epochs=2", "--model=cnn", "--epochs=3"]
    (tmp_path / "set/base.flags").unlink()
    assert flagfiles.expanded(["--flagfile=set/own.flags"]) == ["--model=other", "--epochs=3"]


def test_help_shows_the_key_flags_and_the_full_help_all_of_them():
    values = flags.FlagValues()
    cli.define_flags(digits.Config(), values)
    short, full = (
        set(re.findall(r"^  --(?:\[no\])?(\w+):", text, re.M)) for text in (values.main_module_help(), str(values))
    )
    assert short == set(digits.Config.key_flags) and len(short) < 16
    assert full >= configs.declared(digits.Config()).keys()


@pytest.mark.parametrize("command", json.loads((release.FOLDER / "flags.json").read_text("utf-8")))
def test_the_help_of_every_command_is_short(command):
    assert 0 < len(re.findall(r"^  --", release.flags_of(command).main_module_help(), re.M)) <= 16


def test_a_setting_that_can_have_no_flag_is_named():
    part = dataclasses.make_dataclass("Part", [("limit", int, setting(None, "A limit."))])
    with pytest.raises(TypeError, match="default of limit must be a bool, a number"):
        cli.define_flags(part(), flags.FlagValues())


def test_a_warning_is_marked_and_shown_once(capsys):
    logger = logging.Logger("command")
    logger.addHandler(cli._PlainHandler())
    for _ in range(2):
        logger.warning("Passed over %d files.", 3)
        logger.info("Training.")
    assert capsys.readouterr().err == "Warning: Passed over 3 files.\nTraining.\nTraining.\n"


def test_launch_flags_that_have_no_effect_are_said(caplog):
    cli.Launch().start()
    assert not caplog.messages
    cli.Launch(process_count=2).start()
    assert "--coordinator joins other hosts only together with" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"coordinator": "127.0.0.1"}, "HOST:PORT"),
        ({"coordinator": "127.0.0.1:1", "process_index": 1}, "counts from 0"),
    ],
)
def test_launch_flags_that_cannot_work_are_refused(flags, message):
    with pytest.raises(ValueError, match=message):
        cli.Launch(**flags).start()


@pytest.fixture(params=["recorded", "first release"])
def train(request, tmp_path):
    """Begins or resumes a run, when the presets have this many epochs. The first release recorded no flags."""

    def train(preset_epochs, **given):
        def configure(**given):
            epochs = preset_epochs + 100 * (given.get("preset") == "long")
            return cli.configured(Config(), given, {"epochs": epochs})

        config = resuming.configure("train", configure, given, str(tmp_path))
        identity = {"command": "train", "classes": ["found"], **configs.flatten(config.settings)}
        with config.launch.workdir(tmp_path, identity) as workdir:
            workdir.finish({"settings": configs.flatten(config)})
        if request.param == "first release":
            run = json.loads((tmp_path / "run.json").read_text())
            run.pop("flags", None)
            (tmp_path / "run.json").write_text(json.dumps(run))
        return config

    return train


@pytest.mark.parametrize("flags", [{}, {"model": "cnn", "hidden": (2, 3)}, {"preset": "long"}])
def test_a_run_resumes_after_its_defaults_have_changed(train, flags):
    first = train(5, **flags)
    assert train(7, **flags) == first
    assert train(7, checkpoint_seconds=1.0).settings == first.settings


@pytest.mark.parametrize("change", [{"model": "rbm"}, {"epochs": 6}, {"preset": "short"}])
def test_a_changed_flag_is_still_another_run(train, change):
    train(5, model="cnn", preset="long")
    with pytest.raises(ValueError, match="holds a different run"):
        train(5, **{"model": "cnn", "preset": "long"} | change)


@pytest.mark.parametrize("train", ["recorded"], indirect=True)
def test_the_flags_that_began_a_run_count_again_but_not_those_of_its_launch(train):
    train(5, dataset="mine.npz", checkpoint_seconds=1.0)
    config = train(5)
    assert (config.dataset, config.classes, config.launch) == ("mine.npz", (), cli.Launch())


def test_an_old_run_without_flags_keeps_its_policy_and_gains_no_flags(tmp_path):
    with Workdir(tmp_path, {"command": "pgbm-table"}) as folder:
        folder.finish({"settings": {"repair": "none", "input": "gone.csv"}})
    config = resuming.configure("pgbm-table", table.configure, {"input": "a.csv"}, str(tmp_path))
    assert (config.cleaning.repair, config.input, config.launch.flags) == ("none", "a.csv", None)
    assert resuming.configure("pgbm-table", table.configure, {"repair": "all"}, str(tmp_path)).cleaning.repair == "all"
