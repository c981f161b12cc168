"""Turns a prepared TFDS set into arrays, without TensorFlow."""

import collections
import contextlib
import dataclasses
import importlib.util
import io
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from google.protobuf.message import DecodeError
from PIL import Image

from pgbm_jax import limits
from pgbm_jax.data import _tfrecord, image_stacks, images, splits
from pgbm_jax.data.dataset import UNLABELLED, Dataset, assemble
from pgbm_jax.support.progress import some

_Format = tfds.core.FileFormat
_BATCH = 1024


class Reader:
    """Reads the examples and labels of one set, and notes what it resizes or leaves out."""

    def __init__(self, builder: tfds.core.DatasetBuilder, name: str):
        self._builder = builder
        self._name = name
        self._notes: list[str] = []
        self._resized = 0
        self._format = builder.info.file_format or _Format.TFRECORD  # Older sets do not name theirs.
        self._check_format()
        self._x, self._y = self._keys()
        self._features = tfds.features.FeaturesDict({key: builder.info.features[key] for key in (self._x, self._y)})
        feature = self._features[self._x]
        is_grey_or_rgb = len(feature.shape) == 2 or feature.shape[2:] in ((1,), (3,))
        # TFDS's own decoder leaves a grey or paletted file as it is, also in a set of colour images.
        self._are_files = isinstance(feature, tfds.features.Image) and is_grey_or_rgb and feature.np_dtype != np.float32
        self._are_pictures = self._are_files or (
            None in feature.shape and is_grey_or_rgb and feature.np_dtype == np.uint8
        )

    def load(self, seed: int, bounded: bool) -> Dataset:
        """The whole set, as `assemble` checks and splits it."""
        chosen = self._split_of_each_part()
        used = [self._builder.info.splits[split] for split in chosen.values()]
        limits.check_unpacked(self._name, sum(split.num_bytes for split in used))
        shape = self._shape(list(chosen.values()))
        limits.check_unpacked(self._name, 4 * sum(split.num_examples for split in used) * math.prod(shape))
        parts = {part: self._arrays(split, shape) for part, split in chosen.items()}
        if self._resized:
            self._notes.append(f"{self._resized} images were resized to the commonest size, {shape[1]} x {shape[0]}.")
        dataset = assemble(parts, self._name, seed=seed, bounded=bounded, notes=self._notes)
        return dataclasses.replace(dataset, resized=bool(self._resized))

    def _check_format(self) -> None:
        remedy = "Prepare it again with file_format='parquet'."
        if self._format not in (_Format.TFRECORD, _Format.ARRAY_RECORD, _Format.PARQUET):
            raise ValueError(f"{self._name} is stored as {self._format.value}, which needs TensorFlow. {remedy}")
        if self._format == _Format.ARRAY_RECORD and importlib.util.find_spec("array_record") is None:
            raise ValueError(f"{self._name} is stored as ArrayRecord, whose reader TFDS has on Linux only. {remedy}")

    def _keys(self) -> tuple[str, str]:
        features = self._builder.info.features
        names = list(features.keys()) if isinstance(features, tfds.features.FeaturesDict) else []
        x, y = (self._builder.info.supervised_keys or ("image", "label"))[:2]
        if not (x in names and y in names and isinstance(features[x].shape, tuple) and features[y].shape in ((), (1,))):
            raise ValueError(f"{self._name} is not a classification set with an image and a label: it has {names}.")
        return x, y

    def _split_of_each_part(self) -> dict[str, str]:
        every = self._builder.info.splits
        chosen: dict[str, str] = {}
        # Beside "train", a "train_small" may hold the same examples again, so the plainest name wins.
        for split in sorted(every, key=lambda name: (len(splits.other_words(name)), len(name), name)):
            part = splits.part_name(split)
            left_out = f"Left out the split {split}, of {every[split].num_examples:,} examples"
            if part is None:
                self._notes.append(f"{left_out}: it is not named as one for training, validation or testing.")
            elif part in chosen:
                self._notes.append(f"{left_out}: the {part} part is the split {chosen[part]}.")
            elif part != "train" and self._lacks_labels(split):
                self._notes.append(f"{left_out}: it has no labels.")
            else:
                chosen[part] = split
        if "train" not in chosen:
            raise ValueError(f"{self._name} has no split to train on, only {some(list(every))}.")
        return {part: chosen[part] for part in splits.PARTS if part in chosen}

    def _lacks_labels(self, split: str) -> bool:
        with self._reading(split):
            return all(label == UNLABELLED for _, label in self._examples(split))

    def _shape(self, used: Sequence[str]) -> tuple[int, ...]:
        """The shape of the set's examples, or that of its commonest images."""
        shape = self._features[self._x].shape
        if None not in shape:
            return shape
        if not self._are_pictures:
            raise ValueError(f"{self._name} has examples of differing sizes, and only grey or RGB images are resized.")
        sizes: collections.Counter[tuple[int, int]] = collections.Counter()
        for split in used:
            with self._reading(split):
                sizes.update(self._opened(x).size for x, _ in self._examples(split))
        width, height = sizes.most_common(1)[0][0]
        return (height, width, *shape[2:])

    def _arrays(self, split: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        count = self._builder.info.splits[split].num_examples
        stacked = np.empty((count, *shape), np.uint8 if self._are_pictures else self._features[self._x].np_dtype)
        labels = []
        with self._reading(split):
            for at, (x, label) in enumerate(self._examples(split)):
                stacked[at : at + 1] = self._pixels(x, shape) if self._are_pictures else x
                labels.append(label)
            if len(labels) != count:
                raise ValueError(f"its files hold {len(labels):,} examples, and should hold {count:,}")
        return stacked, np.array(labels)

    def _pixels(self, x: Any, shape: tuple[int, ...]) -> np.ndarray:
        image = images.as_image(self._opened(x))
        self._resized += image.size != (shape[1], shape[0])
        return image_stacks.stack([image], (*shape, 1)[:3], resizes=True).reshape(shape)

    def _opened(self, x: Any) -> Image.Image:
        if self._are_files:
            return Image.open(io.BytesIO(x))
        return Image.fromarray(x[..., 0] if x.shape[2:] == (1,) else x)

    def _examples(self, split: str) -> Iterator[tuple[Any, Any]]:
        decoders = {self._x: tfds.decode.SkipDecoding()} if self._are_files else None
        for record in self._records(split):
            example = self._features.deserialize_example_np(record, decoders=decoders)
            yield example[self._x], example[self._y]

    def _records(self, split: str) -> Iterator[bytes]:
        if self._format == _Format.TFRECORD:
            for path in self._builder.info.splits[split].filepaths:
                yield from _tfrecord.read_records(Path(path))
            return
        source = self._builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        for start in range(0, len(source), _BATCH):
            yield from source.__getitems__(range(start, min(start + _BATCH, len(source))))

    @contextlib.contextmanager
    def _reading(self, split: str) -> Iterator[None]:
        """Puts the set's name on whatever goes wrong with its files."""
        try:
            yield
        except (OSError, ValueError, RuntimeError, DecodeError, zlib.error, Image.DecompressionBombError) as error:
            raise ValueError(
                f"Cannot read the split {split} of {self._name}: {str(error).rstrip('.')}. "
                f"Remove {self._builder.data_dir}, and prepare it again."
            ) from error
