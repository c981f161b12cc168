"""Scikit-learn estimators over the same recipe as pgbm-digits."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pgbm_jax import _settings, limits
from pgbm_jax.classifiers import Classifier, Settings, fit_classifier
from pgbm_jax.classifiers.recipe import fit_rbm
from pgbm_jax.classifiers.settings import FOR_GAUSSIAN_UNITS
from pgbm_jax.data import UNLABELLED, Part
from pgbm_jax.data.dataset import evenly_over_classes, held_out

__all__ = ["RBM", "PGBMClassifier"]

_VISIBLE = ("auto", "bernoulli", "continuous", "gaussian")
_PIXEL_INPUTS = 100
_PRETRAINING_UPDATES, _TRAINING_UPDATES, _MAX_EPOCHS = 4000, 2000, 100


class _Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """What both estimators share: reading rows, and choosing the settings that are left open."""

    visible: str
    random_state: Any
    settings: Mapping[str, Any] | None
    model_: Classifier

    def transform(self, X: Any) -> np.ndarray:
        """The activations of the hidden units, or in a gated model of the relevant ones."""
        rows = self._rows(X)
        return self.model_.features(rows).astype(rows.dtype if rows.dtype.kind == "f" else float)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _n_features_out(self) -> int:
        return self.model_.features(np.zeros((1, self.n_features_in_))).shape[1]

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return _dense(validate_data(self, X, accept_sparse="csr", reset=False))

    def _visible(self, rows: np.ndarray) -> str:
        if self.visible not in _VISIBLE:
            raise ValueError(f"visible must be one of {', '.join(_VISIBLE)}, not {self.visible!r}.")
        if self.visible != "auto":
            return self.visible
        # A table scaled to [0, 1] is no image: later rows may leave that range, and its columns are not intensities.
        intensities = rows.dtype == np.uint8 or (rows.min() >= 0 and rows.max() <= 1)
        return "continuous" if intensities and rows.shape[1] >= _PIXEL_INPUTS else "gaussian"

    def _settings(self, rows: np.ndarray, **chosen: Any) -> Settings:
        visible, batch_size = self._visible(rows), 100 if len(rows) > 2000 else 32
        steps = math.ceil(len(rows) / batch_size)
        values = {
            "seed": int(check_random_state(self.random_state).randint(2**31)),
            "visible": visible,
            "negative": "cd-mean" if visible == "bernoulli" else "cd",
            "pretrain_batch_size": batch_size,
            "batch_size": batch_size,
            "pretrain_epochs": min(math.ceil(_PRETRAINING_UPDATES / steps), _MAX_EPOCHS),
            "epochs": min(math.ceil(_TRAINING_UPDATES / steps), _MAX_EPOCHS),
            **(FOR_GAUSSIAN_UNITS if visible == "gaussian" else {}),
            **{name: value for name, value in chosen.items() if value is not None},
            **(self.settings or {}),
        }
        if unknown := values.keys() - _settings.flatten(Settings()).keys():
            raise ValueError(f"There is no setting {', '.join(sorted(unknown))}.")
        return _settings.updated(Settings(), values)


class RBM(_Estimator):
    """A restricted Boltzmann machine as a transformer.

    Args:
        hidden: The number of hidden units. By default it follows the number of features.
        visible: "bernoulli" or "continuous" for values in [0, 1], or "gaussian" for any, which are then standardised.
            "auto" takes Gaussian units, unless there are 100 features or more that are all uint8 or in [0, 1].
        epochs: Passes over the rows. By default they make about 4,000 updates.
        learning_rate: The starting rate.
        settings: Any other flags of pgbm-digits, by name. The RBM's start with "pretrain_".
        random_state: Decides the starting weights and every sample.

    Attributes:
        model_: Holds the `energy` and the `settings` that were used.
    """

    def __init__(
        self,
        hidden: int | None = None,
        *,
        visible: str = "auto",
        epochs: int | None = None,
        learning_rate: float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ):
        self.hidden = hidden
        self.visible = visible
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns from the rows of X."""
        rows = _dense(validate_data(self, X, accept_sparse="csr"))
        settings = self._settings(
            rows,
            model="rbm",
            pretrain_hidden=_default_units(rows) if self.hidden is None else self.hidden,
            pretrain_epochs=self.epochs,
            pretrain_learning_rate=self.learning_rate,
            pretrain_visible="continuous" if self.visible == "continuous" else None,
            pretrain_negative="cd" if self.visible == "continuous" else None,
        )
        self.model_ = fit_rbm(settings, rows)
        return self


