"""Coding agents. They know nothing of task formats."""

from pytest_agentbench.benchmarks.agent import Agent, Noop
from pytest_agentbench.benchmarks.coding.agents.workspace import Ending, LimitReached, Limits, Workspace

__all__ = ["Agent", "Ending", "LimitReached", "Limits", "Noop", "Workspace"]
