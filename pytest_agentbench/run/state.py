"""What is known of a run's attempts: their stored results, and the journal of what happened before those."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_agentbench.run.folder import RunFolder
from pytest_agentbench.run.records import Key, Plan, Result, Retry, RetryKind, Usage
from pytest_agentbench.run.review import marked
from pytest_agentbench.run.stopwatch import added

MOST_RETRY_REASONS = 20  # of one attempt, since a server's messages may all differ


class RunState:
    """The results, checkpoints and spending of a run.

    A journal line is `[event, key, *values]`. The events `step` and `end` are there for other readers.
    """

    def __init__(self) -> None:
        self.results: dict[Key, Result] = {}  # without details, which stay on disk
        self.checkpoints: dict[Key, dict[str, str]] = {}
        self.cost_usd = 0.0
        self._usage: defaultdict[str, dict[Key, Usage]] = defaultdict(dict)
        self._abandoned: dict[Key, Usage | None] = {}
        self._reruns: Counter[Key] = Counter()
        self._earlier_time: dict[Key, dict[str, float]] = {}
        self._retries: defaultdict[Key, Counter[tuple[RetryKind, str]]] = defaultdict(Counter)
        self.at_risk: set[Key] = set()  # attempts whose agent has done work that is not stored

    @classmethod
    def read(cls, folder: RunFolder, plans: Iterable[Plan]) -> "RunState":
        state = cls()
        for plan in plans:
            for key in plan.attempts():
                if result := folder.read_result(key):
                    state.keep(marked(result, plan.flags, plan.started))
        if folder.journal.exists():
            with folder.journal.open("rb") as lines:
                for line in lines:
                    # A kill or a full disk may have damaged the line.
                    with contextlib.suppress(ValueError, TypeError, LookupError):
                        event, key, *values = json.loads(line)
                        state.apply(event, Key(*key), *values)
        return state

    def apply(self, event: str, key: Key, *values: Any) -> None:
        if event == "spend":
            payer, usage = values[0], Usage(**values[1])
            self._usage[payer][key] = self._usage[payer].get(key, Usage()) + usage
            self.cost_usd += usage.cost_usd or 0
        elif event == "checkpoint" and not self.is_scored(key):
            self.checkpoints.setdefault(key, {})[values[0]] = values[1]
        elif event == "forget":
            self.checkpoints.get(key, {}).pop(values[0], None)
        elif event == "start" and key in self._usage["agent"] and not self.checkpoints.get(key):
            self._abandoned[key] = self._usage["agent"][key]
        elif event == "rerun":
            self._reruns[key] += 1
        elif event == "discard":
            self.checkpoints.pop(key, None)
        elif event == "at_risk":
            (self.at_risk.add if values[0] else self.at_risk.discard)(key)
        elif event == "retry":
            retries, (kind, reason) = self._retries[key], values
            is_listed = (kind, reason) in retries or len(retries) < MOST_RETRY_REASONS
            retries[kind, reason if is_listed else "Other reasons."] += 1

    def keep(self, result: Result) -> None:
        self.results[result.key] = replace(result, details={})
        if result.scored:
            self.checkpoints.pop(result.key, None)

    def drop(self, key: Key) -> None:
        """Forget the result of a try that is about to be replaced, but not the time that it took."""
        if result := self.results.pop(key, None):
            self._earlier_time[key] = result.time_spent

    def inherit(self, result: Result) -> None:
        """Count what the attempt cost in another run, whose answer this run reuses."""
        if result.usage:
            self._usage["agent"][result.key] = result.usage
        self._reruns[result.key], self._abandoned[result.key] = result.reruns, result.abandoned_usage
        self._retries[result.key] = Counter({(retry.kind, retry.reason): retry.times for retry in result.retries})

    def is_scored(self, key: Key) -> bool:
        return key in self.results and self.results[key].scored

    def with_totals(self, result: Result) -> Result:
        key = result.key
        spent = added(result.time_spent, self._earlier_time[key]) if key in self._earlier_time else result.time_spent
        return replace(
            result,
            usage=self._usage["agent"].get(key),
            judge_usage=self._usage["judge"].get(key),
            abandoned_usage=self._abandoned.get(key),
            reruns=self._reruns[key],
            retries=tuple(Retry(*cause, times) for cause, times in self._retries.get(key, Counter()).items()),
            time_spent=spent,
        )

    def result(self, key: Key) -> Result:
        """The stored result; for an attempt without one, "not run" with whatever it has cost so far."""
        return self.results.get(key) or self.with_totals(Result(*key))
