"""The restricted Boltzmann machine as a scikit-learn transformer."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from pgbm_jax import inference, learning
from pgbm_jax.classifiers import Classifier, Settings, recipe
from pgbm_jax.data import inputs
from pgbm_jax.energy import Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.estimators._base import Estimator, default_units
from pgbm_jax.support import configs

_COLUMNS_SCORED = 32  # Each costs a free energy of every row, for each of its levels.
# Where the conditional density of a real value is summed: the middles of equal steps over its range.
_LEVELS = {"continuous": (np.arange(32) + 0.5) / 32, "gaussian": np.arange(-8, 8, 1 / 8) + 1 / 16}
_MANY_INPUTS = 100  # Fewer Gaussian inputs get a wide start and tempered chains.
_FIRST_WEIGHT_NORM = 4.0  # For few Gaussian inputs: the modes of the start then span standardised data.
_LEAST_UPDATES = 1000  # Small random weights need some hundreds to grow, however few the rows.
# A unit learns in proportion to its variance, so a few start half on. Many would all learn the same, and start sparse.
_FIRST_ACTIVE_UNITS = 4
_FIRST_ACTIVATION_RANGE = (0.05, 0.5)
_ONE_PASS = {"pretrain_epochs": 1, "pretrain_schedule": "constant"}


class RBM(Estimator):
    """A restricted Boltzmann machine as a transformer. It stands in for `BernoulliRBM`, and takes real values too.

    Args:
        hidden: The number of hidden units. By default it follows the number of features.
        visible: "bernoulli" or "continuous" for values in [0, 1], or "gaussian" for any, which are then standardised.
            "auto" takes binary units for data that is all 0 and 1, and for images that are uint8 or in [0, 1].
            Other data gets Gaussian units.
        epochs: Passes over the rows. By default they make 1,000 to 4,000 updates, the more for more rows.
        learning_rate: The starting rate.
        settings: Any other flags of pgbm-digits, by name.
        random_state: Decides the starting weights and every sample.
        n_components: `BernoulliRBM`'s name for `hidden`.
        n_iter: `BernoulliRBM`'s name for `epochs`.
        batch_size: Rows for each update. By default 32, or 100 for more than 2,000 rows.
        verbose: Whether to print each epoch's reconstruction error.

    Attributes:
        model_: Holds the `energy` and the `settings` that were used.

    Example:
        >>> x = np.eye(2).repeat(3, 1).repeat(20, 0)
        >>> rbm = RBM(4, epochs=5, random_state=0).fit(x)
        >>> rbm.transform(x).shape, rbm.components_.shape
        ((40, 4), (4, 6))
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
        n_components: int | None = None,
        n_iter: int | None = None,
        batch_size: int | None = None,
        verbose: int = 0,
    ):
        self.hidden = hidden
        self.visible = visible
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.settings = settings
        self.random_state = random_state
        self.n_components = n_components
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns from the start, from rows [examples, features] or images."""
        x = self._first_examples(X)
        return self._learn(self._untrained(x), x)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Makes one pass over these rows, at the full rate. The first call decides the units and their scaling."""
        if hasattr(self, "model_"):
            x = self._later_examples(X)
            start = self.model_
        else:
            x = self._first_examples(X)
            start = self._untrained(x)
        settings = configs.updated(start.settings, {**_ONE_PASS, "seed": start.settings.seed + 1})
        return self._learn(dataclasses.replace(start, settings=settings), x)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log pseudo-likelihood: the sum of log P(value | the row's other values).

        Past 32 features it is estimated from 32, the same for every row. For real values it is a log density.
        """
        examples = self._later_examples(X)
        model, params = self.model_.energy
        columns = np.random.default_rng(0).permutation(self.n_features_in_)[:_COLUMNS_SCORED]
        levels = _LEVELS.get(self.model_.settings.stored()["pretrain_visible"])
        scores = inference.map_rows(
            lambda x: _conditionals(model, params, self.model_.inputs(x), columns, levels), examples
        )
        return self.n_features_in_ * scores.mean(1, float) - np.log(self._scaling["deviation"]).sum()

    def gibbs(self, v: Any) -> np.ndarray:
        """The rows after one Gibbs step: booleans for binary units, and otherwise real values."""
        examples = self._later_examples(v)
        model, params = self.model_.energy
        key = jax.random.key(self.random_state_.randint(2**31))
        drawn = np.asarray(_gibbs_step(key, model, params, self.model_.inputs(examples)))
        if self.model_.settings.stored()["pretrain_visible"] == "bernoulli":
            return self.model_.preprocessor.as_given(drawn > 0.5, examples)
        return self.model_.preprocessor.as_given(self.model_.preprocessor.unscaled(drawn), examples)

    @property
    def components_(self) -> np.ndarray:
        """The weights [hidden, features]. Standardising is folded in, while bytes count as divided by 255."""
        return np.asarray(self._params["weights"]).T / self._scaling["deviation"]

    @property
    def intercept_hidden_(self) -> np.ndarray:
        """The biases [hidden], so that `transform` is sigmoid(X @ components_.T + intercept_hidden_)."""
        return np.asarray(self._params["hidden_bias"]) - self.components_ @ self._scaling["mean"]

    @property
    def intercept_visible_(self) -> np.ndarray:
        """The biases [features]. For Gaussian units they are the inputs' means while no hidden unit is on."""
        params = self._params
        if "scaling" not in self.model_.params:
            return np.asarray(params["visible_bias"])
        resting = conditional(*self.model_.energy, {"h": np.zeros_like(params["hidden_bias"])}, "v").mean
        return np.asarray(resting) * self._scaling["deviation"] + self._scaling["mean"]

    @property
    def _params(self) -> Params:
        check_is_fitted(self)
        return self.model_.energy[1]

    @property
    def _scaling(self) -> inputs.Scaling:
        unscaled = {"mean": np.zeros(self.n_features_in_), "deviation": np.ones(self.n_features_in_)}
        return self.model_.params.get("scaling", unscaled)

    def _learn(self, start: Classifier, x: np.ndarray) -> Self:
        self.model_ = recipe.fit_features(start, x, _Printing() if self.verbose else None)
        return self

    def _untrained(self, x: np.ndarray) -> Classifier:
        self.random_state_ = check_random_state(self.random_state)
        start = recipe.untrained(self._first_settings(x), x, np.array([]))
        if not start.parts.features.is_gaussian or x[0].size >= _MANY_INPUTS:
            return start
        # Small weights learn only from correlations, and would never split the clusters of a lone column.
        model, _ = start.parts.features.energy(None, start.seen_shape)
        params = model.init(jax.random.key(start.settings.seed))
        params["weights"] *= _FIRST_WEIGHT_NORM / jnp.linalg.norm(params["weights"])
        params["visible_bias"] -= params["weights"].sum(1) / 2
        return dataclasses.replace(start, params={**start.params, "energy": params})

    def _first_settings(self, x: np.ndarray) -> Settings:
        is_binary = ((x == 0) | (x == 1)).all()
        visible = "bernoulli" if self.visible == "auto" and is_binary else self._units(x)
        hidden, epochs = self._either("hidden", "n_components"), self._either("epochs", "n_iter")
        defaults: dict[str, Any] = {"model": "rbm", "pretrain_hidden": default_units(x)}
        if self.visible == "continuous":
            defaults |= {"pretrain_visible": "continuous", "pretrain_negative": "cd"}
        if is_binary or visible == "gaussian":
            # Sparse strokes suit grey images. Elsewhere that pull, and means for samples, only bend the distribution.
            defaults |= {"pretrain_sparsity_gain": 0.0, "pretrain_negative": "cd"}
        if is_binary and visible != "gaussian":  # Without a gain, the target only sets the starting biases.
            activation = _FIRST_ACTIVE_UNITS / (hidden or default_units(x))
            defaults["pretrain_sparsity_target"] = float(np.clip(activation, *_FIRST_ACTIVATION_RANGE))
        if visible == "gaussian" and x[0].size < _MANY_INPUTS:
            # A short chain never leaves its cluster, so it cannot tell how much mass each should have.
            defaults |= {"pretrain_negative": "tempering", "pretrain_learning_rate": 0.02}
        settings = self._settings(
            len(x),
            visible,
            defaults,
            pretrain_hidden=hidden,
            pretrain_epochs=epochs,
            pretrain_learning_rate=self.learning_rate,
            pretrain_batch_size=self.batch_size,
        )
        if epochs is not None or {"epochs", "pretrain_epochs"} & set(self.settings or {}):
            return settings
        training = settings.chosen[0].pretraining
        enough = math.ceil(_LEAST_UPDATES / training.steps_in_epoch(len(x)))
        return configs.updated(settings, {"pretrain_epochs": max(training.epochs, enough)})

    def _either(self, own: str, alias: str) -> int | None:
        value = getattr(self, own)
        other = getattr(self, alias)
        if None not in (value, other) and value != other:
            warnings.warn(f"{own}={value} is not used, since {alias}={other} names the same setting.", stacklevel=5)
        return value if other is None else other


class _Printing(learning.Stages, learning.Monitor):
    def monitor(self, name: str, epochs: int, recipe: object = None) -> learning.Monitor:
        return self

    def epoch_ended(self, state: learning.TrainState, metrics: dict[str, float]) -> None:
        print(f"[RBM] Epoch {state.epoch}, reconstruction error {metrics['reconstruction']:.4g}")


@functools.partial(jax.jit, static_argnums=1)
def _gibbs_step(key: Array, model: Term, params: Params, rows: Array) -> Array:
    return inference.gibbs_sweep(key, model, params, {"v": rows}, order=[["h"], ["v"]])["v"]


@functools.partial(jax.jit, static_argnums=0)
def _conditionals(model: Term, params: Params, rows: Array, columns: Array, levels: Array | None) -> Array:
    """log P(value | the others) [rows, columns], for binary values or for real ones with these `levels`."""

    def log_weight(column: Array, value: Array) -> Array:
        return -inference.free_energy(model, params, {"v": rows.at[:, column].set(value)})

    seen = -inference.free_energy(model, params, {"v": rows})

    def of_column(column: Array) -> Array:
        if levels is None:
            return jax.nn.log_sigmoid(seen - log_weight(column, 1 - rows[:, column]))
        weights = jax.lax.map(functools.partial(log_weight, column), levels)
        return seen - jax.nn.logsumexp(weights, 0) - jnp.log(levels[1] - levels[0])

    return jax.lax.map(of_column, columns).T
