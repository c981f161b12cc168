"""Maximum pseudo-likelihood (Besag, 1975), which learns without sampling."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Given
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.inference.pseudo_likelihood import log_conditionals
from pgbm_jax.learning.objective import EnergyObjective, Loss, weighted_mean


@dataclasses.dataclass(frozen=True)
class PseudoLikelihood(EnergyObjective):
    """-sum_i log P(v_i | the row's other values), over the known units of every block that a batch gives.

    If nothing is hidden or missing, it is exact, and costs one gradient of the energy. On `models.dense_potts` it is
    then plmDCA (Ekeberg et al., 2013). Otherwise it is the estimate of `inference.pseudo_likelihood`. For maps, the
    loss is a mean over positions too.

    Attributes:
        model: The energy.
        context: Blocks that are read and not explained, as for `Contrastive`.
        units: How many units of each block an estimate scores in a row.
        sweeps: The mean-field sweeps of an estimate.

    Example:
        >>> import jax, numpy as np, optax
        >>> from pgbm_jax import learning, models
        >>> model, key = models.ising(2, [[0, 1]]), jax.random.key(0)
        >>> data = {"s": np.array([[1, 1], [-1, -1]] * 3 + [[1, -1], [-1, 1]])}
        >>> objective = learning.PseudoLikelihood(model)
        >>> params = learning.train(key, objective, optax.sgd(0.5), model.init(key), data, epochs=50)
        >>> round(float(np.tanh(params["bonds"][0])), 2)
        0.5
    """

    model: Term
    context: tuple[str, ...] = ()
    units: int = 32
    sweeps: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "context", (self.context,) if isinstance(self.context, str) else tuple(self.context))

    def loss(self, key: Array, params: Params, carry: Any, batch: Given, weights: Array) -> Loss:
        self.check_batch(params, batch, weights)
        data = Conditioned(self.model, params, batch, context=self.context, check_support=False)
        if not (names := [name for name in data.observed if name not in data.context]):
            raise ValueError("There is nothing to model: a batch must give some block that is not in the context.")
        keys = data.keys(key)
        by_block = [log_conditionals(keys[name], data, name, self.units, self.sweeps) for name in names]
        totals = jax.tree.reduce(jnp.add, by_block)
        value = -weighted_mean(totals / jnp.maximum(data.positions(), 1), as_floats(weights) * data.positions())
        return Loss(value, carry, {"pseudo_likelihood_loss": value})
