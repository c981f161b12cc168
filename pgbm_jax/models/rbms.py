"""Restricted Boltzmann machines. Their blocks are "v" (inputs), "h" (hidden), "y" (the label) and "u" (a context)."""

from pgbm_jax.energy import (
    Bernoulli,
    Block,
    Categorical,
    Context,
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
    """The RBM (Smolensky, 1986): E(v, h) = -v'Wh - b'h - c'v, plus a precision term for Gaussian inputs.

    Args:
        inputs: The size of "v".
        hidden: The size of "h".
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with the parameters "weights", "hidden_bias", "visible_bias" and, if Gaussian, "precision".

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> params = models.rbm(6, 4).init(jax.random.key(0))
        >>> params["weights"].shape
        (6, 4)
    """
    v = Block("v", visible, (inputs,))
    h = Block("h", _BINARY, (hidden,))
    return compose(**_input_terms(View(v)), weights=dense(v, h, dtype=dtype), hidden_bias=bias(h))


def discriminative_rbm(
    inputs: int, hidden: int, classes: int, *, visible: Unit = _BINARY, dtype: str = "float32"
) -> Term:
    """An RBM on inputs and label: it adds -y'Uh - d'y. `log_posterior` gives its P(y | v) exactly.

    See Larochelle and Bengio (2008).

    Args:
        inputs: The size of "v".
        hidden: The size of "h".
        classes: The states of the one-hot label "y".
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with an RBM's parameters under "features", and U and d under "label".

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> params = models.discriminative_rbm(6, 4, classes=3).init(jax.random.key(0))
        >>> params["label"]["weights"].shape
        (3, 4)
    """
    features = rbm(inputs, hidden, visible=visible, dtype=dtype)
    return compose(features=features, label=_label_terms(features.block("h"), classes))


def conditional_rbm(inputs: int, hidden: int, context: int, *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """An RBM whose biases follow a context u, such as a sequence's last frames: it adds -u'Av - u'Bh.

    See Taylor, Hinton and Roweis (2007).

    It models P(v | u). Give "u" to every function, and train it with `Contrastive(model, context=("u",))`.

    Args:
        inputs: The size of "v".
        hidden: The size of "h".
        context: The size of "u", which may hold any real numbers.
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with an RBM's parameters under "features", and A and B under "to_visible" and "to_hidden".

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> models.conditional_rbm(6, 4, context=2).init(jax.random.key(0))["to_hidden"].shape
        (2, 4)
    """
    features = rbm(inputs, hidden, visible=visible, dtype=dtype)
    u = Block("u", Context(), (context,))
    to_visible = dense(u, features.block("v"), dtype=dtype)
    return compose(features=features, to_visible=to_visible, to_hidden=dense(u, features.block("h"), dtype=dtype))


def convolutional_rbm(
    channels: int,
    filters: int,
    size: int,
    pool: int = 1,
    *,
    visible: Unit = _BINARY,
    dtype: str = "float32",
    axes: int = 2,
) -> Term:
    """An RBM on maps [height, width, channels] of any size, with shared filters and probabilistic max-pooling.

    See Lee, Grosse, Ranganath and Ng (2009).

    Args:
        channels: The channels of "v".
        filters: The channels of "h", which has the height and width of "v".
        size: The filters' side.
        pool: The side of the pools, in each of which at most one unit of a filter is on. At 1 there are none.
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.
        axes: 2 for images, or 1 for signals of shape [length, channels].

    Returns:
        A model with the parameters of an `rbm`, in which the positions share all of them.

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> params = models.convolutional_rbm(3, 8, size=5, pool=2).init(jax.random.key(0))
        >>> params["weights"].shape
        (5, 5, 3, 8)
    """
    v = Block("v", visible, (*[None] * axes, channels))
    h = Block("h", _detectors(pool, axes), (*[None] * axes, filters))
    return compose(**_input_terms(View(v)), weights=conv(v, h, size, dtype=dtype), hidden_bias=bias(h))


def _detectors(pool: int, axes: int = 2) -> Unit:
    return Pooled(pool, axes) if pool > 1 else _BINARY


def _input_terms(seen: View) -> dict[str, Term]:
    if isinstance(seen.block.unit, Gaussian):
        return {"visible_bias": bias(seen), "precision": precision(seen)}
    return {"visible_bias": bias(seen)}


def _label_terms(hidden: Block, classes: int) -> Term:
    y = Block("y", Categorical(classes))
    return compose(weights=dense(y, hidden), bias=bias(y))
