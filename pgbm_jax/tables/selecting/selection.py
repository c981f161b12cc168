"""The three objectives that train `models.selecting_pgbm`, and its inference.

Its switches are stochastic gates, which get a gradient through the Concrete relaxation (Maddison, Mnih and Teh, 2017).
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax import inference, learning, models
from pgbm_jax.energy import Conditioned, Term, conditional, draws
from pgbm_jax.energy.terms import Params

FOLDS = 3
HIGHEST_LOGIT = 2.5  # While columns compete, each is off now and then, so that correlated ones stay useful.
_SWITCH_SPEED = 10.0  # A logit must cross several units, in the steps that move a weight by tenths.
_TEMPERATURE = 0.5  # Of the relaxation: most draws are near 0 or 1, and still have a gradient.
_NATS_AT_FULL_PRICE = 0.17  # Cells get cheaper if the mutual information of row and label is below this.


class Batch(NamedTuple):
    """Rows, one-hot labels and folds, and the stage's hyperparameters.

    `fixed` is what the objective reads and does not train, `noise` the deviation of the noise on the rows, `decay` the
    weight decay, and `price` the cost of an open switch, in nats.
    """

    x: Array
    y: Array
    fold: Array
    fixed: Any
    noise: Array
    decay: Array
    price: Array


@dataclasses.dataclass(frozen=True)
class Shape:
    """The sizes of a `models.selecting_pgbm`."""

    inputs: int
    hidden: int
    classes: int
    steering: int = 32

    @classmethod
    def of(cls, params: Params) -> "Shape":
        """The sizes of these parameters."""
        inputs, hidden = params["label"]["weights"].shape
        return cls(inputs, hidden, len(params["label"]["label_bias"]))

    @functools.cached_property
    def model(self) -> Term:
        return models.selecting_pgbm(self.inputs, self.hidden, self.classes, self.steering)

    def part(self, name: str) -> Term:
        return dict(self.model.parts)[name]  # type: ignore[attr-defined]

    def switch_logits(self, params: Params, x: Array) -> Array:
        """The switches' logits, after one mean-field sweep that starts with the switches at 0."""
        sweep = learning.MeanField(1, {"z": jnp.zeros(2)}, [["g"], ["z"]])
        relevant, irrelevant = sweep.infer(None, Conditioned(self.part("switches"), params, {"u": x})).naturals["z"]  # type: ignore[arg-type]
        return relevant - irrelevant

    def log_posterior(self, params: Params, x: Array, switches: Array) -> Array:
        """The log-probabilities of the label, with the hidden units summed out."""
        return inference.log_posterior(self.part("label"), params, _given(x, switches), "y")

    def features(self, params: Params, x: Array, switches: Array) -> Array:
        """The hidden units' activations, with the label's terms off."""
        return conditional(self.part("label"), params, {**_given(x, switches), "y": jnp.zeros(self.classes)}, "h")


@dataclasses.dataclass(frozen=True)
class ChooseColumns(learning.Objective):
    """A small model for each fold learns from the other folds. The switches, which they share, learn from that fold.

    So a column is opened only for what it tells of rows that the weights have not seen. `fixed` blends the logits of
    correlated columns, or is None.
    """

    shape: Shape
    title = "columns"

    def loss(self, key: Array, params: Params, carry: Any, batch: Batch, weights: Array) -> learning.Loss:
        logits = column_logits(params["switches"], batch.fixed)
        x, switches = _with_noise(key, batch), _concrete(key, batch, logits)
        is_held = batch.fold == jnp.arange(FOLDS)[:, None]

        def mean_loss(by_fold: Params, switches: Array, counted: Array) -> Array:
            logs = jax.vmap(self.shape.log_posterior, (0, None, None))(by_fold, x, switches)
            return -((logs * batch.y).sum(-1) * counted).sum() / jnp.maximum(counted.sum(), 1)

        learned = mean_loss(params["folds"], jax.lax.stop_gradient(switches), ~is_held)
        held = mean_loss(jax.lax.stop_gradient(params["folds"]), switches, is_held)
        decay = batch.decay * (params["folds"]["weights"] ** 2).sum() / (2 * FOLDS)
        choosing = (batch.price > 0) * (held + batch.price * jax.nn.sigmoid(logits).sum())
        return learning.Loss(learned + decay + choosing, carry, {"label_loss": held})


