"""Training a localiser, layer by layer, from photographs and their classes."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from PIL import Image

from pgbm_jax import _settings, learning, limits
from pgbm_jax._progress import Progress
from pgbm_jax.data.caltech import Classes, flattened
from pgbm_jax.data.images import read_image
from pgbm_jax.energy import Evidence, Term
from pgbm_jax.energy.terms import Params
from pgbm_jax.inference import map_rows
from pgbm_jax.localisation import collages, hints
from pgbm_jax.localisation.localiser import _POWERS, MAP_SIDE, Localiser, apply, first_energy, gate_energy
from pgbm_jax.localisation.selection import selected_start
from pgbm_jax.localisation.settings import LocaliserSettings
from pgbm_jax.vision import preprocessing
from pgbm_jax.vision.tokens import Backbone

_CROPS, _CROP_SIDE, _IMAGES_CROPPED, _CROPS_AT_ONCE = 2000, 24, 300, 20
_FIRST_RATE, _FIRST_DECAY, _FIRST_SCALE = 0.01, 1e-3, 5.0
_FIRST_ACTIVE_POOLS, _FIRST_SPARSITY_GAIN = 0.144, 20.0
_MAPS_FOR_PROJECTION = 300


class _Examples(NamedTuple):
    """The gate's inputs, and for each which photograph it shows where."""

    maps: np.ndarray
    present: np.ndarray
    sources: np.ndarray
    placements: Sequence[collages.Placement]
    cell_share: float


def fit_localiser(
    settings: LocaliserSettings,
    classes: Classes,
    backgrounds: Sequence[Path] = (),
    stages: learning.Stages | None = None,
    *,
    cache: Path | None = None,
) -> Localiser:
    """Trains on the image files of each class. `backgrounds` show no object, and `cache` is a folder for tokens."""
    check_settings(settings, len(classes))
    (paths, labels), stages = flattened(classes), stages or learning.Stages()
    keys, rng = jax.random.split(jax.random.key(settings.seed), 3), np.random.default_rng(settings.seed)
    if settings.features == "dinov2":
        localiser = Localiser(settings, {}, backbone := Backbone(settings.backbone, cache))
        examples = _token_examples(backbone, paths)
    else:
        localiser = Localiser(settings, {"first": _train_first_layer(keys[0], rng, settings, paths, stages)})
        examples = _pixel_examples(rng, localiser, paths, backgrounds)
    localiser = _with(localiser, projection=_fit_projection(settings, examples))
    projection = localiser._projection
    examples = examples._replace(
        maps=map_rows(lambda maps: apply(projection, maps).astype("float16"), examples.maps, 50)
    )

    model = gate_energy(settings, examples.maps.shape[-1])
    start = model.init(keys[1])
    for name in ("component0", "component1"):
        start[name]["hidden_bias"] += math.log(settings.sparsity_target)
    if settings.start == "selection":
        data = Evidence({"v": examples.maps}, present=examples.present)
        start = selected_start(keys[1], settings, start, data, labels[examples.sources], stages)
    # Each round starts afresh: a gate that has learned its hints by heart would only hand them on.
    for at in range(settings.rounds):
        own_hints = _later_hints(localiser, paths) if at else _first_hints(settings, examples, labels)
        data = _evidence(settings, examples, own_hints)
        gate = _train_gate(jax.random.fold_in(keys[2], at), settings, model, start, data, stages, f"gate-{at + 1}")
        localiser = _with(localiser, gate=gate)
    return localiser


def check_settings(settings: LocaliserSettings, classes: int) -> None:
    """Refuses settings that cannot train on this many classes."""
    _settings.check(settings)
    if len(settings.filters) != 2:
        raise ValueError(
            f"filters needs two numbers, for the relevant and the irrelevant part, not {settings.filters}."
        )
    if not settings.guidance_weight and not settings.generative_weight:
        raise ValueError("guidance_weight and generative_weight cannot both be 0.")
    if settings.start == "selection" and classes < 2:
        raise ValueError("start=selection ranks filters by how they tell classes apart, so it needs two or more.")
    limits._check_parameters(sum(settings.filters) * settings.filter_size**2 * settings.channels)