class PGBMClassifier(ClassifierMixin, _Estimator):
    """A supervised PGBM with a linear SVM on its relevant units.

    A sixth of the labelled rows choose the SVM's cost, and are not trained on.

    Args:
        hidden: The hidden units of each component, the relevant one first. By default they follow the features.
        visible: As for `RBM`.
        epochs: Passes over the rows in the gated model's training. By default they make about 2,000 updates.
        pretrain_epochs: Those of the RBM that it starts from. By default about 4,000 updates, or twice `epochs`.
        learning_rate: The gated model's starting rate.
        sweeps: Mean-field sweeps.
        unlabelled: The label, such as -1, that marks a row without one. Such rows train the model too.
        settings: Any other flags of pgbm-digits, by name, such as `{"model": "pgbm-dn1"}`.
        random_state: Decides the starting weights, every sample and the held-out rows.

    Attributes:
        classes_: The labels, sorted.
        model_: The trained `Classifier`.
    """

    _kept: list[Part]

    def __init__(
        self,
        hidden: tuple[int, ...] | None = None,
        *,
        visible: str = "auto",
        epochs: int | None = None,
        pretrain_epochs: int | None = None,
        learning_rate: float | None = None,
        sweeps: int = 4,
        unlabelled: Any = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ):
        self.hidden = hidden
        self.visible = visible
        self.epochs = epochs
        self.pretrain_epochs = pretrain_epochs
        self.learning_rate = learning_rate
        self.sweeps = sweeps
        self.unlabelled = unlabelled
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learns from the start."""
        return self._learn(X, y, None, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Goes on learning from one more batch of rows, for one pass. The first call is a `fit`, and needs `classes`.

        The SVM is refitted to this batch and a sample of up to 2,000 earlier labelled rows, which the estimator keeps.
        """
        if not hasattr(self, "model_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return self._learn(X, y, classes, None)
        if classes is not None and not np.array_equal(self._classes(np.asarray(classes)), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        return self._learn(X, y, self.classes_, self.model_)

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        rows = self._rows(X)
        return self.model_.predict_proba(rows)

    def switches(self, X: Any) -> np.ndarray:
        """For each row and feature, the probability that the value belongs to the task-relevant component."""
        rows = self._rows(X)
        return self.model_.switches(rows)

    def _learn(self, X: Any, y: Any, classes: Any, start: Classifier | None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", reset=start is None)
        rows, labelled = _dense(X), self._labelled(y)
        check_classification_targets(y[labelled])
        classes = self._classes(y if classes is None else np.asarray(classes))
        if not np.isin(y[labelled], classes).all():
            raise ValueError(f"y has labels that are not among the classes {classes!r}.")
        if len(classes) < 2 or (start is None and not labelled.any()):
            raise ValueError("y has one class or none among its labelled rows, and two are needed.")
        labels = np.full(len(y), UNLABELLED, np.int32)
        labels[labelled] = np.searchsorted(classes, y[labelled])

        settings = self._first_settings(rows) if start is None else self._next_settings(start.settings)
        rng, new = np.random.default_rng(settings.seed), Part(rows, labels)
        held = held_out(rng, labels)
        parts = [Part(rows[~held], labels[~held]), Part(rows[held], labels[held])]
        if start is not None:
            parts = [_joined(kept, part) for kept, part in zip(self._kept, parts, strict=True)]
        valid = parts[1] if len(parts[1].y) else _sample(rng, new if start is None else parts[0])
        self.model_ = fit_classifier(settings, parts[0], valid, np.arange(len(classes)), start=start)
        self.classes_, self._kept = classes, [_sample(rng, part) for part in parts]
        return self

    def _labelled(self, y: np.ndarray) -> np.ndarray:
        # Among text labels, NumPy has turned the marker into text too.
        marker = str(self.unlabelled) if y.dtype.kind == "U" else self.unlabelled
        return np.ones(len(y), bool) if self.unlabelled is None else y != marker

    def _classes(self, y: np.ndarray) -> np.ndarray:
        return np.unique(y[self._labelled(y)])

    def _first_settings(self, rows: np.ndarray) -> Settings:
        units = _default_units(rows)
        hidden = (units, 0) if self.hidden is None else tuple(self.hidden)
        doubled = None if self.epochs is None else 2 * self.epochs
        return self._settings(
            rows,
            model="semi-supervised-pgbm",
            hidden=hidden,
            pretrain_hidden=math.ceil(1.5 * sum(hidden)),
            epochs=self.epochs,
            pretrain_epochs=doubled if self.pretrain_epochs is None else self.pretrain_epochs,
            learning_rate=self.learning_rate,
            sweeps=self.sweeps,
            discriminative_weight=10.0,
            feature_temperature=2.0,
        )

    @staticmethod
    def _next_settings(settings: Settings) -> Settings:
        return _settings.updated(settings, {"epochs": 1, "seed": settings.seed + 1})


def _default_units(rows: np.ndarray) -> int:
    return int(np.clip(rows.shape[1], 64, 800))


def _dense(X: Any) -> np.ndarray:
    if not sparse.issparse(X):
        return X
    limits._check_unpacked("The sparse matrix", math.prod(X.shape) * X.dtype.itemsize)
    return X.toarray()


def _joined(first: Part, second: Part) -> Part:
    return Part(np.concatenate([first.x, second.x]), np.concatenate([first.y, second.y]))


def _sample(rng: np.random.Generator, part: Part, most: int = 1000) -> Part:
    """Labelled rows, as evenly over the classes as their sizes allow."""
    rows = evenly_over_classes(rng, part.y, most)
    return Part(part.x[rows], part.y[rows])
