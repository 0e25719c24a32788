"""A worker's containers for its next tasks: one that it reuses, or those that boot while the current task runs."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.runtime.containers import Sandbox

CLOSING_SECONDS = 10.0  # for a start that is under way; after that the back end's own clean-up removes it


@dataclass
class PhoneContainer:
    container: Sandbox
    cleanup: contextlib.ExitStack  # closing it removes the container
    asked_for: float  # by the monotonic clock
    device: Device | None = None  # once it has booted


class Spares:
    """Holds containers in the order of their starts. Variants share it, so that they need no more memory or ports."""

    def __init__(self) -> None:
        self._held: list[Future[PhoneContainer | None]] = []
        self._setup: object = None  # the settings that they and their devices were made with
        self._boot_seconds = self._task_seconds = math.inf

    def __len__(self) -> int:
        return len(self._held)

    @property
    def wanted(self) -> int:
        """How many must be booting for the next to be up in time, if tasks go on as long as the last one was."""
        return 1 if self._task_seconds >= self._boot_seconds else math.ceil(self._boot_seconds / self._task_seconds)

    def note_boot(self, emulator: PhoneContainer) -> None:
        """A spare may have been up for long when it is first asked, so the shortest time is the true one."""
        self._boot_seconds = min(self._boot_seconds, time.monotonic() - emulator.asked_for)

    def note_task(self, seconds: float) -> None:
        self._task_seconds = seconds

    def keep(self, emulator: PhoneContainer, setup: object) -> None:
        self._hold(setup).set_result(emulator)

    def start(self, start: Callable[[], PhoneContainer | None], setup: object) -> None:
        """Call `start` in a thread, since a cluster may take long. If it fails, the next task starts its own."""
        held = self._hold(setup)

        def work() -> None:
            emulator = None
            try:
                with contextlib.suppress(AgentbenchError):
                    emulator = start()
            finally:
                held.set_result(emulator)

        threading.Thread(target=work, daemon=True, name="next phone").start()

    def take(self, setup: object) -> PhoneContainer | None:
        """The oldest started container that was made with these settings and has not ended since."""
        if setup != self._setup:
            self.close()
        while self._held:
            wait(self._held, return_when=FIRST_COMPLETED)  # an older one may be waiting for the room that this has
            held = next(one for one in self._held if one.done())
            usable = emulator if (emulator := held.result()) and emulator.container.alive else None
            self._held.remove(held)
            if usable:
                return usable
            _remove(held)
        return None

    def close(self) -> None:
        wait(self._held, CLOSING_SECONDS)
        while self._held:
            self._held.pop().add_done_callback(_remove)

    def _hold(self, setup: object) -> Future[PhoneContainer | None]:
        if setup != self._setup:
            self.close()
        self._setup = setup
        self._held.append(held := Future[PhoneContainer | None]())
        return held


def _remove(held: Future[PhoneContainer | None]) -> None:
    if emulator := held.result():
        emulator.cleanup.close()
