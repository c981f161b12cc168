"""Restoring cluttered examples under the robust form of an energy.

`restore` checks its input, and hands discrete units to `levels` and Gaussian units to `reals`.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy.clutter import Emission
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import by_name
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.real_emission import RealEmission
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Moments, Value
from pgbm_jax.energy.validation import check_counts
from pgbm_jax.inference.restoring.levels import restore_levels
from pgbm_jax.inference.restoring.reals import restore_reals
from pgbm_jax.inference.restoring.result import Restored

GIBBS_SWEEPS = 32
_REAL_SWEEPS = 24


def restore(
    key: Array,
    model: Term,
    params: Params,
    x: Any,
    given: Mapping[str, Value] | None = None,
    *,
    sweeps: int | None = None,
    chains: int = 1,
    mean: Value | None = None,
) -> Restored:
    """Removes the clutter from a batch, and fills in what it hid.

    Discrete units are sampled. A chain hardly ever moves between clutter in front and behind, so each depth gets
    chains of its own, and is weighted by their mean-field bounds on its evidence. Gaussian units are not sampled:
    they are integrated out, Gaussian hidden units are solved for together, and a mixture's components compete.
    An example's result does not depend on the rest of its batch.

    Args:
        key: Decides every draw.
        model: What `energy.robust` returns.
        params: Its parameters.
        x: A batch of numbers, or of one-hot categories. Numbers lie within the model's span, unless its units are
            Gaussian. NaN marks what is missing. A model with an `image_shape` takes images, or the flat rows of its
            clean block.
        given: Any other blocks that are known, for each example or for all: a label, a context, or the "depth", which
            is [1, 0] for clutter in front and [0, 1] for clutter behind. Gaussian units also take their "cover".
        sweeps: The length of a chain, whose second half is averaged. By default 32, or 24 for Gaussian units.
        chains: The chains at each depth. For Gaussian units these are starts, each of which ignores another stretch
            of the example at first. Several help where a smooth signal has long bursts or dropouts.
        mean: The clean block's mean over the training set, in the values that the clean model learned from. Chains
            that start from it find the input sooner.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import energy, inference
        >>> model = energy.robust(energy.bias(energy.Block("v", energy.Bernoulli(), (4,)), initial=9), levels=2)
        >>> key = jax.random.key(0)
        >>> inference.restore(key, model, model.init(key), [[1, 0, np.nan, 1]]).values.round().tolist()
        [[1.0, 1.0, 1.0, 1.0]]
    """
    emission = dict(getattr(model, "parts", ())).get("emission")
    if not isinstance(emission, Emission | RealEmission):
        raise ValueError("restore needs the robust form of a model, as energy.robust makes it.")
    if sweeps is None:
        sweeps = GIBBS_SWEEPS if isinstance(emission, Emission) else _REAL_SWEEPS
    check_counts(sweeps=sweeps, chains=chains)
    x = as_floats(x) if isinstance(x, jax.core.Tracer) else np.asarray(x, np.float32)
    images = _unflattened(emission, x)
    _check(emission, images)
    given = by_name(given, "given")
    if taken := given.keys() & {emission.seen.name, emission.clean.name}:
        raise ValueError(f"restore takes the examples as x, so {min(taken)!r} cannot be given too.")
    context = {emission.seen.name: jnp.zeros_like(images)} if isinstance(emission, RealEmission) else {}
    known = Conditioned(model, params, {**given, **context})
    if known.batch_shape not in ((), (len(x),)):
        raise ValueError(f"given needs a value for each of the {len(x)} examples, and has {known.batch_shape}.")
    known.batch_shape = (len(x),)
    given = known.expectations(
        {name: known.settle(name, seen) for name, seen in known.observed.items() if name in given}
    )
    mean = as_floats(mean.mean if isinstance(mean, Moments) else mean)
    if isinstance(emission, Emission):
        found = restore_levels(model, emission, chains, sweeps, key, known.params, mean, images, given)
    else:
        found = restore_reals(model, chains, sweeps, known.params, mean, images, given)
    units = x.shape if emission.is_numeric else x.shape[:-1]
    return found._replace(values=found.values.reshape(x.shape), switches=found.switches.reshape(units))


def _unflattened(emission: Emission | RealEmission, x: Any) -> Any:
    """Reshapes flat rows of the clean block to the images over which the switches are coupled."""
    event_shape = () if emission.is_numeric else emission.seen.unit.event_shape
    if emission.image_shape and x.shape[1:] == emission.clean.shape + event_shape:
        return x.reshape(len(x), *emission.image_shape, *event_shape)
    return x


def _check(emission: Emission | RealEmission, x: Any) -> None:
    wanted = emission.seen.shape + (() if emission.is_numeric else emission.seen.unit.event_shape)
    if x.ndim != len(wanted) + 1 or any(size not in (None, own) for size, own in zip(wanted, x.shape[1:], strict=True)):
        sides = " Reshape it: None stands for an image's side, or a signal's length." * (None in wanted)
        raise ValueError(f"x needs one axis of examples before the shape {wanted}, and has the shape {x.shape}.{sides}")
    units = x.shape[1 : 1 + len(emission.seen.shape)]
    if not emission.clean.map_rank and np.prod(units) != np.prod(emission.clean.sized(())):
        raise ValueError(f"Examples of the shape {units} do not fit the clean block's {emission.clean.shape}.")
    if isinstance(x, np.ndarray) and np.isinf(x).any():
        raise ValueError("x holds infinite values. Mark them as missing, with NaN.")
    if isinstance(x, np.ndarray) and isinstance(emission, Emission):
        low, high = emission.span if emission.is_numeric else (0, 1)
        if ((x < low) | (x > high)).any():
            raise ValueError(f"x must lie in [{low}, {high}], and runs from {np.nanmin(x)} to {np.nanmax(x)}.")
        if not emission.is_numeric and (np.abs(x.sum(-1) - 1) > 1e-3).any():
            raise ValueError("Categories must be one-hot, or NaN where they are missing.")
