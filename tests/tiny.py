"""Models small enough to enumerate, each with its table of all states."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

from pgbm_jax import models
from pgbm_jax.energy import Gaussian
from tests import oracles
from tests.oracles import Table, binary_states, one_hot_states

GRID = np.linspace(-14, 14, 85)
"""Gaussian inputs are summed over this grid, which is exact to rounding for so smooth a density."""


class Tiny(NamedTuple):
    model: Any
    params: Any
    table: Table
    energy: Any


def random_params(model, seed=0, scale=0.8):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: scale * rng.normal(size=leaf.shape), jax.eval_shape(model.init, jax.random.key(0)))


def _tiny(model, energy, scale=0.8, **blocks):
    params = random_params(model, scale=scale)
    return Tiny(model, params, Table(functools.partial(energy, params), **blocks), energy)


@functools.cache
def tiny(name):
    h1, h2, y = binary_states(1), binary_states(2), one_hot_states(3)
    if name == "rbm":
        return _tiny(models.rbm(3, 2), oracles.rbm_energy, v=binary_states(3), h=h2)
    if name == "discrbm":
        return _tiny(models.discriminative_rbm(3, 2, 3), oracles.rbm_energy, v=binary_states(3), h=h2, y=y)
    if name == "supervised":
        blocks = {"v": binary_states(3), "z": one_hot_states(2, 3), "h0": h2, "h1": h2, "y": y}
        return _tiny(models.supervised_pgbm(3, (2, 2), 3), oracles.pgbm_energy, **blocks)
    if name == "three":
        blocks = {"v": binary_states(3), "z": one_hot_states(3, 3), "h0": h2, "h1": h1, "h2": h1}
        return _tiny(models.pgbm(3, (2, 1, 1)), oracles.pgbm_energy, **blocks)
    if name == "gaussian":
        v = np.stack(np.meshgrid(GRID, GRID), -1).reshape(-1, 2)
        blocks = {"v": v, "z": one_hot_states(2, 2), "h0": h2, "h1": h1}
        return _tiny(models.pgbm(2, (2, 1), visible=Gaussian()), oracles.pgbm_energy, 0.4, **blocks)
    if name == "crbm":
        blocks = {"v": binary_states(2, 3, 1), "h": oracles.pooled_states(2, 2, 3, 2)}
        model = models.convolutional_rbm(1, 2, 3, 2)
        return _tiny(model, lambda params, state: oracles.convolutional_energy(params, **state), **blocks)
    assert name == "convolutional"
    pooled = oracles.pooled_states(2, 1, 3, 1)
    blocks = {"v": binary_states(1, 3, 2), "z": one_hot_states(2, 1, 3), "h0": pooled, "h1": pooled}
    return _tiny(models.convolutional_pgbm(2, (1, 1), 3, 2), oracles.convolutional_pgbm_energy, **blocks)


DENSE_GATED = ("supervised", "three", "gaussian")
GATED = (*DENSE_GATED, "convolutional")
ALL = ("rbm", "discrbm", "crbm", *GATED)


def slow_except(cases, *quick):
    """The cases of a parametrised test, of which all but the `quick` ones are marked slow."""
    assert all(case in cases for case in quick)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def likely_rows(table, count, seed=0):
    """Exact samples."""
    return table.row(np.random.default_rng(seed).choice(len(table.energies), count, p=table.probabilities()))


def mean_of(value):
    return np.asarray(value.mean if isinstance(value, tuple) else value)
