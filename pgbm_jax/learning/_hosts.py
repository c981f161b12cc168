"""Moves trees between the devices and the host, random keys included."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pgbm_jax.energy.draws import is_key


def map_data(function: Callable[[Any], Any], tree: Any) -> Any:
    """Maps over a tree's arrays. NumPy cannot hold a key, so `function` gets the numbers inside it."""

    def apply(array: Any) -> Any:
        if is_key(array):
            return jax.random.wrap_key_data(function(jax.random.key_data(array)), impl=jax.random.key_impl(array))
        return function(array)

    return jax.tree.map(apply, tree)


def host_copy(tree: Any) -> Any:
    """A copy that outlives the donation of the device's buffers."""
    return map_data(np.array, tree)


def local_copy(tree: Any) -> Any:
    """A copy on this process's first device, so that nothing is fetched to the host unless it is read."""
    return map_data(lambda array: array.addressable_data(0).copy(), tree)
