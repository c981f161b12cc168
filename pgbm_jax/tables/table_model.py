"""The model of pgbm-table, which reads a table's file and writes the results."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgbm_jax.energy.terms import Params
from pgbm_jax.storage import disk, tabulated
from pgbm_jax.support.progress import some, warn
from pgbm_jax.tables import Cleaner, Selector, Verdict, figures
from pgbm_jax.tables.cleaning.cleaner import Policy
from pgbm_jax.tables.files import verdict_files
from pgbm_jax.tables.files.csv_files import Context
from pgbm_jax.tables.files.table_files import MISSING, Dialect, TableFile
from pgbm_jax.tables.files.table_reading import read_table
from pgbm_jax.tables.schema.columns import Column

NAMES = (
    *("cleaned.csv", "changes.csv", "switches.csv", "cleaned.parquet", "cleaned.xlsx"),
    *("doubts.csv", "relevance.csv", "cells.png"),
)


@dataclasses.dataclass(frozen=True)
class TableModel:
    """A cleaner, and with a `label` also a classifier. `decimal` and `missing` say how its training file was read."""

    cleaner: Cleaner
    selector: Selector | None
    label: str
    decimal: str
    missing: tuple[str, ...]

    def stored(self) -> tuple[Params, dict[str, Any]]:
        cleaner_params, cleaner = self.cleaner.stored()
        selector_params, selector = self.selector.stored() if self.selector else (None, None)
        params = {"cleaner": cleaner_params} | ({"selector": selector_params} if selector else {})
        return params, {**vars(self), "kind": "table", "cleaner": cleaner, "selector": selector}

    @classmethod
    def restored(cls, params: Params, metadata: dict[str, Any]) -> "TableModel":
        selector = metadata["selector"] and Selector.restored(params["selector"], metadata["selector"])
        cleaner = Cleaner.restored(params.get("cleaner", {}), metadata["cleaner"])  # Keys alone have no arrays.
        return cls(cleaner, selector, metadata["label"], metadata["decimal"], tuple(metadata["missing"]))

    def read(self, path: Path, dialect: Dialect) -> TableFile:
        """Reads a new table like the training table, unless the file itself or the `dialect` says otherwise."""
        if dialect.missing == MISSING:
            dialect = dataclasses.replace(dialect, missing=self.missing)
        levels = {column.name: column.levels for column in self.cleaner.schema.columns}
        return read_table(path, dialect, Context(self.decimal, levels))

    def write(self, table: TableFile, policy: Policy, folder: Path) -> dict[str, int]:
        """Writes the results on a table whose columns may come in any order, and returns its counts of cells."""
        columns = self.cleaner.schema.columns
        names, present = [column.name for column in columns], list(table.values.columns)
        if lacking := [column.name for column in columns if not column.reason and column.name not in present]:
            raise ValueError(f"The table lacks the columns {some(lacking)}, which the model reads.")
        if further := [name for name in present if name not in names]:
            warn(f"Passed through, as the model does not know them: {some(further)}.")
        aligned = table.values.reindex(columns=names)
        cleaner = self.cleaner.under(policy).for_table(aligned)
        found = cleaner.judge(aligned)
        for note in cleaner.notes(aligned, found):
            warn(note)
        places = np.where(np.isin(present, table.passed), -1, pd.Index(names).get_indexer(present))
        own = [cleaner.schema.columns[at] if at >= 0 else Column("", reason="unknown") for at in places]
        verdict = Verdict(
            *(
                np.where(places < 0, passed, part[:, places])
                for part, passed in zip(found, (1, 0, False, 0), strict=True)
            )
        )
        is_gap = np.column_stack([column.are_gaps(table.values.iloc[:, at]) for at, column in enumerate(own)])
        is_doubted = (verdict.sound < self.cleaner.settings.threshold) & ~is_gap

        is_changed = verdict_files.write_cleaned(folder, table, verdict, own)
        verdict_files.write_doubts(folder / "doubts.csv", table, verdict, own, ~is_gap, int(is_doubted.sum()))
        verdict_files.write_shares(folder / "switches.csv", table, verdict.sound)
        disk.write_figure(folder / "cells.png", figures.cell_map(verdict.sound, is_gap, present))
        if self.selector:
            labels = zip(aligned.index + 1, self.selector.predict(aligned).tolist(), strict=True)
            tabulated.write_csv(folder / "predictions.csv", ("item", "label"), labels)
            relevance = np.where(places < 0, 0, self.selector.switches(aligned)[:, places])
            verdict_files.write_shares(folder / "relevance.csv", table, relevance)
        cells = {
            "doubted": is_doubted,
            "repaired": is_changed & ~is_gap,
            "missing": is_gap,
            "filled": is_changed & is_gap,
        }
        return {"rows": len(aligned), "columns": len(present)} | {name: int(mask.sum()) for name, mask in cells.items()}


def summary(counts: dict[str, int]) -> str:
    repairs = "Repaired {repaired:,} of {doubted:,} doubted cells".format(**counts)
    return repairs + " and filled {filled:,} of {missing:,} gaps, in {rows:,} rows.".format(**counts)
