"""Hints, which are pseudo-labels of places, made without boxes: 1 for object, 0 for clutter, and NaN for no hint."""

import numpy as np

_CLUSTERING_ROUNDS = 3
_CLEAR_OBJECT = 0.05  # The margin, as a share of the centroids' distance, by which a token must be nearer the object's.


def centre_and_border(side: int, centre: float, border: float) -> np.ndarray:
    """The centre prior: people put what they photograph near the middle."""
    offsets = np.abs(2 * (np.arange(side) + 0.5) / side - 1)
    outer = np.where(np.maximum(offsets[:, None], offsets) > min(border, offsets[0] - 1e-6), 0, np.nan)
    return np.where(np.hypot(offsets[:, None], offsets) < centre, 1, outer)


def two_clusters(tokens: np.ndarray, first: np.ndarray) -> np.ndarray:
    """2-means on one class's normalised tokens [images, rows, columns, channels], started from the hints `first`."""
    directions = tokens.astype(np.float32)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True) + 1e-6
    hints = np.broadcast_to(first, tokens.shape[:-1])
    for _ in range(_CLUSTERING_ROUNDS):
        if not ((hints == 1).any() and (hints == 0).any()):
            return np.broadcast_to(first, tokens.shape[:-1])
        inside = directions[hints == 1].mean(0)
        outside = directions[hints == 0].mean(0)
        gap = inside - outside
        lead = (directions - (inside + outside) / 2) @ gap / (gap @ gap + 1e-12)
        hints = (lead > 0).astype(float)
    return (lead > _CLEAR_OBJECT).astype(float)
