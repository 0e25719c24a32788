"""The `prediction` fixture's values, which threads make ahead of the tests that need them."""

import contextlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pytest
from pytest_timeout import is_debugging

from pytest_agentbench.benchmarks.agent import await_if_needed
from pytest_agentbench.core.clock import OutOfTime, now
from pytest_agentbench.core.errors import AgentbenchError, RunStopped
from pytest_agentbench.core.interrupts import Children
from pytest_agentbench.core.records import CRASHED
from pytest_agentbench.core.text import some
from pytest_agentbench.plugin.debugging import Debugging
from pytest_agentbench.plugin.fixtures import slots_of
from pytest_agentbench.plugin.internals import workers_channel
from pytest_agentbench.plugin.outcomes import stops_the_run
from pytest_agentbench.plugin.slots import Slot, per_test_fixtures, skip_marks, use_overrides

# A refused key, an unknown model or a broken agent fails at once, so it costs a call or a few, and not one per thread.
HEAD_START_SECONDS = 0.5
STALL_SECONDS = 5.0  # after so long without progress, a variant's jobs stop counting against the thread limit
_WATCH_SECONDS = 0.25


class Predictions:
    """Makes each attempt's prediction: ahead in a thread where that is safe, and else when its test asks."""

    def __init__(self, config: pytest.Config, debugging: Debugging) -> None:
        self._config, self._debugging = config, debugging
        self._prefetches: dict[str, Prefetch] = {}  # by suite, so that its variants keep level
        self._ahead: list[Slot] = []  # those that threads predict
        self._children = Children()

    def of(self, slot: Slot) -> Any:
        """Get the slot's prediction. The first call starts prefetching, once the user's session fixtures are up."""
        slot.use_fixtures("task", "attempt", "bench", "model", "agent")
        if slot.bench.suite not in self._prefetches:
            self._prefetches[slot.bench.suite] = self._start_ahead(slot)
            self.wait_for(slot)
        return slot.made_ahead.result() if slot.made_ahead else _predict(slot)

    def wait_for(self, slot: Slot) -> None:
        """Wait for the prediction, if a thread is making it. Raises `RunStopped` if the attempt never started."""
        if (prefetch := self._prefetches.get(slot.bench.suite)) and slot in prefetch:
            with self._debugging.idle():
                slot.made_ahead = prefetch.wait(slot)
            if isinstance(stop := slot.made_ahead.exception(), RunStopped):
                raise stop

    def drop(self, slot: Slot) -> None:
        if (prefetch := self._prefetches.get(slot.bench.suite)) and slot in prefetch:
            prefetch.drop(slot)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        for prefetch in self._prefetches.values():
            prefetch.cancel()
        if exitstatus == pytest.ExitCode.INTERRUPTED and self._children.may_have_run:
            for attempt in filter(None, (slot.attempt for slot in self._ahead)):
                attempt.interrupt()

    def _may_look_ahead(self, first: Slot) -> bool:
        """Whether predictions may be made ahead. With per-test fixtures, they would see those of another task."""
        if workers_channel(self._config) or first.bench.config.options.concurrency == 1:
            return False
        if is_debugging():  # as in an IDE, whose breakpoint every thread would stop at
            return False
        if names := per_test_fixtures(first.item, first.bench):
            first.bench.say(
                f"Tasks run one at a time, since each has fixtures of its own: {some(names)}. Use -n for more at once."
            )
        return not names

    def _start_ahead(self, first: Slot) -> "Prefetch":
        if not self._may_look_ahead(first):
            return Prefetch([], _predict, 0, 0)
        suite = [slot for slot in slots_of(first.item.session.items) if slot.bench.suite == first.bench.suite]
        harmless = skip_marks(first.item)  # they did not skip this test
        slots = [slot for slot in suite[suite.index(first) :] if skip_marks(slot.item) <= harmless]
        for bench in dict.fromkeys(slot.bench for slot in slots):  # before another variant's first test is set up
            use_overrides(first.item, bench, first.task, ("model", "agent"))
        threads = first.bench.config.options.concurrency
        # Replies are stored as they arrive, so only an early end can waste one. Else a slow call holds up no other.
        may_end_early = self._config.option.maxfail or first.bench.config.options.stop_early
        window = threads + threads // 2 if may_end_early else len(slots)
        self._ahead += slots
        return Prefetch(slots, _predict_ahead, threads, window)


