"""The settings of a density model: its machine, and its training."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pgbm_jax import hardware
from pgbm_jax.density.machines import CATALOGUE
from pgbm_jax.density.training import Training
from pgbm_jax.support.configs import RecipeSettings, group, setting


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class DensitySettings(RecipeSettings):
    """Each setting is also a flag of pgbm-density. The machines add `hidden`, and `pretraining` for a deep one."""

    model: str = setting("rbm", "A restricted or a deep Boltzmann machine.", choices=CATALOGUE)
    seed: int = setting(0, "Decides the starting weights and every sample.", below=2**32)
    precision: str = setting("auto", "Of the products in training. auto takes the faster.", choices=hardware.PRECISIONS)
    validate_every: int = setting(10, "If above 0, run AIS on the validation rows this often, and keep the best epoch.")
    lasso_factors: tuple[float, ...] = setting(
        (0.35, 1.0, 1.8), "A model is trained with each multiple of the lasso, and the validation rows choose one."
    )
    training: Training = group(Training())

    @classmethod
    def catalogue(cls) -> list[type]:
        return list(CATALOGUE.values())

    def choose(self, values: Mapping[str, Any]) -> list[type]:
        return [CATALOGUE[self.model]]
