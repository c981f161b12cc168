"""From a photograph to one vector: dense SIFT, the codes of a sparse Gaussian RBM, and a spatial pyramid."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import optax
from jax import Array
from PIL import Image
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from pgbm_jax import _settings, learning, limits, models
from pgbm_jax._progress import Progress
from pgbm_jax._settings import setting
from pgbm_jax.data.images import read_image
from pgbm_jax.energy import Evidence, Gaussian, Term
from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy.terms import Params
from pgbm_jax.hardware import product_dtype
from pgbm_jax.networks.dinov2 import DEFAULT_BACKBONE
from pgbm_jax.vision import preprocessing, pyramid, sift
from pgbm_jax.vision.tokens import Backbone, Tokens

_CELL = 4
_BUCKETS = 5
_BLUR_PIXELS = 0.5
_CROP_CELLS = 4
_POSITIONS_IN_BATCH = 256
_TOKEN_MARGIN = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """Each setting is also a flag of pgbm-recognize."""

    encoder: str = setting(
        "rbm", "What codes the descriptors, or DINOv2 in their place.", choices=("rbm", "crbm", "dinov2")
    )
    backbone: str = setting(DEFAULT_BACKBONE, "For dinov2: a name on Hugging Face, or a folder.")
    seed: int = setting(0, "Decides the splits, the starting weights and every sample.", below=2**32)
    side: int = setting(224, "The longer side of an image or its crop, in pixels.", least=32, below=2049)
    step: int = setting(4, "Pixels between descriptors, which are 16 pixels wide.", least=1, below=17)
    octaves: int = setting(2, "Scales at which an image is described. Each halves side and step.", least=1, below=5)
    faint: float = setting(0.04, "Descriptors with a mean gradient below this shrink with it.")
    channels: int = setting(80, "Principal components of the descriptors.", least=1, below=129)
    whitening: float = setting(0.5, "How far their variances are evened out, from 0 to 1.", below=1.001)
    words: int = setting(2048, "Hidden units, or filters.", least=1)
    filter_size: int = setting(2, "For crbm: the side of a filter, in descriptors.", least=1, below=_CROP_CELLS + 1)
    descriptors: int = setting(200_000, "About how many descriptors the encoder learns from.", least=1)
    pretrain_epochs: int = setting(
        5, "Iterations of k-means, which fits the mixture that the RBM starts from.", least=1
    )
    epochs: int = setting(1, "Passes of the RBM over the descriptors.")
    learning_rate: float = setting(1e-3, "Adam's starting rate, which falls to zero as a cosine.", positive=True)
    temperature: float = setting(10.0, "Divides the hidden units' log-odds when they serve as codes.", positive=True)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """What `fit_encoder` returns. `params` has "projection" and "energy", or nothing for dinov2."""

    settings: EncoderSettings
    params: dict[str, Params]
    backbone: Backbone | None = None

    def encode(self, image: Image.Image) -> np.ndarray:
        """The image's features, as a float16 vector of length 1."""
        if self.backbone:
            return token_features(self.backbone.tokens(image))
        # The exponential rises, so it may come after the maximum.
        codes = [np.exp(maxima / self.settings.temperature) for maxima in self._maxima(image)]
        return _unit(np.concatenate([_unit(octave.ravel()) for octave in codes])).astype(np.float16)

    def _maxima(self, image: Image.Image) -> Iterator[np.ndarray]:
        for octave in range(self.settings.octaves):
            descriptors, present = _descriptors(self.settings, image, octave)
            odds = _log_odds_against_strongest(self.settings, self.params, descriptors, present)
            yield pyramid.pyramid_maxima(_unpadded(odds, present))


