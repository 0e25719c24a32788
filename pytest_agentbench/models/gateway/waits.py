"""Keeping a program's waits for its model service out of its time, though its calls overlap."""

import threading

from pytest_agentbench.core.clock import Clock, now
from pytest_agentbench.models.gateway.outlet import Outlet


class Waits:
    """A call's time is excused up to the start of its last try."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._since: dict[Outlet, float] = {}
        self._excused_until = 0.0

    @property
    def seconds_left(self) -> float:
        """The agent's time, if every call with no answer yet should turn out to have been a wait."""
        with self._lock:
            unanswered = (call for call in self._since if not call.has_begun)
            return self._clock.left + max(map(self._unexcused, unanswered), default=0)

    def begin(self, call: Outlet) -> None:
        """Note that a call, or a try of one, starts now."""
        with self._lock:
            if call in self._since:
                self._clock.refund(self._unexcused(call))
                self._excused_until = now()
            self._since[call] = now()

    def end(self, call: Outlet) -> None:
        with self._lock:
            self._since.pop(call, None)

    def _unexcused(self, call: Outlet) -> float:
        return now() - max(self._since[call], self._excused_until)
