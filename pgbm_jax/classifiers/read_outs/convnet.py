"""A ConvNet on images, with data augmentation and label smoothing (Szegedy et al., 2016)."""

import dataclasses
import hashlib
import itertools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from pgbm_jax import learning, limits
from pgbm_jax.classifiers.parts import Params, ReadOut, Shape, Task, continued
from pgbm_jax.inference import map_rows
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.networks import ConvNet, CrossEntropy, network_params, with_params
from pgbm_jax.networks.augmentation import Augmented
from pgbm_jax.support.configs import fixed, setting

_KERNEL_AREA = 3 * 3
_MOST_SCALED_BY = 60_000  # Images. More would change their statistics by nothing, and take memory.
_WITHHELD_RESTORATIONS = 0.05  # So that the network still reads a figure which the gate took for clutter.
_LEAST_DEVIATION = np.float32(1e-3)  # A constant channel must not be divided by 0.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvNetReadOut(ReadOut, TrainingStage):
    """It standardises each channel, and trains with augmentation."""

    prefix: ClassVar[str] = "conv_"
    slot = "network"
    channels: tuple[int, ...] = setting((32, 64, 64), "The channels of each convolution.", least=1, most=4096)
    hidden: tuple[int, ...] = setting((128,), "The size of each dense layer.", least=1)
    epochs: int = setting(24, "Passes over the labelled rows. --epochs sets it too.", least=1)
    batch_size: int = setting(50, "Rows for each update. --batch_size sets it too.", least=1)
    learning_rate: float = setting(2e-3, "AdamW's highest rate. --learning_rate sets it too.", positive=True)
    optimiser: str = fixed("adamw")
    schedule: str = fixed("warm-up")
    weight_decay: float = setting(0.05, "AdamW's weight decay. --weight_decay sets it too.")
    dropout: float = setting(0.25, "Dropout before and on the dense layers.", below=1)
    smoothing: float = setting(0.1, "Label smoothing.", below=1)
    shift: int = setting(2, "Augmentation: shifts by up to this many pixels.", most=64)
    warp: float = setting(0.0, "Augmentation: the deviation of each entry of a random linear map.", below=1)
    quarter_turns: bool = setting(False, "Augmentation: quarter turns, for data that has no upright.")

    def check(self, shape: Shape) -> None:
        if self.quarter_turns and shape[0] != shape[1]:
            raise ValueError(f"conv_quarter_turns needs square images, and these are {shape[1]} x {shape[0]}.")
        if not self.channels:
            raise ValueError("conv_channels needs at least one layer.")
        filters = _KERNEL_AREA * sum(map(math.prod, itertools.pairwise((shape[2], *self.channels))))
        widths = (ConvNet.top_size(shape, self.channels), *self.hidden, 1)
        limits.check_parameters(filters + sum(map(math.prod, itertools.pairwise(widths))))

    def for_more_labels(self, growth: float) -> ReadOut:
        # A ConvNet is the slow part of its run, so a second fit gets no more updates than the first.
        return dataclasses.replace(self, epochs=math.ceil(self.epochs / growth))

    def objective(self, network: ConvNet) -> learning.Objective:
        return Augmented(CrossEntropy(network, self.smoothing), self.shift, self.warp, self.quarter_turns)

    def fit(self, task: Task, start: Params) -> Params:
        images, labels = task.train
        network = self._network(images.shape[1:], task.classes, task.seed)
        sample = np.asarray(images[:: math.ceil(len(images) / _MOST_SCALED_BY)], np.float32)
        scaling = {"mean": sample.mean((0, 1, 2)), "deviation": sample.std((0, 1, 2)) + _LEAST_DEVIATION}
        del sample
        params = continued(start, {**scaling, "layers": network_params(network)})
        cache_key = None if start else (self, hashlib.sha256(images.tobytes() + labels.tobytes()).hexdigest())
        layers = self.train(
            jax.random.fold_in(jax.random.key(task.seed), 1),
            self.objective(network),
            params["layers"],
            (map_rows(lambda rows: _standardised(params, rows).astype(images.dtype), images), labels),
            monitor=task.monitor("network", self.epochs, cache_key),
        )
        return {**params, "layers": layers}

    def apply(self, params: Params, features: Array, classes: int) -> Array:
        return self._trained(params, features, classes)(_standardised(params, features))

    def activations(self, params: Params, features: Array, classes: int) -> Array:
        return self._trained(params, features, classes).features(_standardised(params, features))

    def filters(self, params: Params) -> dict[str, np.ndarray]:
        return {"first convolution": np.moveaxis(params["layers"]["layers"]["0"]["kernel"][:, :, 0], -1, 0)}

    def _network(self, shape: Shape, classes: int, seed: int = 0) -> ConvNet:
        return ConvNet(shape, self.channels, self.hidden, classes, dropout=self.dropout, rngs=nnx.Rngs(seed))

    def _trained(self, params: Params, images: Array, classes: int) -> ConvNet:
        return with_params(self._network(images.shape[1:], classes), params["layers"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class BothViews(ConvNetReadOut):
    """For a view of the image beside the image. It averages its probabilities with and without the view.

    Half of the training examples go without, which is dropout on those channels, since
    a network that always has the view inherits its errors.
    """

    def objective(self, network: ConvNet) -> learning.Objective:
        return _Withheld(super().objective(network), views=1, share=0.5)

    def apply(self, params: Params, features: Array, classes: int) -> Array:
        network = self._trained(params, features, classes)
        images = _standardised(params, features)
        return jnp.logaddexp(*(jax.nn.log_softmax(network(seen)) for seen in (images, _withheld(images, 1))))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CappedConvNet(ConvNetReadOut):
    """For a restored image and its switches beside the image, in so many copies that the usual epochs take too long.

    It sees each copy only a few times, so it gains more by being narrow and quick than by being regularised.
    """

    channels: tuple[int, ...] = (24, 48, 48, 48)
    learning_rate: float = 4e-3
    dropout: float = 0.0
    shift: int = 1
    most_updates: int = setting(27_000, "Fewer epochs are run where they would take more updates than this.", least=1)

    def plain(self) -> ConvNetReadOut:
        """For images without copies: the read-out of `cnn`, with those settings that differ from the defaults here."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(ConvNetReadOut)}
        return ConvNetReadOut(**{name: value for name, value in own.items() if value != getattr(CappedConvNet, name)})

    def objective(self, network: ConvNet) -> learning.Objective:
        return _Withheld(super().objective(network), views=2, share=_WITHHELD_RESTORATIONS)

    def fit(self, task: Task, start: Params) -> Params:
        epochs = min(self.epochs, max(1, round(self.most_updates / self.steps_in_epoch(len(task.train.y)))))
        return ConvNetReadOut.fit(dataclasses.replace(self, epochs=epochs), task, start)


@dataclasses.dataclass(frozen=True)
class _Withheld(learning.Objective):
    objective: learning.Objective
    views: int
    share: float

    def check_batch(self, params: Params, batch: Any, weights: Array | None = None) -> None:
        self.objective.check_batch(params, batch, weights)

    def loss(self, key: Array, params: Params, carry: Any, batch: tuple[Array, Array], weights: Array) -> learning.Loss:
        own_key, key = jax.random.split(key)
        has_views = jax.random.bernoulli(own_key, 1 - self.share, (len(weights), 1, 1, 1))
        images = jnp.where(has_views, batch[0], _withheld(batch[0], self.views))
        return self.objective.loss(key, params, carry, (images, batch[1]), weights)


def _standardised(params: Params, images: Any) -> Any:
    return (images - params["mean"]) / params["deviation"]


def _withheld(images: Array, views: int) -> Array:
    """Standardised images, with the views' channels at their mean."""
    return images.at[..., : images.shape[-1] // (views + 1) * views].set(0)
