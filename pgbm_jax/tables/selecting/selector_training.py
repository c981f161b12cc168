"""A selector learns in three stages: the columns, the label and the cells. Fewer rows get more regularisation."""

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
from pgbm_jax.tables.selecting import selection
from pgbm_jax.tables.selecting.encoding import dense
from pgbm_jax.tables.selecting.selection import FOLDS, HIGHEST_LOGIT, Shape

_BATCH_SIZE = 64
_STEPS_AT_ONCE = 20
_UNITS_OF_A_FOLD = 32
_MOST_BLENDED = 2000  # Columns. The matrix of their correlations grows with the square.
_WIDTH_STEP = 32
_STAND_IN_FIT = 0.75  # The R squared at which the open columns count as explaining another.
_CHECKED_SHARE = 0.15
_CELL_PRICE = 3.0  # Of a row with all its cells open, in prices of a column.
_WARM_UP = 0.2  # The share of the first stage in which the switches are held, while the weights learn.
_AGAINST = -6.0  # A hidden unit's first vote on the classes that are not its own.
_OPEN = 20.0  # A logit at which a switch is on to within float32.
# These programs run for seconds, and the compiler's costly passes would take longer than that.
BRIEFLY_COMPILED = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}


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
    """Encoded rows, which may be sparse, the indices of their labels, their weights, and the number of classes."""

    x: Any
    y: np.ndarray
    weights: np.ndarray
    classes: int


class _Stage(NamedTuple):
    """How a stage trains. `selection.Batch` describes the fields from `fixed` on. `price` is 0 during the `warm_up`."""

    steps: float
    rate: float
    warm_up: float = 0.0
    fixed: Any = None
    noise: float = 0.0
    decay: float = 0.0
    price: float = 0.0


def widened(x: Any, inputs: int) -> np.ndarray:
    """Dense rows, padded with zeros, so that tables of about the same width share their compiled programs."""
    return np.pad(dense(x), [(0, 0), (0, inputs - x.shape[1])])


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
    params = {"columns": columns, "label": _first_label(rng, shape, 2 / math.sqrt(entries)), "switches": switches}
    params = with_label_trained(rng, settings, examples, _float32(params), share=1)
    if settings.open_gate:
        return params, beats_chance
    stage = _Stage(
        steps=0.6 * _steps(settings, rows),
        rate=settings.learning_rate / 2,
        fixed=(params["label"], params["switches"]["switch_bias"]),
        decay=0.05 / rows,
        price=_CELL_PRICE * settings.price / entries,
    )
    params["switches"] = _descend(rng, selection.ChooseCells(shape), params["switches"], examples, stage)
    return with_label_trained(rng, settings, examples, params), beats_chance


def with_label_trained(
    rng: np.random.Generator, settings: SelectorSettings, examples: Examples, params: Params, share: float = 0.3
) -> Params:
    """Trains the label's parameters under fixed switches, with a `share` of the full stage's steps and rate."""
    rows = len(examples.y)
    stage = _Stage(
        steps=2 * share * _steps(settings, rows),
        rate=share * settings.learning_rate,
        fixed=params["switches"],
        noise=min(12 / math.sqrt(rows), 0.7),
        decay=0.2 / rows,
    )
    return params | {"label": _descend(rng, selection.LearnLabel(Shape.of(params)), params["label"], examples, stage)}


def kept(columns: np.ndarray) -> np.ndarray:
    """The entries whose switches are more likely on than off, or else the likeliest one."""
    return np.flatnonzero(columns >= min(columns.max(), 0))


def _width(entries: int) -> int:
    return math.ceil(entries / _WIDTH_STEP) * _WIDTH_STEP


