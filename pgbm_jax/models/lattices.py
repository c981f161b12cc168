"""Models from statistical physics, on any graph. Their one block is "s"."""

from numpy.typing import ArrayLike

from pgbm_jax.energy import Block, Categorical, Spin, Term, bias, compose, pairwise, quadratic


def ising(units: int, edges: ArrayLike, coupling: float = 0.0) -> Term:
    """E(s) = -sum_e J_e s_i s_j - b's, for spins of -1 and 1.

    Args:
        units: The size of "s".
        edges: Integers of shape [edges, 2], as from `energy.lattice_edges`.
        coupling: The starting value of J, in units of the temperature.

    Returns:
        A model with J under "bonds", of shape [edges], and b under "bias", which starts at 0.

    Example:
        >>> import jax
        >>> from pgbm_jax import energy, inference, models
        >>> model = models.ising(9, energy.lattice_edges((3, 3)), coupling=0.5)
        >>> round(float(inference.exact_log_partition(model, model.init(jax.random.key(0)))), 2)
        7.89
    """
    s = Block("s", Spin(), (units,))
    return compose(bonds=pairwise(s, edges, coupling), bias=bias(s))


def potts(units: int, states: int, edges: ArrayLike, coupling: float = 0.0) -> Term:
    """E(s) = -sum_e J_e [s_i = s_j] - sum_i b_i(s_i), for units with any number of states.

    Args:
        units: The size of "s", whose values are one-hot, of shape [units, states].
        states: The number of states of a unit.
        edges: Integers of shape [edges, 2], as from `energy.lattice_edges`.
        coupling: The starting value of J, in units of the temperature.

    Returns:
        A model with J under "bonds", of shape [edges], and b under "bias", of shape [units, states].

    Example:
        >>> import jax
        >>> from pgbm_jax import energy, models
        >>> models.potts(9, 3, energy.lattice_edges((3, 3))).init(jax.random.key(0))["bonds"].shape
        (12,)
    """
    s = Block("s", Categorical(states), (units,))
    return compose(bonds=pairwise(s, edges, coupling), bias=bias(s))


def dense_potts(sites: int, states: int) -> Term:
    """E(s) = sum_(i < j) A_ij(s_i, s_j) - sum_i b_i(s_i), with a matrix for every pair of sites.

    This is the model of direct coupling analysis (Weigt et al., 2009). A sweep's time is quadratic in the sites.

    Args:
        sites: The size of "s", whose values are one-hot, of shape [sites, states].
        states: The number of states of a site.

    Returns:
        A model with b under "bias", of shape [sites, states], and a symmetric A under "couplings", as for `quadratic`.
        `A.reshape(sites, states, sites, states)[i, :, j]` is A_ij, which is minus the J of the literature. Both start
        at 0.

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> models.dense_potts(5, 21).init(jax.random.key(0))["couplings"].shape
        (105, 105)
    """
    s = Block("s", Categorical(states), (sites,))
    return compose(couplings=quadratic(s), bias=bias(s))
