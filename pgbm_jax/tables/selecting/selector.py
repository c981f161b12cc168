"""A classifier whose switches follow the label: it chooses columns, and then the cells of each row."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import special

from pgbm_jax import limits
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import map_rows
from pgbm_jax.support import configs
from pgbm_jax.tables.schema.columns import Schema
from pgbm_jax.tables.selecting import selector_training
from pgbm_jax.tables.selecting.encoding import Encoding, Table, as_table, dense
from pgbm_jax.tables.selecting.selection import Shape
from pgbm_jax.tables.selecting.selector_training import Examples, SelectorSettings, widened
from pgbm_jax.workdir import Workdir

_SHARE_OF_CLOSED = 0.01  # Closed columns rank last, by how near they came to being open.
_ROWS_AT_ONCE = 256
_ROWS_FOR_IMPORTANCE = 2000


@dataclasses.dataclass(frozen=True)
class Selector:
    """What `fit_selector` returns. Its methods take a table with the training table's columns.

    Attributes:
        settings: How it was trained.
        encoding: How it reads a table.
        classes: The labels.
        params: "columns", the logit of each entry's switch, and those of the energy, which reads the open entries.
        importances: Each column's mean switch times how far it varies with the hidden units' inputs, as shares of 1.
        beats_chance: Whether the chosen columns predicted the labels of held-out rows better than chance.
    """

    settings: SelectorSettings
    encoding: Encoding
    classes: np.ndarray
    params: Params
    importances: np.ndarray
    beats_chance: bool

    is_gated = True

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of a row."""
        return self.importances.shape

    @property
    def energy(self) -> tuple[Term, Params]:
        """The model and its parameters."""
        return Shape.of(self.params).model, {name: self.params[name] for name in ("label", "switches")}

    def predict(self, x: Table) -> np.ndarray:
        """The label of each row."""
        return self.classes[self.predict_proba(x).argmax(1)]

    def predict_proba(self, x: Table) -> np.ndarray:
        """The probabilities [rows, classes]."""
        return special.softmax(self.log_posterior(self.inputs(x)).astype(float), 1)

    def features(self, x: Table) -> np.ndarray:
        """The activations [rows, units] of the relevant units."""
        return self._infer(self.inputs(x), "features")

    def switches(self, x: Table) -> np.ndarray:
        """The probability that each cell counts for its row's label. It is 0 for a missing one."""
        table = as_table(x)
        limits.check_unpacked("The table of switches", 4 * math.prod(table.shape))
        rows = self.encoding.apply(table)
        switches = np.tile(special.expit(self.params["columns"]), (rows.shape[0], 1))
        switches[:, self._kept] = self._infer(rows[:, self._kept], "switches")[:, : len(self._kept)]
        return self.encoding.by_cell(table, switches)

    def inputs(self, x: Table) -> Any:
        """The encoded entries [rows, entries] of the open columns, which are all that the energy reads."""
        return self.encoding.apply(as_table(x))[:, self._kept]

    def log_posterior(self, inputs: Any) -> np.ndarray:
        """The log-probabilities [rows, classes], from `inputs`."""
        return self._infer(inputs, "label")

    def continued(self, inputs: Any, labels: np.ndarray, weights: np.ndarray) -> "Selector":
        """A copy whose label's weights have trained further on these `inputs`. The switches stay as they are."""
        rng, examples = np.random.default_rng(self.settings.seed), Examples(inputs, labels, weights, len(self.classes))
        params = selector_training.with_label_trained(rng, self.settings, examples, self.params)
        return dataclasses.replace(self, params=params)._ranked(inputs, len(self.importances))

    def save(self, workdir: Workdir) -> None:
        """Makes this the final model of a run, which pgbm-predict opens."""
        params, stored = self.stored()
        workdir.save_model(params, {"kind": "classifier", "selector": stored})

    def stored(self) -> tuple[Params, dict[str, Any]]:
        """Arrays and JSON data to store."""
        schema = self.encoding.schema
        arrays = {"centre": self.encoding.centre, "scale": self.encoding.scale, "importances": self.importances}
        return self.params, {
            "settings": configs.flatten(self.settings),
            "columns": schema and schema.stored(),
            "classes": self.classes.tolist(),
            "beats_chance": self.beats_chance,
            **{name: array.tolist() for name, array in arrays.items()},
        }

    @classmethod
    def restored(cls, params: Params, stored: dict[str, Any]) -> "Selector":
        """The inverse of `stored`. A saved model has the JSON data under "selector" in its metadata."""
        schema = stored["columns"] and Schema.restored(stored["columns"])
        encoding = Encoding(schema, np.array(stored["centre"]), np.array(stored["scale"]))
        settings = configs.updated(SelectorSettings(), stored["settings"])
        classes, importances = np.array(stored["classes"]), np.array(stored["importances"])
        return cls(settings, encoding, classes, jax.tree.map(np.asarray, params), importances, stored["beats_chance"])

    @property
    def _kept(self) -> np.ndarray:
        return selector_training.kept(self.params["columns"])

    def _ranked(self, inputs: Any, columns: int) -> "Selector":
        """A copy with importances from the activation patterns of Haufe et al. (2014), which do not favour noise."""
        sample = dense(inputs[:: max(1, inputs.shape[0] // _ROWS_FOR_IMPORTANCE)])
        entries = len(self._kept)
        centred = sample - sample.mean(0)
        patterns = centred.T @ (centred @ self.params["label"]["weights"][:entries])
        used = self._infer(sample, "switches").mean(0)[:entries] * np.linalg.norm(patterns, axis=1)
        by_entry = special.expit(self.params["columns"].astype(float)) * _SHARE_OF_CLOSED * used.min()
        by_entry[self._kept] = used
        importances = np.bincount(self.encoding.column_of, by_entry + 1e-300, columns)
        return dataclasses.replace(self, importances=importances / importances.sum())

    def _infer(self, rows: Any, wanted: str) -> np.ndarray:
        params, inputs, places = self.energy[1], Shape.of(self.params).inputs, np.arange(rows.shape[0])
        return map_rows(lambda chunk: _posterior(params, widened(rows[chunk], inputs))[wanted], places, _ROWS_AT_ONCE)


def fit_selector(
    settings: SelectorSettings,
    table: Table,
    labels: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    ignore: Collection[Any] = (),
    kinds: Mapping[Any, str] | None = None,
    start: Selector | None = None,
) -> Selector:
    """Trains a classifier that selects.

    Args:
        settings: How it learns.
        table: A DataFrame, an array or a sparse matrix, which is made dense a batch at a time.
        labels: Each row's place in `classes`.
        classes: The labels to predict.
        weights: How much each row counts.
        ignore: The names of columns not to read.
        kinds: What some columns are, as for `fit_cleaner`.
        start: A selector to go on from, with the columns that it chose.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(300, 6))
        >>> selector = fit_selector(SelectorSettings(), x, 1 * (x[:, 1] * x[:, 4] > 0), np.array(["unlike", "like"]))
        >>> np.flatnonzero(selector.importances > 0.1).tolist()
        [1, 4]
    """
    configs.check(settings)
    table = as_table(table)
    weights = np.ones(len(labels)) if weights is None else weights
    if start:
        start = dataclasses.replace(start, settings=settings, classes=classes)
        return start.continued(start.inputs(table), labels, weights)
    encoding = Encoding.fit(table, ignore, kinds)
    if not len(encoding.column_of):
        raise ValueError(f"No column can tell the label. {' '.join(encoding.schema.notes if encoding.schema else ())}")
    limits.check_parameters(len(encoding.column_of) * settings.hidden)
    examples = Examples(encoding.apply(table), labels, weights, len(classes))
    params, beats_chance = selector_training.trained(settings, examples)
    selector = Selector(settings, encoding, classes, params, np.zeros(0), beats_chance)
    return selector._ranked(examples.x[:, selector._kept], table.shape[1])


@functools.partial(jax.jit, compiler_options=selector_training.BRIEFLY_COMPILED)
def _posterior(params: Params, x: Array) -> dict[str, Array]:
    shape = Shape.of(params)
    switches = jax.nn.sigmoid(shape.switch_logits(params["switches"], x))
    given = params["label"], x, switches
    return {"label": shape.log_posterior(*given), "features": shape.features(*given), "switches": switches}
