"""Refuses parameters and values that would give a wrong answer with no other sign.

Shapes are always checked, since they are known while tracing. Values are checked on the host wherever they are
concrete, so compiled code holds no check.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgbm_jax.energy.blocks import Block
from pgbm_jax.energy.checks import TermKey
from pgbm_jax.energy.evidence import Evidence, Given, Mask, as_array, as_evidence, on_host
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.quadratics import check_normalisable
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Moments, Pooled, Value

_VALUES_AT_ONCE = 2**20  # A memory map is read in slices of this size, and never held whole.
_LEAST_MOMENT_RATIO = 0.98  # E[x^2] / E[x]^2 is at least 1, less the rounding of bfloat16.

Shape = tuple[int, ...]


def check_params(model: Term, params: Params) -> None:
    """Refuses parameters that are not this model's. Inference, training and `save_model` all run this check.

    Args:
        model: The energy.
        params: They need the names and shapes that `model.init` gives.

    Raises:
        ValueError: If a name or a shape differs.

    Example:
        >>> import numpy as np
        >>> from pgbm_jax.energy import Block, Spin, bias, check_params, compose
        >>> check_params(compose(field=bias(Block("s", Spin(), (9,)))), {"field": np.zeros((9, 1))})
        Traceback (most recent call last):
        ValueError: params['field'] needs the shape (9,), not (9, 1).
    """
    _check_like(_initial_shapes(TermKey(model)), params, "params")


def float_params(model: Term, params: Params) -> Params:
    """The parameters as arrays of floats. Any that `model.init` makes integers, such as indices, stay integers."""
    place = functools.partial(jax.tree_util.keystr, simple=True, separator="/")
    dtypes = {place(path): like.dtype for path, like in jax.tree.leaves_with_path(_initial_shapes(TermKey(model)))}

    def converted(path: Any, value: Any) -> Any:
        return as_floats(value) if jnp.issubdtype(dtypes.get(place(path), float), jnp.floating) else value

    return jax.tree.map_with_path(
        converted, params, is_leaf=lambda path, _: place(path) in dtypes, is_leaf_takes_path=True
    )


def check_batch(model: Term, params: Params, batch: Given, weights: Any = None) -> None:
    """Refuses training data unless every block has one value for each row. Rows of weight 0 are only padding."""
    check_params(model, params)
    check_normalisable(model, float_params(model, params))
    for name, value in as_evidence(batch).values.items():
        block = model.block(name)
        if len(_own_outer_shapes(block, value)[0]) != 1:
            raise ValueError(
                f"Block {name!r} needs one axis of rows before {_wanted(block)}, "
                f"and its values have the shape {_value_shape(block, value)}.{_one_hot_advice(block)}"
            )
    check_evidence(model, batch, weights)


def check_evidence(model: Term, given: Given, weights: Any = None) -> None:
    """Refuses names, shapes, masks and values that do not suit the model."""
    evidence = as_evidence(given)
    blocks = blocks_by_name(model, evidence.values)
    check_support(blocks, evidence, *outer_shapes(blocks, evidence), weights)


def check_counts(**counts: int | None) -> None:
    """Refuses a count below 1, by its name."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")


def blocks_by_name(model: Term, *named: Mapping[str, Any]) -> dict[str, Block]:
    """The model's blocks, which must include every key of the mappings."""
    blocks = {block.name: block for block in model.blocks}
    for name in set().union(*named).difference(blocks):
        model.block(name)  # It raises.
    return blocks


