"""Starting a gated model from a pretrained RBM."""

import numpy as np

from pgbm_jax.energy.terms import Params


def split_rbm(rbm_params: Params, ranking: np.ndarray, params: Params) -> Params:
    """Fills the freshly initialised `params` of a PGBM with an RBM's units, given from most to least relevant.

    Component 0 takes the top of the ranking and the RBM's visible terms. The others take units from the bottom.
    """
    sizes = {name: len(part.get("hidden_bias", ())) for name, part in params.items() if name.startswith("component")}
    if sum(sizes.values()) > len(ranking):
        raise ValueError(f"The components need {sum(sizes.values())} units, and the RBM has only {len(ranking)}.")
    filled = {**params, "component0": _units(rbm_params, ranking[: sizes.pop("component0")])}
    rest = ranking[::-1]
    for name, size in sizes.items():
        if size:
            taken, rest = _units(rbm_params, rest[:size]), rest[size:]
            filled[name] = {**params[name], "weights": taken["weights"], "hidden_bias": taken["hidden_bias"]}
    return filled


def _units(rbm_params: Params, chosen: np.ndarray) -> Params:
    return {
        **rbm_params,
        "weights": rbm_params["weights"][..., chosen],
        "hidden_bias": rbm_params["hidden_bias"][chosen],
    }
