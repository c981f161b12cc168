"""What a clean model expects of its Gaussian inputs, given noisy readings of them. All follows from its energy."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy import linalg

from pgbm_jax.energy.blocks import Block, State
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.mixtures import component_energy
from pgbm_jax.energy.products import EXACT, matmul
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Categorical, Gaussian, Moments, Value
from pgbm_jax.inference.variational import run_mean_field, variational_free_energy

_LEAST_PRECISION = 1e-4  # Of the hidden units' prior, which rounding may leave indefinite.
_RELAXATIONS = 2


class Prediction(NamedTuple):
    """Each input's mean and variance given the hidden units, their cost in nats, and their state for the next sweep."""

    mean: Array
    variance: Array
    cost: Array
    state: Any = None


class Readings(NamedTuple):
    """Independent Gaussian evidence on each input's mean: a precision, and the precision times the value."""

    precision: Array
    weighted: Array


def mixture_unit(model: Term, name: str) -> Block | None:
    """The single categorical unit whose states compete, if the model has just one."""
    units = [one for one in model.blocks if isinstance(one.unit, Categorical) and not one.shape and one.name != name]
    return units[0] if len(units) == 1 else None


class LinearGaussian(NamedTuple):
    """One component of a model whose hidden units are Gaussian: v ~ N(mean + u @ loadings, variance), u ~ N(0, I)."""

    mean: Array
    loadings: Array
    variance: Array
    cost: Array

    @staticmethod
    def suits(model: Term, name: str, given: Mapping[str, Value]) -> bool:
        """Whether the inputs are independent given the rest, and all that is to be inferred is Gaussian."""
        hidden = _hidden(model, name, given)
        is_gaussian = all(type(block.unit) is Gaussian for block in hidden)
        return is_gaussian and not model.couples(name) and not any(block.map_rank for block in model.blocks)

    @classmethod
    def of(cls, model: Term, params: Params, name: str, given: Mapping[str, Value], index: Array) -> "LinearGaussian":
        """The energy is quadratic, so its first and second derivatives at 0 determine it."""
        visible, per = model.block(name), mixture_unit(model, name)
        known = {key: model.block(key).unit.statistics(value) for key, value in given.items()}
        zero, unravel = ravel_pytree(
            {block.name: jnp.zeros(block.fixed_shape) for block in _hidden(model, name, given)}
        )

        def energy(v: tuple[Array, Array], h: Array) -> Array:
            state = {**known, **{key: (part, part**2) for key, part in unravel(h).items()}, name: v}
            return component_energy(model, params, state, per, index)

        def conditional(h: Array) -> tuple[Array, Array]:
            linear, square = jax.grad(energy)((jnp.zeros(visible.fixed_shape),) * 2, h)
            return -linear / (2 * square), 1 / (2 * square)

        def free_energy(h: Array) -> Array:
            mean, variance = conditional(h)
            return energy((mean, mean**2), h) - jnp.log(2 * math.pi * variance).sum() / 2

        mean, variance = (part.ravel() for part in conditional(zero))
        if not zero.size:
            return cls(mean, jnp.zeros((1, mean.size)), variance, free_energy(zero))
        loadings = jax.jacfwd(lambda h: conditional(h)[0].ravel())(zero).T
        precisions, axes = jnp.linalg.eigh(jax.hessian(free_energy)(zero))
        precisions = jnp.maximum(jnp.abs(precisions), _LEAST_PRECISION)
        whitening = axes.T / jnp.sqrt(precisions)[:, None]
        centre = -matmul(whitening, jax.grad(free_energy)(zero))
        loadings = matmul(whitening, loadings)
        cost = free_energy(zero) + (jnp.log(precisions).sum() - matmul(centre, centre)) / 2
        return cls(mean + matmul(centre, loadings), loadings, variance, cost)

    def first(self) -> Prediction:
        return Prediction(self.mean, self.variance, self.cost)

    def refined(self, before: Prediction, readings: Readings) -> Prediction:
        """The hidden units are solved for together, by weighted least squares, and integrated out."""
        gram = jnp.inner(self.loadings * readings.precision, self.loadings, precision=EXACT)
        factor = linalg.cholesky(jnp.eye(len(gram)) + gram, lower=True)
        u = linalg.cho_solve((factor, True), matmul(self.loadings, readings.weighted - readings.precision * self.mean))
        cost = self.cost + matmul(u, u) / 2 + jnp.log(jnp.diagonal(factor)).sum()
        return Prediction(self.mean + matmul(u, self.loadings), self.variance, cost)


class MeanField(NamedTuple):
    """One component of any other model. Its hidden units see the inputs with the clutter filled in."""

    conditioned: Conditioned
    start: Mapping[str, Array]
    """The inputs to start from, under their block's name."""

    @classmethod
    def of(
        cls, model: Term, params: Params, start: Mapping[str, Array], given: Mapping[str, Value], index: Array
    ) -> "MeanField":
        if per := mixture_unit(model, *start):
            given = {**given, per.name: per.unit.numbered(index)}
        return cls(Conditioned(model, params, {**given, **start}), start)

    def first(self) -> Prediction:
        (start,) = self.start.values()
        return self._relaxed(start.ravel(), None)

    def refined(self, before: Prediction, readings: Readings) -> Prediction:
        for _ in range(_RELAXATIONS):
            filled = before.mean + before.variance * (readings.weighted - readings.precision * before.mean)
            before = self._relaxed(filled, before.state)
        return before

    def _relaxed(self, filled: Array, hidden: Mapping[str, Value] | None) -> Prediction:
        ((name, start),) = self.start.items()
        unit = self.conditioned.blocks[name].unit
        held = self.conditioned.observing(
            {**self.conditioned.observed, name: unit.statistics(filled.reshape(start.shape))}
        )
        state: State
        state, naturals = run_mean_field(held, 1, hidden, None)
        moments = Moments(*unit.mean(natural := held.naturals(state, [name])[name]))
        variance = -0.5 / natural[1]
        at_mean = {**state, name: unit.statistics(moments.mean)}
        cost = variational_free_energy(held, at_mean, naturals) - jnp.log(2 * math.pi * variance).sum() / 2
        return Prediction(
            moments.mean.ravel(), variance.ravel(), cost, held.expectations({key: state[key] for key in naturals})
        )


def _hidden(model: Term, name: str, given: Mapping[str, Value]) -> list[Block]:
    per = mixture_unit(model, name)
    return [block for block in model.blocks if block.name not in (name, *given) and block != per]
