"""Training a classifier: its inputs, then its features, then its read-out."""

import dataclasses
import warnings

import jax
import numpy as np
from scipy import special

from pgbm_jax import learning
from pgbm_jax.classifiers.classifier import Classifier
from pgbm_jax.classifiers.parts import Params, ReadOut, Task
from pgbm_jax.classifiers.settings import Settings
from pgbm_jax.data import UNLABELLED, Part
from pgbm_jax.data.encoding import Encoding
from pgbm_jax.data.inputs import Examples, Inputs, as_array
from pgbm_jax.inference import map_rows
from pgbm_jax.support import configs
from pgbm_jax.support.progress import Say

# Training has collapsed if, on a sample of rows, most features vary by less than an SVM can use.
_ROWS_CHECKED = 500
_LEAST_SPREAD = 1e-4
_MOST_CONSTANT = 0.75
_FAINT_RANGE = 0.1  # Inputs that span less than this are the likelier cause of that.
_ROWS_COMPARED = 1000  # Validation rows that choose between two read-outs.
_ROWS_SCORED_AT_ONCE = 100  # They may be images, for a ConvNet.


def fit_classifier(
    settings: Settings,
    train: Part,
    valid: Part,
    classes: np.ndarray,
    stages: learning.Stages | None = None,
    *,
    start: Classifier | None = None,
) -> Classifier:
    """Trains a classifier.

    Args:
        settings: The model and how it is trained.
        train: Examples [rows, ...] or images, and their labels: positions in `classes`, or -1 for none.
        valid: The like, which only chooses among fits.
        classes: The labels to predict.
        stages: A `Workdir`, to save and resume.
        start: A classifier to go on from, with its way of reading inputs. An RBM may also start a dense model.

    Returns:
        The trained classifier.

    Example:
        >>> x = np.eye(2, dtype=np.float32).repeat(4, 1).repeat(10, 0)
        >>> rows = Part(x, np.arange(2).repeat(10))
        >>> settings = Settings(model="rbm", pretrain_hidden=8)
        >>> classifier = fit_classifier(settings, rows, rows, np.array(["left", "right"]))
        >>> classifier.predict(x[-1:]).tolist()
        ['right']
    """
    if start is None:
        return fit(untrained(settings, as_array(train.x), classes), train, valid, stages)
    if len(start.classes) and not np.array_equal(start.classes, classes):
        raise ValueError(f"The classifier to start from has the classes {start.classes}, and not {classes}.")
    continuing = dataclasses.replace(start, settings=settings, classes=classes)
    if start.parts.features.is_gaussian != continuing.parts.features.is_gaussian:
        raise ValueError("The classifier to start from must have Gaussian units if these settings do, and only then.")
    return fit(_checked(continuing), train, valid, stages)


def untrained(
    settings: Settings, x: np.ndarray, classes: np.ndarray, known: Encoding | None = None, stretch: bool = False
) -> Classifier:
    """A classifier that has only decided how to read its inputs. `stretch` maps any range of values to [0, 1]."""
    gaussian = settings.parts().features.is_gaussian
    inputs = Inputs.fit(np.asanyarray(x), scaled=gaussian or stretch, bounded=not gaussian, known=known)
    params = {"scaling": inputs.scaling} if inputs.scaling else {}
    return _checked(Classifier(settings, inputs.shape, classes, params, encoding=inputs.encoding))


def fit(
    start: Classifier, train: Part, valid: Part, stages: learning.Stages | None = None, say: Say = warnings.warn
) -> Classifier:
    """`start`, with both of its parts trained on."""
    task = _task(start, train, valid, stages)
    classifier = _with_features(start, task, say)
    features, energy = classifier.parts.features, classifier.params.get("energy")
    if start.params.get("energy") or not (rivals := features.rivals(energy)):
        return _with_read_out(classifier, start, task, say)
    classifier, rival = (dataclasses.replace(classifier, params=classifier.params | {"energy": one}) for one in rivals)
    rows = np.random.default_rng(0).permutation(len(valid.y))[:_ROWS_COMPARED]
    valid = Part(start.preprocessor.examples(valid.x)[rows], np.asarray(valid.y)[rows])
    if not (errors := np.sum(rival.predict_proba(valid.x).argmax(1) != valid.y)):
        return rival
    classifier = _with_read_out(classifier, start, task, say)
    return rival if errors <= np.sum(classifier.predict_proba(valid.x).argmax(1) != valid.y) else classifier


