"""Exclusive leases on shared devices. The pool lives beside the ledger; workers ask it through their link."""

import getpass
import hashlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout

from pytest_agentbench.attempt import Link
from pytest_agentbench.errors import InfraError
from pytest_agentbench.text import one_line, some

POLL_SECONDS = 0.1
REMINDER_SECONDS = 30.0
# Tells this process's leases from those of other workers, on any machine.
HOLDER = uuid4().hex


class Pool:
    """Never blocks, because it is called on xdist's receiver threads. Waiters poll and are served in order."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._holders: dict[str, str] = {}
        self._withdrawn: dict[str, str] = {}
        self._waiting: list[str] = []
        self._host_locks: dict[str, BaseFileLock] = {}
        self._next_reminder = 0.0

    def take(self, holder: str, devices: list[str]) -> str | None:
        """A free device, or None to ask again."""
        if holder not in self._waiting:
            self._waiting.append(holder)
        healthy = [device for device in devices if device not in self._withdrawn]
        if not healthy:
            self._waiting.remove(holder)
            causes = some(f"{device} ({self._withdrawn[device]})" for device in devices)
            raise InfraError(f"No device is left. Restart them, then resume. Withdrawn: {causes}", rerun=False)
        unleased = [device for device in healthy if device not in self._holders]
        free = [device for device in unleased if self._lock_on_host(device)]
        if self._waiting.index(holder) < len(free):
            self._waiting.remove(holder)
            self._holders[free[0]] = holder
            return free[0]
        self._remind([device for device in unleased if device not in free])
        return None

    def give_back(self, device: str) -> None:
        self._holders.pop(device, None)

    def withdraw(self, device: str, reason: str) -> None:
        self.give_back(device)
        self._withdrawn[device] = one_line(reason, 200)
        self._say(f"Withdrew {device}: {self._withdrawn[device]}")

    def leave(self, holder: str) -> None:
        """The holder is gone, or has given up waiting. A device it still has is in an unknown state."""
        if holder in self._waiting:
            self._waiting.remove(holder)
        for device in [device for device, its_holder in self._holders.items() if its_holder == holder]:
            self.withdraw(device, "its worker ended before cleaning it up")

    def close(self) -> None:
        for lock in self._host_locks.values():
            lock.release()

    def _lock_on_host(self, device: str) -> bool:
        """Held until the run ends, to keep out other runs of this user on this host."""
        if device not in self._host_locks:
            name = hashlib.sha256(f"{getpass.getuser()} {device}".encode()).hexdigest()[:24]
            lock = FileLock(Path(tempfile.gettempdir(), f"agentbench-{name}.lock"), thread_local=False)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                return False
            self._host_locks[device] = lock
        return True

    def _remind(self, taken_elsewhere: list[str]) -> None:
        if time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + REMINDER_SECONDS
            elsewhere = f"; another run on this host has {some(taken_elsewhere)}" if taken_elsewhere else ""
            self._say(f"Waiting for a device: {len(self._holders)} in use by this run{elsewhere}")


class Lease:
    """Waits for one of `devices`. End it with `give_back` once the device is clean, else with `withdraw`."""

    def __init__(self, link: Link, devices: list[str]) -> None:
        self._link = link
        try:
            while (device := link.call("pool.take", HOLDER, devices)) is None:
                time.sleep(POLL_SECONDS)
        except BaseException:
            link.call("pool.leave", HOLDER)
            raise
        self.device: str = device

    def give_back(self) -> None:
        self._link.call("pool.give_back", self.device)

    def withdraw(self, reason: str) -> None:
        self._link.call("pool.withdraw", self.device, reason)
