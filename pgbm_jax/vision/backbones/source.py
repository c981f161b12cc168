"""What a backbone has to provide."""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar

from jax.typing import ArrayLike
from PIL import Image

Tokeniser = Callable[[Image.Image], Sequence[ArrayLike]]


class TokenSource(abc.ABC):
    """A backbone, as a frozen dataclass of its own settings. They become flags, and are stored with a model."""

    attends: ClassVar[bool] = False
    """Whether it gives a third array: its attention [side, side], with a mean of 1. The gate for objects needs that."""

    @abc.abstractmethod
    def load(self, dtype: str) -> Tokeniser:
        """Opens the network.

        Args:
            dtype: "float32", or "bfloat16" where this device multiplies faster in it. It may be ignored.

        Returns:
            A function from an upright RGB image of any size to its summary [width] and its patch tokens
            [side, side, width]. The grid covers the whole image, and has the same side for every image.
        """

    def digest(self) -> str:
        """A digest of the weights, if they are in a file. A trained model then refuses any other weights."""
        return ""
