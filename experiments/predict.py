"""Applies the model of a finished run to new inputs.

pgbm-predict --model_dir=DIR --input=PATH --output=DIR [--annotations=PATH]
"""

import dataclasses
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pgbm_experiments.common import cli, object_files, photo_folders
from pgbm_jax.checkpoints import Checkpoint
from pgbm_jax.classifiers import classifier as classifiers
from pgbm_jax.data import annotations, arrays, images
from pgbm_jax.localisation import localiser as localisers
from pgbm_jax.localisation.object_scoring import ObjectScorer
from pgbm_jax.recognition import recogniser as recognisers
from pgbm_jax.storage import disk, outputs, paths, tabulated
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import counted, some, warn
from pgbm_jax.tables import Selector, table_model
from pgbm_jax.tables.cleaning.cleaner import Policy
from pgbm_jax.tables.files.table_files import Dialect
from pgbm_jax.workdir import circumstances, load_model

_SCORES = "results.json"
# Any result may replace these. The tables come first, so that they are the last to appear.
_RESULTS = ("predictions.csv", "boxes.csv", "switches.npy", "restored.npy", "overlays", "masks")
_FURTHER_RESULTS = {"localiser": object_files.NAMES, "table": table_model.NAMES}
_EVERY_RESULT = (*_RESULTS, *object_files.NAMES, *table_model.NAMES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The model, its input and where its output goes."""

    model_dir: str = setting("", "The workdir of a finished run.")
    input: str = setting("", "An image, a folder of images, a .npy of rows or images, or a table.")
    output: str = setting("", "The folder to write to. An earlier result in it is replaced, and nothing else.")
    backbone: str = setting(
        "", "For dinov2: the name or folder of the backbone, if it is not where it was in training."
    )
    annotations: str = setting("", "For a localiser: COCO's JSON, or a folder of it, of VOC's XML or of masks.")
    sample: int = setting(0, "For a localiser: use only this many images, the same random ones each time.")
    policy: Policy = group(Policy())
    dialect: Dialect = group(Dialect())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords."""
    return cli.configured(Config(), given)


def run(config: Config, cache: Path | None = None) -> None:
    """Writes the predictions, which appear all at once or not at all. `cache` is a folder of a backbone's tokens."""
    cli.require(dataclasses.asdict(config), "model_dir", "input", "output")
    source = Path(config.input).expanduser()
    output = Path(config.output).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"The input {source} does not exist.")
    check_output(config.input, config.output)
    model = load_model(config.model_dir)
    kind = model.metadata.get("kind")
    if kind not in _PREDICTORS:
        raise ValueError(
            f"{config.model_dir} holds a {kind or 'model'}, and only a {some(list(_PREDICTORS))} predicts."
        )
    if config.backbone and not _has_backbone(model.metadata):
        raise ValueError(f"--backbone is for a model with one, and the {kind} in {config.model_dir} has none.")
    if kind != "localiser" and (config.annotations or config.sample):
        raise ValueError(f"--annotations and --sample are for a localiser, and {config.model_dir} holds a {kind}.")
    if kind != "table" and config.policy != Policy():
        raise ValueError(f"--repair and --fill are for a table, and {config.model_dir} holds a {kind}.")
    names = (*_FURTHER_RESULTS.get(kind, ()), *_RESULTS, *[_SCORES] * bool(config.annotations))
    with outputs.writing(output, names) as folder:
        summary = _PREDICTORS[kind](_Job(config, model, source, folder, cache))
    print(f"{summary} The results are in {output}")


def check_output(source: str, output: str, workdir: os.PathLike[str] | str | None = None) -> None:
    """Refuses results that would replace the input. Before a localiser trains in `workdir`, also the user's files."""
    place = Path(output).expanduser()
    if any(Path(source).expanduser().resolve().is_relative_to(place.resolve() / name) for name in _EVERY_RESULT):
        raise ValueError(f"The input {source} lies where the results in {output} go. Choose another output folder.")
    if workdir and place.resolve() == Path(workdir).expanduser().resolve():
        raise ValueError(f"--output and --workdir both name {output}. Choose two folders.")
    if workdir:
        outputs.check(place, (*_RESULTS, *object_files.NAMES))


class _Job(NamedTuple):
    config: Config
    model: Checkpoint
    source: Path
    folder: Path
    cache: Path | None


