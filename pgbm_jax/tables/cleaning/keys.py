"""What the repeated records of a key agree on, and how far a record that disagrees is doubted.

A vote alone makes no repair sure: the record that disagrees may be the latest, or the one shop with another price.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from pgbm_jax.tables.cleaning.links import Link
from pgbm_jax.tables.cleaning.sources import weigh_reports
from pgbm_jax.tables.schema.columns import Schema

_LEAST_STORED = 2  # Records that agree. No value of a single row is kept.
_LEAST_SUPPORT = 3
_MOST_TRUST = 0.99
_LEAST_HOLDS = 0.9  # Of the rows. If a dependency has more exceptions, they are taken to be true.
_AGREED = 0.95  # The share of a key's other records that agree, or with sources the probability of their value.
_MORE_EXCEPTIONS = 0.1  # New rows may have this share of exceptions, on top of about twice training's share.
_SIGNIFICANCE = 1e-5


@dataclasses.dataclass(frozen=True)
class Dependency:
    """A key and a column that it determines, by their places. Values are those of `Column.read`.

    Attributes:
        key: The determining column.
        column: The dependent one.
        has_sources: Whether the records are reports of several sources, so that every exception is an error.
        holds: The share of records that have their key's value.
        errors: The estimated share of the other records that are wrong, and no true exceptions.
        keys: The values of the key on which some records agree, in order.
        values: What they agree on.
        support: How many records agree.
        shares: Their share of the key's records, or with sources the probability that the value is true.
    """

    key: int
    column: int
    has_sources: bool
    holds: float
    errors: float
    keys: np.ndarray
    values: np.ndarray
    support: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, link: Link, read: np.ndarray, true: np.ndarray | float = 0.0) -> "Dependency":
        """Takes a vote among the records of each key. With sources, the value that is likeliest to be `true` wins."""
        rows = pd.DataFrame({"key": read[:, link.key], "value": read[:, link.column], "true": true})
        rows = rows[np.isfinite(rows["key"]) & rows["value"].notna()]
        votes = rows[np.isfinite(rows["value"])].groupby(["key", "value"])["true"].agg(["size", "max"]).reset_index()
        votes = votes[votes["size"] >= _LEAST_STORED]
        votes = votes.sort_values(["key", "max", "size"], ascending=[True, False, False])
        agreed, rivals = votes.drop_duplicates("key"), votes[votes.duplicated("key")]
        keys, values, support, likeliest = agreed.to_numpy(float).T
        records = rows.groupby("key").size().reindex(keys).to_numpy(float)
        # True exceptions recur, and errors hardly do. By the formula of Ewens (1972), twice as many true values are
        # seen once as twice. One more is allowed for, so that a few exceptions are never taken for errors.
        lone = records.sum() - votes["size"].sum()
        errors = 1.0 if link.source >= 0 else max(0.0, 1 - (2 * len(rivals) + 1) / max(lone, 1))
        shares = likeliest if link.source >= 0 else support / records
        rates = float(support.sum() / max(records.sum(), 1)), float(errors)
        return cls(link.key, link.column, link.source >= 0, *rates, keys, values, support, shares)

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Dependency":
        arrays = {name: np.array(part) for name, part in stored.items() if isinstance(part, list)}
        return cls(**{**stored, **arrays})

    def places(self, read: np.ndarray) -> np.ndarray:
        """Where each row's key is among the `keys`, or -1."""
        return pd.Index(self.keys).get_indexer(read[:, self.key])

    def has_moved(self, read: np.ndarray) -> bool:
        """Whether far more rows disagree than did in training, as when the keys have come to mean other things."""
        places, seen = self.places(read), read[:, self.column]
        counted = (places >= 0) & ~np.isnan(seen)
        disagree = np.count_nonzero(self.values[places[counted]] != seen[counted])
        expected = _MORE_EXCEPTIONS + (1 - self.holds) * (1 + self.holds)
        return bool(stats.binom.sf(disagree - 1, counted.sum(), expected) < _SIGNIFICANCE)


def fit_dependencies(links: Sequence[Link], schema: Schema, table: pd.DataFrame) -> list[Dependency]:
    """A dependency for each link on which some of the table's records agree."""
    links = [link for link in links if not any(schema.columns[at].reason for at in link if at >= 0)]
    read = schema.read_all(table, {at for link in links for at in link})
    if links and links[0].source >= 0:  # Then all links share one key and one source.
        true = weigh_reports(read, links[0].key, links[0].source, [link.column for link in links])
        found = [Dependency.fit(link, read, own) for link, own in zip(links, true.T, strict=True)]
    else:
        found = [Dependency.fit(link, read) for link in links]
    return [one for one in found if len(one.keys)]


class Votes(NamedTuple):
    """For each row, what its keys say of one column.

    Attributes:
        value: The agreed value, or NaN.
        weight: The probability that it is the row's true one, before the cell is looked at.
        trust: The same once the cell has been seen to agree or to differ.
        is_agreed: Whether all but a stray few of the key's other records have that value.
        is_outvoted: Whether several sources clearly report another value.
    """

    value: np.ndarray
    weight: np.ndarray
    trust: np.ndarray
    is_agreed: np.ndarray
    is_outvoted: np.ndarray

    @classmethod
    def none(cls, rows: int) -> "Votes":
        return cls(np.full(rows, np.nan), *np.zeros((2, rows)), *np.zeros((2, rows), bool))

    def of(self, rows: slice) -> "Votes":
        return Votes(*(part[rows] for part in self))


def votes_on(dependencies: Sequence[Dependency], read: np.ndarray) -> dict[int, Votes]:
    """By the place of each column that has keys. A row takes its first key, or any key that agrees with its cell."""
    found: dict[int, Votes] = {}
    for one in dependencies:
        places, seen = one.places(read), read[:, one.column]
        value, share, support = (part[places] for part in (one.values, one.shares, one.support))
        is_agreed = (support >= _LEAST_SUPPORT) & (share + share / support > _AGREED) & (one.holds >= _LEAST_HOLDS)
        errors = np.full(len(read), min(one.errors, _MOST_TRUST))
        if one.has_sources:
            weight, is_clear = share * _MOST_TRUST, (support >= _LEAST_SUPPORT) & (share >= _AGREED)
        else:
            weight, is_clear = np.minimum(one.holds, share + 1 / support), is_agreed
            recurs = pd.DataFrame(read[:, [one.key, one.column]]).duplicated(keep=False).to_numpy()
            errors[recurs & np.isfinite(seen)] = 0  # Errors fall at random.
        if_differs = np.where(is_clear, errors, share * np.minimum(errors, 1 - 1 / support))
        is_outvoted = one.has_sources & is_clear & ~np.isnan(seen) & (value != seen)
        own = Votes(value, weight, np.where(value == seen, weight, if_differs), is_agreed, is_outvoted)
        votes = found.get(one.column) or Votes.none(len(read))
        takes = (places >= 0) & (np.isnan(votes.value) | ((value == seen) & (votes.value != seen)))
        found[one.column] = Votes(*(np.where(takes, new, old) for new, old in zip(own, votes, strict=True)))
    return found
