"""Scores the cleaner and the selecting classifier beside their peers, on public tables.

pgbm-table-study --task=cells|errors|gaps|columns --workdir=DIR [--tables=cancer,...] [--ddc_python=PATH]

It prints a Markdown table, and a stopped study resumes.
These tables are read from tables/ in the data folder:

wine.csv                       UCI's wine quality, red and white together, with the 11 measurements first.
madelon.npz                    Madelon's training and validation rows, as x and y.
real_errors/NAME_dirty.csv     A table with real errors. Its twin without them is NAME_clean.csv.
"""

import dataclasses
import functools
import itertools
import os
import warnings
from typing import Any

import numpy as np

from pgbm_experiments.common import cli
from pgbm_experiments.studies import harness, table_cleaning, table_repairing, table_selecting, table_sets
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting
from pgbm_jax.workdir import Workdir

_TASKS: dict[str, tuple[Any, Any, tuple[str, ...]]] = {
    "cells": (table_sets.load, table_cleaning.wrong_cells, ("cancer", "wine-quality")),
    "errors": (table_sets.twins, table_repairing.real_errors, ("hospital", "flights", "beers")),
    "gaps": (table_sets.load, table_cleaning.gaps, ("cancer", "wine-quality")),
    "columns": (table_sets.load, table_selecting.columns, ("madelon", "cancer-in-noise", "wine-in-noise", "syn4")),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What to score."""

    task: str = setting(
        "cells", "Finding wrong cells, repairing real errors, filling gaps, or selecting columns.", choices=_TASKS
    )
    tables: tuple[str, ...] = setting((), "By default all of the task's.")
    seed: int = setting(0, "Decides the spoiling, the splits and the models.", below=2**31)
    repeats: int = setting(3, "Scores are means over this many seeds, from --seed on.", least=1)
    data_dir: str = setting("", "Where the tables are. By default $PGBM_DATA_DIR.")
    ddc_python: str = setting("", "A Python that has robpy, to score DDC too. It needs an older scikit-learn.")


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords."""
    return cli.configured(Config(), given)


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Writes results.json, whose "scores" are by table, method and measure. Each is a mean over the seeds."""
    load, score, usual = _TASKS[config.task]
    if unknown := [name for name in config.tables if name not in usual]:
        raise ValueError(f"The task {config.task} has the tables {', '.join(usual)}, and not {', '.join(unknown)}.")
    names = config.tables or usual
    seeds = range(config.seed, config.seed + config.repeats)
    if config.task == "cells":
        score = functools.partial(score, ddc_python=config.ddc_python)
    cases: dict[str, list[harness.Case]] = {name: [] for name in names}
    for name, seed in itertools.product(cases, seeds):
        table = load(name, seed, config.data_dir)
        cases[name].append(harness.Case(f"{name}-seed-{seed}", table.digest(), functools.partial(score, table, seed)))
    about = {"command": "pgbm-table-study", "data_source": ", ".join(names), "seed": config.seed}
    with Workdir(workdir, {"command": "pgbm-table-study", **configs.flatten(config)}) as folder:
        with warnings.catch_warnings(action="ignore"):
            scores = {name: _mean(harness.run_cases(repeats, workdir)) for name, repeats in cases.items()}
        print(harness.table(scores))
        return folder.finish({**about, "settings": configs.flatten(config), "scores": scores})


def _mean(repeats: list[Any]) -> Any:
    if isinstance(repeats[0], dict):
        return {name: _mean([one[name] for one in repeats]) for name in repeats[0]}
    return round(float(np.mean(repeats)), 4)


def main() -> None:
    """The pgbm-table-study command."""
    cli.main(__doc__, Config(), lambda given, workdir: run(configure(**given), workdir), workdir=True)


if __name__ == "__main__":
    main()
