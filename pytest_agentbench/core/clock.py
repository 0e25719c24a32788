"""The harness's clock, each attempt's account of its time, and the one way to wait.

Read the time with `now`, and wait with `Wait`. Tests replace `source`, so that they need not sleep.
"""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Literal, NamedTuple, NoReturn, Self, get_args

from pytest_agentbench.core.errors import AgentbenchError
from pytest_agentbench.core.interrupts import on_main_thread, repeat_interrupt
from pytest_agentbench.core.text import one_line

Part = Literal["boot", "model", "build", "tests", "device", "waiting", "harness"]
PARTS: tuple[Part, ...] = get_args(Part)
Say = Callable[[str], None]

WORKING = "working"
QUIET_SECONDS = 1.0  # a shorter wait is not worth a line
REMINDER_SECONDS = 60.0
SILENCE_SECONDS = 10.0  # a server that is silent for less is never reported
_PRECEDENCE: tuple[Part, ...] = (
    "waiting",
    "model",
    "boot",
    "build",
    "tests",
    "device",
)  # among blocks that are open together
_ACTIVITIES: dict[Part, str] = {"model": "waiting for the model's reply", "boot": "setting up"}
_ALARM = signal.SIGVTALRM  # pytest-timeout has SIGALRM
_TICK_SECONDS = 0.25
_FROZEN_SECONDS = 2.0  # a tick that is this late shows that the process was not running


class SystemTime:
    """Monotonic time, less any stretch in which this process was frozen, as by Ctrl-Z or a paused virtual machine."""

    def __init__(self) -> None:
        self._last_tick: tuple[float, float, float] | None = None  # the time, the CPU time, and the frozen total
        os.register_at_fork(after_in_child=lambda: setattr(self, "_last_tick", None))  # threads are not copied

    def now(self) -> float:
        if self._last_tick is None:
            self._last_tick = time.monotonic(), time.process_time(), 0.0
            threading.Thread(target=self._tick, daemon=True, name="clock").start()
        moment, frozen = self._read()
        return moment - frozen

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _read(self) -> tuple[float, float]:
        """Return the monotonic time and the total frozen time. It takes no lock, since signal handlers call it."""
        assert self._last_tick
        (last, last_cpu, frozen), moment = self._last_tick, time.monotonic()
        # Code that holds the interpreter's lock also delays the tick, but it uses the processor meanwhile.
        if (gap := moment - last) > _FROZEN_SECONDS and time.process_time() - last_cpu < gap / 4:
            frozen += gap - _TICK_SECONDS
        return moment, frozen

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            moment, frozen = self._read()
            self._last_tick = moment, time.process_time(), frozen


source = SystemTime()


def now() -> float:
    """The time in seconds, from an arbitrary start."""
    return source.now()


def sleep(seconds: float) -> None:
    """Let a short, fixed time pass as part of some work. To wait for something to happen, use `Wait`."""
    source.sleep(seconds)


class OutOfTime(BaseException):
    """Interrupts an agent's own code. Not an `Exception`, so that its `except Exception` lets it through."""


class _Block(NamedTuple):
    part: Part
    activity: str
    is_held: bool


