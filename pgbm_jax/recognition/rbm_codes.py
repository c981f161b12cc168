"""A bag of visual words: dense SIFT, the codes of a sparse Gaussian RBM, and a spatial pyramid.

The RBM is initialised from a Gaussian mixture and trained by contrastive divergence, after Sohn, Jung, Lee and Hero
(2011). Its codes are max-pooled in the spatial pyramid of Lazebnik, Schmid and Ponce (2006).
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from pgbm_jax import learning, limits, models
from pgbm_jax.data.images import ImageLike, as_image
from pgbm_jax.energy import Evidence, Gaussian, Term, products
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.terms import Params
from pgbm_jax.hardware import product_dtype
from pgbm_jax.learning.training_stage import TrainingStage
from pgbm_jax.support.configs import fixed, setting
from pgbm_jax.support.progress import counted
from pgbm_jax.vision import preprocessing, pyramid, sift

CROP_SIDE = 4  # Descriptors are sampled in squares, so that a convolutional RBM finds neighbours among them.
POSITIONS_IN_BATCH = 256
_IMAGES_SAMPLED = 800  # Each costs a pass of SIFT, and gives far more descriptors than are drawn from it.
_LEAST_VARIANCE = 0.01  # Of the mixture. It would be 0 where there are no more distinct descriptors than words.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RbmCodes(TrainingStage):
    """An encoder whose parameters are the "projection" of the descriptors and the "energy" of the RBM."""

    whitens_kernel: ClassVar[bool] = True
    seed: int
    side: int = setting(224, "The longer side of an image or its crop, in pixels.", least=32, most=2048)
    step: int = setting(4, "Pixels between descriptors, which are 16 pixels wide.", least=1, most=16)
    octaves: int = setting(2, "Scales at which an image is described. Each halves side and step.", least=1, most=4)
    faint: float = setting(0.04, "Descriptors with a mean gradient below this shrink with it.")
    channels: int = setting(80, "Principal components of the descriptors.", least=1, most=128)
    whitening: float = setting(0.5, "How far their variances are evened out, from 0 to 1.", most=1)
    words: int = setting(2048, "Hidden units, or filters.", least=1)
    descriptors: int = setting(200_000, "About how many descriptors the encoder learns from.", least=1)
    pretrain_epochs: int = setting(5, "Iterations of k-means, for the mixture that the RBM starts from.", least=1)
    epochs: int = setting(1, "Passes of the RBM over the descriptors. With 0, the codes are those of the mixture.")
    learning_rate: float = 1e-3
    batch_size: int = fixed(POSITIONS_IN_BATCH)
    weight_decay: float = fixed(0.0)
    temperature: float = setting(10.0, "Divides the hidden units' log-odds when they serve as codes.", positive=True)

    def window(self) -> tuple[int, ...]:
        """The rows and columns of descriptors that a unit sees, if it sees several."""
        return ()

    def energy(self, dtype: str = "float32") -> Term:
        return models.rbm(self.channels, self.words, visible=Gaussian(), dtype=dtype)

    def evidence(self, maps: jax.Array, present: jax.Array) -> Evidence:
        return Evidence({"v": maps})

    def examples(self, crops: np.ndarray, present: np.ndarray) -> Evidence:
        return Evidence({"v": crops[present]})

    def sparsity_target(self) -> float:
        return 1 / self.words

    def check(self, images: int) -> None:
        """Refuses sizes past the limits, for a run over this many images."""
        limits.check_parameters(self.words * self.channels * math.prod(self.window()))
        limits.check_unpacked("The sample of descriptors (--descriptors)", 4 * self.descriptors * sift.DESCRIPTOR_SIZE)
        limits.check_unpacked("One image's code (--side, --words)", 4 * (self.side // self.step) ** 2 * self.words)
        length = self.octaves * pyramid.REGIONS * self.words
        limits.check_unpacked(f"The table of {images:,} images' features (--words, --octaves)", 2 * images * length)

    def fit(self, paths: Sequence[Path], stages: learning.Stages) -> Params:
        rng = np.random.default_rng(self.seed)
        crops, present = self._sample(rng, paths)
        projection = preprocessing.principal_projection(crops[present], self.channels, self.whitening)
        crops = (crops - projection["mean"]) @ projection["matrix"] * present[..., None]
        params = self.train(
            jax.random.key(self.seed),
            learning.Contrastive(self.energy(), sparsity=learning.Sparsity(("h",), self.sparsity_target())),
            self._mixture_start(rng, crops, present),
            self.examples(crops, present),
            monitor=stages.monitor("encoder", self.epochs, self),
        )
        return {"projection": projection, "energy": params}

    def apply(self, params: Params, image: ImageLike) -> np.ndarray:
        codes = []
        for descriptors, present in self._grids(image, range(self.octaves)):
            scores = np.asarray(self._unit_scores(product_dtype(), params, descriptors, present))
            maxima = pyramid.pyramid_maxima(preprocessing.unpad(scores, present))
            codes.append(self._codes(maxima / self.temperature))  # Codes rise with scores, so they may follow pooling.
        return pyramid.joined(codes)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def _unit_scores(self, dtype: str, params: Params, grid: jax.Array, present: jax.Array) -> jax.Array:
        projected = products.matmul(grid - params["projection"]["mean"], params["projection"]["matrix"])
        conditioned = Conditioned(self.energy(dtype), params["energy"], self.evidence(projected, present))
        return self._scores(conditioned.naturals(conditioned.start(), ["h"])["h"][0])

    def _scores(self, log_odds: jax.Array) -> jax.Array:
        """Log-odds relative to the strongest unit, or a few strong edges would set every maximum of the pyramid."""
        return log_odds - log_odds.max(-1, keepdims=True)

    def _codes(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores)

    def _grids(self, image: ImageLike, octaves: Iterable[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """RootSIFT (Arandjelović and Zisserman, 2012)."""
        image = as_image(image)
        grids = (sift.padded_sift(image, self.side >> at, max(self.step >> at, 1), self.faint) for at in octaves)
        return [(np.sqrt(grid), present) for grid, present in grids]

    def _sample(self, rng: np.random.Generator, paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
        """Squares of neighbouring descriptors, and which of their places are present."""
        chosen = rng.permutation(len(paths))[:_IMAGES_SAMPLED]
        each = math.ceil(self.descriptors / CROP_SIDE**2 / len(chosen))
        crops = []
        for at in counted(chosen, "descriptors"):
            grids = [preprocessing.unpad(*grid) for grid in self._grids(paths[at], rng.permutation(self.octaves))]
            crops += [crop.copy() for crop in preprocessing.crops(rng, grids, each, CROP_SIDE)]
        return preprocessing.pad(crops, (CROP_SIDE, CROP_SIDE))

    def _mixture_start(self, rng: np.random.Generator, crops: np.ndarray, present: np.ndarray) -> Params:
        windows = np.lib.stride_tricks.sliding_window_view(crops, self.window() or (1, 1), (1, 2))
        patches = np.moveaxis(windows, 3, -1)[present[:, : windows.shape[1], : windows.shape[2]]]
        rows = patches.reshape(len(patches), -1)
        if len(rows) < self.words:
            raise ValueError(f"The images give {len(rows)} descriptors to learn from, too few for {self.words} words.")
        distinct = np.unique(rows.sum(1, float), return_index=True)[1]  # Flat regions repeat one patch many times.
        first = rows[np.resize(rng.permutation(distinct), self.words)]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = KMeans(self.words, init=first, max_iter=self.pretrain_epochs).fit(rows)
        counts = np.bincount(mixture.labels_, minlength=self.words) + 1
        means = mixture.cluster_centers_.reshape(self.words, *self.window(), -1)
        return models.rbm_from_mixture(means, counts / counts.sum(), max(mixture.inertia_ / rows.size, _LEAST_VARIANCE))
