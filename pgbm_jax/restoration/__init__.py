"""Restoring real-valued signals and images, with a mixture of factor analysers as the clean model."""

from pgbm_jax.restoration.restorer import Restorer
from pgbm_jax.restoration.training import fit_restorer

__all__ = ["Restorer", "fit_restorer"]
