"""Training a classifier: an RBM, then the model's own energy, then a read-out of its features."""

import dataclasses
import hashlib
import itertools
import math

import jax
import numpy as np
from scipy import special

from pgbm_jax import _settings, learning, limits, models
from pgbm_jax.classifiers import convolutional, energies, optimisers, read_outs
from pgbm_jax.classifiers.classifier import Classifier
from pgbm_jax.classifiers.settings import Settings, Stack
from pgbm_jax.data import UNLABELLED, Part
from pgbm_jax.energy import Evidence, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.evaluation import error_percent, rank_features
from pgbm_jax.hardware import product_dtype
from pgbm_jax.inference import map_rows

_USES_UNLABELLED_ROWS = ("imrbm", "discrbm", "pgbm", "semi-supervised-pgbm", "pgbm-dn1")


def fit_classifier(
    settings: Settings,
    train: Part,
    valid: Part,
    classes: np.ndarray,
    stages: learning.Stages | None = None,
    *,
    start: Classifier | None = None,
) -> Classifier:
    """Trains a classifier, or goes on from the energy of `start`.

    Labels are positions in `classes`, or -1 for none. `valid` only chooses among fits.
    """
    check_settings(settings, train.x.shape[1:])
    classifier = dataclasses.replace(start, settings=settings) if start else _unfitted(settings, train.x, classes)
    stages, params = stages or learning.Stages(), classifier.params.get("energy")
    if settings.model == "conv-pgbm":
        params = convolutional.train_gate(jax.random.key(settings.seed), settings, classifier._rows(train.x), stages)
    elif settings.model != "cnn":
        run = _Run(classifier, train, valid, stages)
        params = (
            run.pretrain(params)
            if settings.model in energies.RBMS
            else run.train(params or run.warm_start(run.pretrain()))
        )
    return read_outs.fit(
        read_outs.with_params(classifier, energy=params) if params else classifier, train, valid, stages
    )


def fit_rbm(settings: Settings, x: np.ndarray) -> Classifier:
    """The first stage alone, which needs no labels. The result has features, and no classes."""
    check_settings(settings, x.shape[1:])
    unfitted, part = _unfitted(settings, x, np.array([])), Part(x, np.full(len(x), UNLABELLED))
    return read_outs.with_params(unfitted, energy=_Run(unfitted, part, part, learning.Stages()).pretrain())


def check_settings(settings: Settings, input_shape: tuple[int, ...]) -> None:
    """Refuses settings that cannot train on examples of this shape."""
    _settings.check(settings)
    if settings.model in convolutional.MODELS:
        return convolutional.check(settings, input_shape)
    stack = (settings.hidden or (0,))[:1] + settings.stack.hidden
    limits._check_parameters(
        math.prod(input_shape) * settings.pretrain_hidden + sum(map(math.prod, itertools.pairwise(stack)))
    )
    if settings.model in energies.RBMS:
        return
    if (settings.pretraining.visible == "gaussian") != (settings.training.visible == "gaussian"):
        raise ValueError("visible and pretrain_visible must both be gaussian, or neither.")
    if energies.is_gated(settings):
        needing_units = settings.hidden if settings.model == "imrbm" else settings.hidden[:1]
        if len(settings.hidden) < 2 or not all(needing_units):
            raise ValueError(f"hidden needs two or more components, and units in them, not {settings.hidden}.")
        if sum(settings.hidden) > settings.pretrain_hidden:
            raise ValueError(f"hidden adds up to {sum(settings.hidden)}, more than pretrain_hidden has to hand over.")


def _unfitted(settings: Settings, x: np.ndarray, classes: np.ndarray) -> Classifier:
    params = {}
    if settings.pretraining.visible == "gaussian":
        rows = x.reshape(len(x), -1)
        size = np.maximum(np.abs(rows).max(0).astype(float), np.finfo(float).tiny)  # Squares of huge values overflow.
        deviation = np.where(np.ptp(rows / size, axis=0) > 0, (rows / size).std(0) * size, 1)
        params["scaling"] = {"mean": (rows / size).mean(0) * size, "deviation": deviation}
    return Classifier(settings, x.shape[1:], classes, params)