def fit_encoder(
    settings: EncoderSettings,
    paths: Sequence[Path],
    stages: learning.Stages | None = None,
    *,
    cache: Path | None = None,
) -> Encoder:
    """Learns from image files, without labels. `cache` is a folder for tokens."""
    check_settings(settings)
    if settings.encoder == "dinov2":
        return Encoder(settings, {}, Backbone(settings.backbone, cache))
    rng, model = np.random.default_rng(settings.seed), _energy(settings)
    crops, present = _sample(rng, settings, paths)
    projection = preprocessing.principal_projection(crops[present], settings.channels, settings.whitening)
    crops = (crops - projection["mean"]) @ projection["matrix"] * present[..., None]
    if settings.encoder == "rbm":
        data, batch_size = Evidence({"v": crops[present]}), _POSITIONS_IN_BATCH
    else:
        data, batch_size = Evidence({"v": crops}, present=present), _POSITIONS_IN_BATCH // _CROP_CELLS**2
    rate = optax.cosine_decay_schedule(
        settings.learning_rate, max(1, settings.epochs * len(data.values["v"]) // batch_size)
    )
    monitor = (stages or learning.Stages()).monitor("encoder", settings.epochs, settings)
    params = learning.train(
        jax.random.key(settings.seed),
        learning.Contrastive(model, sparsity=learning.Sparsity(("h",), 1 / settings.words)),
        optax.adam(rate),
        _mixture_start(rng, settings, crops, present),
        data,
        epochs=settings.epochs,
        batch_size=batch_size,
        monitor=monitor,
    )
    return Encoder(settings, {"projection": projection, "energy": params})


def check_settings(settings: EncoderSettings) -> None:
    """Refuses settings that cannot train."""
    _settings.check(settings)
    limits._check_parameters(settings.words * settings.channels * _filter_size(settings) ** 2)
    limits._check_unpacked("The sample of descriptors", 4 * settings.descriptors * sift.DESCRIPTOR_SIZE)


def token_features(tokens: Tokens) -> np.ndarray:
    """The class token, the mean patch token, and that of the middle, where the object is likely to be."""
    margin = round(_TOKEN_MARGIN * len(tokens.patches))
    middle = tokens.patches[(slice(margin, len(tokens.patches) - margin),) * 2]
    parts = tokens.summary.astype(np.float32), *(part.mean((0, 1), np.float32) for part in (tokens.patches, middle))
    return _unit(np.concatenate([_unit(part) for part in parts])).astype(np.float16)


def _energy(settings: EncoderSettings, dtype: str = "float32") -> Term:
    if settings.encoder == "rbm":
        return models.rbm(settings.channels, settings.words, visible=Gaussian(), dtype=dtype)
    return models.convolutional_rbm(settings.channels, settings.words, settings.filter_size, visible=Gaussian())


def _filter_size(settings: EncoderSettings) -> int:
    return settings.filter_size if settings.encoder == "crbm" else 1


def _descriptors(settings: EncoderSettings, image: Image.Image, octave: int) -> tuple[np.ndarray, np.ndarray]:
    """A padded grid of descriptors, and which are present. An image narrower than one descriptor is widened."""
    side, step = max(settings.side >> octave, 4 * _CELL), max(settings.step >> octave, 1)
    grey = ndimage.gaussian_filter(preprocessing.grey(image, side, least=4 * _CELL), _BLUR_PIXELS)
    height, width = (math.ceil(math.ceil(_BUCKETS * length / side) * side / _BUCKETS) for length in grey.shape)
    padded, _ = preprocessing.pad([grey], (height, width))
    grid = np.asarray(sift.dense_sift(padded, np.array([grey.shape]), cell=_CELL, step=step, faint=settings.faint))[0]
    present = np.zeros(grid.shape[:2], bool)
    present[tuple(slice(sift.grid_size(length, _CELL, step)) for length in grey.shape)] = True
    return np.sqrt(grid), present  # RootSIFT: Euclidean distances are then Hellinger's.


@functools.partial(jax.jit, static_argnums=0)
def _log_odds_against_strongest(settings: EncoderSettings, params: Params, descriptors: Array, present: Array) -> Array:
    """Units compete for a descriptor. Without that, a few strong edges would set every maximum."""
    projected = (descriptors - params["projection"]["mean"]) @ params["projection"]["matrix"]
    given = Evidence({"v": projected}, present=present if settings.encoder == "crbm" else None)
    conditioned = Conditioned(_energy(settings, product_dtype()), params["energy"], given)
    log_odds = conditioned.naturals(conditioned.start(), ["h"])["h"][0]
    return log_odds - log_odds.max(-1, keepdims=True)


def _unpadded(grid: Array | np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.asarray(grid)[: present[:, 0].sum(), : present[0].sum()]


def _sample(
    rng: np.random.Generator, settings: EncoderSettings, paths: Sequence[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """Squares of neighbouring descriptors, from up to 800 images."""
    count, chosen = math.ceil(settings.descriptors / _CROP_CELLS**2), rng.permutation(len(paths))[:800]
    crops, progress = [], Progress("descriptors", len(chosen), "image")
    for at in chosen:
        image = read_image(paths[at])
        grids = [_unpadded(*_descriptors(settings, image, octave)) for octave in rng.permutation(settings.octaves)]
        crops += [crop.copy() for crop in preprocessing.crops(rng, grids, math.ceil(count / len(chosen)), _CROP_CELLS)]
        progress.advance()
    return preprocessing.pad(crops, (_CROP_CELLS,) * 2)


def _mixture_start(
    rng: np.random.Generator, settings: EncoderSettings, crops: np.ndarray, present: np.ndarray
) -> Params:
    size = _filter_size(settings)
    windows = np.lib.stride_tricks.sliding_window_view(crops, (size, size), (1, 2))
    patches = np.moveaxis(windows, 3, -1)[present[:, : windows.shape[1], : windows.shape[2]]]
    rows = patches.reshape(len(patches), -1)
    distinct = np.unique(rows.sum(1, float), return_index=True)[1]  # Flat regions repeat one patch many times.
    first = rows[np.resize(rng.permutation(distinct), settings.words)]
    if len(rows) < settings.words:
        raise ValueError(f"The images give {len(rows)} descriptors to learn from, too few for {settings.words} words.")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture = KMeans(settings.words, init=first, max_iter=settings.pretrain_epochs).fit(rows)
    counts = np.bincount(mixture.labels_, minlength=settings.words) + 1
    means = (
        mixture.cluster_centers_.reshape(-1, *patches.shape[1:])
        if settings.encoder == "crbm"
        else mixture.cluster_centers_
    )
    return models.rbm_from_mixture(means, counts / counts.sum(), max(mixture.inertia_ / rows.size, 0.01))


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-12)