class Clock:
    """One attempt's time: how much of its limit the agent has used, and which part of the report each moment goes to.

    Threads may share it. `report` is told what the attempt is doing, and whether it is held up, when that changes.
    """

    def __init__(self, report: Callable[[str, bool], None] = lambda activity, is_held: None) -> None:
        self._report, self._reported = report, (WORKING, False)
        self._lock = threading.RLock()
        self._seconds: dict[str, float] = {}  # by part, since the last lap
        self._blocks: list[_Block] = []
        self._rest: Part | None = None  # the part for time outside any block
        self._charged_until = now()
        self._open_calls = self._pauses = 0
        self.is_in_turn = self._is_enforced = False
        self._agents_thread = 0
        self.start(None)

    def follow(self) -> None:
        """Make this the calling thread's `current_clock`."""
        _current.set(self)

    # The agent's time limit

    def start(self, limit: float | None) -> None:
        """Give the agent this many seconds from now."""
        self.limit, self._has_expired = limit, False
        self._started = self._paused_at = now()

    @property
    def used(self) -> float:
        return (self._paused_at if self._pauses else now()) - self._started

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit - self.used

    @property
    def is_overdue(self) -> bool:
        """Whether the agent's own code is still running after its time."""
        return self._is_enforced and not (self._open_calls or self._pauses) and self.left <= 0

    def refund(self, seconds: float) -> None:
        """Give back time that turned out not to be the agent's, such as that of a model call that failed."""
        with self._lock:
            self._started += seconds

    def rewind(self, used: float) -> None:
        """Set the agent's used time back to `used` seconds, if it is more than that."""
        with self._lock:
            self.refund(max(self.used - used, 0))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block out of the agent's time. Pauses that overlap count once."""
        with self._lock:
            if not self._pauses:
                self._paused_at = now()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                if self._pauses == 1:
                    self._started += now() - self._paused_at
                self._pauses -= 1

    @contextlib.contextmanager
    def serving_agent(self) -> Iterator[None]:
        """Guard a harness call that the agent makes. The time limit can refuse it, but never interrupts it halfway."""
        if self._is_enforced:
            repeat_interrupt()
        self.follow()  # this may be a thread of the agent's own
        with self._lock:
            self._expire_if_late()
            self._open_calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_calls -= 1

    @contextlib.contextmanager
    def turn(self, *, enforce: bool) -> Iterator[None]:
        """Mark the block as the agent's turn. With `enforce`, `OutOfTime` is raised in it once the time is up.

        If the agent catches that, it is raised again at the end, and in any leftover thread that calls the harness.
        Only the main thread can be interrupted, so code that waits for a turn in another thread must watch
        `is_overdue`.
        """
        ended, self._agents_thread = threading.Event(), threading.get_ident()

        def watch() -> None:
            while not ended.wait(_TICK_SECONDS):
                if self.is_overdue:
                    signal.pthread_kill(self._agents_thread, _ALARM)

        if enforce and self.limit is not None and on_main_thread():
            signal.signal(_ALARM, lambda *_: self._expire_if_late())  # it stays, or a late alarm would end the process
            threading.Thread(target=watch, daemon=True, name="time limit").start()
        try:
            self.is_in_turn, self._is_enforced = True, enforce
            yield
            is_late = self.is_overdue and not on_main_thread()
        finally:
            self.is_in_turn = self._is_enforced = False
            ended.set()
        if self._has_expired or is_late:
            raise OutOfTime

    def expire(self, limit: float | None) -> NoReturn:
        """End the turn now, as having used up this limit."""
        self.limit, self._has_expired = limit, True
        raise OutOfTime

    def _expire_if_late(self) -> None:
        if self.is_overdue or (self._has_expired and threading.get_ident() != self._agents_thread):
            self.expire(self.limit)

    # Where the time goes. Each moment is charged to one part, so the parts add up to the whole.

    @property
    def part(self) -> Part | None:
        """The category of the time report, such as "model", that time is being charged to now."""
        return block.part if (block := self._foremost_block()) else self._rest

    def charge_rest_to(self, part: Part | None) -> Part | None:
        """Choose the category for time outside any `timing` block, or None to drop it. Returns the previous one."""
        with self._lock:
            self._charge()
            before, self._rest = self._rest, part
        return before

    @contextlib.contextmanager
    def timing(self, part: Part, activity: str = "", *, is_held: bool = False) -> Iterator[None]:
        """Charge the block to `part`, and show the user that the attempt is busy with `activity`."""
        block = _Block(part, activity or _ACTIVITIES.get(part, WORKING), is_held)
        try:
            self._change_blocks(self._blocks.append, block)
            yield
        finally:
            self._change_blocks(self._blocks.remove, block)

    def show(self, activity: str, *, is_held: bool = False) -> None:
        """Show the user what the attempt is doing, until that changes."""
        if (activity, is_held) != self._reported:
            self._reported = activity, is_held
            self._report(activity, is_held)

    def lap(self) -> dict[str, float]:
        """Return the seconds in each category since the last call, and start counting anew."""
        with self._lock:
            self._charge()
            seconds, self._seconds = self._seconds, {}
        return sum_of_laps(seconds)

    def _change_blocks(self, change: Callable[[_Block], None], block: _Block) -> None:
        with self._lock:
            self._charge()
            change(block)
        foremost = self._foremost_block() or _Block("harness", WORKING, False)
        self.show(foremost.activity, is_held=foremost.is_held)

    def _foremost_block(self) -> _Block | None:
        return min(self._blocks[::-1], key=lambda block: _PRECEDENCE.index(block.part), default=None)

    def _charge(self) -> None:
        since, self._charged_until = self._charged_until, now()
        if part := self.part:
            self._seconds[part] = self._seconds.get(part, 0) + max(self._charged_until - since, 0)


_current: ContextVar[Clock] = ContextVar("clock")


def current_clock() -> Clock:
    """The clock of the attempt that this thread works for, to which shared objects such as engines charge time."""
    return _current.get(None) or Clock()


