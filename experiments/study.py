"""Runs the whole digit study: every model on every variation, with all labels and with 1,000.

pgbm-study --workdir=DIR [--datasets=back-rand,...] [--models=rbm,...]

Runs that finished with the same data and settings are passed over, and a stopped one resumes.
A run keeps the defaults that it began with.
Then `pgbm-report DIR` makes the tables.
"""

import dataclasses
import functools
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pgbm_experiments import digits
from pgbm_experiments.common import cli, resuming
from pgbm_experiments.studies import pixel_svms
from pgbm_jax.classifiers import CATALOGUE, MODELS
from pgbm_jax.data import VARIATIONS, Dataset, load_dataset
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import log
from pgbm_jax.workdir import Workdir, earlier_run

_ALL_MODELS = (*MODELS, *pixel_svms.MODELS)
_ON_REQUEST = ("rbm-dn1", "blur-cnn", "robust-pgbm")  # Models that the paper's tables do not have.
_DEFAULT_MODELS = tuple(model for model in _ALL_MODELS if model not in _ON_REQUEST)
_FEW_LABELS = 1000  # As in the paper's semi-supervised experiment.
_WITH_FEW_LABELS = ("rbm", "rbm-fs", "supervised-pgbm", "semi-supervised-pgbm", *pixel_svms.MODELS)
_WITH_FEW_LABELS_ON_BACK_RAND = ("conv-pgbm", "cnn")
_ONLY_WITH_FEW_LABELS = ("semi-supervised-pgbm",)
_ALSO_OPEN_ON_NOISE = ("conv-pgbm",)
_SEEDS = {("back-rand", "supervised-pgbm", 0): 3}  # The headline result, by data set, model and labels.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Which part of the study to run."""

    datasets: tuple[str, ...] = setting(VARIATIONS, "The data sets, as pgbm-digits names them.")
    models: tuple[str, ...] = setting(_DEFAULT_MODELS, "The models of pgbm-digits, and the SVMs on raw pixels.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    epochs: int = setting(0, "If above 0, train every stage for only this many epochs, as a trial.")


class _Cell(NamedTuple):
    dataset: str
    model: str
    labels: int
    seed: int = 0
    open_gate: bool = False

    @property
    def folder(self) -> Path:
        suffixes = {
            "-open-gate": self.open_gate,
            f"-{self.labels}-labels": self.labels,
            f"-seed-{self.seed}": self.seed,
        }
        return Path(
            _folder_name(self.dataset), self.model + "".join(suffix for suffix, used in suffixes.items() if used)
        )


def run(config: Config, workdir: os.PathLike[str] | str) -> list[Path]:
    """Runs what is not finished, and returns the workdirs of all runs."""
    _check(config)
    root = Path(workdir).expanduser()
    cells = list(dict.fromkeys(_cells(config)))
    load = functools.lru_cache(1)(lambda name: load_dataset(name, data_dir=config.data_dir))
    for at, cell in enumerate(cells, 1):
        log.info("Run %d of %d: %s", at, len(cells), cell.folder)
        (_run_svm if cell.model in pixel_svms.MODELS else _run_model)(config, cell, load(cell.dataset), root)
    print(f"The study is complete. For its tables, run: pgbm-report {shlex.quote(str(root))}")
    return [root / cell.folder for cell in cells]


def _check(config: Config) -> None:
    configs.check(config)
    if not config.datasets or not config.models:
        raise ValueError("datasets and models each need at least one name.")
    if unknown := [model for model in config.models if model not in (*CATALOGUE, *pixel_svms.MODELS)]:
        raise ValueError(f"models must be among {', '.join(_ALL_MODELS)}, not {', '.join(unknown)}.")
    owners: dict[str, str] = {}
    for dataset in config.datasets:
        if (owner := owners.setdefault(_folder_name(dataset).lower(), dataset)) != dataset:
            raise ValueError(
                f"The datasets {owner} and {dataset} would share a folder. Rename one, or run two studies."
            )


def _folder_name(dataset: str) -> str:
    return Path(os.path.abspath(dataset)).name


def _cells(config: Config) -> Iterator[_Cell]:
    for dataset in config.datasets:
        with_few = _WITH_FEW_LABELS + _WITH_FEW_LABELS_ON_BACK_RAND * (dataset == "back-rand")
        plan = [(model, 0) for model in config.models if model not in _ONLY_WITH_FEW_LABELS]
        plan += [(model, _FEW_LABELS) for model in config.models if model in with_few]
        for model, labels in plan:
            for seed in range(_SEEDS.get((dataset, model, labels), 1)):
                yield _Cell(dataset, model, labels, seed)
            if model in _ALSO_OPEN_ON_NOISE and dataset.endswith("-rand"):
                yield _Cell(dataset, model, labels, open_gate=True)


def _run_model(config: Config, cell: _Cell, data: Dataset, root: Path) -> None:
    given: dict[str, Any] = {name: value for name, value in cell._asdict().items() if value}
    given |= {"data_dir": config.data_dir, "stage_cache": str(root / "stages")}
    used = digits.configure(**given).classifier.used()
    epochs = [name for name in used if name.endswith("epochs") and "slow" not in name]
    if config.epochs:
        given |= dict.fromkeys(epochs, config.epochs)
    workdir = root / cell.folder
    if earlier := earlier_run(workdir):
        # A run keeps the defaults that it began with, but a trial must not pass for the study's run.
        today = configs.flatten(digits.configure(**given))
        given |= {name: today[name] for name in (epochs if earlier.flags is None else earlier.flags) if name in today}
    with resuming.with_stored("pgbm-digits", digits.Config(), digits.configure, given, str(workdir)) as wanted:
        settings = json.loads(json.dumps(configs.flatten(wanted)))
        results = _finished(workdir)
        same_settings = all(results.get("settings", {}).get(name) == settings[name] for name in (*used, "labels"))
        # Any other run goes to pgbm-digits, which resumes it or names the difference.
        if not same_settings or results.get("data_digest") != data.digest():
            digits.run(wanted, workdir)


def _run_svm(config: Config, cell: _Cell, whole: Dataset, root: Path) -> None:
    description = {"command": "pgbm-study", "model": cell.model, "labels": cell.labels or None, "seed": cell.seed}
    with Workdir(root / cell.folder, {**description, "data": whole.digest()}) as folder:
        if _finished(folder.path).get("data_digest") == whole.digest():
            return
        data = whole.keeping_labels(cell.labels, cell.seed) if cell.labels else whole
        origin = {"dataset": cell.dataset, "data_source": data.source, "data_digest": whole.digest()}
        scores = pixel_svms.score(cell.model, data)
        results = folder.finish({**description, **origin, "settings": {"data_dir": config.data_dir}, **scores})
    log.info("Test error %.2f%% in %.0f s", results["test_error"], results["train_seconds"])


def _finished(workdir: Path) -> dict[str, Any]:
    """The results of the run in this workdir. There are none if it has not finished, or if they are damaged."""
    earlier = earlier_run(workdir)
    return earlier.results if earlier else {}


def main() -> None:
    """The pgbm-study command."""
    cli.main(__doc__, Config(), lambda given, workdir: run(Config(**given), workdir), workdir=True)


if __name__ == "__main__":
    main()
