"""Makes the reference as the site is built: a page for each module that api.md lists, and the tables of flags.md."""

import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import pgbm_experiments
from pgbm_experiments.common import cli
from pgbm_jax.storage import tabulated
from pgbm_jax.support import configs

_MODULE_ROW = re.compile(r"^\| `(pgbm_[\w.]+)` \|.*\| (.*) \|$", re.MULTILINE)
_DOTTED_NAME = re.compile(r"(?<![\[`])`(\w+\.[\w.]+)`")


@functools.cache
def public() -> dict[str, list[str]]:
    """The names of each module in api.md's last table."""
    table = (Path(__file__).parents[1] / "api.md").read_text("utf-8").partition("## Everything public")[2]
    return {
        module: importlib.import_module(module).__all__ if names == "`__all__`" else re.findall(r"`(\w+)`", names)
        for module, names in _MODULE_ROW.findall(table)
    }


def on_config(config: MkDocsConfig) -> None:
    config.nav[-1]["Reference"] += [{module: f"api/{module}.md"} for module in public()]


def on_files(files: Files, config: MkDocsConfig) -> None:
    for module, names in public().items():
        entries = "".join(f"\n::: {module}.{name}\n" for name in names)
        summary = inspect.getdoc(importlib.import_module(module)).partition("\n\n")[0]
        page = f"# {module}\n\n{summary}\n{entries}"
        files.append(File.generated(config, f"api/{module}.md", content=page))


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    if page.file.src_uri == "flags.md":
        return markdown + flag_tables()
    return markdown if "/" in page.file.src_uri else _DOTTED_NAME.sub(_linked, markdown)


def flag_tables() -> str:
    """A section for each command, from its docstring and its `Config`."""
    launch = configs.flatten(cli.Launch())
    parts = []
    for found in pkgutil.iter_modules(pgbm_experiments.__path__):
        command = importlib.import_module(f"pgbm_experiments.{found.name}")
        if hasattr(command, "main"):
            summary, usage, *notes = inspect.getdoc(command).split("\n\n")
            parts += [f"## pgbm-{found.name.replace('_', '-')}", summary, f"```text\n{usage}\n```", *notes]
            parts.append(_flag_table(command.Config(), left_out=launch))
    parts += ["## Every training command", inspect.getdoc(cli.Launch), _flag_table(cli.Launch())]
    return "\n" + "\n\n".join(parts)


def _flag_table(config: Any, left_out: Collection[str] = ()) -> str:
    rows = []
    for name, default, rules in configs.declared(config).values():
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        choices = f" One of: {', '.join(rules.choices)}." if rules.choices else ""
        if name not in left_out:
            rows.append([f"`--{name}`", shown and f"`{shown}`", rules.description.replace("|", r"\|") + choices])
    return tabulated.markdown(["Flag", "Default", "Meaning"], rows)


def _linked(code: re.Match[str]) -> str:
    """A public name or module, such as `inference.mean_field`, leads to its entry."""
    path = code[1] if code[1].startswith("pgbm_") else f"pgbm_jax.{code[1]}"
    module, _, name = path.rpartition(".")
    if path in public():
        return f"[{code[0]}](api/{path}.md)"
    return f"[{code[0]}][{path}]" if name in public().get(module, ()) else code[0]
