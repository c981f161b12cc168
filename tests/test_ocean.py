import itertools
import unittest

import numpy as np
import pytest

dimod = pytest.importorskip("dimod")

from pgbm_jax.ocean import AnnealingSampler  # noqa: E402


@dimod.testing.load_sampler_bqm_tests(AnnealingSampler)
class TestDimodsOwnSuite(unittest.TestCase):
    def test_the_interface(self):
        dimod.testing.assert_sampler_api(AnnealingSampler())


def problem(vartype="SPIN", scale=1.0):
    bqm = dimod.generators.gnp_random_bqm([("x", 0), "y", *range(8)], 0.6, vartype, random_state=0)
    bqm.add_linear_from((name, -1) for name in bqm.variables)
    bqm.scale(scale)
    return bqm


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_it_finds_the_ground_state_at_any_scale(vartype, scale):
    bqm = problem(vartype, scale)
    found = AnnealingSampler().sample(bqm, seed=0)
    assert len(found) == 32 and found.vartype is bqm.vartype
    assert found.record.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy, rel=1e-9, abs=0)
    assert 0.01 < found.info["beta_range"][0] * scale < found.info["beta_range"][1] * scale < 1e4


def test_a_dense_qubo_of_penalties_gets_its_best_assignment(rng):
    costs, bqm = rng.integers(1, 10, (8, 8)), dimod.BQM("BINARY")
    bqm.add_linear_from(np.ndenumerate(costs))
    for line in range(8):
        bqm.add_linear_equality_constraint([((line, other), 1) for other in range(8)], 6, -1)
        bqm.add_linear_equality_constraint([((other, line), 1) for other in range(8)], 6, -1)
    bqm.add_quadratic_from((*pair, 0) for pair in itertools.combinations(bqm.variables, 2))
    least = costs[np.arange(8), list(itertools.permutations(range(8)))].sum(1).min()
    assert AnnealingSampler().sample(bqm, seed=0).first.energy == least


def test_a_seed_decides_the_reads_and_none_is_random():
    def reads(seed):
        return AnnealingSampler().sample(problem(), num_sweeps=1, beta_range=(0.01, 0.01), seed=seed).record.sample

    assert np.array_equal(reads(2**32 - 1), reads(2**32 - 1))
    assert not np.array_equal(reads(0), reads(1)) and not np.array_equal(reads(None), reads(None))


def test_initial_states_are_read_by_label_and_composites_work():
    bqm = dimod.BQM.from_ising({}, {("a", "b"): -1, ("c", "d"): 1})
    start = {"d": -1, "c": 1, "b": -1, "a": -1}
    (found,) = AnnealingSampler().sample(bqm, initial_states=start, beta_range=(50, 50), num_sweeps=3).samples()
    assert found == start
    assert len(dimod.TruncateComposite(AnnealingSampler(), 2).sample(bqm, num_reads=5)) == 2


def test_bad_input_is_refused_and_other_samplers_keywords_get_a_warning():
    for options, message in {"beta_range": ((0, 1), "above 0"), "num_sweeps": (0, "at least 1")}.items():
        with pytest.raises(ValueError, match=message[1]):
            AnnealingSampler().sample(problem(), **{options: message[0]})
    with pytest.raises(ValueError, match="infinite or NaN"):
        AnnealingSampler().sample_ising({"a": np.inf}, {})
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        AnnealingSampler().sample(problem(), annealing_time=20)
