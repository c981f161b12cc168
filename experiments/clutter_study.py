"""Scores the robust PGBM and its controls under ten kinds of clutter that the gate never trained on.

python -m pgbm_experiments.clutter_study --workdir=DIR [--dataset=mnist] [--methods=gate,cnn,...]

It prints a Markdown table, and draws DIR/restored.png. Each model has a workdir inside DIR, so a stopped study resumes.
"""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from pgbm_experiments import _cli
from pgbm_jax import plots
from pgbm_jax.classifiers import Classifier, Settings, figures, load_classifier, recipe
from pgbm_jax.data import Dataset, Part, load_dataset
from pgbm_jax.data.unseen_clutter import KINDS
from pgbm_jax.evaluation import error_percent
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import log
from pgbm_jax.workdir import Workdir

_MEDIAN_SIDE = 3

Table = dict[str, dict[str, float]]
Found = tuple[np.ndarray, np.ndarray | None]
"""Predicted labels, and any restored images."""


@dataclasses.dataclass
class _Trainer:
    """Trains each model once. All have the gate's read-out, and as many updates for it."""

    settings: Settings
    data: Dataset
    root: Path
    trained: dict[str, Classifier] = dataclasses.field(default_factory=dict)

    @property
    def examples(self) -> int:
        return self.settings.conv_most_updates * self.settings.conv_batch_size

    def gate(self, name: str, **changes: Any) -> Classifier:
        return self._model(name, lambda: self.data.train, changes)

    def cnn(self, name: str, kinds: Sequence[str]) -> Classifier:
        """One pass over fresh copies of the training images, in equal shares as they are and under each kind."""

        def copies() -> Part:
            rng = np.random.default_rng(self.settings.seed)
            x, y = self.data.train
            rows = np.resize(rng.permutation(len(y)), self.examples)
            images = x[rows]
            for kind, share in zip(kinds, np.array_split(images, len(kinds) + 1), strict=False):
                share[:] = KINDS[kind](rng, share)
            return Part(images, y[rows])

        read_out = configs.flatten(self.settings.parts().read_out)
        return self._model(name, copies, {**read_out, "model": "cnn", "conv_epochs": 1})

    def _model(self, name: str, train: Callable[[], Part], changes: dict[str, Any]) -> Classifier:
        if name not in self.trained:
            settings = configs.updated(self.settings, changes)
            with Workdir(self.root / name, {"data": self.data.digest(), **settings.stored()}) as folder:
                if not (folder.path / "results.json").exists():
                    start = recipe.untrained(settings, self.data.train.x, self.data.classes)
                    recipe.fit(start, train(), self.data.valid, folder).save(folder)
                    folder.finish({})
            self.trained[name] = load_classifier(self.root / name)
        return self.trained[name]


def _gate(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    labels, _, restored = trainer.gate("gate").explain(x)
    return labels, restored


def _open_gate(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return trainer.gate("open-gate", robust_open_gate=True).predict(x), x


def _cnn(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return trainer.cnn("cnn", ()).predict(x), None


def _median(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    filtered = ndimage.median_filter(x, _MEDIAN_SIDE, axes=(1, 2))
    return trainer.cnn("cnn", ()).predict(filtered), filtered


def _cnn_on_others(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    left_out = case.removeprefix("half ")
    if left_out not in KINDS:
        return _cnn_on_all(trainer, case, x)
    return trainer.cnn(f"cnn-without-{left_out}", [kind for kind in KINDS if kind != left_out]).predict(x), None


def _cnn_on_all(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return trainer.cnn("cnn-on-all", list(KINDS)).predict(x), None


METHODS = {
    "gate": _gate,
    "open-gate": _open_gate,
    "cnn": _cnn,
    "median": _median,
    "cnn-on-others": _cnn_on_others,
    "cnn-on-all": _cnn_on_all,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What to train on, and what to score."""

    key_flags: ClassVar = ("dataset", "data_dir", "methods", "images", "seed")
    dataset: str = setting("mnist", "Clean grey images, as for pgbm-digits, or a regenerated variation.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    methods: tuple[str, ...] = setting(
        tuple(METHODS), "The columns of the table. The last two need clean training images."
    )
    images: int = setting(2000, "How many test images are scored, evenly spaced.", least=1)
    classifier: Settings = group(Settings(model="robust-pgbm"))


def run(config: Config, workdir: os.PathLike[str] | str) -> Table:
    """For each method, its percent error in each case. Those that restore have another row, of PSNR in dB."""
    if unknown := set(config.methods).difference(METHODS):
        raise ValueError(f"methods must be among {', '.join(METHODS)}, not {', '.join(sorted(unknown))}.")
    data = load_dataset(config.dataset, data_dir=config.data_dir)
    rows = np.arange(len(data.test.y))[:: max(1, len(data.test.y) // config.images)][: config.images]
    clean = (data.test.x if data.clean_test is None else data.clean_test)[rows]
    if clean.ndim != 3:
        raise ValueError(f"The ten kinds need grey images, and these have the shape {clean.shape[1:]}.")
    rng = np.random.default_rng(0)
    cases = {"clean": clean, **{name: kind(rng, clean) for name, kind in KINDS.items()}}
    cases["half noise"] = np.maximum(clean, rng.random(clean.shape) / 2)
    trainer = _Trainer(config.classifier, data, Path(workdir))
    table: Table = {}
    for method in config.methods:
        for case, x in cases.items():
            labels, restored = METHODS[method](trainer, case, x.astype(np.float32))
            table.setdefault(method, {})[case] = error_percent(labels, data.classes[data.test.y[rows]])
            if restored is not None:
                table.setdefault(f"{method}, PSNR", {})[case] = psnr(restored, clean)
        log.info("%s: %s", method, table[method])
    if "gate" in config.methods:
        x = np.stack([cases[name][at * len(clean) // len(KINDS)] for at, name in enumerate(KINDS)])
        plots.save(figures.switches(trainer.gate("gate"), x), Path(workdir, "restored.png"))
    return table


def psnr(images: np.ndarray, clean: np.ndarray) -> float:
    """Of the mean squared error over all images, in dB. The mean of each image's own PSNR would be higher."""
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.mean((images - clean) ** 2)))


def markdown(table: Table) -> str:
    """What `run` found, with a row for each case."""
    cases = {case: [row[case] for row in table.values()] for case in next(iter(table.values()))}
    cases["mean of the ten"] = np.mean([cases[name] for name in KINDS], 0).tolist()
    lines = [["", *table], ["---"] * (len(table) + 1)]
    lines += [[case, *(f"{value:.2f}" for value in values)] for case, values in cases.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    """Runs the study, and prints its table."""

    def study(given: dict[str, Any], workdir: str) -> None:
        print(markdown(run(_cli.configured(Config(), given), workdir)))

    _cli.main(__doc__, Config(), study, workdir=True)


if __name__ == "__main__":
    main()
