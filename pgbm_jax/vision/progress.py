"""Progress through a list of images."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from pgbm_jax.support.progress import Progress

_Item = TypeVar("_Item")


def counted(images: Collection[_Item], title: str) -> Iterator[_Item]:
    """Each of the images, or of what stands for them, under a progress bar of this title."""
    progress = Progress(title, len(images), "image")
    for image in images:
        yield image
        progress.advance()
