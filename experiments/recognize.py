"""Learns to recognise the classes of photographs, cropped or not, and scores that over random splits.

pgbm-recognize --images=DIR --workdir=DIR [--train_per_class=30] [--encoder=rbm] [--crop=none|centre|DIR]

Settings that are not given come from the encoder's preset, which may differ from the defaults shown here.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from pgbm_experiments import _cli
from pgbm_experiments._cli import log
from pgbm_jax import _settings, plots
from pgbm_jax._settings import group, setting
from pgbm_jax.data import caltech, images
from pgbm_jax.localisation import Localiser, load_localiser
from pgbm_jax.networks.dinov2 import backbone_folder
from pgbm_jax.recognition import EncoderSettings, SplitScore, fit_encoder, fit_recogniser
from pgbm_jax.recognition.encoder import check_settings
from pgbm_jax.recognition.recogniser import digest_model

_CROP_SHARES = {"none": 1.0, "centre": 0.9}
# The encoder learns from so few of the first split's images that runs at 15 and at 30 a class share it.
_ENCODER_IMAGES_PER_CLASS = 15
_CLASSES_SHOWN = 15


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The photographs, the protocol, and the encoder's settings."""

    images: str = setting("", "A folder of class folders.")
    classes: tuple[str, ...] = setting((), "The classes to use. By default all.")
    train_per_class: int = setting(30, "Training images of each class. Up to 50 others are tested.", least=1)
    splits: int = setting(5, "How many random splits are scored.", least=1)
    crop: str = setting("none", "none, centre (90% of each side), or the workdir of pgbm-localize.")
    encoding: EncoderSettings = group(EncoderSettings())
    launch: _cli.Launch = group(_cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = _cli.configured(Config(), given)
    return _settings.updated(config, {**_cli.read_presets(Config(), "recognize", config.encoding.encoder), **given})


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    _settings.check(config)
    config.launch.start()
    settings, crop, classes = config.encoding, _crop(config.crop), _classes(config)
    check_settings(settings)
    if settings.encoder == "dinov2":
        backbone_folder(settings.backbone)
    images.check_images(paths := caltech.flattened(classes)[0])
    splits = [
        caltech.split_classes(classes, config.train_per_class, seed=settings.seed, index=at)
        for at in range(config.splits)
    ]
    unlabelled = [path for files in splits[0].train.values() for path in files[:_ENCODER_IMAGES_PER_CLASS]]
    identity = {
        "command": "pgbm-recognize",
        "classes": list(classes),
        "train_per_class": config.train_per_class,
        "splits": config.splits,
        "crop": f"the localiser {digest_model(crop.params, crop._metadata())}"
        if isinstance(crop, Localiser)
        else config.crop,
        **_settings.flatten(settings),
        "data": caltech.digest_files(unlabelled),
        "images": caltech.digest_files(paths),
    }
    with config.launch.workdir(workdir, identity) as folder:
        log.info("Data: %s.", source := f"{config.images}: {len(classes)} classes and {len(paths):,} images")
        encoder = fit_encoder(settings, unlabelled, folder, cache=folder.cache("tokens"))
        if not folder.writes:
            return {}
        recogniser, scores = fit_recogniser(encoder, crop, splits, cache=folder.cache("features"))
        recogniser.save(folder)
        accuracies = _accuracies(scores, recogniser.classes)
        hardest = dict(sorted(accuracies["class_accuracies"].items(), key=lambda item: item[1])[:_CLASSES_SHOWN])
        chart = plots.bars({"The hardest classes": {"": hardest}}, "accuracy (%)")
        folder.save_figures({"classes": chart, "learning_curves": plots.learning_curves(folder.history)})
        description = {
            "command": "pgbm-recognize",
            "data_source": source,
            "data_digest": identity["images"],
            "seed": settings.seed,
        }
        kind = f"{crop.settings.features} localiser" if isinstance(crop, Localiser) else config.crop
        results = folder.finish({**description, "crop": kind, "settings": _settings.flatten(config), **accuracies})
    print(f"Accuracy {results['accuracy']:.1f}% +- {results['accuracy_std']:.1f} over {config.splits} splits")
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {folder.path}")
    return results


def _crop(crop: str) -> Localiser | float:
    if crop in _CROP_SHARES:
        return _CROP_SHARES[crop]
    try:
        return load_localiser(crop)
    except (OSError, ValueError) as error:
        raise ValueError(f"--crop must be none, centre or the workdir of a finished localiser. {error}") from error


def _classes(config: Config) -> caltech.Classes:
    _cli.require({"images": config.images}, "images")
    classes = caltech.object_classes(Path(config.images).expanduser(), config.classes)
    if len(classes) < 2:
        raise ValueError(f"{config.images} has a single class, and two are needed.")
    if small := [f"{name} has {len(files)}" for name, files in classes.items() if len(files) <= config.train_per_class]:
        wanted = f"{config.train_per_class} to train on and one to test"
        raise ValueError(
            f"Each class needs {config.train_per_class + 1} images, {wanted}, but {', '.join(small[:10])}."
        )
    return classes


def _accuracies(scores: list[SplitScore], classes: tuple[str, ...]) -> dict[str, Any]:
    table = np.stack([score.class_accuracies for score in scores])
    return {
        "accuracy": round(float(table.mean()), 3),
        "accuracy_std": round(float(table.mean(1).std(ddof=len(table) > 1)), 3),
        "split_accuracies": table.mean(1).round(3).tolist(),
        "split_costs": [score.cost for score in scores],
        "class_accuracies": dict(zip(classes, table.mean(0).round(2).tolist(), strict=True)),
    }


def main() -> None:
    """The pgbm-recognize command."""
    _cli.main(__doc__, Config(), lambda given, workdir: run(configure(**given), workdir), workdir=True)


if __name__ == "__main__":
    main()
