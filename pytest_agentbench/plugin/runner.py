"""Running an attempt: starting it, storing its verdict, and running it again after an infra error.

`pytest_runtest_setup` starts the attempt, unless a prefetch thread already has. A failure is stored in
`pytest_runtest_makereport`. A pass is stored in the wrapper around that hook, since another plugin may yet fail the
test. `pytest_runtest_protocol` surrounds all this, and repeats it if a rerun is fair.
"""

import contextlib
import copy
import dis
import functools
import inspect
import signal
from collections.abc import Callable, Generator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, cast

import pytest
from pytest_timeout import is_debugging

from pytest_agentbench.benchmarks.agent import out_of_time
from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import OutOfTime
from pytest_agentbench.core.errors import AgentbenchError, RunStopped, WrongFixture
from pytest_agentbench.core.interrupts import Handler, on_main_thread, repeat_interrupt
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.client import Model
from pytest_agentbench.plugin.fixtures import SLOT
from pytest_agentbench.plugin.internals import run_once, worker_count
from pytest_agentbench.plugin.outcomes import Failure, failure_of, late_failure, mask_report, stops_the_run
from pytest_agentbench.plugin.predictions import Predictions
from pytest_agentbench.plugin.slots import Slot, skip_marks
from pytest_agentbench.plugin.suites import is_only_listing
from pytest_agentbench.plugin.workers import Coordinator
from pytest_agentbench.report.junit import failure_context

MOST_UPCOMING = 3  # and so the most spare phones that a worker has


