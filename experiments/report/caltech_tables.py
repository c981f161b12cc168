"""The parts of the report on localisation and recognition."""

import collections
import itertools
import posixpath
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pgbm_experiments.report import commands, object_tables
from pgbm_experiments.report.commands import Hardware
from pgbm_experiments.report.runs import Run, shell_words
from pgbm_experiments.studies import published
from pgbm_jax import plots
from pgbm_jax.storage.tabulated import escaped, markdown

_CLASSES_SHOWN = 10
_BLANKS = {"encoder": "ENCODER", "crop": "CROP", "train_per_class": "IMAGES"}
_SCORE_NAMES = ("Mean IoU", "CorLoc", "Moved: mean IoU", "Moved: correlation of centres, x and y")
_SCORE_KEYS = ("mean_iou", "corloc", "centre_correlation")
_RIVALS = ("central_box", "tuned_edges", "fixed_for_class")
_LEAST_SERIES = 3
_UNGUARDED = (
    "† May test on such images: the run is from release 0.2.0 or before, or its localiser has no record of its own.\n"
    "The first split does not, if the localiser had the same folder and seed, and no more images a class.\n\n"
)
_PLACING = (*_BLANKS, "images", "annotations", "classes")


def localisation(runs: list[Run], hardware: Hardware, brief: bool) -> tuple[str, dict[str, Figure]]:
    """A table for each set of scored images, with its models and baselines, and those over seeds and classes."""
    text = (
        "Mean IoU and CorLoc (percent of boxes with IoU above 0.5), averaged per class over images not trained on.\n"
        "Moved images are pasted at a random place on a textured canvas half as large again. The best central boxes,\n"
        "the tuned edges and the fixed box for a class are fitted to the true boxes of training images.\n"
    )
    seeded = _differing_in_seed(runs)
    series = _differing_in_class(runs)
    summarised = [*(run for own in seeded for run in own[1:]), *itertools.chain(*series)] if brief else []
    tables = collections.defaultdict(list)
    for run in runs:
        if run not in summarised:
            tables[_title(run), _scored_images(run)].append(run)
    for (title, _), own in sorted(tables.items()):
        results = own[0].results
        scores = _boxes(own) if "mean_iou" in results else f"{escaped(own[0].name)} was not scored.\n"
        scores = object_tables.table(results["objects"]) if "objects" in results else scores
        text += f"\n### {escaped(title)}\n\n{scores}\n{commands.listing(own, hardware)}"
    for own in seeded:
        title = escaped(f"{_classes(own[0])}, over seeds: {_model(own[0])}")
        pattern = [(run, run.flags | {"seed": run.results["seed"]}) for run in own]
        text += f"\n### {title}\n\n{_over_seeds(own, hardware)}"
        text += f"\n{commands.patterns(pattern, {'seed': 'SEED'}, hardware)}" if brief else ""
    for own in series:
        title = escaped(
            f"{'One class' if len(own[0].settings['classes']) == 1 else 'A few classes'} at a time: {_model(own[0])}"
        )
        text += f"\n### {title}\n\n{_over_classes(own, hardware)}"
        text += f"\n{commands.patterns([(run, run.flags) for run in own], {'classes': 'CLASS'}, hardware)}"
    return f"{text}\n### Published boxes\n\n{published.LOCALISATION}", {}


