"""Joins what the mixture, the keys and the components of errors say of each cell."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pgbm_jax.tables.cleaning import witnesses
from pgbm_jax.tables.cleaning.cavities import Cavity
from pgbm_jax.tables.cleaning.diagnosis import NEW, REASONS, Diagnosis, Rates, diagnose
from pgbm_jax.tables.cleaning.repairs import are_alone
from pgbm_jax.tables.schema import notation

_TRUSTED_VOTE = 0.5  # The weight from which a key's value is a better guess than the mixture's.


class Findings(NamedTuple):
    """As a `Verdict`, before any policy: whether each expected value is certain, and whether none may be written."""

    sound: np.ndarray
    expected: np.ndarray
    reason: np.ndarray
    is_sure: np.ndarray
    is_kept: np.ndarray

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Findings":
        return cls(np.ones(shape, np.float32), np.zeros(shape), np.zeros(shape, np.int8), *np.zeros((2, *shape), bool))


def completed(
    found: Findings,
    read: np.ndarray,
    cavities: Iterable[tuple[int, Cavity, Cavity | None]],
    rates: Sequence[Rates],
    is_determined: np.ndarray,
) -> Findings:
    """Starts from the mixture's `sound` and `is_sure`. A key overrules it, and so does a telling component.

    `is_determined` marks the cells whose number the rest of their row determines.
    """
    doubts = np.where(np.isfinite(read), 1 - found.sound, read == np.inf)
    in_row, before = doubts.sum(1), None
    for at, own, beside in cavities:
        column, told = Findings(*(part[:, at] for part in found)), diagnose(own, beside, rates[at])
        _by_mixture(column, own, told)
        _by_key(column, own)
        spans_two = ~np.isnan(told.beside)
        others = in_row - doubts[:, at] - (spans_two * doubts[:, at + 1] if beside else 0)
        if not own.column.levels:
            told = _for_numbers(column, own, told, are_alone(others, read.shape[1]))
        # What is only likely replaces nothing certain, and moves no two cells.
        counts = told.is_sure | ~(column.is_sure | spans_two)
        is_witnessed = witnesses.are_witnessed(own, beside, told, others, is_determined[:, at : at + 2])
        told = told._replace(is_sure=told.is_sure & is_witnessed)
        _by_component(column, told, told.value, counts)
        if before:
            _by_component(column, *before)
        before = (told, told.beside, counts) if beside else None
    return found


def _by_mixture(found: Findings, own: Cavity, told: Diagnosis) -> None:
    """No guess replaces a new category, a date, or an amount that is written otherwise than its column's."""
    column, is_gap, is_new = own.column, np.isnan(own.read), own.read == np.inf
    found.expected[:], found.reason[:], found.is_kept[:] = own.expected, told.reason, is_new
    found.sound[is_gap], found.reason[is_gap] = 0, REASONS.index("gap")
    if column.decimals is None:
        found.sound[is_new] = told.sound[is_new]
    elif column.date_format:
        found.is_kept[:] = True
    else:
        is_unusual, side = notation.departures(own.cells, column.affixes)
        found.is_kept[is_unusual | (column.is_protected & ~is_gap)] = True
        if not column.levels:
            found.sound[(side != 0) & (np.sign(own.expected - own.read) == side)] = 1
    if not column.levels:
        found.reason[found.reason == NEW] = REASONS.index("not a number")


def _by_key(found: Findings, own: Cavity) -> None:
    votes, is_gap = own.votes, np.isnan(own.read)
    agrees, differs = votes.value == own.read, ~np.isnan(votes.value) & ~is_gap & (votes.value != own.read)
    found.sound[agrees], found.is_sure[agrees] = np.maximum(found.sound, votes.weight)[agrees], False
    found.sound[differs] = np.minimum(found.sound, 1 - votes.wrong)[differs]
    is_trusted = (votes.weight > _TRUSTED_VOTE) | (np.isnan(found.expected) & ~np.isnan(votes.value))
    found.expected[is_trusted] = votes.value[is_trusted]
    found.is_kept[votes.is_outvoted] = False
    found.reason[votes.is_outvoted & (found.reason == NEW)] = REASONS.index("stray")


def _for_numbers(found: Findings, own: Cavity, told: Diagnosis, is_alone: np.ndarray) -> Diagnosis:
    """A number's explanation counts only if it is sure, in a row that is not odd in other ways, as a true extreme is.

    Where the row determines the number anyway, the explanation gives its exact digits.
    """
    is_sure = told.is_sure | (found.is_sure & np.isnan(told.beside))
    is_sure &= ~np.isnan(told.value) & is_alone & (~found.is_kept | (own.read == np.inf))
    return told._replace(value=np.where(is_sure, told.value, np.nan), is_sure=is_sure)


def _by_component(found: Findings, told: Diagnosis, value: np.ndarray, counts: np.ndarray) -> None:
    tells = counts & ~np.isnan(value)
    found.sound[tells], found.expected[tells] = np.minimum(found.sound, told.sound)[tells], value[tells]
    found.reason[tells], found.is_sure[tells], found.is_kept[tells] = told.reason[tells], told.is_sure[tells], False
