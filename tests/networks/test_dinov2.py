import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from skimage import data

from pgbm_jax.networks import load_dinov2
from pgbm_jax.networks.dinov2 import backbone_folder
from pgbm_jax.vision.tokens import Backbone


@pytest.fixture
def pretrained():
    pytest.importorskip("huggingface_hub")
    try:
        return backbone_folder()
    except OSError:
        pytest.skip("The pretrained backbone cannot be downloaded")


def assert_matches_transformers(folder, images):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pixels = np.float32((images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    with torch.no_grad():
        theirs = transformers.Dinov2Model.from_pretrained(folder)(torch.from_numpy(pixels)).last_hidden_state.numpy()
    summary, patches = load_dinov2(folder)(images)
    assert_allclose(
        np.concatenate([summary[:, None], patches.reshape(len(images), -1, summary.shape[-1])], 1), theirs, atol=2e-3
    )


def test_a_random_backbone_matches_the_reference(tiny_backbone, rng):
    assert_matches_transformers(tiny_backbone, rng.random((2, 42, 98, 3), np.float32))


@pytest.mark.downloads_backbone
def test_the_pretrained_backbone_matches_the_reference(pretrained):
    assert_matches_transformers(pretrained, np.float32(data.astronaut()[None, :224, 100:324] / 255))


@pytest.mark.downloads_backbone
def test_the_pretrained_backbone_knows_a_thing_from_another_side(pretrained):
    backbone, pictures = Backbone(str(pretrained)), (data.chelsea(), data.chelsea()[40:, :40:-1], data.coffee())
    cat, mirrored, cup = (backbone.tokens(Image.fromarray(picture)).summary.astype(float) for picture in pictures)
    assert np.corrcoef(cat, mirrored)[0, 1] > 0.8 > 0.3 > np.corrcoef(cat, cup)[0, 1]


def test_tokens_are_computed_once_and_again_if_their_cache_is_damaged(tiny_backbone, photographs, tmp_path):
    paths = sorted((photographs / "images/rings").glob("image*.png"))[:3]
    first, computed = list(Backbone(str(tiny_backbone), tmp_path).file_tokens(paths)), []
    damaged = next(tmp_path.glob("*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:500] + b"x" + damaged.read_bytes()[501:])
    backbone = Backbone(str(tiny_backbone), tmp_path)
    backbone._compute = lambda image, original=backbone._compute: computed.append(image) or original(image)
    assert all((a.patches == b.patches).all() for a, b in zip(first, backbone.file_tokens(paths), strict=True))
    assert len(computed) == 1


def test_what_is_missing_comes_with_advice(tiny_backbone, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"lacks config\.json and model\.safetensors\. Give --backbone"):
        load_dinov2(tmp_path)
    with pytest.raises(OSError, match="is no folder"):
        load_dinov2(tmp_path / "absent")
    (shutil.copytree(tiny_backbone, tmp_path / "cut") / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match="is damaged"):
        load_dinov2(tmp_path / "cut")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'pgbm-jax\[backbones\]'"):
        load_dinov2(tiny_backbone)