def outer_shapes(
    blocks: Mapping[str, Block], evidence: Evidence, like: Mapping[str, Value] | None = None
) -> tuple[Shape, Shape]:
    """The batch shape and the map shape, on which all values and masks must agree."""
    values = {**(like or {}), **evidence.values}
    found = {name: _own_outer_shapes(blocks[name], value) for name, value in values.items()}
    batches = {batch for batch, _ in found.values() if batch}
    maps = {size for _, size in found.values() if size}
    if len(batches) > 1 or len(maps) > 1:
        shapes = ", ".join(f"{name!r} has {batch + size}" for name, (batch, size) in found.items())
        raise ValueError(f"The blocks differ in their batch or map axes: {shapes}.")
    batch_shape, map_shape = next(iter(batches), ()), next(iter(maps), ())

    for name, value in values.items():
        if batch_shape and not found[name][0] and blocks[name].unit.event_shape:
            _check_not_labels(blocks[name], as_array(value), batch_shape + blocks[name].sized(map_shape))
    for name, mask in (evidence.known or {}).items():
        if name not in evidence.values:
            raise ValueError(f"Block {name!r} has a mask of known units but no values.")
        if isinstance(blocks[name].unit, Pooled) and as_array(mask).ndim > len(batch_shape):
            raise ValueError(f"The pooled units of {name!r} must be known or unknown for a whole example.")
        _check_mask_shape(f"The mask of known units of {name!r}", mask, batch_shape + blocks[name].sized(map_shape))
    if evidence.present is not None:
        if not any(block.map_rank for block in blocks.values()):
            raise ValueError("`present` marks the padding of maps, and this model has none. Use `known`.")
        _check_mask_shape("The mask `present`", evidence.present, batch_shape + map_shape)
    return batch_shape, map_shape


def check_support(
    blocks: Mapping[str, Block], evidence: Evidence, batch_shape: Shape, map_shape: Shape, weights: Any = None
) -> None:
    """Refuses observed values that their units cannot take. What is unknown or only padding may hold anything."""
    known = evidence.known or {}
    for title, mask in {"`present`": evidence.present, **{f"known[{name!r}]": known[name] for name in known}}.items():
        if mask is not None and (flags := on_host(mask)) is not None and flags.dtype != bool:
            flags = np.atleast_1d(flags)
            if any(((flags[rows] != 0) & (flags[rows] != 1)).any() for rows in _slices(flags.shape)):
                raise ValueError(f"The mask {title} must hold only booleans, or 0 and 1.")
    for name, value in evidence.values.items():
        block = blocks[name]
        masks = [known.get(name), evidence.present if block.map_rank else None, weights]
        _check_values(block, value, batch_shape + block.sized(map_shape), masks)


def check_start(
    block: Block, value: Value, replicas: Shape, shape: Shape, known: Mask | None, present: Mask | None
) -> None:
    """As `check_support`, for values that only start chains or mean-field. They broadcast to `replicas + shape`."""
    own, wanted = _value_shape(block, value), replicas + shape + block.unit.event_shape
    if not _broadcasts(own[::-1], wanted[::-1]):
        raise ValueError(f"The start of block {block.name!r} has the shape {own}, which does not fit {wanted}.")
    masks = []
    for mask, selected in ((known, False), (present if block.map_rank else None, True)):
        if mask is not None:
            if (flags := on_host(mask)) is None:
                return
            masks.append(flags.reshape((1,) * len(replicas) + flags.shape) == selected)
    _check_values(block, value, replicas + shape, masks, is_start=True)


def _check_values(block: Block, value: Value, shape: Shape, masks: Sequence[Any], is_start: bool = False) -> None:
    """Checks the units that every mask selects. `shape` is that of all units, with the batch axes."""
    if _is_tree(value) and not isinstance(value, Moments):
        return  # The expectation of a user's own unit, which has a form of its own.
    parts: list[Any] = [on_host(part) for part in (value if isinstance(value, Moments) else [value])]
    flags: list[Any] = [on_host(mask) for mask in masks if mask is not None]
    if any(array is None for array in parts + flags):
        return
    event_shape = block.unit.event_shape
    rank = len(block.shape)
    batch_rank = len(shape) - rank
    if not flags:  # A value that the whole batch shares is checked once.
        shape = np.broadcast_shapes(parts[0].shape, (1,) * batch_rank + shape[batch_rank:] + event_shape)[: len(shape)]
    rows_first = shape if batch_rank else (1, *shape)
    parts = [np.broadcast_to(part, rows_first + event_shape) for part in parts]
    flags = [np.broadcast_to(np.expand_dims(mask, tuple(range(mask.ndim, len(shape)))), rows_first) for mask in flags]

    for rows in _slices(parts[0].shape):
        with np.errstate(all="ignore"):
            mean, *square = (np.asarray(part[rows], np.float32) for part in parts)
            counted = functools.reduce(np.logical_and, (mask[rows] for mask in flags), np.array(True))
            if is_start and event_shape:  # A vector of zeros starts a unit silent, so that it gives no input.
                counted = counted & mean.any(tuple(range(-len(event_shape), 0)))
            error = block.unit.support_error(mean, counted)
            if square and not error and (counted & ~(square[0] >= _LEAST_MOMENT_RATIO * mean**2)).any():
                error = "the second of its Moments lies below the squared mean. It is E[x^2], and not the variance."
        if error:
            raise ValueError(f"Block {block.name!r} has {type(block.unit).__name__} units, and {error}")


