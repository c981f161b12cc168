"""How `PGBMClassifier` trains a model of pgbm-digits. A stream keeps a replay buffer of labelled rows."""

import dataclasses
import math
from typing import Any, NoReturn

import numpy as np

from pgbm_jax.classifiers import Classifier, Settings, recipe
from pgbm_jax.classifiers.settings import default_model, spelt_out
from pgbm_jax.data import Part
from pgbm_jax.data.dataset import evenly_over_classes, held_out
from pgbm_jax.estimators import _tables
from pgbm_jax.estimators._base import Estimator, are_intensities, default_units, hidden_sizes
from pgbm_jax.estimators._replay import ROWS_REPLAYED, Replay
from pgbm_jax.support import configs
from pgbm_jax.tables import SelectorSettings

_ONE_PASS = {"epochs": 1, "stack_epochs": 1, "conv_gate_epochs": 1}
_PRETRAINED_PER_UNIT = 1.5  # As for the digits, where the relevant component takes the best 800 of 1,200 units.
# On a user's data nothing says that the label is what the likelihood finds, and validation rows may be few.
_FOR_ANY_DATA = {"discriminative_weight": 10.0, "feature_temperature": 2.0, "svm_break_ties": True}
_DENSE_MODEL = "semi-supervised-pgbm"

later_examples = Estimator._later_examples
restore = Classifier.restore


def named_model(estimator: Any) -> str:
    return (estimator.settings or {}).get("model", estimator.model)


def first_examples(estimator: Any, X: Any) -> np.ndarray:
    if estimator.price != SelectorSettings.price:
        raise ValueError("Only the model for tables has a price. Leave that out, or give selects=True.")
    return estimator._first_examples(X)


def importances(classifier: Classifier) -> NoReturn:
    raise AttributeError("Only the model for tables ranks its features. Fit with selects=True.")


def begin(estimator: Any, X: Any, rows: Part, weights: np.ndarray, classes: int) -> tuple[Classifier, list[Part]]:
    """The classifier of a first batch, and a sample of that batch. `X` is the batch as the user gave it."""
    if (model := named_model(estimator)) == "auto":
        model = _DENSE_MODEL if _tables.is_table(X) else default_model(rows.x, _DENSE_MODEL)
    rows = _tables.repeated(*rows, weights, 0)
    start = _untrained(estimator, model, rows.x, classes)
    return _trained(start, Part(start.preprocessor.restated(rows.x), rows.y), [])


def resume(estimator: Any, batch: Part, kept: list[Part] | Replay) -> tuple[Classifier, list[Part]]:
    """The classifier after one pass over a further batch and what was kept of the earlier ones."""
    classifier: Classifier = estimator.model_
    seed = classifier.settings.seed
    weights = estimator._weights(batch.y, estimator.classes_, None)
    batch = _tables.repeated(classifier.preprocessor.restated(batch.x), batch.y, weights, seed)
    if isinstance(kept, Replay):
        rng = np.random.default_rng(seed)
        kept = _split(rng, kept.sample(rng, lambda x: _labelled(classifier, x)))
    brief = configs.updated(classifier.settings, spelt_out(classifier.settings, _ONE_PASS) | {"seed": seed + 1})
    return _trained(dataclasses.replace(classifier, settings=brief), batch, kept)


def _labelled(classifier: Classifier, x: np.ndarray) -> Part:
    x = x if classifier.preprocessor.scaling else x.clip(0, 1)
    return Part(x, classifier.predict(x))


def _split(rng: np.random.Generator, rows: Part) -> list[Part]:
    held = held_out(rng, rows.y)
    return [Part(rows.x[mask], rows.y[mask]) for mask in (~held, held)]


def _trained(start: Classifier, batch: Part, kept: list[Part]) -> tuple[Classifier, list[Part]]:
    rng = np.random.default_rng(start.settings.seed)
    train, valid = _split(rng, batch)
    if kept:
        train, valid = (_joined(start, old, new) for old, new in zip(kept, (train, valid), strict=True))
    classifier = recipe.fit(start, train, valid if len(valid.y) else _sample(rng, train))
    return classifier, [_sample(rng, train), _sample(rng, valid)]


def _untrained(estimator: Any, model: str, x: np.ndarray, classes: int) -> Classifier:
    plain = Settings(model=model)
    features = plain.parts().features
    given = None if estimator.hidden is None else hidden_sizes(estimator.hidden)
    hidden = given or (default_units(x), default_units(x) * getattr(features, "needs_units_in_all", False))
    defaults = {
        "model": model,
        "hidden": hidden,
        "pretrain_hidden": math.ceil(_PRETRAINED_PER_UNIT * sum(hidden)),
        **_FOR_ANY_DATA,
        **({} if estimator.epochs is None else {"pretrain_epochs": 2 * estimator.epochs}),
    }
    stretch = estimator.visible == "auto" and "pretrain_visible" in plain.unused()
    settings = estimator._settings(
        len(x),
        "continuous" if stretch else estimator._units(x),
        defaults,
        hidden=given,
        visible=None if estimator.visible == "auto" else estimator.visible,
        epochs=estimator.epochs,
        pretrain_epochs=estimator.pretrain_epochs,
        learning_rate=estimator.learning_rate,
        sweeps=estimator.sweeps,
    )
    return recipe.untrained(settings, x, np.arange(classes), stretch=stretch and not are_intensities(x))


def _joined(classifier: Classifier, old: Part, new: Part) -> Part:
    x = classifier.preprocessor.restated(old.x) if len(old.y) else new.x[:0]
    return Part(np.concatenate([x, new.x]), np.concatenate([old.y, new.y]))


def _sample(rng: np.random.Generator, part: Part) -> Part:
    """Labelled rows, as evenly over the classes as their sizes allow."""
    rows = evenly_over_classes(rng, part.y, ROWS_REPLAYED // 2)
    return Part(part.x[rows], part.y[rows])
