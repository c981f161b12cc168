"""Image files, and trees of class folders."""

import collections
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pgbm_jax import _files, limits

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_ORIENTATION_TAG, _FIRST_SIDEWAYS_ORIENTATION = 0x0112, 5


def read_image(path: Path) -> Image.Image:
    """An image as a viewer shows it: upright, 8-bit RGB, and over white where it is transparent."""
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit values, and not scale them.
            image = Image.fromarray(np.round(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        elif image.mode == "F":
            raise ValueError("its pixels are floats of unknown range; save it with 8 or 16 bits")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def image_size(path: Path) -> tuple[int, int]:
    """The width and height that `read_image` gives, from the file's header."""
    with _opened(path) as file:
        sideways = file.getexif().get(_ORIENTATION_TAG, 1) >= _FIRST_SIDEWAYS_ORIENTATION
        return (file.height, file.width) if sideways else file.size


def check_images(paths: Sequence[Path]) -> None:
    """Names the first file that is too large or cannot be decoded, so that no long run ends on it."""
    for path in paths:
        image_size(path)
    for path in paths:
        with _opened(path) as file:
            file.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size.
            file.load()


def list_images(folder: Path) -> list[Path]:
    """The image files at any depth in a folder, sorted. Hidden and stray files are passed over."""
    found = []
    for path in sorted(folder.iterdir()):
        if not _files.is_hidden(path.name):
            found += list_images(path) if path.is_dir() else [path] if path.suffix.lower() in _SUFFIXES else []
    return found


def list_classes(folder: Path) -> dict[str, list[Path]]:
    """The images of each subfolder that has any."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    subfolders = [path for path in sorted(folder.iterdir()) if path.is_dir() and not _files.is_hidden(path.name)]
    return {path.name: images for path in subfolders if (images := list_images(path))}


def stack_images(paths: Sequence[Path], shape: tuple[int, ...], resize: bool) -> np.ndarray:
    """Images as one float32 array in [0, 1], each of shape [height, width] for grey or [height, width, 1 or 3]."""
    size, channels = (shape[1], shape[0]), shape[2] if len(shape) > 2 else 1
    limits._check_unpacked(
        f"A set of {len(paths)} images of {size[0]} x {size[1]}", 4 * len(paths) * int(np.prod(shape))
    )
    stacked = np.empty((len(paths), *shape), np.float32)
    for at, path in enumerate(paths):
        image = read_image(path).convert("L" if channels == 1 else "RGB")
        if image.size != size and not resize:
            raise ValueError(f"{path} is {image.width} x {image.height} pixels, and {size[0]} x {size[1]} are needed.")
        stacked[at] = np.asarray(image.resize(size), np.float32).reshape(shape) / 255
    return stacked


def commonest_size(paths: Sequence[Path]) -> tuple[tuple[int, int], int]:
    """The width and height that most images have, and how many have another."""
    size, count = collections.Counter(map(image_size, paths)).most_common(1)[0]
    return size, len(paths) - count


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it is past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            if file.width * file.height > limits.MAX_IMAGE_PIXELS:
                raise ValueError(too_large)
            yield file
    except Image.DecompressionBombError as error:
        raise ValueError(f"Cannot read the image {path}: {too_large}.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise ValueError(f"Cannot read the image {path}: {str(error).rstrip('.')}.") from error
