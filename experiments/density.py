"""Trains a Boltzmann machine on binary rows, and estimates lower and upper bounds on its log-likelihood.

pgbm-density --dataset=mnist|FILE.npz --workdir=DIR [--model=rbm|dbm]

Settings that are not given come from the preset, which may differ from the defaults shown here.
"""

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from scipy import special

from pgbm_experiments.common import cli
from pgbm_experiments.studies import published
from pgbm_jax import plots
from pgbm_jax.classifiers import Classifier, load_classifier
from pgbm_jax.data import BinarySet, load_binary
from pgbm_jax.data.binary import example_shape
from pgbm_jax.density import Density, DensitySettings, fit_density
from pgbm_jax.density.recipe import untrained
from pgbm_jax.density.training import independent_biases
from pgbm_jax.inference import log_likelihood
from pgbm_jax.support import configs
from pgbm_jax.support.configs import group, setting
from pgbm_jax.support.progress import log, warn
from pgbm_jax.workdir import Workdir

_SAMPLES = 1000
_SAMPLES_SHOWN = 100
_TYPICAL_ROWS = 2000  # Training rows from which the base distribution of AIS is fitted.
_CONFIDENT = 0.9
_WIDEST_GAP = 1.0  # In nats.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The data, the model's settings, and how it is scored."""

    key_flags: ClassVar = (
        *("dataset", "data_dir", "model", "hidden", "epochs", "learning_rate", "lasso_factors", "temperatures"),
        *("annealing_steps", "judge", "seed"),
    )
    dataset: str = setting(
        "", "mnist, or an .npz of binary rows with x_train, and x_valid and x_test if there are any."
    )
    data_dir: str = setting("", "Where MNIST is. By default $PGBM_DATA_DIR.")
    data_seed: int = setting(0, "Decides MNIST's binary pixels, and the parts that are split off.")
    preset: str = setting(
        "auto",
        "Whose tuned settings to use: by default mnist's for it, and small's for a file.",
        choices=("auto", "small", "mnist"),
    )
    annealing_chains: int = setting(200, "AIS chains for the test likelihood, in each of three sets.", least=2)
    annealing_steps: int = setting(20_000, "Their temperatures.", least=1)
    posterior_steps: int = setting(30, "The temperatures of each row's posterior, in a deep machine.", least=1)
    sample_sweeps: int = setting(1000, "Gibbs sweeps from noise to a sample.", least=1)
    judge: str = setting("", "The workdir of a pgbm-digits classifier, to count the samples that it recognises.")
    density: DensitySettings = group(DensitySettings())
    launch: cli.Launch = group(cli.Launch())


def configure(**given: Any) -> Config:
    """The config of a command line, from its flags as keywords: the preset's settings, and those given over them."""
    config = cli.configured(Config(), given)
    preset = config.preset
    if preset == "auto":
        preset = "mnist" if config.dataset == "mnist" else "small"
    values = cli.read_presets(Config(), "density", f"{preset}-{config.density.model}")
    config = dataclasses.replace(cli.configured(Config(), given, values), preset=preset)
    cli.refuse_unused(config.density, given)
    return config


def run(config: Config, workdir: os.PathLike[str] | str) -> dict[str, Any]:
    """Trains or resumes, writes the workdir, and returns what results.json holds."""
    configs.check(config)
    cli.require(vars(config), "dataset")
    config.launch.start()
    settings = config.density
    untrained(settings, example_shape(config.dataset))
    data = load_binary(config.dataset, data_dir=config.data_dir, seed=config.data_seed)
    judge = _judge(config.judge, data) if config.judge else None
    identity = {"command": "pgbm-density", "data": data.digest(), **settings.stored()}
    with config.launch.workdir(workdir, identity, config.density.unused()) as folder:
        sizes = f"{len(data.train):,} training, {len(data.valid):,} validation and {len(data.test):,} test rows"
        log.info("Data: %s; %s.%s", data.source, sizes, "".join(f"\n{note}" for note in data.notes))
        density = fit_density(settings, data.train, data.valid, folder)
        config.launch.part()
        if not folder.writes:
            return {}
        density.save(folder)
        likelihood_key, sample_key = jax.random.split(jax.random.key(settings.seed))
        scores = _likelihood(likelihood_key, config, density, data)
        samples = density.sample(sample_key, _SAMPLES if judge else _SAMPLES_SHOWN, config.sample_sweeps)
        if judge:
            scores |= {
                "samples_judged": _judged(judge, samples),
                "test_rows_judged": _judged(judge, data.test[:_SAMPLES]),
            }
        _draw(config, samples, folder)
        results = folder.finish({**_description(config, data), "data_digest": identity["data"], **scores})
    _summarise(results, folder.path)
    return results


