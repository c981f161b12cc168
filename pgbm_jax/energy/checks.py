"""Tests numerically that a user's term is affine in each inferred block. Otherwise it would fail silently."""

import concurrent.futures
import dataclasses
import functools
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy.blocks import Block
from pgbm_jax.energy.chromatic.colouring import colouring
from pgbm_jax.energy.terms import Bias, Coupling, Params, Term
from pgbm_jax.energy.units import Context, Gaussian

_ROWS = 2  # The fewest that show a sum over the batch.
_MOST_COLOURS = 16  # All-pairs graphs have a colour for each unit, so a sample must do.
_NOISE = 0.1  # Added to the initial parameters: zeros would hide any fault, and large ones may saturate.
_GRADIENT_TOLERANCE = 1e-3  # Relative, and well above the rounding of float32.
_ENERGY_TOLERANCE = 2e-2  # Wide enough for sums in bfloat16.
_ONLY_A_CONTEXT = "always give all of {name!r}, and train with Contrastive(model, context=({name!r},))."
_REMEDIES = (
    ", so samples and likelihoods would be wrong.\n"
    "- To join a block's units to each other, use pairwise, neighbours or affinity, or declare the term's `graphs`.\n"
    "- For the square of Gaussian units, read View.square.\n"
    "- Any other function, such as a network, may read only a context: " + _ONLY_A_CONTEXT
)
_NOT_AFFINE = "is not affine in the block {name!r}" + _REMEDIES
_OFF_ITS_GRAPH = "joins units of {name!r} that its graph does not, or is not affine in a single unit" + _REMEDIES
_UNDECLARED = "reads {name!r}, which its `blocks` leaves out. List every block that it reads."
_CONTEXT = "reads {name!r} as a context, which cannot be inferred: " + _ONLY_A_CONTEXT

_State = dict[str, tuple[np.ndarray, ...]]


def check_terms(model: Term, inferred: Collection[str], batch_rank: int, map_shape: tuple[int, ...]) -> None:
    """Refuses a model unless each of its terms is affine in each colour of the blocks that are to be inferred."""
    for path, leaf in model.leaves():
        found = dict.fromkeys(leaf.context_names, _CONTEXT)
        # The library's own terms are tested once and for all, with the same function.
        if not type(leaf).__module__.startswith("pgbm_jax."):
            found |= _cached_faults(TermKey(leaf), model.blocks, batch_rank, map_shape)
        if name := next((name for name in found if name in inferred), None):
            title = f"{'.'.join(path)!r} ({type(leaf).__name__})" if path else type(leaf).__name__
            raise ValueError(f"The term {title} {found[name].format(name=name)}")
    nonlinear = [leaf for _, leaf in model.leaves() if not isinstance(leaf, Bias | Coupling)]
    squared = {block.name for leaf in nonlinear for block in leaf.blocks}
    for block in model.blocks:
        if block.name in inferred and isinstance(block.unit, Gaussian) and block.name not in squared:
            raise ValueError(f"The Gaussian units of {block.name!r} have an infinite variance. Add a `precision` term.")


def faults(leaf: Term, blocks: tuple[Block, ...], batch_rank: int, map_shape: tuple[int, ...]) -> dict[str, str]:
    """For each block that cannot be inferred under a term, the reason. Each colour is moved between two points."""
    rng = np.random.default_rng(0)
    batch_shape = (_ROWS,) * batch_rank
    params = jax.tree.map(lambda start: _perturbed(rng, start), leaf.init(jax.random.key(0)))
    here, there = (
        {block.name: _point(rng, block, batch_shape + block.sized(map_shape)) for block in blocks} for _ in range(2)
    )
    if (shape := jax.eval_shape(leaf.energy, params, here).shape) != batch_shape:
        fault = f"gives energies of shape {shape} for a batch of shape {batch_shape}. Sum over the units' axes only."
        return {block.name: fault for block in leaf.blocks}

    @jax.jit
    def measure(params: Params, state: _State) -> tuple[Array, _State]:
        return jax.value_and_grad(lambda state: jnp.sum(leaf.energy(params, state), dtype=float))(state)

    energy, gradient = jax.device_get(measure(params, here))

    def is_nonlinear(name: str, moved: np.ndarray) -> bool:
        masks = [np.expand_dims(moved, tuple(range(batch_rank + moved.ndim - part.ndim, 0))) for part in here[name]]
        point = tuple(map(np.where, masks, there[name], here[name]))
        new_energy, new_gradient = jax.device_get(measure(params, {**here, name: point}))
        before, after = (_joined(map(np.multiply, masks, part[name])) for part in (gradient, new_gradient))
        if np.abs(after - before).max() > _GRADIENT_TOLERANCE * np.abs([before, after]).max():
            return True
        # A step or a stopped gradient leaves the slope as it was.
        changes = before * (_joined(point) - _joined(here[name]))
        scale = np.abs(changes).sum() + abs(energy) + abs(new_energy)
        return bool(abs(new_energy - energy - changes.sum()) > _ENERGY_TOLERANCE * scale)

    found = {
        block.name: _UNDECLARED for block in blocks if block not in leaf.blocks and _joined(gradient[block.name]).any()
    }
    for block in leaf.blocks:
        if block.name in leaf.context_names or isinstance(block.unit, Context):
            continue
        if any(is_nonlinear(block.name, mask) for mask in _colours(rng, leaf, block, map_shape)):
            found[block.name] = _OFF_ITS_GRAPH if block.name in leaf.graphs else _NOT_AFFINE
    if not found and not np.isfinite(energy):
        raise FloatingPointError(f"Its energy is {energy} at random parameters and states.")
    return found


@dataclasses.dataclass(frozen=True, eq=False)
class TermKey:
    """A term by its value, or by its identity if it holds arrays and so has no hash."""

    term: Term

    def _identity(self) -> Any:
        try:
            hash(self.term)
        except TypeError:
            return id(self.term)
        return self.term

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TermKey) and self._identity() == other._identity()


@functools.lru_cache(maxsize=128)
def _cached_faults(
    key: TermKey, blocks: tuple[Block, ...], batch_rank: int, map_shape: tuple[int, ...]
) -> dict[str, str]:
    # JAX traces each thread apart, so another one gets numbers even while this one is inside jit.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(faults, key.term, blocks, batch_rank, map_shape).result()
        except Exception as error:  # Such as a term that needs other parameters than its `init` gives.
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            kind = type(key.term).__name__
            warnings.warn(f"Whether the term {kind} is affine could not be checked. {cause}", stacklevel=2)
            return {}


def _perturbed(rng: np.random.Generator, start: Any) -> Any:
    if not jnp.issubdtype(jnp.result_type(start), jnp.floating):
        return start
    return np.asarray(np.asarray(start) + _NOISE * rng.standard_normal(jnp.shape(start)), jnp.result_type(start))


def _point(rng: np.random.Generator, block: Block, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Statistics that the units can have: their means under random inputs."""
    first, *rest = block.unit.neutral(shape)
    noise = rng.standard_normal(first.shape, np.float32)
    if isinstance(block.unit, Context):
        return (noise,)
    natural = (np.asarray(first) + 2 * noise, *rest)
    return tuple(np.asarray(part, np.float32) for part in jax.jit(block.unit.mean)(natural))


def _colours(rng: np.random.Generator, leaf: Term, block: Block, map_shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    if block.name not in leaf.graphs:
        yield np.ones(block.sized(map_shape), bool)
        return
    found = colouring((leaf.graphs[block.name],), block.sized(map_shape))
    for colour in rng.permutation(found.count)[:_MOST_COLOURS]:
        yield found.colours == colour


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])
