"""The published test log-likelihoods that pgbm-density prints. docs/results.md names their sources."""

from pathlib import Path

_LIKELIHOODS = {
    "mnist": {"DBM of 500 + 1,000 units": "-84.62", "RBM of 500 units, CD-25": "-86.34"},
    "dna": {"best autoregressive model": "-79.66", "RBM of 23 units": "-96.74"},
    "mushrooms": {"best autoregressive model": "-9.55", "RBM of 23 units": "-15.15"},
}


def likelihoods(dataset: str) -> dict[str, str]:
    """The figures of a set, which is known by its name or by the name of its file."""
    return _LIKELIHOODS.get(Path(dataset).stem.lower(), {})
