"""The robust form of a mixture of factor analysers as a scikit-learn transformer."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pgbm_jax import limits
from pgbm_jax.data import inputs
from pgbm_jax.data.dataset import MOST_CHANNELS, are_images, is_channels_first, squeezed
from pgbm_jax.data.encoding import Encoding, usual_range
from pgbm_jax.estimators._base import listed
from pgbm_jax.migration import Stamped
from pgbm_jax.restoration import fit_restorer

_WHITES = {"uint8": 255, "uint16": 65535}


class PGBMRestorer(Stamped, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Takes the clutter off signals or images, and fills in what it hid. It needs no labels and no clean examples.

    It takes signals [examples, length], grey or colour images with their channels first or last, or lists of image
    files or PIL images. Examples must be aligned, as are cropped faces and the frames of a fixed camera. NaN marks what
    is missing.

    Args:
        clutter: The share of clutter to expect. Each example infers its own, so lower it only to switch less off.
        behind: Whether clutter may lie behind, where it shows only on a ground of the lowest values.
        random_state: Decides the folds and the clusters.

    Attributes:
        model_: The trained `restoration.Restorer`, for values that were mapped from `range_` to [0, 1].
        range_: The lowest and the highest value of training, but for stray ones.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(60, 1)) * np.sin(np.arange(32) / 3)
        >>> spiked = x[:1] + 50 * np.eye(32)[7]
        >>> restorer = PGBMRestorer(random_state=0).fit(x)
        >>> np.flatnonzero(restorer.switches(spiked) < 0.5).tolist()
        [7]
        >>> np.allclose(restorer.transform(spiked), x[:1], atol=0.01)
        True
    """

    def __init__(self, *, clutter: float = 0.5, behind: bool = False, random_state: Any = None):
        self.clutter = clutter
        self.behind = behind
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns what clean examples look like. Clutter and gaps may be among them."""
        x = self._checked(X, reset=True)
        if np.isnan(x).all():
            raise ValueError("Every value is missing.")
        low, high = usual_range(x[~np.isnan(x)])
        self.range_ = low, high if high > low else low + (abs(low) or 1)
        self._dtype, self._shape = x.dtype.name, x.shape[1:]
        if x.ndim == 2 and are_images(x):
            self._shape = (math.isqrt(x.shape[1]),) * 2
        seed = int(check_random_state(self.random_state).randint(2**31))
        self.model_ = fit_restorer(self._scaled(x)[0], clutter=self.clutter, behind=bool(self.behind), seed=seed)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The clean examples as floats, in the shape and the units of X."""
        return self._restored(X)[0]

    def switches(self, X: Any) -> np.ndarray:
        """In the shape of X, the probability that each value shows the clean example. It is 0 for a missing one."""
        return self._restored(X)[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Any, reset: bool) -> np.ndarray:
        """Each value of an image counts as a feature."""
        X = listed(inputs.as_array(X))
        if getattr(X, "ndim", 2) <= 2:
            return validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
        X = np.asarray(X)
        shape = _channels_last(X).shape[1:]
        if len(shape) > 3 or math.prod(shape[2:]) > MOST_CHANNELS:
            raise ValueError(
                f"An example must be a signal, or an image of up to 4 channels, and has shape {X.shape[1:]}."
            )
        limits.check_unpacked("The input", 4 * X.size)
        rows = validate_data(self, X.reshape(len(X), math.prod(shape)), reset=reset, ensure_all_finite="allow-nan")
        return rows.reshape(X.shape)

    def _scaled(self, x: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
        """Examples as the model takes them, and the offset and the span that give them their units back."""
        images = _channels_last(x.reshape(len(x), *self._shape) if x.ndim == 2 else x)
        wanted = _channels_last(np.empty((0, *self._shape))).shape[1:]
        if x.ndim > 2 and squeezed(images.shape[1:]) != squeezed(wanted):
            raise ValueError(f"The model takes examples of shape {self._shape}, and these have {x.shape[1:]}.")
        low, high = np.array(self.range_) * self._gain(x)
        return np.float32(((images - low) / (high - low)).clip(-1e6, 1e6)).reshape(len(x), *wanted), (low, high - low)

    def _gain(self, x: np.ndarray) -> float:
        """Pixels of 8 or 16 bits are converted to training's depth. Other types are in its units."""
        white = _WHITES.get(self._dtype, 1 if self.range_[0] >= 0 and self.range_[1] <= 1 else None)
        if not white or len(self._shape) == 1 or x.dtype.name == self._dtype:
            return 1.0
        Encoding(white=white).refuse_another_scale(np.nan_to_num(x), _WHITES.get(x.dtype.name, white))
        return _WHITES.get(x.dtype.name, white) / white

    def _restored(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The values and the switches."""
        check_is_fitted(self)
        x = self._checked(X, reset=False)
        scaled, (low, span) = self._scaled(x)
        found = self.model_.restore(scaled)
        axis = 1 if is_channels_first(self._shape if x.ndim == 2 else x.shape[1:]) else -1
        values, switches = (np.moveaxis(np.asarray(part), -1, axis).reshape(x.shape) for part in found[:2])
        return (low + span * values.astype(float)).astype(x.dtype if x.dtype == np.float32 else float), switches


def _channels_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, 1, -1) if is_channels_first(x.shape[1:]) else x