def recognition(runs: list[Run], hardware: Hardware, brief: bool) -> tuple[str, dict[str, Figure]]:
    """Accuracies, the paired gain from each crop, and the classes that a localiser helps and hurts."""
    runs = sorted(runs, key=lambda run: (_protocol(run), run.results["crop"] != "none", run.results["crop"]))
    uncropped = [run for run in runs if run.results["crop"] == "none"]
    sources = list(dict.fromkeys(map(_data, runs)))
    rows = []
    charts = {}
    for run in runs:
        accuracies = np.array(run.results["split_accuracies"])
        per_class = run.settings["train_per_class"]
        plain = next((own.results for own in uncropped if _is_paired(own, run)), None)
        gain = _spread(accuracies - plain["split_accuracies"], "+") if plain else ""
        name = _encoder(run) + (f" (data {sources.index(_data(run)) + 1})" if len(sources) > 1 else "")
        scores = [_spread(accuracies) + " †" * ("tests_digest" not in run.results), f"{accuracies[0]:.1f}", gain]
        rows.append([escaped(name), escaped(run.settings["crop"]), str(per_class), *scores, hardware.time(run)])
        if plain and run.results["crop"].endswith("localiser"):
            title = f"{run.settings['encoder']}, {per_class} a class, {run.results['crop']}"
            charts["cropping"] = _changes(title, plain, run.results)
    header = ["Encoder", "Crop", "Images a class", "Accuracy", "First split", "Gain from the crop", "Time"]
    unstated = [(run, run.flags_besides(*run.flags_besides(*_PLACING))) for run in runs]
    data = "".join(f"{place}. {escaped(source)}\n" for place, (source, _) in enumerate(sources, 1))
    text = (
        "Accuracy in percent, averaged per class: the mean and the deviation over splits. A gain is paired, over the\n"
        "same test images. A crop that is a path is the workdir of a localiser. No split tests on an image that the\n"
        f"encoder or the localiser learned from.\n\n{markdown(header, rows)}\n"
        f"{_UNGUARDED if any('tests_digest' not in run.results for run in runs) else ''}"
        f"{commands.patterns(unstated, _BLANKS, hardware) if brief else commands.listing(runs, hardware)}\n"
        f"### Photographs\n\n{data}\n### Published accuracies\n\n{published.RECOGNITION}"
    )
    return text, charts


def _differing_in_seed(runs: list[Run]) -> list[list[Run]]:
    """The scored runs of each command that has several seeds, in order and one to a seed."""
    by_command: dict[tuple[str, str], dict[int, Run]] = collections.defaultdict(dict)
    for run in runs:
        if "mean_iou" in run.results:
            command = shell_words(run.flags_besides("seed")), run.results["data_source"]
            by_command[command].setdefault(run.results["seed"], run)
    return [[own[seed] for seed in sorted(own)] for _, own in sorted(by_command.items()) if len(own) > 1]


def _over_seeds(runs: list[Run], hardware: Hardware) -> str:
    """A seed decides the split too, so each has its own best baseline."""
    scores = np.array([run.results["mean_iou"] for run in runs])
    best = np.array([max(own["mean_iou"] for own in run.results["baselines"].values()) for run in runs])
    rows = [
        [str(run.results["seed"]), *_scores(run.results, run.results.get("moved")), f"{rival:.3f}", hardware.time(run)]
        for run, rival in zip(runs, best, strict=True)
    ]
    rows.append(["Mean", _spread(scores, digits=3), "", "", "", _spread(best, digits=3), ""])
    return markdown(["Seed", *_SCORE_NAMES, "Best baseline's IoU", "Time"], rows)


def _differing_in_class(runs: list[Run]) -> list[list[Run]]:
    """The scored runs of each command that was given some classes after others, with its workdirs in one folder."""
    by_command: dict[tuple[str, str], dict[str, Run]] = collections.defaultdict(dict)
    for run in runs:
        if "mean_iou" in run.results and run.settings["classes"]:
            command = posixpath.dirname(run.name), shell_words(run.flags_besides("classes"))
            by_command[command].setdefault(_classes(run), run)
    return [[own[name] for name in sorted(own)] for _, own in sorted(by_command.items()) if len(own) >= _LEAST_SERIES]


def _over_classes(runs: list[Run], hardware: Hardware) -> str:
    rivals = [rival for rival in _RIVALS if all(rival in run.results["baselines"] for run in runs)]
    rows = [[escaped(_classes(run)), *_mean_cells([run], rivals), hardware.time(run)] for run in runs]
    header = ["Class", *_SCORE_NAMES, *(f"IoU of {rival.replace('_', ' ')}" for rival in rivals), "Time"]
    return markdown(header, [*rows, ["Mean", *_mean_cells(runs, rivals), ""]])


