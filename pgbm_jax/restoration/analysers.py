"""Fitting factor analysers to whole rows, by probabilistic PCA (Tipping and Bishop, 1999) and cross-validation."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

_MOST_OWN_FACTORS = 8  # Every component is tried on every example, so each has few.
MOST_SHARED_FACTORS = 32
_VALUES_PER_FACTOR = 4  # Clutter can be told only where the values outnumber the factors.
_LEAST_GAIN = 0.05  # In nats a row, for a further factor.
LEAST_VARIANCE = 5e-4**2  # Below this, float32 no longer resolves an energy of values in [0, 1].


class Design(NamedTuple):
    """Each row's component, and whether the components share their factors."""

    groups: np.ndarray
    components: int
    is_shared: bool

    def most_factors(self, values: int) -> int:
        return min(MOST_SHARED_FACTORS if self.is_shared else _MOST_OWN_FACTORS, values // _VALUES_PER_FACTOR)


class Analysers(NamedTuple):
    """The means [components, values], and orthonormal axes [components or 1, factors, values] with their spreads."""

    means: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, groups: np.ndarray, design: Design, rank: int) -> "Analysers":
        """A component without a row has the mean of all."""
        members = [groups == at for at in range(design.components)]
        means = np.stack([(rows[own] if own.any() else rows).mean(0) for own in members])
        centred = rows - means[groups]
        parts = [centred] if design.is_shared else [centred[own] for own in members]
        axes, spreads = (
            np.zeros((len(parts), rank, rows.shape[1]), np.float32),
            np.zeros((len(parts), rank), np.float32),
        )
        for at, part in enumerate(parts):
            if (count := min(rank, len(part) - 1)) > 0:
                _, singular, axes[at, :count] = randomized_svd(part, count, n_iter=2, random_state=0)
                spreads[at, :count] = singular / np.sqrt(len(part))
        return cls(means, axes, spreads)

    def truncated(self, rank: int) -> "Analysers":
        return Analysers(self.means, self.axes[:, :rank], self.spreads[:, :rank])

    def split(self, rows: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' coordinates along their components' axes, and what those leave."""
        residuals = rows - self.means[groups]
        coordinates = np.zeros((len(rows), self.axes.shape[1]), np.float32)
        for at, axes in enumerate(self.axes):
            own = groups == at if len(self.axes) > 1 else slice(None)
            coordinates[own] = residuals[own] @ axes.T
            residuals[own] -= coordinates[own] @ axes
        return coordinates, residuals


class Validated(NamedTuple):
    """A design at its best rank, with the analysers that left each fold out, and their loss in nats a row."""

    design: Design
    rank: int
    folds: list[Analysers]
    loss: float


def cross_validated(rows: np.ndarray, folds: np.ndarray, design: Design, most: int) -> Validated:
    """The rank, up to `most`, under which rows that were left out are likeliest."""
    values = rows.shape[1]
    most = min(most, design.most_factors(values))
    fits, along, left = [], np.zeros(most), 0.0
    for held in (folds == at for at in range(folds.max() + 1)):
        fits.append(Analysers.fit(rows[~held], design.groups[~held], design, most))
        coordinates, residuals = fits[-1].split(rows[held], design.groups[held])
        along += np.square(coordinates).sum(0) / len(rows)
        left += float(np.square(residuals).sum()) / len(rows)
    losses = []
    for rank in range(most + 1):
        noise = max((left + along[rank:].sum()) / (values - rank), LEAST_VARIANCE)
        logs = (values - rank) * np.log(noise) + np.log(np.maximum(along[:rank], noise)).sum()
        losses.append(logs / 2 + _LEAST_GAIN * rank)
    rank = int(np.argmin(losses))
    return Validated(design, rank, [fit.truncated(rank) for fit in fits], losses[rank] + np.log(design.components))
