"""A mixture of factor analysers, which is the clean model for restoring real values."""

from pgbm_jax.energy import Block, Categorical, Gaussian, Term, bias, compose, factors, mixture, precision


def factor_mixture(inputs: int, hidden: int, components: int = 1) -> Term:
    """A mixture of factor analysers (Ghahramani and Hinton, 1996). If "k" is the label, it classifies by its posterior.

        E = -log N(v | mean_k + h @ loadings_k, diag(variance_k)) + h'h / 2 - log share_k

    Args:
        inputs: The size of the Gaussian block "v".
        hidden: The size of the Gaussian factors "h".
        components: The states of the categorical unit "k".

    Returns:
        A model with the parts "components", "hidden" and "shares".

    Example:
        >>> import jax
        >>> from pgbm_jax import models
        >>> models.factor_mixture(20, 3, components=5).init(jax.random.key(0))["components"]["loadings"].shape
        (5, 3, 20)
    """
    v, h = Block("v", Gaussian(), (inputs,)), Block("h", Gaussian(), (hidden,))
    k = Block("k", Categorical(components))
    return compose(components=mixture(factors(v, h), k), hidden=precision(h, floor=0), shares=bias(k))
