"""A term that joins every unit of some blocks to every other, with weights that a mixture's unit may choose."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgbm_jax.energy import products
from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.chromatic.adjacency import unfolded
from pgbm_jax.energy.chromatic.dense_fields import dense_field
from pgbm_jax.energy.chromatic.local_fields import ByTile, LocalField, Sweeping
from pgbm_jax.energy.evidence import on_host
from pgbm_jax.energy.terms import Bias, Coupling, Params, Precision, Term, checked, flat_trailing, params_at
from pgbm_jax.energy.topology import AllPairs, Graph
from pgbm_jax.energy.units import Categorical, Gaussian, Pooled, RectifiedLinear, Statistics


@dataclasses.dataclass(frozen=True)
class Quadratic(Term):
    """See `quadratic`."""

    joined: tuple[Block, ...]
    per: Block | None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.joined if self.per is None else (*self.joined, self.per)

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return {block.name: AllPairs(None) for block in self.joined if block.shape}

    def init(self, key: Array) -> Array:
        matrix = jnp.diag(self._by_entry([float(isinstance(block.unit, Gaussian)) for block in self.joined]))
        return matrix if self.per is None else jnp.tile(matrix, (*self.per.fixed_shape, 1, 1))

    def energy(self, params: Array, state: State) -> Array:
        energies = self._of_all(jnp.asarray(params if self.per else params[None]), state)
        return (energies * self.per.unit.value(state[self.per.name])).sum(-1) if self.per else energies[..., 0]

    def weight_mask(self) -> bool:
        return not any(isinstance(block.unit, Gaussian) for block in self.joined)  # Their diagonal holds precisions.

    def _of_all(self, matrices: Array, state: State) -> Array:
        x = jnp.concatenate([_entries(block, state[block.name]) for block in self.joined], -1)
        units = unfolded(self._units())
        couplings = jnp.where(units[:, None] != units, matrices + matrices.mT, 0) / 2
        if not any(isinstance(block.unit, Gaussian) for block in self.joined):
            return _half_form(couplings, x)
        squares = [_squares(block, state[block.name]) for block in self.joined]
        return _half_form(couplings, x) + _on_diagonal(jnp.diagonal(matrices, 0, 1, 2), jnp.concatenate(squares, -1))

    def local_field(self, params: Array, state: State, sweeping: Sweeping) -> LocalField:
        """Takes only the rows and columns of A that a tile has."""
        if not isinstance(sweeping, ByTile) or sweeping.name not in self.graphs:
            return super().local_field(params, state, sweeping)
        block, sizes = self.block(sweeping.name), [math.prod(own.fixed_shape) for own in self.joined]
        start = sum(sizes[: self.joined.index(block)])
        own = slice(start, start + math.prod(block.fixed_shape))
        shares = self.per.unit.value(state[self.per.name]) if self.per else None
        field = dense_field(jnp.asarray(params if self.per else params[None])[:, own, own], shares, sweeping)
        if self.joined == (block,) and not isinstance(block.unit, Gaussian):
            return field
        # With the block at zero, the gradient is what the other blocks and the diagonal add.
        without = {**state, block.name: jax.tree.map(jnp.zeros_like, state[block.name])}
        return field.plus(sweeping.constant(self, params, without))

    def _by_entry(self, by_block: Sequence[float]) -> np.ndarray:
        return np.repeat(by_block, [math.prod(block.fixed_shape) for block in self.joined])

    def _units(self) -> np.ndarray:
        """The number of each entry's unit."""
        widths = [math.prod(block.unit.event_shape) for block in self.joined for _ in range(math.prod(block.sized(())))]
        return np.repeat(np.arange(len(widths)), widths)


def _entries(block: Block, statistics: Statistics) -> Array:
    return flat_trailing(block.unit.value(statistics), block.rank)


def _squares(block: Block, statistics: Statistics) -> Array:
    is_real = isinstance(block.unit, Gaussian)
    return _entries(block, statistics[1:]) if is_real else jnp.zeros_like(_entries(block, statistics))


def _on_diagonal(diagonals: Array, squares: Array) -> Array:
    return (diagonals * squares[..., None, :]).sum(-1) / 2


