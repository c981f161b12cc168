"""The part of the report on tables."""

from matplotlib.figure import Figure

from pgbm_experiments.report import commands
from pgbm_experiments.report.commands import Hardware
from pgbm_experiments.report.runs import Run
from pgbm_jax.storage.tabulated import escaped, markdown

_TITLES = {"cells": "Wrong cells", "errors": "Real errors", "gaps": "Missing values", "columns": "Selecting columns"}
_MEASURES = {
    "precision": ("average precision", ".3f"),
    "error": ("squared error", ".4f"),
    "changed": ("cells doubted", ".2%"),
    "repaired": ("cells changed by default", ".2%"),
    "wrong": ("wrong cells", ",.0f"),
    "right": ("repair precision", ".3f"),
    "f1": ("repair F1", ".3f"),
    "accuracy": ("accuracy", ".3f"),
    "auroc": ("AUROC", ".3f"),
    "ranked": ("true columns ranked first", ".1f"),
    "noise": ("noise cells open", ".1%"),
    "found": ("true cells open", ".1%"),
    "false": ("open cells that are false", ".1%"),
}


def section(runs: list[Run], hardware: Hardware, brief: bool) -> tuple[str, dict[str, Figure]]:
    """A table for each task of the study, and one of the tables that were cleaned."""
    text = "The [manual](tables.md#how-it-is-scored) has the protocol.\n" if brief else ""
    for task, title in _TITLES.items():
        if own := [run for run in runs if run.settings.get("task") == task]:
            text += f"\n### {title}\n\n{_scores(own)}\n{commands.listing(own, hardware)}"
    if cleaned := [run for run in runs if "task" not in run.settings]:
        keys = ("rows", "columns", "doubted", "missing")
        rows = [[escaped(run.results["data_source"]), *(f"{run.results[key]:,}" for key in keys)] for run in cleaned]
        header = ["Table", "Rows", "Columns", "Cells doubted", "Gaps"]
        text += f"\n### Tables cleaned\n\n{markdown(header, rows)}\n{commands.listing(cleaned, hardware)}"
    return text.lstrip("\n"), {}


def _scores(runs: list[Run]) -> str:
    cases = [pair for run in runs for pair in run.results["scores"].items()]
    methods = list(dict.fromkeys(method for _, by_method in cases for method in by_method))
    rows = [
        [
            escaped(case),
            title,
            *(format(own[key], form) if key in (own := scores.get(name, {})) else "" for name in methods),
        ]
        for case, scores in cases
        for key, (title, form) in _MEASURES.items()
        if any(key in own for own in scores.values())
    ]
    return markdown(["Table", "Measure", *methods], rows)
