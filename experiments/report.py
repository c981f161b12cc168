"""Lists the scores of finished runs in Markdown tables, with the commands that began them.

pgbm-report DIR [--output=DIR/report.md] [--record=FILE.jsonl] [--flagfiles=DIR]

DIR is a folder with workdirs at any depth, or a record that --record wrote.
"""

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pgbm_experiments.common import cli
from pgbm_experiments.studies import harness, records
from pgbm_experiments.studies.records import Run, find_runs
from pgbm_jax.storage import disk, tabulated
from pgbm_jax.support.configs import setting

__all__ = ["Config", "Run", "find_runs", "main", "run"]

_ABOUT = ("data_source", "data_digest", "tests_digest", "train_seconds", "peak_megabytes", "device")
_BOOKKEEPING = ("command", "settings", "retired_settings", "format", "versions", "resumed_at", "dataset", "data_notes")
_DETAILS = ("chosen", "class_accuracies", "split_costs")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What the report holds, and where it goes."""

    output: str = setting("", "The Markdown file to write. By default DIR/report.md.")
    record: str = setting("", "A JSON-lines file. Runs that it lacks are added to it, and the report shows all of it.")
    brief: bool = setting(False, "Leave out the commands.")
    flagfiles: str = setting("", "A new folder, for a flagfile with the settings of each run.")


def run(config: Config, folder: os.PathLike[str] | str) -> str:
    """Writes the report on a folder or a record, and returns it. It replaces only a report that nobody has edited."""
    source = Path(folder).expanduser()
    output = Path(config.output or (source if source.is_dir() else source.parent) / "report.md").expanduser()
    record = Path(config.record).expanduser() if config.record else None
    if record and record.resolve() == output.resolve():
        raise ValueError(f"--record and --output both name {output}. Choose two files.")
    kept = records.read_record(record) if record and os.path.lexists(record) else []
    new = records.lacking(kept, find_runs(source))
    if os.path.lexists(output) and not _is_replaceable(output):
        raise FileExistsError(f"{output} is not an unedited report. Delete it, or choose another --output.")

    if config.flagfiles:
        _write_flagfiles(Path(config.flagfiles).expanduser(), kept + new)
    if record and new:
        records.extend_record(record, new)
    text = _with_checksum(_page(kept + new, config.brief))
    disk.write_text(output, text)
    print(text)
    return text


def _page(runs: list[Run], brief: bool) -> str:
    text = "# Results\n"
    for program in dict.fromkeys(run.program for run in runs):
        own = _by_name([run for run in runs if run.program == program])
        scores, about = ({name: part(run) for name, run in own.items()} for part in (_scores, _about))
        text += f"\n## {tabulated.escaped(program)}\n\n{harness.table(scores)}\n{harness.table(about)}"
        if not brief:
            lines = "".join(f"{run.command}  # {' '.join(name.split())}\n" for name, run in own.items())
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", lines))])
            text += f"\n{fence}sh\n{lines}{fence}\n"
    return text


def _scores(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.results.items() if key not in (*_ABOUT, *_BOOKKEEPING, *_DETAILS)}


def _about(run: Run) -> dict[str, Any]:
    return {key: run.results[key] for key in _ABOUT if key in run.results}


def _by_name(runs: list[Run], spelling: Callable[[str], str] = str) -> dict[str, Run]:
    """A record may hold several runs of one name."""
    named: dict[str, Run] = {}
    for run in runs:
        name = spelling(run.name)
        while name.lower() in map(str.lower, named):
            name += "-again"
        named[name] = run
    return named


def _with_checksum(body: str) -> str:
    checksum = hashlib.sha256(body.encode(errors="surrogateescape")).hexdigest()[:16]
    return f"<!-- Written by pgbm-report, which replaces this file only while it is unedited: {checksum} -->\n{body}"


def _is_replaceable(path: Path) -> bool:
    """An empty file is as mktemp or a shell's > leaves it."""
    if path.is_symlink() or not path.is_file():
        return False
    text = path.read_text("utf-8", "surrogateescape")
    return text in ("", _with_checksum(text.partition("\n")[2]))


def _write_flagfiles(folder: Path, runs: list[Run]) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is not empty. Choose a new folder for --flagfiles.")
    texts = {stem: run.flagfile for stem, run in _by_name(runs, lambda name: re.sub(r"[^\w-]+", "-", name)).items()}
    for stem, text in texts.items():
        disk.write_text(folder / f"{stem}.flags", text)


def main() -> None:
    """The pgbm-report command."""
    cli.main(__doc__, Config(), lambda given, folder: run(Config(**given), folder), arguments=("DIR",))


if __name__ == "__main__":
    main()
