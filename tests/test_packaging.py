import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.experiments import commands

ROOT = Path(__file__).parents[1]


def run(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_wheel_built_from_git_runs_the_demo_from_elsewhere(tmp_path):
    pytest.importorskip("mlxtend")
    source = tmp_path / "source"
    site = tmp_path / "site"
    for folder in ("pgbm_jax", "experiments"):
        shutil.copytree(ROOT / folder, source / folder)
    for file in (path for path in ROOT.iterdir() if path.is_file() and path.name != ".git"):
        shutil.copy(file, source)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run("git", *author, *step, cwd=source)
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{source.as_uri()}")
    run(*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    assert files(site / "pgbm_jax") == files(ROOT / "pgbm_jax")
    assert files(site / "pgbm_experiments") == files(ROOT / "experiments")

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import pgbm_experiments as it; print(it.__file__)", **elsewhere)
    run(site / "bin/pgbm-digits", "--workdir=runs/demo", **elsewhere)  # The README's first command.
    results = commands.results(tmp_path / "runs/demo")
    assert results["settings"]["robust_hidden"] == 300  # From the preset, so the wheel has its flagfiles.
    assert results["model"] == "robust-pgbm" and results["test_error"] <= 8 and results["switch_auc"] > 0.9


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"}


def test_no_later_release_of_jax_or_of_what_uses_its_private_names_is_admitted():
    lines = (ROOT / "requirements.txt").read_text("utf-8").splitlines()
    requirements = [Requirement(line) for line in lines if line and not line.startswith("#")]
    operators = {each.name: {bound.operator for bound in each.specifier} for each in requirements}
    assert all(">=" in found for found in operators.values())  # .ci/wheel installs each at that bound.
    assert all("<=" in operators[name] for name in ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint"))
