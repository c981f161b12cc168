"""What all studies share: running named cases, keeping their scores so that a study resumes, and one table."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pgbm_jax import __version__
from pgbm_jax.storage import disk, tabulated
from pgbm_jax.support.progress import log

Scores = dict[str, Any]
"""Nested dictionaries of numbers. In a table the innermost keys name the columns, and the others name the row."""


class Case(NamedTuple):
    """One step of a study.

    Attributes:
        name: The case's folder inside the study's.
        inputs: Plain values that decide the scores, with the `digest` of any data.
        score: Does the work.
    """

    name: str
    inputs: object
    score: Callable[[], Scores]


def digest(*arrays: np.ndarray | None) -> str:
    """What stands for these arrays in the inputs of a case."""
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays if array is not None)).hexdigest()


def run_cases(cases: Sequence[Case], workdir: os.PathLike[str] | str) -> list[Scores]:
    """The scores of each case. One that this release has already scored on the same inputs is not run again."""
    scores = []
    for number, case in enumerate(cases, 1):
        path = Path(workdir, case.name, "scores.json").expanduser()
        inputs = hashlib.sha256(repr((__version__, case.inputs)).encode()).hexdigest()
        kept = disk.read_json(path)
        is_done = kept.get("inputs") == inputs
        log.info("Case %d of %d: %s%s", number, len(cases), case.name, ", as scored before" if is_done else "")
        if not is_done:
            disk.write_text(path, json.dumps({"inputs": inputs, "scores": case.score()}, default=float) + "\n")
        scores.append(disk.read_json(path)["scores"])
    return scores


def merged(parts: Sequence[Scores]) -> Scores:
    """The rows of all parts, with their columns side by side."""
    rows: Scores = {}
    for part in parts:
        for name, row in part.items():
            rows.setdefault(name, {}).update(row)
    return rows


def table(scores: Scores, number_format: str = "") -> str:
    """A Markdown table, with a row for each dictionary that holds scores."""
    rows = list(_rows(scores, ()))
    columns = list(dict.fromkeys(column for _, row in rows for column in row))
    lines = [[name, *(_cell(row.get(column), number_format) for column in columns)] for name, row in rows]
    header, *body = ([tabulated.escaped(cell) for cell in line] for line in [["", *columns], *lines])
    return tabulated.markdown(header, body)


def _rows(scores: Mapping[str, Any], names: tuple[str, ...]) -> Iterator[tuple[str, Scores]]:
    if row := {column: value for column, value in scores.items() if not isinstance(value, dict)}:
        yield ", ".join(names), row
    for name, inner in scores.items():
        if isinstance(inner, dict):
            yield from _rows(inner, (*names, name))


def _cell(value: Any, number_format: str) -> str:
    if isinstance(value, list):
        return ", ".join(_cell(one, number_format) for one in value)
    if isinstance(value, float):
        return format(value, number_format)
    return "" if value is None else str(value)
