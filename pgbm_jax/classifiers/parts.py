"""What a classifier is made of: features, and a read-out. Each is a frozen dataclass of just its own settings."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from pgbm_jax import learning
from pgbm_jax.data import UNLABELLED, Part
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import map_rows

Shape = tuple[int, ...]
# Examples worked on at once. An image's feature maps take far more memory than a row's hidden units.
_IMAGES_AT_ONCE = 100
_ROWS_AT_ONCE = 500


@dataclasses.dataclass(frozen=True)
class Task:
    """What a part learns from. Labels are below `classes`, or -1 for none. `valid` only chooses among fits."""

    train: Part
    valid: Part
    classes: int
    seed: int
    stages: learning.Stages
    stage_suffix: str = ""

    @property
    def keys(self) -> Array:
        """Four random keys from the seed: two for pretraining, and two for fine-tuning."""
        return jax.random.split(jax.random.key(self.seed), 4)

    def labelled(self) -> "Task":
        """The same task with only those training rows that have a label."""
        known = self.train.y != UNLABELLED
        return self if known.all() else dataclasses.replace(self, train=Part(self.train.x[known], self.train.y[known]))

    def monitor(self, stage: str, epochs: int, cache_key: object = None) -> learning.Monitor:
        """Saves and resumes a stage. Runs with the same data, seed, earlier stages and `cache_key` share it."""
        return self.stages.monitor(stage + self.stage_suffix, epochs, cache_key and (self.seed, cache_key))

    def seen_through(self, features: "Features", params: Params) -> "Task":
        """The same task with features in place of inputs."""
        train, valid = (Part(features.of(params, x, self.seed), y) for x, y in (self.train, self.valid))
        return dataclasses.replace(self, train=train, valid=valid)


class Step(abc.ABC):
    """What features and read-outs have in common."""

    @abc.abstractmethod
    def fit(self, task: Task, start: Params) -> Params:
        """The parameters, as a dictionary of arrays. `start` holds those of an earlier fit to go on from, or None."""


class Features(Step):
    """Makes features of rows [batch, values], or with `on_images` of images [batch, height, width, channels]."""

    on_images: ClassVar[bool] = False
    restores: ClassVar[bool] = False
    """Whether it has `restored`, which then takes the place of `apply` and does not run under `jax.jit`."""

    @abc.abstractmethod
    def apply(self, params: Params, inputs: Array, key: Array) -> Array:
        """What the read-out gets. It runs under `jax.jit`, and `key` is for any sampling."""

    def check(self, shape: Shape) -> None:
        """Refuses settings that cannot train on examples of this shape."""

    def output_shape(self, shape: Shape) -> Shape:
        """About how large an example's features are, for the read-out's check."""
        return shape

    def of(self, params: Params, inputs: np.ndarray, seed: int) -> np.ndarray:
        """`apply` on any number of examples."""
        return map_rows(lambda chunk: _apply(self, params, chunk, jax.random.key(seed)), inputs, self.chunk_size)

    def for_read_out(self, task: Task, params: Params) -> Task:
        """What the read-out learns from."""
        return task.seen_through(self, params)

    def read_out_for(self, params: Params, read_out: "ReadOut") -> "ReadOut":
        """The read-out that suits what was fitted."""
        return read_out

    def rivals(self, params: Params) -> tuple[Params, Params] | None:
        """Parameters for the read-out, and others under which the features are class scores. Validation keeps one."""
        return None

    def restored(self, params: Params, images: np.ndarray, key: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What the read-out gets, the switches, and the images without their clutter."""
        raise NotImplementedError

    def describe(self, params: Params) -> str:
        """What the fit chose, if it chooses."""
        return ""

    def activations(self, params: Params, inputs: Array, key: Array) -> Array:
        """What users get as features."""
        return self.apply(params, inputs, key)

    def energy(self, params: Params, shape: Shape) -> tuple[Term, Params]:
        """The model of the inputs, without the label's terms, and its parameters."""
        raise ValueError(f"The features {type(self).__name__} have no energy.")

    def switches(self, params: Params, inputs: Array, key: Array) -> Array:
        """The probability that each input value is relevant."""
        raise NotImplementedError

    @property
    def first_switches(self) -> dict[str, list[float]] | None:
        """Where mean-field starts, if there are switches."""
        return None

    @property
    def has_energy(self) -> bool:
        """Whether `energy` gives one."""
        return type(self).energy is not Features.energy

    @property
    def is_gaussian(self) -> bool:
        """Whether the inputs are standardised real values, and not intensities in [0, 1]."""
        return False

    @property
    def chunk_size(self) -> int:
        """How many examples are worked on at once."""
        return _IMAGES_AT_ONCE if self.on_images else _ROWS_AT_ONCE


class ReadOut(Step):
    """Makes class scores of features. Its task has only labelled rows, and its parameters are stored under `slot`."""

    slot: ClassVar[str] = "read_out"

    @abc.abstractmethod
    def apply(self, params: Params, features: Array, classes: int) -> Array:
        """Scores [batch, classes], whose softmax is their probability. It runs under `jax.jit`."""

    def check(self, shape: Shape) -> None:
        """Refuses settings that cannot train on features of this shape."""

    def activations(self, params: Params, features: Array, classes: int) -> Array:
        """What users get as features."""
        return features

    def filters(self, params: Params) -> dict[str, np.ndarray]:
        """Named stacks of filters to draw."""
        return {}

    def for_more_labels(self, growth: float) -> "ReadOut":
        """The read-out to fit again, once self-training has made `growth` times as many labels."""
        return self


class Parts(NamedTuple):
    """A classifier's two parts, with their settings."""

    features: Features
    read_out: ReadOut


def same_shapes(first: Params, second: Params) -> bool:
    """Whether two trees of parameters could stand for each other."""
    return jax.tree.map(np.shape, first) == jax.tree.map(np.shape, second)


def continued(start: Params, fresh: Params) -> Params:
    """The parameters to train from: `start` if there is one, which has to be shaped like `fresh`."""
    if start and not same_shapes(start, fresh):
        raise ValueError("The classifier to start from is of another model or size. Keep its settings for those.")
    return start or fresh


_apply = jax.jit(lambda features, *arguments: features.apply(*arguments), static_argnums=0)
