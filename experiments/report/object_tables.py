"""The part of the report on masks and objects, which pgbm-predict scores."""

from matplotlib.figure import Figure

from pgbm_experiments.common.photo_folders import OBJECT_MEASURES
from pgbm_experiments.report import commands
from pgbm_experiments.report.commands import Hardware
from pgbm_experiments.report.runs import Run
from pgbm_experiments.studies import published
from pgbm_jax.storage.tabulated import escaped, markdown

_METHODS = {
    "centre": "No gate: a central ellipse or box",
    "normalised_cut": "No gate: the normalised cut",
    "attention": "No gate: attention above its mean",
    "shared": "Shared components",
    "shared_adapted": "and each image's own",
    "shared_adapted_coupled": "and coupled patches",
    "model": "**The gate, with coupled pixels**",
    "untrained": "The same without shared components",
}


def section(runs: list[Run], hardware: Hardware, brief: bool) -> tuple[str, dict[str, Figure]]:
    """A table for each set. A time includes the controls, the scoring and the files."""
    text = "CorLoc, AP50 and recall are in percent, at an IoU of 0.5 and without classes. Times include all rows.\n"
    for run in runs:
        text += (
            f"\n### {escaped(run.results['data_source'])}\n\n{table(run.results)}\n{commands.listing([run], hardware)}"
        )
    return f"{text}\n### Published masks and boxes\n\n{published.OBJECTS}", {}


def table(scores: dict) -> str:
    """The scores of an `ObjectScorer`: of masks if the truth had them, and otherwise of all boxes."""
    keys = ["mask_iou", "corloc"] if "mask_iou" in scores else list(OBJECT_MEASURES)
    keys = [key for key in keys if key in scores]
    methods = {"model": scores, **scores["baselines"]}
    rows = [
        [title, *(format(methods[name][key], OBJECT_MEASURES[key][1]) for key in keys)]
        for name, title in _METHODS.items()
        if name in methods
    ]
    return markdown([f"On {scores['images']:,} images", *(OBJECT_MEASURES[key][0] for key in keys)], rows)
