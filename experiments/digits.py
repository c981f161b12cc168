"""Trains a classifier on cluttered images, and scores it.

pgbm-digits --workdir=DIR [--dataset=demo] [--model=supervised-pgbm]

Settings that are not given come from the preset, which may differ from the defaults shown here.
"""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import ndimage

from pgbm_experiments import _cli
from pgbm_experiments._cli import log
from pgbm_jax import _files, _settings, plots
from pgbm_jax._settings import group, setting
from pgbm_jax.classifiers import Classifier, Settings, Training, convolutional, figures, fit_classifier
from pgbm_jax.classifiers.energies import RBMS
from pgbm_jax.classifiers.recipe import check_settings
from pgbm_jax.classifiers.settings import FOR_GAUSSIAN_UNITS
from pgbm_jax.data import UNLABELLED, VARIATIONS, Dataset, load_dataset
from pgbm_jax.evaluation import error_percent, ink_auc
from pgbm_jax.inference import annealed_log_partition
from pgbm_jax.workdir import Workdir

_BUILDS_ON = {"rbm-fs": "rbm", "imrbm": "rbm", "discrbm": "rbm", "conv-pgbm": "cnn"}
_CONVOLUTIONAL_NAMES = {"epochs": "conv_epochs", "pretrain_epochs": "conv_gate_epochs"}
_AUTHORS_SETS = ("back-rand", "back-image")
_EXAMPLES_SHOWN, _ROWS_FOR_AUC = 14, 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The data, and the classifier's settings."""

    dataset: str = setting("demo", f"demo, {', '.join(VARIATIONS)}, tfds:NAME, or a path.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    data_seed: int = setting(0, "Decides generated clutter, and the parts that are split off.")
    labels: int = setting(0, "If above 0, keep only this many training labels, evenly over the classes.")
    preset: str = setting(
        "auto",
        "Whose tuned settings to use: by default the data set's, and demo's for a path.",
        choices=("auto", "demo", *VARIATIONS, "authors", *(f"authors-{name}" for name in _AUTHORS_SETS)),
    )
    likelihood_rows: int = setting(0, "If above 0, estimate the log-likelihood of this many test rows by annealing.")
    classifier: Settings = group(Settings())
    launch: _cli.Launch = group(_cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = _cli.configured(Config(), given)
    preset, model = _preset(config), config.classifier.model
    few = ("few-labels", f"{model}-few-labels") if config.labels else ()
    values = _cli.read_presets(Config(), preset, "common", _BUILDS_ON.get(model, ""), model, *few)
    if given.get("visible") == "gaussian":
        values |= FOR_GAUSSIAN_UNITS
    if model in RBMS:  # The RBM is then the model, so --epochs and the like are its own.
        given |= {f"pretrain_{name}": given[name] for name in _settings.flatten(Training()) if name in given}
        given |= {"pretrain_hidden": sum(given["hidden"])} if "hidden" in given else {}
    if model in convolutional.MODELS:
        given = {own: given[name] for name, own in _CONVOLUTIONAL_NAMES.items() if name in given} | given
    return _settings.updated(config, {**values, **given, "preset": preset})


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    _settings.check(config)
    config.launch.start()
    settings = config.classifier
    if config.likelihood_rows and settings.model == "cnn":
        raise ValueError("likelihood_rows needs a model with an energy, and cnn has none.")
    bounded = settings.pretraining.visible != "gaussian"
    whole = load_dataset(config.dataset, data_dir=config.data_dir, seed=config.data_seed, bounded=bounded)
    data = whole.keeping_labels(config.labels, settings.seed) if config.labels else whole
    check_settings(settings, data.train.x.shape[1:])
    identity = {
        "command": "pgbm-digits",
        "data": whole.digest(),
        "labels": config.labels,
        **_settings.flatten(settings),
    }
    with config.launch.workdir(workdir, identity) as folder:
        sizes = f"{len(data.train.x):,} training, {len(data.valid.x):,} validation and {len(data.test.x):,} test rows"
        log.info("Data: %s; %s.%s", data.source, sizes, "".join(f"\n{note}" for note in data.notes))
        classifier = fit_classifier(settings, data.train, data.valid, data.classes, folder)
        classifier = dataclasses.replace(classifier, resizes=data.resized)
        if not folder.writes:
            return {}
        classifier.save(folder)
        scores = _score(classifier, data, folder)
        if config.likelihood_rows:
            scores |= _likelihood(classifier, data.test.x[: config.likelihood_rows])
        _draw(classifier, data, folder)
        results = folder.finish({**_description(config, data), **scores})
    _summarise(results, folder.path)
    return results


def _preset(config: Config) -> str:
    if config.preset == "auto":
        return config.dataset if config.dataset in VARIATIONS else "demo"
    if config.preset != "authors":
        return config.preset
    if config.dataset in VARIATIONS and config.dataset not in _AUTHORS_SETS:
        raise ValueError(f"--preset=authors covers {' and '.join(_AUTHORS_SETS)}, and not {config.dataset}.")
    return f"authors-{config.dataset if config.dataset in _AUTHORS_SETS else _AUTHORS_SETS[0]}"


def _description(config: Config, data: Dataset) -> dict[str, Any]:
    labelled = int((data.train.y != UNLABELLED).sum())
    return {
        "command": "pgbm-digits",
        "model": config.classifier.model,
        "dataset": config.dataset,
        "data_source": data.source,
        "data_notes": list(data.notes),
        "labels": labelled if labelled < len(data.train.y) else None,
        "seed": config.classifier.seed,
        "settings": _settings.flatten(config),
    }


def _score(classifier: Classifier, data: Dataset, folder: Workdir) -> dict[str, float]:
    valid, test = (classifier.predict_proba(part.x).argmax(1) for part in (data.valid, data.test))
    with _files.replacing(folder.path / "predictions.npy") as partial, partial.open("wb") as file:
        np.save(file, data.classes[test])
    scores = {"valid_error": error_percent(valid, data.valid.y), "test_error": error_percent(test, data.test.y)}
    if classifier._has_point_wise_switches and data.clean_test is not None:
        x, clean = data.test.x[:_ROWS_FOR_AUC], data.clean_test[:_ROWS_FOR_AUC]
        scores["switch_auc"] = ink_auc(classifier.switches(x), x, clean)
        scores["blur_auc"] = ink_auc(ndimage.gaussian_filter(x, (0, 1, 1)), x, clean)
    return {name: round(score, 4) for name, score in scores.items()}


def _likelihood(classifier: Classifier, x: np.ndarray) -> dict[str, float]:
    keys = jax.random.split(jax.random.key(classifier.settings.seed))
    free = annealed_log_partition(keys[0], *classifier.energy, steps=5000)
    clamped = annealed_log_partition(keys[1], *classifier.energy, {"v": classifier._rows(x)}, chains=10, steps=500)
    error = np.sqrt(free.error**2 + (clamped.error**2).sum() / len(x) ** 2)
    return {"log_likelihood": float(clamped.value.mean() - free.value), "log_likelihood_error": float(error)}


def _draw(classifier: Classifier, data: Dataset, folder: Workdir) -> None:
    x, key = data.test.x[:: max(1, len(data.test.x) // _EXAMPLES_SHOWN)][:_EXAMPLES_SHOWN], jax.random.key(0)
    drawn = {"filters": figures.filters(classifier), "learning_curves": plots.learning_curves(folder.history)}
    if "energy" in classifier.params:
        drawn |= {"samples": figures.samples(key, classifier, x), "inpainting": figures.inpainting(key, classifier, x)}
    if classifier.is_gated:
        drawn["switches"] = figures.switches(classifier, x)
    folder.save_figures(drawn)


def _summarise(results: Mapping[str, Any], path: Path) -> None:
    print(f"{results['model']} on {results['data_source']}")
    print(f"Validation error {results['valid_error']:.2f}%, test error {results['test_error']:.2f}%")
    if "switch_auc" in results:
        print(
            f"Ink against clutter: AUC {results['switch_auc']:.3f} by the switches, {results['blur_auc']:.3f} by a blur"
        )
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {path}")


def main() -> None:
    """The pgbm-digits command."""
    _cli.main(__doc__, Config(), lambda given, workdir: run(configure(**given), workdir), workdir=True)


if __name__ == "__main__":
    main()
