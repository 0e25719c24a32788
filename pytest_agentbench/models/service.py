"""The one loop that every model call goes through, whether `Model` makes it or the gateway forwards it.

A failed call is retried, and an outage or a throttle is waited out. Where it is unclear whether the request or the
service is at fault, a probe decides: the same request, with a tiny question in place of its conversation.
"""

import contextlib
import math
import random
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass

from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.clock import Wait, current_clock, now
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import RetryKind
from pytest_agentbench.core.traffic import Health
from pytest_agentbench.models.endpoint import Endpoint
from pytest_agentbench.models.failures import (
    Cause,
    ModelError,
    ModelRefused,
    Refusal,
    RequestRefused,
    Throttled,
    Transient,
)
from pytest_agentbench.models.messages import Reply

FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 1.0, 30.0
POLL_SECONDS = 0.5  # meanwhile another caller may find that the service is back, or shorten the wait
REFUSED_PROBE_SECONDS = 15.0
SET_UP_FAULT_SECONDS = 30.0  # with the pauses between tries, the run then stops within a minute
MAX_FAILURES_IN_A_ROW = 20
LONG_THROTTLE_SECONDS = 10.0  # a throttle that lets nothing through for longer is shown as an outage
MAX_SERVED_NAMES = 20  # a router may name another model in every reply


@dataclass(eq=False, kw_only=True)
class Call(ABC):
    """One request to a model, over all its tries. A subclass knows how to send it."""

    attempt: Attempt | None
    is_probe: bool = False
    is_judge: bool = False
    used_before_try: float = math.inf  # the seconds that the agent had used when the latest try began

    @abstractmethod
    def send(self, health: Health) -> Reply:
        """Try once. Raises one of the exceptions in `failures` unless a reply comes."""

    @abstractmethod
    def adapt(self, refusal: Refusal) -> bool:
        """Drop something that the harness added and the server refuses. Returns whether the request has changed."""

    @abstractmethod
    def probe(self, with_image: bool) -> "Call":
        """The same request with a tiny question as its conversation."""

    @property
    @abstractmethod
    def has_image(self) -> bool: ...

    @property
    @abstractmethod
    def is_first(self) -> bool:
        """Whether the agent has had no reply yet, and so cannot be to blame for what the request holds."""

    @property
    def can_resend(self) -> bool:
        return True

    @property
    def is_agents(self) -> bool:
        return not (self.is_probe or self.is_judge)

    def probe_for_refusal(self) -> "Call":
        return self.probe(self.has_image)

    def restart_if_killed(self) -> contextlib.AbstractContextManager[None]:
        return self.attempt.restart_if_killed() if self.attempt and self.is_agents else contextlib.nullcontext()

    def note_retry(self, kind: RetryKind, reason: object) -> None:
        if self.attempt and self.is_agents:
            self.attempt.note_retry(kind, str(reason))


