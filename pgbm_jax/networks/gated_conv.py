"""A convolutional PGBM (Sohn, Zhou, Lee and Lee, 2013) as a layer of any Flax network."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from pgbm_jax import models
from pgbm_jax.energy import Bernoulli, ContinuousBernoulli, Evidence, Gaussian, Unit
from pgbm_jax.energy.validation import check_counts
from pgbm_jax.inference import mean_field
from pgbm_jax.networks.layer import EnergyModule, Layer

_REAL = Gaussian()


class GatedConv(EnergyModule):
    """Stands in for `nnx.Conv` and its activation. Each position is handed to relevant or irrelevant filters.

    Mean-field infers the switches, and gradients pass through it to the layers beneath.

    Args:
        in_features: The input's channels.
        out_features: The relevant filters, whose probabilities are the output.
        kernel_size: `(size,)` for signals, or `(size, size)` for images. As in Flax, a plain number is for signals.
        irrelevant_features: The irrelevant filters. By default as many as the relevant ones.
        sweeps: The mean-field sweeps.
        visible: The kind of the input units. The start suits inputs of mean 0 and variance 1, or for Bernoulli
            units inputs in [0, 1].
        rngs: Decides the starting filters.

    Example:
        >>> import numpy as np
        >>> from flax import nnx
        >>> gate = GatedConv(3, 8, (5, 5), rngs=nnx.Rngs(0))
        >>> images = np.ones((2, 12, 10, 3))
        >>> gate(images).shape, gate.switches(images).shape
        ((2, 12, 10, 8), (2, 12, 10))
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int | Sequence[int],
        *,
        irrelevant_features: int | None = None,
        sweeps: int = 3,
        visible: Unit = _REAL,
        rngs: nnx.Rngs,
    ):
        sides = np.atleast_1d(kernel_size).tolist()
        if len(sides) not in (1, 2) or len(set(sides)) > 1:
            raise ValueError(f"kernel_size must be (size,) for signals or (size, size) for images, not {kernel_size}.")
        check_counts(in_features=in_features, out_features=out_features, kernel_size=sides[0], sweeps=sweeps)
        filters = out_features, out_features if irrelevant_features is None else irrelevant_features
        model = models.convolutional_pgbm(in_features, filters, sides[0], visible=visible, axes=len(sides))
        mean, variance = (0.5, 0.25) if isinstance(visible, Bernoulli | ContinuousBernoulli) else (0.0, 1.0)
        moments = np.full(in_features, mean), np.full(in_features, variance)
        super().__init__(model, Layer(model).params_for_moments(rngs.params(), *moments))
        self.sweeps = sweeps

    @property
    def layer(self) -> Layer:
        """The `Layer` that gives the start and the objective of `loss`, and whose `fit` pretrains it."""
        return Layer(self.model, sweeps=self.sweeps)

    def __call__(self, inputs: Array, present: Array | None = None) -> Array:
        """The relevant units' probabilities, [..., *positions, out_features]. `present` is False at any padding."""
        return self._posterior(inputs, present)["h0"]

    def switches(self, inputs: Array, present: Array | None = None) -> Array:
        """The probability that each position is relevant, [..., *positions]."""
        return self._posterior(inputs, present)["z"][..., 0]

    def loss(self, inputs: Array, present: Array | None = None, *, rngs: nnx.Rngs) -> Array:
        """Contrastive divergence on a batch, to add to a task's loss. It trains this layer alone, and needs no labels.

        Only its gradient means anything. It draws from the stream "sampling", or else from the default one.
        """
        _check_not_empty(inputs)
        rank = self.model.block("v").rank
        if present is not None and jnp.shape(present) != inputs.shape[:-1]:
            raise ValueError(f"present needs the shape {inputs.shape[:-1]}, not {jnp.shape(present)}.")
        rows = jnp.reshape(inputs, (-1, *inputs.shape[-rank:]))
        batch = Evidence({"v": rows}, present=None if present is None else jnp.reshape(present, rows.shape[:-1]))
        objective, key = self.layer.chosen_objective(), rngs.sampling()
        carry = objective.init(key, self.params, batch)
        return objective.loss(key, self.params, carry, batch, jnp.ones(len(rows))).value

    def _posterior(self, inputs: Array, present: Array | None) -> dict[str, Array]:
        _check_not_empty(inputs)
        return mean_field(self.model, self.params, Evidence({"v": inputs}, present=present), sweeps=self.sweeps)


def _check_not_empty(inputs: Array) -> None:
    if 0 in np.shape(inputs):
        raise ValueError(f"GatedConv needs at least one example and one position, not the shape {np.shape(inputs)}.")
