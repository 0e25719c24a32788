"""What attempts tell their run. Events go one way: from an attempt, in any thread or worker, to the run's `Ledger`.

The ledger stores them, and passes them on to the terminal's bar and the live page.
"""

import json
from dataclasses import asdict
from typing import Any, Literal, NamedTuple

from pytest_agentbench.core.records import Key, Result, RetryKind, Usage, to_json


class Started(NamedTuple):
    key: Key


class Busy(NamedTuple):
    """What the attempt is doing now. It `is_held` while it waits for something that may be down."""

    key: Key
    activity: str
    is_held: bool


class Stepped(NamedTuple):
    """The trajectory has grown."""

    key: Key
    length: int  # its number of steps, of every source
    offset: int
    data: bytes  # all that its file holds from that offset
    number: int  # of the agent's latest step
    goal: str
    latest: list[str]  # the agent's latest step and what it was shown for it, each as JSON


class Saved(NamedTuple):
    key: Key
    path: str  # from the attempt's folder
    data: bytes


class Spent(NamedTuple):
    key: Key
    payer: Literal["agent", "judge"]
    usage: Usage


class Checkpointed(NamedTuple):
    """Paid work has finished, and a rerun or a resume can have its result."""

    key: Key
    name: str
    state: str


class Forgot(NamedTuple):
    """The work of one checkpoint has to be done again."""

    key: Key
    name: str


class Discarded(NamedTuple):
    """All of the attempt's work has to be done again."""

    key: Key


class AtRisk(NamedTuple):
    """Tells the run whether a kill now would lose work, and whether the agent's turn has begun."""

    key: Key
    has_unstored_work: bool
    has_acted: bool = False


class Retried(NamedTuple):
    key: Key
    kind: RetryKind
    reason: str


class Crashed(NamedTuple):
    """The agent has raised an exception of its own."""

    key: Key
    traceback: str


class Archived(NamedTuple):
    """What an earlier try left has been moved aside, because the attempt runs again."""

    key: Key


class Finished(NamedTuple):
    key: Key
    result: Result


class CleanedUp(NamedTuple):
    """The seconds that clean-up took after the verdict, by category."""

    key: Key
    seconds: dict[str, float]


class Observed(NamedTuple):
    """A fact to record in run.json, such as an image's digest."""

    suite: str
    name: str
    value: str


class Said(NamedTuple):
    """A line for the terminal."""

    text: str


class Stopped(NamedTuple):
    """No more attempts may start. Those under way may finish."""

    reason: str


AttemptEvent = (
    Started
    | Busy
    | Stepped
    | Saved
    | Spent
    | Checkpointed
    | Forgot
    | Discarded
    | AtRisk
    | Retried
    | Crashed
    | Archived
    | Finished
    | CleanedUp
)
Event = AttemptEvent | Observed | Said | Stopped

# The events that a resume reads back, by their names in journal.jsonl.
_REPLAYED: dict[str, type[Any]] = {
    "start": Started,
    "spend": Spent,
    "checkpoint": Checkpointed,
    "forget": Forgot,
    "discard": Discarded,
    "at_risk": AtRisk,
    "retry": Retried,
    "rerun": Archived,
}
_NAMES = {kind: name for name, kind in _REPLAYED.items()}


def journal_line(event: Event) -> str | None:
    """The event as `[name, key, *values]`, or None if the journal does not keep its kind."""
    match event:
        case Stepped(key, length):
            return to_json(["step", key, length])
        case Finished(key, result):
            return to_json(["end", key, result.status])
        case Spent(key, payer, usage):
            return to_json(["spend", key, payer, asdict(usage)])
    return to_json([_NAMES[type(event)], *event]) if type(event) in _NAMES else None


def read_journal_line(line: bytes) -> AttemptEvent | None:
    """The line's event. It is None if a resume has no use for it, or if a kill or a full disk has damaged it."""
    try:
        name, key, *values = json.loads(line)
        if name == "spend":
            values[1] = Usage(**values[1])
        event: AttemptEvent = _REPLAYED[name](Key(*key), *values)
    except (ValueError, TypeError, LookupError):
        return None
    return event
