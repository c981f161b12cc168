"""Scores the robust PGBM and its controls under clutter that the gate never trained on.

python -m pgbm_experiments.clutter_study --workdir=DIR [--dataset=mnist] [--cases=kinds] [--methods=gate,cnn,...]

It prints a Markdown table, and draws DIR/restored.png. DIR keeps the models and the scores, so a stopped study resumes.
"""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pgbm_experiments.common import cli
from pgbm_experiments.studies import clutter_cases, harness
from pgbm_experiments.studies.clutter_methods import METHODS, Trainer, score
from pgbm_jax import plots
from pgbm_jax.classifiers import Settings, figures
from pgbm_jax.classifiers.settings import spelt_out
from pgbm_jax.data import load_dataset
from pgbm_jax.data.unseen_clutter import KINDS
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What to train on, and what to score."""

    key_flags: ClassVar = ("dataset", "data_dir", "cases", "methods", "images", "seed")
    dataset: str = setting("mnist", "Clean images, as for pgbm-digits, or a regenerated variation.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    cases: str = setting("kinds", "kinds for the ten, covers for those of faces, or the folder of MNIST-C.")
    methods: tuple[str, ...] = setting(tuple(METHODS)[:6], f"The columns of the table, among {', '.join(METHODS)}.")
    images: int = setting(2000, "How many test images are scored, evenly spaced.", least=1)
    classifier: Settings = group(Settings(model="robust-pgbm"))


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords."""
    given = spelt_out(cli.configured(Config(), given).classifier, given)
    config = cli.configured(Config(), given)
    config.classifier.refuse_unused(given)
    return config


def run(config: Config, workdir: os.PathLike[str] | str) -> harness.Scores:
    """The percent error by clutter and method, and the mean. A method that restores also has a PSNR in dB."""
    if not config.methods or not METHODS.keys() >= set(config.methods):
        raise ValueError(f"methods must be among {', '.join(METHODS)}, not {','.join(config.methods)!r}.")
    data = load_dataset(config.dataset, data_dir=config.data_dir)
    tests = clutter_cases.load(config.cases, data, config.images)
    trainer = Trainer(config.classifier, data, Path(workdir).expanduser())
    images = {name: harness.digest(*test) for name, test in tests.items()}
    inputs = (data.digest(), images, configs.flatten(config.classifier))
    cases = [
        harness.Case(f"scores/{method}", inputs, functools.partial(score, method, trainer, tests))
        for method in config.methods
    ]
    scores = harness.merged(harness.run_cases(cases, workdir))
    names = list(KINDS if config.cases == "kinds" else tests)
    if "gate" in config.methods:
        x = np.stack([tests[name].x[at * len(tests[name].x) // len(names)] for at, name in enumerate(names)])
        plots.save(figures.switches(trainer.gate("gate"), x), trainer.root / "restored.png")
    if config.cases != "covers":
        mean = {column: float(np.mean([scores[name][column] for name in names])) for column in scores[names[0]]}
        scores["mean of the ten" if config.cases == "kinds" else "mean"] = mean
    return scores


def main() -> None:
    """Runs the study, and prints its table."""

    def study(given: dict[str, Any], workdir: str) -> None:
        print(harness.table(run(configure(**given), workdir), ".2f"))

    cli.main(__doc__, Config(), study, workdir=True)


if __name__ == "__main__":
    main()
