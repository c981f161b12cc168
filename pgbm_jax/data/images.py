"""Turns image files, PIL images and arrays into what a viewer would show."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

from pgbm_jax import limits
from pgbm_jax.data import image_files
from pgbm_jax.data.dataset import is_channels_first
from pgbm_jax.data.folders import list_images
from pgbm_jax.data.image_files import image_size

__all__ = ["ImageLike", "as_image", "check_images", "image_size", "list_images", "read_image"]

ImageLike = os.PathLike[str] | str | Image.Image | np.ndarray
"""What `as_image` takes."""

_WIDE_MODES = ("I", "F")
_HALF_A_LEVEL = 0.5 / 255


class ImageFile(os.PathLike[str]):
    """A path whose pixels are decoded once for all their readers, and kept until `release`."""

    def __init__(self, path: Path):
        self.path = path

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    @functools.cached_property
    def pixels(self) -> Image.Image:
        return upright(self.path)

    def release(self) -> None:
        vars(self).pop("pixels", None)


def as_image(source: ImageLike) -> Image.Image:
    """An image as a viewer shows it: upright, 8-bit RGB, and over white where it is transparent.

    Args:
        source: A path, a PIL image, or an array of shape [height, width], [height, width, 1 to 4] or
            [1 to 4, height, width]. Two channels are grey and alpha, and four RGBA. White is 1 in booleans and
            floats, 65535 in uint16, and 255 in other integers.

    Returns:
        A PIL image in the mode "RGB". It is `source` itself if that needs no change.

    Raises:
        ValueError: If a file cannot be decoded, or the shape or the range of the values is not one of these.

    Example:
        >>> image = as_image(np.ones((3, 20, 30)))
        >>> image.size, image.getpixel((0, 0))
        ((30, 20), (255, 255, 255))
    """
    image = upright(source)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
        image.info = {}
    return image


def upright(source: ImageLike) -> Image.Image:
    """An image that is upright and of 8 bits, with its own mode, transparency and ICC profile."""
    if isinstance(source, ImageFile):
        return source.pixels
    with _as_pil(source) as image:
        return _upright(image)


def as_rgba(image: Image.Image) -> Image.Image:
    """An `upright` image in RGBA. An RGB profile stays with it, and a grey or CMYK one is applied, to give sRGB."""
    rgba = image.convert("RGBA")
    rgba.info = {}
    profile = image.info.get("icc_profile") or b""
    space = profile[16:20].strip()  # A field of the ICC header.
    if space == b"RGB":
        rgba.info["icc_profile"] = profile
    elif mode := {b"GRAY": "L", b"CMYK": "CMYK"}.get(space):
        with contextlib.suppress(ImageCms.PyCMSError):  # A viewer also ignores a profile that is damaged.
            own = image.convert(mode)
            srgb = ImageCms.profileToProfile(own, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
            rgba = Image.merge("RGBA", (*srgb.split(), rgba.getchannel("A")))  # type: ignore[union-attr]
    return rgba


def read_image(path: os.PathLike[str] | str) -> Image.Image:
    """An image file as a viewer shows it: upright, 8-bit RGB, and over white where it is transparent."""
    return as_image(path)


def as_16_bits(source: ImageLike) -> Image.Image | None:
    """A grey file or PIL image of more than 8 bits, upright and in the mode "I;16". None for any other image."""
    if not isinstance(source, str | os.PathLike | Image.Image):
        return None
    with _as_pil(source) as image:
        if not image.mode.startswith(_WIDE_MODES):
            return None
        image_files.load(image)
        pixels = _wide_pixels(image)
        wide = Image.fromarray(np.round(pixels * (65535 / _white(pixels))).clip(0, 65535).astype(np.uint16))
        turn = image_files.turn(image)
        return wide if turn is None else wide.transpose(turn)


def check_images(paths: Sequence[Path]) -> None:
    """Names the first file that is too large or cannot be decoded, so that no long run ends on it."""
    for path in paths:
        image_files.pixel_count(path)
    for path in paths:
        with image_files.opened(path) as file:
            file.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size.
            _upright(file)


def check_whole(paths: Sequence[Path]) -> None:
    """Names the first file that is too large or cut short. A JPEG or PNG that ends as it should is not decoded."""
    for path in paths:
        image_files.pixel_count(path)
    check_images([path for path in paths if not image_files.ends_whole(path)])


def _upright(image: Image.Image) -> Image.Image:
    image_files.load(image)
    turn = image_files.turn(image)
    is_wide = image.mode.startswith(_WIDE_MODES)
    if type(image) is Image.Image and turn is None and not is_wide:
        return image
    kept = ("icc_profile",) if is_wide else ("icc_profile", "transparency")
    info = {key: value for key, value in image.info.items() if key in kept}
    if is_wide:  # Pillow would clip these values, and not scale them.
        image = _from_array(_wide_pixels(image))
    image = image.copy() if turn is None else image.transpose(turn)
    image.info = info  # Without its other tags, it is not turned again.
    return image


def _wide_pixels(image: Image.Image) -> np.ndarray:
    """The values of a grey image of more than 8 bits, with zero for black."""
    is_widened = image.mode == "I" and image.format in ("PNG", "PPM")  # Pillow makes 32 bits of their 16.
    pixels = np.asarray(image, np.uint16 if is_widened else None)
    # Pillow inverts a TIFF in which white is zero only if it has 8 bits or fewer.
    is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return _white(pixels) - pixels if is_negative else pixels


def _from_array(array: np.ndarray) -> Image.Image:
    shape = array.shape
    if is_channels_first(shape):
        array = np.moveaxis(array, 0, -1)
    if not array.size or array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"its shape is {shape}, and one image is [height, width] with at most 4 channels")
    if array.shape[0] * array.shape[1] > limits.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    if array.dtype != np.uint8:
        array = np.round(255 / _white(array) * array.astype(np.float32)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _white(array: np.ndarray) -> int:
    """The value that stands for white."""
    if array.dtype.kind not in "buif":
        raise ValueError(f"its pixels are of the type {array.dtype}, and numbers are needed")
    white = 65535 if array.dtype.name == "uint16" else 255 if array.dtype.kind in "ui" else 1
    low, high = float(array.min()), float(array.max())
    if not -_HALF_A_LEVEL <= low <= high <= white + _HALF_A_LEVEL:
        raise ValueError(
            f"its pixels are {array.dtype} from {low:g} to {high:g}, so black and white are not known. "
            "Scale them to floats in [0, 1], or save them as uint8 or uint16"
        )
    return white


@contextlib.contextmanager
def _as_pil(source: ImageLike) -> Iterator[Image.Image]:
    if isinstance(source, str | os.PathLike):
        with image_files.opened(Path(source).expanduser()) as file:
            yield file
        return
    with image_files.naming(getattr(source, "filename", "") or "that was given"):
        image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
        image_files.check_header(image)
        yield image
