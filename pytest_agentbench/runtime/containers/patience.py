"""Staying in touch with a back end: when it goes away, waiting for it and asking again."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from pytest_agentbench.core.clock import Wait, now
from pytest_agentbench.core.errors import FatalError, InfraError
from pytest_agentbench.runtime.containers.failures import EngineCut, EngineError

T = TypeVar("T")

TRIES = 5


@dataclass
class Patience:
    what: str  # such as "Docker engine"
    ping: Callable[[], object]  # raises `InfraError` while it is away
    say: Callable[[str], None]
    seconds: float
    poll_seconds: float = 0.2
    outages: int = field(default=0, init=False)
    _away_since: float | None = field(default=None, init=False)
    _waiting: threading.Lock = field(default_factory=threading.Lock, init=False)

    def patiently(self, work: Callable[[], T]) -> T:
        """Do `work` again if the back end went away during it."""
        for _ in range(TRIES - 1):
            try:
                return work()
            except EngineError as problem:
                if not (self._await_answer() or isinstance(problem, EngineCut)):
                    raise
        return work()

    def briefly(self, seconds: float) -> "Patience":
        """Silent, and with little of it, for cleaning up, which must not hold up the end of a run."""
        return Patience(self.what, self.ping, lambda text: None, 0 if self._away_since else min(seconds, self.seconds))

    def _await_answer(self) -> bool:
        """Wait until it answers, and return whether it was away. Raises `FatalError` after too long."""
        before = self.outages
        with Wait(f"the {self.what}", self.say, limit=self.seconds) as wait, self._waiting:
            while problem := self._problem():
                if self._away_since is None:
                    self._away_since, self.outages = now(), self.outages + 1
                if (away := now() - self._away_since) > self.seconds:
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
