"""What a run is doing now, for the terminal's bar and the live page. Each update takes constant time."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pytest_agentbench.core.clock import WORKING
from pytest_agentbench.core.events import Busy, Event, Finished, Started, Stepped
from pytest_agentbench.core.folder import RunState
from pytest_agentbench.core.records import Blame, Key, Result


class RunningAttempt(NamedTuple):
    """An attempt that is under way."""

    key: Key
    since: float
    doing: str = WORKING
    is_held: bool = False  # by something that may be down
    step: int = 0
    goal: str = ""
    latest: Sequence[str] = ()  # as in `Stepped`


class Activity:
    """Follows a run's events: add `note` to its ledger's listeners. The counts are of the `selected` attempts."""

    def __init__(self, state: RunState, selected: Collection[Key]) -> None:
        self.planned = len(selected)
        self.ended: list[Result] = list(state.results.values())  # only ever added to
        self._state = state
        self._blames = {one.key: one.blame for one in self.ended if one.scored and one.key in selected}
        self._counts = Counter(self._blames.values())
        self._running: dict[Key, RunningAttempt] = {}
        self._lock = threading.Lock()

    @property
    def cost_usd(self) -> float:
        return self._state.cost_usd

    def counts(self) -> Counter[Blame | None]:
        """Count the ended attempts by who is to blame for their failure. Passes count under None."""
        with self._lock:
            return self._counts.copy()

    def running(self) -> list[RunningAttempt]:
        """The attempts that are under way, oldest first."""
        with self._lock:
            return list(self._running.values())

    def note(self, event: Event) -> None:
        with self._lock:
            match event:
                case Started(key):
                    self._drop(key)
                    self._running[key] = RunningAttempt(key, time.time())
                case Busy(key, doing, is_held) if key in self._running:
                    self._running[key] = self._running[key]._replace(doing=doing, is_held=is_held)
                case Stepped(key) if key in self._running:
                    progress = {"step": event.number, "latest": event.latest, "goal": event.goal}
                    self._running[key] = self._running[key]._replace(**progress)  # type: ignore[arg-type]
                case Finished(key):
                    self._drop(key)
                    self.ended.append(result := self._state.result(key))
                    self._blames[key] = result.blame
                    self._counts[result.blame] += 1

    def _drop(self, key: Key) -> None:
        """Take an attempt out of the figures, as when it runs again."""
        self._running.pop(key, None)
        if key in self._blames:
            self._counts[self._blames.pop(key)] -= 1
