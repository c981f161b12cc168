"""How `PGBMClassifier` trains a `tables.Selector`. What it keeps of a stream are the open columns, encoded."""

import dataclasses
import warnings
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from pgbm_jax.data import Part
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.estimators import _tables
from pgbm_jax.estimators._base import hidden_sizes
from pgbm_jax.estimators._replay import ROWS_REPLAYED, Replay
from pgbm_jax.tables import Selector, SelectorSettings, fit_selector
from pgbm_jax.tables.selecting.encoding import dense


def first_examples(estimator: Any, X: Any) -> Any:
    """The table of a fit. Arguments that only the other models have are refused."""
    plain = {"model": "auto", "visible": "auto", "pretrain_epochs": None, "sweeps": None, "unlabelled": None}
    names = [name for name, value in plain.items() if getattr(estimator, name) != value]
    if estimator.settings:
        names.append("settings")
    if estimator.hidden is not None and any(hidden_sizes(estimator.hidden)[1:]):
        names.append("second size in hidden")
    if names:
        raise ValueError(
            f"The model for tables has no {', '.join(names)}. Leave that out, or choose a model of pgbm-digits, "
            'such as model="semi-supervised-pgbm", without selects=True.'
        )
    return _tables.checked_table(estimator, X, reset=True, accept_sparse=True)


def later_examples(estimator: Any, X: Any) -> Any:
    return _tables.checked_table(estimator, X, reset=False, accept_sparse=True)


def restore(selector: Selector, table: Any) -> NoReturn:
    raise ValueError("The model for tables cannot restore. PGBMCleaner repairs a table.")


def importances(selector: Selector) -> np.ndarray:
    return selector.importances


def begin(estimator: Any, X: Any, rows: Part, weights: np.ndarray, classes: int) -> tuple[Selector, list[Part]]:
    """The selector of a first batch, and a sample of that batch."""
    given = {
        "seed": int(check_random_state(estimator.random_state).randint(2**31)),
        "hidden": None if estimator.hidden is None else hidden_sizes(estimator.hidden)[0],
        "epochs": estimator.epochs,
        "learning_rate": estimator.learning_rate,
        "price": estimator.price,
    }
    settings = SelectorSettings(**{name: value for name, value in given.items() if value is not None})
    places, weights = _tables.merged(*rows, weights)
    x, y = _tables.rows_of(rows.x, places), rows.y[places]
    selector = fit_selector(settings, x, y, np.arange(classes), weights)
    for note in selector.encoding.schema.notes if selector.encoding.schema else ():
        warnings.warn(note, stacklevel=4)
    if not selector.beats_chance:
        warnings.warn("The fit is no better than chance on held-out rows, so its ranking means little.", stacklevel=4)
    rng = np.random.default_rng(settings.seed)
    sample = evenly_over_classes(rng, y, ROWS_REPLAYED)
    return selector, [Part(dense(selector.inputs(_tables.rows_of(x, sample))), y[sample])]


def resume(estimator: Any, batch: Part, kept: list[Part] | Replay) -> tuple[Selector, list[Part]]:
    """The selector trained on, on a further batch and on what was kept of the earlier ones."""
    selector: Selector = estimator.model_
    selector = dataclasses.replace(
        selector, settings=dataclasses.replace(selector.settings, seed=selector.settings.seed + 1)
    )
    rng = np.random.default_rng(selector.settings.seed)
    earlier = (
        kept.sample(rng, lambda x: Part(x, selector.log_posterior(x).argmax(1)))
        if isinstance(kept, Replay)
        else kept[0]
    )
    x = sparse.vstack([sparse.csr_array(part) for part in (earlier.x, selector.inputs(batch.x))], "csr", np.float32)
    y = np.concatenate([earlier.y, batch.y])
    selector = selector.continued(x, y, estimator._weights(y, estimator.classes_, None))
    sample = rng.permutation(len(y))[:ROWS_REPLAYED]
    return selector, [Part(dense(x[sample]), y[sample])]
