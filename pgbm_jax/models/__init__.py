"""Ready-made models, each a short composition of terms."""

from pgbm_jax.models.gated import convolutional_pgbm, implicit_mixture, pgbm, supervised_pgbm
from pgbm_jax.models.mixture_start import rbm_from_mixture
from pgbm_jax.models.rbms import convolutional_rbm, discriminative_rbm, rbm
from pgbm_jax.models.warm_start import split_rbm

__all__ = [
    "convolutional_pgbm",
    "convolutional_rbm",
    "discriminative_rbm",
    "implicit_mixture",
    "pgbm",
    "rbm",
    "rbm_from_mixture",
    "split_rbm",
    "supervised_pgbm",
]
