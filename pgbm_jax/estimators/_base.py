"""What the estimators share: reading examples, and choosing the settings that are left open."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pgbm_jax import limits
from pgbm_jax.classifiers import Classifier, Settings
from pgbm_jax.classifiers.settings import FOR_GAUSSIAN_UNITS, spelt_out
from pgbm_jax.data import inputs
from pgbm_jax.data.dataset import are_images
from pgbm_jax.migration import Stamped
from pgbm_jax.support import configs

_VISIBLE = ("auto", "bernoulli", "continuous", "gaussian")
# Training lasts for a number of updates, so that its time hardly depends on the number of rows.
_PRETRAINING_UPDATES = 4000
_TRAINING_UPDATES = 2000
_MAX_EPOCHS = 100  # A tiny data set would otherwise be learned by heart.
# With few rows, smaller batches give more updates in those epochs.
_FEW_ROWS = 2000
_SMALL_BATCH = 32
_UNITS_RANGE = (64, 800)  # A hidden unit for each feature, up to the number that suits the digits.


class Estimator(Stamped, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    visible: str
    random_state: Any
    settings: Mapping[str, Any] | None
    model_: Classifier

    def transform(self, X: Any) -> np.ndarray:
        """The activations [examples, units] of the hidden units, or in a gated model of the relevant ones."""
        examples = self._later_examples(X)
        kinds = set(examples.dtypes) if hasattr(examples, "dtypes") else {examples.dtype}
        is_narrow = len(kinds) == 1 and (kind := kinds.pop()) in (np.float16, np.float32)
        return self.model_.features(examples).astype(kind if is_narrow else float)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _n_features_out(self) -> int:
        return self.model_.features(np.zeros((1, self.n_features_in_))).shape[1]

    def _first_examples(self, X: Any) -> np.ndarray:
        """The examples of a fit. Each value of an image counts as a feature."""
        X = listed(inputs.as_array(X))
        if getattr(X, "ndim", 2) <= 2:
            return _dense(validate_data(self, X, accept_sparse="csr"))
        X = np.asarray(X)
        return validate_data(self, X.reshape(len(X), math.prod(X.shape[1:]))).reshape(X.shape)

    def _later_examples(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if inputs.pictures(X) or getattr(X := listed(X), "ndim", 2) > 2:
            return self.model_.preprocessor.examples(X)
        return _dense(validate_data(self, X, accept_sparse="csr", reset=False))

    def _units(self, x: np.ndarray) -> str:
        visible = (self.settings or {}).get("visible", self.visible)
        if visible not in _VISIBLE:
            raise ValueError(f"visible must be one of {', '.join(_VISIBLE)}, not {visible!r}.")
        if visible != "auto":
            return visible
        # A table scaled to [0, 1] is no image: later rows may leave that range, and its columns are not intensities.
        return "continuous" if are_intensities(x) and are_images(x) else "gaussian"

    def _settings(self, rows: int, visible: str, defaults: Mapping[str, Any], /, **given: Any) -> Settings:
        """Where keywords become settings: what suits the data, then `defaults`, then what the user has given."""
        given = {name: value for name, value in given.items() if value is not None} | dict(self.settings or {})
        known = {name: entry.value for name, entry in configs.declared(Settings).items()}
        if unknown := given.keys() - known.keys():
            raise ValueError(f"There is no setting {', '.join(sorted(unknown))}.")
        given |= {name: tuple(np.ravel(given[name]).tolist()) for name in given if isinstance(known[name], tuple)}
        if (model := given.pop("model", "auto")) not in ("auto", defaults["model"]):
            raise ValueError(f"{type(self).__name__} is the model {defaults['model']}, and not {model}.")
        batch_size = known["batch_size"] if rows > _FEW_ROWS else _SMALL_BATCH
        steps = math.ceil(rows / batch_size)
        suited = {
            "seed": int(check_random_state(self.random_state).randint(2**31)),
            "visible": visible,
            "negative": "cd-mean" if visible == "bernoulli" else "cd",
            "pretrain_batch_size": batch_size,
            "batch_size": batch_size,
            "pretrain_epochs": min(math.ceil(_PRETRAINING_UPDATES / steps), _MAX_EPOCHS),
            "epochs": min(math.ceil(_TRAINING_UPDATES / steps), _MAX_EPOCHS),
            **(FOR_GAUSSIAN_UNITS if visible == "gaussian" else {}),
        }
        settings = configs.updated(Settings(), {**suited, **defaults})
        given = spelt_out(settings, given)
        settings = configs.updated(settings, given)
        settings.refuse_unused(given, dashes="")
        return settings


def are_intensities(x: np.ndarray) -> bool:
    """Whether the values are bytes, or in [0, 1]."""
    return x.dtype == np.uint8 or (x.min() >= 0 and x.max() <= 1)


def default_units(x: np.ndarray) -> int:
    return int(np.clip(x[0].size, *_UNITS_RANGE))


def hidden_sizes(hidden: Any) -> tuple[int, ...]:
    if np.ndim(hidden) != 1:
        raise ValueError(f"hidden needs the units of each component, such as (64, 0), not {hidden!r}.")
    return tuple(np.asarray(hidden).tolist())


def listed(X: Any) -> Any:
    """A list of image arrays as one array."""
    return inputs.stacked_arrays(X) if isinstance(X, list | tuple) and X and np.ndim(X[0]) > 1 else X


def _dense(X: Any) -> np.ndarray:
    if not sparse.issparse(X):
        return X
    limits.check_unpacked("The sparse matrix", math.prod(X.shape) * X.dtype.itemsize)
    return X.toarray()
