"""The place of one attempt in the test session."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_agentbench.agents.base import Agent
from pytest_agentbench.benchmarks.base import AnyBenchmark, Task
from pytest_agentbench.errors import RunStopped
from pytest_agentbench.models.client import Model
from pytest_agentbench.plugin.overrides import checked_value, use_overrides
from pytest_agentbench.run.attempt import Attempt
from pytest_agentbench.run.records import Key, parameter_id
from pytest_agentbench.text import printable


@dataclass(eq=False, repr=False, slots=True)
class Slot:
    """One attempt's state in the session. Each of the plugin's fixtures gives the attribute of its name."""

    bench: AnyBenchmark
    task: Task
    number: int
    attempt: Attempt | None = None  # while it runs
    item: pytest.Function = field(init=False)
    predict: Callable[["Slot"], Any] = field(init=False)
    made_ahead: Future[Any] | None = None  # its prediction
    reruns: int = 0  # in this process
    wants_rerun: bool = False
    may_pass: bool = False  # its body has ended without an error, and the verdict is not stored yet
    verdict: pytest.TestReport | None = None  # the report of its last try, once it has had that
    subtest_errors: list[BaseException] | None = None  # a list while the test's body runs

    @property
    def key(self) -> Key:
        return Key(self.bench.suite, self.task.id, self.number)

    @property
    def id(self) -> str:
        """Its part of the node ID."""
        name = parameter_id(self.task.id, self.number)
        return f"{self.bench.variant}/{name}" if self.bench.variant else name

    @property
    def is_agent_at_work(self) -> bool:
        """Whether the agent is having its turn, or a test that is its own agent is in a model call. Waiting is not."""
        if not self.attempt or (part := self.attempt.stopwatch.part) in ("waiting", "boot"):
            return False
        return self.attempt.clock.is_in_turn or (part == "model" and not self.bench.own_fixtures)

    @property
    def model(self) -> Model:
        return self.bench.model

    @property
    def agent(self) -> Agent:
        return self.bench.agent

    @property
    def prediction(self) -> Any:
        self._use("task", "attempt", "bench", "model", "agent")
        return self.predict(self)

    @property
    def device(self) -> Any:
        self._use()
        attempt, lent = self.begun(), contextlib.ExitStack()
        self.item.addfinalizer(lambda: self._give_back(lent, attempt))
        with attempt.stopwatch.timing("boot"):
            return lent.enter_context(self.bench.lend_device(attempt))

    def _give_back(self, lent: contextlib.ExitStack, attempt: Attempt) -> None:
        with attempt.stopwatch.timing("device"):
            lent.close()
        with contextlib.suppress(RunStopped):
            self.bench.link.log.add_time(self.key, attempt.stopwatch.lap())

    @property
    def trial(self) -> Any:
        self._use()
        trial = self.bench.new_trial(self.bench.task_of(self.begun()), self.begun())
        self.item.addfinalizer(trial.close)
        return trial

    @property
    def container(self) -> Any:
        return checked_value(self.item, "trial", self.bench, self.task).container

    def begun(self) -> Attempt:
        if not self.attempt:
            self.attempt = self.bench.begin(self.task, self.number)
            self.attempt.stopwatch.follow()
            self.attempt.stopwatch.charge_rest_to("harness")
        return self.attempt

    def check_fixtures(self) -> None:
        """Check the user's fixtures once all are set up, and before the test's body pays for anything."""
        self._use("task", "attempt", "bench", *sorted(self.bench.overrides, reverse=True))

    def _use(self, *names: str) -> None:
        if self.bench.own_fixtures or "prediction" in self.item.fixturenames:
            self.bench.tasks_under_way[self.begun()] = checked_value(self.item, "task", self.bench, self.task)
        use_overrides(self.item, self.bench, self.task, names)

    def __repr__(self) -> str:
        return self.task.id


def skip_marks(item: pytest.Item) -> set[int]:
    """The identities of the marks that may keep the item from running."""
    return {id(mark) for mark in item.iter_markers() if mark.name in ("skip", "skipif", "xfail")}


def interleaved(
    variants: Sequence[AnyBenchmark], runs: int, lengths: Mapping[str, float] | None = None
) -> Iterator[Slot]:
    """Every attempt, run by run and task by task, so that a run that ends early has covered all evenly.

    At each task the variants draw lots, so that none is always first. The lots are the same in every process.
    If tasks are released, they go one by one instead. Their groups then draw lots too, so that a run that ends
    early has covered a sample of them, and not the first of the alphabet. With the tasks' `lengths`, the group
    that has the longest goes first, and the rest decides only between equals.
    """
    is_by_task = any(bench.releases_tasks for bench in variants)
    turns: dict[str, list[tuple[AnyBenchmark, Task]]] = {}
    for bench in variants:
        groups = sorted(bench.groups(), key=lambda group: _lot(group[0])) if is_by_task else bench.groups()
        for group in _longest_first(groups, lengths) if lengths else groups:
            for task in group:
                turns.setdefault(task.id, []).append((bench, task))
    numbers = range(1, runs + 1)
    by_task = ((turn, number) for turn in turns.values() for number in numbers)
    for turn, number in by_task if is_by_task else ((turn, number) for number in numbers for turn in turns.values()):
        slots = [Slot(bench, task, number) for bench, task in turn]
        yield from sorted(slots, key=_lot) if len(slots) > 1 else slots


def _longest_first(groups: Sequence[Sequence[Task]], lengths: Mapping[str, float]) -> list[list[Task]]:
    ordered = [sorted(group, key=lambda task: -lengths.get(task.id, 0)) for group in groups]
    return sorted(ordered, key=lambda group: -lengths.get(group[0].id, 0))


def _lot(drawer: Slot | Task) -> bytes:
    return hashlib.sha256(drawer.id.encode(errors="surrogatepass")).digest()


class Replay(pytest.Item):
    """Stands in for an attempt that a resumed run already has, under the same node ID. Sets nothing up."""

    def __init__(self, *, failure: str | None, **node: Any) -> None:
        super().__init__(**node)
        self.failure = failure

    def runtest(self) -> None:
        if self.failure is not None:
            raise AssertionError(self.failure)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: object = None) -> str:
        return printable(self.failure or "")

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name
