"""Which attempts to export, and the row that describes each."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import PlannedTask, Result, Usage
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.report.loading import Side
from pytest_agentbench.report.runs import SuiteRun, outcome_of

IDENTITY = ("run", "suite", "task", "attempt", "agent", "model", "outcome", "status", "score")


class Chosen(NamedTuple):
    name: str  # of its run
    run: SuiteRun
    task: PlannedTask
    result: Result

    def identity(self) -> dict[str, Any]:
        result, setup = self.result, self.run.plan.setup
        who = setup.get("agent"), setup.get("model")
        values = self.name, *result.key, *who, outcome_of(result), result.status, result.score
        return dict(zip(IDENTITY, values, strict=True))

    def row(self) -> dict[str, Any]:
        result = self.result
        readings = {name: result.readings.get(name, 0.0) if result.scored else None for name in self.run.plan.readings}
        return {
            **self.identity(),
            "categories": "|".join(self.task.categories),
            "cluster": self.task.cluster,
            "seconds": result.seconds,
            "reruns": result.reruns,
            **asdict(result.usage or Usage()),
            "judge_cost_usd": result.judge_usage and result.judge_usage.cost_usd,
            "flags": "|".join(result.flags),
            "message": result.message,
            **{f"reading: {name}": value for name, value in readings.items()},
        }


def choose(sides: Sequence[Side], tasks: Sequence[str], categories: Sequence[str]) -> list[Chosen]:
    """The attempts at tasks that match one of the patterns and are in one of the categories. None given means any."""
    chosen = list(_attempts(sides))
    ids = dict.fromkeys(one.task.id for one in chosen)
    names = {name for one in chosen for name in one.task.categories}
    wanted = {task for pattern in tasks for task in _matching(pattern, ids)} or ids
    kinds = {name for category in categories for name in _called(category, names)}
    return [one for one in chosen if one.task.id in wanted and (not kinds or kinds.intersection(one.task.categories))]


def _attempts(sides: Sequence[Side]) -> Iterator[Chosen]:
    for side in sides:
        for run in side.runs.values():
            name = side.label if side.is_named else str(side.path)
            yield from (Chosen(name, run, task, result) for task, results in run.by_task() for result in results)


def _matching(pattern: str, ids: Collection[str]) -> list[str]:
    wanted = canonical(pattern)
    if found := [
        task for task in ids if canonical(task) == wanted or fnmatchcase(task.lower(), pattern.strip().lower())
    ]:
        return found
    raise SetupError(f"No task matches {pattern!r}. {suggest(pattern, ids)}")


def _called(category: str, names: Collection[str]) -> list[str]:
    if found := [name for name in names if canonical(name) == canonical(category)]:
        return found
    advice = suggest(category, sorted(names)) if names else "These tasks have none: leave --category out."
    raise SetupError(f"There is no category {category!r}. {advice}")
