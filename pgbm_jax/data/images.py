"""Reading images: files, PIL images and arrays all become what a viewer would show."""

import collections
import contextlib
import functools
import io
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageSequence, TiffImagePlugin

from pgbm_jax import limits
from pgbm_jax.data.dataset import is_channels_first
from pgbm_jax.data.folders import list_images

__all__ = ["ImageLike", "as_image", "check_images", "image_size", "list_images", "read_image"]

ImageLike = os.PathLike[str] | str | Image.Image | np.ndarray
"""What `as_image` takes."""

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_WIDE_MODES = ("I", "F")
_ONE_PICTURE = ("MPO", "PSD")  # Their further frames are a camera's previews and depth maps, or layers.
_NO_PAGE = 0b101  # A TIFF's bits for a thumbnail and for a mask.
_HALF_A_LEVEL = 0.5 / 255
_LAST_BYTES = (b"\xff\xd9", b"IEND\xaeB`\x82")  # Of a whole JPEG, and of a whole PNG.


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
        _load(image)
        pixels = _wide_pixels(image)
        wide = Image.fromarray(np.round(pixels * (65535 / _white(pixels))).clip(0, 65535).astype(np.uint16))
        turn = _TURNS.get(_orientation(image))
        return wide if turn is None else wide.transpose(turn)


def image_size(path: Path) -> tuple[int, int]:
    """The width and height that `read_image` gives, from the file's header."""
    with _opened(path) as file:
        width, height = file.size
        if isinstance(file, TiffImagePlugin.TiffImageFile):  # Its `size` may be turned already.
            width, height = file.tag_v2[ExifTags.Base.ImageWidth], file.tag_v2[ExifTags.Base.ImageLength]
        return (height, width) if _orientation(file) in _SIDEWAYS else (width, height)


def check_images(paths: Sequence[Path]) -> None:
    """Names the first file that is too large or cannot be decoded, so that no long run ends on it."""
    for path in paths:
        _pixel_count(path)
    for path in paths:
        with _opened(path) as file:
            file.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size.
            _upright(file)


def check_whole(paths: Sequence[Path]) -> None:
    """Names the first file that is too large or cut short. A JPEG or PNG that ends as it should is not decoded."""
    for path in paths:
        _pixel_count(path)
    check_images([path for path in paths if not _ends_whole(path)])


def stack_images(sources: Collection[ImageLike], shape: Sequence[int], resizes: bool, deep: bool = False) -> np.ndarray:
    """Images as one array [count, height, width, 1 or 3] of uint8, or if `deep` of uint16."""
    height, width, channels = shape
    stacked = np.empty((len(sources), *shape), np.uint16 if deep else np.uint8)
    for at, source in enumerate(sources):
        wide = as_16_bits(source) if deep else None
        image = wide.convert("I") if wide else as_image(source).convert("L" if channels == 1 else "RGB")
        if image.size != (width, height) and not resizes:
            name = source if isinstance(source, str | os.PathLike) else "An image"
            raise ValueError(
                f"{name} is {image.width} x {image.height} pixels, and {width} x {height} are needed. Resize it."
            )
        pixels = np.asarray(image.resize((width, height)), np.int32).reshape(height, width, -1)
        stacked[at] = pixels * (65535 // 255) if deep and not wide else pixels.clip(0, 65535)
    return stacked


def commonest_size(paths: Sequence[Path]) -> tuple[tuple[int, int], int]:
    """The width and height that most images have, and how many have another."""
    size, count = collections.Counter(map(image_size, paths)).most_common(1)[0]
    return size, len(paths) - count


def check_set_size(paths: Sequence[Path], name: object) -> None:
    """Refuses, from their headers, images that are past the limit as float32 RGB at their commonest size."""
    pixels = collections.Counter(map(_pixel_count, paths)).most_common(1)[0][0]
    limits.check_unpacked(f"{name}, with {len(paths):,} images of {pixels:,} pixels,", 4 * 3 * pixels * len(paths))


def _upright(image: Image.Image) -> Image.Image:
    _load(image)
    turn = _TURNS.get(_orientation(image))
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


def _ends_whole(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - max(map(len, _LAST_BYTES)), 0))
        return file.read().endswith(_LAST_BYTES)


def _wide_pixels(image: Image.Image) -> np.ndarray:
    is_widened = image.mode == "I" and image.format in ("PNG", "PPM")  # Pillow makes 32 bits of their 16.
    pixels = np.asarray(image, np.uint16 if is_widened else None)
    # Pillow turns a TIFF in which white is zero only if it has 8 bits or fewer.
    is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return _white(pixels) - pixels if is_negative else pixels


def _load(image: Image.Image) -> None:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        image.load()
        return
    # Pillow memory-maps a file whose name it knows, and then scrambles a TIFF that is turned.
    filename = image.filename
    image.filename = ""
    try:
        image.load()
    finally:
        image.filename = filename


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _from_array(array: np.ndarray) -> Image.Image:
    shape = array.shape
    if is_channels_first(shape):
        array = np.moveaxis(array, 0, -1)
    if not array.size or array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"its shape is {shape}, and one image is [height, width] with at most 4 channels")
    _check_pixel_count(array.shape[0] * array.shape[1])
    return Image.fromarray(_as_bytes(array[..., 0] if array.shape[2:] == (1,) else array))


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    return np.round(array.astype(np.float32) * (255 / _white(array))).clip(0, 255).astype(np.uint8)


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


def _pixel_count(path: Path) -> int:
    with _opened(path) as file:
        return file.width * file.height


def _check_pixel_count(count: int) -> None:
    if count > limits.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError


def _check_one_frame(image: Image.Image) -> None:
    if not getattr(image, "is_animated", False) or image.format in _ONE_PICTURE:
        return
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        first = image.tell()
        kinds = [image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) for _ in ImageSequence.Iterator(image)]
        image.seek(first)
        if sum(not kind & _NO_PAGE for kind in kinds) <= 1:
            return
    raise ValueError(
        "it has several pages or frames, and only single images are read. "
        "Save each as a file, or all as one array. In Python, give a copy() of each frame"
    )


@contextlib.contextmanager
def _as_pil(source: ImageLike) -> Iterator[Image.Image]:
    if isinstance(source, str | os.PathLike):
        with _opened(Path(source).expanduser()) as file:
            yield file
        return
    with _naming(getattr(source, "filename", "") or "that was given"):
        image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
        _check_pixel_count(image.width * image.height)
        _check_one_frame(image)
        yield image


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with _naming(path), warnings.catch_warnings(action="ignore"), Image.open(path) as file:
        _check_pixel_count(file.width * file.height)
        _check_one_frame(file)
        yield file


@contextlib.contextmanager
def _naming(name: object) -> Iterator[None]:
    """Puts the image's name on whatever goes wrong in reading it."""
    start = f"Cannot read the image {name}"
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ValueError(f"{start}: it is past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels. Shrink it.") from error
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"{start}: it is damaged, or in no format that Pillow reads. Convert or remove it.") from error
    except ValueError as error:
        raise ValueError(f"{start}: {str(error).rstrip('.')}.") from error
    except (OSError, SyntaxError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise ValueError(f"{start}: {cause}. Replace or remove it.") from error
