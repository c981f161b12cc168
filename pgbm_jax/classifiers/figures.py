"""What a trained classifier looks like."""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from pgbm_jax import plots
from pgbm_jax.classifiers.classifier import Classifier
from pgbm_jax.energy import Block, Evidence, Moments, Switch, View, conditional
from pgbm_jax.energy.terms import Bias, Conv, Dense, params_at
from pgbm_jax.inference import gibbs_sweep, mean_field

_FILTERS_SHOWN = 60
_SAMPLING_SWEEPS = (3, 100)  # Near the data, and after the chain has had time to drift.
_INPAINTING_SWEEPS = 20
_SHARE_KNOWN = 2 / 3
_DEVIATIONS_SHOWN = 3  # Standardised values are drawn from this far below the mean to this far above.


def filters(classifier: Classifier) -> Figure:
    """The strongest filters of each component. A component without hidden units shows its bias."""
    read_out = classifier.parts.read_out
    groups = read_out.filters(classifier.params.get(read_out.slot))
    if classifier.parts.features.has_energy:
        groups |= _input_filters(classifier)
    return plots.filters(groups or {"none": np.zeros((1, 1, 1))}, 8 if classifier.parts.features.on_images else 10)


def switches(classifier: Classifier, x: np.ndarray) -> Figure:
    """Examples, their switch maps, and what the relevant component sees of them."""
    shown = _shown(classifier, classifier.inputs(x))
    if classifier.parts.features.restores:
        _, shares, restored = classifier.explain(x)
        shares, restored = classifier.preprocessor.laid_out(shares), classifier.preprocessor.apply(restored)
        return plots.image_rows({"input": shown, "switches": shares, "restored": restored})
    shares = classifier.preprocessor.laid_out(classifier.switches(x))
    return plots.image_rows({"input": shown, "switches": shares, "gated input": shares * shown})


def samples(key: jax.Array, classifier: Classifier, x: np.ndarray) -> Figure:
    """Gibbs chains started at examples, early and late, and the input that each component then expects."""
    model, params = classifier.energy
    start = classifier.inputs(x)
    point_wise = is_point_wise(classifier)
    means = [f"mean, {name}" for name in _component_names(classifier)] if point_wise else ["mean"]

    @jax.jit
    def draw(params: Any, sweeps: int) -> list[Any]:
        inferred = mean_field(model, params, {"v": start}, start=classifier.parts.features.first_switches)
        state = gibbs_sweep(key, model, params, inferred, sweeps=sweeps)
        states = [{**state, "z": 0 * state["z"] + z} for z in np.eye(len(means))] if point_wise else [state]
        return [state["v"], *(conditional(model, params, one, "v") for one in states)]

    rows = {"start": start}
    for sweeps in _SAMPLING_SWEEPS:
        drawn = zip(["sample", *means], draw(params, sweeps), strict=True)
        rows |= {f"sweep {sweeps}: {name}": row for name, row in drawn}
    return plots.image_rows({name: _shown(classifier, row) for name, row in rows.items()})


def inpainting(key: jax.Array, classifier: Classifier, x: np.ndarray) -> Figure:
    """Examples with a random third of their values hidden, and the model's expectation of those."""
    model, params = classifier.energy
    rows = classifier.inputs(x)
    known = np.asarray(jax.random.bernoulli(key, _SHARE_KNOWN, rows.shape))
    start = classifier.parts.features.first_switches
    fill = jax.jit(lambda params, given: mean_field(model, params, given, sweeps=_INPAINTING_SWEEPS, start=start)["v"])
    filled = fill(params, Evidence({"v": rows}, {"v": known}))
    parts = {"input": rows, "a third hidden": rows * known, "inpainted": filled}
    return plots.image_rows({name: _shown(classifier, part) for name, part in parts.items()})


def is_point_wise(classifier: Classifier) -> bool:
    """Whether each input has a switch of its own."""
    return classifier.is_gated and classifier.parts.features.has_energy and bool(classifier.energy[0].block("z").shape)


def _input_filters(classifier: Classifier) -> dict[str, np.ndarray]:
    """Terms are known by their kind and their blocks, since a user's energy names its parameters freely."""
    model, params = classifier.energy
    names = _component_names(classifier)
    shown = {}
    for path, term in model.leaves():
        array = params_at(params, path)
        match term:
            case Conv(View(Block("v"), component=at)):
                shown[at] = names[at], np.moveaxis(array[:, :, 0], -1, 0)
            case Dense(View(Block("v"), component=at)):
                stack = np.asarray(array).T
                shown[at] = names[at], _shaped(classifier, stack[np.argsort(-stack.std(1))[:_FILTERS_SHOWN]])
            case Bias(View(Block("v"), component=at)) if at not in shown and not classifier.parts.features.on_images:
                shown[at] = f"{names[at]} (bias)", _shaped(classifier, np.asarray(array))
    return dict(shown.values())


def _component_names(classifier: Classifier) -> list[str]:
    states = [block.unit.states for block in classifier.energy[0].blocks if isinstance(block.unit, Switch)]
    if states == [2] and is_point_wise(classifier):
        return ["relevant", "irrelevant"]
    return [f"component {at}" for at in range(max(states))] if states else ["hidden units"]


def _shown(classifier: Classifier, rows: Any) -> np.ndarray:
    rows = np.asarray(rows.mean if isinstance(rows, Moments) else rows)
    is_standardised = classifier.parts.features.is_gaussian
    return _shaped(classifier, (1 + rows / _DEVIATIONS_SHOWN) / 2 if is_standardised else rows)


def _shaped(classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, *classifier.input_shape)
