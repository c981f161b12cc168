"""Images restored by the robust form of a clean model, which is chosen to suit them."""

import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import KFold, cross_val_predict

from pgbm_jax.classifiers.features import figure_ground
from pgbm_jax.classifiers.features.figure_model import FigureModel
from pgbm_jax.classifiers.parts import Features, Params, ReadOut, Task
from pgbm_jax.classifiers.read_outs.convnet import CappedConvNet
from pgbm_jax.classifiers.read_outs.own_scores import OwnScores
from pgbm_jax.data import Part, clutter
from pgbm_jax.data.dataset import MOST_CHANNELS
from pgbm_jax.inference.restoring import GIBBS_SWEEPS
from pgbm_jax.restoration import Restorer, fit_restorer
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import log

_MOST_FIGURE_VALUES = 32 * 32 * 3  # Its sampler is slow, and beyond this a fit would take an hour.
_IMAGES_TRIED = 2000
_IMAGES_RESTORED = 100
_TWO_TONED = 0.9  # The share of the variance that figure and ground explain in clean images of that kind.
_STANDARD_ERRORS = 2
_FOLDS = 3
_LEAST_GAIN = 2.0  # By how many times restoring must cut the squared error of random clutter.
_CLEAN_SHARE = 0.01  # With less switched off, training images are clean, and the network learns them as they came.
_NONE = {"none": np.array(True)}
_GROUND, _GROUND_SHARE = 0.02, 0.25  # Clutter may lie behind where so many values are this dark.


