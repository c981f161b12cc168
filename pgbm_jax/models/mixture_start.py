"""Starting a Gaussian RBM from a mixture model, after Sohn, Jung, Lee and Hero (2011)."""

import numpy as np

from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import PRECISION_FLOOR, Params


def rbm_from_mixture(means: np.ndarray, shares: np.ndarray, variance: float) -> Params:
    """The parameters of a Gaussian `rbm` that equals a mixture of spherical Gaussians when exactly one unit is on.

    Means of shape [components, size, size, channels] give those of a `convolutional_rbm`. Its inputs must have zero
    mean in each channel, since the positions of a map share their bias.

    Args:
        means: The centres, of shape [components, inputs].
        shares: The components' probabilities, of shape [components].
        variance: That of every component, along every axis.

    Example:
        >>> import numpy as np
        >>> from pgbm_jax import models
        >>> models.rbm_from_mixture(np.array([[-1.0], [1.0]]), np.array([0.5, 0.5]), 0.5)["weights"].tolist()
        [[-2.0, 2.0]]
    """
    means, shares, variance = as_floats(means), as_floats(shares), float(variance)
    if not 0 < variance < 1 / PRECISION_FLOOR or (shares <= 0).any():
        raise ValueError(f"The mixture needs positive shares, and a variance between 0 and 100, not {variance}.")
    centre = shares @ means if means.ndim == 2 else np.zeros(means.shape[-1])
    squares = (means**2).reshape(len(means), -1).sum(1)
    params = {
        "visible_bias": centre / variance,
        "precision": np.full(centre.shape, np.log(1 / variance - PRECISION_FLOOR)),
        "weights": np.moveaxis(means - centre, 0, -1) / variance,
        "hidden_bias": np.log(shares) - (squares - centre @ centre) / (2 * variance),
    }
    return {name: array.astype(np.float32) for name, array in params.items()}
