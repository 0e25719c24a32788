"""Android Bench 1.0: a patch for an Android repository, judged by hidden tests in a fresh container."""

from pytest_agentbench.benchmarks.coding.android_bench.benchmark import AndroidBench
from pytest_agentbench.benchmarks.coding.android_bench.tasks import AndroidTask

__all__ = ["AndroidBench", "AndroidTask"]
