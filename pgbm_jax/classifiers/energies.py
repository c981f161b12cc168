"""The energy behind each classifier, and the features and switches that it infers."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax import models
from pgbm_jax.classifiers.settings import Settings, Training
from pgbm_jax.energy import Bernoulli, ContinuousBernoulli, Gaussian, Term, Unit, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import gibbs_mean, log_posterior, mean_field

RBMS = ("rbm", "rbm-fs")
WITH_LABEL = ("discrbm", "supervised-pgbm", "semi-supervised-pgbm", "pgbm-dn1")
UNITS: dict[str, Unit] = {"bernoulli": Bernoulli(), "continuous": ContinuousBernoulli(), "gaussian": Gaussian()}
_GIBBS_SWEEPS = 20
_Infer = Callable[[Params, Array], dict[str, Array]]


def is_gated(settings: Settings) -> bool:
    return settings.model not in (*RBMS, "discrbm", "cnn")


def for_inference(settings: Settings) -> Settings:
    """The settings without most of what only training reads, so that fits which differ in that share compiled code."""
    return dataclasses.replace(
        settings,
        seed=settings.seed if settings.inference == "gibbs" else 0,
        pretraining=Training(visible=settings.pretraining.visible),
        training=Training(visible=settings.training.visible),
    )


def pretraining_energy(settings: Settings, inputs: int, dtype: str = "float32") -> Term:
    return models.rbm(inputs, settings.pretrain_hidden, visible=UNITS[settings.pretraining.visible], dtype=dtype)


def feature_energy(settings: Settings, inputs: int, dtype: str = "float32") -> Term:
    """The model without its label's terms, which are dropped at test time."""
    visible = UNITS[settings.training.visible]
    if settings.model in RBMS:
        return pretraining_energy(settings, inputs, dtype)
    if settings.model == "discrbm":
        return models.rbm(inputs, settings.pretrain_hidden, visible=visible, dtype=dtype)
    build = models.implicit_mixture if settings.model == "imrbm" else models.pgbm
    return build(inputs, settings.hidden, visible=visible, dtype=dtype)


def full_energy(settings: Settings, inputs: int, classes: int, dtype: str = "float32") -> Term:
    visible = UNITS[settings.training.visible]
    if settings.model == "discrbm":
        return models.discriminative_rbm(inputs, settings.pretrain_hidden, classes, visible=visible, dtype=dtype)
    if settings.model in WITH_LABEL:
        return models.supervised_pgbm(inputs, settings.hidden, classes, visible=visible, dtype=dtype)
    return feature_energy(settings, inputs, dtype)


def feature_params(settings: Settings, params: Params) -> Params:
    return params["features"] if settings.model in WITH_LABEL else params


def first_switches(settings: Settings) -> dict[str, list[float]] | None:
    """Where mean-field starts, if the model has switches."""
    if not is_gated(settings):
        return None
    share, others = (1.0, 1) if settings.model == "conv-pgbm" else (settings.first_switch, len(settings.hidden) - 1)
    return {"z": [share, *[(1 - share) / others] * others]}


@functools.partial(jax.jit, static_argnums=0)
def features(settings: Settings, params: Params, rows: Array) -> Array:
    """The activations of the relevant units."""
    model = feature_energy(settings, rows.shape[1])
    if settings.model == "imrbm":
        shares, states = _mixture_shares(settings, params, rows), jnp.eye(len(settings.hidden))
        parts = [conditional(model, params, {"v": rows, "z": z}, f"h{r}") for r, z in enumerate(states)]
        return jnp.hstack([_tempered(settings, part) * shares[:, r, None] for r, part in enumerate(parts)])
    inferred = posterior(settings, model, settings.sweeps)(params, rows)
    return _tempered(settings, inferred["h0" if is_gated(settings) else "h"])


@functools.partial(jax.jit, static_argnums=0)
def switches(settings: Settings, params: Params, rows: Array) -> Array:
    """The probability that each input belongs to the relevant component."""
    if settings.model == "imrbm":
        return jnp.broadcast_to(_mixture_shares(settings, params, rows)[:, :1], rows.shape)
    return posterior(settings, feature_energy(settings, rows.shape[1]), settings.sweeps)(params, rows)["z"][..., 0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def label_scores(settings: Settings, classes: int, params: Params, rows: Array) -> Array:
    """The discriminative RBM's exact log P(y | v)."""
    return log_posterior(full_energy(settings, rows.shape[1], classes), params, {"v": rows}, "y")


def posterior(settings: Settings, model: Term, sweeps: int) -> _Infer:
    start = first_switches(settings)

    def infer(params: Params, row: Array) -> dict[str, Array]:
        if settings.inference == "mean-field":
            return mean_field(model, params, {"v": row}, sweeps=sweeps, start=start)
        # Every row gets the same random numbers, so that its result does not depend on its batch.
        key = jax.random.key(settings.seed)
        return gibbs_mean(key, model, params, {"v": row}, sweeps=_GIBBS_SWEEPS, burn_in=1, start=start)

    return jax.vmap(infer, (None, 0))


def _mixture_shares(settings: Settings, params: Params, rows: Array) -> Array:
    exact = log_posterior(feature_energy(settings, rows.shape[1]), params, {"v": rows}, "z")
    return jax.nn.softmax(exact / settings.mixture_temperature)


def _tempered(settings: Settings, activations: Array) -> Array:
    """sigmoid(input / temperature), from sigmoid(input)."""
    on, off = (jnp.maximum(share, 0) ** (1 / settings.feature_temperature) for share in (activations, 1 - activations))
    return on / (on + off)
