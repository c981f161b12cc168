"""Learning a clean model from examples that may be cluttered, by cross-fitted EM.

Each round fits factor analysers to the examples as they were last restored, and restores them again. An example is
restored by a fit that left it out, so that fit cannot have learned its clutter. The rank grows from round to round,
so gross clutter is gone before there are factors that could learn it.
"""

import dataclasses
import math
import warnings

import jax
import numpy as np
from scipy import stats
from sklearn.cluster import KMeans

from pgbm_jax import limits
from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.restoration.analysers import (
    LEAST_VARIANCE,
    MOST_SHARED_FACTORS,
    Analysers,
    Design,
    Validated,
    cross_validated,
)
from pgbm_jax.restoration.restorer import Restorer, robust_model, shares_off
from pgbm_jax.support.progress import log

_RANKS = (0, 2, 8, *[32] * 9)  # The most factors in each round.
_LEAST_PROGRESS = 0.8  # Training ends once a round leaves more than this share of the variance.
_FOLDS = 5
_SWEEPS = 10
_MOST_ROWS = 5000
_ROWS_PER_COMPONENT = 20
_LEAST_ROWS = 5  # The mean of a smaller cluster would all but give its rows away.
_MOST_COMPONENTS = 40
_POOLED_SHARE = 0.3  # Shrinks each value's variance towards their mean, in case it hardly varied in training.
_WIDER = (0.01, 6, 60)  # The noise's variance at each scale, over the mean of the clean model's.
_SCALE_COUNTS = (1, 0.3, 0.3)  # The prior counts of those scales, for each unit.
_SECOND_COSTS = (0.0, 0.18, 0.36)
_MOST_HARM = 0.05  # The share of a clean example that a second pass may switch off.
_ROWS_TRIED = 128
_NEW_LIGHT = 0.015  # A deviation that new images have on top of what training showed.
_FLAT_SHARE = 0.15  # Prior counts in a histogram, for each pixel. Without them a dark face is called clutter.
_ORDINARY_MISS = 4  # In standard deviations.
_CAUTION = 1.4  # A factor on the cost of that miss, since some clean examples are far from ordinary.
_LEAST_IN_IMAGES = 2e-3**2  # The variance of half a level of 8 bits.
_BRIGHTNESS = 0.3  # The deviation of an image's gain, which is one more factor.
_WHITE_CORRELATION = 0.1
_MOST_NOISE = 0.1  # Of a signal's variance. More that is left unexplained may be signal.


