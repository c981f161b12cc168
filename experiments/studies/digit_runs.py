"""The runs of the digit study: which there are, and how each is trained."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pgbm_experiments import digits
from pgbm_experiments.common import resuming
from pgbm_experiments.studies import pixel_svms
from pgbm_experiments.studies.harness import Case, Scores, digest
from pgbm_jax.data import Dataset
from pgbm_jax.support import configs
from pgbm_jax.workdir import Workdir, earlier_run

_FEW_LABELS = 1000  # As in the paper's semi-supervised experiment.
_WITH_FEW_LABELS = ("rbm", "rbm-fs", "supervised-pgbm", "semi-supervised-pgbm", *pixel_svms.MODELS)
_WITH_FEW_LABELS_ON_BACK_RAND = ("conv-pgbm", "cnn")
_ONLY_WITH_FEW_LABELS = ("semi-supervised-pgbm",)
_ALSO_OPEN_ON_NOISE = ("conv-pgbm",)
_SEEDS = {("back-rand", "supervised-pgbm", 0): 3}  # The headline result, by data set, model and labels.


class DigitRun(NamedTuple):
    """The flags that tell one run of the study from another."""

    dataset: str
    model: str
    labels: int
    seed: int = 0
    open_gate: bool = False

    @property
    def name(self) -> str:
        suffixes = {
            "-open-gate": self.open_gate,
            f"-{self.labels}-labels": self.labels,
            f"-seed-{self.seed}": self.seed,
        }
        return self.model + "".join(suffix for suffix, used in suffixes.items() if used)

    @property
    def folder(self) -> str:
        return f"{_last_name(self.dataset)}/{self.name}"


def distinct(datasets: Sequence[str]) -> list[str]:
    """Each data set once. Two of one file name are refused."""
    owners: dict[str, str] = {}
    for dataset in datasets:
        if (owner := owners.setdefault(_last_name(dataset).lower(), dataset)) != dataset:
            raise ValueError(
                f"The datasets {owner} and {dataset} would share a folder. Rename one, or run two studies."
            )
    return list(owners.values())


def plan(dataset: str, models: Sequence[str]) -> Iterator[DigitRun]:
    """The runs of these models on one data set."""
    with_few = _WITH_FEW_LABELS + _WITH_FEW_LABELS_ON_BACK_RAND * (dataset == "back-rand")
    pairs = [(model, 0) for model in models if model not in _ONLY_WITH_FEW_LABELS]
    pairs += [(model, _FEW_LABELS) for model in models if model in with_few]
    for model, labels in pairs:
        for seed in range(_SEEDS.get((dataset, model, labels), 1)):
            yield DigitRun(dataset, model, labels, seed)
        if model in _ALSO_OPEN_ON_NOISE and dataset.endswith("-rand"):
            yield DigitRun(dataset, model, labels, open_gate=True)


def cases(runs: Iterable[DigitRun], data: Dataset, root: Path, data_dir: str, epochs: int) -> list[Case]:
    """For each run, the case that trains or resumes it in its workdir below `root`, and gives its test error."""

    def score(run: DigitRun) -> Scores:
        is_svm = run.model in pixel_svms.MODELS
        results = _run_svm(run, data, root, data_dir) if is_svm else _run_model(run, root, data_dir, epochs)
        return {run.name: {_last_name(run.dataset): results["test_error"]}}

    inputs = (data.digest(), digest(*data.test), epochs)
    return [Case(run.folder, inputs, functools.partial(score, run)) for run in runs]


def _run_model(run: DigitRun, root: Path, data_dir: str, epochs: int) -> dict[str, Any]:
    given: dict[str, Any] = {name: value for name, value in {**run._asdict(), "data_dir": data_dir}.items() if value}
    given["stage_cache"] = str(root / "stages")
    today = digits.configure(**given)
    lengths = [name for name in today.classifier.stored() if name.endswith("epochs") and "slow" not in name]
    if epochs:
        given |= dict.fromkeys(lengths, epochs)
    elif earlier := earlier_run(root / run.folder):
        # A stopped run resumes with its own settings. Naming the full lengths makes a trial's workdir refuse them.
        shortened = [name for name in lengths if earlier.flags is None or name in earlier.flags]
        given |= {name: configs.flatten(today)[name] for name in shortened}
    workdir = str(root / run.folder)
    return digits.run(resuming.configure("pgbm-digits", digits.configure, given, workdir), workdir)


def _run_svm(run: DigitRun, whole: Dataset, root: Path, data_dir: str) -> dict[str, Any]:
    description = {"command": "pgbm-study", "model": run.model, "labels": run.labels or None, "seed": run.seed}
    with Workdir(root / run.folder, {**description, "data": whole.digest()}) as folder:
        data = whole.keeping_labels(run.labels, run.seed) if run.labels else whole
        origin = {"dataset": run.dataset, "data_source": data.source, "data_digest": whole.digest()}
        scores = pixel_svms.score(run.model, data)
        return folder.finish({**description, **origin, "settings": {"data_dir": data_dir}, **scores})


def _last_name(dataset: str) -> str:
    return Path(os.path.abspath(dataset)).name
