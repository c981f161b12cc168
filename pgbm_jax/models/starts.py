"""Warm starts: a gated model from a pretrained RBM, and a Gaussian RBM from a mixture model."""

import numpy as np

from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import PRECISION_FLOOR, Params


def split_rbm(rbm_params: Params, ranking: np.ndarray, params: Params) -> Params:
    """Fills the freshly initialised `params` of a PGBM with an RBM's units, given from most to least relevant.

    Component 0 takes the top of the ranking and the RBM's visible terms. The others take units from the bottom.

    Args:
        rbm_params: The parameters of a trained `rbm` or `convolutional_rbm`.
        ranking: The indices of its hidden units, the most relevant first.
        params: The gated model's starting parameters, which give the components' sizes.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import models
        >>> key = jax.random.key(0)
        >>> rbm = {**models.rbm(6, 3).init(key), "hidden_bias": np.arange(3)}
        >>> start = models.split_rbm(rbm, np.array([2, 0, 1]), models.pgbm(6, (2, 1)).init(key))
        >>> start["component0"]["hidden_bias"].tolist()
        [2, 0]
    """
    sizes = {name: len(part.get("hidden_bias", ())) for name, part in params.items() if name.startswith("component")}
    if sum(sizes.values()) > len(ranking):
        raise ValueError(f"The components need {sum(sizes.values())} units, and the RBM has only {len(ranking)}.")
    filled = {**params, "component0": _units(rbm_params, ranking[: sizes.pop("component0")])}
    rest = ranking[::-1]
    for name, size in sizes.items():
        if size:
            taken = _units(rbm_params, rest[:size])
            rest = rest[size:]
            filled[name] = {**params[name], "weights": taken["weights"], "hidden_bias": taken["hidden_bias"]}
    return filled


def rbm_from_mixture(means: np.ndarray, shares: np.ndarray, variance: float) -> Params:
    """The parameters of a Gaussian `rbm` that equals a mixture of spherical Gaussians when exactly one unit is on.

    This start is from Sohn, Jung, Lee and Hero (2011). Means of shape [components, size, size, channels] give a
    `convolutional_rbm`, whose inputs must have zero mean in each channel, since its positions share their bias.

    Args:
        means: The centres, of shape [components, inputs].
        shares: The components' probabilities, of shape [components].
        variance: The variance of every component, along every axis.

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


def _units(rbm_params: Params, chosen: np.ndarray) -> Params:
    return {
        **rbm_params,
        "weights": rbm_params["weights"][..., chosen],
        "hidden_bias": rbm_params["hidden_bias"][chosen],
    }
