"""Pretraining for many classes: a small convolutional RBM for each class, and then feature selection by t-test.

This is the start of the CPGDN for all of Caltech-101 in Sohn, Zhou, Lee and Lee (2013).
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax import models
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.energy import Evidence, Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.evaluation import rank_features
from pgbm_jax.inference import map_rows
from pgbm_jax.learning import Loss, Objective, Stages
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.localisation.features import Examples
from pgbm_jax.localisation.gate import Gate, input_unit
from pgbm_jax.networks.layer import sparse_contrastive
from pgbm_jax.support.configs import fixed

_CANDIDATES_PER_FILTER = 6  # Over all classes. The paper has about 15, at a cost in proportion.
_OF_UNITS = ("weights", "hidden_bias")
_LEAST_SHARES = 3  # With fewer classes, each still trains only a third of the candidates.
_EXAMPLES_PER_CLASS = 30  # The usual training set of Caltech-101. All classes need one number, to train in step.
_RANKED_PER_CLASS = 8  # Ranking runs every class's filters on every example, so it takes a sample.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectedStart(TrainingStage):
    """Fills the gate with the filters that tell the classes apart best, and with those that do so worst.

    Irrelevant filters of another size start at random.
    """

    seed: int
    pretrain_epochs: int
    epochs: int = fixed(0)  # That flag is the gate's. This stage takes pretrain_epochs.
    batch_size: int = fixed(2)  # Of each class, so that its few examples give many updates.
    schedule: str = fixed("constant")

    def fit(self, key: Array, gate: Gate, examples: Examples, labels: np.ndarray, stages: Stages) -> Params:
        def rbm(filters: int) -> Term:
            return models.convolutional_rbm(channels, filters, gate.filter_size, gate.pool, visible=unit)

        def evidence(rows: np.ndarray) -> Evidence:
            return Evidence({"v": examples.maps[rows]}, present=examples.present[rows])

        channels, unit = examples.maps.shape[-1], input_unit(examples.binary)
        fresh = gate.random_params(key, examples)
        classes = labels.max() + 1
        rng = np.random.default_rng(self.seed)
        each = math.ceil(_CANDIDATES_PER_FILTER * sum(gate.filters) / max(classes, _LEAST_SHARES))
        model = rbm(each)
        rows = [np.resize(rng.permutation(np.flatnonzero(labels == at)), _EXAMPLES_PER_CLASS) for at in range(classes)]
        start = jax.vmap(model.init)(jax.random.split(key, classes))
        start["hidden_bias"] += math.log(gate.sparsity_target)
        start["visible_bias"] += fresh["component0"]["visible_bias"]
        objective = _EachClass(sparse_contrastive(model, sweeps=1, target=gate.sparsity_target))
        stage = dataclasses.replace(self, epochs=self.pretrain_epochs)
        monitor = stages.monitor("classes", stage.epochs)
        trained = stage.train(key, objective, start, evidence(np.stack(rows, 1)), model, monitor=monitor)

        merged = {name: array.mean(0) for name, array in trained.items()}
        merged |= {name: jnp.concatenate(trained[name], -1) for name in _OF_UNITS}
        sample = evenly_over_classes(rng, labels, _RANKED_PER_CLASS * classes)
        max_pooled = jax.jit(lambda given: conditional(rbm(each * classes), merged, given, "h").max((1, 2)))
        ranking = rank_features(map_rows(max_pooled, evidence(sample), chunk_size=8), labels[sample])
        started = models.split_rbm(merged, ranking, fresh)
        if gate.other_filter_size not in (0, gate.filter_size):
            started["component1"] = fresh["component1"]
        started["component0"] = fresh["component0"] | {name: started["component0"][name] for name in _OF_UNITS}
        return started


@dataclasses.dataclass(frozen=True)
class _EachClass(Objective):
    """One objective on separate parameters [class, ...] and rows [batch, class, ...], so that it compiles once."""

    objective: Objective

    def check_batch(self, params: Params, batch: Any, weights: Array | None = None) -> None:
        """All classes have one model, so their rows are checked together."""
        rows = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), batch)
        weights = None if weights is None else weights.repeat(len(params["weights"]))
        self.objective.check_batch(jax.tree.map(lambda array: array[0], params), rows, weights)

    def init(self, key: Array, params: Params, batch: Any) -> Any:
        return jax.vmap(self.objective.init, (None, 0, 1))(key, params, batch)

    def loss(self, key: Array, params: Params, carry: Any, batch: Any, weights: Array) -> Loss:
        keys = jax.random.split(key, len(params["weights"]))
        by_class = jax.tree.map(lambda array: array.swapaxes(0, 1), batch)
        losses = jax.lax.map(lambda own: self.objective.loss(*own, weights), (keys, params, carry, by_class))  # type: ignore[call-arg]
        return Loss(losses.value.sum(), losses.carry, jax.tree.map(jnp.mean, losses.metrics))
