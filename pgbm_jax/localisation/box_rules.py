"""The rules from a switch map to a box."""

import dataclasses

import numpy as np

from pgbm_jax.support.configs import setting
from pgbm_jax.vision import boxes


def _has_tails(rule: "BoxRule") -> bool:
    return rule.box_rule == "percentile"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxRule:
    """Percentiles of the row and column sums (Sohn, Zhou, Lee and Lee, 2013), or the heaviest connected components.

    Switches rest at one half where neither component explains anything, so both rules need a threshold.
    """

    box_rule: str = setting("percentile", "A box by percentiles, or by blobs.", choices=("percentile", "blob"))
    box_threshold: float = setting(0.25, "The box ignores switches below this share of the highest.", below=1)
    box_power: float = setting(1.0, "Above 1, that share is lower where even the highest switch is unsure.", least=1)
    box_floor: float = setting(0.0, "If above 0, this quantile of each switch map counts as zero.", below=1)
    box_spread: float = setting(0.0, "The box is the mean over thresholds up to this far to either side.", most=0.5)
    box_tail: float = setting(0.1, "The percentile rule's lower percentile, as a share.", below=0.5, used_if=_has_tails)
    box_scale: float = setting(1.44, "The percentile rule's stretch of the box.", positive=True, used_if=_has_tails)

    def apply(self, switch_map: np.ndarray) -> np.ndarray:
        """The box (x0, y0, x1, y1), in shares of the sides."""
        above = switch_map - (np.quantile(switch_map, self.box_floor) if self.box_floor else 0)
        thresholds = np.unique((self.box_threshold + self.box_spread * np.linspace(-1, 1, 5)).clip(0, 1))
        return np.mean([self._box(above - threshold * above.max() ** self.box_power) for threshold in thresholds], 0)

    def _box(self, excess: np.ndarray) -> np.ndarray:
        if _has_tails(self):
            return boxes.percentile_box(excess.clip(0), self.box_tail, self.box_scale)
        return boxes.blob_box(excess)
