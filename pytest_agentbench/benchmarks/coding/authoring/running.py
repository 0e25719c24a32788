"""Running trials outside pytest: a run folder for their logs, and workers."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark
from pytest_agentbench.core.attempt import Attempt, agent_identity
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.records import Key, Plan, PlannedTask


class Logs:
    """A new run folder under `home`, made when the first trial needs it."""

    def __init__(self, bench: AnyCodingBenchmark, ledger: Ledger, home: Path, tasks: Iterable[str]) -> None:
        self._bench, self._ledger, self._home, self._lock = bench, ledger, home, threading.Lock()
        self._tasks = list(map(PlannedTask, tasks))

    def attempt(self, task: str) -> Attempt:
        suite = self._bench.suite
        with self._lock:
            if not self._ledger.plans:
                self._bench.engine.check()
                _ = self._bench.images  # made once, before the workers ask for it together
                plan = Plan(suite=suite, test="", tasks=self._tasks, available=len(self._tasks), runs=1, setup={})
                self._ledger.open([plan], None, self._home)
        return Attempt(Key(suite, task, 1), self._ledger.run, agent_identity("oracle", None))

    def of(self, task: str) -> Path:
        return self._ledger.folder.attempt_path(Key(self._bench.suite, task, 1)) / "artifacts"


def in_parallel(workers: int, step: Callable[[], bool], writing: threading.Lock) -> None:
    """Each worker calls `step` until it gives False. An error or Ctrl-C waits for none of them.

    `writing` is then taken for good: the workers' containers are about to be removed, and what they make of that
    must not be recorded.
    """
    failures: list[BaseException] = []
    ended = threading.Semaphore(0)

    def work() -> None:
        try:
            while not failures and step():
                pass
        except BaseException as problem:
            failures.append(problem)
        ended.release()

    try:
        for _ in range(workers):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(workers):
            ended.acquire()
            if failures:
                raise failures[0]
    except BaseException as problem:
        failures.append(problem)
        writing.acquire()
        raise
