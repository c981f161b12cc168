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
from pgbm_jax.energy import Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.evaluation import rank_features
from pgbm_jax.inference import map_rows
from pgbm_jax.localisation.cdbn_features import CdbnFeatures
from pgbm_jax.localisation.constraints import Constraints
from pgbm_jax.localisation.features import Examples
from pgbm_jax.localisation.gate import Gate, input_unit
from pgbm_jax.localisation.training import Training, contrastive
from pgbm_jax.support.configs import group, same_as, setting

_CANDIDATES_PER_FILTER = 6
_EXAMPLES_PER_CLASS = 30
_RANKED_PER_CLASS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectedStart:
    """Fills the gate with the filters that tell the classes apart best, and with those that do so worst.

    Irrelevant filters of another size start at random.
    """

    least_classes = 2
    seed: int = setting(0, "Decides the training images, the starting weights and every sample.", below=2**32)
    pretrain_epochs: int = same_as(CdbnFeatures, "pretrain_epochs")
    learning_rate: float = same_as(Training, "learning_rate")
    weight_decay: float = same_as(Training, "weight_decay")
    constraints: Constraints = group(Constraints())

    def fit(self, key: Array, gate: Gate, examples: Examples, labels: np.ndarray, stages: learning.Stages) -> Params:
        def layer(filters: int) -> Term:
            return models.convolutional_rbm(channels, filters, gate.filter_size, gate.pool, visible=unit)

        channels, unit = examples.maps.shape[-1], input_unit(examples.binary)
        fresh = gate.random_params(key, examples)
        classes = labels.max() + 1
        rng = np.random.default_rng(self.seed)
        each = math.ceil(_CANDIDATES_PER_FILTER * sum(gate.filters) / max(classes, _CANDIDATES_PER_FILTER / 2))
        model = layer(each)
        rows = [np.resize(rng.permutation(np.flatnonzero(labels == at)), _EXAMPLES_PER_CLASS) for at in range(classes)]
        start = jax.vmap(model.init)(jax.random.split(key, classes))
        start["hidden_bias"] += math.log(gate.sparsity_target)
        start["visible_bias"] += fresh["component0"]["visible_bias"]
        constraints = map(_for_each_class, self.constraints.on(model))
        decay = learning.weight_decay(model, self.weight_decay)
        trained = learning.train(
            key,
            _EachClass(contrastive(model, learning.MeanField(), gate, examples)),
            optax.chain(decay, optax.adam(self.learning_rate), *constraints),
            start,
            examples.evidence(np.stack(rows, 1)),
            epochs=self.pretrain_epochs,
            batch_size=2,
            monitor=stages.monitor("classes", self.pretrain_epochs),
        )
        merged = {name: array.mean(0) for name, array in trained.items()}
        merged |= {name: jnp.concatenate(trained[name], -1) for name in ("weights", "hidden_bias")}
        sample = evenly_over_classes(rng, labels, _RANKED_PER_CLASS * classes)
        strongest = jax.jit(lambda given: conditional(layer(each * classes), merged, given, "h").max((1, 2)))
        ranking = rank_features(map_rows(strongest, examples.evidence(sample), chunk_size=8), labels[sample])
        started = models.split_rbm(merged, ranking, fresh)
        if gate.other_filter_size not in (0, gate.filter_size):
            started["component1"] = fresh["component1"]
        started["component1"] |= {name: merged[name] for name in merged.keys() - {"weights", "hidden_bias"}}
        return started


def _for_each_class(constraint: optax.GradientTransformation) -> optax.GradientTransformation:
    """A constraint that has no state, on parameters [class, ...]."""
    return optax.stateless(jax.vmap(lambda step, params: constraint.update(step, constraint.init(params), params)[0]))


@dataclasses.dataclass(frozen=True)
class _EachClass(learning.Objective):
    """One objective on separate parameters [class, ...] and rows [batch, class, ...], so that it compiles once."""

    objective: learning.Objective

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        return jax.vmap(self.objective.init, (None, 0, 1))(key, params, batch)

    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> learning.Loss:
        keys = jax.random.split(key, len(params["weights"]))
        by_class = jax.tree.map(lambda array: array.swapaxes(0, 1), batch)
        losses = jax.lax.map(lambda own: self.objective.loss(*own, weights), (keys, params, carry, by_class))  # type: ignore[call-arg]
        return learning.Loss(losses.value.sum(), losses.carry, jax.tree.map(jnp.mean, losses.metrics))
