"""The part of an image that a convolutional PGBM finds relevant (Sohn, Zhou, Lee and Lee, 2013)."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import ndimage, special

from pgbm_jax import learning, limits, models
from pgbm_jax.classifiers.parts import Features, Params, Shape, Task, continued
from pgbm_jax.energy import ContinuousBernoulli, Term
from pgbm_jax.inference import mean_field
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.support.configs import setting

_BATCH_SIZE = 20  # Filters are shared over positions, so a few images give a good gradient.
# The initial filters are blurred noise. From white noise, they often fade before any of them finds a stroke.
_INITIAL_BLUR = 1.2
_INITIAL_DEVIATION = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvolutionalGate(Features):
    """The gated image and the image, as channels. The gate learns from the images alone, by contrastive divergence."""

    prefix: ClassVar[str] = "conv_"
    on_images = True
    gate_filters: int = setting(16, "Filters of the gate's relevant component.", least=1, most=4096)
    gate_size: int = setting(7, "Their side.", least=2, most=64)
    gate_sweeps: int = setting(2, "The gate's mean-field sweeps.", least=1)
    gate_epochs: int = setting(2, "The gate's passes over all rows. --pretrain_epochs sets it too.")
    gate_learning_rate: float = setting(0.03, "Adam's starting rate for the gate.", positive=True)
    gate_weight_decay: float = setting(3e-5, "Decay of the gate's weights.")
    gate_sparsity: float = setting(0.01, "The mean activation that its units are pulled to.", positive=True, below=1)
    gate_zero_mean: bool = setting(False, "Keep each of its filters summing to zero, blind to brightness alone.")
    gate_first_bias: float = setting(0.0, "Its first input bias. 20 starts the gate open on bright pixels.", below=100)
    open_gate: bool = setting(False, "A control: hold every switch on the relevant component. --open_gate sets it too.")

    @property
    def first_switches(self) -> dict[str, list[float]]:
        return {"z": [1.0, 0.0]}

    def check(self, shape: Shape) -> None:
        limits.check_parameters(self.gate_filters * self.gate_size**2 * shape[-1])

    def model(self, channels: int) -> Term:
        return models.convolutional_pgbm(
            channels, (self.gate_filters, 0), self.gate_size, visible=ContinuousBernoulli()
        )

    def energy(self, params: Params, shape: Shape) -> tuple[Term, Params]:
        model = self.model(shape[-1])
        return models.held_open(model) if self.open_gate else model, params

    def fit(self, task: Task, start: Params) -> Params:
        images = task.train.x
        key = jax.random.key(task.seed)
        model = self.model(images.shape[-1])
        inference = learning.MeanField(self.gate_sweeps, self.first_switches)
        objective = learning.Contrastive(model, inference, sparsity=learning.Sparsity(("h0",), self.gate_sparsity))
        stage = (_ZeroMeanStage if self.gate_zero_mean else TrainingStage)(
            epochs=self.gate_epochs,
            batch_size=_BATCH_SIZE,
            learning_rate=self.gate_learning_rate,
            weight_decay=self.gate_weight_decay,
        )
        params = continued(start, self._initial_params(model.init(key)))
        cache_key = None if start else dataclasses.replace(self, open_gate=False)  # Its control trains alike.
        monitor = task.monitor("gate", stage.epochs, cache_key)
        return stage.train(key, objective, params, {"v": images}, model, monitor=monitor)

    def apply(self, params: Params, inputs: Array, key: Array) -> Array:
        return jnp.concatenate([self.switches(params, inputs, key) * inputs, inputs], -1)

    def switches(self, params: Params, inputs: Array, key: Array) -> Array:
        model, params = self.energy(params, inputs.shape[1:])
        switches = mean_field(model, params, {"v": inputs}, sweeps=self.gate_sweeps, start=self.first_switches)["z"]
        return jnp.broadcast_to(switches[..., :1], inputs.shape)

    def _initial_params(self, params: Params) -> Params:
        relevant = params["component0"]
        blurred = ndimage.gaussian_filter(relevant["weights"], _INITIAL_BLUR, axes=(0, 1))
        relevant["weights"] = _INITIAL_DEVIATION * (blurred - blurred.mean((0, 1))) / blurred.std()
        relevant["hidden_bias"] += math.log(self.gate_sparsity)
        relevant["visible_bias"] += self.gate_first_bias
        # That bias lowers the energy of every pixel, so the switches start with its normaliser against them.
        params["switch_bias"] -= np.array([np.log(special.exprel(self.gate_first_bias)), 0], np.float32)
        return params


class _ZeroMeanStage(TrainingStage):
    def projections(self, model: Term) -> list[optax.GradientTransformation]:
        return [learning.zero_mean_filters(model, "v", "h0")]
