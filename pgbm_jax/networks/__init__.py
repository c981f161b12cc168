"""Flax NNX modules."""

from pgbm_jax.networks.cdbn import CDBN, CPGDN
from pgbm_jax.networks.convnet import ConvNet
from pgbm_jax.networks.dinov2 import Dinov2, load_dinov2
from pgbm_jax.networks.gated_conv import GatedConv
from pgbm_jax.networks.layer import Layer
from pgbm_jax.networks.objectives import CrossEntropy, network_params, with_params
from pgbm_jax.networks.projection import Projection
from pgbm_jax.networks.stack import DeepStack

__all__ = [
    "CDBN",
    "CPGDN",
    "ConvNet",
    "CrossEntropy",
    "DeepStack",
    "Dinov2",
    "GatedConv",
    "Layer",
    "Projection",
    "load_dinov2",
    "network_params",
    "with_params",
]
