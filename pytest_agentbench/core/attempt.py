"""`Attempt`: one run of one task. It is passed to everything that works on the task, and tells the run what happens.

It owns the attempt's clock, cost, files and trajectory, and sends each change to the run as one of `core.events`.
"""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from pytest_agentbench.core import events
from pytest_agentbench.core.causes import cause_of
from pytest_agentbench.core.clock import Clock, Wait, now
from pytest_agentbench.core.errors import InfraError, RunStopped, TurnOver
from pytest_agentbench.core.folder import safe_path
from pytest_agentbench.core.interrupts import repeat_interrupt
from pytest_agentbench.core.link import Run
from pytest_agentbench.core.records import (
    CRASHED,
    FAILED,
    PASSED,
    RUN_ERROR,
    Blame,
    Key,
    Result,
    RetryKind,
    Usage,
    release,
    to_json,
)
from pytest_agentbench.core.secrets import masked, scrub_json, scrub_parts, unmasked
from pytest_agentbench.core.text import one_line, printable
from pytest_agentbench.core.trajectory import Trajectory

T = TypeVar("T")

MAX_CAUSE_CHARACTERS = 60
_SIGNAL_SECONDS = 2.0  # the longest that a busy main thread takes to act on a signal


def agent_identity(name: str, model: str | None) -> dict[str, str]:
    return {"name": name, "version": release()} | ({"model_name": model} if model else {})


