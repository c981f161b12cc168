"""The energy of a configuration, and the conditionals that follow from it."""

from jax import Array

from pgbm_jax.energy import validation
from pgbm_jax.energy.conditioned import Conditioned
from pgbm_jax.energy.evidence import Evidence, Given, as_evidence
from pgbm_jax.energy.terms import Params, Term
from pgbm_jax.energy.units import Value


def total_energy(model: Term, params: Params, given: Given) -> Array:
    """The energy of each example, given every block. At expected values this is the mean-field energy.

    Args:
        model: The energy.
        params: Its parameters.
        given: The values of all blocks, with any leading batch axes.

    Returns:
        An array of the batch shape.

    Example:
        >>> import numpy as np
        >>> from pgbm_jax.energy import Bernoulli, Block, bias, total_energy
        >>> total_energy(bias(Block("v", Bernoulli(), (2,))), np.array([1.0, 2.0]), {"v": np.eye(2)}).tolist()
        [-1.0, -2.0]
    """
    conditioned = Conditioned(model, params, given, check_support=False)
    validation.check_evidence(model, given)  # A state has an energy even if the model cannot be normalised.
    if conditioned.free:
        raise ValueError(f"The energy needs every block in full, and lacks {', '.join(conditioned.free)}.")
    return conditioned.energy(conditioned.start())


def conditional(model: Term, params: Params, given: Given, name: str) -> Value:
    """The expected value of one block given the others.

    Its natural parameters are -dE/ds, for its statistics s. In an RBM that gives P(h = 1 | v) = sigmoid(v'W + b).
    In a block that is coupled to itself, each unit's expectation is given all the block's other units too.

    Args:
        model: The energy.
        params: Its parameters.
        given: The values of every block that shares a term with it, with any leading batch axes.
        name: The block.

    Returns:
        Probabilities of shape [..., *block's shape], or `Moments` for Gaussian units.

    Example:
        >>> import jax, numpy as np
        >>> from pgbm_jax import energy, models
        >>> model = models.rbm(3, 2)
        >>> params = jax.tree.map(np.zeros_like, model.init(jax.random.key(0)))
        >>> energy.conditional(model, params, {"v": np.ones((1, 3))}, "h").tolist()
        [[0.5, 0.5]]
    """
    evidence = as_evidence(given)
    others = {other: value for other, value in evidence.values.items() if other != name}
    rest = Evidence(others, None, evidence.present)
    conditioned = Conditioned(model, params, rest, like=evidence.values, check_support=False)
    block = model.block(name)
    neighbours = {other.name for _, leaf in model.leaves() if block in leaf.blocks for other in leaf.blocks}
    lacking = (conditioned.blocks.keys() - evidence.values.keys()) | set(evidence.known or ())
    is_coupled = conditioned.colouring(name) is not None
    if missing := (neighbours if is_coupled else neighbours - {name}) & lacking:
        raise ValueError(f"The conditional of {name!r} needs all of {', '.join(sorted(missing))}.")
    validation.check_normalisable(model, conditioned.params)
    read = evidence if is_coupled else evidence._replace(values=others)
    validation.check_support(conditioned.blocks, read, *validation.outer_shapes(conditioned.blocks, evidence))
    state = conditioned.start(evidence.values if is_coupled else None)
    return conditioned.expectations(conditioned.means(conditioned.naturals(state, [name])))[name]
