"""`Device`: one phone behind AndroidWorld's server. It sets a task up, acts, scores, cleans up and handles failures.

The server gives a bare 500 for a bad action, a broken task and a dead emulator alike. So each failure is followed by a
probe: a request that works on any healthy phone, and thus shows whether the phone is at fault.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TypeVar

from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask
from pytest_agentbench.core.clock import Wait, now
from pytest_agentbench.core.errors import AgentError, InfraError, SetupError
from pytest_agentbench.core.text import one_line, some
from pytest_agentbench.devices.client import MAX_SCREENSHOT_BYTES, DeviceClient, DeviceError, PhoneHeld, Refused, Unsent
from pytest_agentbench.devices.phone import Action, CommandFailed, Outcome
from pytest_agentbench.devices.screenshot import HOW_TO_EXTEND, Screenshot
from pytest_agentbench.runtime.containers import Sandbox

T = TypeVar("T")

TRIES = 3  # of a request that fails while the probe works
ADB_SECONDS = 120
RESTART_SECONDS = 30.0  # no server restarts in less
TASK_FAMILIES = ("android_world", "android", "information_retrieval", "miniwob", "miniwob_subset")
SCORER_ERROR = "SCORER_ERROR"
_WAIT, _HOME = Action("wait"), Action("navigate_home")
_SAFE_TO_REPEAT = ("wait", "status", "answer")
_HIDE_POINTER = ("settings", "put", "system", "pointer_location", "0")


class DeviceLost(DeviceError):
    """A probe has shown that the phone failed, and the episode cannot go on."""

    def __init__(self, message: str, *, waited_out: bool = False) -> None:
        super().__init__(message)
        self.confirmed, self.waited_out = True, waited_out


class Device:
    """The `TaskPhone` that the built-in `device` fixture gives. A `Fleet` lends it to one attempt at a time."""

    def __init__(self, client: DeviceClient, settings: AndroidWorldSettings, patience: float) -> None:
        self.client = client
        self.name = client.name
        self.container: Sandbox | None = None  # if it is ours
        self.fault: DeviceError | None = None  # what ended the task
        self.pointer_hidden = False
        self._settings = settings
        self._patience = min(patience, settings.health_check_retries * settings.health_check_interval_seconds)
        self._task: PhoneTask | None = None
        self._running = False  # the task is set up, and the agent may have acted
        self._screen: Screenshot | None = None  # since the last action
        self._refusals = self._lost_answers = 0
        self._last_answer, self._longest_silence = 0.0, 0.0

    @property
    def is_extended(self) -> bool:
        return self.client.is_extended

    @property
    def details(self) -> dict[str, str]:
        kind = "extended" if self.is_extended else "plain"
        return {"pointer_overlay": "off" if self.pointer_hidden else "may be visible", "server": kind}

    def load_suite(self) -> None:
        """Have the server generate our tasks. That replaces its other clients' tasks, so lease the phone first."""
        settings = self._settings
        try:
            self.client.reinitialize(settings.task_family, settings.suite_combination_count, settings.suite_seed)
        except Refused as problem:
            if problem.code != 400:
                raise
            raise SetupError(f"{problem}. Set task_family to one of: {', '.join(TASK_FAMILIES)}.") from None

    def task_types(self) -> list[str]:
        return self._with_retries(lambda: self.client.task_list(self._settings.task_list_max_index))

    def check_tasks(self, types: Collection[str]) -> list[str]:
        """Check that the server has these types, and return all that it has."""
        offered, wanted = self.task_types(), self._settings.suite_combination_count
        if missing := [name for name in types if name not in offered]:
            raise SetupError(
                f"The server at {self.name} lacks {len(missing)} of the selected task types: {some(missing)}. "
                f"It has {some(offered) or 'none'}. Select among those with --bench-param category=..., "
                "or use a server that has the whole family."
            )
        for name in types:
            if (length := self._with_retries(partial(self.client.task_length, name))) < wanted:
                raise SetupError(
                    f"The server at {self.name} has {length} of {name}, not {wanted}. Lower suite_combination_count."
                )
        return offered

    def first_screenshot(self) -> Screenshot:
        """Take a screenshot to check that the emulator is up. /health succeeds even if it is dead."""
        with Wait(f"the first screenshot of {self.name}", part="boot") as wait:
            for _ in range(TRIES - 1):
                with contextlib.suppress(Refused):  # the port can open before the first frame is ready
                    return self._screenshot()
                wait.sleep(self._settings.health_check_interval_seconds)
        return self._screenshot()

    def recover(self, task_type: str, index: int) -> None:
        """Clear the last task from a phone that failed or lost its worker, before it gets another."""
        self.client.execute(_HOME)
        with contextlib.suppress(Refused):
            self.client.tear_down(task_type, index)
        self._screenshot()

    def start(self, task: PhoneTask) -> str:
        """Set the task up, and return its goal. If that fails on a phone that works, the task is at fault."""
        self._refusals = self._lost_answers = 0
        self._screen = None
        for tries in range(1, TRIES + 1):
            try:
                goal = self._set_up(task, again=tries > 1)
                break
            except DeviceError as problem:
                if (not self._wait_for_probe(problem) and isinstance(problem, Refused)) or tries == TRIES:
                    self.fault = DeviceError(f"{task.type} could not be set up on a phone that works: {problem}")
                    raise self.fault from None
        self._running, self._last_answer, self._longest_silence = True, now(), 0.0
        return goal

    def screenshot(self, *, when_still: bool = False) -> Screenshot:
        self._screen = self._with_retries(partial(self._screenshot, when_still))
        return self._screen

    def perform(self, action: Action) -> Outcome:
        if action.needs_extension and not self.is_extended:
            return Outcome.REFUSED
        return self._send_once(partial(self.client.execute, action), action.action_type in _SAFE_TO_REPEAT)[0]

    def adb(self, words: Sequence[str]) -> bytes:
        """Run adb through the server extension, or else in our container, and return what it prints."""
        if self.is_extended and words[0] == "shell":
            outputs: list[bytes] = []
            outcome, problem = self._send_once(lambda: outputs.append(self.client.shell(words[1:])))
            if outcome is not Outcome.DONE:
                raise CommandFailed(str(problem), may_have_run=outcome is Outcome.UNKNOWN)
            return outputs[0]
        if not self.container:
            if self.is_extended:
                raise SetupError(f"The agent runs adb {words[0]}, and a server offers only adb shell. Use containers.")
            raise SetupError(f"The agent runs adb, which this server does not offer. {HOW_TO_EXTEND}")
        done = self.container.capture(["adb", *words], timeout=ADB_SECONDS, limit=MAX_SCREENSHOT_BYTES)
        if not done.ok:
            raise CommandFailed(f"adb {words[0]} ended with {done.code}: {one_line(done.text)}")
        return done.data

    def _send_once(self, request: Callable[[], None], is_harmless: bool = False) -> tuple[Outcome, DeviceError | None]:
        """Make a request that changes the phone. It is repeated only if it is harmless or has had no effect."""
        before, self._screen = self._screen, None
        for _ in range(TRIES):
            try:
                self._noting_silence(request)
                return Outcome.DONE, None
            except DeviceError as failure:
                problem, was_away = failure, self._wait_for_probe(failure, _WAIT)
            if isinstance(problem, Refused) and not was_away:
                self._refusals += 1
                return Outcome.REFUSED, problem
            is_unchanged = was_away and before and self._screen and before.image == self._screen.image
            if not (isinstance(problem, Refused | Unsent) or is_harmless or is_unchanged):
                self._lost_answers += 1
                if self._lost_answers <= TRIES:
                    return Outcome.UNKNOWN, problem
                break
        self.fault = DeviceError(f"Actions keep failing on a phone that passes its checks: {problem}")
        raise self.fault

    def score(self, task: PhoneTask) -> float:
        """Score the phone's state. Raises `AgentError` if what the agent left has broken the scorer."""
        try:
            score = self._with_retries(partial(self.client.score, task.type, task.index))
        except Refused as problem:
            self.fault = None
            raise self._blame_for_scorer(task, problem) from None
        if self._refusals:  # the probe's `wait` does not test input, and only now is it safe to press a real key
            self._require_input()
        return score

    def clean_up(self) -> str | None:
        """Tear the task down, and return why that failed, if it did. Raises `DeviceError` if the phone is broken."""
        task, fault, failure = self._task, self.fault, None
        self._task, self._running, self.fault = None, False, None
        if isinstance(fault, DeviceLost):
            self.client.health()  # or else the tear-down might hang for minutes
        if task:
            try:
                self.client.tear_down(task.type, task.index)
            except Refused as problem:
                failure = f"{task.type} could not be torn down on a phone that works: {problem}"
            if self._settings.reset_after_task or failure:
                self.client.reset()
        if isinstance(fault, DeviceLost):
            raise fault
        if fault or failure:
            self._screenshot()
        return failure

    def _set_up(self, task: PhoneTask, *, again: bool = False) -> str:
        if again:  # the server may have restarted, or kept half of the first try
            if self._task:
                with contextlib.suppress(Refused):
                    self.client.tear_down(task.type, task.index)
            self.load_suite()
        if self._settings.reset_before_task:
            self.client.reset()
        self._task = task  # an initialization that fails halfway needs its tear-down too
        self.client.initialize(task.type, task.index)
        if not self._settings.is_miniwob:  # those start inside their app
            self.client.reset()
        self.pointer_hidden = self._hide_pointer()
        # The goal is read last: initializing rewords some goals, and others differ from one server to the next.
        return self.client.goal(task.type, task.index)

    def _hide_pointer(self) -> bool:
        """Turn off the debugging overlay that traces every touch, which the server leaves on."""
        try:
            self.client.shell(_HIDE_POINTER) if self.is_extended else self.adb(["shell", *_HIDE_POINTER])
        except (CommandFailed, InfraError, SetupError):  # if the phone has failed, the next request says so
            return False
        return True

    def _blame_for_scorer(self, task: PhoneTask, problem: Refused) -> Exception:
        """Return the error to raise for a scorer that failed.

        If the server has restarted, the phone is lost. Otherwise the task is set up anew and scored untouched: the
        failure is the agent's if that works, and an infra error if not.
        """
        message = f"The scorer of {task.type} failed: {problem}"
        if self._longest_silence > RESTART_SECONDS:
            with contextlib.suppress(DeviceError):
                self.client.initialize(task.type, task.index)  # a server that has the task refuses this
                return self._mark_lost(f"{self.name} restarted during the episode, and lost its task.")
        try:
            self._set_up(task, again=True)
            self.client.score(task.type, task.index)
        except DeviceError:
            return InfraError(f"{message}. It fails on the untouched task too.", status=SCORER_ERROR, rerun=False)
        return AgentError(f"{message}. It works on the untouched task.", status=SCORER_ERROR)

    def _require_input(self) -> None:
        try:
            self._with_retries(partial(self.client.execute, _HOME))
        except Refused as problem:
            raise self._mark_lost(f"The phone refuses even the Home key: {problem}") from None

    def _screenshot(self, when_still: bool = False) -> Screenshot:
        return self.client.screenshot(when_still or self._settings.wait_to_stabilize)

    def _with_retries(self, request: Callable[[], T]) -> T:
        """Make a request that changes nothing, and repeat it if it fails."""
        failures = 0
        while True:
            try:
                return self._noting_silence(request)
            except DeviceError as problem:
                failures += 1
                self._wait_for_probe(problem)
                if failures == TRIES:
                    self.fault = problem
                    raise
                with Wait(self.name) as wait:
                    wait.sleep(self._settings.health_check_interval_seconds * failures**3, problem)

    def _noting_silence(self, request: Callable[[], T]) -> T:
        """Make a request, and record the longest silence between answers, in which the server may have restarted."""
        self._longest_silence = max(self._longest_silence, now() - self._last_answer)
        answer = request()
        self._last_answer = now()
        return answer

    def _wait_for_probe(self, problem: DeviceError, action: Action | None = None) -> bool:
        """Probe the phone until it works, or raise `DeviceLost`. Returns whether any probe failed."""
        failures, was_silent = 0, False
        with Wait(self.name, self.client.say, quiet=0) as wait:
            while failed := self._probe(action):
                cause, wait.limit = failed
                failures, was_silent = failures + 1, was_silent or not isinstance(cause, Refused)
                if isinstance(cause, PhoneHeld):
                    raise self._mark_lost(f"The lease ran out while this run was out of touch: {cause}")
                if (self.container and not self.container.alive) or (wait.is_over and failures >= TRIES):
                    message = f"{problem}, and the phone did not recover in {wait.seconds:.0f} s ({cause})"
                    raise self._mark_lost(message, waited_out=True)
                wait.sleep(self._settings.health_check_interval_seconds, cause)
        if was_silent and self._running and self._task:
            self._require_task(self._task)
        return failures > 0

    def _probe(self, action: Action | None) -> tuple[DeviceError, float] | None:
        """Take a screenshot and send `action`. On a failure, return the error and how many seconds to keep trying."""
        patience = self._patience
        try:
            self.client.health()  # first, because only this request has a short timeout
            self._screen = self._screenshot()
            patience /= 10  # a phone that is up, and only refuses actions, is not on its way back
            if action:
                self.client.execute(action)
        except DeviceError as problem:
            return problem, patience if isinstance(problem, Refused) else self._patience
        return None

    def _require_task(self, task: PhoneTask) -> None:
        """Check that the server still has the task: one that has restarted refuses to score it."""
        try:
            self.client.score(task.type, task.index)
        except Refused:
            raise self._mark_lost(f"{self.name} came back without its task, so it must have restarted.") from None
        except DeviceError as problem:
            raise self._mark_lost(f"The phone came back and failed again: {problem}") from None

    def _mark_lost(self, message: str, *, waited_out: bool = False) -> DeviceLost:
        lost = self.fault = DeviceLost(message, waited_out=waited_out)
        return lost
