"""Gated machines. Their blocks are "v", the switches "z", "h0", "h1", ... for the components, and the label "y".

Component 0 is the task-relevant one. Its parameters are under "component0", shaped like an RBM's.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pgbm_jax.energy import Block, Gaussian, Switch, Term, Unit, View, bias, compose, conv, dense, gate, pairwise
from pgbm_jax.models.rbms import _BINARY, _detectors, _input_terms, _label_terms


def pgbm(inputs: int, hidden: Sequence[int], *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """The point-wise gated Boltzmann machine of Sohn, Zhou, Lee and Lee (2013), with one switch for each input.

        E(v, z, h) = -sum_r [(z^r * v)'(W^r h^r + c^r) + b^r'h^r]

    With a^r = W^r h^r + c^r, the conditionals of binary units are

        P(h^r = 1 | v, z) = sigmoid((z^r * v)'W^r + b^r)
        P(z_i = r | v, h) = softmax_r(v_i a^r_i)
        P(v_i = 1 | z, h) = sigmoid(sum_r z^r_i a^r_i)

    Args:
        inputs: The size of "v". The switches "z" have values of shape [inputs, components].
        hidden: The size of each component "h0", "h1", ... One of size 0 keeps only its biases, and so models
            independent inputs.
        visible: The kind of the input units. Gaussian ones add a precision for each component, and a switch bias.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with an RBM's parameters under each of "component0", "component1", ...

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> params = models.pgbm(6, (4, 3)).init(jax.random.key(0))
        >>> params["component1"]["weights"].shape
        (6, 3)
    """
    v = Block("v", visible, (inputs,))
    z = Block("z", Switch(len(hidden)), (inputs,))
    groups = [Block(f"h{r}", _BINARY, (size,)) if size else None for r, size in enumerate(hidden)]
    components = _components(v, z, groups, lambda seen, h: dense(seen, h, dtype=dtype))
    # Gaussian components differ in their normalisers by far more than binary ones, and the bias makes up for it.
    return compose(**components, **({"switch_bias": bias(z)} if isinstance(visible, Gaussian) else {}))


def supervised_pgbm(
    inputs: int, hidden: Sequence[int], classes: int, *, visible: Unit = _BINARY, dtype: str = "float32"
) -> Term:
    """A PGBM whose relevant units also model the label: it adds -h0'Uy - d'y.

    Trained on evidence in which only some labels are known, it is the semi-supervised PGBM.

    Args:
        inputs: As for `pgbm`.
        hidden: As for `pgbm`.
        classes: The states of the one-hot label "y".
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with a PGBM's parameters under "features", and the label's under "label".

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> params = models.supervised_pgbm(6, (4, 3), classes=2).init(jax.random.key(0))
        >>> params["label"]["weights"].shape
        (2, 4)
    """
    features = pgbm(inputs, hidden, visible=visible, dtype=dtype)
    return compose(features=features, label=_label_terms(features.block("h0"), classes))


def coupled_pgbm(
    inputs: int,
    hidden: Sequence[int],
    edges: ArrayLike,
    coupling: float = 0.0,
    *,
    visible: Unit = _BINARY,
    dtype: str = "float32",
) -> Term:
    """A PGBM whose switches tend to agree along the edges of a graph: it adds -sum_e J_e [z_i = z_j].

    Args:
        inputs: As for `pgbm`.
        hidden: As for `pgbm`.
        edges: Pairs of inputs, as integers of shape [edges, 2]. `energy.lattice_edges` gives those of an image.
        coupling: The starting value of J.
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with a PGBM's parameters under "features", and J under "bonds", of shape [edges].

    Example:
        >>> import jax
        >>> from pgbm_jax import energy, models
        >>> models.coupled_pgbm(6, (4, 3), energy.lattice_edges((2, 3))).init(jax.random.key(0))["bonds"].shape
        (7,)
    """
    features = pgbm(inputs, hidden, visible=visible, dtype=dtype)
    return compose(features=features, bonds=pairwise(features.block("z"), edges, coupling))


def convolutional_pgbm(
    channels: int,
    filters: Sequence[int],
    size: int | Sequence[int],
    pool: int | Sequence[int] = 1,
    *,
    visible: Unit = _BINARY,
    dtype: str = "float32",
    axes: int = 2,
) -> Term:
    """A PGBM on maps [height, width, channels], with one switch for all channels of a position.

    The switches have a bias, which decides them where a map is empty.

    Args:
        channels: The channels of "v". The switches "z" have values of shape [height, width, components].
        filters: The number of filters in each component. A component with 0 keeps only its biases.
        size: The filters' side, for all components or for each.
        pool: The side of the pools, likewise. In a pool at most one unit of a filter is on. At 1 there are none.
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.
        axes: 2 for images, or 1 for signals [length, channels], which have no pools.

    Returns:
        A model with a convolutional RBM's parameters under each of "component0", ..., and "switch_bias".

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> params = models.convolutional_pgbm(3, (8, 4), size=5).init(jax.random.key(0))
        >>> params["component1"]["weights"].shape
        (5, 5, 3, 4)
    """
    if axes != 2 and (axes != 1 or np.max(pool) > 1):
        raise ValueError(f"axes must be 2, or 1 for signals without pools. It is {axes}, and pool is {pool}.")
    places = (None,) * axes
    v = Block("v", visible, (*places, channels))
    z = Block("z", Switch(len(filters)), places)
    if {np.shape(size), np.shape(pool)} - {(), (len(filters),)}:
        raise ValueError(f"size and pool each need one number, or {len(filters)}, not {size} and {pool}.")
    sizes, pools = (np.broadcast_to(given, len(filters)).tolist() for given in (size, pool))
    groups = [Block(f"h{r}", _detectors(pools[r]), (*places, n)) if n else None for r, n in enumerate(filters)]
    components = _components(v, z, groups, lambda seen, h: conv(seen, h, sizes[groups.index(h)], dtype=dtype))
    return compose(**components, switch_bias=bias(z))


def implicit_mixture(inputs: int, hidden: Sequence[int], *, visible: Unit = _BINARY, dtype: str = "float32") -> Term:
    """The implicit mixture of RBMs (imRBM; Nair and Hinton, 2008): one switch hands the whole input to a component.

    Args:
        inputs: The size of "v".
        hidden: The size of each component.
        visible: The kind of the input units.
        dtype: The type in which products are computed, as for `energy.dense`.

    Returns:
        A model with the parameters of a `pgbm`. Train it with `learning.MixturePosterior`.

    Example:
        >>> from pgbm_jax import models
        >>> models.implicit_mixture(6, (4, 4, 4)).block("z").fixed_shape
        (3,)
    """
    v = Block("v", visible, (inputs,))
    z = Block("z", Switch(len(hidden)))

    def component(r: int) -> Term:
        seen = gate(v, z, r)
        h = Block(f"h{r}", _BINARY, (hidden[r],))
        return compose(**_input_terms(seen), weights=dense(seen, h, dtype=dtype), hidden_bias=bias(gate(h, z, r)))

    return compose(**{f"component{r}": component(r) for r in range(len(hidden))})


def _components(
    v: Block, z: Block, groups: Sequence[Block | None], couple: Callable[[View, Block], Term]
) -> dict[str, Term]:
    def component(seen: View, h: Block | None) -> Term:
        hidden_terms = {"weights": couple(seen, h), "hidden_bias": bias(h)} if h else {}
        return compose(**_input_terms(seen), **hidden_terms)

    return {f"component{r}": component(gate(v, z, r), h) for r, h in enumerate(groups)}
