"""Restoring Gaussian units, by structured mean-field under deterministic annealing (Ueda and Nakano, 1998).

The clean inputs are integrated out, so a switch compares the value seen with what the hidden units predict. Each
component of a mixture, at each depth, is a candidate with switches of its own. Candidates compete by their bounds.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr, logsumexp

from pgbm_jax import hardware
from pgbm_jax.energy.clutter import Transitions
from pgbm_jax.energy.real_emission import SCALES, RealEmission
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value
from pgbm_jax.inference.restoring.predictors import LinearGaussian, MeanField, Prediction, Readings, mixture_unit
from pgbm_jax.inference.restoring.result import Restored

_STRETCH = 0.35  # The share of an example that a further start sets aside while it anneals.
_MOST_STARTS_WITHOUT_TRUST = 4
_ANNEALED = 0.6  # The share of the sweeps in which the noise narrows.
_CUTS = {0.25: 16, 0.45: 8, 0.6: 4}  # After each share of the sweeps, so many candidates go on.
_AT_ONCE = 4  # Candidates that a CPU sweeps together. More would leave its cache.


class _Candidates(NamedTuple):
    """For each candidate: its component, its depth, the units that it ignores at first, and whether it trusts all."""

    predictors: Any
    depths: Array
    asides: Array
    trusts: Array


class _Belief(NamedTuple):
    """One candidate's posterior. `noise` has each unit's chance of being clear with each scale."""

    prediction: Prediction
    covered: Array
    noise: tuple[Array, ...]
    bound: Array


@dataclasses.dataclass(frozen=True)
class _Gate:
    """The updates for one example. Its values are [channels, units], since a short last axis is slow."""

    emission: RealEmission
    transitions: Transitions
    params: Params
    x: Array
    is_known: Array
    switch_shape: tuple[int, ...]
    given_cover: Array | None

    def start(self, predictor: Any) -> _Belief:
        units = self.x.shape[1]
        covered = jnp.full(units, self.transitions.expected)
        return _Belief(predictor.first(), covered, (jnp.zeros(units),) * SCALES, jnp.zeros(()))

    def first_width(self, prediction: Prediction) -> Array:
        """The starting factor on the noise's variance, which makes the noise about as wide as the residuals."""
        misses = self.is_known * (self.x - self._by_channel(prediction.mean)) ** 2 / self._variances(prediction)[0]
        return jnp.maximum(misses.sum() / jnp.maximum(self.is_known.sum(), 1), 1)

    def swept(self, candidate: _Candidates, belief: _Belief, width: Array) -> _Belief:
        """One sweep: the histogram, the rates and the scales, then the switches, and then the hidden units.

        The hidden units ignore the values that the candidate sets aside. A trusting candidate keeps every switch on.
        """
        predictor, behind, aside, trusts = candidate
        mean, variances = self._by_channel(belief.prediction.mean), self._variances(belief.prediction)
        scales = jnp.stack([part.sum() for part in belief.noise]) + 1 + self.params["scales_prior"]
        by_scale = [
            log_share
            - self._total((self.x - mean) ** 2 / (width * variance) + jnp.log(2 * math.pi * variance) + jnp.log(width))
            / 2
            for log_share, variance in zip(jnp.log(scales / scales.sum()), variances, strict=True)
        ]
        top = functools.reduce(jnp.maximum, by_scale)
        weights = [jnp.exp(part - top) for part in by_scale]
        total = functools.reduce(jnp.add, weights)
        as_clean, as_clutter = top + jnp.log(total), self._as_clutter(belief.covered)
        ground = self.emission.ground_variance + width * self._by_channel(belief.prediction.variance)
        if self.emission.depth:
            heights = (mean - self.emission.span[0]) ** 2 / ground + jnp.log(ground / self.emission.ground_variance)
            as_clutter -= behind * self._total(heights) / 2

        counts = -jax.grad(self._transitions, 1)(belief.covered, jnp.zeros_like(self.params["transitions"]))
        (rates,) = self.transitions.rates.unit.mean((counts,))
        covered = ~trusts * jax.nn.sigmoid(as_clutter - as_clean - jax.grad(self._transitions)(belief.covered, rates))
        covered = covered if self.given_cover is None else self.given_cover[..., 1].ravel()
        noise = tuple((1 - covered) * self.is_known.any(0) * weight / total for weight in weights)
        bound = ((1 - covered) * as_clean + covered * as_clutter + entr(covered) + entr(1 - covered)).sum()
        bound -= self._transitions(covered, rates) + belief.prediction.cost

        precision = self.is_known * ~aside * functools.reduce(jnp.add, map(jnp.divide, noise, variances)) / width
        on_ground = self.is_known * behind * covered / ground if self.emission.depth else 0
        readings = precision + on_ground, precision * self.x + on_ground * self.emission.span[0]
        prediction = predictor.refined(belief.prediction, Readings(*(part.T.ravel() for part in readings)))
        return _Belief(prediction, covered, noise, bound)

    def summary(self, behind: Array, belief: _Belief) -> tuple[Array, Array, Array]:
        """The restored values, the switches and the clean block's mean, as [units, channels]."""
        mean, variance = self._by_channel(belief.prediction.mean), self._by_channel(belief.prediction.variance)
        switches = self.is_known * (1 - belief.covered)
        towards_ground = behind * self.is_known * variance / (variance + self.emission.ground_variance)
        hidden = (1 - switches) * (mean + towards_ground * (self.emission.span[0] - mean))
        trust = self.is_known * variance * sum(map(jnp.divide, belief.noise, self._variances(belief.prediction)))
        return (switches * self.x + hidden).T, switches.T, (switches * mean + trust * (self.x - mean) + hidden).T

    def _as_clutter(self, covered: Array) -> Array:
        """Each unit's log-density under the covered units' histogram, or under a uniform one if it lacks a channel."""
        cells, is_whole = self.emission.cells(self.x.T), self.is_known.all(0)
        histogram = (1 + self.params["histogram_prior"]).at[cells].add(covered * is_whole)
        in_cell = jnp.log(histogram / histogram.sum())[cells] - self.emission.log_cell_volume
        uniform = -self.is_known.sum(0) * math.log(self.emission.span[1] - self.emission.span[0])
        return jnp.where(is_whole, in_cell, uniform) - self.is_known.mean(0) * self.params["emission"]["cost"]

    def _by_channel(self, flat: Array) -> Array:
        return flat.reshape(-1, len(self.x)).T

    def _total(self, by_channel: Array) -> Array:
        """The sum over each unit's known channels."""
        return functools.reduce(jnp.add, self.is_known * by_channel)

    def _variances(self, prediction: Prediction) -> list[Array]:
        """The variance of a clear value about its prediction, at each scale."""
        return [
            self._by_channel(prediction.variance) + jnp.exp(log) for log in self.params["emission"]["log_variances"]
        ]

    def _transitions(self, covered: Array, rates: Array) -> Array:
        covered = covered.reshape(self.switch_shape)
        state = {self.transitions.cover.name: (1 - covered, covered), self.transitions.rates.name: (rates,)}
        return self.transitions.energy(self.params["transitions"], state)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def restore_reals(
    model: Any, starts: int, sweeps: int, params: Params, mean: Any, x: Array, given: Mapping[str, Value]
) -> Restored:
    """`restore` for Gaussian units."""
    parts = dict(model.parts)
    emission = parts["emission"]
    per = mixture_unit(parts["clean"], emission.clean.name)
    components = per.fixed_shape[0] if per else 1
    of_clean = {block.name for block in parts["clean"].blocks if block != per}
    if others := given.keys() - of_clean - {block.name for block in (per, emission.depth, emission.cover) if block}:
        raise ValueError(f"For Gaussian units, restore infers {min(others)!r} itself, and cannot be given it.")

    predictors_of = functools.partial(_predictors, parts["clean"], params["clean"], emission, components, mean)
    is_alike = of_clean.isdisjoint(given) and LinearGaussian.suits(parts["clean"], emission.clean.name, {})
    shared = predictors_of(x[0], {}) if is_alike else None

    def one(example: Array, given: Mapping[str, Any]) -> Restored:
        is_known = ~jnp.isnan(example).reshape(-1, emission.channels)
        values = jnp.nan_to_num(example).reshape(is_known.shape)
        gate = _Gate(
            emission,
            parts["transitions"],
            params,
            values.T,
            is_known.T,
            example.shape[: len(emission.cover.shape)],
            given.get("cover"),
        )
        known = {name: value for name, value in given.items() if name in of_clean}
        predictors = shared or predictors_of(example, known)
        indices = given[per.name].argmax()[None] if per and per.name in given else jnp.arange(components)
        depths = given["depth"].argmax()[None] if "depth" in given else jnp.arange(2 if emission.depth else 1)
        indices, depths, tries = (part.ravel() for part in jnp.meshgrid(indices, depths, jnp.arange(starts)))
        candidates = _Candidates(_taken(predictors, indices), depths, *_taken(_starts(len(values), starts), tries))
        beliefs, bounds, finalists = _contest(gate, candidates, sweeps)
        chances = jax.nn.softmax(beliefs.bound)
        found = (*jax.vmap(gate.summary)(depths[finalists], beliefs), depths[finalists].astype(float))
        values, switches, clean, behind = (jnp.tensordot(chances, part, 1, precision="highest") for part in found)
        by_component = logsumexp(jnp.where(indices == jnp.arange(components)[:, None], bounds, -jnp.inf), 1)
        shape = example.shape if emission.clean.map_rank else emission.clean.shape
        return Restored(values, switches, behind, clean.reshape(shape), jax.nn.log_softmax(by_component))

    if hardware.is_accelerated():
        return jax.vmap(one)(x, given)
    return jax.lax.map(lambda row: one(*row), (x, given))


