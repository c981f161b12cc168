"""How the figures of a table were made: their commands, times and hardware, as Markdown."""

import collections
import itertools
import re
import string
from collections.abc import Iterable, Mapping
from typing import Any

from pgbm_experiments.report.runs import Run, shell_words
from pgbm_jax.storage.tabulated import escaped, markdown

_LIBRARIES = ("pgbm-jax", "jax", "flax", "optax", "scikit-learn")


class Hardware:
    """Gives a letter to each device and set of versions."""

    def __init__(self, runs: Iterable[Run]):
        letters = (
            "".join(word) for size in (1, 2, 3) for word in itertools.product(string.ascii_uppercase, repeat=size)
        )
        self._letters = dict(zip(dict.fromkeys(map(self._setup, runs)), letters, strict=False))

    def time(self, run: Run) -> str:
        """Such as "320 s A", or "320 s 1.4 GB A" for a run that recorded its peak memory."""
        memory = f" {megabytes / 1000:.1f} GB" if (megabytes := run.results.get("peak_megabytes")) else ""
        return f"{run.results['train_seconds']:.0f} s{memory} {self._letters[self._setup(run)]}"

    def table(self) -> str:
        rows = [[letter, *map(escaped, setup)] for setup, letter in self._letters.items()]
        return markdown(["Letter", "Device", "Versions"], rows)

    @staticmethod
    def _setup(run: Run) -> tuple[str, str]:
        versions = run.results.get("versions", {})
        return run.results["device"], ", ".join(f"{name} {versions[name]}" for name in _LIBRARIES if name in versions)


def listing(runs: Iterable[Run], hardware: Hardware) -> str:
    """Each run's command, with its time."""
    return _block(f"{run.command}  # {hardware.time(run)}" for run in runs)


def patterns(runs: Iterable[tuple[Run, Mapping[str, Any]]], blanks: Mapping[str, str], hardware: Hardware) -> str:
    """Each program's commonest command with `blanks` in place of values, and then in full those that do not fit.

    Each run comes with those of its flags that the table does not state beside its figure.
    """
    forms: dict[str, list[tuple[str, Run]]] = collections.defaultdict(list)
    for run, flags in runs:
        forms[run.program].append((shell_words({name: blanks.get(name, flags[name]) for name in flags}), run))
    usual = {
        program: collections.Counter(form for form, _ in own).most_common(1)[0][0] for program, own in forms.items()
    }
    exceptions = [run for program, own in forms.items() for form, run in own if form != usual[program]]
    text = _block(f"{program} {form}" for program, form in usual.items())
    return text + (f"\nExcept for:\n\n{listing(exceptions, hardware)}" if exceptions else "")


def _block(lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}sh\n{text}{fence}\n"
