"""Small made-up data, and settings that train on it in a moment."""

import gzip
import json
import struct

import numpy as np
from PIL import Image, ImageDraw
from scipy import io, ndimage

from pgbm_experiments import digits
from pgbm_jax.support.configs import UnusedSettingsError

TINY = {
    "pretrain_hidden": 24,
    "hidden": (12, 4),
    "pretrain_epochs": 12,
    "epochs": 3,
    "pretrain_batch_size": 16,
    "batch_size": 16,
    "pretrain_learning_rate": 0.1,
    "learning_rate": 0.01,
    "sweeps": 2,
    "stack_hidden": (16, 8),
    "stack_batch_size": 16,
    "stack_epochs": 20,
    "stack_input_dropout": 0.1,
    "conv_channels": (8, 8),
    "conv_hidden": (16,),
    "conv_batch_size": 16,
    "conv_shift": 0,
    "conv_learning_rate": 0.02,
    "conv_gate_filters": 4,
    "conv_gate_size": 3,
}
TINY_LOCALISER = {
    "side": 48,
    "pretrain_filters": 8,
    "pretrain_filter_size": 5,
    "pretrain_pool": 3,
    "pretrain_epochs": 1,
    "filters": (8, 8),
    "filter_size": 5,
    "examples": 60,
    "epochs": 2,
    "train_per_class": 6,
    "moved_images": 12,
}
TINY_ENCODER = {"side": 48, "words": 16, "channels": 16, "descriptors": 600, "train_per_class": 6, "splits": 2}


def used(configure, settings, **given):
    """Those of the `settings` that the model uses, and all that is `given`."""
    try:
        configure(**settings | given)
    except UnusedSettingsError as error:
        settings = {name: value for name, value in settings.items() if name not in error.names}
    return settings | given


def tiny(**given):
    """The flags of a tiny run of pgbm-digits."""
    return used(digits.configure, {"model": "supervised-pgbm"} | TINY, **given)


def flags(settings):
    return [f"--{name}={','.join(map(str, v)) if isinstance(v, tuple) else v}" for name, v in settings.items()]


def faces(count, seed=0, channels=()):
    """Smooth 12 x 12 images of four classes, each under its own mix of three lights, and their labels."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    patterns = ndimage.gaussian_filter(fixed.normal(size=(4, 4, 12, 12, *channels)), 1, axes=(2, 3))
    labels = np.arange(count) % 4
    lights = np.column_stack([np.ones(count), 0.3 * rng.normal(size=(count, 3))])
    x = 0.5 + 0.3 * np.einsum("nl,nl...->n...", lights, patterns[labels])
    return np.float32(x + 0.005 * rng.normal(size=x.shape)).clip(0, 1), labels


def bars(seed=0):
    """8 x 8 images of one of three bars under noise, labelled 3, 5 and 9."""
    rng, clean = np.random.default_rng(seed), np.zeros((3, 8, 8), np.float32)
    clean[0, 1:3], clean[1, :, 3:5], clean[2, 5:7] = 1, 1, 1
    arrays = {}
    for part, count in (("train", 150), ("valid", 30), ("test", 45)):
        places = rng.permutation(count) % 3
        arrays[f"x_{part}"] = np.maximum(clean[places], rng.random((count, 8, 8), np.float32) ** 2)
        arrays[f"y_{part}"] = np.array([3, 5, 9])[places]
    return arrays


def write_idx(path, array, zipped=False):
    data = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(data) if zipped else data)


def amat_text(x, y):
    rows = np.column_stack([x.transpose(0, 2, 1).reshape(len(x), -1), y])
    return "".join(" ".join(f"{value:.9e}" for value in row) + "\n" for row in rows)


def photograph(rng, kind):
    """Rings or a chequered square, somewhere near the middle of a smooth ground, and its box."""
    size = np.array([rng.integers(70, 90), rng.integers(60, 70)])
    ground = np.linspace(60, 160, size[0]) + rng.normal(0, 1, size[::-1])
    image, corner = Image.fromarray(ground.astype(np.uint8)), (size - 36) // 2 + rng.integers(-10, 11, 2)
    draw = ImageDraw.Draw(image)
    for at in range(5 if kind == "rings" else 0):
        draw.ellipse([*(corner + 4 * at), *(corner + 35 - 4 * at)], 255 * (at % 2))
    for place in map(np.array, np.ndindex((6, 6) if kind != "rings" else (0, 0))):
        draw.rectangle([*(corner + 6 * place), *(corner + 6 * place + 5)], int(255 * (place.sum() % 2)))
    return image, np.array([*corner, *(corner + 36)])


def write_photographs(root):
    """A tree in Caltech-101's layout, with gaps in its numbers and stray files."""
    rng = np.random.default_rng(0)
    for kind, annotated_as in (("rings", "rings"), ("Faces", "Faces_2")):
        for folder in (root / "images" / kind, root / "Annotations" / annotated_as):
            folder.mkdir(parents=True)
            (folder / "README").write_text("stray")
        for number in range(1, 25, 2):
            image, (x0, y0, x1, y1) = photograph(rng, kind)
            image.save(root / "images" / kind / f"image_{number:04}.png")
            box = {"box_coord": np.uint8([[y0 + 1, y1, x0 + 1, x1]])}
            io.savemat(root / "Annotations" / annotated_as / f"annotation_{number:04}.mat", box)
    (root / "images/BACKGROUND_Google").mkdir()
    Image.fromarray(rng.integers(100, 110, (40, 40), np.uint8)).save(root / "images/BACKGROUND_Google/image_0001.jpg")
    (root / "images/rings/._image_0001.png").write_bytes(b"resource fork")
    return root


def write_backbone(folder, width=16):
    """A random DINOv2 of one layer, in Hugging Face's layout."""
    from safetensors.numpy import save_file

    rng, layer = np.random.default_rng(0), "encoder.layer.0."
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 26, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 14, 14),
        **{f"{layer}attention.attention.{name}.weight": (width, width) for name in ("query", "key", "value")},
        f"{layer}attention.output.dense.weight": (width, width),
        f"{layer}mlp.fc1.weight": (4 * width, width),
        f"{layer}mlp.fc2.weight": (width, 4 * width),
        **{f"{name}.weight": (width,) for name in (f"{layer}norm1", f"{layer}norm2", "layernorm")},
        **{f"{layer}layer_scale{at}.lambda1": (width,) for at in (1, 2)},
    }
    shapes |= {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items() if name.endswith("weight")}
    weights = {name: np.float32(0.2 * rng.normal(size=shape) + (len(shape) == 1)) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = {
        "hidden_size": width,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "image_size": 70,
        "patch_size": 14,
    }
    (folder / "config.json").write_text(json.dumps({"model_type": "dinov2", **config}))
    return folder
