"""The convolutional classifiers: a ConvNet on the pixels (cnn), or on the pixels and their gated part (conv-pgbm)."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from scipy import ndimage, special

from pgbm_jax import learning, limits, models
from pgbm_jax.classifiers import energies
from pgbm_jax.classifiers.settings import Settings
from pgbm_jax.energy import ContinuousBernoulli, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import map_rows
from pgbm_jax.networks import ConvNet, CrossEntropy, network_params
from pgbm_jax.networks.objectives import _with_params

MODELS = ("conv-pgbm", "cnn")
_GATE_BATCH_SIZE = 20
_FIRST_FILTER_BLUR, _FIRST_FILTER_DEVIATION = 1.2, 0.25
_WARM_UP_SHARE = 0.05


def image_shape(settings: Settings, input_shape: tuple[int, ...]) -> tuple[int, int, int]:
    """An example's [height, width, channels]. Rows of square length are read as images."""
    side = math.isqrt(input_shape[0])
    if len(input_shape) > 3 or (len(input_shape) == 1 and side**2 != input_shape[0]):
        raise ValueError(f"The model {settings.model} needs images, and the examples have shape {input_shape}.")
    height, width, channels = (side, side, 1) if len(input_shape) == 1 else (*input_shape, 1)[:3]
    return height, width, channels


def check(settings: Settings, input_shape: tuple[int, ...]) -> None:
    shape, own = image_shape(settings, input_shape), settings.convolutional
    if "gaussian" in (settings.training.visible, settings.pretraining.visible):
        raise ValueError(f"The model {settings.model} needs values in [0, 1], and has no gaussian units.")
    if own.quarter_turns and shape[0] != shape[1]:
        raise ValueError(f"conv_quarter_turns needs square images, and these are {shape[1]} x {shape[0]}.")
    if not own.channels:
        raise ValueError("conv_channels needs at least one layer.")
    limits._check_parameters(ConvNet.top_size(shape, own.channels) * (own.hidden or (1,))[0])


def gate_energy(settings: Settings, channels: int) -> Term:
    own = settings.convolutional
    return models.convolutional_pgbm(channels, (own.gate_filters, 0), own.gate_size, visible=ContinuousBernoulli())


def train_gate(key: Array, settings: Settings, images: np.ndarray, stages: learning.Stages) -> Params:
    """Learns the gate from the images alone, by contrastive divergence."""
    own, model = settings.convolutional, gate_energy(settings, images.shape[-1])
    params = model.init(key)
    # From white noise, the filters often fade before any of them finds a stroke.
    blurred = ndimage.gaussian_filter(params["component0"]["weights"], _FIRST_FILTER_BLUR, axes=(0, 1))
    params["component0"]["weights"] = _FIRST_FILTER_DEVIATION * (blurred - blurred.mean((0, 1))) / blurred.std()
    params["component0"]["hidden_bias"] += math.log(own.gate_sparsity)
    params["component0"]["visible_bias"] += own.gate_first_bias
    # That bias lowers the energy of every pixel, so the switches start with its normaliser against them.
    params["switch_bias"] -= np.array([np.log(special.exprel(own.gate_first_bias)), 0], np.float32)
    inference = learning.MeanField(own.gate_sweeps, energies.first_switches(settings))
    steps = max(1, own.gate_epochs * math.ceil(len(images) / _GATE_BATCH_SIZE))
    optimiser = optax.adam(optax.cosine_decay_schedule(own.gate_learning_rate, steps))
    constraints = [learning.zero_mean_filters(model, "v", "h0")] if own.gate_zero_mean else []
    recipe = (settings.seed, {name: value for name, value in vars(own).items() if name.startswith("gate_")})
    return learning.train(
        key,
        learning.Contrastive(model, inference, sparsity=learning.Sparsity(("h0",), own.gate_sparsity)),
        optax.chain(learning.weight_decay(model, own.gate_weight_decay), optimiser, *constraints),
        params,
        {"v": images},
        epochs=own.gate_epochs,
        batch_size=_GATE_BATCH_SIZE,
        monitor=stages.monitor("gate", own.gate_epochs, recipe),
    )


