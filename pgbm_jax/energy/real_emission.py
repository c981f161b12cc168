"""How Gaussian units are seen through clutter: as they are, and not as levels."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.terms import Params, Term

_FIRST_DEVIATIONS = (0.002, 0.02, 0.06)  # Of the noise at each scale, as shares of the span.
SCALES = len(_FIRST_DEVIATIONS)
_GROUND_DEVIATION = 0.03  # How near the low end of the span a clean value counts as ground, likewise.


@dataclasses.dataclass(frozen=True)
class RealEmission(Term):
    """E = -log p(seen | the rest).

    A clear unit is seen with Gaussian noise at one of a few scales, which gives the heavy tails of Student's t. A
    covered one is a draw from the example's histogram, jointly over its channels, at a further "cost". Clutter that
    lies behind shows only on the ground, and so ties the clean value to the low end of the span.
    """

    clean: Block
    seen: Block
    cover: Block
    noise: Block
    scales: Block
    histogram: Block
    depth: Block | None
    levels: int
    span: tuple[float, float]
    image_shape: tuple[int, ...] | None
    is_numeric: ClassVar[bool] = True

    @property
    def blocks(self) -> tuple[Block, ...]:
        blocks = self.clean, self.seen, self.cover, self.noise, self.scales, self.histogram
        return (*blocks, self.depth) if self.depth else blocks

    @property
    def channels(self) -> int:
        """How many values share a switch."""
        return math.prod(size or 1 for size in self.seen.shape[len(self.cover.shape) :])

    @property
    def ground_variance(self) -> float:
        return (_GROUND_DEVIATION * (self.span[1] - self.span[0])) ** 2

    def init(self, key: Array) -> dict[str, Array]:
        deviations = (self.span[1] - self.span[0]) * jnp.array(_FIRST_DEVIATIONS)
        return {"log_variances": 2 * jnp.log(deviations), "cost": jnp.zeros(())}

    def weight_mask(self) -> bool:
        return False

    def energy(self, params: Params, state: State) -> Array:
        clear, covered = state[self.cover.name]
        (histogram,), (scales,) = state[self.histogram.name], state[self.scales.name]
        batch = histogram.shape[:-1]

        def by_unit(array: Array, channels: int = self.channels) -> Array:
            return array.reshape(*batch, -1, channels)

        x, v, square = map(by_unit, (*state[self.seen.name], *state[self.clean.name]))
        noise = jnp.concatenate([by_unit(part, 1) for part in state[self.noise.name]], -1)
        misses = ((x - v) ** 2 + (square - v**2)).sum(-1, keepdims=True)
        logs = params["log_variances"]
        as_clean = (noise * (misses * jnp.exp(-logs) + self.channels * (logs + math.log(2 * math.pi)))).sum(-1) / 2
        as_clutter = params["cost"] + self.log_cell_volume - jnp.take_along_axis(histogram, self.cells(x), -1)
        if self.depth:
            heights = ((v - self.span[0]) ** 2 + (square - v**2)).sum(-1)
            as_clutter += state[self.depth.name][1][..., None] * heights / (2 * self.ground_variance)
        clear, covered = (part.reshape(*batch, -1) for part in (clear, covered))
        return (clear * as_clean + covered * as_clutter - (noise * scales[..., None, :]).sum(-1)).sum(-1)

    def cells(self, x: Array) -> Array:
        """The histogram's cell for each unit of [..., units, channels]. Values past the span count at its ends."""
        low, high = self.span
        levels = jax.lax.stop_gradient((x - low) / (high - low) * self.levels).clip(0, self.levels - 1).astype(int)
        return (levels * self.levels ** jnp.arange(self.channels)).sum(-1)

    @property
    def log_cell_volume(self) -> float:
        return self.channels * math.log((self.span[1] - self.span[0]) / self.levels)
