"""Exclusive leases on shared devices, and work that one worker does for all.

The pool lives beside the ledger; `link` has the workers' side.
"""

import contextlib
import hashlib
import socket
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from filelock import FileLock

from pytest_agentbench.core.clock import Reminder, now
from pytest_agentbench.core.errors import FatalError
from pytest_agentbench.core.text import one_line, some

WITHDRAWN_REST_TRIES = 15  # a withdrawn device is asked again after this many of the usual rests


class Pool:
    """Leases devices to workers, called holders, in the order in which they asked.

    Workers poll, so that no call blocks xdist's receiver threads.
    """

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._holders: dict[str, str] = {}
        self._withdrawn: dict[str, str] = {}
        self._waiting: dict[str, list[str]] = {}  # the devices that each would take, in the order of their coming
        self._host_locks: dict[str, Callable[[], None]] = {}  # how to release each
        self._tasks: dict[str, Any] = {}  # what each device was last given, until it is clean again
        self._failures: Counter[str] = Counter()
        self._rests_until: dict[str, float] = {}
        self._claims: dict[str, str] = {}
        self._outcomes: dict[str, Any] = {}
        self._reminder = Reminder(say)

    def take(self, holder: str, devices: list[str], avoid: Sequence[str] = ()) -> tuple[str, Any] | None:
        """Lease a free device. Returns it with any task that was not cleaned off it, or None if the holder must wait.

        A device in `avoid` is given only if no other is up, and one that has failed only if no other is free.
        """
        healthy = [device for device in devices if device not in self._withdrawn]
        if not healthy:
            self._waiting.pop(holder, None)
            causes = some(f"{device} ({self._withdrawn[device]})" for device in devices)
            raise FatalError(
                f"No device is left. Restart the servers, then resume. Withdrawn: {causes}", status="DEVICE_ERROR"
            )
        others = [device for device in healthy if device not in avoid and not self._failures[device]]
        wanted = [device for device in others if avoid and self._lock_on_host(device)] or devices
        self._waiting[holder] = wanted
        if device := self._share_of(holder):
            del self._waiting[holder]
            self._holders[device] = holder
            return device, self._tasks.get(device)
        self._remind([device for device in wanted if device not in self._host_locks])
        return None

    def _share_of(self, holder: str) -> str | None:
        """Find a device for this holder, after setting one aside for each holder that has waited longer."""
        taken = set(self._holders)
        for waiter, wanted in self._waiting.items():
            free = [device for device in wanted if device not in taken and self._is_ready(device)]
            best = min(free, key=self._failures.__getitem__, default=None)
            if waiter == holder:
                return best
            if best:
                taken.add(best)
        return None

    def _is_ready(self, device: str) -> bool:
        return self._lock_on_host(device) and self._rests_until.get(device, 0) <= now()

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
            self._withdrawn[device] = one_line(
                f"not healthy on try {tries} of {tries}: {reason}" if tries > 1 else reason, 300
            )
            self._say(f"Withdrew {device} until it works again: {self._withdrawn[device]}")
        elif device not in self._withdrawn:
            reminder = Reminder(self._say) if self._failures[device] == 1 else self._reminder
            reminder.remind(f"{device}, try {self._failures[device]} of {tries}", reason)
        rests = WITHDRAWN_REST_TRIES if device in self._withdrawn else 1
        self._rests_until[device] = now() + seconds * rests

    def leave(self, holder: str) -> None:
        """Release everything that a departed worker held. The next to lease its device is told which task was left."""
        self._waiting.pop(holder, None)
        self._claims = {name: its_holder for name, its_holder in self._claims.items() if its_holder != holder}
        self._holders = {device: its_holder for device, its_holder in self._holders.items() if its_holder != holder}

    def claim(self, holder: str, name: str) -> tuple[bool, Any]:
        """Claim a job that one worker does for all. Returns whether this holder must do it, and its result if known."""
        if name in self._outcomes:
            return False, self._outcomes[name]
        return self._claims.setdefault(name, holder) == holder, None

    def claim_one_of(self, holder: str, name: str, places: int) -> bool:
        """Try to claim one of a limited number of places, which the holder then keeps until it leaves."""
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
        elsewhere = f"; another run on this host has {some(taken_elsewhere)}" if taken_elsewhere else ""
        down = some(device for device in self._failures if device not in self._withdrawn)
        unhealthy = f"; not healthy yet: {down}" if down else ""
        self._reminder.remind("a device", f"{len(self._holders)} in use by this run{elsewhere}{unhealthy}")


def _claim_on_host(device: str) -> Callable[[], None]:
    """Lock the device, and return how to release it. Raises OSError if any user's process on this host has it."""
    name = f"agentbench-{hashlib.sha256(device.encode()).hexdigest()[:24]}"
    if sys.platform != "linux":
        return FileLock(f"/tmp/{name}.lock", thread_local=False, mode=0o666).acquire(timeout=0).lock.release
    with contextlib.ExitStack() as stack:
        stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0{name}")  # an abstract address, which is no file
        return stack.pop_all().close
