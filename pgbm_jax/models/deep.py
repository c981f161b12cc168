"""The deep Boltzmann machine. Its blocks are "v", and "h0", "h1", ... from the bottom up."""

import itertools
from collections.abc import Sequence

from pgbm_jax.energy import Block, Term, Unit, View, bias, compose, dense
from pgbm_jax.models.rbms import _BINARY, _input_terms


def dbm(inputs: int, hidden: Sequence[int], *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """E = -c'v - v'W0 h0 - b0'h0 - h0'W1 h1 - b1'h1 - ..., of any depth (Salakhutdinov and Hinton, 2009).

    `density.pretrain_dbm` gives it a start, one layer after another.

    Args:
        inputs: The size of "v".
        hidden: The size of each layer.
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with "visible_bias", and "weights" and "hidden_bias" under each of "layer0", "layer1", ...

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> models.dbm(6, (5, 4, 3)).init(jax.random.key(0))["layer2"]["weights"].shape
        (4, 3)
    """
    v = Block("v", visible, (inputs,))
    blocks = [v, *(Block(f"h{at}", _BINARY, (size,)) for at, size in enumerate(hidden))]
    layers = {
        f"layer{at}": compose(weights=dense(below, above, dtype=dtype), hidden_bias=bias(above))
        for at, (below, above) in enumerate(itertools.pairwise(blocks))
    }
    return compose(**_input_terms(View(v)), **layers)