def train_network(
    key: Array,
    settings: Settings,
    params: Params,
    data: tuple[np.ndarray, np.ndarray],
    classes: int,
    monitor: learning.Monitor,
) -> Params:
    """Trains the ConvNet on (images, labels). The gate, if there is one, stays as it is."""
    own = settings.convolutional
    inputs = map_rows(functools.partial(_inputs, settings, params.get("energy")), data[0], chunk_size=100)
    scaling = {"mean": inputs.mean((0, 1, 2)), "deviation": inputs.std((0, 1, 2)) + np.float32(1e-3)}
    network, steps = _network(settings, inputs.shape[1:], classes), own.epochs * math.ceil(len(inputs) / own.batch_size)
    rate = optax.warmup_cosine_decay_schedule(0, own.learning_rate, int(_WARM_UP_SHARE * steps), steps)
    objective = _Augmented(CrossEntropy(network, own.smoothing), own.shift, own.warp, own.quarter_turns)
    layers = learning.train(
        key,
        objective if settings.model == "cnn" else _BothViews(objective),
        optax.adamw(rate, weight_decay=own.weight_decay),
        network_params(network),
        ((inputs - scaling["mean"]) / scaling["deviation"], data[1]),
        epochs=own.epochs,
        batch_size=own.batch_size,
        monitor=monitor,
    )
    return {**scaling, "layers": layers}


@functools.partial(jax.jit, static_argnums=0)
def switches(settings: Settings, params: Params, images: Array) -> Array:
    """The probability that each value belongs to the relevant component. A pixel's channels share theirs."""
    own = settings.convolutional
    if own.open_gate:
        return jnp.ones_like(images)
    infer = energies.posterior(settings, gate_energy(settings, images.shape[-1]), own.gate_sweeps)
    return jnp.broadcast_to(infer(params, images)["z"][..., :1], images.shape)


@functools.partial(jax.jit, static_argnums=(0, 1))
def features_and_scores(settings: Settings, classes: int, params: Params, images: Array) -> tuple[Array, Array]:
    """The top convolution's activations, and class scores. Those of conv-pgbm average its two views' probabilities."""
    own = params["network"]
    inputs = (_inputs(settings, params.get("energy"), images) - own["mean"]) / own["deviation"]
    network = _with_params(_network(settings, inputs.shape[1:], classes), own["layers"])
    scores = network.head(features := network.features(inputs))
    if settings.model == "cnn":
        return features, scores
    return features, jnp.logaddexp(jax.nn.log_softmax(scores), jax.nn.log_softmax(network(_ungated(inputs))))


def _inputs(settings: Settings, gate: Params, images: Array) -> Array:
    return (
        images if settings.model == "cnn" else jnp.concatenate([switches(settings, gate, images) * images, images], -1)
    )


def _ungated(inputs: Array) -> Array:
    """Standardised inputs, with the gated channels at their mean."""
    return inputs.at[..., : inputs.shape[-1] // 2].set(0)


def _network(settings: Settings, shape: tuple[int, ...], classes: int) -> ConvNet:
    own = settings.convolutional
    return ConvNet(shape, own.channels, own.hidden, classes, dropout=own.dropout, rngs=nnx.Rngs(settings.seed))


@dataclasses.dataclass(frozen=True)
class _BothViews(learning.Objective):
    """Withholds the gated image from half of the examples. A network that always has it inherits the gate's errors."""

    objective: learning.Objective

    def loss(self, key: Array, params: Params, carry: Any, batch: tuple[Array, Array], weights: Array) -> learning.Loss:
        own_key, key = jax.random.split(key)
        inputs = jnp.where(jax.random.bernoulli(own_key, shape=(len(weights), 1, 1, 1)), batch[0], _ungated(batch[0]))
        return self.objective.loss(key, params, carry, (inputs, batch[1]), weights)


@dataclasses.dataclass(frozen=True)
class _Augmented(learning.Objective):
    """Shifts, warps and quarter turns. They move whole pixels, since blending them would change the look of noise."""

    objective: learning.Objective
    shift: int
    warp: float
    quarter_turns: bool

    def loss(self, key: Array, params: Params, carry: Any, batch: tuple[Array, Array], weights: Array) -> learning.Loss:
        keys = jax.random.split(key, len(weights) + 1)
        return self.objective.loss(
            keys[0], params, carry, (jax.vmap(self._moved)(keys[1:], batch[0]), batch[1]), weights
        )

    def _moved(self, key: Array, image: Array) -> Array:
        top, left, turns = jax.random.randint(key, (3,), 0, jnp.array([2 * self.shift + 1] * 2 + [4]))
        padded = jnp.pad(image, [(self.shift,) * 2] * 2 + [(0, 0)], "reflect")
        image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
        image = self._warped(jax.random.fold_in(key, 1), image) if self.warp else image
        return jnp.stack([jnp.rot90(image, at) for at in range(4)])[turns] if self.quarter_turns else image

    def _warped(self, key: Array, image: Array) -> Array:
        last = np.array(image.shape[:2]) - 1
        places = np.moveaxis(np.indices(image.shape[:2]), 0, -1)
        sources = jnp.round(places + (places - last / 2) @ (self.warp * jax.random.normal(key, (2, 2)))).astype(int)
        mirrored = jnp.clip(last - jnp.abs(last - jnp.abs(sources)), 0)
        return image[mirrored[..., 0], mirrored[..., 1]]
