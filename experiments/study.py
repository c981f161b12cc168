"""Runs the whole digit study: every model on every variation, with all labels and with 1,000.

pgbm-study --workdir=DIR [--datasets=back-rand,...] [--models=rbm,...]

Finished runs are passed over, and a stopped one resumes. Then `pgbm-report DIR` makes the tables.
"""

import dataclasses
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pgbm_experiments import _cli, _pixel_svms, digits
from pgbm_experiments._cli import log
from pgbm_jax import _settings
from pgbm_jax._settings import setting
from pgbm_jax.classifiers import MODELS
from pgbm_jax.data import VARIATIONS, load_dataset
from pgbm_jax.workdir import Workdir

_ALL_MODELS = (*MODELS, *_pixel_svms.MODELS)
_FEW_LABELS = 1000
_WITH_FEW_LABELS = ("rbm", "rbm-fs", "supervised-pgbm", "semi-supervised-pgbm", *_pixel_svms.MODELS)
_WITH_FEW_LABELS_ON_BACK_RAND = ("conv-pgbm", "cnn")
_REPEATED, _SEEDS = ("back-rand", "supervised-pgbm", 0), 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Which part of the study to run."""

    datasets: tuple[str, ...] = setting(VARIATIONS, "The data sets, as pgbm-digits names them.")
    models: tuple[str, ...] = setting(_ALL_MODELS, "The models of pgbm-digits, and the SVMs on raw pixels.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    epochs: int = setting(0, "If above 0, train every stage for only this many epochs, as a trial.")


class _Cell(NamedTuple):
    dataset: str
    model: str
    labels: int
    seed: int
    conv_open_gate: bool

    @property
    def folder(self) -> Path:
        suffixes = {
            "-open-gate": self.conv_open_gate,
            f"-{self.labels}-labels": self.labels,
            f"-seed-{self.seed}": self.seed,
        }
        return Path(Path(self.dataset).name, self.model + "".join(suffix for suffix, used in suffixes.items() if used))


def run(config: Config, workdir: os.PathLike[str] | str) -> list[Path]:
    """Runs what is not finished, and returns the workdirs of all runs."""
    _settings.check(config)
    if unknown := [model for model in config.models if model not in _ALL_MODELS]:
        raise ValueError(f"models must be among {', '.join(_ALL_MODELS)}, not {', '.join(unknown)}.")
    cells, root = list(_cells(config)), Path(workdir).expanduser()
    for at, cell in enumerate(cells):
        log.info("Run %d of %d: %s", at + 1, len(cells), cell.folder)
        (_run_svm if cell.model in _pixel_svms.MODELS else _run_model)(config, cell, root)
    print(f"The study is complete. For its tables, run: pgbm-report {root}")
    return [root / cell.folder for cell in cells]


def _cells(config: Config) -> Iterator[_Cell]:
    for dataset in config.datasets:
        with_few = _WITH_FEW_LABELS + _WITH_FEW_LABELS_ON_BACK_RAND * (dataset == "back-rand")
        for labels, models in ((0, set(_ALL_MODELS) - {"semi-supervised-pgbm"}), (_FEW_LABELS, set(with_few))):
            for model in (model for model in config.models if model in models):
                for seed in range(_SEEDS if (dataset, model, labels) == _REPEATED else 1):
                    yield _Cell(dataset, model, labels, seed, False)
                if model == "conv-pgbm" and dataset.endswith("-rand"):
                    yield _Cell(dataset, model, labels, 0, True)


def _run_model(config: Config, cell: _Cell, root: Path) -> None:
    given: dict[str, Any] = {**cell._asdict(), "data_dir": config.data_dir, "stage_cache": str(root / "stages")}
    if config.epochs:
        given |= {
            name: config.epochs
            for name in _settings.flatten(digits.Config())
            if name.endswith("epochs") and "slow" not in name
        }
    wanted, results = digits.configure(**given), root / cell.folder / "results.json"
    settings = json.loads(json.dumps(_settings.flatten(wanted.classifier)))
    # A finished run with other settings is not passed over, so that pgbm-digits names the difference.
    earlier = json.loads(results.read_bytes())["settings"] if results.exists() else None
    if earlier is None or any(earlier.get(name, value) != value for name, value in settings.items()):
        digits.run(wanted, root / cell.folder)


def _run_svm(config: Config, cell: _Cell, root: Path) -> None:
    if (root / cell.folder / "results.json").exists():
        return
    started, whole = time.monotonic(), load_dataset(cell.dataset, data_dir=config.data_dir)
    data = whole.keeping_labels(cell.labels, cell.seed) if cell.labels else whole
    description = {"command": "pgbm-study", "model": cell.model, "labels": cell.labels or None, "seed": cell.seed}
    with Workdir(root / cell.folder, {**description, "data": whole.digest()}) as folder:
        scores = _pixel_svms.score(cell.model, data)
        folder.finish({**description, "dataset": cell.dataset, "data_source": data.source, **scores})
    log.info("Test error %.2f%% in %.0f s", scores["test_error"], time.monotonic() - started)


def main() -> None:
    """The pgbm-study command."""
    _cli.main(__doc__, Config(), lambda given, workdir: run(Config(**given), workdir), workdir=True)


if __name__ == "__main__":
    main()
