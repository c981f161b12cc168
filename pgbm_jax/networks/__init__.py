"""Flax NNX modules."""

from pgbm_jax.networks.objectives import CrossEntropy, network_params
from pgbm_jax.networks.stack import DeepStack

__all__ = ["CrossEntropy", "DeepStack", "network_params"]