class _Run:
    """The training of a dense model's energy, on one data set."""

    def __init__(self, unfitted: Classifier, train: Part, valid: Part, stages: learning.Stages):
        self._unfitted, self._settings, self._valid, self._stages = unfitted, unfitted.settings, valid, stages
        as_it_is = isinstance(train.x, np.memmap) and train.x.dtype == np.float32 and "scaling" not in unfitted.params
        self._rows = train.x.reshape(len(train.x), -1) if as_it_is else unfitted._rows(train.x)
        self._labels, self._labelled = train.y, train.y != UNLABELLED
        self._labelled_part = train if self._labelled.all() else Part(train.x[self._labelled], train.y[self._labelled])
        self._inputs, self._classes = self._rows.shape[1], len(unfitted.classes)
        self._dtype = product_dtype(self._settings.precision)
        self._keys = jax.random.split(jax.random.key(self._settings.seed), 5)

    def pretrain(self, params: Params = None) -> Params:
        settings, training = self._settings, self._settings.pretraining
        model = energies.pretraining_energy(settings, self._inputs, self._dtype)
        recipe = (settings.seed, settings.precision, settings.pretrain_hidden, settings.first_biases, training)
        return learning.train(
            self._keys[0],
            optimisers.pretraining_objective(training, model),
            optimisers.optimiser(training, model, len(self._rows), "h"),
            params or self._first_params(model),
            {"v": self._rows},
            epochs=training.epochs,
            batch_size=training.batch_size,
            monitor=self._stages.monitor("rbm", training.epochs, recipe),
        )

    def _first_params(self, model: Term) -> Params:
        """Biases start near their ends. From zero, the first updates would drive a third of the units dead."""
        params, training = model.init(self._keys[1]), self._settings.pretraining
        if self._settings.first_biases == "zero":
            return params
        mean = self._rows.mean(0, float).astype(np.float32)
        if training.visible != "gaussian":
            params["visible_bias"] += special.logit(mean.clip(0.01, 0.99))
        params["hidden_bias"] += special.logit(max(training.sparsity_target, 0.01)) - mean @ params["weights"]
        return params

    def warm_start(self, rbm_params: Params) -> Params:
        settings = self._settings
        params = energies.full_energy(settings, self._inputs, self._classes).init(self._keys[2])
        if settings.model == "discrbm":
            return {**params, "features": rbm_params}
        as_rbm = energies.for_inference(dataclasses.replace(settings, model="rbm", feature_temperature=1.0))
        activations = map_rows(lambda rows: energies.features(as_rbm, rbm_params, rows), self._rows)
        ranking = rank_features(activations[self._labelled], self._labelled_part.y)
        if settings.model == "imrbm":  # Each component has to explain whole inputs, so each gets good units.
            ranking = np.concatenate([ranking[::2], ranking[1::2][::-1]])
        split = models.split_rbm(rbm_params, ranking, energies.feature_params(settings, params))
        if settings.model == "imrbm":
            shared = {name: rbm_params[name] for name in rbm_params.keys() - {"weights", "hidden_bias"}}
            split = {name: part | shared for name, part in split.items()}
        if settings.training.zero_mean:
            # The bias takes over what the filters' means gave to an input of average brightness.
            relevant = split["component0"]
            relevant["hidden_bias"] += float(self._rows.mean(dtype=float)) * relevant["weights"].sum(0)
            relevant["weights"] -= relevant["weights"].mean(0)
        return {**params, "features": split} if settings.model in energies.WITH_LABEL else split

    def train(self, params: Params) -> Params:
        settings, training = self._settings, self._settings.training
        model, data = energies.full_energy(settings, self._inputs, self._classes, self._dtype), self._evidence()
        recipe = (self._without_read_out(), hashlib.sha256(self._labels.tobytes()).hexdigest())
        return learning.train(
            self._keys[3],
            optimisers.objective(settings, model),
            optimisers.optimiser(training, model, len(data.values["v"]), "h0" if energies.is_gated(settings) else "h"),
            params,
            data,
            epochs=training.epochs,
            batch_size=training.batch_size,
            monitor=self._stages.monitor(
                "pgbm" if "pgbm" in settings.model else settings.model, training.epochs, recipe
            ),
            validate=self._valid_error if settings.validate_every else None,
            validate_every=settings.validate_every or 1,
        )

    def _without_read_out(self) -> Settings:
        """The settings that decide the energy's training, so that runs which differ in the others share it."""
        settings = self._settings
        if settings.validate_every:
            return settings
        model = "semi-supervised-pgbm" if settings.model == "pgbm-dn1" else settings.model
        model = model.removeprefix("semi-") if self._labelled.all() else model
        return dataclasses.replace(
            settings, model=model, stack=Stack(), inference="", feature_temperature=1.0, self_training=0.0
        )

    def _evidence(self) -> Evidence:
        model = self._settings.model
        if model not in energies.WITH_LABEL:
            return Evidence({"v": self._rows})
        labels = (self._labels[:, None] == np.arange(self._classes)).astype(np.float32)
        if self._labelled.all():
            return Evidence({"v": self._rows, "y": labels})
        if model in _USES_UNLABELLED_ROWS:
            return Evidence({"v": self._rows, "y": labels}, known={"y": self._labelled})
        return Evidence({"v": self._rows[self._labelled], "y": labels[self._labelled]})

    def _valid_error(self, params: Params) -> float:
        classifier = read_outs.with_params(self._unfitted, energy=params)
        if self._settings.model != "discrbm":
            classifier = read_outs.with_params(
                classifier, svm=read_outs.svm(classifier, self._labelled_part, self._valid)
            )
        return error_percent(classifier.predict_proba(self._valid.x).argmax(1), self._valid.y)
