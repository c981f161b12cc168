"""Scores the robust PGBM and its controls under clutter that the gate never trained on.

python -m pgbm_experiments.clutter_study --workdir=DIR [--dataset=mnist] [--cases=kinds] [--methods=gate,cnn,...]

It prints a Markdown table, and draws DIR/restored.png. Each model has a workdir inside DIR, so a stopped study resumes.
"""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import ndimage

from pgbm_experiments.common import cli
from pgbm_experiments.studies.clutter_cases import Case, corruptions, covers, evenly_spaced, ten_kinds
from pgbm_experiments.studies.restoring_peers import reweighted_pca, robust_pca
from pgbm_jax import plots
from pgbm_jax.classifiers import Classifier, Settings, figures, load_classifier, recipe
from pgbm_jax.data import Dataset, Part, clutter, load_dataset
from pgbm_jax.data.unseen_clutter import KINDS, Kind
from pgbm_jax.estimators import PGBMRestorer
from pgbm_jax.evaluation import error_percent
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import log
from pgbm_jax.workdir import Workdir

_MEDIAN_SIDE = 3

Table = dict[str, dict[str, float]]


class Found(NamedTuple):
    """What a method gives of a case."""

    labels: np.ndarray | None
    restored: np.ndarray | None = None
    switches: np.ndarray | None = None


@dataclasses.dataclass
class _Trainer:
    """Trains each model once. All have the settings of the gate's ConvNet, and at most as many updates."""

    settings: Settings
    data: Dataset
    root: Path
    trained: dict[str, Classifier] = dataclasses.field(default_factory=dict)

    def gate(self, name: str, **changes: Any) -> Classifier:
        return self._model(name, lambda: self.data.train, changes)

    def cnn(self, name: str, kinds: Sequence[Kind]) -> Classifier:
        """One pass over fresh copies of the training images, in equal shares as they are and under each kind."""
        x, y = self.data.train
        most = self.settings.conv_most_updates * self.settings.conv_batch_size
        count = min(most, self.settings.conv_epochs * len(y))

        def copies() -> Part:
            rng = np.random.default_rng(self.settings.seed)
            rows = np.resize(rng.permutation(len(y)), count)
            images = x[rows]
            for kind, share in zip(kinds, np.array_split(images, len(kinds) + 1), strict=False):
                share[:] = kind(rng, share)
            return Part(images, y[rows])

        if not kinds and count < most:
            return self._model(name, lambda: self.data.train, {**self._network, "model": "cnn"})
        return self._model(name, copies, {**self._network, "model": "cnn", "conv_epochs": 1})

    @functools.cached_property
    def restorer(self) -> PGBMRestorer:
        return PGBMRestorer(random_state=self.settings.seed).fit(self.data.train.x)

    @property
    def _network(self) -> dict[str, Any]:
        gate = self.gate("gate")
        without_scores = {name: part for name, part in gate.params["energy"].items() if name != "own_scores"}
        return configs.flatten(gate.parts.features.read_out_for(without_scores, self.settings.parts().read_out))

    def _model(self, name: str, train: Callable[[], Part], changes: dict[str, Any]) -> Classifier:
        if name not in self.trained:
            settings = configs.updated(self.settings, changes)
            with Workdir(self.root / name, {"data": self.data.digest(), **settings.stored()}) as folder:
                if not (folder.path / "results.json").exists():
                    start = recipe.untrained(settings, self.data.train.x, self.data.classes)
                    recipe.fit(start, train(), self.data.valid, folder).save(folder)
                    log.info("%s trained in %.0f s.", name, folder.finish({})["train_seconds"])
            self.trained[name] = load_classifier(self.root / name)
            if choice := self.trained[name].choice:
                log.info("%s has %s.", name, choice)
        return self.trained[name]


