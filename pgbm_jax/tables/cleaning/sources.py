"""Truth discovery among sources that err and that copy each other, after Dong, Berti-Equille and Srivastava (2009).

A vote counts by its source's accuracy. Sources that share wrong values are copies, and share one vote.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

_COPIERS, _COPIED = 0.2, 0.8  # The prior that one of two sources copies the other, and the share that it then copies.
_FIRST_ACCURACY = 0.8
_WRONG_VALUES = 10  # Among how many a mistaken source chooses.
_EM_STEPS = 20
_VALUES_AT_ONCE = 20_000


def weigh_reports(read: np.ndarray, key: int, source: int, columns: Sequence[int]) -> np.ndarray:
    """The probability that each cell [rows, columns] holds its key's true value. It is 0 for a gap."""
    things, sources = (pd.factorize(read[:, at], use_na_sentinel=False)[0] for at in (key, source))
    rows, places = np.nonzero(~np.isnan(read[:, columns]) & np.isfinite(read[:, [key]]))
    seen = read[:, columns][rows, places]
    reports = pd.DataFrame({"item": pd.factorize(things[rows] * len(columns) + places)[0], "value": seen})
    reports["lone"] = np.where(np.isfinite(seen), -1, rows)  # Texts that are no level all differ.
    value = reports.groupby(list(reports)).ngroup().to_numpy()
    item_of = reports["item"].groupby(value).first().to_numpy()
    claims, covers = (_marks(own, sources[rows]) for own in (value, reports["item"].to_numpy()))
    agreed, compared = ((own.T @ own).toarray() for own in (claims, covers))

    true, accuracy = claims.sum(1) / covers.sum(1)[item_of], np.full(claims.shape[1], _FIRST_ACCURACY)
    for _ in range(_EM_STEPS):
        right = (claims.T @ claims.multiply(true[:, None])).toarray()
        copies = _copies(accuracy, right, agreed - right, compared - agreed)
        worth = np.log(_WRONG_VALUES * accuracy / (1 - accuracy)).clip(0)
        parts = (claims[at : at + _VALUES_AT_ONCE] for at in range(0, len(true), _VALUES_AT_ONCE))
        votes = pd.Series(np.concatenate([own.multiply(1 / (own @ copies).clip(1)) @ worth for own in parts]))
        odds = np.exp(votes - votes.groupby(item_of).transform("max")).to_numpy()
        true = odds / np.bincount(item_of, odds)[item_of]
        accuracy = (true @ claims + 1) / (claims.sum(0) + 2)
    found = np.zeros((len(read), len(columns)))
    found[rows, places] = true[value]
    return found


def _marks(rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns))).sign()


def _copies(accuracy: np.ndarray, right: np.ndarray, wrong: np.ndarray, differing: np.ndarray) -> np.ndarray:
    """The probability that two sources depend on each other, from how often they share true and wrong values."""
    one, other = accuracy[:, None], accuracy
    mean, own = (one + other) / 2, 1 - _COPIED
    evidence = (
        right * np.log(own + _COPIED * mean / (one * other))
        + wrong * np.log(own + _COPIED * (1 - mean) * _WRONG_VALUES / ((1 - one) * (1 - other)))
        + differing * np.log(own)
    )
    return np.maximum(special.expit(evidence + special.logit(_COPIERS)), np.eye(len(accuracy)))
