"""Opening image files with Pillow: their size and orientation, and errors that name the file."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin

from pgbm_jax import limits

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
_ONE_PICTURE = ("MPO", "PSD")  # Their further frames are a camera's previews and depth maps, or layers.
_NO_PAGE = 0b101  # A TIFF's bits for a thumbnail and for a mask.
_LAST_BYTES = (b"\xff\xd9", b"IEND\xaeB`\x82")  # Of a whole JPEG, and of a whole PNG.


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Opens a file and checks its header. No pixel is decoded yet."""
    with naming(path), warnings.catch_warnings(action="ignore"), Image.open(path) as file:
        check_header(file)
        yield file


def check_header(image: Image.Image) -> None:
    """Refuses an image that is past the limit on pixels, or that has several pages or frames."""
    if image.width * image.height > limits.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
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


def image_size(path: Path) -> tuple[int, int]:
    """The width and height of the upright image, from the file's header."""
    with opened(path) as file:
        width, height = file.size
        if isinstance(file, TiffImagePlugin.TiffImageFile):  # Its `size` may be turned already.
            width, height = file.tag_v2[ExifTags.Base.ImageWidth], file.tag_v2[ExifTags.Base.ImageLength]
        return (height, width) if _orientation(file) in _SIDEWAYS else (width, height)


def pixel_count(path: Path) -> int:
    """The number of pixels. It is quicker than `image_size`, which decodes a PNG to look for its orientation."""
    with opened(path) as file:
        return file.width * file.height


def ends_whole(path: Path) -> bool:
    """Whether a file ends as a complete JPEG or PNG does."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - max(map(len, _LAST_BYTES)), 0))
        return file.read().endswith(_LAST_BYTES)


def load(image: Image.Image) -> None:
    """Decodes the pixels."""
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


def turn(image: Image.Image) -> Image.Transpose | None:
    """The transposition that makes a decoded image upright by its EXIF tag, if it needs one."""
    return _TURNS.get(_orientation(image))


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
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


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)
