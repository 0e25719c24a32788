"""The built-in choices of --bench-agent for grounding. To add one, put a file with an `Agent` class here."""

from pytest_agentbench.benchmarks.agent import Agent, Noop
from pytest_agentbench.benchmarks.grounding.benchmark import ModelAgent, Screen
from pytest_agentbench.benchmarks.grounding.scoring import GroundingTask
from pytest_agentbench.profiles.schema import Point

__all__ = ["ModelAgent", "Noop", "Oracle", "Screen"]


class Oracle(Agent):
    """Clicks inside the target, to show that every task can be passed."""

    name = "oracle"
    is_control = True

    def solve(self, screen: Screen) -> Point:
        task: GroundingTask = screen.attempt.given
        return task.target.inner_point()
