"""The posterior of cellwise outliers: a switch for each observed unit, which is integrated out where it is off."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from pgbm_jax.energy import Moments, Term, validation
from pgbm_jax.energy.evidence import Evidence, Given, as_evidence, by_name
from pgbm_jax.energy.floats import as_floats
from pgbm_jax.energy.terms import Params
from pgbm_jax.energy.units import Value
from pgbm_jax.inference._jump_chain import LOG_ZERO, JumpChain, Rows
from pgbm_jax.inference._layout import Layout, is_real

_ENTRIES_AT_ONCE = 80_000  # In each array of a chain, so that they stay in a processor's cache.
_LEAST_ROWS = 32  # With fewer, the overhead of NumPy's calls outweighs the cache.
_THREADS = min(os.cpu_count() or 1, 8)  # The chains hold the interpreter's lock between NumPy's calls.


class Doubts(NamedTuple):
    """What `doubt` finds, by block name.

    Attributes:
        sound: The probability that each unit's seen value is its true one. It is 0 where there is none.
        expected: Each unit's expected true value if the seen one is wrong, with `Moments` for Gaussian units.
        draw: One sample of all true values, and of the mixture's unit.
    """

    sound: dict[str, np.ndarray]
    expected: dict[str, Value]
    draw: dict[str, np.ndarray]


def doubt(
    key: Array,
    model: Term,
    params: Params,
    given: Given,
    alternatives: Mapping[str, Any],
    *,
    mixture: str | None = None,
    jumps: int = 30,
    same_noise: bool = False,
) -> Doubts:
    """Infers which observed values the model explains, and which are better put down to an irrelevant component.

    The model describes true values. A switch that is on shows its unit's true value, and one that is off shows a draw
    from the irrelevant component. So P(on | the other switches) = p / (p + a), where p is the model's density of the
    seen value given the other units that are on, and a is its alternative. Gaussian units that are off or unknown are
    integrated out exactly. The switches are sampled by a continuous-time Markov chain with locally balanced rates
    (Zanella, 2020), and each state is weighted by its holding time. It runs on the host, and not under `jax.jit`.

    Args:
        key: Decides the chains.
        model: An energy of pairs of units, given the mixture's. They are Gaussian, or have a few states.
        params: Its parameters.
        given: The seen values [rows, ...], or `Evidence`. Other units are inferred.
        alternatives: For each unit of some blocks, the log of a: the prior odds that it is wrong, times the irrelevant
            component's density of its seen value. The units of other blocks are never doubted.
        mixture: The name of a single categorical unit, which is summed out.
        jumps: Several times the wrong values in a row. At 0 the gate is open: each unit is judged given all others.
        same_noise: Gives every row the same random numbers, so that its result does not depend on its batch.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import energy, inference
        >>> model, alike = energy.quadratic(energy.Block("v", energy.Gaussian(), (3,))), 30 * np.eye(3) - 9.9
        >>> seen, alternatives = {"v": np.array([[1.0, -2.0, 1.0]])}, {"v": np.full((1, 3), -5.0)}
        >>> inference.doubt(jax.random.key(0), model, alike, seen, alternatives).sound["v"].round().tolist()
        [[1.0, 0.0, 1.0]]
    """
    layout = Layout(model, mixture)
    evidence = as_evidence(given)
    alternatives = {name: as_floats(logs) for name, logs in by_name(alternatives, "alternatives").items()}
    _check_inputs(model, params, evidence, alternatives, mixture, jumps)
    rows = len(next(iter(evidence.values.values())))
    known = layout.by_entry({name: (evidence.known or {}).get(name, True) for name in evidence.values}, False, rows) > 0
    seen = np.where(known, layout.entries(evidence.values, rows), layout.entries({}, 1))
    alternative = np.where(known, layout.by_entry(alternatives, LOG_ZERO, rows), 0).clip(LOG_ZERO).astype(np.float32)
    if not (alternative < np.inf).all():
        raise ValueError("The alternatives of known units are logs of densities, and cannot be NaN or +inf.")
    expansion = layout.expansion(validation.float_params(model, params))
    at_once = max(_ENTRIES_AT_ONCE // expansion.field.size, _LEAST_ROWS)
    seed = np.asarray(jax.random.key_data(key)).tolist()

    def walk(first: int) -> tuple[np.ndarray, ...]:
        own = Rows(*(np.ascontiguousarray(array[first : first + at_once].T) for array in (seen, known, alternative)))
        rng = np.random.default_rng([*seed, 0 if same_noise else first])
        width = 1 if same_noise else own.seen.shape[1]
        chain = JumpChain(layout, expansion, own, jumps, rng.standard_normal((layout.reals, width), np.float32))
        return chain.run(rng.random((chain.steps, 3, width), np.float32))

    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = list(pool.map(walk, range(0, rows, at_once)))
    means, draw, component = (np.concatenate(parts, -1) for parts in zip(*chunks, strict=True))
    expected, squares = (layout.values((moment / means[0]).T) for moment in means[1:])
    real = [block.name for block in layout.blocks if is_real(block)]
    return Doubts(
        layout.by_block((1 - means[0].T).clip(0, 1) * known),
        expected | {name: Moments(expected[name], squares[name]) for name in real},
        layout.values(draw.T)
        | ({mixture: np.eye(len(expansion.level), dtype=np.float32)[component]} if mixture else {}),
    )


def _check_inputs(
    model: Term, params: Params, evidence: Evidence, alternatives: Mapping[str, Any], mixture: str | None, jumps: int
) -> None:
    validation.blocks_by_name(model, alternatives)
    if mixture in evidence.values or mixture in alternatives:
        raise ValueError(f"The mixture {mixture!r} is summed out, so it cannot be given.")
    if not evidence.values:
        raise ValueError("There is nothing to doubt: give the values of some block.")
    if unseen := sorted(set(alternatives).difference(evidence.values)):
        raise ValueError(f"Block {unseen[0]!r} has alternatives but no values.")
    if jumps < 0:
        raise ValueError(f"The number of jumps cannot be negative, and is {jumps}.")
    validation.check_batch(model, params, evidence)
