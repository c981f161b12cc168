"""Mixtures of any term, and the factor analyser."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.chromatic.local_fields import ByColour, LocalField, Sweeping
from pgbm_jax.energy.products import matmul
from pgbm_jax.energy.terms import Params, Term, checked, params_at
from pgbm_jax.energy.topology import AllPairs, Graph
from pgbm_jax.energy.units import Categorical, Gaussian

_FIRST_LOADINGS = 0.02


@dataclasses.dataclass(frozen=True)
class Mixture(Term):
    """See `mixture`."""

    term: Term
    per: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return *self.term.blocks, self.per

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return self.term.graphs

    @property
    def context_names(self) -> tuple[str, ...]:
        return self.term.context_names

    def init(self, key: Array) -> Params:
        return jax.vmap(self.term.init)(jax.random.split(key, *self.per.fixed_shape))

    def weight_mask(self) -> Any:
        return self.term.weight_mask()

    def energy(self, params: Params, state: State) -> Array:
        energies = jax.vmap(lambda own: self.term.energy(own, state), out_axes=-1)(params)
        return (energies * self.per.unit.value(state[self.per.name])).sum(-1)

    def local_field(self, params: Params, state: State, sweeping: Sweeping) -> LocalField:
        """The components' fields, weighted by their shares, if the term has a faster way than autodiff."""
        if type(self.term).local_field is Term.local_field or sweeping.name not in self.graphs:
            return super().local_field(params, state, sweeping)
        # Only a sweep along edges has a unit's event axes after the batch's.
        event_rank = sweeping.unit.neutral(())[0].ndim if isinstance(sweeping, ByColour) else 0
        fields = []
        for at, share in enumerate(jnp.unstack(self.per.unit.value(state[self.per.name]), axis=-1)):
            field = self.term.local_field(jax.tree.map(operator.itemgetter(at), params), state, sweeping)
            fields.append(field.times(jnp.expand_dims(share, range(-event_rank, 0))))
        return functools.reduce(LocalField.plus, fields)


@dataclasses.dataclass(frozen=True)
class Factors(Term):
    """See `factors`."""

    visible: Block
    hidden: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.visible, self.hidden

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return {self.hidden.name: AllPairs(None)}

    def init(self, key: Array) -> dict[str, Array]:
        shape = self.visible.fixed_shape
        loadings = _FIRST_LOADINGS * jax.random.normal(key, (*self.hidden.fixed_shape, *shape))
        return {"mean": jnp.zeros(shape), "loadings": loadings, "log_variance": jnp.zeros(shape)}

    def weight_mask(self) -> dict[str, bool]:
        return {"mean": False, "loadings": True, "log_variance": False}

    def energy(self, params: Params, state: State) -> Array:
        (v, v_square), (h, h_square) = state[self.visible.name], state[self.hidden.name]
        miss = v - params["mean"] - matmul(h, params["loadings"])
        # The expected square, with each unit's variance apart, so that large terms do not cancel.
        squares = miss**2 + (v_square - v**2) + matmul(h_square - h**2, params["loadings"] ** 2)
        log_variance = params["log_variance"]
        return (squares * jnp.exp(-log_variance) + log_variance + math.log(2 * math.pi)).sum(-1) / 2


def mixture(term: Term, per: Block) -> Term:
    """E = the term's energy under the parameters that a categorical unit chooses.

    Args:
        term: One term, and no composition.
        per: A single categorical unit.

    Returns:
        A term whose parameters are those of `term`, with a first axis for the unit's states.

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Bernoulli, Block, Categorical, bias, mixture
        >>> mixture(bias(Block("v", Bernoulli(), (5,))), Block("k", Categorical(3))).init(jax.random.key(0)).shape
        (3, 5)
    """
    if per.shape or not isinstance(per.unit, Categorical):
        raise ValueError(f"Block {per.name!r} must be a single categorical unit to choose among parameters.")
    if any(path for path, _ in term.leaves()):
        raise ValueError("mixture takes one term. Compose a mixture of each, with the same categorical unit.")
    return checked(Mixture(term, per))


def factors(visible: Block, hidden: Block) -> Term:
    """E = -log N(v | mean + h @ loadings, diag(variance)): a factor analyser, once h has a `precision`.

    Args:
        visible: A row of Gaussian units v.
        hidden: A row of Gaussian units h.

    Returns:
        A term with the parameters "mean", "loadings" [hidden, visible] and "log_variance".

    Example:
        >>> import jax
        >>> from pgbm_jax.energy import Block, Gaussian, factors
        >>> term = factors(Block("v", Gaussian(), (5,)), Block("h", Gaussian(), (2,)))
        >>> term.init(jax.random.key(0))["loadings"].shape
        (2, 5)
    """
    for block in (visible, hidden):
        if type(block.unit) is not Gaussian or len(block.shape) != 1 or block.map_rank:
            raise ValueError(f"factors needs rows of Gaussian units, and {block.name!r} is none.")
    return checked(Factors(visible, hidden))


def component_energy(model: Term, params: Params, state: State, per: Block | None, index: Array) -> Array:
    """The energy with `per` in one state. It costs as much as one component, where `model.energy` pays for all."""
    if per:
        state = {**state, per.name: per.unit.statistics(per.unit.numbered(index))}
    total = jnp.zeros(())
    for path, leaf in model.leaves():
        own = params_at(params, path)
        if isinstance(leaf, Mixture) and leaf.per == per:
            leaf, own = leaf.term, jax.tree.map(lambda stacked: stacked[index], own)
        total += leaf.energy(own, state)
    return total
