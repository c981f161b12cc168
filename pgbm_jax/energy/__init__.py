"""Blocks of units, terms that join them, and the conditionals of any such energy."""

from pgbm_jax.energy.blocks import Block, View, gate
from pgbm_jax.energy.conditionals import conditional, total_energy
from pgbm_jax.energy.evidence import Evidence
from pgbm_jax.energy.terms import Term, bias, compose, conv, dense, precision
from pgbm_jax.energy.units import Bernoulli, Categorical, ContinuousBernoulli, Gaussian, Moments, Pooled, Switch, Unit

__all__ = [
    "Bernoulli",
    "Block",
    "Categorical",
    "ContinuousBernoulli",
    "Evidence",
    "Gaussian",
    "Moments",
    "Pooled",
    "Switch",
    "Term",
    "Unit",
    "View",
    "bias",
    "compose",
    "conditional",
    "conv",
    "dense",
    "gate",
    "precision",
    "total_energy",
]
