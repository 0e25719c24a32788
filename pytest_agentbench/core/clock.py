"""An agent's own time. Waiting for a service, an engine or a device is not part of it.

Where an attempt's time goes. Each moment is charged to one part, so the parts add up to the whole.
"""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal, NoReturn, get_args

from pytest_agentbench.core.interrupts import on_main_thread, repeat_interrupt

_ALARM = signal.SIGVTALRM  # pytest-timeout has SIGALRM
_WATCH_SECONDS = 0.25


class OutOfTime(BaseException):
    """Interrupts an agent's own code. Not an `Exception`, so that its `except Exception` lets it through."""


class Clock:
    def __init__(self) -> None:
        self.start(None)
        self._lock = threading.Lock()
        self._sheltered = 0
        self.is_in_turn = False
        self._enforcing, self._turns_thread = False, 0

    def start(self, limit: float | None) -> None:
        self.limit = limit
        self._started, self._has_struck = time.monotonic(), False

    @property
    def used(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit - self.used

    def excuse(self, seconds: float) -> None:
        with self._lock:
            self._started += seconds

    @contextlib.contextmanager
    def sheltered(self) -> Iterator[None]:
        """Keep the block from being interrupted. It is for the harness's work, which has a time limit of its own."""
        if self._enforcing:
            repeat_interrupt()
        with self._lock:
            self._interrupt()
            self._sheltered += 1
        try:
            yield
        finally:
            with self._lock:
                self._sheltered -= 1

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Shelter the block, and leave it out of the agent's time."""
        with self.sheltered():
            started = time.monotonic()
            try:
                yield
            finally:
                self.excuse(time.monotonic() - started)

    @contextlib.contextmanager
    def turn(self, *, enforce: bool) -> Iterator[None]:
        """The agent's turn. With `enforce`, `OutOfTime` is raised in it once the time is up, until the block ends.

        If the block catches it, it is raised at the end. Threads that the block leaves get it when they next ask us.
        Only the main thread can be interrupted, so whoever waits for another thread's turn must watch `is_overdue`.
        """
        ended, self._turns_thread = threading.Event(), threading.get_ident()

        def watch() -> None:
            while not ended.wait(_WATCH_SECONDS):
                if self.is_overdue:
                    signal.pthread_kill(self._turns_thread, _ALARM)

        if enforce and self.limit is not None and on_main_thread():
            signal.signal(_ALARM, lambda *_: self._interrupt())  # it stays: by default a late alarm ends the process
            threading.Thread(target=watch, daemon=True, name="time limit").start()
        try:
            self.is_in_turn, self._enforcing = True, enforce
            yield
            is_late = self.is_overdue and not on_main_thread()
        finally:
            self.is_in_turn = self._enforcing = False
            ended.set()
        if self._has_struck or is_late:
            raise OutOfTime

    @property
    def is_overdue(self) -> bool:
        """Whether the agent's own code is still running after its time."""
        return self._enforcing and not self._sheltered and self.left <= 0

    def strike(self, limit: float | None) -> NoReturn:
        """End the turn now, as having used up this limit."""
        self.limit, self._has_struck = limit, True
        raise OutOfTime

    def _interrupt(self) -> None:
        if self.is_overdue or (self._has_struck and threading.get_ident() != self._turns_thread):
            self.strike(self.limit)


Part = Literal["boot", "model", "device", "waiting", "harness"]
PARTS: tuple[Part, ...] = get_args(Part)
_PRECEDENCE: tuple[Part, ...] = ("waiting", "model", "boot", "device")  # among blocks that are open together
_followed: ContextVar["Stopwatch | None"] = ContextVar("stopwatch", default=None)


class Stopwatch:
    """Threads may share it. Time outside any `timing` block is not counted until `charge_rest_to` names a part."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._open: list[Part] = []
        self._rest: Part | None = None
        self._since, self._lock = time.perf_counter(), threading.Lock()

    @property
    def part(self) -> Part | None:
        """The part that this moment is charged to."""
        return min(self._open.copy(), key=_PRECEDENCE.index, default=self._rest)

    def follow(self) -> None:
        """Have `timed` charge this stopwatch from now on, in the calling thread."""
        _followed.set(self)

    def charge_rest_to(self, part: Part | None) -> Part | None:
        """Name the part for time outside any block, and return the one before."""
        with self._lock:
            self._charge()
            before, self._rest = self._rest, part
        return before

    @contextlib.contextmanager
    def timing(self, part: Part) -> Iterator[None]:
        with self._lock:
            self._charge()
            self._open.append(part)
        try:
            yield
        finally:
            with self._lock:
                self._charge()
                self._open.remove(part)

    def lap(self) -> dict[str, float]:
        """The seconds of each part since the last lap."""
        with self._lock:
            self._charge()
            seconds, self._seconds = self._seconds, {}
        return added(seconds)

    def _charge(self) -> None:
        since, self._since = self._since, time.perf_counter()
        if part := self.part:
            self._seconds[part] = self._seconds.get(part, 0) + self._since - since


def timed(part: Part) -> AbstractContextManager[None]:
    """Charge the block to the attempt that this thread works for, if any. It is for code that knows no attempt."""
    return stopwatch.timing(part) if (stopwatch := _followed.get()) else contextlib.nullcontext()


def added(*laps: dict[str, float]) -> dict[str, float]:
    """The sum of each part that has any time, to the millisecond."""
    return {part: total for part in PARTS if (total := round(sum(lap.get(part, 0) for lap in laps), 3))}
