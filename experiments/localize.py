"""Learns to find the objects in folders of photographs, without boxes, and scores that where there are boxes.

pgbm-localize --images=DIR --workdir=DIR [--annotations=DIR] [--classes=A,B] [--features=cdbn]

Settings that are not given come from the preset, which may differ from the defaults shown here.
"""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pgbm_experiments import _cli
from pgbm_experiments._cli import log
from pgbm_jax import _settings, plots
from pgbm_jax._settings import group, setting
from pgbm_jax.data import caltech, images
from pgbm_jax.localisation import Localiser, LocaliserSettings, figures, fit_localiser
from pgbm_jax.localisation.recipe import check_settings
from pgbm_jax.localisation.scoring import score_localiser
from pgbm_jax.networks.dinov2 import backbone_folder
from pgbm_jax.workdir import Workdir

_FEW_CLASSES = 5
_EXAMPLES_SHOWN = 18


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The photographs, and the localiser's settings."""

    images: str = setting("", "A folder of class folders, or of the images of one class.")
    annotations: str = setting("", "A folder of Caltech-101's annotations, to score the boxes with.")
    classes: tuple[str, ...] = setting((), "The classes to use. By default all.")
    train_per_class: int = setting(30, "Training images of each class. The others are scored.", least=1)
    background: str = setting("", "Photographs with no object. By default BACKGROUND_Google under --images, if there.")
    moved_images: int = setting(505, "How many of the scored images are also scored pasted on a larger canvas.")
    preset: str = setting(
        "auto",
        "Whose tuned settings to use: by default by the features and the number of classes.",
        choices=("auto", "few-classes", "many-classes", "dinov2", "paper"),
    )
    localiser: LocaliserSettings = group(LocaliserSettings())
    launch: _cli.Launch = group(_cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = _cli.configured(Config(), given)
    preset = config.preset
    if preset == "auto" and config.localiser.features == "dinov2":
        preset = "dinov2"
    elif preset == "auto":
        preset = "few-classes" if len(_classes(config)) <= _FEW_CLASSES else "many-classes"
    return _settings.updated(config, {**_cli.read_presets(Config(), "localize", preset), **given, "preset": preset})


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    _settings.check(config)
    config.launch.start()
    settings, classes = config.localiser, _classes(config)
    check_settings(settings, len(classes))
    if settings.features == "dinov2":
        backbone_folder(settings.backbone)
    split = caltech.split_classes(classes, config.train_per_class, seed=settings.seed, most_test=None)
    backgrounds, training = _backgrounds(config), caltech.flattened(split.train)[0]
    images.check_images([*caltech.flattened(classes)[0], *backgrounds])
    true_boxes = caltech.read_boxes(Path(config.annotations).expanduser(), split.test) if config.annotations else {}
    notes = _notes(config, split, true_boxes)
    identity = {
        "command": "pgbm-localize",
        "classes": list(classes),
        "train_per_class": config.train_per_class,
        **_settings.flatten(settings),
        "data": caltech.digest_files([*training, *backgrounds]),
    }
    with config.launch.workdir(workdir, identity) as folder:
        sizes = f"{len(classes)} classes, {len(training):,} training images and {len(backgrounds)} backgrounds"
        log.info("Data: %s.%s", sizes, "".join(f"\nWarning: {note}" for note in notes))
        localiser = fit_localiser(settings, split.train, backgrounds, folder, cache=folder.cache("tokens"))
        if not folder.writes:
            return {}
        localiser.save(folder)
        scores = score_localiser(localiser, *split, true_boxes, config.moved_images) if true_boxes else {}
        _draw(localiser, split, true_boxes, folder)
        description = {"command": "pgbm-localize", "data_source": f"{config.images}: {sizes}", "data_notes": notes}
        results = folder.finish({**description, "seed": settings.seed, "settings": _settings.flatten(config), **scores})
    _summarise(results, folder.path)
    return results


def _classes(config: Config) -> caltech.Classes:
    _cli.require({"images": config.images}, "images")
    return caltech.object_classes(Path(config.images).expanduser(), config.classes)


def _backgrounds(config: Config) -> list[Path]:
    folder = Path(config.background or Path(config.images, caltech.BACKGROUND)).expanduser()
    found = images.list_images(folder) if folder.is_dir() else []
    if config.background and not found:
        raise ValueError(f"The background {folder} is not a folder of images.")
    return found if config.localiser.features == "cdbn" else []


def _notes(config: Config, split: caltech.Split, true_boxes: Mapping[Path, np.ndarray]) -> list[str]:
    wanted, held_out = config.train_per_class, caltech.flattened(split.test)[0]
    small = {name: len(files) for name, files in split.train.items() if len(files) < wanted}
    notes = [
        f"{name} has only {count} images, fewer than {wanted}, and is used whole." for name, count in small.items()
    ]
    if config.annotations and not held_out:
        notes.append("Every image is trained on, so none is scored.")
    elif config.annotations and not true_boxes:
        raise ValueError(f"{config.annotations} has no annotation for any held-out image, such as {held_out[0]}.")
    elif config.annotations and (missing := [str(path) for path in held_out if path not in true_boxes]):
        notes.append(
            f"The annotation is missing for {len(missing)} images, which are not scored: {', '.join(missing[:10])}"
        )
    return notes


def _draw(localiser: Localiser, split: caltech.Split, true_boxes: Mapping[Path, np.ndarray], folder: Workdir) -> None:
    paths = caltech.flattened(split.test)[0] or caltech.flattened(split.train)[0]
    shown = paths[:: max(1, len(paths) // _EXAMPLES_SHOWN)][:_EXAMPLES_SHOWN]
    drawn = {
        "switches": figures.switch_maps(localiser, shown, true_boxes),
        "learning_curves": plots.learning_curves(folder.history),
    }
    if not localiser.backbone:
        drawn |= {"first_filters": figures.first_filters(localiser), "gate_filters": figures.gate_filters(localiser)}
    folder.save_figures(drawn)


def _summarise(results: Mapping[str, Any], path: Path) -> None:
    if "mean_iou" in results:
        print(f"On {results['images']:,} images that were not trained on:")
        for name, scores in {"model": results, **results["baselines"]}.items():
            print(f"  {name.replace('_', ' '):15} mean IoU {scores['mean_iou']:.3f}, CorLoc {scores['corloc']:.1f}")
    if "moved" in results:
        across, down = results["moved"]["centre_correlation"]
        print(f"Moved: mean IoU {results['moved']['mean_iou']:.3f}, centres correlate at {across:.2f} and {down:.2f}")
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {path}")


def main() -> None:
    """The pgbm-localize command."""
    _cli.main(__doc__, Config(), lambda given, workdir: run(configure(**given), workdir), workdir=True)


if __name__ == "__main__":
    main()
