import importlib
import json
import re
import runpy
import sys
import types
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import pytest

from pgbm_jax.classifiers import CATALOGUE
from pgbm_jax.vision import backbones

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("colabs/*.ipynb"))
REFERENCE = runpy.run_path(str(ROOT / "docs/hooks/reference.py"))
PUBLIC = REFERENCE["public"]()


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def draws(notebook):
    return any("image/png" in output.get("data", {}) for cell in code_cells(notebook) for output in cell.outputs)


@pytest.fixture
def run_examples(monkeypatch, tmp_path):
    def run(page):
        script = types.ModuleType(f"examples_of_{page.stem}")
        monkeypatch.setitem(sys.modules, script.__name__, script)
        for number, example in enumerate(examples(page), 1):
            exec(compile(example, f"{page.name}, example {number}", "exec"), vars(script))
        return script

    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(CATALOGUE), mock.patch.dict(backbones.CATALOGUE):  # A page may add to them.
        yield run


@each([page for page in PAGES[1:] if examples(page)])
@pytest.mark.slow
def test_the_examples_of_a_page_run(path, run_examples):
    run_examples(path)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_program_of_the_readme_takes_most_of_the_clutter_off(run_examples):
    script = run_examples(ROOT / "README.md")
    before, after = (((x - script.unseen) ** 2).mean() for x in (script.cluttered, script.found.values))
    assert after < before / 4 and Path("restored.png").exists()


@each(PAGES)
def test_links_lead_to_files_and_headings(path):
    broken = []
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(path)):
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = prose(ROOT / "README.md")
    paths = [path.relative_to(ROOT).as_posix() for path in PAGES[1:] + NOTEBOOKS]
    assert [path for path in paths if f"]({path})" not in readme] == []


def test_the_reference_leads_with_twenty_public_names_and_all_that_it_lists_exist():
    leading = re.findall(r"\| `(\w+)\.(\w+)` \|", prose(ROOT / "docs/api.md").partition("## Everything public")[0])
    assert len(leading) == 20
    assert [name for module, name in leading if name not in PUBLIC[f"pgbm_jax.{module}"]] == []
    for module, names in PUBLIC.items():
        assert names and set(names) <= set(dir(importlib.import_module(module))), module


def test_the_flags_page_has_the_flags_of_each_command():
    sections = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", REFERENCE["flag_tables"](), re.MULTILINE))
    assert "| `--dataset` | `demo` |" in sections["pgbm-digits"]
    assert "`--stage_cache`" in sections["Every training command"]
    assert len(sections) >= 9 and all("| `--" in section for section in sections.values())


@pytest.mark.slow
@each(NOTEBOOKS)
def test_a_notebook_runs_and_draws(path, monkeypatch, tmp_path):
    monkeypatch.setenv("PGBM_SMALL_NOTEBOOKS", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert draws(nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=300))


@each(NOTEBOOKS)
def test_a_notebook_is_kept_with_the_clean_outputs_of_one_whole_run(path):
    notebook = nbformat.read(path, 4)
    cells = code_cells(notebook)
    assert draws(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = json.dumps([output.get("text"), output.get("data", {}).get("text/plain")])
        assert not re.search(r"/\w+/\w+", text)


@each(NOTEBOOKS + [page for page in PAGES if examples(page)])
def test_the_manual_imports_only_what_is_public(path):
    is_notebook = path.suffix == ".ipynb"
    code = [cell.source for cell in code_cells(nbformat.read(path, 4))] if is_notebook else examples(path)
    imports = re.findall(r"from (pgbm_\S+) import (\([^)]*\)|.+)", "\n".join(code))
    names = [(module, name) for module, listed in imports for name in re.findall(r"(\w+)(?: as \w+)?", listed)]
    assert names
    assert [pair for pair in names if ".".join(pair) not in PUBLIC and pair[1] not in PUBLIC.get(pair[0], ())] == []
