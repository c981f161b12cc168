"""The control for a gate that learns from hints: a fully convolutional network of the same size."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy import Block, Context, Switch, Term, products
from pgbm_jax.energy.blocks import State
from pgbm_jax.energy.terms import Params
from pgbm_jax.localisation.features import Examples
from pgbm_jax.localisation.hinted import TokenGate
from pgbm_jax.support.configs import fixed


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainGate(TokenGate):
    """The filters of both components, a ReLU, and one more filter that gives each switch its odds."""

    # A network has no pools, no inference, no second component, and no patterns to start from.
    pool: int = fixed(1)
    other_filter_size: int = fixed(0)
    other_pool: int = fixed(0)
    start: str = fixed("random")
    sweeps: int = fixed(1)
    precisions: tuple[float, ...] = fixed((1.0, 1.0))
    relevant_bias: float = fixed(0.0)
    sparsity_target: float = fixed(TokenGate.sparsity_target)

    def energy(self, channels: int, binary: bool = False) -> Term:
        return _Network(channels, sum(self.filters), self.filter_size)

    def random_params(self, key: Array, examples: Examples) -> Params:
        return self.energy(examples.maps.shape[-1]).init(key)


@dataclasses.dataclass(frozen=True)
class _Network(Term):
    """The network as an energy that is linear in the switches, so that it trains and predicts as a gate does."""

    channels: int
    filters: int
    size: int

    @property
    def blocks(self) -> tuple[Block, ...]:
        return Block("v", Context(), (None, None, self.channels)), Block("z", Switch(2), (None, None))

    def init(self, key: Array) -> Params:
        shapes = {"hidden": (self.channels, self.filters), "output": (self.filters, 1)}
        draw = jax.nn.initializers.lecun_normal()
        return {
            name: {"weights": draw(own, (self.size, self.size, *shape)), "bias": jnp.zeros(shape[1])}
            for own, (name, shape) in zip(jax.random.split(key), shapes.items(), strict=True)
        }

    def energy(self, params: Params, state: State) -> Array:
        def layer(name: str, maps: Array) -> Array:
            return products.correlation(maps, params[name]["weights"], "float32") + params[name]["bias"]

        log_odds = layer("output", jax.nn.relu(layer("hidden", state["v"][0])))[..., 0]
        return -(log_odds * state["z"][0]).sum((-2, -1))

    def weight_mask(self) -> Params:
        return {name: {"weights": True, "bias": False} for name in ("hidden", "output")}
