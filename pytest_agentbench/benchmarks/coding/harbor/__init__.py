"""Harbor task folders, scored by their reward or by the method of Android Bench 2.0."""

from pytest_agentbench.benchmarks.coding.harbor.benchmark import Harbor
from pytest_agentbench.benchmarks.coding.harbor.checks import Finding, Output, OutputCheck, Source, SourceCheck
from pytest_agentbench.benchmarks.coding.harbor.rubric import hookimpl
from pytest_agentbench.benchmarks.coding.harbor.tasks import HarborTask

__all__ = ["Finding", "Harbor", "HarborTask", "Output", "OutputCheck", "Source", "SourceCheck", "hookimpl"]
