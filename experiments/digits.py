"""Trains a classifier on cluttered images, and scores it.

pgbm-digits --workdir=DIR [--dataset=demo] [--model=robust-pgbm]

Without --model, the demo and your own small images get robust-pgbm, and all else supervised-pgbm.
Settings that are not given come from the preset, which may differ from the defaults shown here.
"""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from scipy import ndimage

from pgbm_experiments.common import cli
from pgbm_jax import plots
from pgbm_jax.classifiers import CATALOGUE, Classifier, Settings, figures, recipe
from pgbm_jax.classifiers.settings import FOR_GAUSSIAN_UNITS, ROBUST, default_model, spelt_out
from pgbm_jax.data import UNLABELLED, VARIATIONS, Dataset, load_dataset
from pgbm_jax.data.encoding import Encoding
from pgbm_jax.evaluation import error_percent, ink_auc
from pgbm_jax.inference import annealed_log_partition
from pgbm_jax.storage import disk
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import log, warn
from pgbm_jax.workdir import Workdir

# Whose flagfiles a model reads before its own.
_INHERITS = {"rbm-fs": "rbm", "rbm-dn1": "rbm", "imrbm": "rbm", "discrbm": "rbm", "conv-pgbm": "cnn", "blur-cnn": "cnn"}
# Presets with a folder for each of some data sets.
FAMILIES = {"authors": ("back-rand", "back-image"), "paper": VARIATIONS}
# Persistent CD keeps long chains on the data, but gives worse features than CD-1, and needs a low rate.
_PERSISTENT_CD = {"negative": "pcd", "negative_steps": 3, "sampled_share": 0.0, "learning_rate": 0.004}
_EXTRAS: dict[str, Callable[[Settings], bool]] = {
    "likelihood_rows": lambda settings: settings.parts().features.has_energy,
    "persistent_samples": lambda settings: "pretrain_negative" in settings.stored(),
}
_EXAMPLES_SHOWN = 14
_ROWS_FOR_AUC = 5000  # Millions of pixels already.
_BLUR_PIXELS = 1  # The deviation of the blur that the switches are compared with.
# Annealed importance sampling: log Z is shared by all rows, so its run is longer than that of each clamped row.
_ANNEALING_STEPS = 5000
_CLAMPED_ANNEALING: dict[str, Any] = {"chains": 10, "steps": 500}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The data, and the classifier's settings."""

    key_flags: ClassVar = (
        *("dataset", "data_dir", "labels", "preset", "likelihood_rows"),
        *("model", "hidden", "pretrain_hidden", "visible", "open_gate"),
        *("epochs", "pretrain_epochs", "learning_rate", "seed"),
    )
    dataset: str = setting("demo", f"demo, {', '.join(VARIATIONS)}, tfds:NAME, or a path.")
    data_dir: str = setting("", "Where named data sets are. By default $PGBM_DATA_DIR.")
    data_seed: int = setting(0, "Decides generated clutter, and the parts that are split off.")
    labels: int = setting(0, "If above 0, keep only this many training labels, evenly over the classes.")
    preset: str = setting(
        "auto",
        "Whose tuned settings to use: by default the data set's, and demo's for a path.",
        choices=(
            "auto",
            "demo",
            *VARIATIONS,
            *FAMILIES,
            *(f"{one}-{name}" for one, sets in FAMILIES.items() for name in sets),
        ),
    )
    likelihood_rows: int = setting(0, "If above 0, estimate the log-likelihood of this many test rows by annealing.")
    persistent_samples: bool = setting(False, "Train a second model by persistent CD, for the figure of samples.")
    classifier: Settings = group(Settings())
    launch: cli.Launch = group(cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = cli.configured(Config(), given)
    preset = _preset(config)
    model = given.get("model") or _default_model(config, preset)
    own = (_INHERITS.get(model, ""), model)
    few = ("few-labels", *(f"{name}-few-labels" for name in own)) if config.labels else ()
    quick = (f"{model}-quick",) if config.dataset == "demo" else ()  # A user's own data has the demo's preset too.
    values = cli.read_presets(Config(), preset, "common", *own, *few, *quick)
    if given.get("visible") == "gaussian":
        values |= FOR_GAUSSIAN_UNITS
    config = cli.configured(Config(), given, values | {"model": model})
    given = spelt_out(config.classifier, given)
    classifier = configs.updated(config.classifier, given)
    cli.refuse_unused(classifier, given)
    configs.check(classifier)
    return dataclasses.replace(config, preset=preset, classifier=classifier)


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    configs.check(config)
    _check_extras(config)
    config.launch.start()
    settings = config.classifier
    bounded = not settings.parts().features.is_gaussian
    whole = load_dataset(config.dataset, data_dir=config.data_dir, seed=config.data_seed, bounded=bounded)
    data = whole.keeping_labels(config.labels, settings.seed) if config.labels else whole
    known = Encoding(data.scale, data.channels_first, data.dtype)
    untrained = recipe.untrained(settings, data.train.x, data.classes, known)
    identity = {"command": "pgbm-digits", "data": whole.digest(), "labels": config.labels, **settings.stored()}
    with config.launch.workdir(workdir, identity, settings.unused()) as folder:
        sizes = f"{len(data.train.x):,} training, {len(data.valid.x):,} validation and {len(data.test.x):,} test rows"
        log.info("Data: %s; %s.%s", data.source, sizes, "".join(f"\n{note}" for note in data.notes))
        classifier = recipe.fit(
            dataclasses.replace(untrained, resizes=data.resized), data.train, data.valid, folder, warn
        )
        for_samples = _trained_by_persistent_cd(untrained, data) if config.persistent_samples else None
        config.launch.part()
        if not folder.writes:
            return {}
        classifier.save(folder)
        scores = _score(classifier, data, folder)
        if config.likelihood_rows:
            scores |= _likelihood(classifier, data.test.x[: config.likelihood_rows])
        chosen = {"choice": classifier.choice} if classifier.choice else {}
        _draw(classifier, for_samples, data, folder)
        results = folder.finish({**_description(config, data), "data_digest": identity["data"], **chosen, **scores})
    _summarise(results, folder.path)
    return results


def _default_model(config: Config, preset: str) -> str:
    """A variation's preset is for the paper's model. Otherwise the kind of data decides, and no other flag."""
    if preset != "demo":
        return Settings().model
    if config.dataset in ("demo", "mnist", *VARIATIONS):
        return ROBUST
    data = load_dataset(config.dataset, data_dir=config.data_dir, seed=config.data_seed, bounded=False)
    return default_model(data.train.x, Settings().model)


def _check_extras(config: Config) -> None:
    """Refuses further results that the model cannot give."""
    for name, is_able in _EXTRAS.items():
        if getattr(config, name) and not is_able(config.classifier):
            able = ", ".join(model for model in CATALOGUE if is_able(Settings(model=model)))
            raise ValueError(
                f"The model (--model={config.classifier.model}) does not use --{name}. "
                f"Leave it out, or choose one that does: --model={able}."
            )


def _preset(config: Config) -> str:
    if config.preset == "auto":
        return config.dataset if config.dataset in VARIATIONS else "demo"
    if not (sets := FAMILIES.get(config.preset)):
        return config.preset
    if config.dataset in VARIATIONS and config.dataset not in sets:
        raise ValueError(f"--preset={config.preset} covers {' and '.join(sets)}, and not {config.dataset}.")
    return f"{config.preset}-{config.dataset if config.dataset in sets else sets[0]}"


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
        "settings": cli.recorded(config),
    }


