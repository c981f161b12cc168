"""The link between a recipe of several training stages and whatever watches it."""

from pgbm_jax.learning.loop import Monitor


class Stages:
    """Supplies a monitor for each stage of a recipe. These keep nothing; a `Workdir`'s save and resume."""

    def monitor(self, name: str, epochs: int, recipe: object = None) -> Monitor:
        """The monitor of the next stage. Its result depends only on the data, the earlier stages and `recipe`."""
        del name, epochs, recipe
        return Monitor()
