"""Judging features: their ranking, a linear SVM on them, and the quality of switch maps."""

from pgbm_jax.evaluation.ranking import rank_features
from pgbm_jax.evaluation.svm import LinearSVM, error_percent, fit_linear_svm
from pgbm_jax.evaluation.switches import ink_auc

__all__ = ["LinearSVM", "error_percent", "fit_linear_svm", "ink_auc", "rank_features"]
