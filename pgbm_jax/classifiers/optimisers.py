"""From a stage's settings to its optimiser and its objective.

Equal settings give the very same objects, so that a second fit compiles nothing.
"""

import dataclasses
import functools
import math

import jax.numpy as jnp
import optax

from pgbm_jax import learning
from pgbm_jax.classifiers import energies
from pgbm_jax.classifiers.settings import Settings, Training
from pgbm_jax.energy import Term
from pgbm_jax.learning.phases import Inference, NegativePhase

_MOMENTUM, _SLOW_MOMENTUM = 0.9, 0.5
_EPOCHS_TO_HALF_RATE = 100


def optimiser(training: Training, model: Term, rows: int, relevant: str) -> optax.GradientTransformation:
    return _optimiser(training, model, math.ceil(rows / training.batch_size), relevant)


@functools.lru_cache
def pretraining_objective(training: Training, model: Term) -> learning.Objective:
    return _contrastive(training, model, learning.MeanField())


def objective(settings: Settings, model: Term) -> learning.Objective:
    return _objective(dataclasses.replace(settings, seed=0), model)


@functools.lru_cache
def _objective(settings: Settings, model: Term) -> learning.Objective:
    if settings.model == "imrbm":
        posterior = learning.MixturePosterior("z", settings.mixture_temperature)
        return _contrastive(settings.training, model, posterior)
    gated = energies.is_gated(settings)
    inference = learning.MeanField(settings.sweeps, energies.first_switches(settings))
    generative = _contrastive(settings.training, model, inference, settings.unlabelled_weight)
    if settings.model not in energies.WITH_LABEL:
        return generative
    on_labels = learning.Discriminative(model, "y", *((inference, settings.hidden_dropout) if gated else ()))
    return learning.combine((settings.generative_weight, generative), (settings.discriminative_weight, on_labels))


@functools.lru_cache
def _optimiser(training: Training, model: Term, steps: int, relevant: str) -> optax.GradientTransformation:
    rate = {
        "cosine": optax.cosine_decay_schedule(training.learning_rate, max(1, training.epochs * steps)),
        "inverse": lambda step: training.learning_rate / (1 + step // steps / _EPOCHS_TO_HALF_RATE),
        "constant": training.learning_rate,
    }[training.schedule]
    if training.optimiser == "adam":
        descent = optax.adam(rate)
    else:
        momentum = optax.inject_hyperparams(optax.trace, static_args="accumulator_dtype")(
            lambda step: jnp.where(step < training.slow_epochs * steps, _SLOW_MOMENTUM, _MOMENTUM)
        )
        descent = optax.chain(optax.scale_by_learning_rate(rate), momentum)
    constraints = [learning.zero_mean_filters(model, "v", relevant)] if training.zero_mean else []
    return optax.chain(learning.weight_decay(model, training.weight_decay), descent, *constraints)


def _contrastive(
    training: Training, model: Term, inference: Inference, unlabelled_weight: float = 1.0
) -> learning.Contrastive:
    negatives: dict[str, NegativePhase] = {
        "cd": learning.ContrastiveDivergence(training.negative_steps),
        "cd-mean": learning.ContrastiveDivergence(training.negative_steps, mean_of=("v",)),
        "pcd": learning.PersistentChains(training.negative_steps),
        "tempering": learning.ParallelTempering(steps=training.negative_steps),
    }
    hidden = tuple(block.name for block in model.blocks if block.name.startswith("h"))
    sparsity = learning.Sparsity(hidden, training.sparsity_target, training.sparsity_gain, training.sparsity_decay)
    return learning.Contrastive(model, inference, negatives[training.negative], sparsity, unlabelled_weight)
