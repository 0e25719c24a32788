"""AndroidWorld: an agent operates a phone, and the phone's state afterwards is the score."""

from collections.abc import Iterator

import pytest

from pytest_agentbench import Attempt, benchmark
from pytest_agentbench.benchmarks.androidworld.agents import Solve
from pytest_agentbench.benchmarks.androidworld.benchmark import AndroidWorld
from pytest_agentbench.benchmarks.androidworld.device import Device
from pytest_agentbench.benchmarks.androidworld.tasks import PhoneTask


@pytest.fixture
def device(bench: AndroidWorld, attempt: Attempt) -> Iterator[Device]:
    """A phone for this attempt alone: one of `server_urls`, a container, or the practice phone."""
    with bench.device(attempt) as lent:
        yield lent


@pytest.fixture
def agent(bench: AndroidWorld, task: PhoneTask) -> Solve:
    """The model in its `agent_style`, or what --bench-agent names."""
    return bench.agent(task)


@benchmark("androidworld")
def test_androidworld(task: PhoneTask, agent: Solve, device: Device, bench: AndroidWorld, attempt: Attempt) -> None:
    episode = bench.start(task, device, attempt)
    agent(episode)
    attempt.score = episode.score()
    assert attempt.score > 0, f"{episode.goal} (ended: {episode.ended})"
