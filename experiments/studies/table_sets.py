"""The tables of the study."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold

from pgbm_experiments.studies import harness
from pgbm_jax.storage import disk

_NOISE_COLUMNS = 200
_NOISE_GROUPS = 2
_GROUP_COLUMNS = 30
_GROUP_CORRELATION = 0.8
_SYN4_ROWS = 10_000
_MADELON_TRAINING_ROWS = 2000


class Table(NamedTuple):
    """`splits` has pairs of training and test rows. `matters` marks the columns, or the cells, that tell the label."""

    x: np.ndarray
    y: np.ndarray | None = None
    splits: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    matters: np.ndarray | None = None

    def digest(self) -> str:
        return harness.digest(self.x, self.y)


class Twins(NamedTuple):
    """A CSV file with real errors, and the same without."""

    dirty: Path
    clean: Path

    def digest(self) -> str:
        return disk.digest(self.dirty) + disk.digest(self.clean)


def twins(name: str, seed: int, data_dir: str) -> Twins:
    return Twins(*(_file(f"real_errors/{name}_{kind}.csv", data_dir) for kind in Twins._fields))


def load(name: str, seed: int, data_dir: str) -> Table:
    rng = np.random.default_rng(seed)
    return {
        "cancer": lambda: Table(datasets.load_breast_cancer().data),
        "wine-quality": lambda: Table(pd.read_csv(_file("wine.csv", data_dir)).to_numpy(float)[:, :11]),
        "cancer-in-noise": lambda: _in_noise(rng, *datasets.load_breast_cancer(return_X_y=True)),
        "wine-in-noise": lambda: _in_noise(rng, *datasets.load_wine(return_X_y=True)),
        "madelon": lambda: _madelon(_file("madelon.npz", data_dir)),
        "syn4": lambda: syn4(rng),
    }[name]()


def syn4(rng: np.random.Generator, rows: int = _SYN4_ROWS) -> Table:
    """Of Yoon, Jordon and van der Schaar (2019). The last feature decides which others count in a row."""
    x = rng.standard_normal((2 * rows, 11))
    is_first = x[:, 10] < 0
    logits = np.where(is_first, x[:, 0] * x[:, 1], (x[:, 2:6] ** 2).sum(1) - 4)
    matters = np.zeros(x.shape, bool)
    matters[is_first, :2] = matters[~is_first, 2:6] = matters[:, 10] = True
    train, test = np.arange(len(x)).reshape(2, -1)
    return Table(x, 1 * (rng.random(len(x)) < special.expit(-logits)), ((train, test),), matters)


def _file(name: str, data_dir: str) -> Path:
    path = Path(data_dir or os.environ.get("PGBM_DATA_DIR", "."), "tables", name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not there. Give --data_dir, or choose other --tables.")
    return path


def _in_noise(rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> Table:
    noise = rng.standard_normal((len(x), _NOISE_COLUMNS))
    shared = rng.standard_normal((len(x), _NOISE_GROUPS)).repeat(_GROUP_COLUMNS, 1)
    noise[:, : shared.shape[1]] *= np.sqrt(1 - _GROUP_CORRELATION)
    noise[:, : shared.shape[1]] += np.sqrt(_GROUP_CORRELATION) * shared
    folds = StratifiedKFold(5, shuffle=True, random_state=int(rng.integers(2**31))).split(x, y)
    return Table(np.hstack([x, noise]), y, tuple(folds), np.arange(x.shape[1] + _NOISE_COLUMNS) < x.shape[1])


def _madelon(path: Path) -> Table:
    """Its 20 columns that tell the label mix five hidden ones, and so are the only ones that correlate."""
    with np.load(path) as arrays:
        x, y = arrays["x"].astype(float), np.unique(arrays["y"].ravel(), return_inverse=True)[1]
    matters = np.abs(np.corrcoef(x.T) - np.eye(x.shape[1])).max(0) > 0.3
    train, test = np.split(np.arange(len(x)), [_MADELON_TRAINING_ROWS])
    return Table(x, y, ((train, test),), matters)
