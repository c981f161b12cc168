"""The parts of the report on localisation and recognition."""

from typing import Any

import numpy as np

from pgbm_experiments._tables import escaped, markdown
from pgbm_experiments.report import published
from pgbm_experiments.report.runs import Run, Section, commands
from pgbm_jax import plots

_CLASSES_SHOWN = 10


def localisation(runs: list[Run]) -> Section:
    """A table for each scored run, with its baselines."""
    text = (
        "Mean IoU and CorLoc (percent of boxes with IoU above 0.5), averaged per class over images not trained on."
        " Moved images are pasted at a random place on a textured canvas half as large again."
        " The paper's model for all classes has {} and {}.\n".format(*published.LOCALISATION)
    )
    header = ["Box", "Mean IoU", "CorLoc", "Moved: mean IoU", "Moved: correlation of centres, x and y"]
    for results, _, extra in runs:
        settings, moved = results["settings"], results.get("moved")
        title = (
            f"{', '.join(settings['classes']) or 'All classes'}: {settings['features']}, {settings['preset']} {extra}"
        )
        text += f"\n### {escaped(title)}\n\n"
        if "mean_iou" not in results:
            text += "Not scored.\n"
            continue
        rows = [["**The gate**", *_scores(results, moved)]]
        for name, scores in results["baselines"].items():
            rows.append([name.replace("_", " "), *_scores(scores, moved and moved["baselines"][name])])
        counts = f"{results['images']:,} images" + (f", and {moved['images']:,} moved" if moved else "")
        text += f"{counts}.\n\n{markdown(header, rows)}"
    return Section(f"{text}\n### Runs\n\n{commands(runs)}", {})


def recognition(runs: list[Run]) -> Section:
    """Accuracies, the paired gain from each crop, other methods, and the classes that a localiser helps and hurts."""
    runs = sorted(runs, key=lambda run: (_protocol(run)[:2], run.results["crop"] != "none", run.results["crop"]))
    uncropped = {_protocol(run): run.results for run in runs if run.results["crop"] == "none"}
    rows, figures = [], {}
    for run in runs:
        results, (encoder, per_class, *_) = run.results, _protocol(run)
        plain = uncropped.get(_protocol(run)) if results["crop"] != "none" else None
        theirs = published.RECOGNITION.get((encoder, results["crop"], per_class))
        gain = _spread(np.subtract(results["split_accuracies"], plain["split_accuracies"]), "+") if plain else ""
        cells = [_spread(np.array(results["split_accuracies"])), f"{results['split_accuracies'][0]:.1f}", gain]
        rows.append([escaped(f"{encoder} {run.extra}"), results["crop"], str(per_class), *cells, str(theirs or "")])
        if plain and results["crop"].endswith("localiser"):
            figures["cropping"] = _changes(f"{encoder}, {per_class} a class", plain, results)
    header = ["Encoder", "Crop", "Images a class", "Accuracy", "First split", "Gain from the crop", "Published"]
    text = (
        "Accuracy in percent, averaged per class: the mean and the deviation over splits. A gain is paired, over the"
        " same splits. A localiser has trained on the first split's 30 images a class, and so has seen the class of"
        " some other splits' test images. Only the first split at 30 is clean of that.\n\n"
        f"{markdown(header, rows)}\n### Other methods, as published\n\n"
        f"{markdown(['Method', '15 a class', '30 a class'], published.OTHER_RECOGNISERS)}"
    )
    return Section(f"{text}\n### Runs\n\n{commands(runs)}", figures)


def _scores(scores: dict[str, Any], moved: dict[str, Any] | None) -> list[str]:
    on_canvas = (
        [f"{moved['mean_iou']:.3f}", "{:.2f}, {:.2f}".format(*moved["centre_correlation"])] if moved else ["", ""]
    )
    return [f"{scores['mean_iou']:.3f}", f"{scores['corloc']:.1f}", *on_canvas]


def _protocol(run: Run) -> tuple[Any, ...]:
    """What two runs must share for their splits to pair up."""
    results = run.results
    return (
        results["settings"]["encoder"],
        results["settings"]["train_per_class"],
        run.extra,
        results["seed"],
        results["data_digest"],
    )


def _spread(values: np.ndarray, sign: str = "") -> str:
    return f"{values.mean():{sign}.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def _changes(title: str, plain: dict[str, Any], cropped: dict[str, Any]) -> Any:
    changes = {name: cropped["class_accuracies"][name] - before for name, before in plain["class_accuracies"].items()}
    ranked = sorted(changes.items(), key=lambda item: -item[1])
    shown = dict(ranked[:_CLASSES_SHOWN] + ranked[-_CLASSES_SHOWN:])
    return plots.bars({title: {"": shown}}, "points gained by the localiser's crop")
