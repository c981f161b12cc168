"""Scores PGBMRestorer, which has no labels, beside its peers.

python -m pgbm_experiments.restoring_study --task=signals|video|scale [--video=DIR]

It prints a Markdown table.
"""

import concurrent.futures
import dataclasses
import multiprocessing
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.metrics import precision_recall_curve

from pgbm_experiments.common import cli
from pgbm_experiments.studies.restoring_peers import reweighted_pca
from pgbm_jax.data import images
from pgbm_jax.estimators import PGBMRestorer
from pgbm_jax.storage import tabulated
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting

_TIMES = np.arange(128) / 128
_BASES = {
    "waves": np.array([wave(2 * np.pi * turns * _TIMES) for turns in range(1, 5) for wave in (np.sin, np.cos)]),
    "peaks": np.exp(-(((_TIMES - np.linspace(0.1, 0.9, 6)[:, None]) / 0.09) ** 2)),
}
_NOISE = 0.02
_RUN = 20  # The length of a dropout or a burst.
_FRAME = (80, 60)
_MOVING, _UNSCORED = 255, (85, 170)  # CDnet's greys. The last two lie outside the region, or on an object's edge.

Rows = list[list[str]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What to score."""

    task: str = setting(
        "signals", "Made-up signals, a video, or time and memory.", choices=("signals", "video", "scale")
    )
    video: str = setting("", "A video of CDnet: a folder with input/, groundtruth/ and temporalROI.txt.")
    examples: int = setting(600, "Training examples, for signals and scale.", least=10)
    seed: int = setting(0, "Decides the made-up data and the fits.")


def signals(config: Config) -> Rows:
    """The RMSE to the signal without its noise, after training on clean signals and on cluttered ones."""
    rng = np.random.default_rng(config.seed)
    peers = {"true rank": 1, "half": 0.5, "twice": 2}
    rows = [
        [
            "Signals",
            "Training",
            "Test",
            "Gate",
            "Switched off, %",
            "Open gate",
            *(f"Reweighted PCA, {name}" for name in peers),
        ]
    ]
    for family, basis in _BASES.items():
        truth = rng.normal(size=(config.examples + 300, len(basis))) @ basis
        truth /= truth.std()
        cases = _cluttered(rng, truth + _NOISE * rng.normal(size=truth.shape))
        mixed = np.choose(rng.integers(len(cases), size=(len(truth), 1)), list(cases.values()))
        for training, x in {"clean": cases["clean"], "cluttered": mixed}.items():
            train, wanted = x[: config.examples], truth[config.examples :]
            restorer = PGBMRestorer(random_state=config.seed).fit(train)
            low, high = restorer.range_
            for name, whole in cases.items():
                test = whole[config.examples :]
                held_open = (
                    low + (high - low) * restorer.model_.restore((test - low) / (high - low), open_gate=True).values
                )
                linear = (reweighted_pca(train, test, round(share * len(basis))) for share in peers.values())
                gate, *others = (
                    f"{np.sqrt(np.mean((one - wanted) ** 2)):.3f}"
                    for one in (restorer.transform(test), held_open, *linear)
                )
                rows.append(
                    [family, training, name, gate, f"{100 * (restorer.switches(test) < 0.5).mean():.1f}", *others]
                )
    return rows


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


def video(config: Config) -> Rows:
    """The F-measure of what moves, over the frames that have a truth. The model learns from those before them."""
    cli.require({"video": config.video}, "video")
    folder = Path(config.video).expanduser()
    first = int((folder / "temporalROI.txt").read_text("utf-8").split()[0]) - 1
    frames, truths = (
        np.stack(
            [
                np.asarray(images.read_image(path).resize(_FRAME, resampling))
                for path in images.list_images(folder / name)
            ]
        )
        for name, resampling in (("input", Image.Resampling.BOX), ("groundtruth", Image.Resampling.NEAREST))
    )
    train, test, truths = frames[:first], frames[first:], truths[first:, ..., 0]
    is_scored = ~np.isin(truths, _UNSCORED)
    is_moving = truths[is_scored] == _MOVING
    restorer = PGBMRestorer(random_state=config.seed).fit(train)
    low, high = restorer.range_
    is_off = restorer.switches(test)[..., 0][is_scored] < 0.5
    held_open = low + (high - low) * restorer.model_.restore((test - low) / (high - low), open_gate=True).clean
    from_median = np.linalg.norm(test - np.median(train, 0), axis=-1)
    distances = {
        "Open gate": np.linalg.norm(test - held_open.reshape(test.shape), axis=-1),
        "Median frame": from_median,
        "Median frame, median-filtered": ndimage.median_filter(from_median, 3, axes=(1, 2)),
    }
    rows = [
        ["Method", "F-measure"],
        ["Gate", f"{2 * (is_off & is_moving).sum() / (is_off.sum() + is_moving.sum()):.3f}"],
    ]
    for name, distance in distances.items():
        precision, recall, _ = precision_recall_curve(is_moving, distance[is_scored])
        rows.append(
            [f"{name}, at its best threshold", f"{np.max(2 * precision * recall / (precision + recall + 1e-12)):.3f}"]
        )
    return rows


def scale(config: Config) -> Rows:
    """Each size runs in a process of its own, so that its peak memory is its own."""
    rows = [["Examples", "Pixels", "Training, s", "Restoring, ms an image", "Peak memory, GB"]]
    for count, side in ((config.examples, 32), (10 * config.examples, 32), (config.examples, 101)):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows.append(pool.submit(_timed, count, side, config.seed).result())
    return rows


def _timed(count: int, side: int, seed: int) -> list[str]:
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
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [f"{count:,}", f"{side**2:,}", f"{training:.0f}", f"{restoring:.1f}", f"{gigabytes:.1f}"]


_TASKS: dict[str, Callable[[Config], Rows]] = {"signals": signals, "video": video, "scale": scale}


def run(config: Config) -> str:
    """The task's table."""
    configs.check(config)
    header, *rows = _TASKS[config.task](config)
    return tabulated.markdown(header, rows)


def main() -> None:
    """Runs the study from the command line."""
    cli.main(__doc__, Config(), lambda given: print(run(cli.configured(Config(), given))))


if __name__ == "__main__":
    main()
