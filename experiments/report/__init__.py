"""Gathers runs into Markdown tables and charts, with the commands that repeat them and the published figures.

pgbm-report DIR [--output=DIR/report.md] [--record=FILE.jsonl] [--flagfiles=DIR]

DIR is a folder with workdirs at any depth, or a record that --record wrote.
"""

import dataclasses
import os
from pathlib import Path

from pgbm_experiments.common import cli
from pgbm_experiments.report import (
    caltech_tables,
    density_tables,
    digit_tables,
    object_tables,
    outputs,
    records,
    table_tables,
)
from pgbm_experiments.report.commands import Hardware
from pgbm_experiments.report.records import find_runs
from pgbm_experiments.report.runs import Run
from pgbm_jax.support.configs import setting

__all__ = ["Config", "Run", "find_runs", "main", "run"]

_SECTIONS = (
    ("Digits", ("pgbm-digits", "pgbm-study"), digit_tables.section),
    ("Likelihoods", ("pgbm-density",), density_tables.section),
    ("Localisation", ("pgbm-localize",), caltech_tables.localisation),
    ("Objects", ("pgbm-predict",), object_tables.section),
    ("Recognition", ("pgbm-recognize",), caltech_tables.recognition),
    ("Tables", ("pgbm-table", "pgbm-table-study"), table_tables.section),
)
_INTRODUCTION = """# Results

Each command also takes a `--workdir`. A time includes the stages that a run shares with others, and its scoring, but
not features that were already cached. After it come the peak memory, where the run recorded it, and the letter of the
[hardware](#hardware).
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What the report holds, and where it goes."""

    output: str = setting("", "The Markdown file to write, with its charts beside it. By default DIR/report.md.")
    record: str = setting("", "A JSON-lines file. Runs that it lacks are added to it, and the report shows all of it.")
    brief: bool = setting(False, "Give a table's commands as one pattern and its exceptions, and not one by one.")
    flagfiles: str = setting("", "A new folder, for a flagfile with the settings of each run.")


def run(config: Config, folder: os.PathLike[str] | str) -> str:
    """Writes the report on a folder or a record, and returns it. It replaces no file but its own."""
    source = Path(folder).expanduser()
    home = source if source.is_dir() else source.parent
    output = Path(config.output or home / "report.md").expanduser()
    record = Path(config.record).expanduser() if config.record else None
    runs = records.merged(record, find_runs(source)) if record else find_runs(source)
    if record and record.resolve() == output.resolve():
        raise ValueError(f"--record and --output both name {output}. Choose two files.")

    page = outputs.Page(output, _INTRODUCTION)
    hardware = Hardware(runs)
    for title, programs, section in _SECTIONS:
        if own := [run for run in runs if run.program in programs]:
            page.add(title, *section(own, hardware, config.brief))
    page.add("Hardware", hardware.table(), {})

    page.check()
    if config.flagfiles:
        outputs.write_flagfiles(Path(config.flagfiles).expanduser(), runs)
    if record:
        records.extend(record, runs)
    page.write()
    print(page.text)
    return page.text


def main() -> None:
    """The pgbm-report command."""
    cli.main(__doc__, Config(), lambda given, folder: run(Config(**given), folder), arguments=("DIR",))
