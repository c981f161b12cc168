"""Scikit-learn estimators over the same recipes as pgbm-digits and pgbm-table."""

from pgbm_jax.estimators.classifier import PGBMClassifier
from pgbm_jax.estimators.cleaner import PGBMCleaner
from pgbm_jax.estimators.rbm import RBM
from pgbm_jax.estimators.restorer import PGBMRestorer

__all__ = ["RBM", "PGBMClassifier", "PGBMCleaner", "PGBMRestorer"]
