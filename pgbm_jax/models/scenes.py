"""Gates that part the objects of a scene from its background: among its patches, and then among its pixels."""

import math
from collections.abc import Sequence

from pgbm_jax.energy import (
    Block,
    Context,
    Gaussian,
    Switch,
    Term,
    affinity,
    around,
    bias,
    compose,
    gate,
    neighbours,
    precision,
)

_DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))


def scene_pgbm(channels: int, *, adaptation: float = 3.0, coupling: float = 1.5, likeness: float = 0.2) -> Term:
    """A PGBM on a map of feature vectors, whose components have a part for all images and a part for each.

        E = -sum_n z^0_n w'v_n - sum_n s'z_n                                  shared
            + a / (2 channels) sum_r (|g^r|^2 + sum_n z^r_n |v_n - g^r|^2)    adapted
            - J sum_(n < m) k(v_n, v_m) [z_n = z_m]                           bonds

    The hidden units "g0" and "g1" say what this image's objects and its background look like. The bonds are a
    fully connected CRF.

    Args:
        channels: The channels of "v", whose vectors should have a mean square of 1. The switches are "z".
        adaptation: The strength a. At 0 the model has no part "adapted".
        coupling: J, for the normalised kernel k of `energy.affinity`. At 0 the model has no "bonds".
        likeness: k falls by a factor of e as the cosine of two vectors falls by this.

    Returns:
        A model with w and s under "shared", which start at 0.

    Example:
        >>> from pgbm_jax import models
        >>> [block.name for block in models.scene_pgbm(8).blocks]
        ['v', 'z', 'g0', 'g1']
    """
    v = Block("v", Gaussian(), (None, None, channels))
    z = Block("z", Switch(2), (None, None))
    parts = {"shared": compose(weights=bias(gate(v, z, 0)), switch_bias=bias(z))}
    if adaptation:
        strength = adaptation / channels
        centres = [Block(f"g{r}", Gaussian(), (channels,)) for r in range(2)]
        parts["adapted"] = compose(
            **{
                f"component{r}": compose(scatter=around(gate(v, z, r), g, strength), prior=precision(g, strength, 0))
                for r, g in enumerate(centres)
            }
        )
    if coupling:
        width = math.sqrt(float(likeness) * channels)
        parts["bonds"] = affinity(z, v, width=width, initial=coupling, normalised=True, damping=0)
    return compose(**parts)


def pixel_switches(reaches: Sequence[int], coupling: float, width: float) -> Term:
    """A CRF on pixels, whose switches tend to agree with those of a like colour: E = -J sum k(c_n, c_m) [z_n = z_m].

    Args:
        reaches: Each pixel is joined to its eight neighbours at each of these distances.
        coupling: The strength J.
        width: The distance between colours at which the kernel k falls off.

    Returns:
        A term on the switches "z" and the context "colour", of shape [height, width, 3].

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> models.pixel_switches((1, 4), coupling=0.6, width=8).init(jax.random.key(0))["weights"].shape
        (8,)
    """
    z = Block("z", Switch(2), (None, None))
    offsets = [(reach * down, reach * across) for reach in map(int, reaches) for down, across in _DIRECTIONS]
    colour = Block("colour", Context(), (None, None, 3))
    return neighbours(z, offsets, context=colour, width=width, initial=coupling, damping=0)
