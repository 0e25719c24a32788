"""What earlier runs of a suite predict about a new one: its cost, its length, and which tasks it will pass."""

import contextlib
import glob
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import RUNS, safe_name
from pytest_agentbench.core.records import PlannedTask, Result
from pytest_agentbench.report.comparison import SCRIPTED_AGENTS
from pytest_agentbench.report.document import dollars, duration
from pytest_agentbench.report.loading import Side, load_sides
from pytest_agentbench.report.runs import SuiteRun
from pytest_agentbench.report.statistics import DETECTABLE_ERRORS, cluster_sums, grouped, mean, padded_moments

MOST_RUNS_READ = 5


class EarlierRun(NamedTuple):
    """A stored run in which a real agent was scored."""

    path: Path
    run: SuiteRun

    def by_task(self, figure: Callable[[Result], float | None]) -> dict[str, float]:
        """Each task's mean of a figure, over the scored attempts that have it."""
        known = ((one.task, figure(one)) for one in self.run.results.values() if one.scored)
        return {task: mean(of) for task, of in grouped((task, x) for task, x in known if x is not None).items()}

    def describe(self, tasks: Sequence[PlannedTask], to_run: Sequence[str], at_once: int) -> str:
        """What a run of `tasks` will cost, and be able to detect. `to_run` has the task of each attempt to be paid."""
        cost, seconds = self._total(_cost, to_run), self._total(lambda result: result.total_seconds, to_run) or 0
        parts = ["cost unknown" if cost is None else f"about {dollars(cost)}"]
        parts.append(f"{duration(seconds / min(at_once, len(to_run)))} at {at_once} at a time")
        if detectable := self._detectable(tasks):
            parts.append(f"able to detect a difference of about {detectable * 100:.0f} points")
        setup = self.run.plan.setup
        return (
            f"{', '.join(parts)}; going by {setup.get('model') or setup.get('agent')} in {os.path.relpath(self.path)}"
        )

    def _total(self, figure: Callable[[Result], float | None], attempts: Iterable[str]) -> float | None:
        """Predict a figure's sum over attempts, given by their tasks. A task that this run lacks counts as average."""
        if not (known := self.by_task(figure)):
            return None
        usual = mean(known.values())
        return math.fsum(known.get(task, usual) for task in attempts)

    def _detectable(self, tasks: Sequence[PlannedTask]) -> float | None:
        """The difference in pass@1 that two runs of these tasks would usually detect.

        It takes the runs' results to correlate by a half, about as published models' do. Their difference then has
        the variance of one run.
        """
        rates = self.by_task(lambda result: float(result.correct))
        sums = cluster_sums(
            (task.cluster or task.id, rates[task.id]) for task in self.run.plan.tasks if task.id in rates
        )
        if min(len(sums), clusters := len({task.cluster or task.id for task in tasks})) < 2:
            return None
        # More tasks lower the variance by less than their number says, and by more than that of their clusters does.
        scale = math.sqrt(len(sums) / clusters * len(rates) / len(tasks))
        return min(DETECTABLE_ERRORS * math.sqrt(padded_moments(sums, 0)[1] * scale), 1)


class Forecasts:
    """Finds earlier runs: first those at the `named` paths, and then the project's last few, newest first."""

    def __init__(self, named: Iterable[Path | None], home: Path) -> None:
        self._named, self._home = list(filter(None, named)), home
        self._read: dict[Path, list[Side]] = {}

    def closest(self, suite: str, agent: object, model: object) -> EarlierRun | None:
        """The first run that has this agent and model, or else the first of all. A scripted agent needs none."""
        first = None
        for one in () if agent in SCRIPTED_AGENTS else self._runs(suite):
            if (one.run.plan.setup.get("agent"), one.run.plan.setup.get("model")) == (agent, model):
                return one
            first = first or one
        return first

    def seconds(self, suite: str, tasks: Collection[str]) -> dict[str, float]:
        """Each task's mean time, in the first run that has times for half of the tasks or more."""
        for run in self._runs(suite):
            known = run.by_task(lambda result: result.seconds or None)
            if 2 * len(seconds := {task: known[task] for task in tasks if task in known}) >= len(tasks):
                return seconds
        return {}

    def _runs(self, suite: str) -> Iterator[EarlierRun]:
        details, runs = f"details/{glob.escape(safe_name(suite))}", self._home / RUNS
        found = [*runs.glob(f"*/{details}"), *runs.glob(f"*/*/{details}")]
        latest = sorted((path.parents[1] for path in found), reverse=True)[:MOST_RUNS_READ]  # named by their dates
        for side in (side for path in [*self._named, *latest] for side in self._sides(path)):
            run = side.runs.get(suite)
            if (
                run
                and run.plan.setup.get("agent") not in SCRIPTED_AGENTS
                and any(r.scored for r in run.results.values())
            ):
                yield EarlierRun(side.path, run)

    def _sides(self, path: Path) -> list[Side]:
        if path not in self._read:
            self._read[path] = []
            with contextlib.suppress(SetupError, OSError):  # no score depends on a prediction
                self._read[path] = load_sides([str(path)])
        return self._read[path]


def _cost(result: Result) -> float | None:
    """What the agent and any judge cost. None if a call had no price, since a part of the cost would mislead."""
    usages = [usage for usage in (result.usage, result.judge_usage) if usage]
    if not usages or any(usage.cost_usd is None or usage.unpriced_calls for usage in usages):
        return None
    return sum(usage.cost_usd or 0 for usage in usages)
