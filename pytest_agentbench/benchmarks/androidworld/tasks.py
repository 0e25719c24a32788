"""The task types, their step budgets, and choosing among their instances."""

import functools
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.benchmarks.androidworld.settings import AndroidWorldSettings
from pytest_agentbench.benchmarks.base import Task
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder, read_json
from pytest_agentbench.core.text import canonical, one_line, suggest
from pytest_agentbench.devices.phone import bundled_table

MAX_BUDGET = 1000


@dataclass(frozen=True, kw_only=True)
class PhoneTask(Task):
    """One instance of a task type, with its step budget. Only the server knows its goal."""

    type: str
    index: int
    max_steps: int


@dataclass(frozen=True)
class TaskType:
    """A kind of task, such as `CameraTakePhoto`, of which the server makes instances with seeded parameters."""

    name: str
    difficulty: str | None = None
    tags: tuple[str, ...] = ()

    def instance(self, index: int, max_steps: int) -> PhoneTask:
        return PhoneTask(
            id=f"{self.name}_{index}",
            categories=(self.difficulty, *self.tags) if self.difficulty else (),
            cluster=self.name,
            stratum=self.difficulty,
            type=self.name,
            index=index,
            max_steps=max_steps,
        )


def embedded_types() -> dict[str, TaskType]:
    """The task types of the `android_world` family, from the bundled table, in the server's order."""
    return {
        row["name"]: TaskType(row["name"], row["difficulty"], tuple(filter(None, row["tags"].split(";"))))
        for row in bundled_table("tasks.csv")
    }


def step_budgets(settings: AndroidWorldSettings, types: Iterable[TaskType], cwd: Path) -> Mapping[str, int]:
    if file := settings.task_max_steps_path:
        return _read_budgets(from_folder(cwd, file), [*embedded_types(), *(kind.name for kind in types)])
    if settings.step_budget_map == "none":
        return dict.fromkeys((kind.name for kind in types), MAX_BUDGET)
    return _bundled_budgets("upstream_max_steps" if settings.step_budget_map == "upstream" else "max_steps")


def expected_steps(task: PhoneTask) -> float:
    """Estimate a task's length by its budget. Ties, which are common, are broken by AndroidWorld's own budgets."""
    return task.max_steps + _bundled_budgets("upstream_max_steps").get(task.type, 0) / MAX_BUDGET


@functools.cache
def _bundled_budgets(column: str) -> Mapping[str, int]:
    return {row["name"]: int(row[column] or row["max_steps"]) for row in bundled_table("tasks.csv")}


def _read_budgets(path: Path, names: list[str]) -> dict[str, int]:
    given, known = read_json(path), {canonical(name): name for name in names}
    if not isinstance(given, dict):
        raise SetupError(f'{path} must hold one JSON object of step budgets, such as {{"CameraTakePhoto": 10}}.')
    budgets: dict[str, int] = {}
    for key, value in given.items():
        if not (name := known.get(canonical(key))):
            raise SetupError(f"{path}: unknown task type {one_line(key, 80)!r}. {suggest(key[:200], names)}")
        text = str(value).strip().removesuffix(".0")
        if not (len(text) < 9 and text.isdecimal() and 1 <= int(text) <= MAX_BUDGET):
            raise SetupError(
                f"{path}: the budget of {name} must be a whole number from 1 to {MAX_BUDGET}, "
                f"not {one_line(repr(value), 40)}."
            )
        if budgets.setdefault(name, int(text)) != int(text):
            raise SetupError(f"{path}: {name} is given twice, with different budgets. Keep one.")
    return budgets


def narrow(tasks: Sequence[PhoneTask], settings: AndroidWorldSettings) -> list[PhoneTask]:
    """Apply `task_list_max_index`, `task_index_mode` and `max_tasks_per_type`."""
    types = list(dict.fromkeys(task.type for task in tasks))
    listed = set(types if settings.task_list_max_index < 0 else types[: settings.task_list_max_index])
    return [task for task in tasks if task.type in listed and _has_wanted_index(task, settings)]


def _has_wanted_index(task: PhoneTask, settings: AndroidWorldSettings) -> bool:
    if settings.task_index_mode == "random":
        draw = random.Random(f"{settings.task_index_seed}:{task.type}")
        return task.index == draw.randrange(settings.suite_combination_count)
    most = 1 if settings.task_index_mode == "first" else settings.max_tasks_per_type
    return most is None or task.index < most
