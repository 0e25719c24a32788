"""`validate --write`: the acceptance lists of tasks that exist already."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pytest_agentbench.benchmarks.coding.android_bench.trial import ListedTrial
from pytest_agentbench.benchmarks.coding.authoring.drafts import LeftOut
from pytest_agentbench.benchmarks.coding.authoring.measuring import measure
from pytest_agentbench.benchmarks.coding.authoring.running import Logs, in_parallel
from pytest_agentbench.benchmarks.coding.authoring.writing import write_lists
from pytest_agentbench.benchmarks.coding.base import AnyCodingBenchmark
from pytest_agentbench.core.errors import FatalError, InfraError, SetupError
from pytest_agentbench.core.ledger import Ledger
from pytest_agentbench.core.text import count, one_line


def refill(
    bench: AnyCodingBenchmark, ledger: Ledger, tasks: Sequence[Any], workers: int, tell: Callable[[str], None]
) -> bool:
    """Returns whether every task that has lists has got new ones. Any other keeps its file as it was."""
    logs, waiting, failed = Logs(bench, ledger, bench.config.cwd, (task.id for task in tasks)), iter(tasks), []
    writing = threading.Lock()

    def step() -> bool:
        if (task := next(waiting, None)) is None:
            return False
        try:
            lines = list(_refill(bench, logs, task, writing))
        except FatalError:
            raise
        except (LeftOut, InfraError, SetupError) as problem:
            failed.append(task)
            lines = [f"error: its lists are not written: {problem}"]
        with writing:
            tell("".join(f"{one_line(f'{task.id}: {line}', 1000)}\n" for line in lines))
        return True

    bench.engine.check()
    in_parallel(workers, step, writing)
    return not failed


def _refill(bench: AnyCodingBenchmark, logs: Logs, task: Any, writing: threading.Lock) -> Iterator[str]:
    attempt = logs.attempt(task.id)
    with contextlib.closing(bench.trial_of(task, attempt)) as trial:
        if not isinstance(trial, ListedTrial):
            yield "nothing to write: its own test.sh scores it, not acceptance lists"
            return
    bench.control_agent("oracle").check_task(task)
    try:
        measured = measure(bench, task, attempt, bench.config.options.runs)
        if not (lists := measured.lists)["fail_to_pass"] and trial.rules.validation_script is None:
            raise LeftOut(measured.why_nothing_is_fixed())
    except LeftOut as reason:
        raise LeftOut(f"{reason}. See {logs.of(task.id)}") from None
    with writing:
        write_lists(trial.rules.lists_file, lists)
    to_fix, to_keep = len(lists["fail_to_pass"]), len(lists["pass_to_pass"])
    yield f"wrote {count(to_fix, 'test')} to fix and {to_keep} to keep passing into {trial.rules.lists_file.name}"
    yield from measured.dropped()
