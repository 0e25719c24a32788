"""Exclusive leases on shared devices, and work that one worker does for all.

The pool lives beside the ledger; `sharing` has the workers' side.
"""

import contextlib
import hashlib
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from filelock import FileLock

from pytest_agentbench.core.errors import FatalError
from pytest_agentbench.core.text import one_line, some

REMINDER_SECONDS = 30.0
WITHDRAWN_REST_TRIES = 15  # a withdrawn device is asked again after this many of the usual rests


class Pool:
    """Leases devices to holders, who poll and are served in order. It never blocks xdist's receiver threads."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._holders: dict[str, str] = {}
        self._withdrawn: dict[str, str] = {}
        self._waiting: list[str] = []
        self._host_locks: dict[str, Callable[[], None]] = {}  # how to release each
        self._tasks: dict[str, Any] = {}  # what each device was last given, until it is clean again
        self._failures: Counter[str] = Counter()
        self._rests_until: dict[str, float] = {}
        self._claims: dict[str, str] = {}
        self._outcomes: dict[str, Any] = {}
        self._next_reminder = 0.0

    def take(self, holder: str, devices: list[str], avoid: Sequence[str] = ()) -> tuple[str, Any] | None:
        """A free device and any task that was left on it, or None to ask again.

        One to `avoid` is given only if no other is up, and one that has failed only if no other is free.
        """
        if holder not in self._waiting:
            self._waiting.append(holder)
        healthy = [device for device in devices if device not in self._withdrawn]
        if not healthy:
            self._waiting.remove(holder)
            causes = some(f"{device} ({self._withdrawn[device]})" for device in devices)
            raise FatalError(
                f"No device is left. Restart the servers, then resume. Withdrawn: {causes}", status="DEVICE_ERROR"
            )
        others = [device for device in healthy if device not in avoid and not self._failures[device]]
        wanted = [device for device in others if avoid and self._lock_on_host(device)] or devices
        unleased = [device for device in wanted if device not in self._holders]
        ours = [device for device in unleased if self._lock_on_host(device)]
        free = [device for device in ours if self._rests_until.get(device, 0) <= time.monotonic()]
        free.sort(key=lambda device: self._failures[device])
        if self._waiting.index(holder) < len(free):
            self._waiting.remove(holder)
            self._holders[free[0]] = holder
            return free[0], self._tasks.get(free[0])
        self._remind([device for device in unleased if device not in ours])
        return None

    def use(self, device: str, task: Any) -> None:
        """Note that the device has passed its checks, and is about to get `task`."""
        self._tasks[device] = task
        self._failures.pop(device, None)
        if self._withdrawn.pop(device, None) is not None:
            self._say(f"Took {device} back: it works again")

    def give_back(self, device: str) -> None:
        self._holders.pop(device, None)
        self._tasks.pop(device, None)

    def put_off(self, device: str, reason: str, tries: int, seconds: float) -> None:
        """Rest a device that is not fit for a task. It is offered again in `seconds`; meanwhile others take its tasks.

        After `tries` failures in a row it is withdrawn: it is still offered now and then, but nobody waits for it.
        Without a `reason`, its holder was interrupted, and nothing is known against it.
        """
        self._holders.pop(device, None)
        if not reason:
            return
        self._failures[device] += 1
        if device not in self._withdrawn and self._failures[device] >= tries:
            self._withdrawn[device] = one_line(f"not healthy on try {tries} of {tries}: " * (tries > 1) + reason, 300)
            self._say(f"Withdrew {device} until it works again: {self._withdrawn[device]}")
        elif device not in self._withdrawn and (self._failures[device] == 1 or self._reminder_is_due()):
            self._say(f"Waiting for {device}, try {self._failures[device]} of {tries}: {one_line(reason, 200)}")
        rests = WITHDRAWN_REST_TRIES if device in self._withdrawn else 1
        self._rests_until[device] = time.monotonic() + seconds * rests

    def leave(self, holder: str) -> None:
        """Free all that a departed holder had. The next to take its device finds the task still on it."""
        if holder in self._waiting:
            self._waiting.remove(holder)
        self._claims = {name: its_holder for name, its_holder in self._claims.items() if its_holder != holder}
        self._holders = {device: its_holder for device, its_holder in self._holders.items() if its_holder != holder}

    def claim(self, holder: str, name: str) -> tuple[bool, Any]:
        """Whether the work called `name` is this holder's to do, and its outcome if it has one."""
        if name in self._outcomes:
            return False, self._outcomes[name]
        return self._claims.setdefault(name, holder) == holder, None

    def claim_one_of(self, holder: str, name: str, places: int) -> bool:
        """Whether this holder has one of so many places. It keeps that until it leaves."""
        return any(self._claims.setdefault(f"{name} {place}", holder) == holder for place in range(places))

    def settle(self, name: str, outcome: Any) -> None:
        self._claims.pop(name, None)
        if outcome is not None:
            self._outcomes[name] = outcome

    def close(self) -> None:
        while self._host_locks:
            self._host_locks.popitem()[1]()

    def _lock_on_host(self, device: str) -> bool:
        """Try to keep other runs on this host off the device until this run ends. Returns whether it is ours."""
        if device not in self._host_locks:
            with contextlib.suppress(OSError):
                self._host_locks[device] = _claim_on_host(device)
        return device in self._host_locks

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


def _claim_on_host(device: str) -> Callable[[], None]:
    """Lock the device, and return how to release it. Raises OSError if any user's process on this host has it."""
    name = f"agentbench-{hashlib.sha256(device.encode()).hexdigest()[:24]}"
    if sys.platform != "linux":
        return FileLock(f"/tmp/{name}.lock", thread_local=False, mode=0o666).acquire(timeout=0).lock.release
    with contextlib.ExitStack() as stack:
        stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{name}")  # an abstract address, which is no file
        return stack.pop_all().close
