"""One run of one task, as a suite sees it."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar, cast

from pytest_agentbench.records import FAILED, PASSED, RUN_ERROR, Blame, Key, Result, Usage, release, to_json
from pytest_agentbench.secret import scrub, scrub_bytes
from pytest_agentbench.text import one_line
from pytest_agentbench.trajectory import Trajectory

T = TypeVar("T")


class Link(Protocol):
    """The way to the run's `Ledger`, in this process or in the xdist controller. Takes built-in values only."""

    def call(self, method: str, /, *args: Any) -> Any: ...


def agent_identity(name: str, model: str | None) -> dict[str, str]:
    return {"name": name, "version": release()} | ({"model_name": model} if model else {})


class Attempt:
    """Creating one starts it: this raises `RunStopped` if the run has stopped or spent its budget."""

    def __init__(self, key: Key, link: Link, agent: Mapping[str, str]) -> None:
        self.suite, self.task, self.number = self.key = key
        self.score: float | None = None  # default: 1 if the test passes, else 0
        self.status: str | None = None  # the benchmark's own name for the outcome
        self.details: dict[str, Any] = {}
        self.readings: dict[str, float] = {}
        self.flags: set[str] = set()
        self.usage = Usage()  # the agent's, since this attempt started
        self.seconds = 0.0
        self.trajectory = Trajectory(agent, self._write_trajectory)
        self._link = link
        self._checkpoints: dict[str, str] = link.call("begin", tuple(key))

    def save(self, name: str, data: bytes | str) -> str:
        """Store a file under `artifacts/`. Returns its path from the attempt's folder."""
        content = data.encode(errors="replace") if isinstance(data, str) else data
        return cast(str, self._link.call("write", tuple(self.key), f"artifacts/{name}", scrub_bytes(content)))

    def load(self, path: str) -> bytes:
        """The file at a path that `save` returned. Files saved in `once` are still there on a rerun."""
        return cast(bytes, self._link.call("read", tuple(self.key), path))

    def spend(self, usage: Usage, *, judge: bool = False) -> None:
        """Count a model call. It is stored at once, so it counts even if this attempt is lost."""
        if not judge:
            self.usage += usage
        self._link.call("spend", tuple(self.key), "judge" if judge else "agent", to_json(usage))

    def once(self, name: str, work: Callable[[], T]) -> T:
        """Do paid work once. After an infra error or a resume, return what it returned before.

        The value must be plain JSON data. The details, flags and trajectory as they stood come back with it.
        """
        if name in self._checkpoints:
            saved = json.loads(self._checkpoints[name])
            self.details |= saved["details"]
            self.flags |= set(saved["flags"])
            self.trajectory.agent, self.trajectory.steps = saved["agent"], saved["steps"]
            self.trajectory.total = saved["total"] and Usage(**saved["total"])
            self.seconds += saved["seconds"]
            return cast(T, saved["value"])
        started = time.perf_counter()
        value = work()
        state = {"value": value, "seconds": time.perf_counter() - started, "details": self.details, "flags": self.flags}
        state |= {"agent": self.trajectory.agent, "steps": self.trajectory.steps, "total": self.trajectory.total}
        self._link.call("checkpoint", tuple(self.key), name, scrub(to_json(state)))
        return value

    def finish(self, blame: Blame | None, message: str = "", status: str | None = None) -> None:
        """Store the verdict. The harness calls this, not the suite."""
        result = Result(*self.key, blame=blame, correct=blame is None, message=one_line(message))
        result.seconds, result.flags = round(self.seconds, 3), tuple(sorted(self.flags))
        result.details = json.loads(scrub(to_json(self.details)), parse_constant=str)
        if blame == "infra":
            result.status = status or RUN_ERROR
        else:
            result.status = status or self.status or (FAILED if blame else PASSED)
            result.score = float(result.correct if self.score is None else self.score)
            result.readings = {name: float(value) for name, value in self.readings.items() if value}
        self.trajectory.save()
        self._link.call("finish", to_json(result))

    def _write_trajectory(self, document: dict[str, Any]) -> None:
        self._link.call("write", tuple(self.key), "trajectory.json", scrub(to_json(document)).encode())
