"""The digit study's part of the report."""

import collections
import statistics

from pgbm_experiments import _pixel_svms
from pgbm_experiments._tables import escaped, markdown
from pgbm_experiments.report import published
from pgbm_experiments.report.runs import Run, Section, commands
from pgbm_jax import plots
from pgbm_jax.classifiers import MODELS
from pgbm_jax.data import VARIATIONS

_ORDER = (*_pixel_svms.MODELS, *MODELS)
_Errors = dict[tuple[str, str], dict[str, list[float]]]
"""The test errors of each seed, by (model, extra flags) and data set."""


def section(runs: list[Run]) -> Section:
    """A table for each number of labels, and a chart of the first."""
    tables: dict[int | None, _Errors] = collections.defaultdict(lambda: collections.defaultdict(dict))
    runs = sorted(runs, key=lambda run: (run.results["labels"] or 0, _ORDER.index(run.results["model"]), run.extra))
    for results, _, extra in runs:
        tables[results["labels"]][results["model"], extra].setdefault(results["dataset"], []).append(
            results["test_error"]
        )
    found = {run.results["dataset"] for run in runs}
    datasets = [name for name in VARIATIONS if name in found] + sorted(found - set(VARIATIONS))

    text = (
        "Test error in percent, with the published figure in brackets. A cell is one seed unless it says otherwise.\n"
    )
    for labels, errors in tables.items():
        rows = [
            [escaped(" ".join(row)), *(_cell(cells.get(name), _published(row[0], labels, name)) for name in datasets)]
            for row, cells in errors.items()
        ]
        title = f"With {labels:,} labels" if labels else "With all labels"
        text += f"\n### {title}\n\n{markdown(['Model', *map(escaped, datasets)], rows)}"
    sources = sorted({run.results["data_source"] for run in runs})
    text += "\n### Data\n\n" + "".join(f"- {escaped(source)}\n" for source in sources)
    if any("regenerated" in source for source in sources):
        text += (
            "\nRegenerated data is not the original, so the published figures are a guide and not a like-for-like test."
            " For an RBF SVM, regenerated back-image is two to three points easier, and back-rand about one harder.\n"
        )
    labels, errors = next(iter(tables.items()))
    chart = plots.bars({name: _panel(errors, labels, name) for name in datasets}, "test error (%)")
    return Section(f"{text}\n### Runs\n\n{commands(runs)}", {"digits": chart})


def _published(model: str, labels: int | None, dataset: str) -> float | None:
    return dict(zip(VARIATIONS, published.DIGITS.get((model, labels), ()), strict=False)).get(dataset)


def _cell(errors: list[float] | None, theirs: float | None) -> str:
    if not errors:
        return ""
    spread = f" ± {statistics.stdev(errors):.2f}, {len(errors)} seeds" if len(errors) > 1 else ""
    return f"{statistics.mean(errors):.2f}{spread}" + (f" ({theirs:.2f})" if theirs else "")


def _panel(errors: _Errors, labels: int | None, dataset: str) -> dict[str, dict[str, float]]:
    """Runs with extra flags are drawn only where there are no others."""
    rows = {row: cells[dataset] for row, cells in errors.items() if dataset in cells}
    rows = {row: own for row, own in rows.items() if not row[1]} or rows
    theirs = {model: error for model, extra in rows if not extra and (error := _published(model, labels, dataset))}
    return {
        "ours": {" ".join(row).strip()[:32]: statistics.mean(own) for row, own in rows.items()},
        "published": theirs,
    }
