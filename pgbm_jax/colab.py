"""Finishes an installation in a running notebook. It must not import jax, which it may have to replace."""

import importlib.metadata
import subprocess
import sys

_MODULES = {name: name for name in ("jax", "flax", "numpy", "scipy", "matplotlib")}
_MODULES |= {"pillow": "PIL", "scikit-learn": "sklearn"}


def finish_install() -> None:
    """Moves a GPU or TPU plugin to the installed release of jax, since pip upgrades jax without it.

    Raises:
        RuntimeError: If a package that is already in use has been replaced, so that the session needs a restart.
    """
    extras = ["tpu"] if _version("libtpu") else []
    for cuda in ("12", "13"):
        # One that matches is left alone, or pip might replace NVIDIA's libraries, which other packages share.
        if _version(f"jax-cuda{cuda}-plugin") not in (None, _version("jax")):
            extras.append(f"cuda{cuda}" if _version(f"nvidia-cudnn-cu{cuda}") else f"cuda{cuda}-local")
    for extra in extras:
        subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", f"jax[{extra}]=={_version('jax')}"])
    importlib.invalidate_caches()
    for package, name in _MODULES.items():
        if name in sys.modules and sys.modules[name].__version__ != _version(package):
            raise RuntimeError(f"{package} was replaced while in use. Restart the session, and run this cell again.")


def _version(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)