def _predictors(
    model: Term, params: Params, emission: RealEmission, count: int, mean: Any, x: Array, given: Mapping[str, Value]
) -> Any:
    """A predictor for each component, stacked."""
    name = emission.clean.name
    if LinearGaussian.suits(model, name, given):
        return jax.lax.map(functools.partial(LinearGaussian.of, model, params, name, given), jnp.arange(count))
    shape = x.shape if emission.clean.map_rank else emission.clean.shape
    start = jnp.where(jnp.isnan(x), sum(emission.span) / 2, x.clip(*emission.span)) if mean is None else mean
    start = start.reshape(shape) if start.size == x.size else jnp.broadcast_to(start, shape)
    return jax.vmap(functools.partial(MeanField.of, model, params, {name: start}, given))(jnp.arange(count))


def _starts(units: int, starts: int) -> tuple[Array, Array]:
    """What each start sets aside while it anneals, and whether it trusts every value meanwhile.

    A smooth model can bend to a long stretch of clutter, and no single switch then gains by turning off. So each start
    but the first ignores a stretch. The last of many trusts every value, since the histogram may claim a flat example.
    """
    length, trusting = int(_STRETCH * units), int(starts > _MOST_STARTS_WITHOUT_TRUST)
    firsts = jnp.linspace(0, units - length, starts - 1 - trusting)[:, None]
    places = jnp.arange(units)
    asides = jnp.pad((places >= firsts) & (places < firsts + length), [(1, trusting), (0, 0)])
    return asides, jnp.arange(starts) >= starts - trusting


