"""TensorFlow Datasets, without TensorFlow: builders for our data sets, and a reader of prepared ones."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder

from pgbm_jax.data import caltech, images
from pgbm_jax.data._tfds_reader import Reader
from pgbm_jax.data.dataset import Dataset
from pgbm_jax.data.variations import VARIATIONS, load_variation

__all__ = ["Caltech101Boxes", "MnistVariations", "load_prepared"]

# Neither needs TensorFlow to be written, but TFDS has ArrayRecord on Linux only.
_FILE_FORMAT = "array_record" if sys.platform == "linux" else "parquet"
_TRAIN_PER_CLASS = 30
_Examples = Iterator[tuple[int, dict[str, Any]]]


class _LocalBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds from the files in `source_dir`, and never looks for a copy in the cloud."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, source_dir: os.PathLike[str] | str | None = None, **options: Any):
        self._source_dir = source_dir or os.environ.get("PGBM_DATA_DIR")
        super().__init__(**{"file_format": _FILE_FORMAT, **options})

    def download_and_prepare(self, **options: Any) -> None:
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        super().download_and_prepare(**{"download_config": offline, **options})

    @property
    def _source(self) -> Path:
        if not self._source_dir:
            raise ValueError(
                f"Preparing {self.name} needs source_dir or PGBM_DATA_DIR, where pgbm-download put its files."
            )
        return Path(self._source_dir).expanduser()


class MnistVariations(_LocalBuilder):
    """The four MNIST variations, one for each config: Larochelle's files where present, and otherwise regenerated."""

    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in VARIATIONS]

    def _info(self) -> tfds.core.DatasetInfo:
        features = {"image": _bytes((28, 28), np.float32), "label": tfds.features.ClassLabel(num_classes=10)}
        return tfds.core.DatasetInfo(
            builder=self,
            description="Digits under clutter, after Larochelle et al. (2007).",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, _Examples]:
        data = load_variation(self.builder_config.name, self._source)
        self.info.metadata["source"] = data.source
        parts = {"train": data.train, "validation": data.valid, "test": data.test}
        return {name: self._generate_examples(x, data.classes[y]) for name, (x, y) in parts.items()}

    def _generate_examples(self, x: np.ndarray, y: np.ndarray) -> _Examples:
        return enumerate({"image": image, "label": int(label)} for image, label in zip(x, y, strict=True))


class Caltech101Boxes(_LocalBuilder):
    """Caltech-101 with its boxes (x0, y0, x1, y1). "train" is pgbm-recognize's first split at 30 a class."""

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": _bytes((None, None, 3), np.uint8),
            "label": tfds.features.ClassLabel(),
            "box": tfds.features.Tensor(shape=(4,), dtype=np.int32),
            "file": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Caltech-101 (Li, Andreetto, Ranzato and Perona; CC BY 4.0), with a box for each image.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, _Examples]:
        root = self._source / "caltech101"
        classes = caltech.object_classes(root / "101_ObjectCategories")
        self.info.features["label"].names = list(classes)
        boxes = caltech.read_boxes(root / "Annotations", classes)
        if missing := [path for files in classes.values() for path in files if path not in boxes]:
            raise ValueError(f"{missing[0]} has no annotation, nor have {len(missing) - 1} more images.")
        split = caltech.split_classes(classes, _TRAIN_PER_CLASS, most_test=None)
        return {name: self._generate_examples(part, boxes) for name, part in split._asdict().items()}

    def _generate_examples(self, part: caltech.Classes, boxes: dict[Path, np.ndarray]) -> _Examples:
        for at, (name, path) in enumerate((name, path) for name, files in part.items() for path in files):
            image = np.asarray(images.read_image(path))
            box = boxes[path].astype(np.int32)
            yield at, {"image": image, "label": name, "box": box, "file": f"{name}/{path.name}"}


def load_prepared(
    name: str, data_dir: os.PathLike[str] | str | None = None, seed: int = 0, bounded: bool = True
) -> Dataset:
    """Loads a classification set that is prepared as TFRecord, ArrayRecord or Parquet. Nothing is downloaded.

    Examples and labels are the set's supervised keys, or else its features "image" and "label". Splits become parts by
    the words in their names, and the plainest name wins. A validation or test split without labels is left out.

    Args:
        name: Its name in TFDS, such as "mnist" or "mnist_variations/back-rand".
        data_dir: A folder to look in before TFDS's own.
        seed: Decides the parts that are split off.
        bounded: Whether values must fit binary units.

    Returns:
        Its three parts, with TFDS's labels as the classes. Images of differing sizes are resized to the commonest.
        The `notes` say so, and name every split that is not used.
    """
    return Reader(_prepared(name, data_dir), f"tfds:{name}").load(seed, bounded)


def _prepared(name: str, data_dir: os.PathLike[str] | str | None) -> tfds.core.DatasetBuilder:
    if ":" in name.partition("/")[0] and not name.rpartition(":")[2][:1].isdigit():
        raise ValueError(f"tfds:{name} names a community data set, and only prepared local ones are read.")
    folders = [*([os.path.expanduser(data_dir)] if data_dir else []), None]
    for folder in folders:
        try:
            return read_only_builder.builder_from_files(name, data_dir=folder)
        except tfds.core.registered.DatasetNotFoundError:
            continue
    places = " or ".join(folder or "TFDS's own folder" for folder in folders)
    raise FileNotFoundError(
        f"tfds:{name} is not prepared in {places}. Prepare it with TFDS, or give --data_dir the folder that holds it."
    )


def _bytes(shape: tuple[int | None, ...], dtype: type) -> tfds.features.Tensor:
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding=tfds.features.Encoding.ZLIB)
