import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.experiments import commands

ROOT = Path(__file__).parents[1]


def run(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.optimised
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.slow
def test_a_wheel_built_from_git_runs_the_demo_from_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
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

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import pgbm_experiments as it; print(it.__file__)", **elsewhere)
    run(site / "bin/pgbm-digits", "--workdir=demo", "--pretrain_epochs=20", "--epochs=10", **elsewhere)
    results = commands.results(tmp_path / "demo")
    assert results["settings"]["hidden"] == [400, 0]  # From the preset, so the wheel has its flagfiles.
    assert results["test_error"] <= 20 and results["switch_auc"] > 0.9