def timed(part: Part) -> contextlib.AbstractContextManager[None]:
    """Charge the block to this part of the current attempt's time."""
    return current_clock().timing(part)


def sum_of_laps(*laps: dict[str, float]) -> dict[str, float]:
    """Add up results of `Clock.lap` by category, to the millisecond, leaving out empty categories."""
    return {part: total for part in PARTS if (total := round(sum(lap.get(part, 0) for lap in laps), 3))}


class Reminder:
    """Tells the user what is being waited for: once the wait has lasted `quiet` seconds, and then every minute."""

    def __init__(self, say: Say | None, quiet: float = 0.0) -> None:
        self._say, self._due = say, now() + quiet

    def remind(self, what: str, cause: object = "", waited: float | None = None, limit: float = math.inf) -> bool:
        """Print a "Waiting for" line if one is due, and return whether it was."""
        if not self._say or now() < self._due:
            return False
        self._due = now() + REMINDER_SECONDS
        progress = "" if waited is None else f": {waited:.0f} s"
        if progress and limit < math.inf:
            progress += f" of at most {limit:g} s"
        self._say(f"Waiting for {_described(what, cause)}{progress}")
        return True


class Wait:
    """A wait for something that is not the agent's doing, such as a service that is down or a phone that is in use.

    The block is left out of the current attempt's time limit. From the first `sleep` it is also charged to `part` of
    the time report, shown in the terminal's bar and on the live page, and announced through `say`.

        with Wait("the Docker engine", say, limit=60) as wait:
            while (problem := ping()) and not wait.is_over:
                wait.sleep(0.2, problem)
    """

    def __init__(
        self,
        what: str,
        say: Say | None = None,
        *,
        limit: float = math.inf,
        quiet: float = QUIET_SECONDS,
        part: Part = "waiting",
    ) -> None:
        self.what, self.limit, self.part = what, limit, part  # these may change as more is learnt
        self._clock, self._started, self._reminder = current_clock(), now(), Reminder(say, quiet)
        self._pause, self._charge = contextlib.ExitStack(), contextlib.ExitStack()
        self._block: _Block | None = None

    def __enter__(self) -> Self:
        self._pause.enter_context(self._clock.paused())
        return self

    def __exit__(self, *_: object) -> None:
        with self._pause:
            self._charge.close()

    @property
    def seconds(self) -> float:
        return now() - self._started

    @property
    def is_over(self) -> bool:
        return self.seconds >= self.limit

    def note(self, cause: object = "", *, is_usual: bool = False) -> None:
        """Show why the wait goes on.

        With `is_usual`, as for a rate limit, it counts in the run's estimated time left.
        """
        is_held = self.part == "waiting" and not is_usual
        block = _Block(self.part, f"waiting for {_described(self.what, cause)}", is_held)
        if block != self._block:
            self._block, earlier = block, self._charge.pop_all()
            with earlier:
                self._charge.enter_context(self._clock.timing(block.part, block.activity, is_held=is_held))
        self._reminder.remind(self.what, cause, self.seconds, self.limit)

    def sleep(self, seconds: float, cause: object = "", *, is_usual: bool = False) -> None:
        self.note(cause, is_usual=is_usual)
        sleep(seconds)


class SilenceWatch:
    """Reports blocking reads that have been silent for unusually long, which their own threads cannot do.

    This is no `Wait`, since a slow server may still answer. `report` is given the seconds of silence and their limit.
    """

    def __init__(self, report: Callable[[float, float], None]) -> None:
        self._report, self._lock = report, threading.Lock()
        self._reads: dict[object, tuple[float, float]] = {}  # when each last had data, and its limit
        self._longest = 0.0  # of the silences that ended with data
        self._has_thread = False

    @contextlib.contextmanager
    def watching(self, limit: float) -> Iterator[Callable[[], None]]:
        """Watch a block that times out after `limit` seconds of silence. Yields a function to call when data comes."""

        def heard() -> None:
            self._longest = max(self._longest, now() - self._reads[heard][0])
            self._reads[heard] = now(), limit

        with self._lock:
            self._reads[heard] = now(), limit
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._watch, daemon=True, name="clock").start()
        try:
            yield heard
        finally:
            del self._reads[heard]

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if not (reads := self._reads.copy()):
                    self._has_thread = False
                    return
            since, limit = min(reads.values())
            if (silence := now() - since) >= min(max(SILENCE_SECONDS, 2 * self._longest), limit / 2):
                with contextlib.suppress(AgentbenchError, OSError):  # the run has ended
                    self._report(silence, limit)


def _described(what: str, cause: object) -> str:
    return f"{what} ({one_line(str(cause), 500)})" if cause else what
