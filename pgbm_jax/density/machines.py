"""The machines that model a density: each is an energy, and its start."""

import dataclasses
import itertools
import math

import numpy as np
from jax import Array

from pgbm_jax import learning, limits, models
from pgbm_jax.density.pretraining import pretrain_dbm
from pgbm_jax.density.training import Training, independent_biases
from pgbm_jax.energy import Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.support.configs import group, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Restricted:
    """An RBM, which starts as independent units."""

    hidden: tuple[int, ...] = setting((200,), "The size of each hidden layer.", least=1)

    def check(self, inputs: int) -> None:
        if len(self.hidden) != 1:
            raise ValueError(f"An RBM has one hidden layer, and hidden gives {len(self.hidden)}. Use --model=dbm.")
        limits.check_parameters(inputs * self.hidden[0])

    def energy(self, inputs: int, dtype: str = "float32") -> Term:
        return models.rbm(inputs, self.hidden[0], dtype=dtype)

    def start(self, key: Array, rows: np.ndarray, stages: learning.Stages, dtype: str) -> Params:
        return {**self.energy(rows.shape[1]).init(key), "visible_bias": independent_biases(rows)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Deep:
    """A deep Boltzmann machine (Salakhutdinov and Hinton, 2009), which starts as a stack of RBMs."""

    hidden: tuple[int, ...] = setting((200,), "The size of each hidden layer.", least=1)
    pretraining: Training = group(Training(epochs=5), "pretrain_")

    def check(self, inputs: int) -> None:
        if not self.hidden:
            raise ValueError("hidden needs the size of at least one layer.")
        limits.check_parameters(sum(map(math.prod, itertools.pairwise((inputs, *self.hidden)))))

    def energy(self, inputs: int, dtype: str = "float32") -> Term:
        return models.dbm(inputs, self.hidden, dtype=dtype)

    def start(self, key: Array, rows: np.ndarray, stages: learning.Stages, dtype: str) -> Params:
        return pretrain_dbm(key, rows, self.hidden, self.pretraining, stages, dtype)


CATALOGUE: dict[str, type[Restricted | Deep]] = {"rbm": Restricted, "dbm": Deep}
