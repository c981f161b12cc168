"""The rules from a switch map to a box."""

import dataclasses

import numpy as np

from pgbm_jax.support.configs import setting
from pgbm_jax.vision import boxes

_CROP_FLOOR = 0.4  # This quantile of a switch map counts as zero, or clutter would set its moments.


def _has_tails(rule: "BoxRule") -> bool:
    return rule.box_rule == "percentile"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxRule:
    """Percentiles of the row and column sums (Sohn, Zhou, Lee and Lee, 2013), or the heaviest connected components.

    Switches rest at one half where neither component explains anything, so both rules need a threshold.
    """

    box_rule: str = setting("percentile", "A box by percentiles, or by blobs.", choices=("percentile", "blob"))
    box_threshold: float = setting(0.3, "The box ignores switches below this share of the highest.", below=1)
    box_power: float = setting(1.0, "Above 1, the threshold falls where even the highest switch is low.", least=1)
    box_floor: float = setting(0.1, "If above 0, this quantile of each switch map counts as zero.", below=1)
    box_margin: float = setting(0.1, "Switches fade to zero over this share of each side, where frames lie.", most=0.5)
    box_spread: float = setting(0.2, "The box is the mean over thresholds up to this far to either side.", most=0.5)
    box_tail: float = setting(0.003, "The percentile rule's lower end, as a share.", below=0.5, used_if=_has_tails)
    box_scale: float = setting(1.04, "The percentile rule's stretch of the box.", positive=True, used_if=_has_tails)
    crop_deviations: float = setting(
        2.3, "If above 0, a recogniser crops to so many deviations about the switch map's mean, and not to the box."
    )

    def apply(self, switch_map: np.ndarray) -> np.ndarray:
        """The box (x0, y0, x1, y1), in shares of the sides."""
        switch_map = self._faded(switch_map)
        above = switch_map - (np.quantile(switch_map, self.box_floor) if self.box_floor else 0)
        thresholds = np.unique((self.box_threshold + self.box_spread * np.linspace(-1, 1, 5)).clip(0, 1))
        return np.mean([self._box(above - threshold * above.max() ** self.box_power) for threshold in thresholds], 0)

    def crop(self, switch_map: np.ndarray) -> np.ndarray:
        """A recogniser's crop. A box from moments fits less well than one from thresholds, but is more consistent."""
        if not self.crop_deviations:
            return self.apply(switch_map)
        faded = self._faded(switch_map)
        return boxes.moment_box((faded - np.quantile(faded, _CROP_FLOOR)).clip(0), self.crop_deviations)

    def _faded(self, switch_map: np.ndarray) -> np.ndarray:
        if not self.box_margin:
            return switch_map
        centres = ((np.arange(side) + 0.5) / side for side in switch_map.shape)
        return switch_map * np.outer(*((np.minimum(own, 1 - own) / self.box_margin).clip(0, 1) for own in centres))

    def _box(self, excess: np.ndarray) -> np.ndarray:
        if _has_tails(self):
            return boxes.percentile_box(excess.clip(0), self.box_tail, self.box_scale)
        return boxes.blob_box(excess)
