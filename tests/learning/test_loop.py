import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgbm_jax import checkpoints, learning, models
from pgbm_jax.inference import map_rows

MODEL = models.pgbm(12, (4, 3))
OBJECTIVE = learning.Contrastive(MODEL, learning.MeanField(2), learning.PersistentChains())
ROWS = np.random.default_rng(0).random((53, 12), np.float32)
SGD = optax.sgd(0.1, 0.9)  # One object, so that all runs share a compiled step.


def train(seed=0, objective=OBJECTIVE, optimiser=SGD, rows=ROWS, epochs=4, batch_size=10, **options):
    start = MODEL.init(jax.random.key(0))
    return learning.train(
        jax.random.key(seed), objective, optimiser, start, {"v": rows}, epochs=epochs, batch_size=batch_size, **options
    )


class Recorder(learning.Monitor):
    def __init__(self, resume_from=None):
        self.states, self.resume_from = [], resume_from

    def resume(self, start):
        return self.resume_from or start

    def epoch_ended(self, state, metrics):
        self.states.append(state)


@pytest.fixture(scope="module")
def unbroken():
    recorder = Recorder()
    return train(monitor=recorder), recorder.states


def test_the_seed_decides_the_result(unbroken):
    jax.tree.map(assert_array_equal, train(), unbroken[0])
    assert (train(seed=1)["component0"]["weights"] != unbroken[0]["component0"]["weights"]).any()


def test_a_resumed_run_equals_an_unbroken_one(unbroken):
    recorder = Recorder(unbroken[1][1])
    jax.tree.map(assert_array_equal, train(monitor=recorder), unbroken[0])
    assert [state.epoch for state in recorder.states] == [3, 4]


def test_streaming_from_a_memory_map_gives_the_same_result(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(learning._feed, "_MAX_CHUNK_STEPS", 4)
    np.save(tmp_path / "rows.npy", ROWS)
    reads = []

    class Watched(np.memmap):
        def __getitem__(self, index):
            reads.append(np.size(index))
            return super().__getitem__(index)

    streamed = train(rows=np.load(tmp_path / "rows.npy", mmap_mode="r").view(Watched))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), streamed, unbroken[0])
    assert max(reads) == 30  # The longest chunk within the limit that divides an epoch.


@dataclasses.dataclass(frozen=True)
class Visits(learning.Objective):
    """Its gradient counts how often each one-hot row is seen."""

    def loss(self, key, params, carry, batch, weights):
        return learning.Loss(-(weights @ batch) @ params, carry, {})


@pytest.mark.parametrize("batch_size", [1, 7, 250, 1000])
def test_each_epoch_sees_each_row_once(batch_size):
    rows = np.eye(250, dtype=np.float32)
    seen = learning.train(
        jax.random.key(0), Visits(), optax.sgd(1), jnp.zeros(250), rows, epochs=3, batch_size=batch_size
    )
    assert_array_equal(seen, 3)


@pytest.mark.slow
def test_more_epochs_compile_nothing_more(caplog):
    def compilations(epochs):
        jax.clear_caches()
        caplog.clear()
        with jax.log_compiles():
            train(epochs=epochs)
        return sum("Compiling" in record.message for record in caplog.records)

    assert compilations(1) == compilations(7) > 0


def test_divergence_stops_the_run_and_no_bad_state_reaches_the_monitor():
    recorder = Recorder()
    with pytest.raises(learning.DivergenceError, match="diverged in epoch 3"):
        train(optimiser=optax.sgd(lambda step: jnp.where(step < 14, 0.1, jnp.nan), 0.9), monitor=recorder)
    assert [state.epoch for state in recorder.states] == [1, 2]


def test_validation_keeps_the_best_epoch(unbroken):
    errors = iter([3.0, 1.0, 2.0, 4.0])
    jax.tree.map(assert_array_equal, train(validate=lambda _: next(errors)), unbroken[1][1].params)


class Stopper(Recorder):
    def epoch_ended(self, state, metrics):
        super().epoch_ended(state, metrics)
        return state.epoch == 2


@pytest.mark.parametrize("options", [{}, {"validate": lambda _: 1.0, "validate_every": 3}])
def test_a_monitor_stops_the_run_at_the_epoch_that_it_saw(unbroken, options):
    stopper = Stopper()
    jax.tree.map(assert_array_equal, train(monitor=stopper, **options), unbroken[1][1].params)
    assert len(stopper.states) == 2


def test_an_optimisers_key_resumes_through_a_checkpoint(tmp_path):
    optimiser, key = optax.noisy_sgd(0.1, 1.0, key=jax.random.key(3)), jax.random.key(0)

    class Saver(learning.Monitor):
        def resume(self, start):
            return checkpoints.load(tmp_path, start).tree if any(tmp_path.iterdir()) else start

        def epoch_ended(self, state, metrics):
            checkpoints.save(tmp_path, state)

    def run(epochs, monitor=None):
        return learning.train(key, OBJECTIVE, optimiser, MODEL.init(key), {"v": ROWS}, epochs=epochs, monitor=monitor)

    run(1, Saver())
    jax.tree.map(assert_array_equal, run(3, Saver()), run(3))


@pytest.mark.parametrize("data", [{"v": ROWS[:0]}, {"v": ROWS, "y": ROWS[:5]}])
def test_empty_or_ragged_data_is_refused(data):
    with pytest.raises(ValueError, match="one length"):
        learning.train(jax.random.key(0), OBJECTIVE, optax.sgd(1), {}, data, epochs=1)


def test_inference_in_chunks_keeps_every_row_and_has_one_shape():
    shapes = set()
    assert_array_equal(map_rows(lambda rows: shapes.add(rows.shape) or 2 * rows, ROWS, 10), 2 * ROWS)
    assert shapes == {(10, 12)}


def test_repeats_train_as_copies_of_the_rows_would():
    jax.tree.map(assert_array_equal, train(rows=ROWS[:7], repeats=8), train(rows=np.tile(ROWS[:7], (8, 1))))
