"""Metrics that show learning and overfitting while a generative model trains."""

from collections.abc import Callable

import jax
from jax import Array

from pgbm_jax.energy import validation
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.floats import as_batch
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference import free_energy_bound, pseudo_likelihood


def diagnostics(model: Term, train: Given, valid: Given, name: str = "v") -> Callable[[Params], dict[str, Array]]:
    """A `measure` for `train`: two numbers that tell models apart without a partition function.

    "pseudo_likelihood" is the mean over the validation rows, and rises as the model improves.
    "free_energy_gap" is the mean free energy of the validation rows minus that of the training rows. It equals the
    amount by which the training rows' log-likelihood is higher, and so grows with overfitting.

    Args:
        model: The energy.
        train: Some hundreds of training rows, by block name or as `Evidence`.
        valid: About as many validation rows.
        name: The block of discrete units whose `pseudo_likelihood` is taken.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import learning, models
        >>> model = models.rbm(4, 2)
        >>> measure = learning.diagnostics(model, {"v": np.ones((9, 4))}, {"v": np.zeros((9, 4))})
        >>> sorted(measure(model.init(jax.random.key(0))))
        ['free_energy_gap', 'pseudo_likelihood']
    """
    validation.check_evidence(model, train)
    validation.check_evidence(model, valid)

    @jax.jit
    def measure(params: Params, train: Given, valid: Given) -> dict[str, Array]:
        of_train, of_valid = (free_energy_bound(model, params, rows).mean() for rows in (train, valid))
        pseudo = pseudo_likelihood(jax.random.key(0), model, params, valid, name)
        return {"pseudo_likelihood": pseudo.mean(), "free_energy_gap": of_valid - of_train}

    rows = as_batch((train, valid))
    return lambda params: measure(validation.float_params(model, params), *rows)
