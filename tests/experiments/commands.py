"""Running the commands as users do."""

import json
import os
import subprocess
import sys

import numpy as np

from tests import samples


def start(command, *arguments, environment=None, prefix=(), **flags):
    line = [*prefix, sys.executable, "-m", f"pgbm_experiments.{command}", *map(str, arguments), *samples.flags(flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(line, **pipes, text=True, env=os.environ | (environment or {}))


def finish(process, code=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def predictions(workdir):
    return np.load(workdir / "predictions.npy")
