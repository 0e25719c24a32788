"""The failures that callers tell apart, and retrying work after an outage of the engine or cluster."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_agentbench.core.clock import Say, Wait, now
from pytest_agentbench.core.errors import FatalError, InfraError

T = TypeVar("T")

TRIES = 5
_CLEAN_UP_SECONDS = 10.0


class ContainerGone(InfraError):
    """The container has stopped or been removed, or can start no command."""

    def __init__(self, message: str, *, code: int | None = None, confirmed: bool = False) -> None:
        super().__init__(message, confirmed=confirmed)
        self.code = code  # the exit status of its own command, if that has ended


class OutOfMemory(ContainerGone):
    """The container stopped because it ran out of memory."""


class NeverStarted(ContainerGone):
    """The container had stopped before the command could start."""


class EngineError(InfraError):
    """The engine answered with a failure of its own."""


class EngineCut(EngineError):
    """The connection to the engine failed or broke. On Docker, nothing in a container can cause that."""

    def __init__(self, message: str) -> None:
        super().__init__(message, confirmed=True)


class TooLarge(InfraError):
    """A file, folder or output is past the caller's limit."""

    def __init__(self, what: str, limit: int, unit: str = "bytes") -> None:
        super().__init__(f"{what} has more than {limit:,} {unit}, which is the limit.", rerun=False)


class BuildFailed(InfraError):
    def __init__(self, message: str, log: Path | None = None) -> None:
        super().__init__(message, rerun=False)
        self.log = log


@dataclass
class OutageRetrier:
    """Waits for a back end that has stopped answering, and then repeats the work that failed. Threads share it."""

    what: str  # such as "Docker engine"
    ping: Callable[[], object]  # raises `InfraError` while it is away
    say: Say
    patience: float  # the longest outage to wait for, in seconds
    poll_seconds: float = 0.2
    outages: int = field(default=0, init=False)
    _away_since: float | None = field(default=None, init=False)
    _waiting: threading.Lock = field(default_factory=threading.Lock, init=False)

    def patiently(self, work: Callable[[], T]) -> T:
        """Do `work`, and repeat it if it failed because of an outage or a broken connection."""
        for _ in range(TRIES - 1):
            try:
                return work()
            except EngineError as problem:
                if not (self._await_answer() or isinstance(problem, EngineCut)):
                    raise
        return work()

    def for_clean_up(self) -> "OutageRetrier":
        """A copy that waits briefly and silently, so that cleaning up does not hold up the end of a run."""
        patience = 0 if self._away_since is not None else min(_CLEAN_UP_SECONDS, self.patience)
        return OutageRetrier(self.what, self.ping, lambda text: None, patience)

    def _await_answer(self) -> bool:
        """Wait until the back end answers, and return whether it was down. Raises `FatalError` after too long."""
        before = self.outages
        with Wait(f"the {self.what}", self.say, limit=self.patience) as wait, self._waiting:
            while problem := self._problem():
                if self._away_since is None:
                    self._away_since, self.outages = now(), self.outages + 1
                if (away := now() - self._away_since) > self.patience:
                    raise FatalError(f"The {self.what} was away for {away:.0f} s. Start it, then resume. {problem}")
                wait.sleep(self.poll_seconds)
            self._away_since = None
        return self.outages > before

    def _problem(self) -> InfraError | None:
        try:
            self.ping()
        except InfraError as problem:
            return problem
        return None
