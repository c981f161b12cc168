"""Images restored by the robust form of an RBM, which has learned only what a clean image looks like."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from pgbm_jax import energy, inference, learning, limits, models
from pgbm_jax.classifiers.features import figure_ground
from pgbm_jax.classifiers.parts import Params, Shape, Task, continued
from pgbm_jax.data import Part, clutter
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.support.progress import Progress

_CHUNK = 50  # Each pixel is one-hot over its levels, and these still fit in a CPU's cache.
_BATCH_SIZE = 100
_MOST_EPOCHS = 150  # More would only learn a small set by heart.
_RATE = 5e-3
_WEIGHT_DECAY = 2e-4
_NEGATIVE_STEPS = 2
_LEAST_MEAN = 1e-3  # A pixel that is never ink has no logit.
_IMAGES_TRIED = 100
_CLEAN_ERROR = 2e-3  # Images are clean if restoring changes them by a smaller mean square than this, which is 27 dB.
_DIMMED_SHARE = 0.2  # Of the copies. The gate takes a faint figure for clutter, so the read-out must know such.
_LEAST_GAIN = 0.3
_MOVED_SHARE = 0.25  # Likewise for a figure that has moved. Half of these get no clutter.
_MOST_SHIFT = 2
_LATER_SHIFT = 1  # On top of the read-out's own. Other copies go without, as a figure's place tells it from clutter.
_MOST_COPIES = 10  # Of each training image under sampled clutter.
_MOST_VALUES_COPIED = 10**8  # Time and memory grow with these, so large images get fewer copies.


@dataclasses.dataclass(frozen=True)
class FigureModel:
    """The clean model for a figure on a plain ground. `RobustGate` describes its settings.

    The RBM learns from a segmentation of the training images. If it then finds clutter in them, it learns again from
    what it restores, which is a step of Monte Carlo EM (Wei and Tanner, 1990).
    """

    hidden: int
    updates: int
    sweeps: int
    chains: int
    cluttered: int
    open_gate: bool

    def model(self, shape: Shape) -> energy.Term:
        return energy.robust(models.rbm(math.prod(shape), self.hidden), levels=figure_ground.LEVELS, image_shape=shape)

    def fit(self, task: Task, start: Params) -> Params:
        images = task.train.x
        limits.check_parameters(images[0].size * self.hidden)
        figure, emission = figure_ground.segment(images)
        mean = figure.mean(0, np.float32).ravel().clip(_LEAST_MEAN, 1 - _LEAST_MEAN)
        fresh = self.model(images.shape[1:]).init(task.keys[0]) | {"emission": emission}
        fresh["clean"]["visible_bias"] = special.logit(mean)
        params = continued(start, {"model": fresh, "mean": mean})
        if self.open_gate:
            return params
        if not start:
            params = self._trained(task, "rbm", params, figure, self.updates)
        if not self._are_clean(task, params):
            figure = self._each(task, "segmenting", params, images, lambda found, _: found.clean > 0.5)
        elif not start:
            return params
        return self._trained(task, "rbm-restored", params, figure, 1 if start else self.updates // 2)

    def for_read_out(self, task: Task, params: Params) -> Task:
        """A read-out must know what restoring leaves uncertain, so it also gets images that had random clutter."""
        rng = np.random.default_rng(task.seed)
        images, labels = task.train
        if self._are_clean(task, params):
            own = np.concatenate([images, np.ones_like(images), images], -1, dtype=np.float16)
        else:
            own = self._each(task, "restoring", params, images, _in_float16)
        count = min(self.cluttered, _MOST_COPIES * len(images), _MOST_VALUES_COPIED // images[0].size)
        rows = np.resize(rng.permutation(len(images)), count)
        # The images themselves keep a third of the rows, or a small set's would be lost among its copies.
        kept = np.tile(np.arange(len(images)), max(1, count // (2 * len(images))))
        parts = [_shifted(rng, own[kept], _LATER_SHIFT)]
        if count:
            # Restoring may take some of a figure away with the clutter, so every other copy is of the image as it came.
            sources = own[rows, ..., : images.shape[-1]].astype(np.float32)
            sources[::2] = own[rows[::2], ..., -images.shape[-1] :]
            greys = special.softmax(params["model"]["emission"], 1)
            ground = greys[0].argmax() / (figure_ground.LEVELS - 1)
            gains = np.where(rng.random(count) < _DIMMED_SHARE, rng.uniform(_LEAST_GAIN, 1, count), 1)
            sources += (1 - gains).astype(np.float32)[:, None, None, None] * (ground - sources)
            moved = round(_MOVED_SHARE * count)
            sources[:moved] = _shifted(rng, sources[:moved], _MOST_SHIFT)
            sources[moved // 2 :] = clutter.random_layers(rng, sources[moved // 2 :], greys)
            parts.append(self._each(task, "restoring copies", params, sources, _in_float16))
            parts[-1][:moved] = _shifted(rng, parts[-1][:moved], _LATER_SHIFT)
        train = Part(np.concatenate(parts), np.concatenate([labels[kept], labels[rows]]))
        return dataclasses.replace(task, train=train, valid=Part(own[:0], labels[:0]))

    def channels(self, params: Params, images: np.ndarray, key: Array) -> np.ndarray:
        """The restored images, their switches and the images themselves."""
        return inference.map_rows(lambda x: _channels(self._restore(params, x, key, self.sweeps), x), images, _CHUNK)

    def _restore(self, params: Params, images: Any, key: Array, sweeps: int) -> inference.Restored:
        if self.open_gate:
            return inference.Restored(images, jnp.ones_like(images), jnp.zeros(len(images)), images, jnp.zeros(0))
        model = self.model(images.shape[1:])
        options = {"sweeps": sweeps, "chains": self.chains, "mean": params["mean"]}
        return inference.restore(key, model, params["model"], images, **options)

    def _each(self, task: Task, name: str, params: Params, images: np.ndarray, wanted: Callable[..., Any]) -> Any:
        """Restores training images, in half the sweeps. Each chunk gets other random numbers, lest they be learned."""
        progress = Progress(name, math.ceil(len(images) / _CHUNK), "batch")
        keys = (jax.random.fold_in(task.keys[2], at) for at in itertools.count())
        params = jax.device_put(params)

        def restored(chunk: np.ndarray) -> Any:
            result = np.asarray(wanted(self._restore(params, chunk, next(keys), math.ceil(self.sweeps / 2)), chunk))
            progress.advance()
            return result

        return inference.map_rows(restored, images, _CHUNK)

    def _are_clean(self, task: Task, params: Params) -> bool:
        images = task.train.x[:: max(1, len(task.train.x) // _IMAGES_TRIED)]
        changes = self._each(task, "looking for clutter", params, images, lambda found, x: (found.values - x) ** 2)
        return bool(changes.mean() < _CLEAN_ERROR)

    def _trained(self, task: Task, name: str, params: Params, figure: np.ndarray, updates: int) -> Params:
        """The RBM after persistent CD (Tieleman, 2008) on the segmented images."""
        rows = figure.reshape(len(figure), -1).astype(np.float32)
        rbm = models.rbm(rows.shape[1], self.hidden)
        epochs = min(math.ceil(updates / math.ceil(len(rows) / _BATCH_SIZE)), _MOST_EPOCHS)
        stage = _CentredStage(epochs=epochs, batch_size=_BATCH_SIZE, learning_rate=_RATE, weight_decay=_WEIGHT_DECAY)
        objective = learning.Contrastive(rbm, learning.MeanField(1), learning.PersistentChains(_NEGATIVE_STEPS))
        monitor = task.monitor(name, epochs)
        clean = stage.train(task.keys[3], objective, params["model"]["clean"], {"v": rows}, rbm, monitor=monitor)
        return {**params, "model": {**params["model"], "clean": clean}}


class _CentredStage(TrainingStage):
    def descent(self, model: energy.Term | None, rows: int) -> optax.GradientTransformation:
        assert model is not None
        return learning.centred(model, super().descent(model, rows))


def _shifted(rng: np.random.Generator, images: np.ndarray, most: int) -> np.ndarray:
    padded = np.pad(images, [(0, 0), (most, most), (most, most), (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], (1, 2, 3))
    return windows[np.arange(len(images)), *rng.integers(2 * most + 1, size=(2, len(images))), 0]


def _channels(found: inference.Restored, images: Any) -> Array:
    return jnp.concatenate([found.values, found.switches, images], -1).clip(0, 1)  # Means may stray by rounding.


def _in_float16(found: inference.Restored, images: Any) -> Array:
    return _channels(found, images).astype(np.float16)
