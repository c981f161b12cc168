"""How a block of several colours is held during sweeps, and so how one colour is read, updated and written."""

from pgbm_jax.energy._layouts.base import Layout
from pgbm_jax.energy._layouts.gathered import Gathered
from pgbm_jax.energy._layouts.masked import Masked
from pgbm_jax.energy._layouts.tiled import Tiled
from pgbm_jax.energy.clamped import Clamped
from pgbm_jax.energy.colouring import Colouring


def layout(clamped: Clamped, name: str, colouring: Colouring) -> Layout:
    """The layout in which a block's sweep costs least."""
    if colouring.degrees is not None:
        return Gathered(clamped, name, colouring)
    return (Tiled if colouring.is_sequential else Masked)(clamped, name, colouring)
