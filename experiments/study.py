"""Runs the whole digit study: the models on every variation, with all labels and with 1,000.

pgbm-study --workdir=DIR [--datasets=back-rand,...] [--models=rbm,...]

It prints a Markdown table of test errors. Finished runs are passed over, and a stopped one resumes.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

from pgbm_experiments.common import cli
from pgbm_experiments.studies import digit_runs, harness, pixel_svms
from pgbm_jax.classifiers import CATALOGUE, MODELS
from pgbm_jax.data import VARIATIONS, load_dataset
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting

_ON_REQUEST = ("rbm-dn1", "blur-cnn", "robust-pgbm")  # Models that the paper's tables do not have.
_DEFAULT_MODELS = tuple(model for model in (*MODELS, *pixel_svms.MODELS) if model not in _ON_REQUEST)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Which part of the study to run."""

    datasets: tuple[str, ...] = setting(VARIATIONS, "The data sets, as pgbm-digits names them.")
    models: tuple[str, ...] = setting(_DEFAULT_MODELS, "The models of pgbm-digits, and the SVMs on raw pixels.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    epochs: int = setting(0, "If above 0, train every stage for only this many epochs, as a trial.")


def run(config: Config, workdir: os.PathLike[str] | str) -> harness.Scores:
    """The test error in percent, by run and data set. The workdir of a run is DIR/DATASET/RUN."""
    configs.check(config)
    if not config.datasets or not config.models:
        raise ValueError("datasets and models each need at least one name.")
    known = (*CATALOGUE, *pixel_svms.MODELS)
    if unknown := [model for model in config.models if model not in known]:
        raise ValueError(f"models must be among {', '.join(known)}, not {', '.join(unknown)}.")
    root, scores = Path(workdir).expanduser(), []
    for dataset in digit_runs.distinct(config.datasets):
        data = load_dataset(dataset, data_dir=config.data_dir)
        runs = digit_runs.plan(dataset, config.models)
        cases = digit_runs.cases(runs, data, root, config.data_dir, config.epochs)
        scores += harness.run_cases(cases, root)
    return harness.merged(scores)


def main() -> None:
    """The pgbm-study command."""

    def study(given: dict[str, Any], workdir: str) -> None:
        print(harness.table(run(Config(**given), workdir), ".2f"))

    cli.main(__doc__, Config(), study, workdir=True)


if __name__ == "__main__":
    main()
