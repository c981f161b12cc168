"""The result of restoring."""

from typing import NamedTuple

from jax import Array


class Restored(NamedTuple):
    """What `restore` finds.

    Attributes:
        values: The expected examples without their clutter, in the shape of those given.
        switches: For each value, the probability that it shows the clean input, and not the clutter.
        behind: For each example, the probability that its clutter lies behind.
        clean: The expectation of the clean block.
        components: For a mixture of Gaussian units, the log-probabilities [examples, components]. Otherwise zeros.
    """

    values: Array
    switches: Array
    behind: Array
    clean: Array
    components: Array