class Attempt:
    """What a test records of one run of its task. Creating one starts it, or raises `RunStopped`."""

    def __init__(
        self, key: Key, run: Run, agent: Mapping[str, str], given: Any = None, upcoming: Sequence[Any] = ()
    ) -> None:
        self.suite, self.task, self.number = self.key = key
        self.given = given  # the task itself, as its `task` fixture gave it
        self.upcoming = upcoming  # the benchmarks of this process's next attempts that need a device
        self.score: float | None = None  # default: 1 if the test passes, else 0
        self.status: str | None = None  # the benchmark's own name for the outcome
        self.cause = ""  # why it failed, in a word or two, for the report; default: worked out from the details
        self.details: dict[str, Any] = {}
        self.readings: dict[str, float] = {}  # secondary scores from 0 to 1, by name
        self.flags: set[str] = set()
        self.usage = Usage()  # the agent's, since this attempt started
        self.seconds = 0.0
        self.trajectory = Trajectory(agent, lambda *change: self._emit(events.Stepped(key, *change)))
        self.clock = Clock(lambda *activity: self._emit(events.Busy(key, *activity)))
        self.fault: InfraError | None = None  # of its model or device: it ends the attempt, even if it is caught
        self.on_reply: Callable[[], None] = lambda: None  # called before a reply to the agent is counted
        self._run = run
        self._risk = events.AtRisk(key, has_unstored_work=False)
        self._turn_start: int | None = None  # the number of steps when the turn began; None after its first model call
        self._prefix = ""  # of the names of saved files
        self._done: dict[str, float] = {}  # by `once`, in this try, and when
        self._is_interrupted, self._storing = False, threading.Lock()
        self._checkpoints = run.log.start(key)

    @property
    def acted(self) -> bool:
        """Whether an agent has begun work that a rerun would have it do again."""
        return self._risk.has_acted

    @contextlib.contextmanager
    def waiting(self, what: str) -> Iterator[Wait]:
        """Wait for something in the block: the agent's time stands still, and the report and the user are told."""
        self.clock.follow()
        with Wait(what, self._run.say, quiet=0) as wait:
            wait.note()
            yield wait

    def save(self, name: str, data: bytes | str) -> str:
        """Store a file under `artifacts/`. Returns its path from the attempt's folder."""
        if not isinstance(data, str | bytes | bytearray | memoryview):
            raise InfraError(f"attempt.save needs text or bytes for {name}, not a {type(data).__name__}.", rerun=False)
        content = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
        stored, masks = masked(content)
        path = safe_path(f"artifacts/{self._prefix}{name}")
        self._emit(events.Saved(self.key, path, stored))
        checkpoint = f"masks of {path}"
        if masks:
            self._checkpoints[checkpoint] = to_json(masks)
            self._emit(events.Checkpointed(self.key, checkpoint, self._checkpoints[checkpoint]))
        else:
            self.forget(checkpoint)
        return path

    @contextlib.contextmanager
    def saving_in(self, folder: str) -> Iterator[None]:
        """What the block saves goes in this folder of `artifacts/`."""
        self._prefix = f"{folder}/"
        try:
            yield
        finally:
            self._prefix = ""

    def load(self, path: str) -> bytes:
        """Read back exactly what was saved, though the stored copy is masked. Files saved in `once` outlast a rerun."""
        masks = json.loads(self._checkpoints.get(f"masks of {path}", "[]"))
        return unmasked(self._run.log.read(self.key, path), masks)

    def spend(self, usage: Usage, *, judge: bool = False, wasted: bool = False) -> None:
        """Count a model call. It is stored at once, so it counts even if this attempt is lost.

        A `wasted` call gave the agent nothing: it is in the run's cost, but counts against no limit of the agent's.
        """
        if not (judge or wasted):
            self.on_reply()
            self.usage += usage
            self._turn_start = None
            self._set_risk(self._risk._replace(has_unstored_work=True))
        self._emit(events.Spent(self.key, "judge" if judge else "agent", Usage(**json.loads(to_json(usage)))))

    def once(self, name: str, work: Callable[[], T]) -> T:
        """Run `work` and checkpoint its value under `name`. A rerun or a resume gets that value without running it.

        The value must be plain JSON data, and each piece of work needs its own name. The details, flags and trajectory
        are restored with it.
        """
        if name in self._checkpoints:
            saved = json.loads(self._checkpoints[name])
            self.details |= saved["details"]
            self.flags |= set(saved["flags"])
            self.trajectory.restore(saved)
            self.seconds += saved["seconds"]
            if exact := saved.get("exact"):
                return cast(T, json.loads(unmasked(exact["text"].encode(), exact["masks"])))
            return cast(T, saved["value"])
        started, risk_before = now(), self._risk
        value = work()
        repeat_interrupt()
        state = {"value": value, "seconds": now() - started, "details": self.details, "flags": self.flags}
        state |= self.trajectory.state()
        stored, (text, masks) = scrub_json(to_json(state)), masked(to_json(value).encode())
        if masks:
            stored = to_json(json.loads(stored) | {"exact": {"text": text.decode(), "masks": masks}})
        with self._storing:
            if self._is_interrupted:
                raise RunStopped("the run was interrupted")
            self._emit(events.Checkpointed(self.key, name, stored))
            self._done[name] = now()
        self._set_risk(risk_before)
        return value

    def interrupt(self) -> None:
        """After Ctrl-C, drop the latest checkpoints, which the signal may have spoilt, and store no more."""
        with self._storing, contextlib.suppress(InfraError):
            self._is_interrupted, since = True, now() - _SIGNAL_SECONDS
            for name in [name for name, ended in self._done.items() if ended > since]:
                self.forget(name)
                self._set_risk(self._risk._replace(has_unstored_work=True))

    def forget(self, name: str) -> None:
        """Drop what `once` has kept under this name, so that a rerun or a resume does that work again."""
        if self._checkpoints.pop(name, None) or name in self._done:
            self._emit(events.Forgot(self.key, name))

    def set_acted(self, acted: bool) -> None:
        """Note whether the agent has begun work. The controller needs this to decide on a rerun if this worker dies."""
        if not self._risk.has_unstored_work:
            self._turn_start = len(self.trajectory.steps) if acted else None
        self._set_risk(events.AtRisk(self.key, acted or self._risk.has_unstored_work, acted))

    def expect_reply(self) -> None:
        """Note that the agent is calling its model through the harness.

        Restarting a turn normally counts as a second chance, since an agent may have called a model with its own
        client. It does not if the agent's first call has only been refused, or held up by an outage.
        """
        start, self._turn_start = self._turn_start, None
        replies = (step for step in self.trajectory.steps[start:] if "is_command" not in step.get("extra", ()))
        if start is not None and not any(step["source"] == "agent" for step in replies):
            self._set_risk(self._risk._replace(has_unstored_work=False))

    @contextlib.contextmanager
    def restart_if_killed(self) -> Iterator[None]:
        """Guard a model call: if the run is killed or interrupted during it, a resume counts as a second chance."""
        had_work, calls = self._risk.has_unstored_work, self.usage.calls
        self._set_risk(self._risk._replace(has_unstored_work=True))
        try:
            yield
        except KeyboardInterrupt:
            had_work = True
            raise
        finally:
            if not had_work and self.usage.calls == calls:
                self._set_risk(self._risk._replace(has_unstored_work=False))

    def note_retry(self, kind: RetryKind, reason: str) -> None:
        """Record that something is tried again, in the server's words if there are any. `Retry` explains the kinds."""
        self._emit(events.Retried(self.key, kind, one_line(reason)))

    def note_crash(self, traceback: str) -> None:
        """Record that the agent has raised an exception of its own."""
        self.flags.add(CRASHED)
        self._emit(events.Crashed(self.key, printable(scrub_parts(traceback))))

    def cut_short(self, reason: TurnOver) -> None:
        """Note why the agent's turn ended early. If its work then fails, this is the status that it gets."""
        self.details["cut_short"] = {"status": reason.status, "message": one_line(str(reason))}

    def finish(self, blame: Blame | None, message: str = "", status: str | None = None) -> Result:
        """Store the verdict. The harness calls this, not the suite."""
        status = status or (None if blame == "infra" else self.status)
        if blame == "agent" and (cut := self.details.get("cut_short")):
            status = cut["status"] if status in (None, FAILED) or CRASHED in self.flags else status
            message = f"{cut['message']} {message}"
        result = Result(*self.key, blame=blame, correct=blame is None, message=one_line(message))
        result.seconds, result.flags = round(self.seconds, 3), tuple(sorted(self.flags))
        result.details = json.loads(scrub_json(to_json(self.details)), parse_constant=str)
        if blame == "infra":
            result.status = status or RUN_ERROR
        else:
            result.status = status or (FAILED if blame else PASSED)
            result.score = float(result.correct if self.score is None else self.score)
            result.readings = {name: float(value) for name, value in self.readings.items() if value}
        goal = self.details.get("goal") or self.details.get("instruction") or self.trajectory.first_prompt()
        result.goal, result.steps = one_line(str(goal)), self.trajectory.replies
        if blame:
            result.last_reply = one_line(self.trajectory.last_reply())
        if blame == "agent":
            result.cause = one_line(str(self.cause or cause_of(result)), MAX_CAUSE_CHARACTERS)
        self.trajectory.save_whole()
        result.time_spent = self.clock.lap()
        self._emit(events.Finished(self.key, Result.parse(to_json(result))))
        return result

    def note_clean_up(self) -> None:
        """Add the time spent on clean-up, after the verdict, to the stored result."""
        self._emit(events.CleanedUp(self.key, self.clock.lap()))

    def part(self, folder: str) -> "Attempt":
        """Make an attempt within this one, as for a solution check. It saves in `folder`, and has no checkpoints."""
        return _Part(self, folder)

    def _set_risk(self, risk: events.AtRisk) -> None:
        if risk != self._risk:
            self._risk = risk
            self._emit(risk)

    def _emit(self, event: events.AttemptEvent) -> None:
        with self.clock.paused():  # a slow disk or a stalled controller is not the agent's doing
            self._run.log.emit(event)


class _Part(Attempt):
    """A sub-attempt. It shares its parent's clock and cost, and has its own details and trajectory."""

    def __init__(self, whole: Attempt, folder: str) -> None:
        vars(self).update(vars(whole), details={}, flags=set(), _done={})
        self._whole, self._folder = whole, folder
        self.trajectory = Trajectory(whole.trajectory.agent)

    def save(self, name: str, data: bytes | str) -> str:
        return self._whole.save(f"{self._folder}/{self._prefix}{name}", data)

    def once(self, name: str, work: Callable[[], T]) -> T:
        return work()

    def forget(self, name: str) -> None:
        pass

    def _set_risk(self, risk: events.AtRisk) -> None:
        pass
