"""The digit study's part of the report."""

import collections
import itertools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from pgbm_experiments.digits import FAMILIES
from pgbm_experiments.report import commands
from pgbm_experiments.report.commands import Hardware
from pgbm_experiments.report.runs import Run, shell_words
from pgbm_experiments.studies import pixel_svms, published
from pgbm_jax import plots
from pgbm_jax.classifiers import MODELS
from pgbm_jax.data import VARIATIONS
from pgbm_jax.storage.tabulated import escaped, markdown

_BLANKS = {"dataset": "COLUMN", "datasets": "COLUMN", "model": "ROW", "models": "ROW"}
# Flags that a run's table, column or place in its cell stands for. All others go in the name of its row.
_PLACING = (*_BLANKS, "labels", "seed", "data_dir", "data_seed", "likelihood_rows", "persistent_samples")
_LONGEST_BAR_NAME = 40


class _Data(NamedTuple):
    name: str
    source: str
    seed: int
    digest: str


class _Row(NamedTuple):
    """`repeat` counts earlier runs that differ in no setting, or whose data cannot be shown to be the same."""

    model: str
    flags: str
    repeat: int

    def __str__(self) -> str:
        return f"{self.model} {self.flags}".strip() + (f" (run {self.repeat + 1})" if self.repeat else "")


_Table = dict[_Row, dict[str, list[Run]]]
"""The seeds of each row, by the title of their column."""


def section(runs: list[Run], hardware: Hardware, brief: bool) -> tuple[str, dict[str, Figure]]:
    """A table for each number of labels, and a chart of the first."""
    columns = _columns(runs)
    titles = list(dict.fromkeys(columns.values()))
    text = "Test error in percent. A cell is one seed, or else the mean and the deviation over seeds.\n"
    charts: dict[str, Figure] = {}
    for labels in sorted({run.results["labels"] or 0 for run in runs}):
        table = _table([run for run in runs if (run.results["labels"] or 0) == labels], columns)
        text += f"\n### With {f'{labels:,}' if labels else 'all'} labels\n\n{_markdown(table, titles, _error)}\n"
        text += _briefly(table, titles, hardware) if brief else commands.listing(_runs(table), hardware)
        charts = charts or {"digits": plots.bars({title: _panel(table, title) for title in titles}, "test error (%)")}
    text += f"\n### Data\n\n{_sources(columns)}"
    if any(data.name in VARIATIONS for data in columns):
        text += f"\n### Published errors\n\n{published.DIGITS}"
    return text, charts


def _data(run: Run) -> _Data:
    results = run.results
    digest = results.get("data_digest") or ""
    return _Data(results["dataset"], results["data_source"], run.settings.get("data_seed", 0), digest)


def _columns(runs: list[Run]) -> dict[_Data, str]:
    """The title of each data's column. Data that differs gets a column of its own, whatever its name."""
    places = {name: place for place, name in enumerate(VARIATIONS)}
    found = sorted(set(map(_data, runs)), key=lambda data: (places.get(data.name, len(places)), data))
    # A run that recorded no digest stands beside those of the same description, unless they differ among themselves.
    digests = collections.Counter(data._replace(digest="") for data in found if data.digest)
    shown = {data: data if digests[data._replace(digest="")] > 1 else data._replace(digest="") for data in found}
    titles = {}
    for data, own in shown.items():
        namesakes = [other for other in dict.fromkeys(shown.values()) if other.name == data.name]
        titles[data] = f"{data.name} ({namesakes.index(own) + 1})" if len(namesakes) > 1 else data.name
    return titles


def _table(runs: list[Run], columns: dict[_Data, str]) -> _Table:
    table: _Table = collections.defaultdict(lambda: collections.defaultdict(list))
    for run in sorted(runs, key=lambda run: run.results["seed"]):
        for repeat in itertools.count():
            row = _Row(run.results["model"], shell_words(_row_flags(run)), repeat)
            cell = table[row][columns[_data(run)]]
            if all(_data(other) == _data(run) and other.results["seed"] != run.results["seed"] for other in cell):
                cell.append(run)
                break
    places = {model: place for place, model in enumerate((*pixel_svms.MODELS, *MODELS))}
    return {row: dict(table[row]) for row in sorted(table, key=lambda row: (places.get(row.model, len(places)), row))}


def _row_flags(run: Run) -> dict[str, Any]:
    """A preset such as paper-back-rand goes by its family's name on its own data, so that the family shares a row."""
    flags = run.flags_besides(*_PLACING)
    if "preset" in flags and run.results["dataset"] in VARIATIONS:
        family, _, own = flags["preset"].partition("-")
        if family in FAMILIES and own == run.results["dataset"]:
            flags["preset"] = family
    return flags


def _runs(table: _Table) -> list[Run]:
    return [run for cells in table.values() for cell in cells.values() for run in cell]


def _markdown(table: _Table, titles: list[str], describe: Callable[[list[Run]], str]) -> str:
    rows = [
        [escaped(row), *(describe(cells[title]) if title in cells else "" for title in titles)]
        for row, cells in table.items()
    ]
    return markdown(["Model", *map(escaped, titles)], rows)


def _error(cell: list[Run]) -> str:
    errors = [run.results["test_error"] for run in cell]
    spread = f" ± {statistics.stdev(errors):.2f}, {len(errors)} seeds" if len(errors) > 1 else ""
    return f"{statistics.mean(errors):.2f}{spread}"


def _briefly(table: _Table, titles: list[str], hardware: Hardware) -> str:
    unstated = []
    for cells in table.values():
        for cell in cells.values():
            for place, run in enumerate(cell):
                stated = [*run.flags_besides(*_PLACING), *(["seed"] if run.results["seed"] == place else [])]
                unstated.append((run, run.flags_besides(*stated)))
    return (
        "ROW includes a row's flags, and further seeds add `--seed=1`, `--seed=2` and so on.\n\n"
        f"{commands.patterns(unstated, _BLANKS, hardware)}\nThe time of each seed:\n\n"
        f"{_markdown(table, titles, lambda cell: ', '.join(map(hardware.time, cell)))}"
    )


def _sources(columns: dict[_Data, str]) -> str:
    lines = {}
    for data, title in columns.items():
        details = f", with data_seed {data.seed} and digest {data.digest or 'unknown'}"
        lines[title] = data.source if title == data.name else f"{title}: {data.source}{details}"
    text = "".join(f"- {escaped(line)}\n" for line in lines.values())
    if any(data.name in VARIATIONS and "regenerated" in data.source for data in columns):
        text += (
            "\nRegenerated data is not the original, so the published figures are a guide and not a like-for-like test."
            "\nFor an RBF SVM, regenerated back-image is two to three points easier, and back-rand about one harder.\n"
        )
    return text


def _panel(table: _Table, title: str) -> dict[str, dict[str, float]]:
    """Rows with flags are drawn only where there are no others, and are numbered, since their names are cut short."""
    cells = {row: cells[title] for row, cells in table.items() if title in cells}
    cells = {row: cell for row, cell in cells.items() if not row.flags} or cells
    bars = {}
    for row, cell in cells.items():
        name = f"{list(table).index(row) + 1}. {row}"[:_LONGEST_BAR_NAME] if row.flags else str(row)
        bars[name] = statistics.mean(run.results["test_error"] for run in cell)
    return {"": bars}
