"""The convolutional deep belief network, and the gated one. Each layer is an energy, trained greedily by itself.

The CDBN and its probabilistic max-pooling are from Lee, Grosse, Ranganath and Ng (ICML 2009), and the CPGDN is from
Sohn, Zhou, Lee and Lee (ICML 2013).
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from pgbm_jax.energy import Evidence, Pooled, Term, conditional
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import map_rows, mean_field
from pgbm_jax.learning import Stages
from pgbm_jax.networks.layer import EnergyModule, Layer
from pgbm_jax.networks.projection import Projection

Maps = Array | np.ndarray
_RAREST = 1e-6  # Below this, one less a probability is mostly rounding, which a temperature would magnify.


class CDBN(nnx.Module):
    """A stack of `convolutional_rbm`s, given as (model, params), each on the pooled output of the one before.

    Attributes:
        layers: From the bottom up, each with its `model` and `params`.
    """

    def __init__(self, layers: Sequence[tuple[Term, Params]]):
        self.layers = nnx.List([EnergyModule(*layer) for layer in layers])

    @classmethod
    def fit(
        cls,
        key: Array,
        layers: Sequence[Layer | Term],
        maps: Maps,
        present: Maps | None = None,
        *,
        stages: Stages | None = None,
    ) -> "CDBN":
        """Trains a stack greedily: each layer on the pooled probabilities of the trained layers below it.

        Args:
            key: Decides the starts and every sample. A layer's result does not depend on the layers above it.
            layers: From the bottom up, each a `Layer`, or just its model to take the defaults.
            maps: The inputs, of shape [count, height, width, channels].
            present: Which positions are not padding, of shape [count, height, width].
            stages: Supplies a monitor for each layer. A `Workdir` saves and resumes them.

        Returns:
            The trained network.

        Example:
            >>> import jax, numpy as np
            >>> from pgbm_jax import models, networks
            >>> maps = np.random.default_rng(0).random((10, 8, 8, 1))
            >>> layer = networks.Layer(models.convolutional_rbm(1, 4, size=3, pool=2), epochs=1)
            >>> features, present = networks.CDBN.fit(jax.random.key(0), [layer], maps)(maps)
            >>> features.shape
            (10, 4, 4, 4)
        """
        plans = [_as_layer(layer, f"layer-{at + 1}") for at, layer in enumerate(layers)]
        maps, present = _checked(maps, present)
        _check_channels([plan.model for plan in plans], maps.shape[-1])
        trained: list[tuple[Term, Params]] = []
        for at, plan in enumerate(plans):
            if trained:
                maps, present = CDBN(trained[-1:]).transform(maps, present, plan.batch_size)
            params = plan.fit(jax.random.fold_in(key, at), Evidence({"v": maps}, present=present), stages)
            trained.append((plan.model, params))
        return cls(trained)

    def __call__(self, maps: Array, present: Array | None = None) -> tuple[Array, Array]:
        """The top layer's pooled probabilities, and which of their positions are present.

        Maps have shape [batch, height, width, channels], and each pool divides their sides, rounding up.
        """
        present = jnp.ones(maps.shape[:-1], bool) if present is None else present
        for layer in self.layers:
            maps = conditional(layer.model, layer.params, Evidence({"v": maps}, present=present), "h")
            if isinstance(unit := layer.model.block("h").unit, Pooled):
                maps = unit.pool(maps)
                present = unit.pool(present[..., None].astype(float))[..., 0] > 0
        return maps, present

    def transform(self, maps: Maps, present: Maps | None = None, chunk_size: int = 20) -> tuple[np.ndarray, np.ndarray]:
        """As a call, for any number of maps: it works on `chunk_size` at a time, and returns NumPy arrays."""
        rows = _checked(maps, present)
        return map_rows(lambda chunk: _apply(self, *chunk), rows, chunk_size) if len(self.layers) else rows


class CPGDN(nnx.Module):
    """The convolutional point-wise gated deep network: a `convolutional_pgbm`, as (model, params), on a CDBN.

    With a CDBN of no layers, it gates features from elsewhere.

    Attributes:
        below: The CDBN.
        projection: Maps the CDBN's channels to the gate's. With None, the gate reads the pooled maps as they are.
        gate: The top layer, with its `model` and `params`.
        sweeps: The gate's mean-field sweeps.
        temperature: The output is 1 - P(irrelevant) ** (1 / temperature), which above 1 saturates later.
    """

    def __init__(
        self,
        below: CDBN,
        projection: Projection | None,
        gate: tuple[Term, Params],
        sweeps: int,
        temperature: float = 1.0,
    ):
        self.below = below
        self.projection = projection
        self.gate = EnergyModule(*gate)
        self.sweeps = sweeps
        self.temperature = temperature

    @classmethod
    def fit(
        cls,
        key: Array,
        below: CDBN | Sequence[Layer | Term],
        gate: Layer | Term,
        maps: Maps,
        present: Maps | None = None,
        *,
        projection: Projection | Callable[[np.ndarray, np.ndarray], Projection] | None = None,
        hints: Maps | None = None,
        stages: Stages | None = None,
    ) -> "CPGDN":
        """Trains the layers below as `CDBN.fit` does, and then the gate on their output.

        Args:
            key: Decides the starts and every sample.
            below: Layers to train, or a CDBN that is trained already and stays as it is.
            gate: A `Layer` with a `convolutional_pgbm`, or just that model to take the defaults.
            maps: The inputs, of shape [count, height, width, channels].
            present: Which positions are not padding, of shape [count, height, width].
            projection: Goes between the CDBN and the gate. A function makes it from the CDBN's (maps, present).
            hints: For a gate of two components, at the size of the CDBN's output, [count, rows, columns]: 1 where a
                position is relevant, 0 where it is not, and NaN where that is unknown. Without hints, only the gate's
                start and sizes decide which component becomes the relevant one.
            stages: Supplies a monitor for each layer.

        Returns:
            The trained network.

        Example:
            >>> import jax, numpy as np
            >>> from pgbm_jax import models, networks
            >>> maps = np.random.default_rng(0).random((10, 4, 4, 2))
            >>> gate = networks.Layer(models.convolutional_pgbm(2, (3, 0), size=1), epochs=1, sweeps=1)
            >>> switches, present = networks.CPGDN.fit(jax.random.key(0), [], gate, maps)(maps)
            >>> switches.shape
            (10, 4, 4)
        """
        plan = _as_layer(gate, "gate")
        maps, present = _checked(maps, present)
        # Mistakes are refused before any layer trains.
        layers: Any = below.layers if isinstance(below, CDBN) else below
        models = [layer if isinstance(layer, Term) else layer.model for layer in layers]
        _check_channels(models if projection is not None else [*models, plan.model], maps.shape[-1])
        switches, known = _hinted_switches(plan.model, hints, _top_shape(models, present.shape))

        if not isinstance(below, CDBN):
            below = CDBN.fit(key, below, maps, present, stages=stages)
            key = jax.random.fold_in(key, len(models))
        maps, present = below.transform(maps, present, plan.batch_size)
        if projection is not None and not isinstance(projection, Projection):
            projection = projection(maps, present)
        if projection is not None:
            maps = projection.transform(maps, present, plan.batch_size)
            _check_channels([plan.model], maps.shape[-1])
        params = plan.fit(key, Evidence({"v": maps, **switches}, known, present), stages)
        return cls(below, projection, (plan.model, params), plan.sweeps)

    def __call__(self, maps: Array, present: Array | None = None) -> tuple[Array, Array]:
        """The probability that each top-level position is relevant, [batch, rows, columns], and which are present."""
        maps, present = self.below(maps, present)
        given = Evidence({"v": maps if self.projection is None else self.projection(maps, present)}, present=present)
        switches = mean_field(self.gate.model, self.gate.params, given, sweeps=self.sweeps)["z"]
        irrelevant = switches[..., 1:].sum(-1).clip(_RAREST)
        return (1 - irrelevant ** (1 / self.temperature)) * present, present

    def transform(self, maps: Maps, present: Maps | None = None, chunk_size: int = 20) -> tuple[np.ndarray, np.ndarray]:
        """As a call, for any number of maps: it works on `chunk_size` at a time, and returns NumPy arrays."""
        return map_rows(lambda chunk: _apply(self, *chunk), _checked(maps, present), chunk_size)


@jax.jit
def _apply(network: Any, *inputs: Array) -> Any:
    return network(*inputs)


def _as_layer(layer: Layer | Term, name: str) -> Layer:
    plan = layer if isinstance(layer, Layer) else Layer(layer)
    return dataclasses.replace(plan, name=plan.name or name)


def _checked(maps: Maps, present: Maps | None) -> tuple[np.ndarray, np.ndarray]:
    maps = np.asanyarray(maps)  # A memory map stays one, and is streamed.
    if maps.ndim != 4 or not maps.size:
        raise ValueError(f"The maps need the shape [count, height, width, channels], not {maps.shape}.")
    present = np.ones(maps.shape[:3], bool) if present is None else np.asarray(present, bool)
    if present.shape != maps.shape[:3]:
        raise ValueError(f"present needs the maps' shape {maps.shape[:3]}, not {present.shape}.")
    return maps, present


def _check_channels(models: Sequence[Term], channels: int) -> None:
    """Each model must read what the one below it gives."""
    for at, model in enumerate(models):
        if model.block("v").map_rank != 2:
            raise ValueError("A stack reads images, so its layers must be convolutional, on (None, None, channels).")
        given = models[at - 1].block("h").fixed_shape[0] if at else channels
        if (wanted := model.block("v").fixed_shape[0]) != given:
            raise ValueError(f"A layer reads {wanted} channels, and what lies below it has {given}.")


def _top_shape(models: Sequence[Term], shape: tuple[int, ...]) -> tuple[int, ...]:
    units = [model.block("h").unit for model in models]
    stride = math.prod(unit.size for unit in units if isinstance(unit, Pooled))
    return shape[0], math.ceil(shape[1] / stride), math.ceil(shape[2] / stride)


def _hinted_switches(
    model: Term, hints: Maps | None, shape: tuple[int, ...]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The values and the masks that hints add to the gate's evidence."""
    states = model.block("z").unit.cardinality
    if hints is None:
        return {}, {}
    hints = np.asarray(hints, np.float32)
    known = ~np.isnan(hints)
    if states != 2 or hints.shape != shape or not np.isin(hints[known], (0, 1)).all():
        raise ValueError(
            f"Hints need a gate of two components, the shape {shape} of its maps, and only the values 0, 1 and NaN. "
            f"These have the shape {hints.shape}."
        )
    return {"z": np.stack([hints == 1, hints == 0], -1)}, {"z": known}
