"""Where an attempt's time goes. Each moment is charged to one part, so the parts add up to the whole."""

import contextlib
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal, get_args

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
