import json
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgbm_jax import checkpoints

TREE = {"a": {"weights": np.arange(6.0).reshape(2, 3)}, "b": np.int32(4)}


@pytest.fixture
def saved(tmp_path):
    checkpoints.save(tmp_path / "saved", TREE, {"name": "é"})
    return tmp_path / "saved"


def test_a_checkpoint_does_not_name_its_folder(saved):
    files = [path for path in saved.rglob("*") if path.is_file()]
    assert files and not any(str(saved.parent).encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("seed", range(3))
def test_saving_and_loading_changes_nothing(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def tree(depth):
        if not depth:
            return rng.normal(0, 100, rng.integers(1, 4, rng.integers(3))).astype(
                rng.choice(["f2", "f4", "f8", "i4", "?"])
            )
        return {f"part{at}": tree(rng.integers(depth)) for at in range(rng.integers(1, 4))}

    checkpoints.save(tmp_path / "saved", original := tree(3), {"seed": seed})
    loaded = checkpoints.load(tmp_path / "saved")
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), loaded.tree, original)
    assert loaded.metadata == {"seed": seed}


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_harm_to_any_file_is_found(saved, tmp_path, harm):
    files = [path.relative_to(saved) for path in saved.rglob("*") if path.is_file()]
    assert len(files) > 4
    for at, name in enumerate(files):
        path = shutil.copytree(saved, tmp_path / str(at)) / name
        data = path.read_bytes()
        path.unlink()
        if harm != "remove":
            path.write_bytes(data[:-2] + (bytes([data[-2] ^ 1, data[-1]]) if harm == "flip" else b""))
        with pytest.raises(checkpoints.DamagedCheckpointError, match="is damaged"):
            checkpoints.load(tmp_path / str(at))


def test_a_newer_format_is_refused_by_name(saved):
    (saved / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="newer format 99"):
        checkpoints.load(saved)


def test_another_models_checkpoint_is_refused(saved):
    with pytest.raises(ValueError, match=r"differs in a\.weights"):
        checkpoints.load(saved, {**TREE, "a": {"weights": np.zeros(2)}})


def test_a_folder_of_something_else_is_never_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(FileExistsError):
        checkpoints.save(tmp_path, TREE)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
