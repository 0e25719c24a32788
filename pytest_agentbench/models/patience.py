"""Getting one call through: waiting out an outage or a throttle, and giving up on a call that fails alone."""

import contextlib
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pytest_agentbench.core.clock import Wait, now, sleep
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import RetryKind
from pytest_agentbench.core.traffic import Health
from pytest_agentbench.models.failures import (
    Cause,
    ModelError,
    ModelRefused,
    Refusal,
    RequestRefused,
    Throttled,
    Transient,
)

T = TypeVar("T")
Note = Callable[[RetryKind, str], None]  # records a failed try, as `Attempt.note_retry` does

FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 1.0, 30.0
POLL_SECONDS = 0.5  # meanwhile another caller may find that the service is back, or shorten the wait
REFUSED_CONTROL_SECONDS = 15.0
SET_UP_FAULT_SECONDS = 30.0  # with the pauses between tries, the run then stops within a minute
MAX_FAILURES_IN_A_ROW = 20
LONG_THROTTLE_SECONDS = 10.0  # without an answer: that is an outage, and no longer the run's usual pace


def unrecorded(kind: RetryKind, reason: str) -> None:
    """The `Note` of a call that is not the agent's, such as a judge's or a control."""


@dataclass(frozen=True)
class Control:
    """A tiny request that tests the service. It has an image if the call that it stands for has one."""

    send: Callable[[Health, bool], object]  # is told whether to include an image
    has_image: bool


