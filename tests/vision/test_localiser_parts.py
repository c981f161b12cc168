import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pgbm_jax import inference, models
from pgbm_jax.data import caltech
from pgbm_jax.data.images import read_image
from pgbm_jax.energy import conditional
from pgbm_jax.localisation import LocaliserSettings
from pgbm_jax.localisation.baselines import tuned_baselines
from pgbm_jax.localisation.box_rules import BoxRule
from pgbm_jax.localisation.cdbn_features import CdbnFeatures
from pgbm_jax.localisation.features import Examples, View
from pgbm_jax.localisation.gate import Gate
from pgbm_jax.localisation.motifs import MotifStart
from pgbm_jax.localisation.training import GateTraining
from pgbm_jax.vision import boxes
from tests import oracles
from tests.tiny import random_params

MODEL = models.convolutional_pgbm(2, (2, 1), (5, 3), (4, 2))


def examples_of(maps, present=None):
    present = np.ones(maps.shape[:3], bool) if present is None else present
    return Examples(maps.astype(np.float16), present)


def test_each_component_has_its_own_filter_size_and_pool(rng):
    params, v = random_params(MODEL), rng.integers(2, size=(1, 4, 4, 2)).astype(float)
    assert [part["weights"].shape for part in oracles.components(params)] == [(5, 5, 2, 2), (3, 3, 2, 1)]
    for part in oracles.components(params):
        part["hidden_bias"] += 30
    means = inference.mean_field(MODEL, params, {"v": v})
    assert_allclose([means["h0"].sum(), means["h1"].sum()], [2 * 1, 1 * 4], atol=1e-3)
    with pytest.raises(ValueError, match="one number, or 2"):
        models.convolutional_pgbm(2, (2, 1), (5, 3, 3))


def test_held_terms_stay_and_the_units_learn():
    model = Gate(filters=(2, 1)).energy(2)
    params = model.init(jax.random.key(0))
    optimiser = optax.chain(*GateTraining(hold_biases=True).projections(model))
    steps, _ = optimiser.update(jax.tree.map(np.ones_like, params), optimiser.init(params), params)
    inputs = {"visible_bias": [0], "precision": [0], "hidden_bias": [1], "weights": [1]}
    assert jax.tree.map(lambda step: np.unique(step).tolist(), steps) == {
        "component0": inputs,
        "component1": inputs,
        "switch_bias": [0],
    }


def test_the_precisions_and_the_bias_give_the_first_odds_of_a_switch(rng):
    gate, v = Gate(filters=(1, 1), precisions=(0.5, 2), relevant_bias=-3), rng.normal(size=(1, 3, 3, 2))
    given = {"v": v, "h0": np.zeros((1, 3, 3, 1)), "h1": np.zeros((1, 3, 3, 1))}
    z = conditional(gate.energy(2), gate.random_params(jax.random.key(0), examples_of(v)), given, "z")
    assert_allclose(np.log(z[..., 0] / z[..., 1]), 0.75 * (v**2).sum(-1) - 3, atol=1e-3)


def test_motifs_are_what_recurs_once_in_every_map_and_padding_is_not_read(rng):
    pattern, maps = rng.normal(size=(3, 3, 4)), rng.normal(0, 0.3, (20, 10, 10, 4))
    for one, (row, column) in zip(maps, rng.integers(6, size=(20, 2)), strict=True):
        one[row : row + 3, column : column + 3] += pattern
    present = np.broadcast_to(np.arange(10) < 8, (20, 10, 10))
    gate, start = Gate(filters=(8, 4), filter_size=5, other_filter_size=1), MotifStart(seed=0, start_scales=(0.5, 1))
    params, padded = (
        start.fit(jax.random.key(0), gate, examples_of(own, present), np.zeros(20, int), None)
        for own in (maps, np.where(present[..., None], maps, 50))
    )
    jax.tree.map(assert_array_equal, params, padded)
    placed = np.lib.stride_tricks.sliding_window_view(params["component0"]["weights"], (3, 3), (0, 1))
    assert np.abs(placed - 0.5 * pattern.transpose(2, 0, 1)[:, None]).max((2, 4, 5)).min() < 0.15
    others = params["component1"]["weights"][0, 0].T
    assert np.sort(np.linalg.norm(others[:, None] - others, axis=-1))[:, 1].min() > 0.3


def test_the_motifs_of_a_single_map_lie_where_it_is_busy():
    maps = np.zeros((1, 9, 9, 1))
    maps[0, 6, 6] = 2
    gate, start = Gate(filters=(3, 1), filter_size=3), MotifStart(seed=0, start_scales=(1, 1))
    params = start.fit(jax.random.key(0), gate, examples_of(maps), np.zeros(1, int), None)
    assert params["component0"]["weights"].max((0, 1, 2)).tolist() == [2, 2, 2]