def _mean_cells(runs: list[Run], rivals: list[str]) -> list[str]:
    results = [run.results for run in runs]
    moved = _mean_scores([one["moved"] for one in results]) if all("moved" in one for one in results) else None
    overlaps = [np.mean([one["baselines"][rival]["mean_iou"] for one in results]) for rival in rivals]
    return [*_scores(_mean_scores(results), moved), *(f"{iou:.3f}" for iou in overlaps)]


def _mean_scores(scores: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: np.mean([one[key] for one in scores], 0) for key in _SCORE_KEYS}


def _classes(run: Run) -> str:
    unnamed = "One folder" if ": 1 classes" in run.results["data_source"] else "All classes"
    return ", ".join(run.settings["classes"]) or unnamed


def _model(run: Run) -> str:
    return f"{run.settings['features']}, {run.flags['preset']}"


def _title(run: Run) -> str:
    title = _classes(run) + (f", seed {run.results['seed']}" if run.results["seed"] else "")
    return title if "mean_iou" in run.results else f"{title}: {run.settings['features']}, preset {run.flags['preset']}"


def _scored_images(run: Run) -> str:
    """Runs that were scored on the same images and boxes have the same scores for the whole image."""
    if "mean_iou" not in run.results:
        return run.name
    parts = filter(None, (run.results, run.results.get("moved")))
    return str([run.settings["images"], *((part["images"], part["baselines"]["whole_image"]) for part in parts)])


def _boxes(runs: list[Run]) -> str:
    """The models are in the order of their commands. Each baseline stands once, at its best."""
    models = []
    baselines: dict[str, tuple[str, ...]] = {}
    for run in runs:
        moved = run.results.get("moved")
        kind = "A plain network" if run.settings["gate"] == "plain" else "The gate"
        untrained = ", untrained" if not run.settings["epochs"] else ""
        details = escaped(f"{_model(run)}{untrained}")
        models.append((f"**{kind}**, {details}", *_scores(run.results, moved)))
        for name, scores in run.results["baselines"].items():
            row = (escaped(name.replace("_", " ")), *_scores(scores, moved and moved["baselines"][name]))
            baselines[name] = max(baselines.get(name, row), row)
    counts = f"{runs[0].results['images']:,} images" + (f", and {moved['images']:,} moved" if moved else "")
    return f"On {counts}.\n\n{markdown(['Box', *_SCORE_NAMES], [*models, *baselines.values()])}"


def _scores(scores: dict[str, Any], moved: dict[str, Any] | None) -> list[str]:
    cells = [f"{scores['mean_iou']:.3f}", f"{scores['corloc']:.1f}"]
    if not moved:
        return [*cells, "", ""]
    return [*cells, f"{moved['mean_iou']:.3f}", "{:.2f}, {:.2f}".format(*moved["centre_correlation"])]


def _encoder(run: Run) -> str:
    return f"{run.settings['encoder']} {shell_words(run.flags_besides(*_PLACING))}".strip()


def _data(run: Run) -> tuple[str, str]:
    return run.results["data_source"], run.results["data_digest"]


def _protocol(run: Run) -> tuple[Any, ...]:
    """What two runs must share for their splits to pair up."""
    return _encoder(run), run.settings["train_per_class"], run.results["data_digest"]


def _is_paired(plain: Run, cropped: Run) -> bool:
    same_tests = plain.results.get("tests_digest") == cropped.results.get("tests_digest")
    same_count = len(plain.results["split_accuracies"]) == len(cropped.results["split_accuracies"])
    return cropped.results["crop"] != "none" and _protocol(plain) == _protocol(cropped) and same_tests and same_count


def _spread(values: np.ndarray, sign: str = "", digits: int = 1) -> str:
    return f"{values.mean():{sign}.{digits}f}" + (f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else "")


def _changes(title: str, plain: dict[str, Any], cropped: dict[str, Any]) -> Figure:
    changes = {name: cropped["class_accuracies"][name] - before for name, before in plain["class_accuracies"].items()}
    ranked = sorted(changes.items(), key=lambda item: -item[1])
    shown = dict(ranked[:_CLASSES_SHOWN] + ranked[-_CLASSES_SHOWN:])
    return plots.bars({title: {"": shown}}, "points gained by the localiser's crop")
