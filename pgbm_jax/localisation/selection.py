"""The paper's start for many classes: a small convolutional RBM for each class, and then feature selection."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pgbm_jax import learning, models
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.energy import Evidence, Gaussian, Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.evaluation import rank_features
from pgbm_jax.inference import map_rows
from pgbm_jax.localisation.settings import LocaliserSettings

_CANDIDATES_FOR_EACH_FILTER = 6
_EXAMPLES_FOR_EACH_CLASS, _RANKED_FOR_EACH_CLASS = 30, 8


def selected_start(
    key: Array, settings: LocaliserSettings, params: Params, data: Evidence, labels: np.ndarray, stages: learning.Stages
) -> Params:
    """Fills the gate's `params` with the filters that tell the classes apart best, and with those that do so worst."""
    classes, rng = labels.max() + 1, np.random.default_rng(settings.seed)
    each = math.ceil(
        _CANDIDATES_FOR_EACH_FILTER * sum(settings.filters) / max(classes, _CANDIDATES_FOR_EACH_FILTER / 2)
    )
    model = _layer(settings, data, each)
    rows = [np.resize(rng.permutation(np.flatnonzero(labels == at)), _EXAMPLES_FOR_EACH_CLASS) for at in range(classes)]
    start = jax.vmap(model.init)(jax.random.split(key, classes))
    start["hidden_bias"] += math.log(settings.sparsity_target)
    trained = learning.train(
        key,
        _EachClass(learning.Contrastive(model, sparsity=learning.Sparsity(("h",), settings.sparsity_target))),
        optax.chain(learning.weight_decay(model, settings.weight_decay), optax.adam(settings.learning_rate)),
        start,
        jax.tree.map(lambda array: array[np.stack(rows, 1)], data),
        epochs=settings.pretrain_epochs,
        batch_size=2,
        monitor=stages.monitor("classes", settings.pretrain_epochs),
    )
    merged = {name: array.mean(0) for name, array in trained.items()}
    merged |= {name: jnp.concatenate(trained[name], -1) for name in ("weights", "hidden_bias")}
    whole, sample = (
        _layer(settings, data, each * classes),
        evenly_over_classes(rng, labels, _RANKED_FOR_EACH_CLASS * classes),
    )
    strongest = jax.jit(lambda given: conditional(whole, merged, given, "h").max((1, 2)))
    activations = map_rows(strongest, jax.tree.map(lambda array: array[sample], data), chunk_size=8)
    started = models.split_rbm(merged, rank_features(activations, labels[sample]), params)
    started["component1"] |= {name: merged[name] for name in ("visible_bias", "precision")}
    return started


def _layer(settings: LocaliserSettings, data: Evidence, filters: int) -> Term:
    channels = data.values["v"].shape[-1]
    return models.convolutional_rbm(channels, filters, settings.filter_size, settings.pool, visible=Gaussian())


@dataclasses.dataclass(frozen=True)
class _EachClass(learning.Objective):
    """One objective on separate parameters [class, ...] and rows [batch, class, ...], so that it compiles once."""

    objective: learning.Objective

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        return jax.vmap(self.objective.init, (None, 0, 1))(key, params, batch)

    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> learning.Loss:
        keys, by_class = jax.random.split(key, len(params["weights"])), jax.tree.map(lambda a: a.swapaxes(0, 1), batch)
        losses = jax.lax.map(lambda own: self.objective.loss(*own, weights), (keys, params, carry, by_class))  # type: ignore[call-arg]
        return learning.Loss(losses.value.sum(), losses.carry, jax.tree.map(jnp.mean, losses.metrics))