def test_a_floor_takes_an_even_ground_away_and_a_spread_averages_boxes():
    switch_map = np.full((20, 20), 0.4)
    switch_map[2:10, 4:16], switch_map[4:8, 8:12] = 0.55, 0.9

    def box(**settings):
        return 20 * BoxRule(box_rule="blob", **{"box_floor": 0, "box_margin": 0, "box_spread": 0} | settings).apply(
            switch_map
        )

    assert_allclose(box(box_threshold=0.2), [0, 0, 20, 20])
    assert_allclose(box(box_threshold=0.2, box_floor=0.1), [4, 2, 16, 10])
    assert_allclose(box(box_threshold=0.4, box_floor=0.1), [8, 4, 12, 8])
    assert_allclose(box(box_threshold=0.4, box_floor=0.1, box_power=2), [4, 2, 16, 10])
    assert_allclose(box(box_threshold=0.25, box_floor=0.1, box_spread=0.2), [5.6, 2.8, 14.4, 9.2])


def test_a_frame_at_the_images_edge_does_not_stretch_the_box():
    switch_map = np.pad(np.zeros((62, 62)), 1, constant_values=0.5)
    switch_map[16:32, 24:48] = 1
    assert_allclose(64 * BoxRule(box_scale=1).apply(switch_map), [24, 16, 48, 32], atol=0.2)
    assert boxes.iou(BoxRule(box_margin=0).apply(switch_map), [0, 0, 1, 1]) > 0.7


def test_a_crop_spans_its_deviations_and_moves_less_than_the_box_for_a_speck():
    clean = np.zeros((64, 64))
    clean[16:32, 24:48] = 1
    assert_allclose(64 * BoxRule(crop_deviations=3**0.5).crop(clean), [24, 16, 48, 32], atol=0.05)
    assert_array_equal(BoxRule(crop_deviations=0).crop(clean), BoxRule().apply(clean))
    assert_allclose(BoxRule().crop(np.zeros((64, 64))), [0, 0, 1, 1])
    specked = clean.copy()
    specked[50:52, 30:32] = 1
    crop, box = (boxes.iou(rule(clean), rule(specked)) for rule in (BoxRule().crop, BoxRule().apply))
    assert crop > box + 0.2


def test_the_zoom_is_picked_by_cells_and_not_by_share_of_the_image(monkeypatch):
    maps = {side: np.full((64, 64), 0.5) for side in (100, 122, 150)}
    maps[100][:30], maps[150][:20] = 1, 1
    monkeypatch.setattr(CdbnFeatures, "_map_at", lambda self, network, image, side: maps[side])
    assert_array_equal(CdbnFeatures(side=100, pick_zoom=True).switch_map(None, View(None)), maps[150])
    assert_array_equal(CdbnFeatures(side=100).switch_map(None, View(None)), (maps[100] + maps[150]) / 2)


def test_the_plain_network_has_about_the_gates_size():
    gates = [LocaliserSettings(features="dinov2", gate=name).chosen[0] for name in ("convolutional", "plain")]
    shapes = [jax.eval_shape(one.energy(192).init, jax.random.key(0)) for one in gates]
    gate, plain = (sum(leaf.size for leaf in jax.tree.leaves(own)) for own in shapes)
    assert plain == pytest.approx(gate, rel=0.05)


def test_baselines_fit_the_boxes_of_training_images(tmp_path):
    wanted = {"left": [0, 10, 30, 40], "right": [50, 10, 80, 40]}
    train = {name: [tmp_path / f"{name}.png"] for name in wanted}
    for name, box in wanted.items():
        image = Image.new("L", (80, 50))
        image.paste(255, box)
        image.save(train[name][0])
    baselines = tuned_baselines(train, {train[name][0]: np.array(box) for name, box in wanted.items()})
    for name, box in wanted.items():
        image = read_image(train[name][0])
        found = {key: boxes.in_pixels(baseline(image, name), image.size) for key, baseline in baselines.items()}
        assert found["fixed_for_class"].tolist() == box
        assert boxes.iou(found["tuned_edges"], box) > 0.7 > boxes.iou(found["central_by_iou"], box)
    assert tuned_baselines(train, {}) == {}


def test_baselines_ignore_the_boxes_of_test_images(photographs):
    split = caltech.split_classes(caltech.object_classes(photographs / "images"), 3)
    train, test = (caltech.read_boxes(photographs / "Annotations", part) for part in split)
    image = read_image(next(iter(test)))
    alone, beside = (tuned_baselines(split.train, known) for known in (train, train | test))
    for name, baseline in alone.items():
        assert_array_equal(baseline(image, "rings"), beside[name](image, "rings"))
