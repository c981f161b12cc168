"""Blocks of units, terms that join them, and the conditionals of any such energy."""

from pgbm_jax.energy.blocks import Block, State, View, gate
from pgbm_jax.energy.centres import around
from pgbm_jax.energy.chromatic.local_fields import LocalField, Sweeping
from pgbm_jax.energy.clutter import robust
from pgbm_jax.energy.conditionals import conditional, total_energy
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.couplings import affinity, neighbours, pairwise
from pgbm_jax.energy.dirichlet import Dirichlet
from pgbm_jax.energy.evidence import Evidence
from pgbm_jax.energy.mixtures import factors, mixture
from pgbm_jax.energy.products import matmul
from pgbm_jax.energy.quadratics import quadratic
from pgbm_jax.energy.terms import Term, bias, compose, conv, dense, precision
from pgbm_jax.energy.topology import AllPairs, Edges, Offsets, lattice_edges
from pgbm_jax.energy.units import (
    Bernoulli,
    Categorical,
    Context,
    ContinuousBernoulli,
    Gaussian,
    Moments,
    Pooled,
    RectifiedLinear,
    Spin,
    Switch,
    Unit,
)
from pgbm_jax.energy.validation import check_params

__all__ = [
    "AllPairs",
    "Bernoulli",
    "Block",
    "Categorical",
    "Conditioned",
    "Context",
    "ContinuousBernoulli",
    "Dirichlet",
    "Edges",
    "Evidence",
    "Gaussian",
    "LocalField",
    "Moments",
    "Offsets",
    "Pooled",
    "RectifiedLinear",
    "Spin",
    "State",
    "Sweeping",
    "Switch",
    "Term",
    "Unit",
    "View",
    "affinity",
    "around",
    "bias",
    "check_params",
    "compose",
    "conditional",
    "conv",
    "dense",
    "factors",
    "gate",
    "lattice_edges",
    "matmul",
    "mixture",
    "neighbours",
    "pairwise",
    "precision",
    "quadratic",
    "robust",
    "total_energy",
]
