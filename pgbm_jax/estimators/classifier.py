"""The classifiers of pgbm-table and pgbm-digits as one scikit-learn estimator."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from pgbm_jax.data import UNLABELLED, Part
from pgbm_jax.estimators import _images, _selecting, _tables
from pgbm_jax.estimators._base import Estimator
from pgbm_jax.estimators._replay import Replay
from pgbm_jax.tables import Selector, SelectorSettings


class PGBMClassifier(ClassifierMixin, Estimator):
    """A PGBM that selects the cells of a table by their label, or for images any model of pgbm-digits.

    A table is a DataFrame, an array or a sparse matrix, with numbers, categories and missing values. Images are
    [examples, height, width] with or without channels, rows of pixels, or lists of image files or PIL images. For them
    a sixth of the labelled examples choose the cost of a linear SVM on the relevant units, and are not trained on.
    An argument that the model does not use is refused.

    Args:
        hidden: The hidden units of each component, the relevant one first. By default they follow the features.
        visible: "bernoulli" or "continuous" for values in [0, 1], or "gaussian" for any, which are then standardised.
            "auto" takes Gaussian units, but for images that are uint8 or in [0, 1].
        epochs: Passes over the rows in the model's own training. By default they make about 2,000 updates.
        pretrain_epochs: Those of the RBM that it starts from. By default about 4,000 updates, or twice `epochs`.
        learning_rate: The model's starting rate.
        sweeps: Sweeps of inference.
        unlabelled: The label, such as -1, that marks a row without one. Such rows train the model too.
        settings: Any other flags of pgbm-digits, by name.
        random_state: Decides the starting weights, every sample and the held-out rows.
        model: A name in `classifiers.CATALOGUE`, such as "pgbm-dn1" or "conv-pgbm". Under "auto" the data decides:
            the model for tables, "robust-pgbm" for small images, and otherwise "semi-supervised-pgbm".
        selects: Whether to use the model for tables. "auto" does so for a table, unless `model` names another or
            there are `unlabelled` rows. It has `hidden` with one size, `epochs`, `learning_rate` and `price`.
        class_weight: "balanced", or a weight for each label.
        price: For a table, what an open switch costs. Raise it for fewer columns.

    Attributes:
        classes_: The labels, sorted.
        model_: The trained `tables.Selector` or `classifiers.Classifier`.

    Example:
        >>> x, y = np.eye(2).repeat(3, 1).repeat(20, 0), np.repeat(["left", "right"], 20)
        >>> classifier = PGBMClassifier((4, 0), model="pgbm", epochs=5, random_state=0).fit(x, y)
        >>> classifier.predict(x[:1]).tolist(), classifier.switches(x).shape
        (['left'], (40, 6))
    """

    model_: Any
    _kept: list[Part] | Replay

    def __init__(
        self,
        hidden: tuple[int, ...] | None = None,
        *,
        visible: str = "auto",
        epochs: int | None = None,
        pretrain_epochs: int | None = None,
        learning_rate: float | None = None,
        sweeps: int | None = None,
        unlabelled: Any = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = None,
        model: str = "auto",
        selects: bool | str = "auto",
        class_weight: Any = None,
        price: float = SelectorSettings.price,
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
        self.model = model
        self.selects = selects
        self.class_weight = class_weight
        self.price = price

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learns from the start. A row of weight 2 counts as that row twice."""
        return self._first_fit(X, y, None, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Goes on learning from one more batch of rows, for one pass. The first call is a `fit`, and needs `classes`.

        The batch is joined by a sample of up to 2,000 labelled rows of earlier batches, which the estimator keeps in
        memory. Neither `fit` nor a pickle keeps a row, so after those the sample is drawn from a Gaussian for each
        class. The model for tables stays with the columns that it first chose, so "auto" starts a stream of plain
        numbers without it.
        """
        if not hasattr(self, "model_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return self._first_fit(X, y, classes, None)
        if classes is not None and not np.array_equal(self._classes(np.asarray(classes)), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        x = self._later_examples(X)
        indices = self._encoded(self._labels(y, x), self.classes_)
        self.model_, self._kept = self._kind.resume(self, Part(x, indices), self._kept)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The label of each example."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities [examples, classes], in the order of `classes_`."""
        examples = self._later_examples(X)
        return self.model_.predict_proba(examples)

    def switches(self, X: Any) -> np.ndarray:
        """In the shape of X, the probability that each value belongs to the task-relevant component."""
        examples = self._later_examples(X)
        return self.model_.switches(examples)

    def restore(self, X: Any) -> np.ndarray:
        """The expected images without their clutter, in the shape of X. The model must be robust-pgbm.

        Intensities are in [0, 1], and other values in the units of the training examples.
        """
        examples = self._later_examples(X)
        return self._kind.restore(self.model_, examples)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of a table, its mean switch times how far it varies with the hidden units. They sum to 1."""
        return self._kind.importances(self.model_)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may be shared, so it holds no row of a stream."""
        state = super().__getstate__()
        return state | {"_kept": Replay.fit(state["_kept"])} if isinstance(state.get("_kept"), list) else state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = self._may_select()
        return tags

    @property
    def _kind(self) -> ModuleType:
        """The module that serves the model which the first fit chose."""
        check_is_fitted(self)
        return _selecting if isinstance(self.model_, Selector) else _images

    def _may_select(self) -> bool:
        if self.selects == "auto":
            return _images.named_model(self) == "auto" and self.unlabelled is None
        return bool(self.selects)

    def _choose(self, X: Any, is_stream: bool) -> ModuleType:
        """The one choice between the model for tables and the models of pgbm-digits."""
        if self.selects not in ("auto", True, False):
            raise ValueError(f"selects must be 'auto', True or False, not {self.selects!r}.")
        selects = self._may_select()
        if selects and self.selects == "auto":
            # A stream's first batch is no ground for closing columns, which later classes may need.
            selects = _tables.is_table(X) and not (is_stream and _tables.are_numbers(X))
        return _selecting if selects else _images

    def _later_examples(self, X: Any) -> Any:
        return self._kind.later_examples(self, X)

    def _first_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        is_partial = classes is not None
        kind = self._choose(X, is_partial)
        x = kind.first_examples(self, X)
        y = self._labels(y, x)
        classes = self._classes(np.asarray(classes) if is_partial else y)
        indices = self._encoded(y, classes)
        weights = self._weights(indices, classes, sample_weight)
        counted = np.unique(indices[(weights > 0) & (indices != UNLABELLED)])
        if len(classes) < 2 or len(counted) < 2 - is_partial:
            raise ValueError("y has one class or none among its labelled rows, and two are needed.")
        self.model_, kept = kind.begin(self, X, Part(x, indices), weights, len(classes))
        self._kept = kept if is_partial else Replay.fit(kept)
        self.classes_ = classes
        return self

    def _weights(self, indices: np.ndarray, classes: np.ndarray, sample_weight: Any) -> np.ndarray:
        weights = np.ones(len(indices))
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
            if weights.shape != indices.shape or weights.min() < 0 or not weights.any():
                raise ValueError(f"sample_weight needs {len(indices)} weights: none negative, and not all zero.")
        is_labelled = indices != UNLABELLED
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(indices[is_labelled], weights[is_labelled], len(classes))
            by_class = totals.sum() / len(classes) / np.where(totals > 0, totals, 1)
        else:
            by_class = compute_class_weight(self.class_weight, classes=classes, y=classes[indices[is_labelled]])
        return weights * np.where(is_labelled, by_class[indices], 1)

    def _labels(self, y: Any, x: np.ndarray) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(x, y)
        check_classification_targets(y[self._labelled(y)])
        return y

    def _labelled(self, y: np.ndarray) -> np.ndarray:
        if self.unlabelled is None:
            return np.ones(len(y), bool)
        # Among text labels, NumPy or a file may have turned the marker into text too.
        is_text = y.astype(str) == str(self.unlabelled)
        return ~is_text if y.dtype.kind in "SU" else ~is_text & (y != self.unlabelled)

    def _classes(self, y: np.ndarray) -> np.ndarray:
        return np.unique(y[self._labelled(y)])

    def _encoded(self, y: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Each label's index in `classes`, or -1 for none."""
        labelled = self._labelled(y)
        indices = np.full(len(y), UNLABELLED, np.int32)
        if not np.isin(y[labelled], classes).all():
            raise ValueError(f"y has labels that are not among the classes {classes!r}.")
        indices[labelled] = np.searchsorted(classes, y[labelled])
        return indices
