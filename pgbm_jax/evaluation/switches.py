"""Scoring switch maps against clean images."""

import numpy as np
from sklearn.metrics import roc_auc_score

_BRIGHT, _INK = 200 / 255, 127 / 255


def ink_auc(scores: np.ndarray, cluttered: np.ndarray, clean: np.ndarray) -> float:
    """How well scores tell ink from clutter among the bright pixels, where brightness alone says little."""
    bright = cluttered > _BRIGHT
    return float(roc_auc_score(clean[bright] > _INK, scores[bright]))