class Service:
    """One model at one endpoint. Threads share it, and all the workers of a run wait for it together."""

    def __init__(self, run: Run, model: str, endpoint: Endpoint, patience: float, max_retries: int) -> None:
        self._run, self._traffic = run, run.traffic
        self._model, self._name, self._key_variable = model, f"{model} at {endpoint.base_url}", endpoint.key_variable
        self._patience, self._max_retries = patience, max_retries
        self._queue = threading.Lock()  # one thread of a process asks for admission at a time
        self._last_health: Health | None = None  # as that thread saw it
        self._served: set[tuple[str, str]] = set()  # each suite, with a model's name that the run has been told

    def answer(self, call: Call) -> Reply:
        """Get the call's reply. Raises `RequestRefused` if the agent is to blame for a failure, else `ModelError`."""
        if call.attempt and call.is_agents:
            call.attempt.expect_reply()
        try:
            return self.send_with_retries(call)
        except Refusal as refusal:
            return self._after_refusal(call, refusal)

    def send_with_retries(self, call: Call) -> Reply:
        """Try until a reply comes, the request is refused, or patience or the call's tries run out.

        A try counts against `max_retries` only while the service answers others. Even the last failure is recorded as
        a retry, since a resume repeats the call.
        """
        started, failures = now(), 0
        unclear: dict[int, str] = {}  # failures by request number; a later probe may show that the service was down
        unrecorded = contextlib.ExitStack()
        try:
            while True:
                number, health = self._await_admission()
                try:
                    reply = _send(call, health)
                except Refusal as refusal:
                    if not call.adapt(refusal):
                        raise
                    call.note_retry("wait", refusal)
                except Transient as problem:
                    if problem.is_blameless or (health.is_down and call.can_resend):
                        call.note_retry("wait", problem)
                    else:
                        if not unclear:  # these are recorded only when the call ends
                            unrecorded.enter_context(call.restart_if_killed())
                        unclear[number] = str(problem)
                    if not call.can_resend:  # part of a reply has come, so the service is up
                        self._note_answer(call, number, failures)
                        raise
                    failures = self._await_next_try(call, number, problem, failures, started)
                except ModelError as problem:
                    call.note_retry("call", problem)
                    raise
                else:
                    self._note_answer(call, number, failures)
                    return reply
        finally:
            with unrecorded:
                for number, reason in unclear.items():
                    call.note_retry("wait" if self._health.last_down > number else "call", reason)

    def note_served_model(self, attempt: Attempt, reply: Reply) -> None:
        """Tell the run which model a reply names. Raises `ModelRefused` if a variant gets it under another name."""
        if not reply.model or (attempt.suite, reply.model) in self._served or len(self._served) >= MAX_SERVED_NAMES:
            return
        if clash := self._run.log.note_served(attempt.suite, self._model, reply.model):
            raise ModelRefused(clash, "not_found")
        self._served.add((attempt.suite, reply.model))

    def note_silence(self, seconds: float, limit: float) -> None:
        """Tell the user that a request has had no answer for this long."""
        self._traffic.silent(self._name, seconds, limit)

    @property
    def _health(self) -> Health:
        return self._traffic.health(self._name)

    def _note_answer(self, call: Call, number: int, failures: int = 0) -> None:
        recovered = None if call.is_probe else failures > 0
        self._traffic.answered(self._name, number, recovered, call.has_image)

    # Failures that may pass

    def _await_next_try(self, call: Call, number: int, problem: Transient, failures: int, started: float) -> int:
        """Wait until the call may be tried again, and return how many failed tries now count against it."""
        if isinstance(problem, Throttled):
            self._note_throttle(number, problem)
            self._check_patience(started, problem)
            return failures
        self._traffic.failed(self._name, problem.reached, problem.needs_stream)
        if problem.needs_stream:
            return failures
        if not self._health.last_answered:
            self._stop_if_set_up_wrongly(problem)
        with Wait(self._name) as wait:
            wait.note(problem, is_usual=True)
            failures = self._back_off(call, problem, failures + 1, started)
        if not failures:
            self._check_patience(started, problem)
        return failures

    def _back_off(self, call: Call, problem: Transient, failures: int, started: float) -> int:
        """Pause after a failure. Returns `failures`, or 0 if the service turns out to have been down."""
        health = self._health
        # Where calls often fail and then succeed, a few failures in a row are only bad luck.
        tries = self._max_retries + min(max(health.recoveries - 1, 0), 2 * self._max_retries)
        if failures < tries:
            self._refuse_long_wait(problem)
            backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (failures - 1), LONGEST_BACKOFF_SECONDS)
            seconds = backoff * random.uniform(0.75, 1) if problem.wait is None else problem.wait
            with Wait(self._name, self._run.say if seconds > 10 else None, limit=round(seconds), quiet=0) as wait:
                wait.sleep(seconds, problem, is_usual=True)
        # Probe before and after the last try, so that it cannot fall in an outage that is just beginning or ending.
        # After a timeout probe at once, since each try of a server that hangs takes the whole timeout.
        if (failures >= tries - 1 or problem.timed_out) and self._await_service(call, health.started, started):
            return 0
        if failures >= tries:
            raise self._give_up(
                f"The model call failed on try {failures} of {failures}, though the service answers others ({problem})"
            )
        return failures

    def _await_service(self, call: Call, after: int, started: float) -> bool:
        """Probe until a request with a number above `after` is answered. Returns whether the service was down."""
        probe = call.probe(call.has_image)
        while not (health := self._health).has_answered_after(after, probe.has_image):
            number, health = self._await_admission(after, probe.has_image)
            if not number:
                break
            try:
                with contextlib.suppress(Refusal, RequestRefused):  # a service that refuses is up
                    _send(probe, health)
            except Throttled as problem:
                self._note_throttle(number, problem)
            except Transient as problem:
                if not (health.reached or problem.reached):
                    advice = "Check that a model server is running at --bench-base-url."
                    raise ModelRefused(f"Cannot reach {self._name} ({problem}). {advice}", "unreachable") from None
                hung_seconds = now() - started if problem.timed_out else 0.0
                self._traffic.down(self._name, number, str(problem), problem.wait, hung_seconds)
                self._stop_if_set_up_wrongly(problem, probe)
            else:
                self._note_answer(probe, number)
        return health.last_down > after

    def _await_admission(
        self, unless_answered_after: int | None = None, with_image: bool = False
    ) -> tuple[int, Health]:
        """Wait until a request may start, and return its number. `Traffic` announces the wait for all workers."""
        with Wait(self._name) as wait:
            while not self._queue.acquire(timeout=POLL_SECONDS):
                _show_cause(wait, self._last_health)
            try:
                while True:
                    number, left, health = self._traffic.admit(
                        self._name, self._patience, unless_answered_after, with_image
                    )
                    if not left:
                        return number, health
                    if health.set_up_fault:
                        raise ModelRefused(health.set_up_fault)
                    if health.troubled_seconds > self._patience:
                        raise self._out_of_patience(health.cause)
                    self._last_health = health
                    _show_cause(wait, health, then_sleep=min(left, max(left / 8, 0.02), POLL_SECONDS))
            finally:
                self._queue.release()

    def _note_throttle(self, number: int, problem: Throttled) -> None:
        self._refuse_long_wait(problem)
        self._traffic.throttled(self._name, number, str(problem), problem.wait)

    # Refusals

    def _after_refusal(self, call: Call, refusal: Refusal) -> Reply:
        """Raise the error that says who is to blame, unless the request succeeds when it is sent once more.

        The agent is to blame if its own replies made the request and a probe is answered. A refused probe stops the
        run. A call outside any attempt gets no probe, and stops the run only if nothing has ever been answered.
        """
        is_about_the_account = refusal.cause in ("key", "quota", "not_found")
        if not self._health.last_answered and (is_about_the_account or not call.attempt):
            call.note_retry("wait", refusal)
            raise ModelRefused(
                refusal.explain("refused the first request", self._key_variable), refusal.cause
            ) from None
        kind: RetryKind = "call" if refusal.may_be_the_agents and not refusal.is_overflow else "wait"
        if call.attempt and refusal.status != 413:
            if was_down := self._wait_out_refusals(call, refusal):
                kind = "wait"
            if call.can_resend and (was_down or not refusal.is_final):
                try:
                    reply = self.send_with_retries(call)
                except Refusal as second:
                    refusal = second
                else:
                    call.note_retry(kind, refusal)
                    return reply
            if refusal.may_be_the_agents and not call.is_first:
                raise refusal.as_the_agents() from None
        call.note_retry(kind, refusal)  # a resume will send it again
        raise self._give_up(refusal.explain("refused the request", self._key_variable), refusal.cause) from None

    def _wait_out_refusals(self, call: Call, refusal: Refusal) -> bool:
        """Probe until one is answered, and return whether any was refused. Stop the run if they all are.

        The probe is repeated for some seconds, since a proxy may refuse everything while its server restarts.
        """
        probe, refusals = call.probe_for_refusal(), 0
        with Wait(self._name, limit=min(self._patience, REFUSED_PROBE_SECONDS)) as wait:
            while True:
                try:
                    self.send_with_retries(probe)
                    return refusals > 0
                except (Refusal, RequestRefused) as problem:
                    latest = problem if isinstance(problem, Refusal) else refusal
                    is_lasting = latest is problem and not latest.may_be_the_agents
                if is_lasting or wait.is_over or not self._health.last_answered:
                    call.note_retry("wait", refusal)
                    message = latest.explain("refuses even a tiny request", self._key_variable)
                    raise ModelRefused(message, latest.cause) from None
                refusals += 1
                wait.sleep(min(FIRST_BACKOFF_SECONDS * 1.5**refusals, REFUSED_PROBE_SECONDS / 5), latest)

    # Giving up

    def _stop_if_set_up_wrongly(self, problem: Transient, failed_probe: Call | None = None) -> None:
        """Stop waiting for a server that gives HTTP 500 to every request from the start, or to every image."""
        if problem.was_cut and not problem.status:  # no evidence: llama-server may close a connection that is reused
            return
        if problem.status == 500 and failed_probe and self._fails_on_images_alone(failed_probe):
            fault = (
                f"{self._name} answers text, but fails every request with an image ({problem}). "
                "Serve a model that takes images (for llama-server, with --mmproj), then resume."
            )
        elif problem.status == 500 and not self._health.last_answered:
            fault = f"{self._name} has failed every request ({problem}). See the server's log, fix it, then resume."
        else:
            self._traffic.drop_suspicion(self._name)
            return
        if confirmed := self._traffic.suspect(self._name, fault, min(SET_UP_FAULT_SECONDS, self._patience / 2)):
            raise ModelRefused(confirmed) from None

    def _fails_on_images_alone(self, failed_probe: Call) -> bool:
        if failed_probe.has_image:
            with contextlib.suppress(Transient, Refusal, RequestRefused):
                _send(failed_probe.probe(with_image=False), self._health)
                return True
        return False

    def _refuse_long_wait(self, problem: Transient) -> None:
        if (problem.wait or 0) > self._patience:
            wait = f"{problem.wait:.0f} s wait, more than model.patience"
            raise ModelRefused(f"The model service asks for a {wait} ({problem}). Resume later.", "quota")

    def _check_patience(self, started: float, problem: Transient) -> None:
        """Give up once patience is spent. A service may answer others, or keep returning, yet never take this call."""
        if (troubled := self._health.troubled_seconds) > self._patience:
            raise self._out_of_patience(str(problem))
        if now() - started - troubled > 2 * self._patience:
            raise self._give_up(f"The model call kept failing, though the service answered others ({problem})")

    def _out_of_patience(self, cause: str) -> ModelRefused:
        waited = f"gave no answer for {self._patience:g} s ({cause})"
        return ModelRefused(f"{self._name} {waited}. Try again once it is back, or raise model.patience.")

    def _give_up(self, message: str, cause: Cause = "service") -> ModelError:
        """The error for a call that has failed for good. Too many in a row stop the run."""
        if self._traffic.gave_up(self._name) < MAX_FAILURES_IN_A_ROW:
            return ModelError(message, cause)
        return ModelRefused(
            f"{MAX_FAILURES_IN_A_ROW} model calls in a row failed. Fix that, then resume. Last: {message}", cause
        )


def _send(call: Call, health: Health) -> Reply:
    """Make one try. It counts against the agent's time limit only if it gives the agent a reply."""
    clock = current_clock()
    call.used_before_try, reply = clock.used, None
    try:
        with clock.timing("model"), call.restart_if_killed():
            reply = call.send(health)
        return reply
    finally:
        if reply is None or call.is_probe:
            clock.rewind(call.used_before_try)


def _show_cause(wait: Wait, health: Health | None, then_sleep: float = 0.0) -> None:
    if health and (health.is_down or health.troubled_seconds > LONG_THROTTLE_SECONDS):
        wait.sleep(then_sleep, health.cause)
    else:
        wait.sleep(then_sleep, "its rate limit", is_usual=True)
