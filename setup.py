import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
COMMANDS = (
    "benchmark",
    "density",
    "digits",
    "download",
    "localize",
    "predict",
    "recognize",
    "report",
    "study",
    "table",
    "table_study",
)
BACKBONES = ["huggingface_hub>=0.30", "safetensors>=0.4"]
BENCHMARK = ["dwave-samplers>=1.6", "networkx>=3", "thrml>=0.1.4,<0.2"]
OCEAN = ["dimod>=0.12.18,<0.13"]
DOCS = [
    "latex2mathml>=3.77",
    "mkdocs>=1.6,<2",
    "mkdocs-material>=9.6,<10",
    "mkdocstrings[python]>=1,<2",
    "nbconvert>=7.16",
]
# A new release of a checker finds new things to object to, so those two move only when someone moves them.
TOOLS = [
    "biopython>=1.84",
    "blackjax>=1.3",
    "ipykernel",
    "mypy>=2.5,<2.6",
    "nbclient",
    "pytest-xdist",
    "ruff>=0.17,<0.18",
    "XlsxWriter>=3.2.2",
]

setup(
    name="pgbm-jax",
    version=re.findall(r'__version__ = "(.*)"', (ROOT / "pgbm_jax/__init__.py").read_text(encoding="utf-8"))[0],
    description="Point-wise gated Boltzmann machines, and other composable energies, in JAX",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    # The commands install under a name of their own, since "experiments" would clash with other projects.
    packages=[
        *find_packages(include=["pgbm_jax*"]),
        "pgbm_experiments",
        *(f"pgbm_experiments.{name}" for name in find_packages("experiments")),
    ],
    package_dir={"pgbm_experiments": "experiments"},
    package_data={"pgbm_jax": ["py.typed"], "pgbm_experiments": ["presets/**/*.flags"]},
    include_package_data=False,
    install_requires=(ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines(),
    extras_require={
        "backbones": BACKBONES,
        "benchmark": BENCHMARK,
        "docs": [*DOCS, *OCEAN],
        "ocean": OCEAN,
        "dev": [*BACKBONES, *BENCHMARK, *DOCS, *OCEAN, *TOOLS],
    },
    entry_points={
        "console_scripts": [f"pgbm-{name.replace('_', '-')} = pgbm_experiments.{name}:main" for name in COMMANDS]
    },
)
