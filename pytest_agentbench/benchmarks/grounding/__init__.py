"""Grounding: a screenshot and an instruction go in, a click comes out, and geometry decides."""

from pytest_agentbench.benchmarks.grounding.agents import Screen
from pytest_agentbench.benchmarks.grounding.benchmark import Grounding
from pytest_agentbench.benchmarks.grounding.geometry import Target
from pytest_agentbench.benchmarks.grounding.scoring import Prediction
from pytest_agentbench.benchmarks.grounding.screenshots import inspect as screenshot
from pytest_agentbench.benchmarks.grounding.settings import GroundingSettings
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.profiles.schema import REFUSAL, Point

__all__ = [
    "REFUSAL",
    "Grounding",
    "GroundingSettings",
    "GroundingTask",
    "Point",
    "Prediction",
    "Screen",
    "Target",
    "screenshot",
]