def _score(classifier: Classifier, data: Dataset, folder: Workdir) -> dict[str, float]:
    valid, test = (classifier.predict_proba(part.x).argmax(1) for part in (data.valid, data.test))
    with disk.replacing(folder.path / "predictions.npy") as partial, partial.open("wb") as file:
        np.save(file, data.classes[test])
    scores = {"valid_error": error_percent(valid, data.valid.y), "test_error": error_percent(test, data.test.y)}
    if (figures.is_point_wise(classifier) or classifier.parts.features.restores) and data.clean_test is not None:
        x = data.test.x[:_ROWS_FOR_AUC]
        clean = data.clean_test[:_ROWS_FOR_AUC]
        scores["switch_auc"] = ink_auc(classifier.switches(x), x, clean)
        scores["blur_auc"] = ink_auc(ndimage.gaussian_filter(x, _BLUR_PIXELS, axes=(1, 2)), x, clean)
    return {name: round(score, 4) for name, score in scores.items()}


def _likelihood(classifier: Classifier, x: np.ndarray) -> dict[str, float]:
    """The mean log P(v) by annealed importance sampling (Neal, 2001), and its standard error."""
    keys = jax.random.split(jax.random.key(classifier.settings.seed))
    free = annealed_log_partition(keys[0], *classifier.energy, steps=_ANNEALING_STEPS)
    clamped = annealed_log_partition(keys[1], *classifier.energy, {"v": classifier.inputs(x)}, **_CLAMPED_ANNEALING)
    error = np.sqrt(free.error**2 + (clamped.error**2).sum() / len(x) ** 2)
    return {"log_likelihood": float(clamped.value.mean() - free.value), "log_likelihood_error": float(error)}


def _trained_by_persistent_cd(untrained: Classifier, data: Dataset) -> Classifier:
    log.info("Training a second model by persistent CD, for the figure of samples.")
    settings = configs.updated(untrained.settings, spelt_out(untrained.settings, _PERSISTENT_CD))
    start = dataclasses.replace(untrained, settings=settings)
    return recipe.fit_energy(start, data.train, data.valid, say=warn)


def _draw(classifier: Classifier, for_samples: Classifier | None, data: Dataset, folder: Workdir) -> None:
    x = data.test.x[:: max(1, len(data.test.x) // _EXAMPLES_SHOWN)][:_EXAMPLES_SHOWN]
    key = jax.random.key(0)
    drawn = {"filters": figures.filters(classifier), "learning_curves": plots.learning_curves(folder.history)}
    if classifier.parts.features.has_energy:
        drawn["samples"] = figures.samples(key, for_samples or classifier, x)
        drawn["inpainting"] = figures.inpainting(key, classifier, x)
    if for_samples:
        drawn["samples"].suptitle("Chains of a second model, trained by persistent CD")
    if classifier.is_gated:
        drawn["switches"] = figures.switches(classifier, x)
    folder.save_figures(drawn)


def _summarise(results: Mapping[str, Any], path: Path) -> None:
    print(f"{results['model']} on {results['data_source']}")
    if "choice" in results:
        print(f"It chose {results['choice']}.")
    print(f"Validation error {results['valid_error']:.2f}%, test error {results['test_error']:.2f}%")
    if "switch_auc" in results:
        print(
            f"Ink against clutter: AUC {results['switch_auc']:.3f} by the switches, {results['blur_auc']:.3f} by a blur"
        )
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {path}")


def main() -> None:
    """The pgbm-digits command."""
    cli.train("pgbm-digits", __doc__, Config(), configure, run)


if __name__ == "__main__":
    main()
