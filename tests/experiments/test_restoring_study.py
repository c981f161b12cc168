import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pgbm_experiments import restoring_study
from pgbm_experiments.studies import clutter_cases, restoring_tasks


def test_a_video_is_learned_with_what_moves_in_it_and_scored_on_that(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(restoring_tasks, "_FRAME", (16, 12))
    road = rng.uniform(60, 140, (12, 16, 3))
    for name in ("input", "groundtruth"):
        (tmp_path / name).mkdir()
    for at, (top, left) in enumerate(rng.integers(9, size=(50, 2))):
        frame, truth = road * rng.uniform(0.8, 1.2) + rng.normal(0, 1, road.shape), np.zeros((12, 16), np.uint8)
        frame[top : top + 3, left : left + 4], truth[top : top + 3, left : left + 4] = 230, 255
        Image.fromarray(np.uint8(frame)).save(tmp_path / f"input/{at:03}.png")
        Image.fromarray(truth * (at >= 35)).save(tmp_path / f"groundtruth/{at:03}.png")
    (tmp_path / "temporalROI.txt").write_text("36 50")
    scores = restoring_study.run(restoring_study.Config(task="video", video=str(tmp_path)), tmp_path / "study")
    assert scores["F-measure"]["gate"] > 0.9995


def test_covers_hide_their_share_of_a_face():
    clean = np.full((20, 48, 42), 0.4321, np.float32)
    for name, case in clutter_cases.covers(clean, np.zeros(20)).items():
        assert_allclose((case.x != clean).mean(), 0 if name == "clean" else int(name[:2]) / 100, atol=0.02)


def test_corruptions_are_read_with_their_labels_and_without_the_clean_kind(tmp_path):
    for kind in ("identity", "fog"):
        (tmp_path / kind).mkdir()
        np.save(tmp_path / kind / "test_images.npy", np.full((6, 4, 4, 1), 255, np.uint8))
        np.save(tmp_path / kind / "test_labels.npy", np.arange(6))
    [(name, case)] = clutter_cases.corruptions(tmp_path, 3).items()
    assert name == "fog" and case.labels.tolist() == [0, 2, 4]
    assert_array_equal(case.x, np.ones((3, 4, 4)))
