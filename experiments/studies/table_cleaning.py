"""Spoils a table, or makes gaps in it, and scores how well that is undone."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, cross_val_predict

from pgbm_experiments.studies.harness import Scores
from pgbm_experiments.studies.table_sets import Table
from pgbm_jax.tables import CleanerSettings, fit_cleaner

_SPOILT_SHARE = 0.05
_MISSING_SHARE = 0.2
_DDC = """
import sys, numpy, pandas, robpy.outliers
found = {}
for name, x in numpy.load(sys.argv[1]).items():
    ddc = robpy.outliers.DDC().fit(pandas.DataFrame(x))
    found[name] = numpy.stack([ddc.standardized_residuals_, ddc.cellwise_outliers_, ddc.rescaled_predictions_])
numpy.savez(sys.argv[1], **found)
"""


def spoilt(rng: np.random.Generator, x: np.ndarray, kind: str) -> np.ndarray:
    """Some cells take another row's value, or get noise of two standard deviations."""
    swapped = np.take_along_axis(x, rng.integers(len(x), size=x.shape), 0)
    noisy = x + 2 * x.std(0) * rng.standard_normal(x.shape)
    return np.where(rng.random(x.shape) < _SPOILT_SHARE, {"swap": swapped, "noise": noisy}[kind], x)


def wrong_cells(table: Table, seed: int, ddc_python: str) -> Scores:
    """The average precision of finding the changed cells, and the error that is left once all are repaired."""
    x, rng = table.x, np.random.default_rng(seed)
    scores = {}
    for kind in ("swap", "noise"):
        dirty = spoilt(rng, x, kind)
        verdicts = {
            "pgbm": _cleaned(dirty, seed),
            "open gate": _cleaned(dirty, seed, open_gate=True),
            **({"ddc": _ddc(dirty, ddc_python, x)} if ddc_python else {}),
            "boosted trees": (_residuals(_normal_scores(dirty), seed), None),
        }
        scores[kind] = {
            name: {"precision": average_precision_score((dirty != x).ravel(), doubt.ravel())}
            | ({} if repaired is None else {"error": _error(repaired, x).mean()})
            for name, (doubt, repaired) in verdicts.items()
        } | {"no repair": {"error": _error(dirty, x).mean()}}
    frame = pd.DataFrame(x)
    verdict = fit_cleaner(CleanerSettings(seed=seed), frame).judge(frame)
    harm = {"changed": (verdict.sound < CleanerSettings.threshold).mean(), "repaired": verdict.is_repaired.mean()}
    return scores | {"unspoilt": {"pgbm": harm}}


def gaps(table: Table, seed: int) -> Scores:
    """The error of the values that are filled in. The peers work on standardised columns, at their best setting."""
    x = table.x
    is_missing = np.random.default_rng(seed).random(x.shape) < _MISSING_SHARE
    holed = np.where(is_missing, np.nan, x)
    centre, scale = np.nanmean(holed, 0), np.nanstd(holed, 0)
    peers = {
        "IterativeImputer": [IterativeImputer(max_iter=steps, random_state=seed) for steps in (3, 10)],
        "KNNImputer": [KNNImputer(n_neighbors=count, weights="distance") for count in (5, 15)],
    }
    filled = {
        "pgbm": [_cleaned(holed, seed)[1]],
        "open gate": [_cleaned(holed, seed, open_gate=True)[1]],
        **{
            name: [centre + scale * one.fit_transform((holed - centre) / scale) for one in own]
            for name, own in peers.items()
        },
    }
    return {name: {"error": min(_error(one, x)[is_missing].mean() for one in own)} for name, own in filled.items()}


def _error(repaired: np.ndarray, x: np.ndarray) -> np.ndarray:
    return ((repaired - x) / x.std(0)) ** 2


def _cleaned(dirty: np.ndarray, seed: int, open_gate: bool = False) -> tuple[np.ndarray, np.ndarray]:
    frame = pd.DataFrame(dirty)
    cleaner = fit_cleaner(CleanerSettings(seed=seed, open_gate=open_gate, repair="all", fill=True), frame)
    verdict = cleaner.judge(frame)
    return 1 - verdict.sound, cleaner.repaired(frame, verdict).to_numpy()


def _normal_scores(x: np.ndarray) -> np.ndarray:
    return special.ndtri((stats.rankdata(x, axis=0) - 0.5) / len(x))


def _residuals(scores: np.ndarray, seed: int) -> np.ndarray:
    """How far each cell is from what trees that have not seen its row make of the other columns."""
    trees = HistGradientBoostingRegressor(max_iter=60, max_leaf_nodes=15, max_bins=63, random_state=seed)
    folds = KFold(3, shuffle=True, random_state=seed)
    guesses = [cross_val_predict(trees, np.delete(scores, at, 1), own, cv=folds) for at, own in enumerate(scores.T)]
    residuals = np.abs(scores - np.column_stack(guesses))
    return residuals / np.median(residuals, 0)


def _ddc(dirty: np.ndarray, python: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """DDC on the raw columns and on their normal scores. By each measure it is given the better of the two."""
    scores = _normal_scores(dirty)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tables.npz")
        np.savez(path, raw=dirty, scores=scores)
        if (done := subprocess.run([python, "-c", _DDC, path], capture_output=True, text=True, check=False)).returncode:
            raise OSError(f"{python} could not run robpy's DDC: {done.stderr.strip().rpartition(chr(10))[2]}")
        with np.load(path) as found:
            raw, scored = found["raw"], found["scores"]
    scored[2] = np.column_stack(list(map(np.interp, scored[2].T, np.sort(scores, 0).T, np.sort(dirty, 0).T)))
    doubts = [np.abs(np.nan_to_num(one[0])) for one in (raw, scored)]
    repairs = [np.where(one[1], one[2], dirty) for one in (raw, scored)]
    return (
        max(doubts, key=lambda doubt: average_precision_score((dirty != x).ravel(), doubt.ravel())),
        min(repairs, key=lambda repaired: _error(repaired, x).mean()),
    )
