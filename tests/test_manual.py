import re
import runpy
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = ["composing", "digits", "photographs"]
REFERENCE = runpy.run_path(str(ROOT / "docs/build_reference.py"))


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def notebook(name):
    return nbformat.read(ROOT / f"colabs/{name}.ipynb", 4)


@pytest.mark.parametrize("name", ["tutorial", "estimators"])
@pytest.mark.slow
def test_the_examples_run(name):
    code = examples(ROOT / f"docs/{name}.md")
    assert code
    exec("\n".join(code), {"__name__": __name__})


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_the_reference_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == REFERENCE["PAGES"][name](), "Run docs/build_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_draws(name, monkeypatch, tmp_path):
    monkeypatch.setenv("PGBM_SMALL_NOTEBOOKS", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    cells = nbclient.execute(notebook(name), cwd=tmp_path, timeout=300).cells
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.get("outputs", ()))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_imports_only_what_is_public(name):
    public = REFERENCE["PUBLIC"]
    imports = re.findall(r"from (pgbm_\S+) import (.+)", "\n".join(cell.source for cell in notebook(name).cells))
    assert imports
    for module, names in imports:
        for imported in names.split(", "):
            listed = public.get(module) or getattr(__import__(module, fromlist=["__all__"]), "__all__", ())
            assert f"{module}.{imported}" in public or (module in public and imported in listed)
