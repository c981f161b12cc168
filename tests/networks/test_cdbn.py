import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from pgbm_jax import models
from pgbm_jax.energy import Gaussian
from pgbm_jax.networks import CDBN, CPGDN, Projection
from pgbm_jax.vision import pad
from tests import compiled
from tests.tiny import random_params


def test_padding_never_changes_a_deep_networks_switches(rng):
    layers = [models.convolutional_rbm(1, 3, 3, 2, visible=Gaussian()), models.convolutional_rbm(3, 4, 2, 2)]
    gate = models.convolutional_pgbm(2, (2, 2), 3, 2, visible=Gaussian())
    below, projection = (
        CDBN([(model, random_params(model)) for model in layers]),
        Projection(np.ones(4), rng.normal(size=(4, 2)), 0.5, surround=1.5),
    )
    network, image = (
        CPGDN(below, projection, (gate, random_params(gate, scale=0.3)), sweeps=2),
        rng.normal(size=(13, 10, 1)),
    )
    apply = jax.jit(lambda network, *inputs: network(*inputs))
    (bare, _), (padded, present) = apply(network, *pad([image], (13, 10))), apply(network, *pad([image], (24, 20)))
    assert (bare.shape, present.sum()) == ((1, 4, 3), 12) and bare.std() > 0.01
    assert_allclose(padded[:, :4, :3], bare, atol=1e-5)


def test_a_surround_takes_the_local_mean_away(rng):
    maps = rng.normal(size=(1, 25, 25, 2))
    found = Projection(np.zeros(2), np.eye(2), surround=2).transform(maps + np.array([3, -1]))
    assert_allclose(found[:, 12, 12], (maps - ndimage.gaussian_filter(maps, (0, 2, 2, 0)))[:, 12, 12], atol=1e-3)


def test_a_temperature_takes_a_root_of_the_irrelevant_share(rng):
    model, maps = models.convolutional_pgbm(2, (2, 2), 3, visible=Gaussian()), rng.normal(size=(2, 4, 4, 2))
    gate = model, random_params(model, scale=0.3)
    plain, tempered = (CPGDN(CDBN([]), None, gate, 1, temperature).transform(maps)[0] for temperature in (1, 4))
    assert_allclose(plain, compiled.mean_field(*gate, {"v": maps}, sweeps=1)["z"][..., 0], atol=1e-5)
    assert_allclose((1 - tempered) ** 4, 1 - plain, atol=1e-5)


def test_transform_gives_what_a_call_does_in_any_chunks_and_keeps_half_precision(rng):
    gate = models.convolutional_pgbm(2, (2, 2), 3, visible=Gaussian())
    projection = Projection(np.ones(3), rng.normal(size=(3, 2)))
    network = CPGDN(CDBN([]), projection, (gate, random_params(gate, scale=0.3)), sweeps=1)
    maps = np.float16(rng.normal(size=(5, 4, 4, 3)))
    switches, present = network.transform(maps, chunk_size=2)
    assert present.all() and switches.std() > 0.01
    assert_allclose(switches, jax.jit(lambda network: network(maps)[0])(network), atol=1e-5)
    assert [projection.transform(abs(maps).astype(kind)).dtype for kind in ("float16", "uint8")] == [
        "float16",
        "float32",
    ]
    assert_allclose(projection.transform(maps), (np.float32(maps) - 1) @ projection.matrix[...], rtol=2e-3, atol=1e-3)
