"""Ranking features by how well they tell the classes apart."""

import numpy as np


def rank_features(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns of `features`, the most relevant first.

    The score is the paper's: the mean over classes of Welch's t statistic for the other classes minus that class.
    With two classes those cancel, so their magnitude is taken.
    """
    statistics = []
    for label in (classes := np.unique(labels)):
        inside, outside = features[labels == label], features[labels != label]
        spread = np.sqrt(inside.var(0) / len(inside) + outside.var(0) / len(outside) + 1e-12)
        statistics.append((outside.mean(0) - inside.mean(0)) / spread)
    return np.argsort(-np.mean(statistics if len(classes) > 2 else np.abs(statistics), 0), kind="stable")