class Runner:
    """The pytest plugin that takes each attempt through set-up, the test and its verdict."""

    def __init__(self, config: pytest.Config, coordinator: Coordinator, predictions: Predictions) -> None:
        self._config, self._is_only_listing = config, is_only_listing(config)
        self._coordinator = coordinator
        self._predictions = predictions
        self._folder_url = functools.cache(coordinator.folder_url)
        self._positions: dict[pytest.Item, int] = {}  # in the session's order
        self._price_sources: set[tuple[AnyBenchmark, str]] = set()  # that the run has been told of

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Run an attempt, and run it again after an infra error.

        Taking over this hook also keeps out plugins that rerun failures, which would turn pass@1 into best-of-n.
        """
        if (slot := item.stash.get(SLOT, None)) is None:
            return None
        slot.upcoming = self._upcoming(item, nextitem)
        if not slot.reruns:
            _tell_observers(item, nextitem)
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        may_rerun, slot.wants_rerun = slot.reruns < slot.bench.settings.max_reruns, False
        reports = run_once(item, nextitem, log=not may_rerun)
        slot.attempt = slot.made_ahead = None
        if slot.wants_rerun:
            cause = next(str(report.longrepr) for report in reports if report.failed).partition("\n")[0]
            slot.bench.say(f"Running {slot.task.id} again after an infra error: {one_line(cause, 200)}")
            slot.reruns += 1
            # Through the hook, so that other plugins wrap each try: pytest-timeout sets its timer there.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
            return True
        self._predictions.drop(slot)  # frees its place in the prefetch, in case a hook skipped the test
        for report in reports if may_rerun else ():
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _upcoming(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[AnyBenchmark]:
        """Guess the benchmarks of this worker's next attempts that need a device, so that phones can boot ahead."""
        if not (nextitem and _will_ask_for_device(nextitem, item)):
            return []
        items, workers = item.session.items, worker_count(self._config)
        self._positions = self._positions or {one: index for index, one in enumerate(items)}
        first = self._positions.get(nextitem, len(items))
        later = [nextitem, *items[first + workers : first + workers * MOST_UPCOMING : workers]]
        return [one.stash[SLOT].bench for one in takewhile(lambda one: _will_ask_for_device(one, item), later)]

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Start the attempt, after pytest has looked at skip marks and before it sets up any fixture."""
        if (slot := item.stash.get(SLOT, None)) is None:
            return
        if self._is_only_listing:
            pytest.skip("a benchmark's fixtures are set up only in a run")
        _refuse_another_try(slot)
        try:
            self._predictions.wait_for(slot)
            slot.started_attempt()
        except RunStopped:
            pytest.skip("not run: the run has stopped")

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_last(self, item: pytest.Item) -> Generator[None]:
        yield
        if slot := item.stash.get(SLOT, None):
            slot.check_fixtures()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Raise the first error that the `subtests` fixture has swallowed, because an attempt has one verdict."""
        if (slot := item.stash.get(SLOT, None)) is None:
            return (yield)
        _refuse_another_try(slot)
        errors = slot.subtest_errors = []
        if slot.attempt and slot.made_ahead:  # begun in another thread
            slot.attempt.clock.follow()
            slot.attempt.clock.charge_rest_to("harness")
        try:
            yield
        finally:
            slot.subtest_errors = None
            repeat_interrupt()
        if errors:
            raise errors[0]
        return None

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Generator[None, object, object]:
        """Make pytest's `--timeout` end the turn of an agent that is at work, so that its work is scored, once.

        At any other moment it fails the test as usual, which is an infra error.
        """
        is_set = yield
        if (slot := item.stash.get(SLOT, None)) and settings.method == "signal" and on_main_thread():
            fail_test = cast(Handler, signal.getsignal(signal.SIGALRM))

            def on_alarm(number: int, frame: FrameType | None) -> None:
                if not (slot.attempt and slot.is_agent_at_work) or is_debugging():
                    fail_test(number, frame)
                elif (left := settings.timeout - slot.attempt.clock.used) > 0:  # booting and waiting are not its time
                    signal.setitimer(signal.ITIMER_REAL, left)
                else:
                    slot.attempt.clock.expire(settings.timeout)

            signal.signal(signal.SIGALRM, on_alarm)
        return is_set

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport | None:
        slot, error = item.stash.get(SLOT, None), call.excinfo.value if call.excinfo else None
        if slot is None or isinstance(error, pytest.skip.Exception) or (error is None and call.when != "call"):
            return None
        if slot.verdict and call.when != "teardown":
            return copy.copy(slot.verdict)
        if slot.subtest_errors is not None:
            slot.subtest_errors += [error] if error else []
            return None
        if slot.attempt and isinstance(error, OutOfTime):  # outside `take_turn`, as when the test itself asks the model
            error = out_of_time(slot.attempt)
        if slot.attempt and call.when == "call":
            slot.attempt.seconds += call.duration
        if error is None:  # stored by the wrapper, once other plugins have had their say
            slot.may_pass = True
            return _report(item, call, None, slot.attempt.seconds if slot.attempt else 0)
        failure = failure_of(error, Path(item.location[0]), in_body=call.when == "call")
        if isinstance(error, WrongFixture):
            self._coordinator.refuse(str(error))
        elif stops_the_run(error):
            slot.bench.link.stop(str(error))
        if call.when == "teardown":
            return _report(item, call, failure, call.duration)
        stored = self._store(slot, failure)
        acted = slot.attempt and slot.attempt.acted
        is_fair = bool(stored and stored.rerun and (stored.confirmed or not acted))
        has_tries = slot.reruns < slot.bench.settings.max_reruns
        slot.wants_rerun = is_fair and has_tries and not slot.bench.link.log.is_stopped()
        return _report(item, call, stored, slot.attempt.seconds if slot.attempt else 0)

    def _store(self, slot: Slot, failure: Failure | None) -> Failure | None:
        try:
            attempt = slot.started_attempt()
            if failure is None or failure.blame == "agent":
                failure = _bad_figures(attempt) or failure
            if failure and failure.traceback:
                attempt.details["traceback"] = failure.traceback
            self._observe_prices(slot.bench)
            result = attempt.finish(*((failure.blame, failure.message, failure.status) if failure else (None,)))
        except AgentbenchError as problem:
            return Failure("infra", str(problem))
        except (TypeError, ValueError, RecursionError) as problem:
            attempt.details, attempt.trajectory.steps, attempt.flags = {}, [], set()
            return self._store(slot, Failure("infra", f"The attempt cannot be stored as JSON: {problem}"))
        return failure and replace(failure, context=failure_context(result, self._folder_url(slot.bench.variant)))

    def _observe_prices(self, bench: AnyBenchmark) -> None:
        model = bench.model_in_use
        if isinstance(model, Model) and (source := model.pricing.source) and (bench, source) not in self._price_sources:
            self._price_sources.add((bench, source))
            bench.observe("prices", source)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_last(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, Any]:
        report = yield
        if (slot := item.stash.get(SLOT, None)) and slot.may_pass:
            slot.may_pass = False
            if failure := self._store(slot, late_failure(report)):
                report = _report(item, call, failure, report.duration)
        mask_report(report)
        if slot and slot.wants_rerun:
            call.excinfo = None  # or pytest would tell an IDE of the error, and the IDE keeps the first outcome
        elif slot and not slot.verdict and slot.subtest_errors is None and (report.failed or call.when == "call"):
            slot.verdict = copy.copy(report)
        if report.when == "setup" and report.passed and slot and "prediction" in slot.item.fixturenames:
            report.duration = 0  # the wait for a prediction; the call's report has the time that it took
        return report


