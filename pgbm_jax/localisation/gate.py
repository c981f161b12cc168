"""The gate: a convolutional PGBM with a switch at each position of the features."""

import dataclasses
import math

import jax
import numpy as np
from scipy import special

from pgbm_jax import models
from pgbm_jax.energy import Bernoulli, Gaussian, Term, Unit
from pgbm_jax.energy.terms import PRECISION_FLOOR, Params
from pgbm_jax.localisation.features import Examples
from pgbm_jax.support.configs import setting

_RAREST = 1e-3  # Keeps the logit finite for a channel that is never on, or always.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gate:
    """The top layer of the CPGDN (Sohn, Zhou, Lee and Lee, 2013). Its first component is the relevant one."""

    filters: tuple[int, ...] = setting((32, 16), "Filters of the relevant and the irrelevant component.", least=1)
    filter_size: int = setting(7, "The side of a filter.", least=1, most=64)
    pool: int = setting(12, "The side of the gated layer's pools.", least=1, most=64)
    other_filter_size: int = setting(3, "If above 0, the side of the irrelevant component's filters.", most=64)
    other_pool: int = setting(2, "If above 0, the side of the irrelevant component's pools.", most=64)
    start: str = setting(
        "motifs",
        "The gate's first filters: random, what recurs in the images, or chosen from each class's own.",
        choices=("random", "motifs", "selection"),
    )
    sweeps: int = setting(2, "Mean-field sweeps.", least=1)
    sparsity_target: float = setting(0.01, "The hidden units' first, and wanted, activation.", positive=True, below=1)
    precisions: tuple[float, ...] = setting(
        (0.6, 1.0), "The first precision of each component's inputs. The lower one takes busy places.", least=0.02
    )
    relevant_bias: float = setting(-4.0, "The first log-odds that an empty place is relevant.", least=-100, most=100)
    temperature: float = setting(2.0, "Above 1, the switch map tells strong evidence from sufficient.", least=1)
    smoothing: float = setting(0.03, "The blur of the switch map, as a share of the sides.")

    def energy(self, channels: int, binary: bool = False) -> Term:
        sizes = (self.filter_size, self.other_filter_size or self.filter_size)
        pools = (self.pool, self.other_pool or self.pool)
        return models.convolutional_pgbm(channels, self.filters, sizes, pools, visible=input_unit(binary))

    def random_params(self, key: jax.Array, examples: Examples) -> Params:
        """Random filters, and biases that give the inputs their mean and the hidden units their wanted activation."""
        params = self.energy(examples.maps.shape[-1], examples.binary).init(key)
        mean = examples.maps.mean((0, 1, 2), np.float64, where=examples.present[..., None]).astype(np.float32)
        visible_bias = special.logit(mean.clip(_RAREST, 1 - _RAREST)) if examples.binary else 0
        params["switch_bias"] += np.array([self.relevant_bias, 0], np.float32)
        for name, precision in zip(("component0", "component1"), self.precisions, strict=True):
            if not examples.binary:
                params[name]["precision"] += math.log((precision - PRECISION_FLOOR) / (1 - PRECISION_FLOOR))
            params[name]["hidden_bias"] += math.log(self.sparsity_target)
            params[name]["visible_bias"] += visible_bias
        return params


def input_unit(binary: bool) -> Unit:
    return Bernoulli() if binary else Gaussian()
