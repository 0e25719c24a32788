"""Harbor tasks: an agent works in the task's containers, and then the task's verifier scores what it left."""

import pytest

from pytest_agentbench import Attempt, benchmark
from pytest_agentbench.benchmarks.coding.harbor import Harbor, HarborTask, Trial


@pytest.fixture
def trial(bench: Harbor, task: HarborTask, attempt: Attempt) -> Trial:
    """Builds the task's images, which is not part of the attempt's time."""
    return Trial(bench, task, attempt)


@benchmark("harbor")
def test_harbor(trial: Trial, attempt: Attempt) -> None:
    work = trial.solve()
    verdict = trial.verify(work)
    attempt.score, attempt.status = verdict.score, verdict.status
    attempt.readings.update(verdict.readings)
    assert verdict.passed, verdict.reason
