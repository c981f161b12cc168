"""The packages import each other as docs/architecture.md says."""

import ast
import graphlib
import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Packages")[2].partition("\n## ")[0]
ROWS = "\n".join(line for line in TABLE.splitlines() if line.startswith("|"))
PACKAGES = [*re.findall(r"`pgbm_jax\.(\w+)`", ROWS), "experiments"]


def imported_names(path):
    """The dotted names that a file imports, also inside its functions."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name


def imports_of_others(package):
    """Each file, with the package and the dotted name that it imports from the rest of the library."""
    folder = ROOT / package if package == "experiments" else ROOT / "pgbm_jax" / package
    for path in folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]:
        for name in imported_names(path):
            match name.split("."):
                case ["pgbm_jax", other, *_] if other not in (package, "__version__"):
                    yield path.relative_to(ROOT).as_posix(), other, name
                case ["pgbm_experiments", *_] if package != "experiments":
                    yield path.relative_to(ROOT).as_posix(), "experiments", name


def test_the_table_has_every_package():
    assert {module.name for module in pkgutil.iter_modules([ROOT / "pgbm_jax"])} == set(PACKAGES[:-1])


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_public_names_of_those_above_it(package):
    above = PACKAGES[: PACKAGES.index(package)]
    found = list(imports_of_others(package))
    assert [(file, name) for file, other, name in found if other not in above] == []
    assert [(file, name) for file, _, name in found if "._" in name] == []


def test_only_the_estimators_and_the_commands_import_the_tables():
    importers = [one for one in PACKAGES if any(other == "tables" for _, other, _ in imports_of_others(one))]
    assert importers == ["estimators", "experiments"]


def test_no_files_import_each_other_in_a_circle():
    files = {
        ".".join((name, *path.relative_to(ROOT / folder).with_suffix("").parts)).removesuffix(".__init__"): path
        for name, folder in (("pgbm_jax", "pgbm_jax"), ("pgbm_experiments", "experiments"))
        for path in (ROOT / folder).rglob("*.py")
    }
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imported_names(path)} & files.keys()
        for module, path in files.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises, and names the circle.
    assert order.index("pgbm_jax.energy.terms") < order.index("pgbm_experiments.digits")