def fit_features(start: Classifier, x: Examples, stages: learning.Stages | None = None) -> Classifier:
    """`start`, with only its features trained on. They must need no labels."""
    rows = Part(x, np.full(len(x), UNLABELLED))
    return fit_energy(start, rows, Part(x[:1], rows.y[:1]), stages)


def fit_energy(
    start: Classifier, train: Part, valid: Part, stages: learning.Stages | None = None, say: Say = warnings.warn
) -> Classifier:
    """`start`, with only its features trained on. They may read the labels."""
    return _with_features(start, _task(start, train, valid, stages), say)


def _with_read_out(classifier: Classifier, start: Classifier, task: Task, say: Say) -> Classifier:
    features, read_out = classifier.parts
    pseudo_labelled = start.settings.self_training
    seen = features.for_read_out(task if pseudo_labelled else task.labelled(), classifier.params.get("energy"))
    before = start.params.get(read_out.slot)
    params = read_out.fit(seen.labelled(), before)
    if pseudo_labelled and UNLABELLED in task.train.y:
        params = _self_trained(read_out, params, before, seen, pseudo_labelled)
    elif pseudo_labelled:
        say("self_training has no effect, since every row has a label.")
    return dataclasses.replace(classifier, params=classifier.params | ({read_out.slot: params} if params else {}))


def _checked(classifier: Classifier) -> Classifier:
    """Refuses settings that cannot train on examples of the classifier's shape."""
    configs.check(classifier.settings)
    features, read_out = classifier.parts
    features.check(classifier.seen_shape)
    read_out.check(features.output_shape(classifier.seen_shape))
    return classifier


def _task(classifier: Classifier, train: Part, valid: Part, stages: learning.Stages | None) -> Task:
    def inputs(x: Examples) -> np.ndarray:
        is_ready = isinstance(x, np.memmap) and x.dtype == np.float32 and x.shape[1:] == classifier.input_shape
        if is_ready and "scaling" not in classifier.params:  # It is streamed, and so only checked here.
            map_rows(lambda rows: classifier.inputs(rows)[:, 0], x)
            return x.reshape(len(x), *classifier.seen_shape)
        return classifier.inputs(x)

    train, valid = (Part(inputs(x), np.asarray(y)) for x, y in (train, valid))
    return Task(train, valid, len(classifier.classes), classifier.settings.seed, stages or learning.Stages())


def _with_features(start: Classifier, task: Task, say: Say) -> Classifier:
    """Any read-out of `start` is left behind, since it read other features."""
    features = start.parts.features
    rows = task.train.x[:: max(1, len(task.train.x) // _ROWS_CHECKED)]
    energy = features.fit(task, start.params.get("energy"))
    if not features.on_images and _varies(rows).any():
        constant = ~_varies(features.of(energy, rows, task.seed))
        if constant.mean() > _MOST_CONSTANT:
            is_faint = np.ptp(rows) <= _FAINT_RANGE
            advice = "The inputs are faint: scale them to [0, 1]." if is_faint else "Lower the learning rate."
            say(f"{constant.sum()} of {constant.size} features are all but constant. {advice}")
    params = {"scaling": start.params.get("scaling"), "energy": energy}
    return dataclasses.replace(start, params={name: part for name, part in params.items() if part})


def _varies(rows: np.ndarray) -> np.ndarray:
    """For each column, whether it varies in more than a few outliers."""
    return np.ptp(np.percentile(rows, [5, 95], axis=0), axis=0) > _LEAST_SPREAD


def _self_trained(read_out: ReadOut, teacher: Params, start: Params, task: Task, share: float) -> Params:
    """Self-training (Yarowsky, 1995): a second fit, with each class's most confident predictions as pseudo-labels."""
    unlabelled = np.flatnonzero(task.train.y == UNLABELLED)
    labels = task.train.y.copy()
    predict = jax.jit(lambda x: read_out.apply(teacher, x, task.classes))
    scores = map_rows(predict, task.train.x[unlabelled], _ROWS_SCORED_AT_ONCE)
    probabilities = special.softmax(scores.astype(float), 1)
    for label, column in enumerate(probabilities.T):
        predicted = np.flatnonzero(probabilities.argmax(1) == label)
        confident = predicted[np.argsort(-column[predicted])][: round(share * len(predicted))]
        labels[unlabelled[confident]] = label
    more = dataclasses.replace(task, train=Part(task.train.x, labels), stage_suffix="-self-trained").labelled()
    growth = len(more.train.y) / (len(labels) - len(unlabelled))
    return read_out.for_more_labels(growth).fit(more, start)