class Patience:
    """Retries calls to one endpoint. A try counts against `max_retries` only while the service answers others."""

    def __init__(self, run: Run, name: str, seconds: float, max_retries: int) -> None:
        self._traffic, self._say = run.traffic, run.say
        self._name, self._seconds, self._max_retries = name, seconds, max_retries
        self._queue = threading.Lock()  # one thread of a process asks for a turn at a time
        self._last_health: Health | None = None  # as that thread saw it

    @property
    def health(self) -> Health:
        return self._traffic.health(self._name)

    def call(self, send: Callable[[Health], T], control: Control, note: Note, is_control: bool) -> T:
        """Try `send` until it works or patience runs out. Even the last failure is noted: a resume repeats it."""
        started, failures = now(), 0
        unclear: dict[int, str] = {}  # by request; a later control may yet show that the service was down
        try:
            while True:
                number, health = self._turn()
                try:
                    answer = send(health)
                except Throttled as problem:
                    note("wait", str(problem))
                    self._throttled(number, problem)
                    self._check_patience(started, problem)
                except Transient as problem:
                    if problem.is_blameless or health.is_down:
                        note("wait", str(problem))
                    else:
                        unclear[number] = str(problem)
                    failures = self._after_failure(failures, problem, control, started)
                except ModelError as problem:
                    note("call", str(problem))
                    raise
                else:
                    self._traffic.answered(self._name, number, None if is_control else failures > 0, control.has_image)
                    return answer
        finally:
            for number, said in unclear.items():
                note("wait" if self.health.last_down > number else "call", said)

    def insist_on(self, control: Callable[[], object]) -> bool:
        """Get a control through, or raise its refusal. Returns whether it was refused at first.

        It is repeated for a few moments, since a proxy refuses everything while its server restarts.
        """
        deadline, pause = now() + min(self._seconds, REFUSED_CONTROL_SECONDS), FIRST_BACKOFF_SECONDS
        was_refused = False
        while True:
            try:
                control()
            except (Refusal, RequestRefused) as problem:
                is_plain = isinstance(problem, Refusal) and not problem.may_be_the_agents
                if is_plain or now() >= deadline or not self.health.last_answered:
                    raise
            else:
                return was_refused
            was_refused = True
            with Wait(self._name) as wait:
                wait.sleep(min(pause := pause * 1.5, REFUSED_CONTROL_SECONDS / 5), "it refuses every request")

    def lost(self, message: str, cause: Cause = "service") -> ModelError:
        """The error for a call that has failed for good. Too many in a row stop the run."""
        if self._traffic.gave_up(self._name) < MAX_FAILURES_IN_A_ROW:
            return ModelError(message, cause)
        return ModelRefused(
            f"{MAX_FAILURES_IN_A_ROW} model calls in a row failed. Fix that, then resume. Last: {message}", cause
        )

    def _after_failure(self, failures: int, problem: Transient, control: Control, started: float) -> int:
        """Wait until it is time for the next try, and return how many tries now count against the call."""
        self._traffic.failed(self._name, problem.reached, problem.was_silent)
        if problem.was_silent:  # the next try is streamed
            return failures
        if not self.health.last_answered:
            self._stop_if_set_up_wrongly(problem)
        with Wait(self._name) as wait:
            wait.note(problem, is_usual=True)
            failures = self._back_off(failures + 1, problem, control)
        if not failures:
            self._check_patience(started, problem)
        return failures

    def _back_off(self, failures: int, problem: Transient, control: Control) -> int:
        """Pause after a failure. Returns `failures`, or 0 if the service turns out to have been down."""
        health = self.health
        # Where calls often fail and then come through, a few failures in a row are only bad luck.
        tries = self._max_retries + min(max(health.recoveries - 1, 0), 2 * self._max_retries)
        if failures < tries:
            backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (failures - 1), LONGEST_BACKOFF_SECONDS)
            self._sleep(backoff * random.uniform(0.75, 1) if problem.wait is None else problem.wait, problem)
        # On both sides of the last try, so that it cannot fall in an outage that is just beginning or ending.
        if failures >= tries - 1 and self._await_service(health.started, control):
            return 0
        if failures >= tries:
            raise self.lost(
                f"The model call failed on try {failures} of {failures}, though the service answers others ({problem})"
            )
        return failures

    def _await_service(self, since: int, control: Control) -> bool:
        """Wait until a request later than `since` is answered. Returns whether the service was down meanwhile."""
        while not (health := self.health).has_answered_after(since, control.has_image):
            number, health = self._turn(since, control.has_image)
            if not number:
                break
            try:
                control.send(health, control.has_image)
            except Throttled as problem:
                self._throttled(number, problem)
                continue
            except Transient as problem:
                if not (health.reached or problem.reached):
                    advice = "Check that a model server is running at --bench-base-url."
                    raise ModelRefused(f"Cannot reach {self._name} ({problem}). {advice}", "unreachable") from None
                self._traffic.down(self._name, number, str(problem), problem.wait)
                self._stop_if_set_up_wrongly(problem, control)
                continue
            except (Refusal, RequestRefused):
                pass  # it is up
            self._traffic.answered(self._name, number, None, control.has_image)
        return health.last_down > since

    def _stop_if_set_up_wrongly(self, problem: Transient, failed_control: Control | None = None) -> None:
        """Stop waiting for a server that gives HTTP 500 to every request from the start, or to every image."""
        if problem.cut and not problem.status:  # no evidence: llama-server sometimes closes a connection that is reused
            return
        if problem.status == 500 and failed_control and self._fails_on_images_alone(failed_control):
            fault = (
                f"{self._name} answers text, but fails every request with an image ({problem}). "
                "Serve a model that takes images (for llama-server, with --mmproj), then resume."
            )
        elif problem.status == 500 and not self.health.last_answered:
            fault = f"{self._name} has failed every request ({problem}). See the server's log, fix it, then resume."
        else:
            self._traffic.drop_suspicion(self._name)
            return
        if confirmed := self._traffic.suspect(self._name, fault, min(SET_UP_FAULT_SECONDS, self._seconds / 2)):
            raise ModelRefused(confirmed) from None

    def _fails_on_images_alone(self, failed_control: Control) -> bool:
        if failed_control.has_image:
            with contextlib.suppress(Transient, Refusal, RequestRefused):
                failed_control.send(self.health, False)
                return True
        return False

    def _turn(self, unless_answered_after: int | None = None, with_image: bool = False) -> tuple[int, Health]:
        """Wait until a request may start, and return its number. `Traffic` announces the wait for all workers."""
        with Wait(self._name) as wait:
            while not self._queue.acquire(timeout=POLL_SECONDS):
                _note_trouble(wait, self._last_health)
            try:
                while True:
                    number, left, health = self._traffic.admit(
                        self._name, self._seconds, unless_answered_after, with_image
                    )
                    if not left:
                        return number, health
                    if health.set_up_fault:
                        raise ModelRefused(health.set_up_fault)
                    if health.troubled_seconds > self._seconds:
                        raise self._run_out(health.cause)
                    self._last_health = health
                    _note_trouble(wait, health)
                    sleep(min(left, max(left / 8, 0.02), POLL_SECONDS))
            finally:
                self._queue.release()

    def _throttled(self, number: int, problem: Throttled) -> None:
        self._refuse_long_wait(problem)
        self._traffic.throttled(self._name, number, str(problem), problem.wait)

    def _sleep(self, seconds: float, problem: Transient) -> None:
        self._refuse_long_wait(problem)
        with Wait(self._name, self._say if seconds > 10 else None, limit=round(seconds), quiet=0) as wait:
            wait.sleep(seconds, problem, is_usual=True)

    def _refuse_long_wait(self, problem: Transient) -> None:
        if (problem.wait or 0) > self._seconds:
            wait = f"{problem.wait:.0f} s wait, more than model.patience"
            raise ModelRefused(f"The model service asks for a {wait} ({problem}). Resume later.", "quota")

    def _check_patience(self, started: float, problem: Transient) -> None:
        """Give up once patience is spent. A service may answer others, or keep returning, yet never take this call."""
        if (troubled := self.health.troubled_seconds) > self._seconds:
            raise self._run_out(str(problem))
        if now() - started - troubled > 2 * self._seconds:
            raise self.lost(f"The model call kept failing, though the service answered others ({problem})")

    def _run_out(self, cause: str) -> ModelRefused:
        waited = f"gave no answer for {self._seconds:g} s ({cause})"
        return ModelRefused(f"{self._name} {waited}. Try again once it is back, or raise model.patience.")


def _note_trouble(wait: Wait, health: Health | None) -> None:
    if health and (health.is_down or health.troubled_seconds > LONG_THROTTLE_SECONDS):
        wait.note(health.cause)
    else:
        wait.note("its rate limit", is_usual=True)
