"""AndroidWorld: an agent operates a phone through an HTTP service, which then scores the phone's state."""

from pytest_agentbench.benchmarks.androidworld.benchmark import AndroidWorld
from pytest_agentbench.benchmarks.androidworld.episode import Episode, Handle, TaskPhone
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask
from pytest_agentbench.devices.phone import Action, CommandFailed, InvalidAction, Outcome
from pytest_agentbench.devices.screenshot import Element, Screenshot

__all__ = [
    "Action",
    "AndroidWorld",
    "CommandFailed",
    "Element",
    "Episode",
    "Handle",
    "InvalidAction",
    "Outcome",
    "PhoneTask",
    "Screenshot",
    "TaskPhone",
]
