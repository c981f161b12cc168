"""Finds the wrong cells of a table, and repairs those that it is sure of. With a label it also classifies.

pgbm-table --input=FILE --workdir=DIR [--repair=sure|all|none] [--fill] [--label=COLUMN] [--ignore=A,B]

FILE is CSV with a header, .xlsx or Parquet. The workdir gets cleaned.csv, changes.csv, doubts.csv and switches.csv.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pgbm_experiments.common import cli
from pgbm_jax import limits, plots
from pgbm_jax.data.dataset import held_out
from pgbm_jax.storage import disk, outputs, tabulated
from pgbm_jax.support import configs
from pgbm_jax.support.configs import fixed, group, setting
from pgbm_jax.support.progress import log, some, warn
from pgbm_jax.tables import CleanerSettings, Selector, SelectorSettings, fit_cleaner, fit_selector, table_model
from pgbm_jax.tables.cleaning.cleaner import Policy
from pgbm_jax.tables.cleaning.vocabularies import fit_vocabularies
from pgbm_jax.tables.files.csv_files import Context
from pgbm_jax.tables.files.table_files import Dialect
from pgbm_jax.tables.files.table_reading import read_table
from pgbm_jax.tables.table_model import TableModel
from pgbm_jax.workdir import Workdir, load_model

_RESULTS = (*table_model.NAMES, "predictions.csv", "columns.csv")
_COLUMNS_SHOWN = 25


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Cleaning(CleanerSettings):
    rounds: int = fixed(CleanerSettings.rounds)  # Its flag is --epochs.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The table, and how it is modelled."""

    key_flags: ClassVar = (
        *("input", "repair", "fill", "threshold", "label", "ignore", "kinds", "keep_records", "price", "seed"),
        *configs.flatten(Dialect),
    )
    input: str = setting("", "A CSV file with a header, which may be compressed, or an .xlsx or Parquet file.")
    label: str = setting("", "A column to predict from the others, which are then ranked. It is never repaired.")
    ignore: tuple[str, ...] = setting((), "Columns to pass through.")
    kinds: tuple[str, ...] = setting((), "What columns are, as NAME=number, category, date or a format like %d/%m/%Y.")
    dialect: Dialect = group(Dialect())
    cleaning: CleanerSettings = group(_Cleaning())
    selecting: SelectorSettings = group(SelectorSettings())
    launch: cli.Launch = group(cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords."""
    config = cli.configured(Config(), given)
    of_selector = ("hidden", "learning_rate", "price")
    unused = [f"--{name}" for name in of_selector if getattr(config.selecting, name) != getattr(SelectorSettings, name)]
    if unused and not config.label:
        raise ValueError(f"The cleaner does not use {', '.join(unused)}. Leave that out, or give --label to classify.")
    return config


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains, or takes the workdir's model if it has one. Writes the workdir, and returns what results.json holds."""
    configs.check(config)
    cli.require({"input": config.input}, "input")
    if config.launch.distributed or config.launch.coordinator:
        raise ValueError("pgbm-table runs on one host. Leave out --distributed and --coordinator.")
    config.launch.start()
    source, selecting = Path(config.input).expanduser(), config.selecting
    cleaning = CleanerSettings(**configs.flatten(config.cleaning), rounds=selecting.epochs or CleanerSettings.rounds)
    ignored = [*config.ignore, *[config.label] * bool(config.label)]
    table = read_table(source, config.dialect, Context(ignored=ignored))
    labels, classes = _labels(table.values, config.label)
    is_held = held_out(np.random.default_rng(selecting.seed), labels) if config.label else np.zeros(0, bool)
    passed = [*ignored, *table.passed]
    kinds = _kinds(config.kinds)
    if not (schema := fit_vocabularies(table.values, passed, kinds).schema).modelled:
        raise ValueError(f"{source} has no column of numbers or categories. {' '.join(schema.notes)}")
    # The policy is left out, so that a finished run writes its table again under another.
    flat = configs.flatten(config.cleaning) | configs.flatten(selecting)
    flat = {name: value for name, value in flat.items() if name not in configs.flatten(Policy)}
    identity = {"command": "pgbm-table", "data": disk.digest(source), "label": config.label, "ignore": ignored}
    identity |= {"kinds": list(config.kinds)}
    notes = [*table.notes, *schema.notes]
    with config.launch.workdir(workdir, identity | flat | configs.flatten(config.dialect)) as folder:
        log.info("Data: %s; %d rows and %d columns.", source, *table.values.shape)
        for note in notes:
            warn(note)
        with outputs.writing(folder.path, _RESULTS) as fresh:
            if (folder.path / "model").is_dir():
                model = TableModel.restored(*load_model(folder.path, "table"))
            else:
                cleaner, selector = fit_cleaner(cleaning, table.values, passed, kinds), None
                if config.label:
                    rows = (labels >= 0) & ~is_held
                    selector = fit_selector(
                        selecting, table.values[rows], labels[rows], classes, ignore=passed, kinds=kinds
                    )
                model = TableModel(cleaner, selector, config.label, table.decimal, config.dialect.missing)
                folder.save_model(*model.stored())
            counts = model.write(table, configs.updated(Policy(), configs.flatten(cleaning)), fresh)
            if model.selector:
                _rank(model.selector, list(table.values.columns), config.label, fresh, folder)
        scores = _scores(model.selector, table.values, labels, is_held) if model.selector and is_held.any() else {}
        if model.selector and not model.selector.beats_chance:
            notes.append(f"The columns tell {config.label} no better than chance, so their ranking means little.")
            warn(notes[-1])
        about = {"command": "pgbm-table", "data_source": config.input, "data_notes": notes, "seed": cleaning.seed}
        found = {**counts, "wrong_share": round(model.cleaner.wrong_share, 4), **scores}
        results = folder.finish({**about, "settings": cli.recorded(config), **found})
    print(table_model.summary(counts))
    if scores:
        print("Accuracy {accuracy:.1f}% on held-out rows. The commonest class has {majority:.1f}%.".format(**scores))
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {folder.path}")
    return results


def _kinds(pairs: tuple[str, ...]) -> dict[str, str]:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise ValueError(f"--kinds takes pairs such as zip=category, and not {bare[0]!r}.")
    return {name.strip(): kind.strip() for name, _, kind in (pair.rpartition("=") for pair in pairs)}


def _labels(values: pd.DataFrame, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the classes, or -1 if its label is missing, and the classes."""
    if not label:
        return np.zeros(0, int), np.zeros(0)
    if label not in values.columns:
        raise ValueError(f"The table has no column {label}. It has {some(list(values.columns))}.")
    places, classes = pd.factorize(values[label].astype("string"), sort=True)
    if not 2 <= len(classes) <= min(limits.MAX_CATEGORIES, max(2, int((places >= 0).sum()) // 2)):
        raise ValueError(
            f"The label {label} has {len(classes):,} distinct values. "
            f"It needs 2 to {limits.MAX_CATEGORIES} classes, with several rows in each."
        )
    return places, classes.to_numpy(str)


def _scores(selector: Selector, values: pd.DataFrame, labels: np.ndarray, is_held: np.ndarray) -> dict[str, float]:
    """In percent: the accuracy on the held-out rows, and that of always saying the commonest class."""
    right = selector.predict_proba(values[is_held]).argmax(1) == labels[is_held]
    usual = labels[is_held] == np.bincount(labels[(labels >= 0) & ~is_held]).argmax()
    return {"accuracy": round(100 * float(right.mean()), 2), "majority": round(100 * float(usual.mean()), 2)}


def _rank(selector: Selector, names: list[str], label: str, fresh: Path, folder: Workdir) -> None:
    ranked = [(names[at], float(selector.importances[at])) for at in np.argsort(-selector.importances, kind="stable")]
    ranked = [(name, share) for name, share in ranked if name != label]
    tabulated.write_csv(
        fresh / "columns.csv", ("column", "importance"), [(name, f"{share:.6f}") for name, share in ranked]
    )
    folder.save_figures({"columns": plots.bars({label: {"": dict(ranked[:_COLUMNS_SHOWN])}}, "importance")})


def main() -> None:
    """The pgbm-table command."""
    cli.train("pgbm-table", __doc__, Config(), configure, run)


if __name__ == "__main__":
    main()
