"""The notebooks' install cell, run with the real pip against stand-ins for the packages that Colab has."""

import json
import os
import shutil
import subprocess
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "colabs").glob("*.ipynb"))


def install_cell(notebook):
    sources = ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    [cell] = [source for source in sources if source.startswith("# INSTALL SOURCE")]
    return cell


def test_the_notebooks_share_one_install_cell():
    assert len({install_cell(notebook) for notebook in NOTEBOOKS}) == 1


def write_wheel(folder, name, version, requirements=(), extras=None):
    """A package that has nothing but a version and requirements."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requirements]
    for extra, requirement in (extras or {}).items():
        fields += [f"Provides-Extra: {extra}", f"Requires-Dist: {requirement}; extra == '{extra}'"]
    contents = {
        f"{module}/__init__.py": f"__version__ = {version!r}",
        f"{module}/colab.py": (ROOT / "pgbm_jax/colab.py").read_text("utf-8"),  # Only pgbm-jax's is imported.
        f"{info}/METADATA": "\n".join(fields),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    contents[f"{info}/RECORD"] = "\n".join(f"{file},," for file in [*contents, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in contents.items():
            wheel.writestr(file, text)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Stand-ins that depend on each other as the real packages do: Colab's, ours, and newer ones than ours."""
    folder = tmp_path_factory.mktemp("index")
    for jax, libtpu, cudnn in [
        ("0.7.2", "1", "9.8"),
        ("0.11.1", "2", "9.10"),
        ("0.11.2", "3", "9.10"),
        ("0.12.2", "4", "9.10"),
    ]:
        extras = {"tpu": f"libtpu=={libtpu}"}
        for cuda in (12, 13):
            plugin = f"jax-cuda{cuda}-plugin"
            extras |= {f"cuda{cuda}": f"{plugin}[with-cuda]=={jax}", f"cuda{cuda}-local": f"{plugin}=={jax}"}
            write_wheel(folder, plugin, jax, extras={"with-cuda": f"nvidia-cudnn-cu{cuda}>={cudnn}"})
            write_wheel(folder, f"nvidia-cudnn-cu{cuda}", cudnn)
        write_wheel(folder, "jax", jax, ["numpy"], extras)
        write_wheel(folder, "libtpu", libtpu)
    for mlxtend, numpy in [("0.23.4", "2.1.3"), ("0.25.0", "2.5.5")]:
        write_wheel(folder, "mlxtend", mlxtend, [f"numpy>={numpy}"])
        write_wheel(folder, "numpy", numpy)
    write_wheel(folder, "pgbm-jax", "0.1.0", ["jax>=0.10,<=0.11.2", "mlxtend"])
    return folder


def run_on_colab(folder, index, packages, imported):
    """Runs the install cell with the real pip, in an environment that starts with Colab's jax and these packages."""
    venv.create(folder)
    [site] = folder.glob("**/site-packages")
    (site / "pip").symlink_to(metadata.distribution("pip").locate_file("pip"))
    for name, version in {"jax": "0.11.1", "numpy": "2.1.3", **packages}.items():
        shutil.unpack_archive(index / f"{name.replace('-', '_')}-{version}-py3-none-any.whl", site, "zip")
    cell = install_cell(NOTEBOOKS[0]).replace("%matplotlib inline", "")
    cell = cell.replace('SOURCE = ""', f"SOURCE = {str(next(index.glob('pgbm_jax*')))!r}")
    start = f"import sys, {imported}\nsys.modules['google.colab'] = sys\n"
    environment = os.environ | {"PYTHONPATH": "", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index.as_uri()}
    line = [shutil.which("python", path=folder / ("Scripts" if os.name == "nt" else "bin")), "-c", start + cell]
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    return done, {found.name: found.version for found in metadata.distributions(path=[str(site)])}


@pytest.mark.parametrize(
    "packages", [{"libtpu": "2"}, {"jax-cuda13-plugin": "0.11.1", "nvidia-cudnn-cu13": "9.8"}], ids=["tpu", "gpu"]
)
def test_the_install_cell_keeps_colabs_jax_plugin_and_numpy_and_needs_no_restart(tmp_path, index, packages):
    done, installed = run_on_colab(tmp_path, index, packages, "numpy, jax")
    assert done.returncode == 0, done.stderr
    assert installed == {"pgbm-jax": "0.1.0", "jax": "0.11.1", "numpy": "2.1.3", "mlxtend": "0.23.4", **packages}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"jax-cuda12-plugin": "0.7.2"}, {"jax-cuda12-plugin": "0.11.2"}),
        (
            {"jax-cuda13-plugin": "0.7.2", "nvidia-cudnn-cu13": "9.8"},
            {"jax-cuda13-plugin": "0.11.2", "nvidia-cudnn-cu13": "9.10"},
        ),
        ({"jax": "0.11.2", "pgbm-jax": "0.1.0", "mlxtend": "0.23.4", "libtpu": "1"}, {"libtpu": "3"}),
    ],
    ids=["gpu with its own cuda", "gpu", "installed by hand before"],
)
def test_the_plugin_follows_a_jax_that_was_too_old(tmp_path, index, before, after):
    done, installed = run_on_colab(tmp_path, index, {"jax": "0.7.2", **before}, "numpy")
    assert done.returncode == 0, done.stderr
    assert installed == {"pgbm-jax": "0.1.0", "jax": "0.11.2", "numpy": "2.1.3", "mlxtend": "0.23.4", **after}


def test_the_install_cell_asks_for_a_restart_if_it_replaced_a_jax_in_use(tmp_path, index):
    done, installed = run_on_colab(tmp_path, index, {"jax": "0.7.2", "libtpu": "1"}, "numpy, jax")  # As jax does.
    assert "jax was replaced while in use. Restart the session" in done.stderr
    assert installed["libtpu"] == "3"