def fit_restorer(
    x: np.ndarray,
    labels: np.ndarray | None = None,
    classes: int = 1,
    *,
    clutter: float = 0.5,
    behind: bool = False,
    seed: int = 0,
) -> Restorer:
    """Learns what clean examples look like, from clean or cluttered ones.

    Args:
        x: Signals [examples, length] or images [examples, height, width], with or without channels last, whose
            clean values lie in about [0, 1]. NaN marks what is missing. At most 5,000 are used.
        labels: Each example's class, below `classes`, which are then the components. Without them, cross-validation
            chooses between one component and clusters.
        classes: The number of classes.
        clutter: The share of clutter to expect, as for `energy.robust`.
        behind: Whether clutter may lie behind.
        seed: Decides the folds and the clusters.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> x = 0.5 + rng.normal(0, 0.1, (60, 1)) * np.sin(np.arange(32) / 3)
        >>> spiked = x[:1] + 0.4 * np.eye(32)[7]
        >>> np.flatnonzero(fit_restorer(x).restore(spiked).switches < 0.5).tolist()
        [7]
    """
    rng = np.random.default_rng(seed)
    groups = np.zeros(len(x), int) if labels is None else np.asarray(labels)
    kept = evenly_over_classes(rng, groups, _MOST_ROWS)
    kept = kept[np.argsort(groups[kept], kind="stable")]  # So that each class is spread over the folds.
    x, groups = np.asarray(x[kept], np.float32), groups[kept]
    if len(x) < 2:
        raise ValueError(f"A clean model needs two examples or more, and there is {len(x)} sample.")
    limits.check_parameters(x[0].size * classes * (MOST_SHARED_FACTORS + 3))
    trainer = _Trainer(x, np.arange(len(x)) % min(_FOLDS, len(x)), clutter, behind)
    designs = [Design(groups, classes, is_shared) for is_shared in (True, False)[: 1 + (classes > 1)]]
    rows = trainer.first_rows()
    before = math.inf
    for at, most in enumerate(_RANKS, 1):
        best = trainer.best(rows, designs, most)
        noise = trainer.noise(rows, best)
        log.info("clean model: round %d, %d factors, deviation %.4f", at, best.rank, math.sqrt(noise.variance.mean()))
        if most == _RANKS[-1] and noise.variance.mean() > _LEAST_PROGRESS * before:
            break
        rows, before = trainer.restored(best, noise), noise.variance.mean()
    if labels is None and (count := min(len(x) // _ROWS_PER_COMPONENT, _MOST_COMPONENTS)) > 1 and best.rank:
        clusters = _clusters(rows, best, count, seed)
        designs.append(Design(clusters, int(clusters.max()) + 1, False))
    best = trainer.best(rows, designs, max(_RANKS))
    whole = Analysers.fit(rows, best.design.groups, best.design, best.rank)
    noise = trainer.noise(rows, best)
    if x.ndim > 2:
        noise = _for_new_images(noise, whole, len(x))
    restorer = trainer.restorer(whole, best.design, max(best.rank, 1), noise)
    cost, usual = trainer.second_pass(best, noise)
    return dataclasses.replace(restorer, denoises=noise.is_white, second_cost=cost, usual_share=usual)


@dataclasses.dataclass(frozen=True)
class _Noise:
    """Each value's variance about the analysers, and whether that is white noise on the clean signal.

    `cost` is what each value then pays to be clutter.
    """

    variance: np.ndarray
    is_white: bool
    cost: float


@dataclasses.dataclass(frozen=True)
class _Trainer:
    x: np.ndarray
    folds: np.ndarray
    clutter: float
    behind: bool

    def first_rows(self) -> np.ndarray:
        """Gaps take their column's median, and gross values the ends of the span, or a little beyond."""
        rows = self.x.reshape(len(self.x), -1)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A column may be empty.
            medians = np.nan_to_num(np.nanmedian(rows, 0), nan=0.5)
        return np.where(np.isnan(rows), medians, rows.clip(-1, 2))

    def best(self, rows: np.ndarray, designs: list[Design], most: int) -> Validated:
        return min((cross_validated(rows, self.folds, design, most) for design in designs), key=lambda one: one.loss)

    def restored(self, best: Validated, noise: _Noise) -> np.ndarray:
        """The E step: the clean block's mean, in which wide misses are shrunk even where their switches stay on."""
        rows = np.empty((len(self.x), self.x[0].size), np.float32)
        for at, analysers in enumerate(best.folds):
            held = self.folds == at
            restorer = self._padded(analysers, best.design, noise)
            rows[held] = restorer.restore(self.x[held], best.design.groups[held], _SWEEPS).clean
        return rows

    def second_pass(self, best: Validated, noise: _Noise) -> tuple[float, float]:
        """The lowest cost at which held-out examples keep most values, and the largest share that one of them loses."""
        restorer, held = self._padded(best.folds[0], best.design, noise), np.flatnonzero(self.folds == 0)
        held = held[:: math.ceil(len(held) / _ROWS_TRIED)]
        for cost in _SECOND_COSTS if noise.cost else ():
            off = shares_off(restorer.at_cost(cost, self.x[held], best.design.groups[held], _SWEEPS), self.x[held])
            if off.mean() < _MOST_HARM:
                return cost, max(float(off.max()), _MOST_HARM)
        return 1.0, 1.0

    def _padded(self, analysers: Analysers, design: Design, noise: _Noise) -> Restorer:
        """A restorer padded to the most factors possible, so that all rounds share a compiled program."""
        return self.restorer(analysers, design, max(design.most_factors(self.x[0].size), 1), noise)

    def noise(self, rows: np.ndarray, best: Validated) -> _Noise:
        """Estimates the noise from the median squared residual of held-out rows, which clutter hardly moves."""
        misses = self.x.reshape(rows.shape) - rows
        for at, analysers in enumerate(best.folds):
            held = self.folds == at
            misses[held] += analysers.split(rows[held], best.design.groups[held])[1]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            variance = np.nanmedian(misses**2, 0) / stats.chi2.median(1)
            pooled = np.nan_to_num(np.nanmean(variance))
            signs = np.sign(misses)
            correlation = np.sin(np.pi / 2 * np.nanmean(signs[:, 1:] * signs[:, :-1]))
        share = max(_POOLED_SHARE, _ROWS_PER_COMPONENT / (_ROWS_PER_COMPONENT + len(rows)))
        variance = (1 - share) * np.nan_to_num(variance, nan=pooled) + share * pooled
        variance = np.maximum(
            variance / (1 - best.rank / rows.shape[1]), LEAST_VARIANCE if self.x.ndim == 2 else _LEAST_IN_IMAGES
        )
        is_small = variance.mean() < _MOST_NOISE * rows.var(0).mean()
        is_white = bool(self.x.ndim == 2 and is_small and correlation < _WHITE_CORRELATION)
        return _Noise(variance, is_white, _cost(float(variance.mean())))

    def restorer(self, analysers: Analysers, design: Design, factors: int, noise: _Noise) -> Restorer:
        shape, (components, values) = self.x.shape[1:], analysers.means.shape
        is_image = len(shape) > 1
        loadings = np.zeros((components, factors + is_image, values), np.float32)
        loadings[:, : analysers.axes.shape[1]] = analysers.axes * analysers.spreads[..., None]
        if is_image:
            loadings[:, -1] = _BRIGHTNESS * analysers.means
        pooled = float(noise.variance.mean())
        model = robust_model(shape, components, factors + is_image, self.clutter, self.behind)
        priors = {path[0]: term.init(jax.random.key(0)) for path, term in model.leaves() if path[0] != "clean"}
        counts = np.bincount(design.groups, minlength=components) + 1
        log_variance = np.broadcast_to(np.log(noise.variance), (components, values))
        clean = {
            "components": {"mean": analysers.means, "loadings": loadings, "log_variance": log_variance},
            "hidden": np.zeros(factors + is_image),
            "shares": np.log(counts / counts.sum()),
        }
        emission = {"log_variances": np.log(pooled * np.array(_WIDER)), "cost": math.prod(shape[2:]) * noise.cost}
        params = priors | {"clean": clean, "emission": emission}
        histogram = priors["histogram_prior"]
        params["histogram_prior"] = histogram + is_image * _FLAT_SHARE * math.prod(shape[:2]) / len(histogram)
        params["scales_prior"] = math.prod(shape[:2]) * np.array(_SCALE_COUNTS)
        return Restorer(
            shape, jax.tree.map(lambda part: np.asarray(part, np.float32), params), self.clutter, self.behind
        )


def _for_new_images(noise: _Noise, analysers: Analysers, count: int) -> _Noise:
    """Widens the variances for lighting that training never showed, and for the loadings' own sampling error."""
    explained = np.square(analysers.axes * analysers.spreads[..., None]).sum(1).mean(0)
    unsure = explained * len(analysers.axes) / count
    return dataclasses.replace(noise, variance=noise.variance + unsure + _NEW_LIGHT**2)


def _cost(variance: float) -> float:
    """What a value must pay to be clutter, so that an ordinary miss is never as well explained by uniform clutter.

    It is 0 if the variance is small beside the span. Without it, a model of wide variance would switch all values off.
    """
    densities = stats.norm.pdf(_ORDINARY_MISS * math.sqrt(variance), scale=np.sqrt(variance * (1 + np.array(_WIDER))))
    return _CAUTION * max(0.0, -math.log(np.average(densities, weights=_SCALE_COUNTS)))


def _clusters(rows: np.ndarray, best: Validated, count: int, seed: int) -> np.ndarray:
    """K-means on whitened principal components, in which a few strong ones, such as lighting, do not decide."""
    coordinates, _ = best.folds[0].split(rows, best.design.groups)
    coordinates /= coordinates.std(0) + 1e-6
    with warnings.catch_warnings(action="ignore"):  # There may be fewer distinct rows than clusters.
        means = KMeans(count, n_init=3, random_state=seed).fit(coordinates)
    is_kept = np.bincount(means.labels_, minlength=count) >= _LEAST_ROWS
    return means.transform(coordinates)[:, is_kept].argmin(1)
