"""A start for a gate: motifs for the relevant filters, and common small patterns for the irrelevant ones.

A motif is a pattern that recurs once in every image. Contrastive divergence then only has to refine the filters.
From random ones it needs so many passes that it learns a few images by heart.
"""

import dataclasses
import warnings

import numpy as np
from jax import Array
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from pgbm_jax.data.dataset import evenly_over_classes
from pgbm_jax.energy.terms import Params
from pgbm_jax.learning import Stages
from pgbm_jax.localisation.features import Examples
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.support.configs import setting

_MAPS = 120  # A motif is a mean of one site from each, and more would only make it smoother.
_ROUNDS = 6
_SITES_CLUSTERED = 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotifStart:
    """The first filters of a gate whose inputs have zero mean."""

    seed: int
    start_scales: tuple[float, ...] = setting(
        (0.1, 0.3), "For motifs: shrinks each component's patterns, since many add up at one place."
    )

    def fit(self, key: Array, gate: Gate, examples: Examples, labels: np.ndarray, stages: Stages) -> Params:
        rng = np.random.default_rng(self.seed)
        rows = evenly_over_classes(rng, labels, _MAPS)
        present = examples.present[rows]
        maps = examples.maps[rows].astype(np.float32) * present[..., None]
        params = gate.random_params(key, examples)
        relevant, other = params["component0"], params["component1"]
        parts = motifs(rng, _windows(maps, gate.filter_size), present, gate.filters[0])
        relevant["weights"] = self.start_scales[0] * parts.T.reshape(relevant["weights"].shape)

        places = rng.choice(np.argwhere(present), max(_SITES_CLUSTERED, 2 * gate.filters[1]))
        sites = _windows(maps, len(other["weights"]))[tuple(places.T)].reshape(len(places), -1)
        filters = self.start_scales[1] * _quiet_patterns(rng, sites, gate.filters[1]).T
        other["weights"] = filters.reshape(other["weights"].shape)
        # Without lower biases these units would fire everywhere, on the objects too.
        other["hidden_bias"] -= np.quantile(sites @ filters, 1 - gate.sparsity_target, 0).astype(np.float32)
        return params


def motifs(rng: np.random.Generator, windows: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
    """Patterns [count, values], each the mean of its best site in every map.

    This is the site sampler of Lawrence et al. (1993), with the best site in place of a sampled one.
    """

    def sites(at: int) -> np.ndarray:
        return windows[at][present[at]].reshape(-1, windows[0, 0, 0].size)

    # Seeds are drawn from sites of a large norm, since a flat seed matches nothing.
    odds = np.concatenate([np.square(sites(at), dtype=float).sum(1) for at in range(len(windows))]) ** 2 + 1e-12
    seeds = np.argwhere(present)[rng.choice(len(odds), count, p=odds / odds.sum())]
    means = windows[tuple(seeds.T)].reshape(count, -1)
    chosen = np.zeros((len(windows), *means.shape), np.float32)
    for _ in range(_ROUNDS if len(windows) > 1 else 0):  # A single map has no others, and keeps the seeds.
        for at, own in enumerate(map(sites, range(len(windows)))):
            # Leave-one-out means, since a map would otherwise match its own last site.
            chosen[at] = own[(own @ (means - chosen[at] / len(windows)).T).argmax(0)]
        means = chosen.mean(0)
    return means


def _quiet_patterns(rng: np.random.Generator, sites: np.ndarray, count: int) -> np.ndarray:
    """The centroids of k-means on the weaker half of the sites, which is where the irrelevant component begins."""
    quiet = sites[np.argsort(np.square(sites).sum(1))[: len(sites) // 2]]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Blank images have too few patterns.
        return KMeans(count, random_state=rng.integers(2**31)).fit(quiet).cluster_centers_


def _windows(maps: np.ndarray, size: int) -> np.ndarray:
    """A view [maps, rows, columns, size, size, channels] of what a filter reads at each site."""
    margins = ((size - 1) // 2, size // 2)
    padded = np.pad(maps, ((0, 0), margins, margins, (0, 0)))
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2)), 3, -1)
