"""The stages in which a selector learns. How much each is regularised follows from the number of rows."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from pgbm_jax import learning
from pgbm_jax.energy.terms import Params
from pgbm_jax.support.configs import setting
from pgbm_jax.support.progress import Progress
from pgbm_jax.tables.selecting.encoding import dense
from pgbm_jax.tables.selecting.selection import (
    FOLDS,
    HIGHEST_LOGIT,
    Batch,
    ChooseCells,
    ChooseColumns,
    LearnLabel,
    Shape,
    column_logits,
)

_BATCH_SIZE = 64
_STEPS_AT_ONCE = 20
_UNITS_OF_A_FOLD = 32
_MOST_BLENDED = 2000  # Columns. The matrix of their correlations grows with the square.
_WIDTH_STEP = 32
_STAND_IN_FIT = 0.75  # The R squared at which the open columns count as explaining another.
_CHECKED_SHARE = 0.15
_CELL_PRICE = 3.0  # Of a row with all its cells open, in prices of a column.
_AGAINST = -6.0  # A hidden unit's first vote on the classes that are not its own.
_OPEN = 20.0  # A logit at which a switch is on to within float32.
# These programs run for seconds, and the compiler's costly passes would take longer than that.
BRIEFLY_COMPILED = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
_ADAM = optax.inject_hyperparams(optax.adam)(learning_rate=0.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectorSettings:
    """Each is also a flag of pgbm-table."""

    seed: int = setting(0, "Decides every start and every sample.", below=2**32)
    hidden: int = setting(128, "With --label: the relevant hidden units.", least=1)
    epochs: int = setting(0, "Passes in each stage of the classifier, and the cleaner's rounds. At 0 each has its own.")
    learning_rate: float = setting(0.03, "With --label: Adam's starting rate.", positive=True)
    price: float = setting(0.03, "With --label: what an open switch costs. Raise it for fewer columns.", positive=True)
    open_gate: bool = setting(False, "A control: hold every switch open.")


class Examples(NamedTuple):
    """Encoded rows, which may be sparse, the places of their labels, and their weights."""

    x: Any
    y: np.ndarray
    weights: np.ndarray
    classes: int


def widened(x: np.ndarray, inputs: int) -> np.ndarray:
    """Rows with zeros added. Tables of about one width so share their compiled programs."""
    return np.pad(x, [(0, 0), (0, inputs - x.shape[1])])


def trained(settings: SelectorSettings, examples: Examples) -> tuple[Params, bool]:
    """The parameters, and whether the chosen columns beat chance.

    "columns" has the logit of each entry's switch. "label" and "switches" are the energy's, on the `kept` entries.
    """
    rng = np.random.default_rng(settings.seed)
    columns, beats_chance = _chosen_columns(rng, settings, examples)
    columns = np.full_like(columns, _OPEN) if settings.open_gate else _with_stand_ins(examples.x, columns)
    examples = examples._replace(x=examples.x[:, kept(columns)])
    rows, entries = examples.x.shape
    shape = Shape(_width(entries), settings.hidden, examples.classes)
    logits = np.where(np.arange(shape.inputs) < entries, _OPEN if settings.open_gate else HIGHEST_LOGIT, -_OPEN)
    switches = {
        "inputs": rng.normal(0, 1 / math.sqrt(entries), (shape.inputs, shape.steering)),
        "hidden_bias": np.zeros(shape.steering),
        "weights": np.zeros((shape.steering, 2 * shape.inputs)),
        "switch_bias": np.column_stack([logits, 0 * logits]),
    }
    switches, label = _single((switches, _first_label(rng, shape, 2 / math.sqrt(entries))))
    label = _learned_label(rng, settings, examples, shape, label, switches)
    if not settings.open_gate:
        hyperparameters = {"decay": 0.05 / rows, "price": _CELL_PRICE * settings.price / entries}
        fixed = (label, switches["switch_bias"])
        steps = _steps(settings, rows, 0.6)
        switches = _run(
            rng, ChooseCells(shape), switches, examples, steps, settings.learning_rate / 2, fixed, **hyperparameters
        )
        label = _learned_label(rng, settings, examples, shape, label, switches, share=0.3)
    return {"columns": columns, "label": label, "switches": switches}, beats_chance


def continued(settings: SelectorSettings, examples: Examples, params: Params) -> Params:
    """The label's parameters trained on the open entries, under the switches as they are."""
    shape = Shape.of(params)
    rng = np.random.default_rng(settings.seed)
    return {**params, "label": _learned_label(rng, settings, examples, shape, params["label"], params["switches"], 0.3)}


