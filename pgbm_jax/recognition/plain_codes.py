"""The paper's encoder (Sohn, Jung, Lee and Hero, 2011): a sparse Gaussian RBM's probabilities, on SIFT at one size."""

import dataclasses
from collections.abc import Iterable

import jax
import numpy as np
from scipy import special

from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.energy.terms import Params
from pgbm_jax.recognition.rbm_codes import RbmCodes
from pgbm_jax.support.configs import fixed, setting
from pgbm_jax.vision import sift

_ROWS_FOR_BIASES = 20_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainCodes(RbmCodes):
    """`RbmCodes` without our steps: no enlarging, octaves, square roots, whitening or competition of the units."""

    whitens_kernel = False
    octaves: int = fixed(1)
    channels: int = fixed(sift.DESCRIPTOR_SIZE)
    whitening: float = fixed(0.0)
    activity: float = setting(0.002, "For plain: the share of descriptors that turn a unit on.", positive=True, below=1)

    def sparsity_target(self) -> float:
        return self.activity

    def _scores(self, log_odds: jax.Array) -> jax.Array:
        return log_odds

    def _codes(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(scores)

    def _grids(self, image: ImageLike, octaves: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        return [sift.padded_sift(as_image(image), self.side, self.step, self.faint, enlarge=False)]

    def _mixture_start(self, rng: np.random.Generator, crops: np.ndarray, present: np.ndarray) -> Params:
        """Units that do not compete would nearly all be on, so their biases are lowered to the wanted activity."""
        params = super()._mixture_start(rng, crops, present)
        inputs = rng.permutation(crops[present])[:_ROWS_FOR_BIASES] @ params["weights"]
        return params | {"hidden_bias": -np.quantile(inputs, 1 - self.activity, 0).astype(np.float32)}
