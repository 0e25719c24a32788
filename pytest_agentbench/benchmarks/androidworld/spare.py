"""A worker's containers for its next tasks: one that it reuses, or those that boot while the current task runs."""

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.core.clock import Clock, now, timed
from pytest_agentbench.core.errors import AgentbenchError, FatalError, InfraError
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
        self._starting = Clock()  # tells whether the start that is under way is waiting for room

    def __len__(self) -> int:
        return len(self._held)

    @property
    def wanted(self) -> int:
        """How many must be booting for the next to be up in time, if tasks go on as long as the last one was."""
        return 1 if self._task_seconds >= self._boot_seconds else math.ceil(self._boot_seconds / self._task_seconds)

    def note_boot(self, emulator: PhoneContainer) -> None:
        """A spare may have been up for long when it is first asked, so the shortest time is the true one."""
        self._boot_seconds = min(self._boot_seconds, now() - emulator.asked_for)

    def note_task(self, seconds: float) -> None:
        self._task_seconds = seconds

    def keep(self, emulator: PhoneContainer, setup: object) -> None:
        self._hold(setup).set_result(emulator)

    def start(self, start: Callable[[], PhoneContainer | None], setup: object) -> None:
        """Call `start` in a thread, since a cluster may take long. If it fails, the next task starts its own.

        Starts take turns. Otherwise they would count the same room, and a later one could take an earlier one's.
        """
        held = self._hold(setup)
        earlier = self._held[-2:-1]

        def work() -> None:
            wait(earlier)
            if not held.set_running_or_notify_cancel():
                return
            emulator = None
            self._starting.follow()
            try:
                with contextlib.suppress(AgentbenchError):
                    emulator = start()
            finally:
                held.set_result(emulator)

        threading.Thread(target=work, daemon=True, name="next phone").start()

    def take(self, setup: object) -> PhoneContainer | None:
        """The oldest container that was made with these settings and has not ended since."""
        self._change_to(setup)
        while self._held:
            while not self._held[0].done():
                with timed(self._starting.part or "boot"):
                    wait(self._held[:1], 0.1)
            if (emulator := self._held[0].result()) and _answers(emulator.container):
                return self._held.pop(0).result()
            _remove(self._held.pop(0))
        return None

    def close(self) -> None:
        begun, self._held = [held for held in reversed(self._held) if not held.cancel()], []
        wait(begun, CLOSING_SECONDS)
        for held in begun:
            held.add_done_callback(_remove)

    def _hold(self, setup: object) -> Future[PhoneContainer | None]:
        self._change_to(setup)
        self._held.append(held := Future[PhoneContainer | None]())
        return held

    def _change_to(self, setup: object) -> None:
        """Remove those that were made with other settings."""
        if setup != self._setup:
            self.close()
        self._setup = setup


def _answers(container: Sandbox) -> bool:
    try:
        return container.alive
    except FatalError:
        raise
    except InfraError:
        return False


def _remove(held: Future[PhoneContainer | None]) -> None:
    if emulator := held.result():
        emulator.cleanup.close()
