"""Runs made up in memory."""

from pytest_agentbench.core.records import Plan, PlannedTask, Result
from pytest_agentbench.report.runs import SuiteRun

OUTCOMES = {
    "P": {"status": "PASSED", "correct": True, "score": 1.0},
    "F": {"status": "FAILED", "blame": "agent", "score": 0.0, "cause": "failed"},
    "E": {"status": "RUN_ERROR", "blame": "infra"},
    "-": {},
}


def made_up_run(outcomes, categories=None, **plan):
    """`outcomes` has a string per task, with a letter per run: Passed, Failed, Error, or - for not run."""
    tasks = [PlannedTask(task, tuple((categories or {}).get(task, ()))) for task in outcomes]
    runs = len(next(iter(outcomes.values())))
    plan = Plan(
        **{"suite": "s", "test": "test_s.py::test_s", "setup": {}, "available": len(tasks), **plan},
        tasks=tasks,
        runs=runs,
    )
    results = [
        Result("s", task, n, **OUTCOMES[letter]) for task, row in outcomes.items() for n, letter in enumerate(row, 1)
    ]
    return SuiteRun(plan, {result.key: result for result in results})
