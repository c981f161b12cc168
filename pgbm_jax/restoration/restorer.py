"""A trained restorer."""

import dataclasses
import functools
import math

import jax
import numpy as np

from pgbm_jax import energy, inference, models
from pgbm_jax.energy.terms import Params

_VALUES_AT_ONCE = 2**20  # Over all components, so that a chunk's memory does not grow with the model.
_MOST_AT_ONCE = 32
_STARTS_OF_SIGNALS = 8
_FARTHEST = 1e4  # Values are clipped to this size, so that no square overflows.


@dataclasses.dataclass(frozen=True)
class Restorer:
    """The robust form of `models.factor_mixture`, for examples that were scaled to about [0, 1].

    Attributes:
        shape: The shape of an example: [length], [height, width] or [height, width, channels].
        params: The parameters of `model`.
        clutter: The share of clutter to expect.
        behind: Whether clutter may lie behind.
        denoises: Whether clean examples were found to have white noise, which is then taken off too.
        second_cost: A model with wide variances pays a cost for each value that it calls clutter, to protect clean
            examples. If this is below 1, a second pass is made at this share of the cost.
        usual_share: The second pass counts only for an example in which it switches off more than this share.
    """

    shape: tuple[int, ...]
    params: Params
    clutter: float = 0.5
    behind: bool = False
    denoises: bool = False
    second_cost: float = 1.0
    usual_share: float = 1.0

    @property
    def sizes(self) -> tuple[int, int]:
        """The components, and the factors of each."""
        components, factors, _ = self.params["clean"]["components"]["loadings"].shape
        return components, factors

    @property
    def model(self) -> energy.Term:
        """The energy, as `inference.restore` takes it."""
        return robust_model(self.shape, *self.sizes, self.clutter, self.behind)

    def restore(
        self, x: np.ndarray, labels: np.ndarray | None = None, sweeps: int | None = None, open_gate: bool = False
    ) -> inference.Restored:
        """`inference.restore` on any number of examples. `labels` give each one's component.

        `open_gate` is a control, which takes no value for clutter.
        """
        found = self.at_cost(1, x, labels, sweeps, open_gate)
        if self.second_cost < 1 and not open_gate:
            again = self.at_cost(self.second_cost, x, labels, sweeps)
            rows = shares_off(again, x) > self.usual_share
            for whole, part in zip(found, again, strict=True):
                whole[rows] = part[rows]  # type: ignore[index]
        return self._denoised(found) if self.denoises else found

    def at_cost(
        self, share: float, x: np.ndarray, labels: np.ndarray | None, sweeps: int | None, open_gate: bool = False
    ) -> inference.Restored:
        """One pass, with this share of the emission's cost.

        The histogram's prior grows with the cost, or a vague model would lose every flat stretch to that histogram.
        """
        components, cost = self.sizes[0], np.float32(share) * self.params["emission"]["cost"]
        prior = self.params["histogram_prior"]
        prior = prior + cost * np.float32(math.prod(self.shape[:2]) / math.prod(self.shape[2:]) / len(prior))
        emission = self.params["emission"] | {"cost": cost}
        params = jax.device_put(self.params | {"emission": emission, "histogram_prior": prior})
        starts = _STARTS_OF_SIGNALS if len(self.shape) == 1 else 1

        def restored(rows: np.ndarray) -> inference.Restored:
            given = {} if labels is None else {"k": np.eye(components)[labels[rows]]}
            given |= {"cover": np.tile([1.0, 0.0], (*self.shape[:2], 1))} if open_gate else {}
            values = x[rows].clip(-_FARTHEST, _FARTHEST)
            return inference.restore(jax.random.key(0), self.model, params, values, given, sweeps=sweeps, chains=starts)

        candidates = starts * (components if labels is None else 1)
        size = _VALUES_AT_ONCE // (math.prod(self.shape) * max(candidates, self.sizes[1]))
        return inference.map_rows(restored, np.arange(len(x)), int(np.clip(size, 4, _MOST_AT_ONCE)))

    def _denoised(self, found: inference.Restored) -> inference.Restored:
        """The projection of each signal's clean block on the factors of its likeliest component."""
        components, chosen = self.params["clean"]["components"], np.argmax(found.components, 1)
        means, loadings = components["mean"][chosen], components["loadings"]
        factors = (np.asarray(found.clean) - means)[:, None] @ np.linalg.pinv(loadings)[chosen]
        return found._replace(values=means + (factors @ loadings[chosen])[:, 0])


def shares_off(found: inference.Restored, x: np.ndarray) -> np.ndarray:
    """For each example, the share of its values that are taken for clutter."""
    return ((np.asarray(found.switches) < 0.5) & ~np.isnan(x)).reshape(len(x), -1).mean(1)


@functools.lru_cache
def robust_model(shape: tuple[int, ...], components: int, factors: int, clutter: float, behind: bool) -> energy.Term:
    clean = models.factor_mixture(math.prod(shape), factors, components)
    return energy.robust(clean, image_shape=shape, clutter=clutter, behind=behind)
