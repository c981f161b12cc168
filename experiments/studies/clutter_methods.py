"""The methods of the clutter study: the robust PGBM, its open gate, and its peers."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from pgbm_experiments.common.launch import Launch
from pgbm_experiments.studies.clutter_cases import TestSet
from pgbm_experiments.studies.harness import Scores
from pgbm_experiments.studies.restoring_peers import reweighted_pca, robust_pca
from pgbm_jax.classifiers import Classifier, Settings, load_classifier, recipe
from pgbm_jax.data import Dataset, Part, clutter
from pgbm_jax.data.unseen_clutter import KINDS, Kind
from pgbm_jax.estimators import PGBMRestorer
from pgbm_jax.evaluation import error_percent
from pgbm_jax.support import configs
from pgbm_jax.support.progress import log

_MEDIAN_SIDE = 3


class Found(NamedTuple):
    """What a method makes of a test set. A peer restores at each of its settings, and is scored at the best."""

    labels: np.ndarray | None
    restorations: Sequence[np.ndarray] = ()
    switches: np.ndarray | None = None


@dataclasses.dataclass
class Trainer:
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
        network = configs.flatten(self.settings)
        most = network["conv_most_updates"] * network["conv_batch_size"]
        count = min(most, network["conv_epochs"] * len(y))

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
            identity = {"data": self.data.digest(), **settings.stored()}
            with Launch().workdir(self.root / name, identity, settings.unused()) as folder:
                if not (folder.path / "results.json").exists():
                    start = recipe.untrained(settings, self.data.train.x, self.data.classes)
                    recipe.fit(start, train(), self.data.valid, folder).save(folder)
                    log.info("%s trained in %.0f s.", name, folder.finish({})["train_seconds"])
            self.trained[name] = load_classifier(self.root / name)
            if choice := self.trained[name].choice:
                log.info("%s has %s.", name, choice)
        return self.trained[name]


def _gate(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    gate, started = trainer.gate("gate"), time.perf_counter()
    labels, switches, restored = gate.explain(x)
    seconds = time.perf_counter() - started
    log.info("%s: %.1f s, or %.1f ms an image.", case, seconds, 1000 * seconds / len(x))
    return Found(labels, [restored], switches)


def _open_gate(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    return Found(trainer.gate("open-gate", robust_open_gate=True).predict(x), [x])


def _cnn(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    return Found(trainer.cnn("cnn", ()).predict(x))


def _median(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    filtered = ndimage.median_filter(x, _MEDIAN_SIDE, axes=(1, 2))
    return Found(trainer.cnn("cnn", ()).predict(filtered), [filtered])


def _cnn_on_random(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    def random(rng: np.random.Generator, images: np.ndarray) -> np.ndarray:
        return clutter.random_layers(rng, images.reshape(*images.shape[:3], -1)).reshape(images.shape)

    return Found(trainer.cnn("cnn-on-random", [random] * 2).predict(x))


def _cnn_on_others(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    left_out = case.removeprefix("half ")
    if left_out not in KINDS:
        return _cnn_on_all(trainer, case, x)
    others = [kind for name, kind in KINDS.items() if name != left_out]
    return Found(trainer.cnn(f"cnn-without-{left_out}", others).predict(x))


def _cnn_on_all(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    return Found(trainer.cnn("cnn-on-all", list(KINDS.values())).predict(x))


def _unlabelled(trainer: Trainer, case: str, x: np.ndarray) -> Found:
    return Found(None, [trainer.restorer.transform(x)])


def _linear(restore: Callable[..., Any], choices: Sequence[float], trainer: Trainer, case: str, x: np.ndarray) -> Found:
    train, rows = (images.reshape(len(images), -1) for images in (trainer.data.train.x, x))
    return Found(None, [restore(train, rows, choice).reshape(x.shape) for choice in choices])


METHODS: dict[str, Callable[[Trainer, str, np.ndarray], Found]] = {
    "gate": _gate,
    "open-gate": _open_gate,
    "cnn": _cnn,
    "median": _median,
    "cnn-on-others": _cnn_on_others,
    "cnn-on-all": _cnn_on_all,
    "cnn-on-random": _cnn_on_random,
    "unlabelled": _unlabelled,
    "robust-pca": functools.partial(_linear, robust_pca, (0.7, 1.4)),
    "reweighted-pca": functools.partial(_linear, reweighted_pca, (16, 48)),
}


def score(method: str, trainer: Trainer, tests: dict[str, TestSet]) -> Scores:
    """For each test set the percent error, and for a method that restores, the PSNR and the percent switched off."""
    scores: Scores = {}
    for name, test in tests.items():
        labels, restorations, switches = METHODS[method](trainer, name, test.x)
        row = scores[name] = {}
        if labels is not None:
            row[method] = error_percent(labels, test.labels)
        if restorations and test.clean is not None:
            row[f"{method}, PSNR"] = max(psnr(restored, test.clean) for restored in restorations)
        if switches is not None:
            row[f"{method}, switched off"] = 100 * float((switches < 0.5).mean())
    return scores


def psnr(images: np.ndarray, clean: np.ndarray) -> float:
    """Of the mean squared error over all images, in dB. The mean of each image's own PSNR would be higher."""
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.mean((images - clean) ** 2)))
