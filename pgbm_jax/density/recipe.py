"""Training a model of a density."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from pgbm_jax import inference, learning
from pgbm_jax.density.density import Density
from pgbm_jax.density.settings import DensitySettings
from pgbm_jax.density.training import Training
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.hardware import product_dtype
from pgbm_jax.support import configs

_ROWS_WATCHED = 500  # Of each part, for the metrics of every epoch.
# Enough to rank epochs. The test likelihood is estimated with far more.
_VALIDATION_AIS: dict[str, Any] = {"chains": 50, "steps": 1000, "posterior_chains": 2, "posterior_steps": 10}


def fit_density(
    settings: DensitySettings, train: np.ndarray, valid: np.ndarray, stages: learning.Stages | None = None
) -> Density:
    """Trains an RBM or a deep machine by maximum likelihood.

    Args:
        settings: The model, and how it is trained.
        train: Binary examples, of shape [count, ...].
        valid: More of them, which are watched, and choose the lasso and the epoch.
        stages: A `Workdir`, to save and resume the training.

    Returns:
        The trained `Density`.

    Example:
        >>> import numpy as np
        >>> from pgbm_jax import density
        >>> quick = {"validate_every": 0, "lasso_factors": (1,), "training": density.Training(epochs=1)}
        >>> settings = density.DensitySettings(hidden=(4,), **quick)
        >>> density.fit_density(settings, np.eye(6), np.eye(6)).params["weights"].shape
        (6, 4)
    """
    density = untrained(settings, train.shape[1:])
    machine, training = density.machine, settings.training
    stages = stages or learning.Stages()
    rows = density.rows(train)["v"]
    seen, unseen = (density.rows(x[:: math.ceil(len(x) / _ROWS_WATCHED)]) for x in (train, valid))
    dtype = product_dtype(settings.precision)
    model = machine.energy(rows.shape[1], dtype)
    start_key, train_key = jax.random.split(jax.random.key(settings.seed))
    start = machine.start(start_key, rows, stages, dtype)
    measure = learning.diagnostics(model, seen, unseen)

    def valid_loss(params: Params) -> float:
        return float(_valid_loss(density.model, params, seen, unseen))

    def fit(training: Training) -> Params:
        return training.fit(
            train_key,
            model,
            start,
            rows,
            monitor=stages.monitor(f"lasso-{training.lasso:g}" if len(lassos) > 1 else "density", training.epochs),
            validate=valid_loss if settings.validate_every else None,
            validate_every=settings.validate_every or 1,
            measure=measure,
        )

    lassos = dict.fromkeys(float(f"{factor * training.lasso:g}") for factor in settings.lasso_factors)
    fits = [fit(dataclasses.replace(training, lasso=lasso)) for lasso in lassos]
    return dataclasses.replace(density, params=min(fits, key=valid_loss) if len(fits) > 1 else fits[0])


def untrained(settings: DensitySettings, shape: tuple[int, ...]) -> Density:
    """A model without parameters, or the refusal of settings that cannot train on examples of this shape."""
    configs.check(settings)
    if not settings.lasso_factors:
        raise ValueError("lasso_factors needs at least one number. With 1, the lasso is taken as it is.")
    density = Density(settings, shape, {})
    density.machine.check(math.prod(shape))
    return density


@functools.partial(jax.jit, static_argnums=0)
def _valid_loss(model: Term, params: Params, train: dict[str, Array], valid: dict[str, Array]) -> Array:
    """Minus the lower bound, by reverse AIS. The upper one would favour the epochs on which annealing fails."""
    key = jax.random.key(0)
    found = inference.log_likelihood(key, model, params, valid, **_VALIDATION_AIS, typical=train, tolerance=math.inf)
    return -found.lower.mean()