def _predict(slot: Slot) -> Any:
    attempt, started = slot.started_attempt(), now()
    try:
        return await_if_needed(slot.bench.predict(attempt.given, attempt))
    except AgentbenchError as problem:
        if stops_the_run(problem):  # now, not when the test's turn comes
            slot.bench.link.stop(str(problem))
        raise
    finally:
        attempt.seconds += now() - started


def _predict_ahead(slot: Slot) -> Any:
    clock = slot.started_attempt().clock
    try:
        return _predict(slot)
    finally:
        clock.charge_rest_to(None)  # until its test's turn comes, it holds up nothing


@dataclass
class _Lane:
    """One variant's queued and running prefetch jobs."""

    queue: deque[tuple[int, Slot, Future[Any]]] = field(default_factory=deque)  # each with its place in the session
    running: set[Slot] = field(default_factory=set)
    moved_at: float = 0.0  # when a job last ended, or started with none running

    @property
    def is_stalled(self) -> bool:
        return bool(self.running) and now() - self.moved_at > STALL_SECONDS


class Prefetch:
    """Runs a job for each slot, in order and `threads` at a time, with at most `window` results waiting to be taken.

    The jobs of a variant that has stalled do not count against the other variants, which go on past it.
    The threads are daemons, so that a hung call cannot hold up Ctrl-C.
    """

    def __init__(self, slots: Sequence[Slot], job: Callable[[Slot], Any], threads: int, window: int) -> None:
        self._futures: dict[Slot, Future[Any]] = {slot: Future() for slot in slots}
        self._lanes: defaultdict[str, _Lane] = defaultdict(_Lane)
        for place, (slot, future) in enumerate(self._futures.items()):
            self._lanes[slot.bench.variant].queue.append((place, slot, future))
        self._job, self._threads, self._window = job, threads, window
        self._untaken: set[Slot] = set()  # started, and not yet waited for
        self._head_start_ends = now() + HEAD_START_SECONDS
        self._lock = threading.Lock()

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._futures

    def wait(self, slot: Slot) -> Future[Any]:
        """The job's future, once it is done. Raises `OutOfTime` if its agent hangs."""
        future = self._futures[slot]
        try:
            while not future.done():
                self._add_threads()
                with contextlib.suppress(TimeoutError):
                    future.exception(_WATCH_SECONDS)
                if slot.attempt and (clock := slot.attempt.clock).is_overdue:
                    clock.expire(clock.limit)
            return future
        except OutOfTime:
            self._end(slot)  # its thread cannot be interrupted, so another takes its place
            raise
        finally:
            self.drop(slot)

    def drop(self, slot: Slot) -> None:
        """Give up a job that nobody will wait for, and free its place in the window."""
        with self._lock:
            self._futures.pop(slot).cancel()
            self._untaken.discard(slot)
        self._add_threads()

    def cancel(self) -> None:
        with self._lock:
            for lane in self._lanes.values():
                lane.queue.clear()

    def _add_threads(self) -> None:
        while job := self._next_job():
            threading.Thread(target=self._work, args=[job], daemon=True, name="prefetch").start()

    def _next_job(self) -> tuple[Slot, Future[Any]] | None:
        """Take the earliest job that may start now."""
        with self._lock:
            while len(self._untaken) < self._window and (lanes := self._open_lanes()):
                lane = min(lanes, key=lambda lane: lane.queue[0][0])
                _, slot, future = lane.queue.popleft()
                if future.set_running_or_notify_cancel():
                    lane.moved_at = lane.moved_at if lane.running else now()
                    lane.running.add(slot)
                    self._untaken.add(slot)
                    return slot, future
        return None

    def _open_lanes(self) -> list[_Lane]:
        threads, lanes = self._threads if now() >= self._head_start_ends else 1, list(self._lanes.values())
        if sum(len(lane.running) for lane in lanes) >= threads:
            lanes = [lane for lane in lanes if not lane.is_stalled]
        is_full = sum(len(lane.running) for lane in lanes) >= threads
        return [] if is_full else [lane for lane in lanes if lane.queue]

    def _work(self, job: tuple[Slot, Future[Any]] | None) -> None:
        while job:
            slot, future = job
            try:
                prediction = self._job(slot)
            except BaseException as problem:
                future.set_exception(problem)
            else:
                if slot.attempt and CRASHED not in slot.attempt.flags:
                    self._head_start_ends = 0.0
                future.set_result(prediction)
            self._end(slot)
            job = self._next_job()
            self._add_threads()

    def _end(self, slot: Slot) -> None:
        with self._lock:
            lane = self._lanes[slot.bench.variant]
            lane.running.discard(slot)
            lane.moved_at = now()
