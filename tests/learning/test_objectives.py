import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from pgbm_jax import learning, models
from pgbm_jax.energy import Bernoulli, Block, Evidence, Switch, Term, bias, compose, dense, gate, total_energy
from pgbm_jax.inference import exact_log_partition, gibbs_sweep, random_state
from tests import oracles
from tests.tiny import GATED, likely_rows, random_params, slow_except, tiny

KEY = jax.random.key(0)


def likelihood_slope(name, v, direction):
    """The derivative of -mean log P(v) along a direction, by finite differences on the table."""
    _, params, table, energy = tiny(name)

    def loss(step):
        moved = oracles.Table.__new__(oracles.Table)
        moved.states = table.states
        moved.energies = energy(jax.tree.map(lambda at, along: at + step * along, params, direction), table.states)
        return moved.log_partition() - np.mean([moved.log_partition(v=row) for row in v])

    return (loss(1e-5) - loss(-1e-5)) / 2e-5


def along(gradient, direction):
    return sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))


def gradient_of(objective, params, batch, steps=1):
    """The gradient after the objective's chains have run for some steps."""
    weights = np.ones(len(jax.tree.leaves(batch)[0]), np.float32)

    @jax.jit
    def run(params):
        def step(at, carry):
            return objective.loss(jax.random.fold_in(KEY, at), params, carry, batch, weights).carry

        carry = jax.lax.fori_loop(1, steps, step, objective.init(KEY, params, batch))
        return jax.grad(lambda params: objective.loss(KEY, params, carry, batch, weights).value)(params)

    return run(params)


@pytest.mark.optimised
@pytest.mark.parametrize("name", slow_except(["rbm", *GATED], "rbm", "supervised", "convolutional"))
def test_with_exact_expectations_the_gradient_is_that_of_the_log_likelihood(name):
    model, params, table, _ = tiny(name)
    v = likely_rows(table, 3)["v"]
    gap = np.mean([table.probabilities(v=row) for row in v], 0) - table.probabilities()
    gradient = jax.jit(jax.grad(lambda params: gap @ total_energy(model, params, table.states)))(params)
    for seed in (1, 2):
        direction = random_params(model, seed)
        assert_allclose(along(gradient, direction), likelihood_slope(name, v, direction), atol=1e-3)


class FromNoise(learning.NegativePhase):
    def draw(self, key, data, posterior, inference, carry):
        start = random_state(key, data.model, (30_000,))
        return data.statistics(gibbs_sweep(key, data.model, data.params, start, sweeps=20)), carry


class Sampled(learning.Inference):
    def infer(self, key, data):
        drawn = gibbs_sweep(key, data.model, data.params, data.values(data.start()), data.evidence, sweeps=15)
        return learning.Posterior(data.start(drawn), {})


@pytest.mark.parametrize(
    ("negative", "steps"),
    [
        (learning.ContrastiveDivergence(20), 1),
        (learning.PersistentChains(), 20),
        (learning.ParallelTempering(3), 20),
        pytest.param(learning.PersistentChains(chains=50_001), 20, marks=pytest.mark.slow),
        pytest.param(learning.ParallelTempering(3, chains=30_000), 20, marks=pytest.mark.slow),
        (FromNoise(), 1),
    ],
    ids=["cd", "persistent", "tempering", "more chains", "fewer chains", "the user's"],
)
def test_each_negative_phase_estimates_that_gradient(negative, steps):
    model, params, _, _ = tiny("rbm")
    v = oracles.binary_states(3)[[1, 6]]
    gradient = gradient_of(
        learning.Contrastive(model, negative=negative), params, {"v": np.tile(v, (20_000, 1))}, steps
    )
    slope = jax.grad(lambda at: exact_log_partition(model, at) - exact_log_partition(model, at, {"v": v}).mean())
    exact = jax.jit(slope)(params)
    jax.tree.map(functools.partial(assert_allclose, atol=0.012), gradient, exact)
    assert_allclose(along(exact, params), likelihood_slope("rbm", v, params), atol=1e-4)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_users_inference_gives_a_gated_models_exact_gradient():
    model, params, _, _ = tiny("supervised")
    v = oracles.binary_states(3)[[1, 6]]
    objective = learning.Contrastive(model, Sampled(), learning.ContrastiveDivergence(10))
    gradient = gradient_of(objective, params, {"v": np.tile(v, (10_000, 1))})
    direction = random_params(model, 1)
    assert_allclose(along(gradient, direction), likelihood_slope("supervised", v, direction), atol=0.06)


@pytest.mark.slow
def test_chains_of_their_own_number_leave_padding_out():
    model, params, _, _ = tiny("crbm")
    maps = np.ones((2, 2, 3, 1), np.float32)
    objective = learning.Contrastive(model, negative=learning.PersistentChains(chains=8000))
    present = np.pad(np.ones((2, 2, 3), bool), [(0, 0), (0, 2), (0, 1)])
    padded = Evidence({"v": np.pad(maps, [(0, 0), (0, 2), (0, 1), (0, 0)], constant_values=1)}, present=present)
    gradients = [gradient_of(objective, params, batch, 10) for batch in ({"v": maps}, padded)]
    jax.tree.map(functools.partial(assert_allclose, atol=0.01), *gradients)
    assert abs(gradients[0]["visible_bias"]).max() > 0.05