def _judge(workdir: str, data: BinarySet) -> Classifier:
    try:
        judge = load_classifier(workdir)
        judge.inputs(data.test[:1])
    except (OSError, ValueError) as error:
        raise ValueError(f"--judge must be the workdir of a classifier of such examples. {error}") from error
    return judge


def _likelihood(key: jax.Array, config: Config, density: Density, data: BinarySet) -> dict[str, Any]:
    log.info(
        "Annealing %d chains through %s temperatures, forwards and back.",
        config.annealing_chains,
        f"{config.annealing_steps:,}",
    )

    @jax.jit
    def bounds(params: Any, rows: Any, typical: Any) -> Any:
        effort: dict[str, Any] = {
            "chains": config.annealing_chains,
            "steps": config.annealing_steps,
            "posterior_steps": config.posterior_steps,
        }
        return log_likelihood(
            key, density.model, params, rows, **effort, posterior_chains=2, typical=typical, tolerance=math.inf
        )

    typical = density.rows(data.train[:: math.ceil(len(data.train) / _TYPICAL_ROWS)])
    lower, upper, effective = jax.device_get(bounds(density.params, density.rows(data.test), typical))
    if (gap := upper.mean() - lower.mean()) > _WIDEST_GAP:
        warn(f"The two bounds on the log-likelihood are {gap:.1f} nats apart. Run again with more --annealing_steps.")
    biases = independent_biases(density.rows(data.train)["v"])
    independent = density.rows(data.test)["v"] @ biases + special.log_expit(-biases).sum()
    return {
        "test_log_likelihood": [round(float(bound.mean(dtype=float)), 3) for bound in (lower, upper)],
        "test_standard_error": round(float(upper.std() / math.sqrt(len(upper))), 3),
        "effective_samples": round(float(effective), 1),
        "independent_log_likelihood": round(float(independent.mean(dtype=float)), 3),
    }


def _judged(judge: Classifier, x: np.ndarray) -> dict[str, Any]:
    posterior = judge.predict_proba(x)
    counts = np.bincount(posterior.argmax(1)[posterior.max(1) >= _CONFIDENT], minlength=posterior.shape[1])
    return {"confident_percent": round(100 * float(counts.sum()) / len(x), 1), "class_counts": counts.tolist()}


def _draw(config: Config, samples: np.ndarray, folder: Workdir) -> None:
    drawn = {
        "samples": plots.grid(
            samples[:_SAMPLES_SHOWN], f"The inputs' probabilities, {config.sample_sweeps:,} sweeps from noise"
        ),
        "learning_curves": plots.learning_curves(folder.history),
    }
    folder.save_figures(drawn)


def _description(config: Config, data: BinarySet) -> dict[str, Any]:
    return {
        "command": "pgbm-density",
        "model": config.density.model,
        "dataset": config.dataset,
        "data_source": data.source,
        "data_notes": list(data.notes),
        "seed": config.density.seed,
        "settings": cli.recorded(config),
    }


def _summarise(results: Mapping[str, Any], path: Path) -> None:
    rows = {
        results["model"]: "{:.2f} to {:.2f}".format(*results["test_log_likelihood"]),
        "independent units": f"{results['independent_log_likelihood']:.2f}",
        **{f"published: {name}": value for name, value in published.likelihoods(results["dataset"]).items()},
    }
    print(f"Test log-likelihood on {results['data_source']}, in nats a row")
    print(*(f"  {name:{max(map(len, rows))}}  {value}" for name, value in rows.items()), sep="\n")
    if judged := results.get("samples_judged"):
        classes = np.count_nonzero(judged["class_counts"])
        print(f"The judge is 90% sure of {judged['confident_percent']:.1f}% of the samples, in {classes} classes")
    print(f"Trained in {results['train_seconds']:.0f} s. Results and figures are in {path}")


def main() -> None:
    """The pgbm-density command."""
    cli.train("pgbm-density", __doc__, Config(), configure, run)


if __name__ == "__main__":
    main()
