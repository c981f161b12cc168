"""Simulated annealing as a sampler of dimod, D-Wave's interface to QUBOs and Ising models."""

from numbers import Integral
from typing import Any

import jax
import numpy as np

from pgbm_jax import energy, inference, models

try:
    import dimod
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("pgbm_jax.ocean needs dimod. Install the extra: pgbm-jax[ocean]", name="dimod") from error

__all__ = ["AnnealingSampler"]

_READS = 32  # Chains share their kernels, so fewer would save little.
_DENSE_SHARE = 0.25  # Of all pairs. With more of them joined, a matrix product costs less than gathering neighbours.
_LEAST_DENSE = 64


class AnnealingSampler(dimod.Sampler, dimod.Initialized):
    """`inference.anneal` for a binary quadratic model, with any labels. Each read is the best state of one chain.

    Example:
        >>> found = AnnealingSampler().sample_qubo({("a", "a"): -1, ("b", "b"): -2, ("a", "b"): 4}, seed=0)
        >>> {name: int(value) for name, value in sorted(found.first.sample.items())}, float(found.first.energy)
        ({'a': 0, 'b': 1}, -2.0)
    """

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The keywords of `sample`."""
        names = "num_reads", "num_sweeps", "beta_range", "seed", "initial_states", "initial_states_generator"
        return {name: [] for name in names}

    @property
    def properties(self) -> dict[str, Any]:
        """The sampler has no properties."""
        return {}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int = 1000,
        beta_range: tuple[float, float] | None = None,
        seed: int | None = None,
        initial_states: Any = None,
        initial_states_generator: Any = "random",
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Anneals independent chains.

        Args:
            bqm: The problem, over bits or spins.
            num_reads: How many chains. By default one for each initial state, or else 32.
            num_sweeps: The sweeps of each chain.
            beta_range: The first and the last inverse temperature of a geometric schedule. By default they follow
                from the problem.
            seed: Decides every draw, from 0 to 2^32 - 1. By default it is random.
            initial_states: Samples to start from. They outlast the first sweeps only with a cold `beta_range`.
            initial_states_generator: What makes up for missing initial states: "random", "tile" or "none".
            **unknown: Other samplers' keywords, which get dimod's usual warning.

        Returns:
            The reads, with energies that dimod computed in the problem's own precision, and "beta_range" as info.
        """
        self.remove_unknown_kwargs(**unknown)
        if not isinstance(num_sweeps, Integral) or num_sweeps < 1:
            raise ValueError(f"num_sweeps must be a whole number, and at least 1, not {num_sweeps}.")
        if beta_range is not None and (
            np.shape(beta_range) != (2,) or not 0 < min(beta_range) <= max(beta_range) < np.inf
        ):
            raise ValueError(f"beta_range must be two finite numbers above 0, not {beta_range}.")
        if num_reads is None and initial_states is None:
            num_reads = _READS
        seed = int(np.random.default_rng().integers(2**32)) if seed is None else seed
        parsed = self.parse_initial_states(bqm, initial_states, initial_states_generator, num_reads, seed)
        starts = parsed.initial_states
        if not bqm.num_variables:
            return dimod.SampleSet.from_samples_bqm((starts.record.sample, []), bqm)

        labels = list(bqm.variables)
        model, params, scale = _ising(bqm, labels)
        spins = np.where(starts.record.sample[:, list(map(starts.variables.index, labels))] > 0, 1.0, -1.0)
        schedule: dict[str, Any] = {"sweeps": num_sweeps}
        if beta_range is not None:
            schedule = {"betas": scale * np.geomspace(*beta_range, num_sweeps)}
        found = inference.anneal(jax.random.key(np.uint32(seed)), model, params, {"s": spins}, **schedule)
        samples = np.where(np.asarray(found.state["s"]) > 0, 1, min(bqm.vartype.value)).astype(np.int8)
        info = {"beta_range": tuple((np.asarray(found.betas, float)[[0, -1]] / scale).tolist())}
        return dimod.SampleSet.from_samples_bqm((samples, labels), bqm, info=info)


def _ising(bqm: dimod.BinaryQuadraticModel, labels: list[Any]) -> tuple[energy.Term, dict[str, np.ndarray], float]:
    """The problem on spins, and its largest coefficient. All are divided by it, so that any scale fits float32."""
    spin = dimod.BQM(bqm, dtype=np.float64).change_vartype(dimod.SPIN, inplace=False)
    linear, (rows, columns, quadratic) = spin.to_numpy_vectors(labels, sort_indices=True)[:2]
    if not np.isfinite(scale := np.abs(np.concatenate([linear, quadratic])).max() or 1.0):
        raise ValueError("The problem has a bias that is infinite or NaN. Give a constraint a finite penalty.")
    count, bias = len(labels), -linear / scale
    if count < _LEAST_DENSE or len(quadratic) < _DENSE_SHARE * count * (count - 1) / 2:
        return models.ising(count, np.stack([rows, columns], 1)), {"bonds": -quadratic / scale, "bias": bias}, scale
    matrix = np.zeros((count, count), np.float32)
    matrix[rows, columns] = matrix[columns, rows] = quadratic / scale
    spins = energy.Block("s", energy.Spin(), (count,))
    model = energy.compose(couplings=energy.quadratic(spins), bias=energy.bias(spins))
    return model, {"couplings": matrix, "bias": bias}, scale