def _contest(gate: _Gate, candidates: _Candidates, sweeps: int) -> tuple[_Belief, Array, Array]:
    """Successive halving (Jamieson and Talwalkar, 2016), in which the candidates of least bound drop out.

    It gives the finalists' beliefs, how far each bound was behind the best when it last ran, and the finalists' places.
    """
    beliefs = jax.vmap(gate.start)(candidates.predictors)
    first = jax.vmap(gate.first_width)(beliefs.prediction).min()
    annealed, count = math.ceil(_ANNEALED * sweeps), len(beliefs.bound)
    at_once = count if hardware.is_accelerated() else min(count, _AT_ONCE)

    def heat(carried: tuple[_Belief, Array, Array], plan: Array) -> tuple[tuple[_Belief, Array, Array], None]:
        (beliefs, order, gaps), (begin, end, running) = carried, plan

        def run(group: Array, beliefs: _Belief) -> _Belief:
            ranks = group * at_once + jnp.arange(at_once)
            places = order[jnp.minimum(ranks, count - 1)]
            own = _taken(candidates, places)

            def sweep(step: Array, beliefs: _Belief) -> _Belief:
                width = first ** jnp.maximum(1 - (step + 1) / annealed, 0)
                now = own._replace(asides=own.asides & (step < annealed), trusts=own.trusts & (step < annealed))
                return jax.vmap(gate.swept, (0, 0, None))(now, beliefs, width)

            swept = jax.lax.fori_loop(begin, end, sweep, _taken(beliefs, places))
            kept = jnp.where(ranks < running, places, count)
            return jax.tree.map(lambda whole, part: whole.at[kept].set(part, mode="drop"), beliefs, swept)

        beliefs = jax.lax.fori_loop(0, (running + at_once - 1) // at_once, run, beliefs)
        has_run = jnp.argsort(order) < running
        bounds = jnp.where(has_run, beliefs.bound, -jnp.inf)
        return (beliefs, jnp.argsort(-bounds), jnp.where(has_run, bounds - bounds.max(), gaps)), None

    ends = [*(math.ceil(share * sweeps) for share in _CUTS), sweeps]
    running = np.minimum([count, *_CUTS.values()], count)
    plans = jnp.array([[0, *ends[:-1]], ends, running.tolist()]).T
    (beliefs, order, gaps), _ = jax.lax.scan(heat, (beliefs, jnp.arange(count), jnp.zeros(count)), plans)
    finalists = order[: running[-1]]
    return _taken(beliefs, finalists), gaps, finalists


def _taken(tree: Any, places: Array) -> Any:
    return jax.tree.map(lambda part: part[places], tree)
