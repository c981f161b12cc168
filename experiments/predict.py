"""Applies the model of a finished run to new inputs.

pgbm-predict --model_dir=DIR --input=PATH --output=DIR
"""

import dataclasses
import math
from pathlib import Path

import numpy as np
from PIL import Image

from pgbm_experiments import _cli, _tables
from pgbm_jax import _files
from pgbm_jax._settings import setting
from pgbm_jax.classifiers import Classifier
from pgbm_jax.classifiers import classifier as classifiers
from pgbm_jax.data import arrays, images
from pgbm_jax.localisation import localiser as localisers
from pgbm_jax.localisation.figures import overlay
from pgbm_jax.recognition import recogniser as recognisers
from pgbm_jax.vision import preprocessing
from pgbm_jax.workdir import load_model

_PICTURE_FOLDERS = ("overlays", "masks")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The model, its input and where its output goes."""

    model_dir: str = setting("", "The workdir of a finished run.")
    input: str = setting("", "An image, a folder of images, or a .npy of rows or images.")
    output: str = setting("", "The folder to write to.")
    backbone: str = setting(
        "", "For dinov2: the name or folder of the backbone, if it is not where it was in training."
    )


def run(config: Config) -> None:
    """Writes the predictions."""
    _cli.require(dataclasses.asdict(config), "model_dir", "input", "output")
    source, output = Path(config.input).expanduser(), Path(config.output).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"The input {source} does not exist.")
    if output.exists() and not output.is_dir():
        raise NotADirectoryError(f"The output {output} is not a folder.")
    params, metadata = load_model(config.model_dir)
    if metadata["kind"] == "classifier":
        return _classify(classifiers.restore(params, metadata), source, output)
    files = _image_files(source, output)
    images.check_images(list(files.values()))
    if metadata["kind"] == "localiser":
        return _localise(localisers.restore(params, metadata, config.backbone), files, output)
    recogniser = recognisers.restore(params, metadata, config.backbone)
    labels = [recogniser.predict(images.read_image(path)) for path in files.values()]
    _tables.write_csv(output / "predictions.csv", ("item", "label"), zip(files, labels, strict=True))
    print(f"Labelled {len(files):,} images. The results are in {output}")


def _localise(localiser: localisers.Localiser, files: dict[str, Path], output: Path) -> None:
    rows = []
    for (name, path), switch_map in zip(files.items(), localiser.switch_maps(list(files.values())), strict=True):
        image = images.read_image(path)
        box = localiser.box_from_map(switch_map, image.size)
        mask = Image.fromarray(np.round(255 * preprocessing.resized(switch_map, image.size)).astype(np.uint8))
        for folder, picture in zip(_PICTURE_FOLDERS, (overlay(image, switch_map, box), mask), strict=True):
            with _files.replacing(output / folder / f"{name}.png") as partial:
                picture.save(partial, "PNG", compress_level=1)
        rows.append((name, *box.tolist()))
    _tables.write_csv(output / "boxes.csv", ("path", "x0", "y0", "x1", "y1"), rows)
    print(f"Found boxes in {len(rows):,} images. The results are in {output}")


def _classify(classifier: Classifier, source: Path, output: Path) -> None:
    x = _array(classifier, source) if source.suffix.lower() == ".npy" and source.is_file() else None
    if x is None:
        files = _image_files(source, output)
        x = images.stack_images(list(files.values()), _image_shape(classifier), classifier.resizes)
        examples, items = x, list(files)
    else:
        examples = x[None] if _is_one_example(classifier, x) else x
        items = list(map(str, range(len(examples))))
    try:
        labels = classifier.predict(examples)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    _tables.write_csv(output / "predictions.csv", ("item", "label"), zip(items, labels.tolist(), strict=True))
    if classifier.is_gated:
        with _files.replacing(output / "switches.npy") as partial, partial.open("wb") as file:
            np.save(file, classifier.switches(examples).reshape(x.shape))
    print(f"Labelled {len(items):,} examples. The results are in {output}")


def _array(classifier: Classifier, source: Path) -> np.ndarray:
    x = arrays.read_npy(source)
    if not x.ndim:
        raise ValueError(f"{source} holds a single number, and the model takes examples of {classifier.input_shape}.")
    return x


def _is_one_example(classifier: Classifier, x: np.ndarray) -> bool:
    return x.size == math.prod(classifier.input_shape) and (x.ndim == 1 or len(x) > 1)


def _image_files(source: Path, output: Path) -> dict[str, Path]:
    """The images by the name that the output gives them. Pictures that an earlier call wrote are not among them."""
    if source.is_file():
        return {source.name: source}
    ours = {(output / folder).resolve() for folder in _PICTURE_FOLDERS if (output / "boxes.csv").exists()}
    if not (paths := [path for path in images.list_images(source) if ours.isdisjoint(path.resolve().parents)]):
        raise ValueError(f"The input {source} holds no images.")
    return {path.relative_to(source).as_posix(): path for path in paths}


def _image_shape(classifier: Classifier) -> tuple[int, ...]:
    shape = classifier.input_shape
    if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
        return (math.isqrt(shape[0]),) * 2
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3)):
        return shape
    raise ValueError(f"The model takes examples of shape {shape}, which are no images. Give it a .npy file.")


def main() -> None:
    """The pgbm-predict command."""
    _cli.main(__doc__, Config(), lambda given: run(Config(**given)))


if __name__ == "__main__":
    main()
