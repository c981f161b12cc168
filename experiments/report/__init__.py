"""Gathers the runs below a folder into Markdown tables and charts, beside the published figures.

pgbm-report DIR [--output=DIR/report.md]
"""

import dataclasses
import os
import urllib.parse
from pathlib import Path

from pgbm_experiments import _cli
from pgbm_experiments.report import caltech_tables, digit_tables
from pgbm_experiments.report.runs import find_runs
from pgbm_jax import _files, plots
from pgbm_jax._settings import setting

_SECTIONS = (
    ("Digits", ("pgbm-digits", "pgbm-study"), digit_tables.section),
    ("Localisation", ("pgbm-localize",), caltech_tables.localisation),
    ("Recognition", ("pgbm-recognize",), caltech_tables.recognition),
)
_FIRST_LINES = "# Results\n\nMade by `pgbm-report`."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Where the report goes."""

    output: str = setting("", "The Markdown file to write, with its charts beside it. By default DIR/report.md.")


def run(config: Config, folder: os.PathLike[str] | str) -> str:
    """Writes the report, and returns it."""
    runs, output = find_runs(Path(folder).expanduser()), Path(config.output or Path(folder, "report.md")).expanduser()
    if output.exists() and output.stat().st_size and not output.read_bytes().startswith(_FIRST_LINES.encode()):
        raise FileExistsError(f"{output} holds something other than a report. Choose another --output.")
    text = (
        f"{_FIRST_LINES} Each command also takes a `--workdir`, and its time includes the stages that it shares with"
        " other runs, and its scoring. It leaves out features that were already cached.\n"
    )
    for title, commands, section in _SECTIONS:
        if own := [run for run in runs if run.results["command"] in commands]:
            body, figures = section(own)
            pictures = {name: output.with_name(f"{output.stem}-{name}.png") for name in figures}
            for name, figure in figures.items():
                plots.save(figure, pictures[name])
            links = "".join(f"![{name}]({urllib.parse.quote(path.name)})\n\n" for name, path in pictures.items())
            text += f"\n## {title}\n\n{links}{body}"
    _files.write_text(output, text)
    print(text)
    return text


def main() -> None:
    """The pgbm-report command."""
    _cli.main(__doc__, Config(), lambda given, folder: run(Config(**given), folder), arguments=("DIR",))
