"""What is known about a model's blocks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy.units import Value

Mask = Array | np.ndarray


class Evidence(NamedTuple):
    """Observed values, for when some are missing or padded. Otherwise a plain mapping of values will do.

    Attributes:
        values: The values of the observed blocks, with any leading batch axes.
        known: For a block in `values`, which of its units are observed; the others are inferred. A mask lines up with
            the leading axes, so one of shape [batch] marks whole examples, such as those that have a label.
        present: Which positions of the maps exist, with shape [batch, height, width]. The others are padding, and
            count neither as observed nor as unknown.

    Example:
        >>> import numpy as np
        >>> from pgbm_jax.energy import Evidence
        >>> x, labels = np.ones((3, 6)), np.eye(3)
        >>> two_labelled = Evidence({"v": x, "y": labels}, known={"y": np.array([True, True, False])})
    """

    values: Mapping[str, Value]
    known: Mapping[str, Mask] | None = None
    present: Mask | None = None


Given = Evidence | Mapping[str, Value]
"""Evidence, or just its values."""


def as_evidence(given: Given | None) -> Evidence:
    """Evidence from any form that functions accept."""
    evidence = given if isinstance(given, Evidence) else Evidence(by_name(given, "Evidence"))
    by_name(evidence.values, "Evidence.values")
    by_name(evidence.known, "Evidence.known")
    return evidence


def by_name(values: Mapping[str, Any] | None, title: str) -> Mapping[str, Any]:
    """Refuses anything but a mapping from the names of blocks, or None for an empty one."""
    if values is not None and not isinstance(values, Mapping):
        raise ValueError(
            f"{title} must be a dictionary by block name, as in {{'v': x}}, and not a bare {type(values).__name__}. "
            "`model.blocks` has the names."
        )
    return values or {}


def aligned(mask: Mask, like: Array) -> Array:
    """A mask that lines up with the leading axes of `like`, and broadcasts over the others."""
    return jnp.expand_dims(jnp.asarray(mask, bool), range(jnp.ndim(mask), like.ndim))


def select(mask: Mask, chosen: Any, other: Any) -> Any:
    """`jnp.where` on two trees of arrays, with a mask that lines up with their leading axes."""
    return jax.tree.map(lambda first, second: jnp.where(aligned(mask, first), first, second), chosen, other)


def on_host(value: Any) -> np.ndarray | None:
    """An array's numbers, with no copy of a memory map. None if they are traced, or spread over several hosts."""
    array = as_array(value)
    if isinstance(array, jax.core.Tracer) or not getattr(array, "is_fully_addressable", True):
        return None
    return np.asarray(array)


def as_array(value: Any) -> Any:
    """An array as it is. Numbers and lists become a NumPy array, unless they hold tracers."""
    if isinstance(value, jax.Array | np.ndarray | jax.ShapeDtypeStruct):
        return value
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    return jnp.asarray(value) if is_traced else np.asarray(value)
