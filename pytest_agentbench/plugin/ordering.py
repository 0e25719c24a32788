"""The order in which attempts run, and which of them each xdist worker gets."""

import hashlib
from collections import deque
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


def ordered_for_xdist(items: Sequence[pytest.Item], replayed: Container[str], workers: int) -> list[pytest.Item]:
    """Arrange attempts so that xdist starts the longest ones together, and those that are already scored last.

    xdist begins by giving each worker two adjacent items, or one at a time if there are too few for that. Either
    way the worker with the shortest first attempt must get the longest second one.
    """
    items = sorted(items, key=lambda item: item.nodeid in replayed)
    firsts, seconds = items[:workers][::-1], items[workers : 2 * workers]
    if len(seconds) < workers:
        return firsts + seconds
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair] + items[2 * workers :]


class VariantScheduler:
    """Picks a worker's next item: the earliest that would not put one variant on every worker.

    An attempt keeps its worker while its server hangs, so that variant would otherwise soon hold up all the others.
    Items are known by their position in the session, and `variants` has the variant of each.
    """

    def __init__(self, variants: Sequence[str]) -> None:
        self._variants = variants
        self._queues: dict[str, deque[int]] = {}

    def pick(self, pending: Sequence[int], own: Sequence[int], others: Sequence[Sequence[int]]) -> int:
        """Choose from `pending`. `own` has the items that this worker holds, and `others` those of each other one."""
        if sum(map(len, self._queues.values())) != len(pending):  # at first, and when a dead worker's items come back
            self._queues = {}
            for item in pending:
                self._queues.setdefault(self._variants[item], deque()).append(item)

        def holds(items: Sequence[int], variant: str) -> bool:
            return any(self._variants[item] == variant for item in items)

        def rank(variant: str) -> tuple[bool, int]:
            may_be_on_all_others = all(holds(items, variant) for items in others) or not all(others)  # some await items
            return bool(others) and may_be_on_all_others and not holds(own, variant), self._queues[variant][0]

        return self._queues[min(filter(self._queues.get, self._queues), key=rank)].popleft()
