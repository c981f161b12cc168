"""What a trained classifier looks like."""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from pgbm_jax import plots
from pgbm_jax.classifiers import energies
from pgbm_jax.classifiers.classifier import Classifier
from pgbm_jax.energy import Evidence, Moments, conditional
from pgbm_jax.inference import gibbs_sweep, mean_field

_FILTERS_SHOWN = 60
_SAMPLING_SWEEPS, _INPAINTING_SWEEPS = (3, 100), 20


def filters(classifier: Classifier) -> Figure:
    """The strongest filters of each component. A component without hidden units shows its bias."""
    if classifier._is_convolutional:
        kernels = {"first convolution": classifier.params["network"]["layers"]["layers"]["0"]["kernel"]}
        kernels |= {"gate": classifier.energy[1]["component0"]["weights"]} if classifier.is_gated else {}
        return plots.filters({name: np.moveaxis(kernel[:, :, 0], -1, 0) for name, kernel in kernels.items()}, 8)
    params = classifier.energy[1]
    components = [part for name, part in sorted(params.items()) if name.startswith("component")] or [params]
    groups = {}
    for name, part in zip(_names(classifier), components, strict=True):
        stack = np.asarray(part["weights"]).T if "weights" in part else np.asarray(part["visible_bias"])[None]
        strongest = np.argsort(-stack.std(1))[:_FILTERS_SHOWN]
        groups[name if "weights" in part else f"{name} (bias)"] = _shaped(classifier, stack[strongest])
    return plots.filters(groups)


def switches(classifier: Classifier, x: np.ndarray) -> Figure:
    """Examples, their switch maps, and what the relevant component sees of them."""
    shares, shown = _shaped(classifier, classifier.switches(x)), _shown(classifier, classifier._rows(x))
    return plots.image_rows({"input": shown, "switches": shares, "gated input": shares * shown})


def samples(key: jax.Array, classifier: Classifier, x: np.ndarray) -> Figure:
    """Gibbs chains started at examples, early and late, and the input that each component then expects."""
    (model, params), start = classifier.energy, classifier._rows(x)
    point_wise = classifier._has_point_wise_switches
    means = [f"mean, {name}" for name in _names(classifier)] if point_wise else ["mean"]

    @jax.jit
    def draw(params: Any, sweeps: int) -> list[Any]:
        inferred = mean_field(model, params, {"v": start}, start=energies.first_switches(classifier.settings))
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
    (model, params), rows = classifier.energy, classifier._rows(x)
    known = np.asarray(jax.random.bernoulli(key, 2 / 3, rows.shape))
    start = energies.first_switches(classifier.settings)
    fill = jax.jit(lambda params, given: mean_field(model, params, given, sweeps=_INPAINTING_SWEEPS, start=start)["v"])
    filled = fill(params, Evidence({"v": rows}, {"v": known}))
    parts = {"input": rows, "a third hidden": rows * known, "inpainted": filled}
    return plots.image_rows({name: _shown(classifier, part) for name, part in parts.items()})


def _names(classifier: Classifier) -> list[str]:
    count = 2 if classifier._is_convolutional else len(classifier.settings.hidden)
    if not classifier.is_gated:
        return ["hidden units"]
    if classifier.settings.model == "imrbm" or count > 2:
        return [f"component {at}" for at in range(count)]
    return ["relevant", "irrelevant"]


def _shown(classifier: Classifier, rows: Any) -> np.ndarray:
    """Standardised values are drawn from -3 to 3."""
    rows = np.asarray(rows.mean if isinstance(rows, Moments) else rows)
    return _shaped(classifier, 0.5 + rows / 6 if "scaling" in classifier.params else rows)


def _shaped(classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, *classifier.input_shape)