def _tell_observers(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Call the other plugins' `pytest_runtest_protocol` hooks that only watch, as PyCharm's does to learn the item.

    A hook that runs the test must pass `nextitem` on, so one that never reads that argument only watches.
    """
    arguments = {"item": item, "nextitem": nextitem}
    for hook in reversed(item.config.hook.pytest_runtest_protocol.get_hookimpls()):
        if not (hook.wrapper or hook.hookwrapper or _reads_nextitem(hook.function)):
            hook.function(*(arguments[name] for name in hook.argnames))


@functools.cache
def _reads_nextitem(function: Callable[..., object]) -> bool:
    return any("nextitem" in str(instruction.argval) for instruction in dis.get_instructions(inspect.unwrap(function)))


def _refuse_another_try(slot: Slot) -> None:
    """Fail at once, with the same words, if a plugin runs a finished attempt again from inside another hook."""
    if slot.verdict:
        pytest.fail(slot.verdict.longreprtext, pytrace=False)


def _will_ask_for_device(item: pytest.Item, current: pytest.Item) -> bool:
    slot = item.stash.get(SLOT, None)
    return bool(slot and "device" in slot.item.fixturenames and skip_marks(item) <= skip_marks(current))


def _bad_figures(attempt: Attempt) -> Failure | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        is_number = attempt.score is None or (not isinstance(attempt.score, str) and abs(float(attempt.score)) < 1e15)
        if is_number and all(0 <= float(value) <= 1 for value in attempt.readings.values()):
            return None
    return Failure("infra", f"score must be a finite number and readings 0 to 1: {attempt.score!r}, {attempt.readings}")


def _report(
    item: pytest.Item, call: pytest.CallInfo[None], failure: Failure | None, seconds: float
) -> pytest.TestReport:
    """Make a report that has the failure's message in place of pytest's traceback.

    junit tells a failure from an error by the phase, so the blame sets the phase.
    """
    report = pytest.TestReport.from_item_and_call(item, pytest.CallInfo.from_call(lambda: None, call.when))
    report.start, report.stop, report.duration = call.start, call.stop, seconds
    if failure:
        text = failure.traceback or one_line(failure.message)
        report.outcome, report.longrepr = "failed", f"{text.rstrip()}\n{failure.context}".rstrip()
        vars(report)["traceback"] = failure.traceback  # for the terminal's summary, which shows a few
        if call.when != "teardown":
            report.when = "call" if failure.blame == "agent" else "setup"
    return report
