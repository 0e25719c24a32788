"""What a run is doing now, for the terminal's bar and the live page. It is learnt from the calls that reach the ledger.

A call does not always name its attempt, but each worker's calls arrive on a thread of their own: the one that ran
`start`. Nothing here takes longer as the run grows.
"""

import contextlib
import json
import threading
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_agentbench.core.folder import RunState
from pytest_agentbench.core.records import Blame, Key, Result
from pytest_agentbench.core.text import one_line
from pytest_agentbench.core.traffic import Health

MOST_LATEST_STEPS = 6
LONG_THROTTLE_SECONDS = 10.0  # without an answer: that is an outage, and no longer the run's usual pace
STARTING, WORKING, RETRYING = "starting", "working", "about to ask the model again"

Step = dict[str, Any]  # of a trajectory


@dataclass
class Work:
    """An attempt that a worker is busy with."""

    key: Key
    since: float = field(default_factory=time.time)
    doing: str = STARTING
    is_held: bool = False  # by something that may be down
    goal: Step | None = None
    latest: list[Step] = field(default_factory=list)  # the agent's last step, and what it was shown for it
    _number: int | None = None
    _replies: set[int] = field(default_factory=set)
    _unread: list[tuple[int, bytes]] = field(default_factory=list)

    @property
    def step(self) -> int:
        return self._number or len(self._replies)

    def wait(self, reason: str) -> None:
        self.doing, self.is_held = reason, True

    def do(self, what: str) -> None:
        self.doing, self.is_held = what, False

    def extend(self, offset: int, data: bytes) -> None:
        """Keep what a trajectory has gained. It is parsed only if somebody looks before the attempt ends."""
        self._unread[len(self._unread) if offset else 0 :] = [(offset, data)]

    def read(self) -> None:
        for offset, data in self._unread:
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                for step in json.loads(b"[" + data[:-1]) if offset else json.loads(data)["steps"]:
                    self._add(step)
        self._unread.clear()

    def _add(self, step: Step) -> None:
        earlier = [one for one in self.latest if one["step_id"] < step["step_id"]]
        is_new_turn = earlier and earlier[-1]["source"] == "agent" and "observation" in earlier[-1]
        self.latest = [step] if is_new_turn else [*earlier, step][-MOST_LATEST_STEPS:]
        if step["source"] == "agent":
            self._replies.add(step["step_id"])
            self._number = number if isinstance(number := step.get("extra", {}).get("step"), int) else self._number
        elif step["source"] == "user":
            self.goal = self.goal or step


class Activity:
    """Give `note` to the run's ledger as its `on_call`. The counts are of the `selected` attempts."""

    def __init__(self, state: RunState, selected: Collection[Key]) -> None:
        self.planned = len(selected)
        self.ended: list[Result] = list(state.results.values())  # only ever added to
        self._state = state
        self._blames = {one.key: one.blame for one in self.ended if one.scored and one.key in selected}
        self._counts = Counter(self._blames.values())
        self._works: dict[int, Work] = {}  # by thread
        self._outages: dict[str, str] = {}  # by endpoint
        self._lock = threading.Lock()

    @property
    def cost_usd(self) -> float:
        return self._state.cost_usd

    @property
    def has_outage(self) -> bool:
        return bool(self._outages)

    def counts(self) -> Counter[Blame | None]:
        """How many attempts have ended with each blame."""
        with self._lock:
            return self._counts.copy()

    def works(self) -> list[Work]:
        """A copy of what each worker is busy with, oldest first."""
        with self._lock:
            outage = next(iter(self._outages.values()), "")
            for work in self._works.values():
                work.read()
            works = [replace(work, _replies=work._replies.copy()) for work in self._works.values()]
        for work in works:
            if outage and work.doing in (STARTING, RETRYING):  # it is queued behind the one that tries the service
                work.wait(outage)
        return sorted(works, key=lambda work: work.since)

    def note(self, method: str, args: tuple[Any, ...], answer: Any) -> None:
        with self._lock:
            if method == "start":
                self._drop(args[0])
                self._uncount(args[0])
                self._works[threading.get_ident()] = Work(args[0])
            elif method == "end":
                self._end(args[0].key)
            elif work := self._caller(args):
                _follow(work, method, args, answer)
            if method == "down":
                self._outages[args[0]] = _waiting_for(args[0], args[2])
            elif method == "admit" and answer[2].troubled_seconds > LONG_THROTTLE_SECONDS:
                self._outages[args[0]] = _waiting_for(args[0], answer[2].cause)
            elif method == "answered":
                self._outages.pop(args[0], None)

    def _caller(self, args: tuple[Any, ...]) -> Work | None:
        """The work that a call is for. An agent program's calls come from threads of the gateway's."""
        own, works = self._works.get(threading.get_ident()), self._works.values()
        if args and isinstance(args[0], Key):
            return own if own and own.key == args[0] else next((one for one in works if one.key == args[0]), None)
        return own or (next(iter(works)) if len(works) == 1 else None)

    def _drop(self, key: Key) -> None:
        self._works = {thread: work for thread, work in self._works.items() if work.key != key}

    def _uncount(self, key: Key) -> None:
        """An attempt that runs again is no longer done."""
        if key in self._blames:
            self._counts[self._blames.pop(key)] -= 1

    def _end(self, key: Key) -> None:
        self._drop(key)
        result = self._state.result(key)
        self._uncount(key)
        self._blames[key] = result.blame
        self._counts[result.blame] += 1
        self.ended.append(result)


def _follow(work: Work, method: str, args: tuple[Any, ...], answer: Any) -> None:
    match method:
        case "step":
            work.extend(*args[2:])
            work.do(WORKING)
        case "admit":
            _follow_request(work, args[0], *answer)
        case "failed" | "throttled" | "down":
            work.do(RETRYING)
        case "take" if answer is None:
            work.wait("waiting for a device")
        case "claim" if answer == (False, None):
            work.wait(f"waiting for another worker to {args[1]}")
        case "take" | "claim":
            work.do("setting up")
        case "say":
            work.doing, work.is_held = one_line(args[0], 200), args[0].startswith("Waiting")
        case "answered" | "write" | "checkpoint" | "set_acted":
            work.do(WORKING)


def _follow_request(work: Work, endpoint: str, number: int, wait: float, health: Health) -> None:
    if health.troubled_seconds:
        work.do(_waiting_for(endpoint, health.cause))
    elif number or wait:
        work.do("waiting for the model's reply" if number else "waiting for its turn, within the rate limit")


def _waiting_for(endpoint: str, cause: str) -> str:
    return one_line(f"waiting for {endpoint} ({cause})", 300)
