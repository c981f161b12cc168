"""Learns to find the objects in folders of photographs, without boxes, and scores that where there are boxes.

pgbm-localize --images=DIR --workdir=DIR [--features=cdbn] [--output=DIR] [--annotations=PATH] [--classes=A,B]

Settings that are not given come from the preset, which may differ from the defaults shown here.
"""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pgbm_experiments import predict
from pgbm_experiments.common import cli, photo_folders
from pgbm_experiments.common.photo_folders import Photographs
from pgbm_jax import plots
from pgbm_jax.data import annotations, caltech, images
from pgbm_jax.localisation import Localiser, LocaliserSettings, figures, fit_localiser
from pgbm_jax.localisation.localiser import untrained
from pgbm_jax.localisation.object_scoring import ObjectScorer
from pgbm_jax.localisation.scoring import score_localiser
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import Say, log, some, warn
from pgbm_jax.vision import backbones
from pgbm_jax.workdir import Workdir

_EXAMPLES_SHOWN = 18
_PRESETS = ("paper", "paper-many-classes", "dinov2", "objects")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The photographs, and the localiser's settings."""

    key_flags: ClassVar = (
        *("images", "annotations", "output", "classes", "train_per_class"),
        *("preset", "features", "backbone", "gate", "epochs", "seed"),
    )
    images: str = setting("", "A folder of class folders, of the images of one class, or of train/ and test/.")
    annotations: str = setting(
        "", "To score with: a folder of masks, VOC's XML or Caltech-101's files, or COCO's JSON."
    )
    output: str = setting("", "A folder for the masks, boxes and cut-outs of all --images, as pgbm-predict writes.")
    classes: tuple[str, ...] = setting((), "The classes to use. By default all.")
    train_per_class: int = setting(30, "Training images of each class, or all of train/. Others are scored.", least=1)
    moved_images: int = setting(505, "How many of the scored images are also scored pasted on a larger canvas.")
    preset: str = setting(
        "auto",
        "Whose tuned settings to use: by default by the features and the number of classes.",
        choices=("auto", *_PRESETS),
    )
    localiser: LocaliserSettings = group(LocaliserSettings())
    launch: cli.Launch = group(cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = cli.configured(Config(), given)
    preset = _suited_preset(config, given.get("gate")) if config.preset == "auto" else config.preset
    features = given.get("features", "cdbn" if preset.startswith("paper") else "dinov2")
    if config.preset != "auto" and preset.startswith("paper") != (features == "cdbn"):
        raise ValueError(f"--preset={preset} does not suit --features={features}. Leave one out.")
    # paper.flags suits only one class. Several classes get the defaults, so paper-many-classes needs no file.
    files = () if preset == "paper" and _class_count(config) > 1 else (preset, f"{preset}-{features}")
    values = cli.read_presets(Config(), "localize", *files) | photo_folders.defaults_for(config.images, config.classes)
    config = dataclasses.replace(cli.configured(Config(), given, values), preset=preset)
    cli.refuse_unused(config.localiser, given)
    if "moved_images" in given and not config.annotations:
        warn("--moved_images is not used without --annotations, since nothing is scored.")
    return config


def _suited_preset(config: Config, gate: str | None) -> str:
    """The features, the gate if one is named, and the number of classes decide, and no other flag."""
    if gate == "objects":
        return "objects"
    count = _class_count(config)
    if source := backbones.CATALOGUE.get(config.localiser.features):
        is_one_folder = count == 1 and not config.classes  # That is taken for unrelated photographs.
        return "objects" if source.attends and is_one_folder and not gate else "dinov2"
    return "paper" if count == 1 else "paper-many-classes"


def _class_count(config: Config) -> int:
    """0 if neither --classes nor a folder tells. `run` refuses a folder that is missing."""
    if config.classes or not (config.images and Path(config.images).expanduser().is_dir()):
        return len(config.classes)
    return len(photo_folders.read(config.images, ()).classes)


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    configs.check(config)
    config.launch.start()

    # Bad input is refused here, before anything is written.
    settings = config.localiser
    photographs = photo_folders.read(config.images, config.classes)
    split = photographs.split(config.train_per_class, settings.seed, most_test=None)
    training = caltech.flattened(split.train)[0]
    backbone_digest = untrained(settings, split.train).metadata["backbone_digest"]
    images.check_images(photographs.paths)
    notes = _notes_on_images(config, photographs, split)
    true_boxes, truth = _annotations(config, photographs, split, notes.append) if config.annotations else ({}, {})
    if config.output:
        predict.check_output(config.images, config.output, workdir)

    identity = {
        "command": "pgbm-localize",
        "classes": list(split.train),
        "train_per_class": config.train_per_class,
        **settings.stored(),
        "backbone_digest": backbone_digest,
        "data": photo_folders.training_digest(photographs, training, has_backbone=backbone_digest is not None),
    }
    with config.launch.workdir(workdir, identity, settings.unused()) as folder:
        sizes = f"{len(split.train)} classes and {len(training):,} training images"
        log.info("Data: %s.", sizes)
        for note in notes:
            warn(note)
        localiser = fit_localiser(settings, split.train, stages=folder, cache=folder.cache("tokens"))
        config.launch.part()
        if not folder.writes:
            return {}
        localiser.save(folder)
        photo_folders.record_training(folder.path, photographs, training)
        scores = score_localiser(localiser, split, true_boxes, config.moved_images) if true_boxes else {}
        if truth:
            scorer = ObjectScorer(localiser, truth)
            for _ in scorer.find_all(list(truth)):  # It scores each image as it goes.
                pass
            scores = {"objects": scorer.scores()}
        _draw(localiser, split, true_boxes, folder)
        description = {"command": "pgbm-localize", "data_source": f"{config.images}: {sizes}", "data_notes": notes}
        results = folder.finish({**description, "seed": settings.seed, "settings": cli.recorded(config), **scores})

    _summarise(results, folder.path)
    if config.output:
        where = {"model_dir": str(folder.path), "input": config.images, "output": config.output}
        predict.run(predict.configure(**where), folder.cache("tokens"))
    return results


def _notes_on_images(config: Config, photographs: Photographs, split: caltech.Split) -> list[str]:
    """What the user should know of the images that are few, or not used."""
    wanted = config.train_per_class
    notes = [
        f"{name} has only {len(files)} images, fewer than {wanted}, and is used whole."
        for name, files in split.train.items()
        if len(files) < wanted and photographs.held_out is None and len(split.train) > 1
    ]
    notes += [] if config.classes else photographs.notes_on_backgrounds()
    training, held_out = (caltech.flattened(part)[0] for part in split)
    if config.annotations:
        return notes + photographs.left_out({*training, *held_out}, "Raise --train_per_class to train on them.")
    remedy = "Give --annotations to score them" + ("" if photographs.held_out else ", or raise --train_per_class")
    return notes + photographs.left_out(set(training), f"{remedy}.")


def _annotations(
    config: Config, photographs: Photographs, split: caltech.Split, say: Say
) -> tuple[dict[Path, np.ndarray], annotations.Annotations]:
    """Caltech-101's boxes, and the truth of any other format. At least one of the two is empty."""
    source = Path(config.annotations).expanduser()
    training, held_out = (caltech.flattened(part)[0] for part in split)
    true_boxes, truth = {}, {}
    if annotations.is_caltech(source):
        every = photographs.by_class
        true_boxes = caltech.read_boxes(source, every)
        if unmatched := list(map(str, caltech.unmatched_annotations(source, every, not config.classes))):
            advice = "Each needs its image's number, in a folder named after its class."
            say(f"{len(unmatched):,} annotation(s) match no image: {some(unmatched)}. {advice}")
        if not held_out:
            say("Every image is trained on, so none is scored.")
            return {}, {}
        if true_boxes.keys().isdisjoint(held_out):
            raise ValueError(f"{config.annotations} has no annotation for any held-out image, such as {held_out[0]}.")
    else:
        truth = annotations.read_annotations(source, held_out or training)
        if not held_out:
            say("Every image is trained on, so those are scored. Training does not see their truth.")
    if missing := [str(path) for path in held_out or training if path not in (true_boxes or truth)]:
        say(f"The annotation is missing for {len(missing):,} images, which are not scored: {some(missing)}")
    return true_boxes, truth


def _draw(localiser: Localiser, split: caltech.Split, true_boxes: Mapping[Path, np.ndarray], folder: Workdir) -> None:
    files = caltech.flattened(split.test)[0] or caltech.flattened(split.train)[0]
    shown = files[:: max(1, len(files) // _EXAMPLES_SHOWN)][:_EXAMPLES_SHOWN]
    drawn = {
        "switches": figures.switch_maps(localiser, shown, true_boxes),
        "bare_switches": figures.bare_switch_maps(localiser, shown),
        "objects": figures.objects(localiser, shown),
        "learning_curves": plots.learning_curves(folder.history),
    }
    if "first" in localiser.params:
        drawn["first_filters"] = figures.first_filters(localiser)
        drawn["gate_filters"] = figures.gate_filters(localiser)
    folder.save_figures(drawn)


def _summarise(results: Mapping[str, Any], path: Path) -> None:
    if "mean_iou" in results:
        print(f"On {results['images']:,} images that were not trained on:")
        for name, scores in {"model": results, **results["baselines"]}.items():
            print(f"  {name.replace('_', ' '):17} mean IoU {scores['mean_iou']:.3f}, CorLoc {scores['corloc']:.1f}")
    if "objects" in results:
        photo_folders.print_object_scores(results["objects"])
    if "moved" in results:
        across, down = results["moved"]["centre_correlation"]
        print(f"Moved: mean IoU {results['moved']['mean_iou']:.3f}, centres correlate at {across:.2f} and {down:.2f}")
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {path}")


def main() -> None:
    """The pgbm-localize command."""
    cli.train("pgbm-localize", __doc__, Config(), configure, run)


if __name__ == "__main__":
    main()