def _may_be_figure(gate: "RobustGate") -> bool:
    return gate.clean_model in ("auto", "figure")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobustGate(Features):
    """Its parameters are a `FigureModel`'s, or a `Restorer`'s under "factors", or neither.

    "none" marks that nothing is restored, and "own_scores" that the factors' posterior classifies.
    """

    prefix: ClassVar[str] = "robust_"
    on_images = True
    restores = True
    clean_model: str = setting(
        "auto",
        "An RBM of a figure on a plain ground, factor analysers of real values, or none. auto validates them.",
        choices=("auto", "figure", "factors", "none"),
    )
    hidden: int = setting(
        500, "Hidden units of the figure's RBM. --pretrain_hidden sets it too.", least=1, used_if=_may_be_figure
    )
    updates: int = setting(5000, "That RBM's updates, rounded up to whole epochs.", least=1, used_if=_may_be_figure)
    sweeps: int = setting(0, "Sweeps that restore an image: by default 32, or 24 with factors. --sweeps sets it too.")
    chains: int = setting(
        1, "For a figure: chains for each image and each depth of its clutter.", least=1, used_if=_may_be_figure
    )
    cluttered: int = setting(
        100_000, "For a figure: the most copies, under random clutter, for the read-out.", used_if=_may_be_figure
    )
    open_gate: bool = setting(False, "A control: take every pixel as it is. --open_gate sets it too.")

    def fit(self, task: Task, start: Params) -> Params:
        images, labels = task.labelled().train
        choice = self.clean_model
        if start:  # A later batch keeps the choice.
            is_idle = "none" in start and "own_scores" not in start
            choice = "none" if is_idle else "factors" if "factors" in start else "figure"
        if choice == "figure" or (choice == "auto" and _is_figure_on_ground(images, labels)):
            return self._figure.fit(task, start)
        if choice == "none" or (choice == "auto" and (len(images) < 2 or images.shape[-1] > MOST_CHANNELS)):
            return _NONE
        behind = bool((images < _GROUND).mean() > _GROUND_SHARE)
        restorer = fit_restorer(images, labels, task.classes, behind=behind, seed=task.seed)
        options = {name: np.array(getattr(restorer, name)) for name in ("behind", "second_cost", "usual_share")}
        params = {**(start or {}), "factors": restorer.params, "options": options}
        return params if choice == "factors" or _helps(restorer, task) else params | _NONE

    def rivals(self, params: Params) -> tuple[Params, Params] | None:
        if "factors" not in params:
            return None
        return _NONE if "none" in params else params, {**params, "own_scores": np.array(True)}

    def read_out_for(self, params: Params, read_out: ReadOut) -> ReadOut:
        if params and "own_scores" in params:
            return OwnScores()
        if params and "model" not in params and isinstance(read_out, CappedConvNet):
            return read_out.plain()
        return read_out

    def describe(self, params: Params) -> str:
        """What was chosen, in words."""
        if "none" in params:
            reader = "a mixture of factor analysers" if "own_scores" in params else "a ConvNet"
            return f"no clean model, so {reader} reads the images as they are"
        if "model" in params:
            return "an RBM of a figure on a plain ground, read by a ConvNet"
        return (
            f"a mixture of factor analysers, read by {'its own posterior' if 'own_scores' in params else 'a ConvNet'}"
        )

    def for_read_out(self, task: Task, params: Params) -> Task:
        if "model" in params:
            return self._figure.for_read_out(task, params)
        if "none" in params or "own_scores" in params or self.open_gate:
            return task
        restored = _restorer(params, task.train.x).restore(task.train.x, sweeps=self.sweeps or None)
        if np.mean(restored.switches < 0.5) < _CLEAN_SHARE:
            return task
        return dataclasses.replace(task, train=Part(np.clip(restored.values, 0, 1), task.train.y))

    def apply(self, params: Params, inputs: Any, key: Array) -> Any:
        return self.restored(params, inputs, key)[0]

    def of(self, params: Params, inputs: np.ndarray, seed: int) -> np.ndarray:
        return self.apply(params, inputs, jax.random.key(seed))

    def restored(self, params: Params, images: np.ndarray, key: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if "none" in params:
            seen = (
                _restorer(params, images).restore(images, open_gate=True).components
                if "own_scores" in params
                else images
            )
            return np.asarray(seen), np.ones_like(images), images
        if "model" in params:
            channels = self._figure.channels(params, images, key)
            values, switches, _ = np.split(channels, 3, -1)
            return channels, switches, values
        found = _restorer(params, images).restore(images, sweeps=self.sweeps or None, open_gate=self.open_gate)
        values = np.clip(found.values, 0, 1)
        return np.asarray(found.components) if "own_scores" in params else values, np.asarray(found.switches), values

    @property
    def _figure(self) -> FigureModel:
        sweeps = self.sweeps or GIBBS_SWEEPS
        return FigureModel(self.hidden, self.updates, sweeps, self.chains, self.cluttered, self.open_gate)


def _restorer(params: Params, images: np.ndarray) -> Restorer:
    options = {name: value.item() for name, value in params["options"].items()}
    return Restorer(images.shape[1:], params["factors"], **options)


def _is_figure_on_ground(images: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the images are two-toned, or else a linear classifier reads their figure better than their pixels."""
    chosen = np.random.default_rng(0).permutation(len(labels))[:_IMAGES_TRIED]
    images, labels = images[chosen], labels[chosen]
    if (
        images[0].size > _MOST_FIGURE_VALUES
        or not np.ptp(images)
        or not (figure := figure_ground.segment(images)[0]).any()
    ):
        return False
    if np.corrcoef(figure.ravel(), images.ravel())[0, 1] ** 2 > _TWO_TONED:
        return True
    if np.bincount(labels).max() < _FOLDS * 2:
        return False
    ridge = RidgeClassifierCV(np.logspace(0, 4, 5))
    by_figure, by_pixels = (
        cross_val_predict(ridge, np.float32(x.reshape(len(x), -1)), labels, cv=KFold(_FOLDS)) == labels
        for x in (figure, images)
    )
    # McNemar's (1947) test.
    return by_figure.sum() - by_pixels.sum() > _STANDARD_ERRORS * np.sqrt((by_figure != by_pixels).sum())


def _helps(restorer: Restorer, task: Task) -> bool:
    """Whether it takes most of a random clutter off the validation images."""
    images = task.valid.x[:: max(1, len(task.valid.x) // _IMAGES_RESTORED)]
    copies = clutter.random_layers(np.random.default_rng(task.seed), images)
    before, after = (np.mean((x - images) ** 2) for x in (copies, restorer.restore(copies).values))
    log.info("Factor analysers leave %.0f%% of the squared error of random clutter.", 100 * after / before)
    return bool(_LEAST_GAIN * after < before)