def _chosen_columns(
    rng: np.random.Generator, settings: SelectorSettings, examples: Examples
) -> tuple[np.ndarray, bool]:
    """The logit of each entry's switch, and whether these switches beat chance on held-out rows."""
    rows, entries = examples.x.shape
    shape = Shape(_width(entries), max(_UNITS_OF_A_FOLD, 4 * examples.classes), examples.classes)
    by_fold = [_first_label(rng, shape, 1 / math.sqrt(entries)) for _ in range(FOLDS)]
    params = {"folds": jax.tree.map(lambda *arrays: np.stack(arrays), *by_fold), "switches": np.zeros(shape.inputs)}
    is_checked = np.zeros(rows, bool)
    for label in range(examples.classes):
        own = rng.permutation(np.flatnonzero(examples.y == label))
        is_checked[own[: round(_CHECKED_SHARE * len(own))]] = True
    stage = _Stage(
        steps=_steps(settings, rows),
        rate=settings.learning_rate / 3,
        warm_up=_WARM_UP,
        fixed=_blend(examples.x, shape.inputs),
        noise=min(20 / math.sqrt(rows), 1),
        decay=3 / rows,
        price=settings.price * math.sqrt(math.log(entries + 1) / rows),
    )
    # Rare classes get more weight, or they would not be worth a column.
    shares = np.bincount(examples.y, examples.weights, examples.classes)
    learning_from = examples._replace(weights=examples.weights * ~is_checked / np.sqrt(shares[examples.y]))
    params = _descend(rng, selection.ChooseColumns(shape), _float32(params), learning_from, stage)
    checked = np.flatnonzero(is_checked)[:: max(1, int(is_checked.sum()) // 500)]
    x = widened(examples.x[np.resize(checked, 1000)], shape.inputs)  # One shape, and so one compiled program.
    logits, logs = map(np.array, _held_out(shape, params, stage.fixed, x))
    return logits[:entries], _beats_chance(rng, logs[: len(checked)], examples.y[checked])


def _steps(settings: SelectorSettings, rows: int) -> float:
    return settings.epochs * rows / _BATCH_SIZE if settings.epochs else np.clip(32 * math.sqrt(rows), 400, 6000)


def _first_label(rng: np.random.Generator, shape: Shape, scale: float) -> Params:
    """Each hidden unit starts as a vote for one class. It then acts as a rectifier, which is not linear."""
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
    """Also opens the entries that a regression on the open ones explains, since they help against noise and gaps."""
    if x.shape[1] > _MOST_BLENDED or 3 * len(kept(columns)) > x.shape[0]:
        return columns
    sample = _standard_sample(x)
    known = sample[:, kept(columns)]
    left = ((sample - known @ np.linalg.lstsq(known, sample, 1e-4)[0]) ** 2).sum(0) / (len(known) - len(known.T))
    return np.where(sample.any(0) & (left < 1 - _STAND_IN_FIT), np.maximum(columns, 0), columns)


def _blend(x: Any, inputs: int) -> np.ndarray | None:
    """The matrix that averages each column's logit with those of the columns that correlate with it beyond chance."""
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


def _descend(rng: np.random.Generator, objective: Any, params: Params, examples: Examples, stage: _Stage) -> Params:
    """Adam with a cosine schedule, on batches that are drawn by the rows' weights and only then made dense.

    `learning.train` takes no sparse rows, and compiles anew for each table and rate. Here the rate and the
    hyperparameters are traced, so the fits of a grid search share their programs.
    """
    chunks = math.ceil(stage.steps / _STEPS_AT_ONCE)
    edges = np.cumsum(examples.weights)
    folds = rng.permutation(len(edges)) % FOLDS
    one_hot = np.eye(examples.classes, dtype=np.float32)
    state = learning.StepState(params, _first_adam(params), None)
    progress = Progress(objective.title, chunks, "step")
    for at in range(chunks):
        rows = np.searchsorted(edges, edges[-1] * rng.random((_STEPS_AT_ONCE, _BATCH_SIZE)), "right")
        x = widened(examples.x[rows.ravel()], objective.shape.inputs).reshape(*rows.shape, -1)
        keys = rng.integers(2**32, size=(_STEPS_AT_ONCE, 2), dtype=np.uint32)
        rate = stage.rate * (1 + math.cos(math.pi * at / chunks)) / 2
        numbers = np.array([rate, stage.noise, stage.decay, stage.price * (at >= stage.warm_up * chunks)], np.float32)
        state = _chunk(objective, state, keys, (x, one_hot[examples.y[rows]], folds[rows]), stage.fixed, numbers)
        progress.advance()
    params = jax.device_get(state.params)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(params)):
        raise learning.DivergenceError("Training diverged to NaN or infinite parameters. Lower the learning rate.")
    return params


def _float32(tree: Params) -> Params:
    return jax.tree.map(lambda array: np.asarray(array, np.float32), tree)


_first_adam = jax.jit(optax.adam(0.0).init, compiler_options=BRIEFLY_COMPILED)


@functools.partial(jax.jit, static_argnums=0, compiler_options=BRIEFLY_COMPILED)
def _chunk(objective: Any, state: learning.StepState, keys: Any, batches: Any, fixed: Any, numbers: Any) -> Any:
    rate, noise, decay, price = numbers
    trainer = learning.trainer(objective, optax.adam(rate))

    def step(state: learning.StepState, own: Any) -> Any:
        key, rows = own
        return trainer.step(key, state, selection.Batch._make((*rows, fixed, noise, decay, price)))

    return jax.lax.scan(step, state, (keys, batches))[0]


@functools.partial(jax.jit, static_argnums=0, compiler_options=BRIEFLY_COMPILED)
def _held_out(shape: Shape, params: Params, blend: Any, x: Any) -> tuple[jax.Array, jax.Array]:
    logits = selection.column_logits(params["switches"], blend)
    return logits, jax.vmap(shape.log_posterior, (0, None, None))(params["folds"], x, jax.nn.sigmoid(logits)).mean(0)
