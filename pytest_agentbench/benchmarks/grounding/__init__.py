"""Grounding: a screenshot and an instruction go in, a click comes out, and geometry decides."""

from pytest_agentbench.benchmarks.grounding.benchmark import Grounding, GroundingSettings, Screen
from pytest_agentbench.benchmarks.grounding.datasets import screenshot
from pytest_agentbench.benchmarks.grounding.scoring import GroundingTask, Prediction, Target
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
