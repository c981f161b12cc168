"""Downloads a public data set and checks its digest.

pgbm-download mnist|back-rand|back-image|rot-back-image|caltech101 [--data_dir=DIR]
"""

import dataclasses
import os
from pathlib import Path

from pgbm_experiments.common import cli
from pgbm_jax.data import download
from pgbm_jax.support.configs import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Where a download comes from and goes."""

    data_dir: str = setting("", "The folder to download into. By default $PGBM_DATA_DIR.")
    mirror: str = setting("", "A base URL that holds the same files, to use in place of their home.")


def run(config: Config, name: str) -> list[Path]:
    """Downloads the named set, and returns its files."""
    data_dir = config.data_dir or os.environ.get("PGBM_DATA_DIR", "")
    cli.require({"data_dir": data_dir}, "data_dir")
    paths = download(name, data_dir, config.mirror or None)
    print(*paths, sep="\n")
    return paths


def main() -> None:
    """The pgbm-download command."""
    cli.main(__doc__, Config(), lambda given, name: run(Config(**given), name), arguments=("NAME",))


if __name__ == "__main__":
    main()