def _gate(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    gate, started = trainer.gate("gate"), time.perf_counter()
    labels, switches, restored = gate.explain(x)
    seconds = time.perf_counter() - started
    log.info("%s: %.1f s, or %.1f ms an image.", case, seconds, 1000 * seconds / len(x))
    return Found(labels, restored, switches)


def _open_gate(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return Found(trainer.gate("open-gate", robust_open_gate=True).predict(x), x)


def _cnn(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return Found(trainer.cnn("cnn", ()).predict(x))


def _median(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    filtered = ndimage.median_filter(x, _MEDIAN_SIDE, axes=(1, 2))
    return Found(trainer.cnn("cnn", ()).predict(filtered), filtered)


def _cnn_on_random(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    def random(rng: np.random.Generator, images: np.ndarray) -> np.ndarray:
        return clutter.random_layers(rng, images.reshape(*images.shape[:3], -1)).reshape(images.shape)

    return Found(trainer.cnn("cnn-on-random", [random] * 2).predict(x))


def _cnn_on_others(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    left_out = case.removeprefix("half ")
    if left_out not in KINDS:
        return _cnn_on_all(trainer, case, x)
    others = [kind for name, kind in KINDS.items() if name != left_out]
    return Found(trainer.cnn(f"cnn-without-{left_out}", others).predict(x))


def _cnn_on_all(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return Found(trainer.cnn("cnn-on-all", list(KINDS.values())).predict(x))


def _unlabelled(trainer: _Trainer, case: str, x: np.ndarray) -> Found:
    return Found(None, trainer.restorer.transform(x))


def _linear(restore: Callable[..., np.ndarray], *choices: float) -> Callable[[_Trainer, str, np.ndarray], list[Found]]:
    """A peer that is scored at the best of its `choices`."""

    def method(trainer: _Trainer, case: str, x: np.ndarray) -> list[Found]:
        train, rows = (images.reshape(len(images), -1) for images in (trainer.data.train.x, x))
        return [Found(None, restore(train, rows, choice).reshape(x.shape)) for choice in choices]

    return method


METHODS: dict[str, Callable[[_Trainer, str, np.ndarray], Found | list[Found]]] = {
    "gate": _gate,
    "open-gate": _open_gate,
    "cnn": _cnn,
    "median": _median,
    "cnn-on-others": _cnn_on_others,
    "cnn-on-all": _cnn_on_all,
    "cnn-on-random": _cnn_on_random,
    "unlabelled": _unlabelled,
    "robust-pca": _linear(robust_pca, 0.7, 1.4),
    "reweighted-pca": _linear(reweighted_pca, 16, 48),
}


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


def run(config: Config, workdir: os.PathLike[str] | str) -> Table:
    """For each method, its percent error in each case. Those that restore have a row of PSNR in dB too."""
    if unknown := set(config.methods).difference(METHODS):
        raise ValueError(f"methods must be among {', '.join(METHODS)}, not {', '.join(sorted(unknown))}.")
    data = load_dataset(config.dataset, data_dir=config.data_dir)
    cases = _cases(config, data)
    trainer = _Trainer(config.classifier, data, Path(workdir))
    table: Table = {}
    for method in config.methods:
        for name, case in cases.items():
            found = METHODS[method](trainer, name, case.x)
            for column, score in _scores(found if isinstance(found, list) else [found], case).items():
                table.setdefault(method + column, {})[name] = score
    if "gate" in config.methods:
        shown = [case.x for name, case in cases.items() if name in KINDS or config.cases != "kinds"]
        x = np.stack([images[at * len(images) // len(shown)] for at, images in enumerate(shown)])
        plots.save(figures.switches(trainer.gate("gate"), x), Path(workdir, "restored.png"))
    return table


def _cases(config: Config, data: Dataset) -> dict[str, Case]:
    if config.cases not in ("kinds", "covers"):
        return corruptions(Path(config.cases).expanduser(), config.images)
    rows = evenly_spaced(len(data.test.y), config.images)
    clean, labels = (data.test.x if data.clean_test is None else data.clean_test)[rows], data.classes[data.test.y[rows]]
    if clean.ndim not in ((3, 4) if config.cases == "kinds" else (3,)):
        raise ValueError(
            f"These cases need grey images, or colour ones for kinds, and not the shape {clean.shape[1:]}."
        )
    if config.cases == "kinds":
        return ten_kinds(clean, labels)
    return {"validation": Case(data.valid.x, data.classes[data.valid.y], data.valid.x), **covers(clean, labels)}


def _scores(tries: list[Found], case: Case) -> dict[str, float]:
    """By the ending of their column's name."""
    labels, restored, switches = tries[0]
    scores = {} if labels is None else {"": error_percent(labels, case.labels)}
    if restored is not None and case.clean is not None:
        scores[", PSNR"] = max(psnr(one.restored, case.clean) for one in tries if one.restored is not None)
    return scores if switches is None else scores | {", switched off": 100 * float((switches < 0.5).mean())}


def psnr(images: np.ndarray, clean: np.ndarray) -> float:
    """Of the mean squared error over all images, in dB. The mean of each image's own PSNR would be higher."""
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.mean((images - clean) ** 2)))


def markdown(table: Table) -> str:
    """What `run` found, with a row for each case."""
    cases = {case: [row[case] for row in table.values()] for case in next(iter(table.values()))}
    if cases.keys() >= KINDS.keys():
        cases["mean of the ten"] = np.mean([cases[name] for name in KINDS], 0).tolist()
    elif "clean" not in cases:
        cases["mean"] = np.mean(list(cases.values()), 0).tolist()
    lines = [["", *table], ["---"] * (len(table) + 1)]
    lines += [[case, *(f"{value:.2f}" for value in values)] for case, values in cases.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    """Runs the study, and prints its table."""

    def study(given: dict[str, Any], workdir: str) -> None:
        print(markdown(run(cli.configured(Config(), given), workdir)))

    cli.main(__doc__, Config(), study, workdir=True)


if __name__ == "__main__":
    main()