def _fields(symmetric: Array, x: Array) -> Array:
    return jnp.einsum("...i,kij->...kj", x, symmetric, precision=products.EXACT)


@jax.custom_jvp
def _half_form(symmetric: Array, x: Array) -> Array:
    """x'Sx / 2 for each matrix. Its gradient in x takes one product, where plain differentiation takes two."""
    return (_fields(symmetric, x) * x[..., None, :]).sum(-1) / 2


_half_form.defjvps(
    lambda change, _, symmetric, x: (_fields(change, x) * x[..., None, :]).sum(-1) / 2,
    lambda change, _, symmetric, x: (_fields(symmetric, x) * change[..., None, :]).sum(-1),
)


def quadratic(*blocks: Block, per: Block | None = None) -> Term:
    """E = x'Ax / 2, where x holds the values of all the blocks, one after another.

    The diagonal of A has the precisions of Gaussian units, and A must be positive definite on those. Any other entry
    within one unit is not read. `weight_decay` acts on A if it has no precisions.

    Args:
        *blocks: Blocks of a fixed size, with units of any kind.
        per: A single categorical unit. Each of its states then has its own A, which makes the model a mixture.

    Returns:
        A term whose parameter is A, of shape [entries, entries], or [states, entries, entries] with `per`.

    Example:
        >>> import numpy as np
        >>> from pgbm_jax.energy import Block, Gaussian, quadratic, total_energy
        >>> term = quadratic(Block("v", Gaussian(), (2,)))
        >>> float(total_energy(term, np.array([[2.0, -1.0], [-1.0, 2.0]]), {"v": np.ones(2)}))
        1.0
    """
    if not blocks or any(block.map_rank or isinstance(block.unit, Pooled) for block in blocks):
        raise ValueError("quadratic needs one or more blocks of a fixed size, without pools.")
    if per and (per.shape or not isinstance(per.unit, Categorical)):
        raise ValueError(f"Block {per.name!r} must be a single categorical unit to choose among matrices.")
    return checked(Quadratic(blocks, per))


def check_normalisable(model: Term, params: Params) -> None:
    """Refuses a `quadratic` under which Gaussian units have no distribution."""
    for path, leaf in model.leaves():
        if not isinstance(leaf, Quadratic) or (matrices := _precisions(model, params, path, leaf)) is None:
            continue
        is_real = leaf._by_entry([isinstance(block.unit, Gaussian) for block in leaf.joined])
        # Between units that cannot be negative, any positive weights are safe.
        is_signed = is_real & ~leaf._by_entry([isinstance(block.unit, RectifiedLinear) for block in leaf.joined])
        signed = np.flatnonzero(is_signed)
        has_precisions = (np.diagonal(matrices, 0, -2, -1)[..., is_real] > 0).all()
        if not has_precisions or not _is_positive_definite(matrices[..., signed[:, None], signed]):
            names = ", ".join(repr(block.name) for block in leaf.joined if isinstance(block.unit, Gaussian))
            raise ValueError(f"The precision matrix of the quadratic term on {names} must be positive definite.")


def _precisions(model: Term, params: Params, path: tuple[str, ...], leaf: Quadratic) -> np.ndarray | None:
    """A plus the `precision` terms on its blocks. None if any is traced, or if another kind of term may add to A."""
    matrices = on_host(params_at(params, path))
    if matrices is None:
        return None
    added = {block.name: np.zeros(math.prod(block.fixed_shape)) for block in leaf.joined}
    reals = {block.name for block in leaf.joined if isinstance(block.unit, Gaussian)}
    for own_path, other in model.leaves():
        if own_path == path or isinstance(other, Bias | Coupling) or reals.isdisjoint(b.name for b in other.blocks):
            continue
        if not isinstance(other, Precision) or other.view.switch:
            return None
        if (logs := on_host(params_at(params, own_path))) is None:
            return None
        added[other.view.block.name] += other.floor + np.exp(logs).ravel()
    return matrices + np.diag(np.concatenate(list(added.values())))


def _is_positive_definite(matrices: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrices + matrices.swapaxes(-1, -2))).all())
    except np.linalg.LinAlgError:
        return False
