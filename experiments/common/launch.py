"""How a training command runs: its caches, and the hosts that it joins."""

import dataclasses
import os
import signal
import threading
from collections.abc import Collection
from typing import Any

import jax

from pgbm_jax.support import signals
from pgbm_jax.support.configs import fixed, setting
from pgbm_jax.support.progress import log, warn
from pgbm_jax.workdir import Workdir, earlier_run

# JAX would abort the run once process 0 has worked alone for five minutes. Its heartbeats still notice a dead host.
_LONGEST_WAIT_SECONDS = 14 * 24 * 3600

in_step = threading.Event()
"""Set while other hosts may be waiting for this one's share of a computation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch:
    """How a training command runs. None of it changes the result beyond rounding."""

    stage_cache: str = setting("", "A folder in which runs share the stages and features that they have in common.")
    checkpoint_seconds: float = setting(10.0, "The least time between checkpoints.")
    compilation_cache: str = setting("", "A folder that keeps compiled programs for later runs.")
    distributed: bool = setting(False, "Join other hosts, which JAX finds by itself on a TPU slice or under Slurm.")
    coordinator: str = setting("", "HOST:PORT of process 0, to join other hosts by hand.")
    process_count: int = setting(1, "With --coordinator: how many processes there are.", least=1)
    process_index: int = setting(0, "With --coordinator: which of them this is.")
    flags: dict[str, Any] | None = fixed(None, compare=False)  # The other flags as given, which the workdir records.

    def start(self) -> None:
        """Sets JAX up. Call it before any computation."""
        self._check()
        if self.compilation_cache:
            jax.config.update("jax_compilation_cache_dir", os.path.abspath(os.path.expanduser(self.compilation_cache)))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if self.coordinator or self.distributed:
            jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
            self._join()
            in_step.set()

    def part(self) -> None:
        """Leaves the rest of a joint run to process 0. Every process calls it once it has trained its last stage.

        Process 0 returns at once, and may go on for as long as it likes on its own devices. The others return when it
        ends. They cannot leave earlier, because Orbax saves only while the hosts are joined.
        """
        was_in_step = in_step.is_set()
        in_step.clear()
        if not was_in_step or jax.process_index() == 0:
            return
        log.info("Training is over. This process ends when process 0 has written the results.")
        for number in signals.STOPS:  # Python's handlers could not run during the wait, and nothing is left to save.
            signal.signal(number, signal.SIG_DFL)
        jax.distributed.shutdown()

    def workdir(self, path: os.PathLike[str] | str, identity: dict[str, Any], unused: Collection[str] = ()) -> Workdir:
        """The folder of the run, to be entered. A run that is there may differ in the `unused` settings."""
        if earlier := earlier_run(path):
            identity = identity | {name: value for name, value in earlier.identity.items() if name in unused}
        return Workdir(
            path,
            identity,
            stage_cache=self.stage_cache or None,
            checkpoint_seconds=self.checkpoint_seconds,
            flags=self.flags,
        )

    def _check(self) -> None:
        host, _, port = self.coordinator.rpartition(":")
        if self.coordinator and not (host and port.isdecimal()):
            raise ValueError(f"--coordinator must be HOST:PORT, such as node0:1234, not {self.coordinator!r}.")
        if self.process_index >= self.process_count:
            raise ValueError(
                f"--process_index counts from 0, so it must be below --process_count={self.process_count}, "
                f"not {self.process_index}."
            )
        if bool(self.coordinator) != (self.process_count > 1):
            warn("--coordinator joins other hosts only together with a --process_count above 1.")

    def _join(self) -> None:
        if self.coordinator:
            jax.distributed.initialize(
                self.coordinator,
                self.process_count,
                self.process_index,
                coordinator_bind_address=self.coordinator,
                cluster_detection_method="deactivate",
                shutdown_timeout_seconds=_LONGEST_WAIT_SECONDS,
            )
            return
        try:
            jax.distributed.initialize(shutdown_timeout_seconds=_LONGEST_WAIT_SECONDS)
        except ValueError as error:
            raise ValueError(
                f"--distributed found no other hosts: {error} Give --coordinator, --process_count and --process_index."
            ) from error
