"""A run's attempts as flat rows, for `pytest_agentbench.load` and `agentbench export`."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.records import NOT_RUN, PlannedTask, Result, Usage, to_json
from pytest_agentbench.core.text import canonical, count, suggest
from pytest_agentbench.report.loading import Side, load_sides
from pytest_agentbench.report.metrics import Metrics, metrics_document
from pytest_agentbench.report.runs import SuiteRun, outcome_of

IDENTITY = ("run", "suite", "task", "attempt", "agent", "model", "outcome", "status", "score")
_NO_USAGE = Usage()


@dataclass(frozen=True)
class Results:
    """What `load` gives."""

    attempts: list[dict[str, Any]]  # a flat row for each planned attempt
    metrics: Metrics  # the metrics.json document; for an experiment, that of each variant by its name

    def __repr__(self) -> str:
        return f"<Results of {count(len(self.attempts), 'attempt')}>"


def load(path: str | os.PathLike[str]) -> Results:
    """Read a run folder, a junit file, a folder of shards or an experiment. Raises `SetupError` if it is none."""
    sides = load_sides([os.fspath(path)])
    documents = {side.label: json.loads(to_json(metrics_document(side.runs.values()))) for side in sides}
    return Results([one.row() for one in _attempts(sides)], documents if len(sides) > 1 else documents[sides[0].label])


class Chosen(NamedTuple):
    """An attempt, with the run and the task that it belongs to."""

    run_name: str
    run: SuiteRun
    task: PlannedTask
    result: Result

    def identity(self) -> dict[str, Any]:
        result, setup = self.result, self.run.plan.setup
        who = setup.get("agent"), setup.get("model")
        values = self.run_name, *result.key, *who, outcome_of(result), result.status, result.score
        return dict(zip(IDENTITY, values, strict=True))

    def row(self) -> dict[str, Any]:
        """The attempt's row, in `load` and in the CSV."""
        result, run_folder = self.result, self.run.folder_of(self.result.key)
        readings = {name: result.readings.get(name, 0.0) if result.scored else None for name in self.run.plan.readings}
        return {
            **self.identity(),
            "categories": "|".join(self.task.categories),
            "cluster": self.task.cluster,
            "seconds": result.seconds,
            "reruns": result.reruns,
            **{name: getattr(result.usage or _NO_USAGE, name) for name in Usage.__slots__},
            "judge_cost_usd": result.judge_usage and result.judge_usage.cost_usd,
            "flags": "|".join(result.flags),
            "message": result.message,
            "variant": self.run.plan.variant,
            "goal": result.goal,
            "cause": result.cause,
            "steps": result.steps,
            "folder": str(run_folder.attempt_path(result.key)) if run_folder and result.status != NOT_RUN else None,
            **{f"reading: {name}": value for name, value in readings.items()},
        }


def choose(sides: Sequence[Side], tasks: Sequence[str], categories: Sequence[str]) -> list[Chosen]:
    """The attempts whose task matches one of the patterns and one of the categories. An empty list allows any."""
    chosen = list(_attempts(sides))
    ids = dict.fromkeys(one.task.id for one in chosen)
    names = {name for one in chosen for name in one.task.categories}
    wanted = {task for pattern in tasks for task in _tasks_matching(pattern, ids)} or ids
    kinds = {name for category in categories for name in _categories_named(category, names)}
    return [one for one in chosen if one.task.id in wanted and (not kinds or kinds.intersection(one.task.categories))]


def _attempts(sides: Sequence[Side]) -> Iterator[Chosen]:
    for side in sides:
        for run in side.runs.values():
            name = side.label if side.is_named else str(side.path)
            yield from (Chosen(name, run, task, result) for task, results in run.by_task() for result in results)


def _tasks_matching(pattern: str, ids: Collection[str]) -> list[str]:
    wanted = canonical(pattern)
    if found := [
        task for task in ids if canonical(task) == wanted or fnmatchcase(task.lower(), pattern.strip().lower())
    ]:
        return found
    raise SetupError(f"No task matches {pattern!r}. {suggest(pattern, ids)}")


def _categories_named(category: str, names: Collection[str]) -> list[str]:
    if found := [name for name in names if canonical(name) == canonical(category)]:
        return found
    advice = suggest(category, sorted(names)) if names else "These tasks have none: leave --category out."
    raise SetupError(f"There is no category {category!r}. {advice}")
