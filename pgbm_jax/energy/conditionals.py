"""The energy of a configuration, and the conditionals that follow from it."""

from jax import Array

from pgbm_jax.energy._conditioned import Conditioned
from pgbm_jax.energy.evidence import Evidence, Given, as_evidence
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value


def total_energy(model: Term, params: Params, given: Given) -> Array:
    """The energy of each example, given every block. At expected values this is the mean-field energy."""
    conditioned = Conditioned(model, params, given)
    if conditioned.free:
        raise ValueError(f"The energy needs every block in full, and lacks {', '.join(conditioned.free)}.")
    return conditioned.energy(conditioned.start())


def conditional(model: Term, params: Params, given: Given, name: str) -> Value:
    """The expected value of one block given the others: probabilities, or `Moments` for Gaussian units.

    Blocks that share no term with it may be left out.
    """
    evidence = as_evidence(given)
    others = {other: value for other, value in evidence.values.items() if other != name}
    conditioned = Conditioned(model, params, Evidence(others, None, evidence.present), like=evidence.values)
    block = model.block(name)
    neighbours = {other.name for _, leaf in model.leaves() if block in leaf.blocks for other in leaf.blocks}
    if missing := neighbours.intersection([*conditioned.free, *(evidence.known or ())]) - {name}:
        raise ValueError(f"The conditional of {name!r} needs all of {', '.join(sorted(missing))}.")
    return conditioned.expectations(conditioned.means(conditioned.naturals(conditioned.start(), [name])))[name]
