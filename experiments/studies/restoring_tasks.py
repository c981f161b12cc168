"""The tasks of the restoring study: made-up signals, a video, and time and memory."""

import concurrent.futures
import functools
import multiprocessing
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.metrics import f1_score, precision_recall_curve

from pgbm_experiments.studies.harness import Case, Scores, digest
from pgbm_experiments.studies.restoring_peers import reweighted_pca
from pgbm_jax.data import images
from pgbm_jax.estimators import PGBMRestorer
from pgbm_jax.hardware import peak_megabytes

_TIMES = np.arange(128) / 128
_BASES = {
    "waves": np.array([wave(2 * np.pi * turns * _TIMES) for turns in range(1, 5) for wave in (np.sin, np.cos)]),
    "peaks": np.exp(-(((_TIMES - np.linspace(0.1, 0.9, 6)[:, None]) / 0.09) ** 2)),
}
_NOISE = 0.02
_RUN = 20  # The length of a dropout or a burst.
_TEST_SIGNALS = 300
_RANKS = {"true rank": 1, "half": 0.5, "twice": 2}  # Of reweighted PCA, as shares of the signals' own.
_FRAME = (80, 60)
_MOVING, _UNSCORED = 255, (85, 170)  # CDnet's greys. The last two lie outside the region, or on an object's edge.


def signals(examples: int, seed: int) -> Iterator[Case]:
    """The RMSE to the signal without its noise, after training on clean signals and on cluttered ones."""
    rng = np.random.default_rng(seed)
    for family, basis in _BASES.items():
        truth = rng.normal(size=(examples + _TEST_SIGNALS, len(basis))) @ basis
        truth /= truth.std()
        kinds = _cluttered(rng, truth + _NOISE * rng.normal(size=truth.shape))
        mixed = np.choose(rng.integers(len(kinds), size=(len(truth), 1)), list(kinds.values()))
        for training, x in {"clean": kinds["clean"], "cluttered": mixed}.items():
            tests = {f"{family}, {training} training, {kind}": whole[examples:] for kind, whole in kinds.items()}
            score = functools.partial(_score_signals, x[:examples], tests, truth[examples:], len(basis), seed)
            yield Case(f"{family}-{training}", (examples, seed), score)


def _cluttered(rng: np.random.Generator, x: np.ndarray) -> dict[str, np.ndarray]:
    def runs() -> np.ndarray:
        after = np.arange(x.shape[1]) - rng.integers(x.shape[1] - _RUN + 1, size=(len(x), 1))
        return (after >= 0) & (after < _RUN)

    return {
        "clean": x,
        "spikes": x + (rng.random(x.shape) < 0.1) * rng.normal(0, 4, x.shape),
        "dropouts": np.where(runs(), 0, x),
        "bursts": x + runs() * rng.normal(0, 2, x.shape),
    }


def _score_signals(train: np.ndarray, tests: dict[str, np.ndarray], truth: np.ndarray, rank: int, seed: int) -> Scores:
    restorer = PGBMRestorer(random_state=seed).fit(train)
    low, high = restorer.range_
    scores = {}
    for name, x in tests.items():
        held_open = restorer.model_.restore((x - low) / (high - low), open_gate=True).values
        restored = {"gate": restorer.transform(x), "open gate": low + (high - low) * held_open}
        for label, share in _RANKS.items():
            restored[f"reweighted PCA, {label}"] = reweighted_pca(train, x, round(share * rank))
        scores[name] = {method: np.sqrt(np.mean((one - truth) ** 2)) for method, one in restored.items()}
        scores[name]["switched off, %"] = 100 * (restorer.switches(x) < 0.5).mean()
    return scores


def video(folder: Path, seed: int) -> Case:
    """The F-measure of what moves, over the frames that have a truth. The model learns from the frames before them."""
    first = int((folder / "temporalROI.txt").read_text("utf-8").split()[0]) - 1
    frames = _frames(folder / "input", Image.Resampling.BOX)
    truths = _frames(folder / "groundtruth", Image.Resampling.NEAREST)[first:, ..., 0]
    score = functools.partial(_score_video, frames[:first], frames[first:], truths, seed)
    return Case("video", (digest(frames, truths), seed), score)


def _frames(folder: Path, resampling: Image.Resampling) -> np.ndarray:
    return np.array([images.read_image(path).resize(_FRAME, resampling) for path in images.list_images(folder)])


def _score_video(train: np.ndarray, test: np.ndarray, truths: np.ndarray, seed: int) -> Scores:
    is_scored = ~np.isin(truths, _UNSCORED)
    is_moving = truths[is_scored] == _MOVING
    restorer = PGBMRestorer(random_state=seed).fit(train)
    low, high = restorer.range_
    held_open = low + (high - low) * restorer.model_.restore((test - low) / (high - low), open_gate=True).clean
    from_median = np.linalg.norm(test - np.median(train, 0), axis=-1)
    distances = {
        "open gate": np.linalg.norm(test - held_open.reshape(test.shape), axis=-1),
        "median frame": from_median,
        "median frame, median-filtered": ndimage.median_filter(from_median, 3, axes=(1, 2)),
    }
    scores = {"gate": f1_score(is_moving, restorer.switches(test)[..., 0][is_scored] < 0.5)}
    for name, distance in distances.items():
        precision, recall, _ = precision_recall_curve(is_moving, distance[is_scored])
        scores[f"{name}, at its best threshold"] = np.max(2 * precision * recall / (precision + recall + 1e-12))
    return {"F-measure": scores}


def scale(examples: int, seed: int) -> Iterator[Case]:
    """Time and memory on made-up images, at three sizes."""
    for count, side in ((examples, 32), (10 * examples, 32), (examples, 101)):
        yield Case(f"scale-{count}-{side}", seed, functools.partial(_in_own_process, count, side, seed))


def _in_own_process(count: int, side: int, seed: int) -> Scores:
    """The peak memory of a process would otherwise be that of an earlier size."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return {f"{count:,} images of {side**2:,} pixels": pool.submit(_timed, count, side, seed).result()}


def _timed(count: int, side: int, seed: int) -> Scores:
    rng = np.random.default_rng(seed)
    patterns = ndimage.gaussian_filter(rng.normal(size=(12, side, side)), side / 16, axes=(1, 2))
    x = np.tensordot(rng.normal(size=(count, 12)), patterns / patterns.std(), 1).astype(np.float32)
    x += 0.1 * rng.standard_normal(x.shape, np.float32)
    started = time.perf_counter()
    restorer = PGBMRestorer(random_state=seed).fit(x)
    training = time.perf_counter() - started
    restorer.transform(x[:1])
    started = time.perf_counter()
    restorer.transform(x)
    restoring = 1000 * (time.perf_counter() - started) / count
    return {"training, s": training, "restoring, ms an image": restoring, "peak memory, MB": peak_megabytes()}
