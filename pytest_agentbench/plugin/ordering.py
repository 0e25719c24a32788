"""The order in which attempts run: evenly over tasks and variants, and with workers, the longest first."""

import hashlib
from collections.abc import Container, Iterator, Mapping, Sequence

import pytest

from pytest_agentbench.benchmarks.base import AnyBenchmark, Task
from pytest_agentbench.plugin.slots import Slot


def interleaved(
    variants: Sequence[AnyBenchmark], runs: int, lengths: Mapping[str, float] | None = None
) -> Iterator[Slot]:
    """Every attempt, run by run and task by task, so that a run that ends early has covered all evenly.

    At each task the variants are shuffled, so that none is always first. The order is the same in every process.
    If tasks are released, each task's repeats run together instead, and the groups are shuffled too, so that a run
    that ends early has covered a sample of them and not the first of the alphabet. With the tasks' `lengths`, the
    group that has the longest task goes first.
    """
    is_by_task = any(bench.releases_tasks for bench in variants)
    turns: dict[str, list[tuple[AnyBenchmark, Task]]] = {}
    for bench in variants:
        groups = sorted(bench.groups(), key=lambda group: _shuffled(group[0])) if is_by_task else bench.groups()
        for group in _longest_first(groups, lengths) if lengths else groups:
            for task in group:
                turns.setdefault(task.id, []).append((bench, task))
    numbers = range(1, runs + 1)
    by_task = ((turn, number) for turn in turns.values() for number in numbers)
    for turn, number in by_task if is_by_task else ((turn, number) for number in numbers for turn in turns.values()):
        slots = [Slot(bench, task, number) for bench, task in turn]
        yield from sorted(slots, key=_shuffled) if len(slots) > 1 else slots


def _longest_first(groups: Sequence[Sequence[Task]], lengths: Mapping[str, float]) -> list[list[Task]]:
    ordered = [sorted(group, key=lambda task: -lengths.get(task.id, 0)) for group in groups]
    return sorted(ordered, key=lambda group: -lengths.get(group[0].id, 0))


def _shuffled(item: Slot | Task) -> bytes:
    """A sort key that looks random, and is the same on every machine."""
    return hashlib.sha256(item.id.encode(errors="surrogatepass")).digest()


def expected_lengths(bench: AnyBenchmark, earlier: Mapping[str, float]) -> dict[str, float]:
    """Estimate each task's seconds: its time in an earlier run, or else its budget scaled by the others' times."""
    budgets = {task.id: bench.expected_length(task) for task in bench.tasks}
    rate = sum(earlier.values()) / (sum(budgets.get(task, 0) for task in earlier) or 1) or 1
    return {task: earlier.get(task, budget * rate) for task, budget in budgets.items()}


def dealt(items: Sequence[pytest.Item], replayed: Container[str], workers: int) -> list[pytest.Item]:
    """Arrange attempts so that xdist starts the longest ones together, and those that are already scored last.

    xdist begins by giving each worker two adjacent items, or one at a time if there are too few for that. Either
    way the worker with the shortest first attempt must get the longest second one.
    """
    items = sorted(items, key=lambda item: item.nodeid in replayed)
    firsts, seconds = items[:workers][::-1], items[workers : 2 * workers]
    if len(seconds) < workers:
        return firsts + seconds
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair] + items[2 * workers :]
