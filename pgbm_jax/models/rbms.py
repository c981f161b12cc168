"""Restricted Boltzmann machines. Their blocks are "v" (inputs), "h" (hidden units) and "y" (the label)."""

from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Categorical,
    Gaussian,
    Pooled,
    Term,
    Unit,
    View,
    bias,
    compose,
    conv,
    dense,
    precision,
)

_BINARY = Bernoulli()


def rbm(inputs: int, hidden: int, *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """E(v, h) = -v'Wh - b'h - c'v, plus a precision term for Gaussian inputs."""
    v, h = Block("v", visible, (inputs,)), Block("h", _BINARY, (hidden,))
    return compose(**_input_terms(View(v)), weights=dense(v, h, dtype=dtype), hidden_bias=bias(h))


def discriminative_rbm(
    inputs: int, hidden: int, classes: int, *, visible: Unit = _BINARY, dtype: str = "float32"
) -> Term:
    """An RBM on inputs and label. `log_posterior` gives its P(y | v) exactly."""
    features = rbm(inputs, hidden, visible=visible, dtype=dtype)
    return compose(features=features, label=_label_terms(features.block("h"), classes))


def convolutional_rbm(
    channels: int, filters: int, size: int, pool: int = 1, *, visible: Unit = _BINARY, dtype: str = "float32"
) -> Term:
    """An RBM on maps [height, width, channels] of any size, with shared filters and probabilistic max-pooling."""
    v, h = Block("v", visible, (None, None, channels)), Block("h", _detectors(pool), (None, None, filters))
    return compose(**_input_terms(View(v)), weights=conv(v, h, size, dtype=dtype), hidden_bias=bias(h))


def _detectors(pool: int) -> Unit:
    return Pooled(pool) if pool > 1 else _BINARY


def _input_terms(seen: View) -> dict[str, Term]:
    if isinstance(seen.block.unit, Gaussian):
        return {"visible_bias": bias(seen), "precision": precision(seen)}
    return {"visible_bias": bias(seen)}


def _label_terms(hidden: Block, classes: int) -> Term:
    y = Block("y", Categorical(classes))
    return compose(weights=dense(y, hidden), bias=bias(y))
