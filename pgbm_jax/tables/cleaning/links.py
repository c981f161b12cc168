"""Finds approximate functional dependencies: the keys whose repeated records agree on another column.

Columns come as codes [rows] of their distinct values, with -1 for a gap.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

_MOST_PAIRS = 3000
_MOST_KEYS = 3  # For a column. A second key serves the rows in which the first is itself wrong.
_SIGNIFICANCE = 1e-6
# Cohen's kappa between two records of a key. 0.7 allows for about one wrong cell in seven.
_LEAST_KAPPA, _LEAST_KAPPA_OF_SOURCES = 0.7, 0.25
_LEAST_REPORTED = 3  # Columns on which sources must report.
_MOST_CHANCE = 0.1  # The agreement of unrelated rows in such a column.
_MOST_SOURCES = 200
_RUNS = 0.1  # How much more often successive records may agree than any two. Beyond that, they tell a history.


class Link(NamedTuple):
    """The places of a key, of a column that it determines, and of one that names each record's source, or -1."""

    key: int
    column: int
    source: int = -1


def find_links(
    codes: Mapping[int, np.ndarray], keys: Collection[int], texts: Collection[int], width: int
) -> list[Link]:
    """The best keys of each column, best first.

    Args:
        codes: By place, the columns whose values repeat.
        keys: The places of the columns that may be keys.
        texts: The places of the columns that may name a source.
        width: How many columns the table has, without its identifiers and constants.
    """
    if not keys:
        return []
    places, table = np.array(list(codes)), np.column_stack(list(codes.values()))
    chance = np.array([_chance(own) for own in codes.values()])
    shuffled = np.random.default_rng(0).permutation(len(table))
    found: dict[int, list[tuple[float, Link]]] = {}
    for key in keys:
        agreed, pairs = _agreement(table, codes[key], shuffled)
        kappa = (agreed / pairs.clip(1) - chance) / (1 - chance).clip(1e-9)
        kappa *= (places != key) & (stats.binom.sf(agreed - 1, pairs, chance) < _SIGNIFICANCE)
        reported, source = kappa >= _LEAST_KAPPA_OF_SOURCES, -1
        others = [at for at in places[~reported].tolist() if at != key]
        telling = reported & (chance < _MOST_CHANCE)
        # Nothing varies among a key's records but one column of text, so they are several reports of one thing.
        if telling.sum() >= _LEAST_REPORTED and reported.sum() + 2 == width and others and others[0] in texts:
            successive = np.divide(*(part[reported].sum() for part in _agreement(table, codes[key], np.sort(shuffled))))
            has_runs = successive > agreed[reported].sum() / pairs[reported].sum() + _RUNS
            if not has_runs and _is_source(codes[key], codes[others[0]], table[:, telling]):
                source = others[0]
        for at in np.flatnonzero(reported if source >= 0 else kappa >= _LEAST_KAPPA):
            found.setdefault(int(places[at]), []).append((kappa[at], Link(key, int(places[at]), source)))
    ranked = [[link for _, link in sorted(own, reverse=True)] for own in found.values()]
    # What sources report is too often wrong to serve as a key.
    sourced = [link for own in ranked for link in own if link.source >= 0]
    if sourced:
        thing = min((link.key for link in sourced), key=lambda at: codes[at].max())
        return [link for link in sourced if link.key == thing]
    return [link for own in ranked for link in own[:_MOST_KEYS]]


def _chance(codes: np.ndarray) -> float:
    """The probability that two random rows agree."""
    counts = np.bincount(codes[codes >= 0]).astype(float)
    return counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1)


def _agreement(table: np.ndarray, key: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, how many pairs of a key's records agree, and how many have two values. `order` pairs them."""
    rows = order[np.argsort(key[order], kind="stable")]
    firsts = np.flatnonzero((key[rows[1:]] == key[rows[:-1]]) & (key[rows[1:]] >= 0))
    firsts = firsts[:: len(firsts) // _MOST_PAIRS + 1]
    one, other = table[rows[firsts]], table[rows[firsts + 1]]
    are_filled = (one >= 0) & (other >= 0)
    return (are_filled & (one == other)).sum(0), are_filled.sum(0)


def _is_source(key: np.ndarray, source: np.ndarray, reports: np.ndarray) -> bool:
    """Whether each source reports on a key once, and some dissent more than others, by a chi-squared test."""
    if source.max() >= _MOST_SOURCES or pd.DataFrame({"key": key, "source": source}).duplicated().mean() > 0.05:
        return False
    contested = 0
    for report in reports.T:
        rows = pd.DataFrame({"key": key, "source": source, "value": report})[(report >= 0) & (key >= 0)]
        votes = rows.groupby(["key", "value"])["source"].transform("size")
        dissents = votes < votes.groupby(rows["key"]).transform("max")
        contested += stats.chi2_contingency(pd.crosstab(rows["source"], dissents)).pvalue < _SIGNIFICANCE
    return contested >= _LEAST_REPORTED