@pytest.mark.parametrize("phase", [learning.PersistentChains, learning.ParallelTempering])
def test_no_chains_are_refused(phase):
    with pytest.raises(ValueError, match="chains must be at least 1"):
        phase(chains=0)


@pytest.mark.parametrize("weights", [(), (0,), (0.0, 0)])
def test_a_sum_of_no_objectives_is_refused(weights):
    with pytest.raises(ValueError, match="nothing to train on"):
        learning.combine(*((weight, learning.Contrastive(models.rbm(2, 2))) for weight in weights))


@dataclasses.dataclass(frozen=True)
class Scaled(Term):
    blocks: tuple = (Block("v", Bernoulli(), (2,)),)

    def init(self, key):
        return {"weights": np.ones(2), "offset": np.ones(2)}

    def energy(self, params, state):
        return (state["v"][0] * (params["weights"] + params["offset"])).sum(-1)


class PartlyDecayed(Scaled):
    def weight_mask(self):
        return {"weights": True, "offset": False}


def test_decay_reaches_a_users_term_and_follows_its_mask():
    model = compose(whole=Scaled(), part=PartlyDecayed(), bias=bias(Scaled().block("v"), 1.0))
    params, decay = model.init(KEY), learning.weight_decay(model, 0.5)
    updates, _ = decay.update(jax.tree.map(np.zeros_like, params), decay.init(params), params)
    expected = {"whole": {"weights": 0.5, "offset": 0.5}, "part": {"weights": 0.5, "offset": 0}, "bias": 0}
    jax.tree.map(assert_allclose, updates, expected)


def test_sparsity_adds_to_the_gradient_of_the_hidden_bias_alone(rng):
    model, params, _, _ = tiny("rbm")
    batch = {"v": rng.random((10, 3))}
    plain = gradient_of(learning.Contrastive(model), params, batch)
    sparse = gradient_of(learning.Contrastive(model, sparsity=learning.Sparsity(("h",), 0.1, 3)), params, batch)
    activation = expit(batch["v"] @ params["weights"] + params["hidden_bias"]).mean(0)
    assert_allclose(sparse["hidden_bias"] - plain["hidden_bias"], 3 * (activation - 0.1), atol=1e-5)
    assert_allclose(sparse["weights"], plain["weights"], atol=1e-6)


def test_the_label_of_an_unlabelled_row_has_no_effect():
    model, params, table, _ = tiny("supervised")
    rows, known = likely_rows(table, 8), {"y": np.arange(8) < 4}
    objective = learning.combine(
        (1, learning.Contrastive(model, learning.MeanField(2))),
        (1, learning.Discriminative(model, inference=learning.MeanField(2))),
    )

    @jax.jit
    def loss(changed_rows):
        y = jax.numpy.where(changed_rows[:, None], np.roll(rows["y"], 1, 1), rows["y"])
        batch = Evidence({"v": rows["v"], "y": y}, known)
        return objective.loss(KEY, params, objective.init(KEY, params, batch), batch, np.ones(8)).value

    assert loss(np.zeros(8, bool)) == loss(~known["y"]) != loss(known["y"])


def test_the_discriminative_loss_of_an_rbm_is_exact():
    model, params, table, _ = tiny("discrbm")
    rows = likely_rows(table, 6)
    loss = jax.jit(learning.Discriminative(model).loss)(KEY, params, None, {"v": rows["v"], "y": rows["y"]}, np.ones(6))
    expected = [table.mean("y", v=v) @ y for v, y in zip(rows["v"], rows["y"], strict=True)]
    assert_allclose(loss.value, -np.log(expected).mean(), atol=1e-5)


def test_decay_and_zero_mean_act_on_the_chosen_weights_only():
    model = models.pgbm(5, (3, 2))
    params = random_params(model)
    optimiser = optax.chain(
        learning.weight_decay(model, 0.5), optax.sgd(1), learning.zero_mean_filters(model, "v", "h0")
    )
    updates, _ = optimiser.update(jax.tree.map(np.zeros_like, params), optimiser.init(params), params)
    (first, second), (old_first, old_second) = map(oracles.components, (optax.apply_updates(params, updates), params))
    assert_allclose(first["weights"], (old_first["weights"] - old_first["weights"].mean(0)) / 2, atol=1e-6)
    assert_allclose(second["weights"], old_second["weights"] / 2, atol=1e-6)
    assert_allclose(first["hidden_bias"], old_first["hidden_bias"], atol=1e-6)


@pytest.mark.slow
def test_a_model_that_is_not_ready_made_trains():
    v, z = Block("v", Bernoulli(), (6,)), Block("z", Switch(), (6,))
    parts, whole = Block("parts", Bernoulli(), (3,)), Block("whole", Bernoulli(), (2,))
    model = compose(  # A two-layer machine against independent noise.
        lower=dense(gate(v, z, 0), parts, scale=0.3),
        upper=dense(parts, whole),
        object=bias(gate(v, z, 0)),
        noise=bias(gate(v, z, 1)),
        parts=bias(parts),
    )
    data = {"v": np.tile(np.float32([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]), (50, 1))}
    objective, optimiser = learning.Contrastive(model), optax.adam(optax.cosine_decay_schedule(0.02, 300))
    params = learning.train(KEY, objective, optimiser, model.init(KEY), data, epochs=60, batch_size=20)

    log_likelihood = exact_log_partition(model, params, data).mean() - exact_log_partition(model, params)
    assert log_likelihood > -2  # Independent inputs can reach only 6 log(1/2) = -4.16.
