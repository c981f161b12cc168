"""Scores classifiers on tables in which few columns matter."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from pgbm_experiments.studies.harness import Scores
from pgbm_experiments.studies.table_sets import Table
from pgbm_jax.tables import SelectorSettings, fit_selector


def columns(table: Table, seed: int) -> Scores:
    """Means over the table's splits. Each peer's setting is chosen on a quarter of the training rows."""
    assert table.y is not None and table.matters is not None
    x, y, matters = table.x, table.y, table.matters
    quarter = StratifiedShuffleSplit(1, test_size=0.25, random_state=seed)
    peers = {
        "forest": (RandomForestClassifier(random_state=seed), {"max_features": ["sqrt", 0.2]}),
        "boosted trees": (HistGradientBoostingClassifier(max_bins=63, random_state=seed), {"max_depth": [3, None]}),
    }
    found: dict[str, list[dict[str, float]]] = {}
    for train, test in table.splits:
        for name, open_gate in (("pgbm", False), ("open gate", True)):
            selector = fit_selector(SelectorSettings(seed=seed, open_gate=open_gate), x[train], y[train], np.unique(y))
            scores = _predictive(selector, x[test], y[test])
            if not open_gate:
                scores |= _selective(selector.switches(x[test]) > 0.5, matters[test] if matters.ndim > 1 else matters)
            found.setdefault(name, []).append(scores | _ranked(selector.importances, matters))
        for name, (peer, grid) in peers.items():
            best = GridSearchCV(peer, grid, cv=quarter).fit(x[train], y[train]).best_estimator_
            ranked = _ranked(best.feature_importances_, matters) if hasattr(best, "feature_importances_") else {}
            found.setdefault(name, []).append(_predictive(best, x[test], y[test]) | ranked)
    return {name: {key: float(np.mean([one[key] for one in own])) for key in own[0]} for name, own in found.items()}


def _predictive(model: Any, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    chances = model.predict_proba(x)
    area = {"auroc": roc_auc_score(y, chances[:, 1])} if chances.shape[1] == 2 else {}
    return {"accuracy": np.mean(chances.argmax(1) == y), **area}


def _ranked(importances: np.ndarray, matters: np.ndarray) -> dict[str, float]:
    """How many of the columns that matter are among as many that are ranked first."""
    true = np.flatnonzero(np.atleast_2d(matters).any(0))
    return {"ranked": float(np.isin(np.argsort(-importances)[: len(true)], true).sum())}


def _selective(is_open: np.ndarray, matters: np.ndarray) -> dict[str, float]:
    scores = {"noise": is_open[~np.broadcast_to(matters, is_open.shape)].mean()}
    if matters.ndim > 1:
        scores["found"] = ((is_open & matters).sum(1) / matters.sum(1)).mean()
        scores["false"] = ((is_open & ~matters).sum(1) / is_open.sum(1).clip(1)).mean()
    return scores