def _train_first_layer(
    key: jax.Array, rng: np.random.Generator, settings: LocaliserSettings, paths: list[Path], stages: learning.Stages
) -> Params:
    maps = [
        preprocessing.prepare(read_image(paths[at]), settings.side)
        for at in rng.permutation(len(paths))[:_IMAGES_CROPPED]
    ]
    side = max(_CROP_SIDE, 3 * settings.pretrain_filter_size)
    crops, present = preprocessing.pad(preprocessing.crops(rng, maps, _CROPS, side), (side, side))
    model, target = first_energy(settings), _FIRST_ACTIVE_POOLS / settings.pretrain_pool**2
    params = model.init(key)
    params["weights"] *= _FIRST_SCALE
    params["hidden_bias"] += math.log(target)
    return learning.train(
        key,
        learning.Contrastive(model, sparsity=learning.Sparsity(("h",), target, _FIRST_SPARSITY_GAIN)),
        _adam(model, _FIRST_RATE, _FIRST_DECAY, settings.pretrain_epochs * _CROPS // _CROPS_AT_ONCE),
        params,
        Evidence({"v": crops}, present=present),
        epochs=settings.pretrain_epochs,
        batch_size=_CROPS_AT_ONCE,
        monitor=stages.monitor("first", settings.pretrain_epochs),
    )


def _token_examples(backbone: Backbone, paths: list[Path]) -> _Examples:
    maps = np.stack([tokens.patches for tokens in backbone.file_tokens(paths)])
    whole = [collages.Placement(0, 0, 1, 1)] * len(maps)
    return _Examples(maps, np.ones(maps.shape[:3], bool), np.arange(len(maps)), whole, 1 / maps.shape[1])


def _pixel_examples(
    rng: np.random.Generator, localiser: Localiser, paths: list[Path], backgrounds: Sequence[Path]
) -> _Examples:
    settings, below, side = localiser.settings, localiser._below, localiser.settings.side
    copies = max(1, math.ceil(settings.examples / len(paths))) if settings.collages else 1
    cells = math.ceil(side / settings.pretrain_pool)
    limits._check_unpacked("The examples", 2 * len(paths) * copies * cells**2 * settings.pretrain_filters)
    clutter = [read_image(path).convert("L").resize((side, side)) for path in backgrounds]

    def views(photograph: Image.Image) -> Iterator[tuple[Image.Image, collages.Placement]]:
        if not settings.collages:
            yield photograph, collages.Placement(0, 0, *(length / max(photograph.size) for length in photograph.size))
            return
        photograph.thumbnail((4 * side, 4 * side))
        for _ in range(copies):
            yield collages.collage(rng, photograph, clutter, side, settings.continued_share)

    maps, present, placements, progress = [], [], [], Progress("first-layer maps", len(paths), "image")
    for path in paths:
        for view, placement in views(read_image(path).convert("L")):
            pooled, mask = apply(below, *preprocessing.pad([preprocessing.prepare(view, side)], (side, side)))
            maps.append(np.asarray(pooled, np.float16))
            present.append(np.asarray(mask))
            placements.append(placement)
        progress.advance()
    sources = np.arange(len(paths)).repeat(copies)
    return _Examples(np.concatenate(maps), np.concatenate(present), sources, placements, settings.pretrain_pool / side)


def _fit_projection(settings: LocaliserSettings, examples: _Examples) -> Params:
    step = max(1, len(examples.maps) // _MAPS_FOR_PROJECTION)
    sample = examples.maps[::step][examples.present[::step]].astype(np.float32) ** _POWERS[settings.features]
    return preprocessing.principal_projection(sample, settings.channels, settings.whitening)


def _first_hints(settings: LocaliserSettings, examples: _Examples, labels: np.ndarray) -> Sequence[np.ndarray]:
    if settings.features == "cdbn":
        return [hints.centre_and_border(MAP_SIDE, settings.centre, settings.border)] * len(labels)
    first = hints.centre_and_border(examples.maps.shape[1], settings.centre, settings.border)
    return [one for label in np.unique(labels) for one in hints.two_clusters(examples.maps[labels == label], first)]


def _later_hints(localiser: Localiser, paths: list[Path]) -> Sequence[np.ndarray]:
    shares = localiser.settings.object_share, localiser.settings.clutter_share
    return [hints.from_switch_map(switch_map, *shares) for switch_map in localiser.switch_maps(paths)]


def _evidence(settings: LocaliserSettings, examples: _Examples, own_hints: Sequence[np.ndarray]) -> Evidence:
    data = Evidence({"v": examples.maps}, present=examples.present)
    if settings.guidance_weight:
        pairs, cells = zip(examples.sources, examples.placements, strict=True), examples.maps.shape[1]
        placed = np.stack([hints.on_collage(own_hints[at], place, cells, examples.cell_share) for at, place in pairs])
        data = Evidence(
            {**data.values, "z": np.stack([placed == 1, placed == 0], -1)}, {"z": ~np.isnan(placed)}, data.present
        )
    copies = math.ceil(settings.examples / len(examples.maps))
    return jax.tree.map(lambda array: array.repeat(copies, 0), data) if copies > 1 else data


def _train_gate(
    key: jax.Array,
    settings: LocaliserSettings,
    model: Term,
    start: Params,
    data: Evidence,
    stages: learning.Stages,
    name: str,
) -> Params:
    inference, sparsity = learning.MeanField(settings.sweeps), learning.Sparsity(("h0", "h1"), settings.sparsity_target)
    objective = learning.combine(
        (settings.generative_weight, learning.Contrastive(model, inference, sparsity=sparsity)),
        (settings.guidance_weight, learning.SwitchGuidance(model, inference)),
    )
    steps = settings.epochs * math.ceil(len(data.values["v"]) / settings.batch_size)
    optimiser, monitor = (
        _adam(model, settings.learning_rate, settings.weight_decay, steps),
        stages.monitor(name, settings.epochs),
    )
    return learning.train(
        key, objective, optimiser, start, data, epochs=settings.epochs, batch_size=settings.batch_size, monitor=monitor
    )


def _adam(model: Term, rate: float, decay: float, steps: int) -> optax.GradientTransformation:
    return optax.chain(
        learning.weight_decay(model, decay), optax.adam(optax.cosine_decay_schedule(rate, max(steps, 1)))
    )


def _with(localiser: Localiser, **params: Params) -> Localiser:
    return dataclasses.replace(localiser, params={**localiser.params, **params})