def _slices(shape: Shape) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // max(1, math.prod(shape[1:])))
    return [slice(first, first + step) for first in range(0, shape[0], step)]


def _check_not_labels(block: Block, value: Any, units_shape: Shape) -> None:
    if value.shape == units_shape and jnp.issubdtype(value.dtype, jnp.integer):
        raise ValueError(
            f"Block {block.name!r} has integers of shape {value.shape}, which look like one label for each row."
            f"{_one_hot_advice(block)} Give a single one-hot value that all rows share as floats."
        )


def _check_mask_shape(title: str, mask: Mask, units_shape: Shape) -> None:
    if not _broadcasts(shape := as_array(mask).shape, units_shape):
        raise ValueError(f"{title} must line up with the leading axes of {units_shape}, and has the shape {shape}.")


def _broadcasts(shape: Shape, target: Shape) -> bool:
    """Whether `shape` fits the leading axes of `target`."""
    return len(shape) <= len(target) and all(size in (1, full) for size, full in zip(shape, target, strict=False))


def _own_outer_shapes(block: Block, value: Value) -> tuple[Shape, Shape]:
    shape = _value_shape(block, value)
    batch_rank = len(shape) - block.rank
    if batch_rank < 0 or shape[batch_rank + block.map_rank :] != block.fixed_shape:
        raise ValueError(
            f"Block {block.name!r} needs values whose shape ends in {_wanted(block)}, not {shape}."
            + _one_hot_advice(block)
        )
    return shape[:batch_rank], shape[batch_rank : batch_rank + block.map_rank]


def _wanted(block: Block) -> tuple[int | None, ...]:
    return block.shape + block.unit.event_shape


def _one_hot_advice(block: Block) -> str:
    return " Labels must be one-hot, as from jax.nn.one_hot." if block.unit.event_shape else ""


def _value_shape(block: Block, value: Value) -> Shape:
    if _is_tree(value):
        return jax.eval_shape(lambda value: block.unit.value(block.unit.statistics(value)), as_floats(value)).shape
    return tuple(as_array(value).shape)


def _is_tree(value: Value) -> bool:
    """Whether a value holds several arrays, as `Moments` does. Plain lists and tuples stand for one."""
    return type(value) not in (list, tuple) and not jax.tree_util.all_leaves([value])


@functools.lru_cache(maxsize=128)
def _initial_shapes(key: TermKey) -> Any:
    def of_leaf(leaf: Term) -> Any:
        try:
            return jax.eval_shape(lambda: leaf.init(jax.random.key(0)))
        except Exception:  # A user's `init` may read a file or need a concrete key, and then tells no shapes.
            return None

    return key.term.map_leaves(of_leaf)


def _check_like(wanted: Any, given: Any, place: str) -> None:
    if isinstance(wanted, Mapping):
        if not isinstance(given, Mapping) or set(given) != set(wanted):
            found = f"has {sorted(given, key=str)}" if isinstance(given, Mapping) else f"is a {type(given).__name__}"
            raise ValueError(f"{place} needs the names {sorted(wanted)}, and {found}. Is it another model's?")
        for name, part in wanted.items():
            _check_like(part, given[name], f"{place}[{name!r}]")
    elif isinstance(wanted, jax.ShapeDtypeStruct):
        shape = f"a {type(given).__name__}" if given is None or _is_tree(given) else as_array(given).shape
        if shape != wanted.shape:
            raise ValueError(f"{place} needs the shape {wanted.shape}, not {shape}.")
    elif len({jax.tree.structure(wanted), jax.tree.structure(given)}) == 1:  # A user's term may read other containers.
        for (path, part), own in zip(jax.tree.leaves_with_path(wanted), jax.tree.leaves(given), strict=True):
            _check_like(part, own, place + jax.tree_util.keystr(path))
