"""Android Bench 1.0: an agent changes a repository, and hidden tests judge its patch in a fresh container."""

import pytest

from pytest_agentbench import Attempt, benchmark
from pytest_agentbench.benchmarks.coding.android_bench import AndroidBench, AndroidTask


@pytest.fixture
def image(bench: AndroidBench, task: AndroidTask) -> str:
    """The repository at the task's base commit, built once."""
    return bench.image(task)


@benchmark("android-bench")
def test_android_bench(bench: AndroidBench, task: AndroidTask, image: str, attempt: Attempt) -> None:
    patch = bench.solve(task, image, attempt)
    verdict = bench.verify(task, image, patch, attempt)
    assert verdict.passed, verdict.reason
