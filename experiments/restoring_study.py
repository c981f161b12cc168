"""Scores PGBMRestorer, which has no labels, beside its peers.

python -m pgbm_experiments.restoring_study --task=signals|video|scale --workdir=DIR [--video=DIR]

It prints a Markdown table. DIR keeps the scores, so a stopped study resumes.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

from pgbm_experiments.common import cli
from pgbm_experiments.studies import harness, restoring_tasks
from pgbm_jax.support import configs
from pgbm_jax.support.configs import setting

_TASKS = ("signals", "video", "scale")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What to score."""

    task: str = setting("signals", "Made-up signals, a video, or time and memory.", choices=_TASKS)
    video: str = setting("", "A video of CDnet: a folder with input/, groundtruth/ and temporalROI.txt.")
    examples: int = setting(600, "Training examples, for signals and scale.", least=10)
    seed: int = setting(0, "Decides the made-up data and the fits.")


def run(config: Config, workdir: os.PathLike[str] | str) -> harness.Scores:
    """The task's scores, by row and column."""
    configs.check(config)
    if config.task == "video":
        cli.require({"video": config.video}, "video")
        cases = [restoring_tasks.video(Path(config.video).expanduser(), config.seed)]
    else:
        task = restoring_tasks.signals if config.task == "signals" else restoring_tasks.scale
        cases = list(task(config.examples, config.seed))
    return harness.merged(harness.run_cases(cases, workdir))


def main() -> None:
    """Runs the study, and prints its table."""

    def study(given: dict[str, Any], workdir: str) -> None:
        print(harness.table(run(Config(**given), workdir), ".3f"))

    cli.main(__doc__, Config(), study, workdir=True)


if __name__ == "__main__":
    main()
