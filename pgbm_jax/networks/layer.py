"""How one convolutional energy is trained as a layer of a stack."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from scipy.special import logit

from pgbm_jax import learning
from pgbm_jax.energy import Bernoulli, Block, Evidence, Gaussian, Pooled, Term
from pgbm_jax.energy.terms import Bias, Conv, Params, Precision
from pgbm_jax.learning.training_stage import TrainingStage

_MAPS_FOR_MOMENTS = 300  # Each map has many positions, so a sample gives a channel's moments well enough.
_START_DEVIATION = 0.6  # Of a hidden unit's input at the start: filters differ, and no unit saturates.
_SPARSITY_GAIN = 20.0  # Activations are a few hundredths, so at a gain of 1 the penalty would hardly act.
_LEAST_MOMENT = 1e-3  # Keeps the start finite for a channel that is constant.


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """A layer for `CDBN.fit` or `CPGDN.fit` to train. The defaults suit inputs in [0, 1], or of about unit variance.

    Attributes:
        model: A `convolutional_rbm` or `convolutional_pgbm`, or your own energy with their names for the blocks.
        epochs: Passes over the maps.
        batch_size: Maps for each update.
        learning_rate: Adam's first rate, which falls to zero as a cosine.
        weight_decay: The decay of the filters.
        activity: The share of its pools in which a filter should be on.
        sweeps: Mean-field sweeps, if the layer is gated.
        training: A recipe's own `TrainingStage`, in place of the epochs, the batch size, the rate and the decay.
        objective: Replaces CD-1 with its sparsity target, and the loss on any hints.
        optimiser: Takes the place of Adam and the decay.
        start: The first parameters. By default they come from `initial_params`.
        name: The name of its stage. By default "layer-1", "layer-2" and so on, and "gate".
    """

    model: Term
    _: dataclasses.KW_ONLY
    epochs: int = 20
    batch_size: int = 10
    learning_rate: float = 0.02
    weight_decay: float = 1e-4
    activity: float = 0.15
    sweeps: int = 3
    training: TrainingStage | None = None
    objective: learning.Objective | None = None
    optimiser: optax.GradientTransformation | None = None
    start: Params | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.model.block("v").map_rank not in (1, 2):
            raise ValueError(
                "A layer must be convolutional: 'v' needs the shape (None, None, channels) or (None, channels)."
            )
        if not 0 < self.activity < 1:
            raise ValueError(f"A layer's activity must lie between 0 and 1, not at {self.activity}.")

    def fit(self, key: Array, data: Evidence, stages: learning.Stages | None = None) -> Params:
        """Trains this layer alone, and returns its parameters.

        Args:
            key: Decides the start, the order of the maps and every sample.
            data: The maps as "v", of shape [count, height, width, channels], with `present` if they are padded.
                Switches that it has as "z" are hints, which the gate learns to repeat.
            stages: Supplies the monitor.
        """
        stage = self.training or TrainingStage(
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
        )
        return learning.train(
            key,
            self.chosen_objective(is_hinted="z" in data.values),
            self.optimiser or stage.descent(self.model, len(data.values["v"])),
            self.initial_params(key, data) if self.start is None else self.start,
            data,
            epochs=stage.epochs,
            batch_size=stage.batch_size,
            monitor=(stages or learning.Stages()).monitor(self.name or "layer", stage.epochs),
        )

    def initial_params(self, key: Array, data: Evidence) -> Params:
        """Visible terms that match each channel's moments, and random filters whose units are as active as wanted."""
        params = self.params_for_moments(key, *self._moments(data))
        return jax.tree.map(lambda array: np.asarray(array, np.float32), params)

    def params_for_moments(self, key: Array, mean: np.ndarray, variance: np.ndarray) -> Params:
        """`initial_params` for a given mean and variance of each channel. The key may be traced."""
        filters = {}

        def with_inputs(term: Term, params: Params) -> Params:
            if isinstance(term, Conv) and term.source.block.name == "v":
                deviation = term.size ** (term.source.block.map_rank / 2) * math.sqrt(variance.sum())
                filters[term.target.block] = params * _START_DEVIATION / ((term.scale or 1) * deviation)
                return filters[term.target.block]
            if isinstance(term, Precision) and term.view.block.name == "v":
                return np.log(np.maximum(1 / variance - term.floor, _LEAST_MOMENT))
            if isinstance(term, Bias) and term.view.block.name == "v":
                if isinstance(term.view.block.unit, Gaussian):
                    return mean / variance
                if isinstance(term.view.block.unit, Bernoulli):
                    return logit(mean.clip(_LEAST_MOMENT, 1 - _LEAST_MOMENT))
            return params

        def with_activity(term: Term, params: Params) -> Params:
            if isinstance(term, Bias) and (block := term.view.block) in filters:
                mean_input = (filters[block] * mean[:, None]).reshape(-1, *block.fixed_shape).sum(0)
                return logit(self.activity) - math.log(_pool_size(block)) - mean_input
            return params

        terms = self.model.map_leaves(lambda term: term)
        return jax.tree.map(with_activity, terms, jax.tree.map(with_inputs, terms, self.model.init(key)))

    def _moments(self, data: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and variance, over the positions that are present in a sample of the maps."""
        maps = data.values["v"]
        chosen = slice(None, None, math.ceil(len(maps) / _MAPS_FOR_MOMENTS))
        sample = np.asarray(maps[chosen], np.float32)
        rows = sample.reshape(-1, maps.shape[-1]) if data.present is None else sample[data.present[chosen]]
        if not np.isfinite(rows).all() or not rows.size:
            raise ValueError("A layer's maps must have some positions that are present, and only finite values there.")
        if isinstance(self.model.block("v").unit, Bernoulli) and not -1e-3 <= rows.min() <= rows.max() <= 1 + 1e-3:
            raise ValueError(
                f"Binary inputs need values in [0, 1], and these maps run from {rows.min():.3g} to {rows.max():.3g}. "
                "Scale them, or give the layer visible=Gaussian()."
            )
        return rows.mean(0, float), np.maximum(rows.var(0, float), _LEAST_MOMENT)

    def chosen_objective(self, is_hinted: bool = False) -> learning.Objective:
        """`objective`, or by default sparse CD-1, plus `SwitchGuidance` if there are hints."""
        if self.objective:
            return self.objective
        hidden = hidden_blocks(self.model)
        target = self.activity / (_pool_size(self.model.block(hidden[0])) if hidden else 1)
        generative = sparse_contrastive(self.model, self.sweeps, target, _SPARSITY_GAIN)
        if is_hinted:
            guidance = learning.SwitchGuidance(self.model, learning.MeanField(self.sweeps))
            return learning.combine((1, generative), (1, guidance))
        return generative


class EnergyModule(nnx.Module):
    """An energy whose parameters are Flax variables.

    Attributes:
        model: The energy.
    """

    def __init__(self, model: Term, params: Params):
        self.model = model
        self.variables = nnx.data(jax.tree.map(lambda array: nnx.Param(jnp.asarray(array, float)), params))

    @property
    def params(self) -> Params:
        """The parameters, as `inference` and `save_model` take them."""
        return jax.tree.map(lambda variable: variable[...], self.variables, is_leaf=lambda x: isinstance(x, nnx.Param))


def sparse_contrastive(model: Term, sweeps: int, target: float, gain: float = 1.0) -> learning.Objective:
    """CD-1 (Hinton, 2002), with the sparsity penalty of Lee, Ekanadham and Ng (2007) on the `hidden_blocks`."""
    # Pooled probabilities are grey, so they are compared with probabilities and not with binary samples.
    mean_of = ("v",) if isinstance(model.block("v").unit, Bernoulli) else ()
    hidden = hidden_blocks(model)
    sparsity = learning.Sparsity(hidden, target, gain) if hidden else None
    return learning.Contrastive(model, learning.MeanField(sweeps), learning.ContrastiveDivergence(1, mean_of), sparsity)


def hidden_blocks(model: Term) -> tuple[str, ...]:
    """The names of the blocks that have filters and a bias. A gate's relevant one comes first."""
    terms = [term for _, term in model.leaves()]
    filtered = {term.target.block.name for term in terms if isinstance(term, Conv)}
    return tuple(sorted(filtered & {term.view.block.name for term in terms if isinstance(term, Bias)}))


def _pool_size(block: Block) -> int:
    return block.unit.size**2 if isinstance(block.unit, Pooled) else 1