def _classify(job: _Job) -> str:
    _, model, source, folder, _ = job
    selector = model.metadata.get("selector")  # What PGBMClassifier has for a table.
    classifier: Any = Selector.restored(model.tree, selector) if selector else classifiers.restore(*model)
    examples: Any
    if source.suffix.lower() == ".npy" and source.is_file():
        x = arrays.read_npy(source)
        if x.dtype.kind not in "buif" or not x.size:
            raise ValueError(f"{source} holds {x.size:,} values of the type {x.dtype}. Save the examples as numbers.")
        examples = x[None] if not x.ndim or _is_one_example(classifier, x) else x
        items = list(map(str, range(len(examples))))
        shape = x.shape
    else:
        files = _image_files(source)
        examples = list(files.values())
        items = list(files)
        shape = (len(files), *classifier.input_shape)
    try:
        if isinstance(examples, list) and isinstance(classifier, classifiers.Classifier) and classifier.is_gated:
            examples = classifier.preprocessor.restated(examples)  # Decoded once, for the labels and the switches.
        labels, maps = _labels_and_maps(classifier, examples)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    tabulated.write_csv(folder / "predictions.csv", ("item", "label"), zip(items, labels.tolist(), strict=True))
    for name, values in maps.items():
        # Images in an array may have been resized or made grey, and their maps then keep the model's shape.
        np.save(folder / f"{name}.npy", values.reshape(shape) if values.size == math.prod(shape) else values)
    return f"Labelled {len(items):,} examples."


def _labels_and_maps(classifier: Any, examples: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if isinstance(classifier, classifiers.Classifier) and classifier.parts.features.restores:
        labels, switches, restored = classifier.explain(examples)
        return labels, {"switches": switches, "restored": restored}
    return classifier.predict(examples), {"switches": classifier.switches(examples)} if classifier.is_gated else {}


def _is_one_example(classifier: Any, x: np.ndarray) -> bool:
    return x.ndim == 1 if isinstance(classifier, Selector) else classifier.preprocessor.is_one_example(x)


def _localise(job: _Job) -> str:
    started = time.monotonic()
    config, model, source, folder, cache = job
    files = _image_files(source, config.sample)
    truth = annotations.read_annotations(Path(config.annotations), list(files.values())) if config.annotations else {}
    if truth and (missing := [name for name, path in files.items() if path not in truth]):
        warn(f"The annotation is missing for {len(missing):,} images, which are not scored: {some(missing)}")
    localiser = localisers.restore(*model, config.backbone, cache)
    scorer = ObjectScorer(localiser, truth)
    photographs = {name: images.ImageFile(path) for name, path in files.items()}
    summary = object_files.write(folder, photographs, scorer.find_all(list(photographs.values())))
    if truth:
        scores = scorer.scores()
        photo_folders.print_object_scores(scores)
        about = {"command": "pgbm-predict", "data_source": config.input, "seed": localiser.settings.seed}
        results = {**about, "settings": configs.flatten(dataclasses.replace(config, output="")), **scores}
        results = paths.shortened_results(results | circumstances(time.monotonic() - started))
        disk.write_text(folder / _SCORES, json.dumps(results, indent=2))
    return summary


def _recognise(job: _Job) -> str:
    config, model, source, folder, _ = job
    files = _image_files(source)
    recogniser = recognisers.restore(*model, config.backbone)
    rows = [(name, recogniser.predict(path)) for name, path in counted(files.items(), "labels")]
    tabulated.write_csv(folder / "predictions.csv", ("item", "label"), rows)
    return f"Labelled {len(rows):,} images."


def _clean(job: _Job) -> str:
    model = table_model.TableModel.restored(*job.model)
    table = model.read(job.source, job.config.dialect)
    for note in table.notes:
        warn(note)
    return table_model.summary(model.write(table, job.config.policy, job.folder))


_PREDICTORS = {"classifier": _classify, "localiser": _localise, "recogniser": _recognise, "table": _clean}


def _has_backbone(metadata: Mapping[str, Any]) -> bool:
    """A recogniser may have one only in the localiser that crops for it."""
    inner = [value for value in metadata.values() if isinstance(value, Mapping)]
    return bool(metadata.get("backbone_digest")) or any(map(_has_backbone, inner))


def _image_files(source: Path, sample: int = 0) -> dict[str, Path]:
    """The images, checked, by the name that the output gives them."""
    if source.is_dir():
        files = {path.relative_to(source).as_posix(): path for path in images.list_images(source)}
    elif source.suffix.lower() in (".npy", ".npz"):
        raise ValueError(f"Cannot use {source}: every model takes image files, and a classifier also one .npy array.")
    else:
        files = {source.name: source}
    if not files:
        raise ValueError(f"The input {source} holds no images.")
    if sample:
        names = list(files)
        files = {
            names[at]: files[names[at]] for at in sorted(np.random.default_rng(0).permutation(len(names))[:sample])
        }
    images.check_whole(list(files.values()))
    return files


def main() -> None:
    """The pgbm-predict command."""
    cli.main(__doc__, Config(), lambda given: run(configure(**given)))


if __name__ == "__main__":
    main()