@dataclasses.dataclass(frozen=True)
class LearnLabel(learning.Objective):
    """-log P(y | v, z), under the switches whose parameters are `fixed`."""

    shape: Shape
    title = "label"

    def loss(self, key: Array, params: Params, carry: Any, batch: Batch, weights: Array) -> learning.Loss:
        x = _with_noise(key, batch)
        switches = jax.nn.sigmoid(self.shape.switch_logits(batch.fixed, batch.x))
        value = -(self.shape.log_posterior(params, x, switches) * batch.y).sum(-1).mean()
        return learning.Loss(value + batch.decay * (params["weights"] ** 2).sum() / 2, carry, {"label_loss": value})


@dataclasses.dataclass(frozen=True)
class ChooseCells(learning.Objective):
    """Instance-wise selection: turns off each row's cells as long as its label's probabilities stay as they are.

    A cell that is off takes another row's value, which is a draw from the irrelevant component. `fixed` has the label's
    parameters and the columns' biases. They do not adapt, or the pattern of switches could itself carry the label.
    """

    shape: Shape
    title = "cells"

    def loss(self, key: Array, params: Params, carry: Any, batch: Batch, weights: Array) -> learning.Loss:
        label, switch_bias = batch.fixed
        columns = jax.nn.softmax(switch_bias)[:, 0]
        logits = self.shape.switch_logits({**params, "switch_bias": switch_bias}, batch.x)
        switches = _concrete(key, batch, logits)
        mixed = switches * batch.x + (1 - switches) * jnp.roll(batch.x, 1, 0)
        whole, gated = (self.shape.log_posterior(label, x, columns) for x in (batch.x, mixed))
        change = (jnp.exp(whole) * (whole - gated)).sum(-1).mean()
        told = (jnp.exp(whole) * (whole - jnp.log(jnp.exp(whole).mean(0) + 1e-9))).sum(-1).mean()
        price = batch.price * jnp.minimum(told / _NATS_AT_FULL_PRICE, 1)  # Or a faint label would be worth no cell.
        cost = price * jax.nn.softplus(logits).sum(-1).mean()  # It keeps rising, so that no switch sticks.
        decay = batch.decay * sum((params[name] ** 2).sum() for name in ("inputs", "weights")) / 2
        return learning.Loss(change + cost + decay, carry, {"label_change": change})


def column_logits(raw: Array, blend: Array | None) -> Array:
    """The switches' logits, from the parameters of `ChooseColumns`."""
    blended = _SWITCH_SPEED * (raw if blend is None else blend @ raw)
    return HIGHEST_LOGIT - jax.nn.softplus(1 - blended)


def _with_noise(key: Array, batch: Batch) -> Array:
    """The rows under uniform noise with the deviation `batch.noise`, which regularises."""
    return batch.x + batch.noise * 12**0.5 * (draws.uniform(key, (2, *batch.x.shape))[0] - 0.5)


def _concrete(key: Array, batch: Batch, logits: Array) -> Array:
    """A draw of the switches from the binary Concrete distribution. It takes the key's other half of the bits."""
    logistic = jax.scipy.special.logit(draws.uniform(key, (2, *batch.x.shape))[1].clip(1e-6, 1 - 1e-6))
    return jax.nn.sigmoid((logits + logistic) / _TEMPERATURE)


def _given(x: Array, switches: Array) -> dict[str, Array]:
    switches = jnp.broadcast_to(switches, x.shape)
    return {"v": x, "z": jnp.stack([switches, 1 - switches], -1)}
