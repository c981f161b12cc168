"""The hidden units of a sparse RBM, which is also the unsupervised pretraining of every dense model."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from pgbm_jax import hardware, learning, limits, models
from pgbm_jax.classifiers.parts import Features, Params, Shape, Task, continued
from pgbm_jax.classifiers.training import Training
from pgbm_jax.energy import Term, conditional
from pgbm_jax.support.configs import group, setting

_LEAST_MEAN = 0.01  # An input that is always 0 or 1 would get an infinite bias.
_PRETRAINING = Training(
    epochs=60,
    learning_rate=0.02,
    weight_decay=5e-4,
    sparsity_target=0.05,
    sparsity_gain=0.3,
    sparsity_decay=0.9,
    visible="bernoulli",
    negative="cd-mean",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RbmFeatures(Features):
    """An RBM, trained without labels."""

    precision: str = setting("auto", "Of the products in training. auto takes the faster.", choices=hardware.PRECISIONS)
    pretrain_hidden: int = setting(1200, "Hidden units of the RBM.", least=1)
    first_biases: str = setting(
        "fitted",
        "The RBM's biases start at the data's mean and the sparsity target, or at 0.",
        choices=("fitted", "zero"),
    )
    pretraining: Training = group(_PRETRAINING, "pretrain_")
    feature_temperature: float = setting(1.0, "Divides the hidden units' input in the features.", positive=True)

    @property
    def is_gaussian(self) -> bool:
        return self.pretraining.visible == "gaussian"

    def check(self, shape: Shape) -> None:
        self.pretraining.check()
        limits.check_parameters(shape[0] * self.pretrain_hidden)

    def output_shape(self, shape: Shape) -> Shape:
        return (self.pretrain_hidden,)

    def model(self, inputs: int, dtype: str = "float32") -> Term:
        return models.rbm(inputs, self.pretrain_hidden, visible=self.pretraining.units, dtype=dtype)

    def energy(self, params: Params, shape: Shape) -> tuple[Term, Params]:
        return self.model(shape[0]), params

    def fit(self, task: Task, start: Params) -> Params:
        rows = task.train.x
        training = self.pretraining
        model = self.model(rows.shape[1], hardware.product_dtype(self.precision))
        train_key, init_key = task.keys[:2]
        params = continued(start, self._initial_params(model.init(init_key), rows))
        monitor = task.monitor("rbm", training.epochs, None if start else (model, self.first_biases, training))
        return training.train(train_key, _objective(training, model), params, {"v": rows}, model, monitor=monitor)

    def apply(self, params: Params, inputs: Array, key: Array) -> Array:
        return self.softened(conditional(self.model(inputs.shape[1]), params, {"v": inputs}, "h"))

    def softened(self, activations: Array) -> Array:
        """sigmoid(input / temperature), from sigmoid(input)."""
        on, off = (jnp.maximum(share, 0) ** (1 / self.feature_temperature) for share in (activations, 1 - activations))
        return on / (on + off)

    def _initial_params(self, params: Params, rows: np.ndarray) -> Params:
        """Biases start near their final values. From zero, the first updates would drive a third of the units dead."""
        if self.first_biases == "fitted":
            mean = rows.mean(0, float).astype(np.float32)
            params["visible_bias"] += 0 if self.is_gaussian else special.logit(mean.clip(_LEAST_MEAN, 1 - _LEAST_MEAN))
            params["hidden_bias"] += self.pretraining.first_hidden_bias
            params["hidden_bias"] -= mean @ np.asarray(params["weights"])
        return params


@functools.lru_cache
def _objective(training: Training, model: Term) -> learning.Objective:
    """The same object for equal settings, so that a second fit compiles nothing."""
    return training.contrastive(model, learning.MeanField())
