"""Scores the repairs of real errors against a table's clean twin. Cells are compared as text, by position."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from pgbm_experiments.studies.harness import Scores
from pgbm_experiments.studies.table_sets import Twins
from pgbm_jax.tables import CleanerSettings, fit_cleaner
from pgbm_jax.tables.cleaning.cleaner import Policy
from pgbm_jax.tables.files.table_files import MISSING
from pgbm_jax.tables.files.table_reading import read_table
from pgbm_jax.tables.table_model import TableModel

_POLICIES = {"pgbm": Policy(), "with --fill": Policy(fill=True), "and --repair=all": Policy(repair="all", fill=True)}


def real_errors(twins: Twins, seed: int) -> Scores:
    """What pgbm-table writes at its defaults, with --fill, and with --repair=all too."""
    table = read_table(twins.dirty)
    model = TableModel(fit_cleaner(CleanerSettings(seed=seed), table.values), None, "", table.decimal, MISSING)
    dirty, clean = _cells(twins.dirty), _cells(twins.clean)
    scores = {"no repair": {"wrong": float((dirty != clean).sum())}}
    for name, policy in _POLICIES.items():
        with tempfile.TemporaryDirectory() as folder:
            model.write(table, policy, Path(folder))
            cleaned = _cells(Path(folder, "cleaned.csv"))
        changed, right = (cleaned != dirty).sum(), ((cleaned != dirty) & (cleaned == clean)).sum()
        f1 = 2 * right / max(changed + (dirty != clean).sum(), 1)
        scores[name] = {"wrong": (cleaned != clean).sum(), "right": right / max(changed, 1), "f1": f1}
    return scores


def _cells(path: Path) -> np.ndarray:
    return pd.read_csv(path, dtype=str, keep_default_na=False).to_numpy()