def kept(columns: np.ndarray) -> np.ndarray:
    """The entries whose switches are more likely on than off, or else the likeliest one."""
    return np.flatnonzero(columns >= min(columns.max(), 0))


def _width(entries: int) -> int:
    return math.ceil(entries / _WIDTH_STEP) * _WIDTH_STEP


def _chosen_columns(
    rng: np.random.Generator, settings: SelectorSettings, examples: Examples
) -> tuple[np.ndarray, bool]:
    rows, entries = examples.x.shape
    shape = Shape(_width(entries), max(_UNITS_OF_A_FOLD, 4 * examples.classes), examples.classes)
    by_fold = [_first_label(rng, shape, 1 / math.sqrt(entries)) for _ in range(FOLDS)]
    params = {"folds": jax.tree.map(lambda *arrays: np.stack(arrays), *by_fold), "switches": np.zeros(shape.inputs)}
    is_checked = np.zeros(rows, bool)
    for label in range(examples.classes):
        own = rng.permutation(np.flatnonzero(examples.y == label))
        is_checked[own[: round(_CHECKED_SHARE * len(own))]] = True
    blend = _blend(examples.x, shape.inputs)
    hyperparameters = {
        "noise": min(20 / math.sqrt(rows), 1),
        "decay": 3 / rows,
        "price": settings.price * math.sqrt(math.log(entries + 1) / rows),
        "patience": 0.2,
    }
    # Each class counts about as much as any other, or a rare one would not be worth a column.
    shares = np.bincount(examples.y, examples.weights, examples.classes)
    learning_from = examples._replace(weights=examples.weights * ~is_checked / np.sqrt(shares[examples.y]))
    steps = _steps(settings, rows, 1.0)
    params = _run(
        rng,
        ChooseColumns(shape),
        _single(params),
        learning_from,
        steps,
        settings.learning_rate / 3,
        blend,
        **hyperparameters,
    )
    checked = np.flatnonzero(is_checked)[:: max(1, int(is_checked.sum()) // 500)]
    x = widened(dense(examples.x[np.resize(checked, 1000) if len(checked) else np.zeros(1000, int)]), shape.inputs)
    logits, logs = map(np.array, _held_out(shape, params, blend, x))
    return logits[:entries], _beats_chance(rng, logs[: len(checked)], examples.y[checked])


def _learned_label(
    rng: np.random.Generator,
    settings: SelectorSettings,
    examples: Examples,
    shape: Shape,
    label: Params,
    switches: Params,
    share: float = 1.0,
) -> Params:
    rows = len(examples.y)
    hyperparameters = {"noise": min(12 / math.sqrt(rows), 0.7), "decay": 0.2 / rows}
    steps = _steps(settings, rows, 2 * share)
    return _run(
        rng, LearnLabel(shape), label, examples, steps, share * settings.learning_rate, switches, **hyperparameters
    )


def _steps(settings: SelectorSettings, rows: int, share: float) -> int:
    steps = settings.epochs * rows / _BATCH_SIZE if settings.epochs else np.clip(32 * math.sqrt(rows), 400, 6000)
    return math.ceil(share * steps)


def _first_label(rng: np.random.Generator, shape: Shape, scale: float) -> Params:
    """Each unit starts as a vote for one class. It then rises like a rectifier, and so can learn what is not linear."""
    votes = _AGAINST * (np.arange(shape.hidden) % shape.classes != np.arange(shape.classes)[:, None])
    return {
        "weights": rng.normal(0, scale, (shape.inputs, shape.hidden)),
        "hidden_bias": np.full(shape.hidden, -1.0),
        "votes": votes,
        "label_bias": -np.logaddexp(0, votes - 1).sum(1),
    }


def _standard_sample(x: Any) -> np.ndarray:
    sample = dense(x[:: max(1, x.shape[0] // 5000)])
    return (sample - sample.mean(0)) / (sample.std(0) + 1e-6)


def _with_stand_ins(x: Any, columns: np.ndarray) -> np.ndarray:
    """Also opens the entries that the open ones explain. They tell the same, and so help against noise and gaps."""
    if x.shape[1] > _MOST_BLENDED or 3 * len(kept(columns)) > x.shape[0]:
        return columns
    sample = _standard_sample(x)
    known = sample[:, kept(columns)]
    left = ((sample - known @ np.linalg.lstsq(known, sample, 1e-4)[0]) ** 2).sum(0) / (len(known) - len(known.T))
    return np.where(sample.any(0) & (left < 1 - _STAND_IN_FIT), np.maximum(columns, 0), columns)


def _blend(x: Any, inputs: int) -> np.ndarray | None:
    """Rows that average each column's logit with those of the columns that it correlates with beyond chance."""
    if x.shape[1] > _MOST_BLENDED:
        return None
    sample = widened(_standard_sample(x), inputs)
    squares = (sample.T @ sample / len(sample)) ** 2
    likeness = np.maximum(np.where(squares > 16 / len(sample), squares, 0), np.eye(inputs, dtype=np.float32))
    return likeness / likeness.sum(1, keepdims=True)


def _beats_chance(rng: np.random.Generator, logs: np.ndarray, labels: np.ndarray) -> bool:
    """A permutation test: whether the true labels fit these log-probabilities better than 95% of their shuffles."""
    if len(labels) < 8:
        return True  # Too few to tell.
    chances = np.exp(logs)
    fits = [chances[np.arange(len(labels)), rng.permutation(labels)].sum() for _ in range(400)]
    return bool(chances[np.arange(len(labels)), labels].sum() > np.quantile(fits, 0.95) + 1e-6)


def _run(
    rng: np.random.Generator,
    objective: Any,
    params: Params,
    examples: Examples,
    steps: int,
    rate: float,
    fixed: Any,
    *,
    noise: float = 0.0,
    decay: float = 0.0,
    price: float = 0.0,
    patience: float = 0.0,
) -> Params:
    """Draws rows by their weights, at a rate that falls as a cosine. The price is 0 for a share `patience` of steps.

    It steps `learning.trainer` itself, so that the rate and the hyperparameters are traced. Under `learning.train` each
    fit of a grid search would compile for longer than it trains.
    """
    chunks = math.ceil(steps / _STEPS_AT_ONCE)
    edges = np.cumsum(examples.weights)
    folds = rng.permutation(len(edges)) % FOLDS
    one_hot = np.eye(examples.classes, dtype=np.float32)
    state = learning.StepState(params, _first_adam(params), None)
    progress = Progress(objective.title, chunks, "step")
    for at in range(chunks):
        rows = np.searchsorted(edges, edges[-1] * rng.random((_STEPS_AT_ONCE, _BATCH_SIZE)), "right")
        x = widened(dense(examples.x[rows.ravel()]), objective.shape.inputs).reshape(*rows.shape, -1)
        hyperparameters = np.array([noise, decay, price * (at >= patience * chunks)], np.float32)
        state.optimiser.hyperparams["learning_rate"] = np.float32(rate * (1 + math.cos(math.pi * at / chunks)) / 2)  # type: ignore[union-attr]
        keys = rng.integers(2**32, size=(_STEPS_AT_ONCE, 2), dtype=np.uint32)
        state = _chunk(objective, state, keys, (x, one_hot[examples.y[rows]], folds[rows]), hyperparameters, fixed)
        progress.advance()
    params = jax.device_get(state.params)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(params)):
        raise learning.DivergenceError(
            "Training diverged: some parameters are NaN or infinite. Lower the learning rate."
        )
    return params


def _single(tree: Params) -> Params:
    return jax.tree.map(lambda array: np.asarray(array, np.float32), tree)


_first_adam = jax.jit(_ADAM.init, compiler_options=BRIEFLY_COMPILED)


@functools.partial(jax.jit, static_argnums=0, compiler_options=BRIEFLY_COMPILED)
def _chunk(objective: Any, state: learning.StepState, keys: Any, rows: Any, hyperparameters: Any, fixed: Any) -> Any:
    def step(state: learning.StepState, own: Any) -> Any:
        return learning.trainer(objective, _ADAM).step(own[0], state, Batch._make((*own[1], *hyperparameters, fixed)))

    return jax.lax.scan(step, state, (keys, rows))[0]


@functools.partial(jax.jit, static_argnums=0, compiler_options=BRIEFLY_COMPILED)
def _held_out(shape: Shape, params: Params, blend: Any, x: Any) -> tuple[jax.Array, jax.Array]:
    logits = column_logits(params["switches"], blend)
    return logits, jax.vmap(shape.log_posterior, (0, None, None))(params["folds"], x, jax.nn.sigmoid(logits)).mean(0)
