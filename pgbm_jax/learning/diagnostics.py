"""What to watch while a model of the data trains."""

from collections.abc import Callable

import jax
from jax import Array

from pgbm_jax.energy import validation
from pgbm_jax.energy.evidence import Given, as_evidence
from pgbm_jax.energy.floats import as_batch
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference import free_energy_bound, pseudo_likelihood


def diagnostics(model: Term, train: Given, valid: Given, name: str = "v") -> Callable[[Params], dict[str, Array]]:
    """A `measure` for `train`: two numbers that tell models apart without a partition function.

    "pseudo_likelihood" is the mean on the validation rows, always of the same units, and rises as the model improves.
    "free_energy_gap" is the mean free energy of the validation rows less that of the training rows. It is the
    log-likelihood that the model has on training rows alone, and so grows with overfitting.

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
    for evidence in map(as_evidence, (train, valid)):
        blocks = validation.blocks_by_name(model, evidence.values)
        validation.check_support(blocks, evidence, *validation.outer_shapes(blocks, evidence))

    @jax.jit
    def measure(params: Params, train: Given, valid: Given) -> dict[str, Array]:
        of_train, of_valid = (free_energy_bound(model, params, rows).mean() for rows in (train, valid))
        pseudo = pseudo_likelihood(jax.random.key(0), model, params, valid, name)
        return {"pseudo_likelihood": pseudo.mean(), "free_energy_gap": of_valid - of_train}

    rows = as_batch((train, valid))
    return lambda params: measure(validation.float_params(model, params), *rows)
