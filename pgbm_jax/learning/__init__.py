"""Objectives on any energy, and the loop that minimises them."""

from pgbm_jax.learning.contrastive import Contrastive, Sparsity
from pgbm_jax.learning.discriminative import Discriminative, SwitchGuidance
from pgbm_jax.learning.loop import DivergenceError, Monitor, TrainState, train
from pgbm_jax.learning.objective import Loss, Objective, combine
from pgbm_jax.learning.penalties import weight_decay, zero_mean_filters
from pgbm_jax.learning.phases import (
    ContrastiveDivergence,
    MeanField,
    MixturePosterior,
    ParallelTempering,
    PersistentChains,
)
from pgbm_jax.learning.stages import Stages

__all__ = [
    "Contrastive",
    "ContrastiveDivergence",
    "Discriminative",
    "DivergenceError",
    "Loss",
    "MeanField",
    "MixturePosterior",
    "Monitor",
    "Objective",
    "ParallelTempering",
    "PersistentChains",
    "Sparsity",
    "Stages",
    "SwitchGuidance",
    "TrainState",
    "combine",
    "train",
    "weight_decay",
    "zero_mean_filters",
]
