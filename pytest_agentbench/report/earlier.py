"""How long tasks took in an earlier run."""

import contextlib
import glob
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.folder import RUNS, safe_name
from pytest_agentbench.report.loading import read_source, sources_in

MOST_RUNS_READ = 5


def latest_runs(home: Path, suite: str) -> list[Path]:
    """The project's last few runs and variants that have attempts at the suite, newest first."""
    details = f"details/{glob.escape(safe_name(suite))}"
    found = [*(home / RUNS).glob(f"*/{details}"), *(home / RUNS).glob(f"*/*/{details}")]
    return sorted((path.parents[1] for path in found), reverse=True)[:MOST_RUNS_READ]  # named by their dates


def earlier_seconds(paths: Iterable[Path], suite: str, tasks: Collection[str]) -> dict[str, float]:
    """Each task's mean time in the first of `paths` in which a real agent was scored on half of the tasks or more."""
    wanted = set(tasks)
    for path in paths:
        seconds: defaultdict[str, list[float]] = defaultdict(list)
        with contextlib.suppress(SetupError, OSError):  # only the order depends on it
            for run in (run for source in sources_in(path) for run in read_source(source)):
                if run.plan.suite == suite and run.plan.setup.get("agent") not in ("oracle", "noop"):
                    for result in run.results.values():
                        if result.scored and result.seconds and result.task in wanted:
                            seconds[result.task].append(result.seconds)
        if 2 * len(seconds) >= len(wanted):
            return {task: sum(times) / len(times) for task, times in seconds.items()}
    return {}
