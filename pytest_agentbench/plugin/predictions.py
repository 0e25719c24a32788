"""The `prediction` fixture's values, which threads make ahead of the tests that need them."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import pytest
from pytest_timeout import is_debugging

from pytest_agentbench.benchmarks.agent import finished
from pytest_agentbench.core.clock import OutOfTime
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
        # Replies are stored as they arrive, so only -x can waste one. Without it a slow call holds up no other.
        window = 4 * threads if self._config.option.maxfail else len(slots)
        self._ahead += slots
        return Prefetch(slots, _predict_ahead, threads, window)


def _predict(slot: Slot) -> Any:
    attempt, started = slot.begun(), time.perf_counter()
    try:
        return finished(slot.bench.predict(slot.bench.task_of(attempt), attempt))
    except AgentbenchError as problem:
        if stops_the_run(problem):  # now, not when the test's turn comes
            slot.bench.link.log.stop(str(problem))
        raise
    finally:
        attempt.seconds += time.perf_counter() - started


def _predict_ahead(slot: Slot) -> Any:
    stopwatch = slot.begun().stopwatch
    try:
        return _predict(slot)
    finally:
        stopwatch.charge_rest_to(None)  # until its test's turn comes, it holds up nothing


class Prefetch:
    """Runs a job for each slot, in order, with at most `window` results waiting to be taken.

    Its threads are daemons, so that a hung call cannot hold up Ctrl-C.
    """

    def __init__(self, slots: Sequence[Slot], job: Callable[[Slot], Any], threads: int, window: int) -> None:
        self._futures: dict[Slot, Future[Any]] = {slot: Future() for slot in slots}
        self._queue = deque(self._futures.items())
        self._job = job
        self._room = threading.Semaphore(window)
        self._has_worked = threading.Event()
        self._given_up: set[Slot] = set()
        for index in range(min(threads, len(slots))):
            self._add_thread(held_back=index > 0)

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._futures

    def wait(self, slot: Slot) -> Future[Any]:
        """The job's future, once it is done. Raises `OutOfTime` if its agent hangs."""
        future = self._futures.pop(slot)
        try:
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    future.exception(_WATCH_SECONDS)
                if slot.attempt and (clock := slot.attempt.clock).is_overdue:
                    clock.strike(clock.limit)
            return future
        except OutOfTime:
            self._given_up.add(slot)  # its thread cannot be interrupted, so another takes its place
            self._add_thread(held_back=False)
            raise
        finally:
            self._room.release()

    def drop(self, slot: Slot) -> None:
        """Give up a job that nobody will wait for, and free its place in the window."""
        self._futures.pop(slot).cancel()
        self._room.release()

    def cancel(self) -> None:
        self._queue.clear()

    def _add_thread(self, *, held_back: bool) -> None:
        threading.Thread(target=self._work, args=[held_back], daemon=True, name="prefetch").start()

    def _work(self, held_back: bool) -> None:
        if held_back:
            self._has_worked.wait(HEAD_START_SECONDS)
        while self._room.acquire():
            try:
                slot, future = self._queue.popleft()
            except IndexError:
                self._room.release()
                return
            if not future.set_running_or_notify_cancel():
                continue
            try:
                prediction = self._job(slot)
            except BaseException as problem:
                future.set_exception(problem)
            else:
                if slot.attempt and CRASHED not in slot.attempt.flags:
                    self._has_worked.set()
                future.set_result(prediction)
            if slot in self._given_up:
                return
