"""Exclusive leases on shared devices, and work that one worker does for all.

The pool lives beside the ledger; workers ask it through their link.
"""

import hashlib
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout

from pytest_agentbench.attempt import Link
from pytest_agentbench.errors import InfraError
from pytest_agentbench.text import one_line, some

T = TypeVar("T")

POLL_SECONDS = 0.1
REMINDER_SECONDS = 30.0
TRIES_ONCE_USED = 3  # a device that has worked in this run is not booting: it has died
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
        self._used: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._rests_until: dict[str, float] = {}
        self._claims: dict[str, str] = {}
        self._outcomes: dict[str, Any] = {}
        self._next_reminder = 0.0

    def take(self, holder: str, devices: list[str], avoid: Sequence[str] = ()) -> str | None:
        """A free device, or None to ask again. One to `avoid` is given only if no other is up."""
        if holder not in self._waiting:
            self._waiting.append(holder)
        healthy = [device for device in devices if device not in self._withdrawn]
        if not healthy:
            self._waiting.remove(holder)
            causes = some(f"{device} ({self._withdrawn[device]})" for device in devices)
            raise InfraError(f"No device is left. Restart the servers, then resume. Withdrawn: {causes}", rerun=False)
        others = [device for device in healthy if device not in avoid and not self._failures[device]]
        wanted = [device for device in others if avoid and self._lock_on_host(device)] or healthy
        unleased = [device for device in wanted if device not in self._holders]
        ours = [device for device in unleased if self._lock_on_host(device)]
        free = [device for device in ours if self._rests_until.get(device, 0) <= time.monotonic()]
        free.sort(key=lambda device: self._failures[device])
        if self._waiting.index(holder) < len(free):
            self._waiting.remove(holder)
            self._holders[free[0]] = holder
            return free[0]
        self._remind([device for device in unleased if device not in ours])
        return None

    def give_back(self, device: str) -> None:
        self._holders.pop(device, None)
        self._failures.pop(device, None)
        self._used.add(device)

    def put_off(self, device: str, reason: str, tries: int, seconds: float) -> None:
        """The device is not up. It is offered again in `seconds`, and meanwhile its task can go to another."""
        self._holders.pop(device, None)
        self._failures[device] += 1
        self._rests_until[device] = time.monotonic() + seconds
        tries = min(tries, TRIES_ONCE_USED) if device in self._used else tries
        if self._failures[device] >= tries:
            self.withdraw(device, f"not healthy on try {tries} of {tries}: {reason}")
        elif self._failures[device] == 1 or self._reminder_is_due():
            self._say(f"Waiting for {device}, try {self._failures[device]} of {tries}: {one_line(reason, 200)}")

    def withdraw(self, device: str, reason: str) -> None:
        self.give_back(device)
        self._withdrawn[device] = one_line(reason, 200)
        self._say(f"Withdrew {device}: {self._withdrawn[device]}")

    def leave(self, holder: str) -> None:
        """The holder is gone, or has given up waiting. A device it still has is in an unknown state."""
        if holder in self._waiting:
            self._waiting.remove(holder)
        self._claims = {name: its_holder for name, its_holder in self._claims.items() if its_holder != holder}
        for device in [device for device, its_holder in self._holders.items() if its_holder == holder]:
            self.withdraw(device, "its worker ended before cleaning it up")

    def claim(self, holder: str, name: str) -> tuple[bool, Any]:
        """Whether the work called `name` is this holder's to do, and its outcome if it has one."""
        if name in self._outcomes:
            return False, self._outcomes[name]
        return self._claims.setdefault(name, holder) == holder, None

    def settle(self, name: str, outcome: Any) -> None:
        self._claims.pop(name, None)
        if outcome is not None:
            self._outcomes[name] = outcome

    def close(self) -> None:
        for lock in self._host_locks.values():
            lock.release()

    def _lock_on_host(self, device: str) -> bool:
        """Held until the run ends, to keep out other runs of this user on this host."""
        if device not in self._host_locks:
            name = hashlib.sha256(f"{os.getuid()} {device}".encode()).hexdigest()[:24]
            lock = FileLock(Path(tempfile.gettempdir(), f"agentbench-{name}.lock"), thread_local=False)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                return False
            self._host_locks[device] = lock
        return True

    def _remind(self, taken_elsewhere: list[str]) -> None:
        if self._reminder_is_due():
            elsewhere = f"; another run on this host has {some(taken_elsewhere)}" if taken_elsewhere else ""
            down = some(device for device in self._failures if device not in self._withdrawn)
            unhealthy = f"; not healthy yet: {down}" if down else ""
            self._say(f"Waiting for a device: {len(self._holders)} in use by this run{elsewhere}{unhealthy}")

    def _reminder_is_due(self) -> bool:
        if due := time.monotonic() >= self._next_reminder:
            self._next_reminder = time.monotonic() + REMINDER_SECONDS
        return due


class Lease:
    """Waits for one of `devices`. End it with `give_back` once the device is clean, or say why it is not."""

    def __init__(self, link: Link, devices: list[str], avoid: Sequence[str] = ()) -> None:
        self._link = link
        try:
            while (device := link.call("pool.take", HOLDER, devices, list(avoid))) is None:
                time.sleep(POLL_SECONDS)
        except BaseException:
            link.call("pool.leave", HOLDER)
            raise
        self.device: str = device

    def give_back(self) -> None:
        self._link.call("pool.give_back", self.device)

    def withdraw(self, reason: str) -> None:
        self._link.call("pool.withdraw", self.device, reason)

    def put_off(self, reason: str, tries: int, seconds: float) -> None:
        self._link.call("pool.put_off", self.device, reason, tries, seconds)


def once_per_run(link: Link, name: str, work: Callable[[], T]) -> T:
    """What `work` returned to the first worker that asked; the others wait for it. It must be built-in values.

    If it raises, returns None or loses its worker, the next to ask does it again.
    """
    reminder = time.monotonic() + REMINDER_SECONDS
    while True:
        mine, outcome = link.call("pool.claim", HOLDER, name)
        if outcome is not None:
            return cast(T, outcome)
        if mine:
            break
        if time.monotonic() >= reminder:
            link.call("say", f"Waiting for another worker to {name}")
            reminder += REMINDER_SECONDS
        time.sleep(POLL_SECONDS)
    try:
        outcome = work()
    finally:
        link.call("pool.settle", name, outcome)
    return outcome
