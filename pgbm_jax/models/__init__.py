"""Ready-made models, each a short composition of terms."""

from pgbm_jax.models.deep import dbm
from pgbm_jax.models.factor_analysers import factor_mixture
from pgbm_jax.models.gated import convolutional_pgbm, coupled_pgbm, implicit_mixture, pgbm, supervised_pgbm
from pgbm_jax.models.lattices import dense_potts, ising, potts
from pgbm_jax.models.open_gate import held_open
from pgbm_jax.models.rbms import conditional_rbm, convolutional_rbm, discriminative_rbm, rbm
from pgbm_jax.models.scenes import pixel_switches, scene_pgbm
from pgbm_jax.models.starts import rbm_from_mixture, split_rbm
from pgbm_jax.models.tabular import mixed_rows, selecting_pgbm

__all__ = [
    "conditional_rbm",
    "convolutional_pgbm",
    "convolutional_rbm",
    "coupled_pgbm",
    "dbm",
    "dense_potts",
    "discriminative_rbm",
    "factor_mixture",
    "held_open",
    "implicit_mixture",
    "ising",
    "mixed_rows",
    "pgbm",
    "pixel_switches",
    "potts",
    "rbm",
    "rbm_from_mixture",
    "scene_pgbm",
    "selecting_pgbm",
    "split_rbm",
    "supervised_pgbm",
]
