import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from pgbm_jax.energy._products import correlation


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_the_correlations_own_derivatives_equal_plain_ones_to_second_order(rng, size):
    maps, filters = (jnp.float32(rng.normal(size=shape)) for shape in ((2, 5, 6, 3), (size, size, 3, 4)))

    def derivatives(correlate):
        first = jax.grad(lambda maps, filters: jnp.sin(correlate(maps, filters)).sum(), (0, 1))
        second = jax.grad(lambda maps, filters: (first(maps, filters)[0] ** 2).sum(), (0, 1))
        return jax.jit(lambda: (*first(maps, filters), *second(maps, filters)))()

    def plain(maps, filters):
        return jax.lax.conv_general_dilated(maps, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    for ours, theirs in zip(derivatives(lambda *pair: correlation(*pair, "float32")), derivatives(plain), strict=True):
        assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())
