"""What is found in one photograph: a mask at its own size, and the objects that the mask falls into."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops
from scipy import ndimage

from pgbm_jax.data.images import ImageLike, as_rgba, upright
from pgbm_jax.vision import boxes

_OBJECT = 128  # A mask is object from this level on.
_LEAST_AREA = 0.0005  # Of the image. Smaller regions are under a third of a patch, and so are specks.
_MOST_OBJECTS = 100  # As many as COCO scores.
_EDGE_PIXELS = 1.5  # The width of an enlarged mask's soft edge: enough to antialias, without a halo.


class FoundObject(NamedTuple):
    """One connected region of a mask.

    Attributes:
        box: (x0, y0, x1, y1) in the upright image's pixels: 0-based, with right and bottom excluded.
        mask: Booleans [y1 - y0, x1 - x0], for the pixels of the box.
        score: The mean switch, times the square root of the share of all objects' area. It is no probability.
    """

    box: np.ndarray
    mask: np.ndarray
    score: float

    @property
    def region(self) -> tuple[slice, slice]:
        """Where `mask` lies in an array of the whole image."""
        x0, y0, x1, y1 = self.box
        return slice(y0, y1), slice(x0, x1)


class Found(NamedTuple):
    """All that a localiser finds in an image.

    Attributes:
        mask: Bytes [height, width] for the upright image. 128 or more is object.
        objects: The best first. There may be none.
        box: The main object's box, or with no object the likeliest place for one.
    """

    mask: np.ndarray
    objects: list[FoundObject]
    box: np.ndarray

    def cut_out(self, image: ImageLike, index: int = 0) -> Image.Image:
        """The box of one of `objects`, as RGBA that is transparent around the object.

        `image` is where it was found. Its transparency and its RGB ICC profile are kept. Other profiles become sRGB.
        """
        one = self.objects[index]
        picture = as_rgba(upright(image).crop(tuple(one.box.tolist())))
        picture.putalpha(ImageChops.darker(picture.getchannel("A"), Image.fromarray(self.mask[one.region] * one.mask)))
        return picture


def found_in(size: tuple[int, int], switches: np.ndarray, sureness: np.ndarray) -> Found:
    """Enlarges `switches` to this width and height. `sureness` scores objects, and places the box if there are none.

    Both are probabilities, on grids over the whole image.
    """
    steepness = max(1, max(size) / len(switches) / _EDGE_PIXELS)
    edge = np.round((np.arange(256) - 127.5) * steepness + 127.5).clip(0, 255).astype(int).tolist()
    mask = np.asarray(_enlarged(switches, size).point(edge))
    regions, _ = ndimage.label(mask >= _OBJECT, np.ones((3, 3)))
    sure = np.asarray(_enlarged(sureness, size))
    parts = []
    for label, region in enumerate(ndimage.find_objects(regions), 1):
        if regions[region].size >= _LEAST_AREA * mask.size:
            own = regions[region] == label
            if (area := np.count_nonzero(own)) >= _LEAST_AREA * mask.size:
                box = np.array([region[1].start, region[0].start, region[1].stop, region[0].stop])
                parts.append((box, own, sure[region][own].mean() / 255, area))
    total = sum(area for *_, area in parts)
    objects = [FoundObject(box, own, float(mean * np.sqrt(area / total))) for box, own, mean, area in parts]
    objects = sorted(objects, key=lambda one: -one.score)[:_MOST_OBJECTS]
    return Found(mask, objects, objects[0].box if objects else likeliest_box(sureness, size))


def likeliest_box(switches: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The box in pixels around the blobs of a map that reach half of its highest value."""
    return boxes.in_pixels(boxes.blob_box(switches - switches.max() / 2), size)


def _enlarged(probabilities: np.ndarray, size: tuple[int, int]) -> Image.Image:
    levels = np.round(255 * probabilities.clip(0, 1)).astype(np.uint8)
    return Image.fromarray(levels).resize(size, Image.Resampling.BILINEAR)
