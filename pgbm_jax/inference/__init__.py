"""Posteriors, samples and likelihoods of any energy."""

from pgbm_jax.inference.ais import AnnealingWarning, Estimate, annealed_log_partition
from pgbm_jax.inference.annealing import Annealed, anneal
from pgbm_jax.inference.chunks import map_rows
from pgbm_jax.inference.doubting import Doubts, doubt
from pgbm_jax.inference.exact import exact_log_partition, free_energy, log_posterior
from pgbm_jax.inference.gibbs import gibbs_mean, gibbs_sweep, random_state
from pgbm_jax.inference.likelihood import Likelihood, log_likelihood
from pgbm_jax.inference.pseudo_likelihood import pseudo_likelihood
from pgbm_jax.inference.restoring import restore
from pgbm_jax.inference.restoring.result import Restored
from pgbm_jax.inference.tempering import Ladder, temper, tempering_sweep
from pgbm_jax.inference.traces import Trace, sample
from pgbm_jax.inference.variational import free_energy_bound, mean_field

__all__ = [
    "Annealed",
    "AnnealingWarning",
    "Doubts",
    "Estimate",
    "Ladder",
    "Likelihood",
    "Restored",
    "Trace",
    "anneal",
    "annealed_log_partition",
    "doubt",
    "exact_log_partition",
    "free_energy",
    "free_energy_bound",
    "gibbs_mean",
    "gibbs_sweep",
    "log_likelihood",
    "log_posterior",
    "map_rows",
    "mean_field",
    "pseudo_likelihood",
    "random_state",
    "restore",
    "sample",
    "temper",
    "tempering_sweep",
]
