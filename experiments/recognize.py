"""Learns to recognise the classes of photographs, cropped or not, and scores that over random splits.

pgbm-recognize --images=DIR --workdir=DIR [--train_per_class=30] [--encoder=rbm] [--crop=none|centre|true|DIR]

Settings that are not given come from the encoder's preset, which may differ from the defaults shown here.
"""

import dataclasses
import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pgbm_experiments.common import cli, photo_folders
from pgbm_experiments.common.photo_folders import Photographs
from pgbm_jax import plots
from pgbm_jax.data import caltech, images
from pgbm_jax.localisation import Localiser, load_localiser, localiser
from pgbm_jax.recognition import EncoderSettings, SplitScore, fit_encoder, fit_recogniser
from pgbm_jax.recognition.encoder import untrained
from pgbm_jax.recognition.recogniser import Crop
from pgbm_jax.storage.digests import crop_identity, digest_model
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import log, some, warn
from pgbm_jax.workdir import Workdir

_CROP_SHARES = {"none": 1.0, "centre": 0.9}
# The encoder learns from so few of the first split's images that runs at 15 and at 30 a class share it.
_ENCODER_IMAGES_PER_CLASS = 15
_CLASSES_SHOWN = 15


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The photographs, the protocol, and the encoder's settings."""

    key_flags: ClassVar = (
        *("images", "classes", "train_per_class", "splits", "crop"),
        *("encoder", "backbone", "words", "epochs", "seed", "stage_cache"),
    )
    images: str = setting("", "A folder of class folders, or of train/ and test/ with class folders in each.")
    classes: tuple[str, ...] = setting((), "The classes to use. By default all.")
    train_per_class: int = setting(30, "Training images of each class, or all of train/. Others are tested.", least=1)
    splits: int = setting(
        5, "How many random splits are scored, each on up to 50 images a class. For train/, one.", least=1
    )
    crop: str = setting("none", "none, centre (90% of each side), true, or the workdir of pgbm-localize.")
    annotations: str = setting("", "For --crop=true: the folder of Caltech-101's boxes.")
    encoding: EncoderSettings = group(EncoderSettings())
    launch: cli.Launch = group(cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = cli.configured(Config(), given)
    values = cli.read_presets(Config(), "recognize", config.encoding.encoder)
    values |= photo_folders.defaults_for(config.images, config.classes, splits=1)
    config = cli.configured(Config(), given, values)
    cli.refuse_unused(config.encoding, given)
    return config


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    configs.check(config)
    config.launch.start()

    # Bad input is refused here, before anything is written.
    settings = config.encoding
    photographs = photo_folders.read(config.images, config.classes)
    crop = _crop(config, photographs)
    _check_classes(config, photographs)
    splits, withheld, is_certain = _splits(config, photographs, crop)
    used = {path for split in splits for part in split for path in caltech.flattened(part)[0]}
    backbone_digest = untrained(settings, len(used)).metadata["backbone_digest"]
    images.check_images(photographs.paths)

    unlabelled = [path for files in splits[0].train.values() for path in files[:_ENCODER_IMAGES_PER_CLASS]]
    notes = _notes(config, photographs, used | withheld) + _notes_on_localiser(config, splits[0], withheld, is_certain)
    identity = {
        "command": "pgbm-recognize",
        "classes": list(photographs.classes),
        "train_per_class": config.train_per_class,
        "splits": config.splits,
        **(crop_identity(crop.params, crop.metadata) if isinstance(crop, Localiser) else {"crop": config.crop}),
        **({"boxes": digest_model(list(crop.values()), {})} if isinstance(crop, Mapping) else {}),
        **settings.stored(),
        "backbone_digest": backbone_digest,
        "data": photographs.joint_digest(unlabelled),
        "images": photographs.joint_digest(photographs.paths),
    }
    description = {
        "command": "pgbm-recognize",
        "data_source": f"{config.images}: {len(photographs.classes)} classes and {len(photographs.paths):,} images",
        "data_notes": notes,
        "data_digest": identity["images"],
        **({"tests_digest": _digest_tests(photographs, splits)} if is_certain else {}),
        "seed": settings.seed,
        "crop": f"{crop.settings.features} localiser" if isinstance(crop, Localiser) else config.crop,
        "settings": cli.recorded(config),
    }
    unused_by_crop = {f"crop_{name}" for name in crop.settings.unused()} if isinstance(crop, Localiser) else set()
    with config.launch.workdir(workdir, identity, settings.unused() | unused_by_crop) as folder:
        log.info("Data: %s.", description["data_source"])
        for note in notes:
            warn(note)
        encoder = fit_encoder(settings, unlabelled, folder, cache=folder.cache("tokens"))
        config.launch.part()
        if not folder.writes:
            return {}
        if isinstance(crop, Localiser):  # Opened again, with the run's cache of tokens.
            crop = localiser.restore(crop.params, crop.metadata, None, folder.cache("tokens"))
        recogniser, scores = fit_recogniser(encoder, crop, splits, cache=folder.cache("features"))
        recogniser.save(folder)
        accuracies = _accuracies(scores, recogniser.classes)
        _draw(accuracies["class_accuracies"], folder)
        results = folder.finish({**description, **accuracies})

    spread = f" +- {results['accuracy_std']:.1f} over {config.splits} splits" if config.splits > 1 else ""
    scored = f" on {photographs.held_out_folder}" if photographs.held_out_folder else ""
    print(f"Accuracy {results['accuracy']:.1f}%{spread}{scored}")
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {folder.path}")
    return results


def _crop(config: Config, photographs: Photographs) -> Crop:
    if bool(config.annotations) != (config.crop == "true"):
        raise ValueError("--crop=true and --annotations need each other.")
    if config.annotations:
        boxes = caltech.read_boxes(Path(config.annotations).expanduser(), photographs.by_class)
        if missing := [str(path) for path in photographs.paths if path not in boxes]:
            raise ValueError(f"--crop=true needs every image's box, and {config.annotations} lacks {some(missing)}.")
        return boxes
    if config.crop in _CROP_SHARES:
        return _CROP_SHARES[config.crop]
    try:
        return load_localiser(config.crop)
    except (OSError, ValueError) as error:
        raise ValueError(f"--crop must be none, centre, true or a finished localiser's workdir. {error}") from error


def _splits(config: Config, photographs: Photographs, crop: Crop) -> tuple[list[caltech.Split], set[Path], bool]:
    """Splits that never test on the first one's training images, which the encoder learns from, or on the localiser's.

    Also returns the localiser's further images, and whether those are known for certain.
    """
    seed, per_class = config.encoding.seed, config.train_per_class
    first = set(caltech.flattened(photographs.split(per_class, seed).train)[0])
    withheld, is_certain = set[Path](), True
    if isinstance(crop, Localiser):
        withheld, is_certain = photo_folders.trained_on(Path(config.crop).expanduser(), photographs, besides=first)
    splits = [photographs.split(per_class, seed, at, seen=first | withheld) for at in range(config.splits)]
    if not any(splits[0].test.values()):
        raise ValueError(
            f"The localiser {config.crop} was trained on every image that could be tested on. "
            f"Train it with --train_per_class={per_class} and --seed={seed}, or on other images."
        )
    return splits, withheld, is_certain


def _check_classes(config: Config, photographs: Photographs) -> None:
    classes = photographs.classes
    if len(classes) < 2:
        raise ValueError(f"{config.images} has a single class, and two are needed. Give each a folder of its own.")
    if (folder := photographs.held_out_folder) is None:
        least = config.train_per_class + 1
        if small := [f"{name} has {len(files)}" for name, files in classes.items() if len(files) < least]:
            wanted = f"{config.train_per_class} to train on and one to test"
            raise ValueError(f"Each class needs {least} images, {wanted}, but {some(small)}. Lower --train_per_class.")
        return
    unknown = [name for name in photographs.held_out or () if name not in classes]
    if unknown == [folder.resolve().name]:
        raise ValueError(
            f"The images in {folder} are in no class folders, so they cannot be scored. Sort them into classes, "
            "or give --images the training folder alone and label them with pgbm-predict."
        )
    if unknown:
        raise ValueError(f"{folder} has classes that training lacks: {some(unknown)}. Add them, or use --classes.")


def _notes(config: Config, photographs: Photographs, used: Collection[Path]) -> list[str]:
    """What the user should know of the images that are not used, and of the classes that are not scored."""
    remedy = "Raise --train_per_class" + ("." if photographs.held_out else " or --splits to use more.")
    notes = photographs.left_out(used, remedy)
    if config.crop == "true":
        notes.append("The scores are on true boxes, so give this model only images that are cropped to their object.")
    if untested := [name for name in photographs.classes if name not in (photographs.held_out or photographs.classes)]:
        notes.append(f"{photographs.held_out_folder} has no images of {some(untested)}, so they are not in the score.")
    return notes + ([] if config.classes else photographs.notes_on_backgrounds())


def _notes_on_localiser(config: Config, first: caltech.Split, withheld: set[Path], is_certain: bool) -> list[str]:
    notes = []
    if withheld:
        note = f"The localiser was trained on {len(withheld):,} images beyond the first split's, and none is tested on."
        if emptied := [name for name, files in first.test.items() if not files]:
            note += f" That leaves no test image of {some(emptied)}."
        notes.append(f"{note} To compare with another --crop, train it with the same --seed and --train_per_class.")
    if not is_certain:
        notes.append(
            f"{config.crop} has no record of its training images. If any are among these, the score may be too high. "
            "A run of pgbm-localize leaves that record."
        )
    return notes


def _digest_tests(photographs: Photographs, splits: Sequence[caltech.Split]) -> str:
    """A digest of every split's test images. Runs that share it can be compared split by split."""
    place = {path: at for at, path in enumerate(photographs.paths)}
    return digest_model([np.array([place[path] for path in caltech.flattened(own.test)[0]]) for own in splits], {})


def _accuracies(scores: list[SplitScore], classes: tuple[str, ...]) -> dict[str, Any]:
    tested = ~np.isnan(scores[0].class_accuracies)
    table = np.stack([score.class_accuracies[tested] for score in scores])
    names = itertools.compress(classes, tested)
    return {
        "accuracy": round(float(table.mean()), 3),
        "accuracy_std": round(float(table.mean(1).std(ddof=len(table) > 1)), 3),
        "split_accuracies": table.mean(1).round(3).tolist(),
        "split_costs": [score.cost for score in scores],
        "class_accuracies": dict(zip(names, table.mean(0).round(2).tolist(), strict=True)),
    }


def _draw(class_accuracies: Mapping[str, float], folder: Workdir) -> None:
    hardest = dict(sorted(class_accuracies.items(), key=lambda item: item[1])[:_CLASSES_SHOWN])
    chart = plots.bars({"The hardest classes": {"": hardest}}, "accuracy (%)")
    folder.save_figures({"classes": chart, "learning_curves": plots.learning_curves(folder.history)})


def main() -> None:
    """The pgbm-recognize command."""
    cli.train("pgbm-recognize", __doc__, Config(), configure, run)


if __name__ == "__main__":
    main()
