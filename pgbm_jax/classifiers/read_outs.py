"""From a trained energy to class scores: a linear SVM, a deep stack or a ConvNet."""

import dataclasses
import hashlib
import math
from typing import Any

import jax
import numpy as np
import optax

from pgbm_jax import learning
from pgbm_jax.classifiers import convolutional
from pgbm_jax.classifiers.classifier import Classifier, _stack
from pgbm_jax.data import UNLABELLED, Part
from pgbm_jax.energy.terms import Params
from pgbm_jax.evaluation import fit_linear_svm, rank_features
from pgbm_jax.hardware import product_dtype
from pgbm_jax.networks import CrossEntropy, network_params

_SELECTED_SHARES = (0.25, 0.5, 0.75)
_NEVER = -1e4


def fit(classifier: Classifier, train: Part, valid: Part, stages: learning.Stages) -> Classifier:
    """The classifier with its read-out, which with `self_training` is fitted again to its own surest predictions."""
    fitted, unlabelled = _fit_once(classifier, train, valid, stages), np.flatnonzero(train.y == UNLABELLED)
    if not classifier.settings.self_training or not len(unlabelled):
        return fitted
    probabilities, labels = fitted.predict_proba(train.x[unlabelled]), train.y.copy()
    for label, column in enumerate(probabilities.T):
        claimed = np.flatnonzero(probabilities.argmax(1) == label)
        surest = claimed[np.argsort(-column[claimed])][: round(classifier.settings.self_training * len(claimed))]
        labels[unlabelled[surest]] = label
    growth = np.mean(labels != UNLABELLED) / np.mean(train.y != UNLABELLED)
    return _fit_once(classifier, Part(train.x, labels), valid, stages, "-self-trained", growth)


def svm(classifier: Classifier, train: Part, valid: Part) -> Params:
    features, valid_features = classifier.features(train.x), classifier.features(valid.x)
    choices: list[Any] = [slice(None)]
    if classifier.settings.model == "rbm-fs":
        ranking = rank_features(features, train.y)
        choices = [ranking[: math.ceil(share * len(ranking))] for share in _SELECTED_SHARES]
    fits = [(fit_linear_svm(features[:, kept], train.y, valid_features[:, kept], valid.y), kept) for kept in choices]
    best, kept = min(fits, key=lambda fit: fit[0].valid_error)
    weights = np.zeros((features.shape[1], len(classifier.classes)), np.float32)
    bias = np.full(len(classifier.classes), _NEVER, np.float32)  # It stays so for a class without a labelled row.
    weights[kept, : len(best.bias)], bias[: len(best.bias)] = best.weights, best.bias
    return {"weights": weights, "bias": bias}


def with_params(classifier: Classifier, **params: Params) -> Classifier:
    return dataclasses.replace(classifier, params={**classifier.params, **params})


def _fit_once(
    classifier: Classifier, train: Part, valid: Part, stages: learning.Stages, suffix: str = "", growth: float = 1.0
) -> Classifier:
    """`growth` is how many times as many rows have labels as at first."""
    settings, labelled = classifier.settings, train.y != UNLABELLED
    train = train if labelled.all() else Part(train.x[labelled], train.y[labelled])
    key = jax.random.fold_in(jax.random.key(settings.seed), 1)
    if settings.model in convolutional.MODELS:
        # A ConvNet is the slow part of its run, so a second fit gets no more updates than the first.
        own = dataclasses.replace(settings.convolutional, epochs=math.ceil(settings.convolutional.epochs / growth))
        settings, data = dataclasses.replace(settings, convolutional=own), (classifier._rows(train.x), train.y)
        recipe = (
            dataclasses.replace(settings, self_training=0.0),
            hashlib.sha256(data[0].tobytes() + data[1].tobytes()).hexdigest(),
        )
        monitor = stages.monitor(f"network{suffix}", own.epochs, recipe)
        network = convolutional.train_network(key, settings, classifier.params, data, len(classifier.classes), monitor)
        return with_params(classifier, network=network)
    if settings.model == "pgbm-dn1":
        monitor = stages.monitor(f"stack{suffix}", settings.stack.epochs)
        return with_params(classifier, stack=_train_stack(key, classifier, train, monitor))
    return classifier if settings.model == "discrbm" else with_params(classifier, svm=svm(classifier, train, valid))


def _train_stack(key: jax.Array, classifier: Classifier, train: Part, monitor: learning.Monitor) -> Params:
    settings, stack, features = classifier.settings, classifier.settings.stack, classifier.features(train.x)
    network = _stack(settings, features.shape[1], len(classifier.classes), product_dtype(settings.precision))
    rate = optax.cosine_decay_schedule(stack.learning_rate, stack.epochs * math.ceil(len(features) / stack.batch_size))
    return learning.train(
        key,
        CrossEntropy(network, stack.smoothing),
        optax.adamw(rate, weight_decay=stack.weight_decay),
        network_params(network),
        (features, train.y),
        epochs=stack.epochs,
        batch_size=stack.batch_size,
        monitor=monitor,
    )
