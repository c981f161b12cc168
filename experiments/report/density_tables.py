"""The part of the report on likelihoods."""

from matplotlib.figure import Figure

from pgbm_experiments.report import commands
from pgbm_experiments.report.commands import Hardware
from pgbm_experiments.report.runs import Run, shell_words
from pgbm_experiments.studies import published
from pgbm_jax.storage.tabulated import escaped, markdown

_PLACING = ("dataset", "model", "data_dir", "judge")


def section(runs: list[Run], hardware: Hardware, brief: bool) -> tuple[str, dict[str, Figure]]:
    """A row for each run. With one command each, they are brief as they are."""
    runs = sorted(runs, key=lambda run: (run.results["dataset"], run.results["model"] != "rbm", len(run.flags)))
    header = ["Data", "Model", "Lower", "Upper", "Effective samples", "Independent units"]
    text = (
        "Test log-likelihood in nats a row: the lower bound by reverse AIS, and the upper one by AIS.\n\n"
        f"{markdown(header, list(map(_likelihood, runs)))}\n{commands.listing(runs, hardware)}"
    )
    if judged := [_samples(run) for run in runs if "samples_judged" in run.results]:
        header = ["Data", "Model", "Samples", "Test rows", "Samples in each class"]
        text += f"\n### Samples\n\nThe percentage that the judge is 90% sure of.\n\n{markdown(header, judged)}"
    sets = dict.fromkeys(run.results["dataset"] for run in runs)
    if others := [[escaped(name), *row] for name in sets for row in published.likelihoods(name).items()]:
        table = markdown(["Data", "Model", "Log-likelihood"], others)
        text += f"\n### Published likelihoods\n\n{published.LIKELIHOODS}\n{table}"
    return text, {}


def _names(run: Run) -> list[str]:
    model = f"{run.results['model']} {shell_words(run.flags_besides(*_PLACING))}".strip()
    return [escaped(run.results["dataset"]), escaped(model)]


def _likelihood(run: Run) -> list[str]:
    results = run.results
    bounds = (f"{bound:.2f}" for bound in results["test_log_likelihood"])
    independent = results["independent_log_likelihood"]
    return [*_names(run), *bounds, f"{results['effective_samples']:.0f}", f"{independent:.2f}"]


def _samples(run: Run) -> list[str]:
    samples, real = run.results["samples_judged"], run.results["test_rows_judged"]
    shares = (f"{judged['confident_percent']:.1f}" for judged in (samples, real))
    return [*_names(run), *shares, ", ".join(map(str, samples["class_counts"]))]
