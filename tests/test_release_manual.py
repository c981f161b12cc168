"""What the last release's manual shows still works. tests/release holds it, since a checkout may have no history."""

import ast
import importlib
import json
import re
import shlex
import shutil
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

from pgbm_experiments import digits, localize
from pgbm_experiments.common import cli
from pgbm_jax.classifiers import CATALOGUE
from pgbm_jax.classifiers.settings import spelt_out
from pgbm_jax.data import load_dataset
from pgbm_jax.evaluation import ink_auc
from pgbm_jax.inference import mean_field
from pgbm_jax.support import configs
from pgbm_jax.vision import backbones
from tests.release import FOLDER, flags_of, programs, refusal

ROOT = Path(__file__).parents[1]
PROGRAMS, COMMANDS, FLAGS, NAMES = (
    json.loads((FOLDER / f"{name}.json").read_text("utf-8")) for name in ("programs", "commands", "flags", "names")
)


# The changelog gives the upgrade step for each.
RETIRED = re.compile(
    r"pgbm-localize .*--(preset=(few|many)-classes|(background|collages|\w+_share|guidance_weight|generative_weight)=)"
)
GONE = {
    "pgbm_jax.checkpoints": ["load_metadata"],
    "pgbm_jax.classifiers": ["Convolutional", "used_settings"],
    "pgbm_jax.data.tfds": ["read_prepared"],
}
COMMANDS = [line for line in COMMANDS if not RETIRED.match(line)]


def code(block):
    return ast.dump(ast.parse(block))


def no_longer_run(blocks):
    """A page's programs, up to the last that today's manual lacks. test_manual.py runs those that it still has."""
    lacking = [number for number, block in enumerate(blocks, 1) if code(block) not in SHOWN_TODAY]
    return blocks[: max(lacking, default=0)]


SHOWN_TODAY = {code(block) for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) for block in programs(page)}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.optimised] * (page == "README.md"))
        for page, blocks in PROGRAMS.items()
        if no_longer_run(blocks)
    ],
)
@pytest.mark.slow
def test_the_programs_of_a_page_run(page, monkeypatch, tmp_path):
    script = types.ModuleType(f"released_{Path(page).stem}")
    monkeypatch.setitem(sys.modules, script.__name__, script)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(CATALOGUE), mock.patch.dict(backbones.CATALOGUE):  # A page may add to them.
        for number, block in enumerate(no_longer_run(PROGRAMS[page]), 1):
            exec(compile(block, f"the released {page}, example {number}", "exec"), vars(script))
    if page == "README.md":  # Its switches find the ink.
        demo = load_dataset("demo")
        x, clean = demo.test.x.reshape(-1, 784), demo.clean_test.reshape(-1, 784)
        assert script.switches.shape == (3500, 784)
        assert ink_auc(mean_field(script.model, script.params, {"v": x})["z"][..., 0], x, clean) > 0.9


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_takes_its_lines_and_each_flag_with_its_default_or_its_choices(command):
    lines = [words for words in map(shlex.split, COMMANDS) if words[0] == command]
    lines += [[command, f"--{flag}={value}"] for flag, values in FLAGS[command].items() for value in values.split(" ")]
    lines = [words for words in lines if not RETIRED.match(" ".join(words))]
    today = flags_of(command)
    assert {shlex.join(words): why for words in lines if (why := refusal(today, words))} == {}


@pytest.mark.parametrize("line", [line for line in COMMANDS if line.startswith(("pgbm-digits", "pgbm-localize"))])
def test_the_model_of_a_line_uses_its_flags(line, bars_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(bars_file, "mine.npz")
    command, *words = shlex.split(line.replace("tfds:mnist_variations/back-rand", "mine.npz"))
    module, values = {"pgbm-digits": digits, "pgbm-localize": localize}[command], flags_of(command)
    values([command, *words])
    given = cli.given_flags(module.Config(), values)
    config = module.configure(**given)
    given = spelt_out(config.classifier, given) if module is digits else given
    settings = configs.flatten(config)
    assert [name for name in given if settings[name] != configs.plain(given[name])] in (
        [],
        ["preset"],
    )  # That gains its data set.


@pytest.mark.parametrize("module", NAMES)
def test_the_public_names_of_a_module_import(module):
    imported = importlib.import_module(module)
    assert [name for name in NAMES[module].split() if not hasattr(imported, name)] == GONE.get(module, [])
