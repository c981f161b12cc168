"""The convolutional deep belief network, and the gated one. Each layer is an energy, trained by itself."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from pgbm_jax.energy import Evidence, Pooled, Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import mean_field


class _EnergyLayer(nnx.Module):
    def __init__(self, model: Term, params: Params):
        self.model = model
        self.variables = nnx.data(jax.tree.map(lambda array: nnx.Param(jnp.asarray(array)), params))

    @property
    def params(self) -> Params:
        return jax.tree.map(lambda variable: variable[...], self.variables, is_leaf=lambda x: isinstance(x, nnx.Param))


class CDBN(nnx.Module):
    """A stack of `convolutional_rbm`s, given as (model, params), each on the pooled output of the one before."""

    def __init__(self, layers: Sequence[tuple[Term, Params]]):
        self.layers = nnx.List([_EnergyLayer(*layer) for layer in layers])

    def __call__(self, maps: Array, present: Array) -> tuple[Array, Array]:
        """The top layer's pooled probabilities, and which of their positions are present."""
        for layer in self.layers:
            maps = conditional(layer.model, layer.params, Evidence({"v": maps}, present=present), "h")
            if isinstance(unit := layer.model.block("h").unit, Pooled):
                maps, present = unit.pool(maps), unit.pool(present[..., None].astype(float))[..., 0] > 0
        return maps, present


class Projection(nnx.Module):
    """(x ** power - mean) @ matrix, over the channels: it readies features for Gaussian units."""

    def __init__(self, mean: Array, matrix: Array, power: float = 1.0):
        self.mean, self.matrix, self.power = nnx.Param(jnp.asarray(mean)), nnx.Param(jnp.asarray(matrix)), power

    def __call__(self, maps: Array) -> Array:
        return (maps.astype(float) ** self.power - self.mean[...]) @ self.matrix[...]


class CPGDN(nnx.Module):
    """The convolutional point-wise gated deep network: a `convolutional_pgbm`, as (model, params), on a CDBN.

    With a CDBN of no layers, it gates features from elsewhere.
    """

    def __init__(self, below: CDBN, projection: Projection, gate: tuple[Term, Params], sweeps: int):
        self.below, self.projection, self.gate, self.sweeps = below, projection, _EnergyLayer(*gate), sweeps

    def __call__(self, maps: Array, present: Array) -> tuple[Array, Array]:
        """The probability that each top-level position is relevant, and which positions are present."""
        maps, present = self.below(maps, present)
        given = Evidence({"v": self.projection(maps)}, present=present)
        return mean_field(self.gate.model, self.gate.params, given, sweeps=self.sweeps)["z"][..., 0], present
